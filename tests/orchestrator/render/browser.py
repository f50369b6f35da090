"""Chromium with no network, driven over its debugging pipe."""

import base64
import json
import os
import signal
import subprocess
import sys
from contextlib import suppress

from tests.parts.needs import need_program


def without_network(*command):
    return [need_program("unshare"), "--map-root-user", "--net", *map(str, command)]


# Listens before Chromium starts, on the loopback of its namespace.
_SERVER = """
import functools, http.server, os, subprocess, sys
ip, folder, *command = sys.argv[1:]
subprocess.run([ip, "link", "set", "lo", "up"], check=True)
handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=folder)
server = http.server.ThreadingHTTPServer(("127.0.0.1", 8000), handler)
os.execv(command[0], command) if os.fork() else server.serve_forever()
"""
SERVED = "http://127.0.0.1:8000/"


class Browser:
    def __init__(self, folder, serve=None):
        """The folder `serve` is then at SERVED."""
        flags = "--headless --no-sandbox --disable-gpu --no-first-run --remote-debugging-pipe"
        server = [sys.executable, "-c", _SERVER, need_program("ip"), serve] if serve else []
        command = without_network(*server, need_program("chromium"), *flags.split())
        # Chromium reads commands from descriptor 3, and answers on 4.
        self._process = subprocess.Popen(
            [
                "sh",
                "-c",
                'exec "$@" 3<&0 4>&1 <&- >&2',
                "sh",
                *command,
                f"--user-data-dir={folder}",
            ],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=os.environ | {"HOME": str(folder)},
            start_new_session=True,
        )
        self._unread, self._calls, self._session, self.events = b"", 0, {}, []

    def __enter__(self):
        target = self.call("Target.createTarget", url="about:blank")
        self._session = self.call("Target.attachToTarget", **target, flatten=True)
        for domain in ("Page", "Network", "Log", "Runtime"):
            self.call(f"{domain}.enable")
        return self

    def __exit__(self, *_):
        with suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.communicate()

    def _receive(self):
        while b"\0" not in self._unread:
            chunk = self._process.stdout.read1()
            assert chunk, "Chromium has ended"
            self._unread += chunk
        message, _, self._unread = self._unread.partition(b"\0")
        self.events.append(json.loads(message))
        return self.events[-1]

    def call(self, method, **params):
        self._calls += 1
        message = {"id": self._calls, "method": method, "params": params} | self._session
        self._process.stdin.write(json.dumps(message).encode() + b"\0")
        self._process.stdin.flush()
        while (reply := self._receive()).get("id") != self._calls:
            pass
        assert "error" not in reply, reply
        return reply["result"]

    def seen(self, method):
        return [event["params"] for event in self.events if event.get("method") == method]

    def open(self, path, width=1200, scheme="light"):
        screen = {"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": width < 600}
        self.call("Emulation.setDeviceMetricsOverride", **screen)
        features = [{"name": "prefers-color-scheme", "value": scheme}]
        self.call("Emulation.setEmulatedMedia", features=features)
        # Or an address that differs only after its # would load nothing.
        self.load(lambda: self.call("Page.navigate", url="about:blank"))
        url = path if isinstance(path, str) else path.as_uri()
        self.load(lambda: self.call("Page.navigate", url=url))

    def load(self, action):
        self.events.clear()
        action()
        while not self.seen("Page.loadEventFired"):
            self._receive()

    def press(self, *keys):
        codes = {"Enter": (13, "\r"), "Tab": (9, ""), "Escape": (27, "")}
        for key in keys:
            code, text = codes.get(key) or (ord(key.upper()), key)
            for kind in ("keyDown", "keyUp"):
                said = {"text": text} if kind == "keyDown" else {}
                self.call(
                    "Input.dispatchKeyEvent", type=kind, key=key, windowsVirtualKeyCode=code, **said
                )

    def evaluate(self, expression):
        reply = self.call("Runtime.evaluate", expression=expression, returnByValue=True)
        assert "exceptionDetails" not in reply, reply
        return reply["result"].get("value")

    def each(self, selector, expression):
        return self.evaluate(f"[...document.querySelectorAll({selector!r})].map(e => {expression})")

    def screenshot(self, top, height):
        clip = {
            "x": 0,
            "y": top,
            "width": self.evaluate("innerWidth"),
            "height": height,
            "scale": 1,
        }
        shot = self.call("Page.captureScreenshot", clip=clip, captureBeyondViewport=True)
        return base64.b64decode(shot["data"])
