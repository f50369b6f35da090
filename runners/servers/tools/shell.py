"""Runs one command inside the sandbox, and passes its input and output over the loopback."""

from __future__ import annotations

import base64
import fcntl
import json
import os
import pty
import select
import shutil
import struct
import subprocess
import sys
import termios
from contextlib import suppress
from http.server import BaseHTTPRequestHandler
from socketserver import TCPServer
from typing import Any

WAIT_S = 0.03
MOST_BYTES = 2**16
NOT_FOUND = 127


def take_terminal() -> None:
    fcntl.ioctl(0, termios.TIOCSCTTY, 0)


class Command:
    def __init__(self, words: list[str], term: str | None) -> None:
        words = words or [shutil.which("bash") or "sh"]
        self.has_terminal = term is not None
        if term is None:
            (stdin, self.input), (out, stdout), (err, stderr) = os.pipe(), os.pipe(), os.pipe()
            self.outputs = {out: "out", err: "err"}
        else:
            self.input, stdin = pty.openpty()
            stdout = stderr = stdin
            self.outputs = {self.input: "out"}
            os.environ["TERM"] = term
        os.set_blocking(self.input, False)
        self.process: subprocess.Popen[bytes] | None = None
        try:
            self.process = subprocess.Popen(
                words,
                stdin=stdin,
                stdout=stdout,
                stderr=stderr,
                start_new_session=True,
                preexec_fn=take_terminal if self.has_terminal else None,
            )
        except OSError as error:
            os.write(stderr, f"sealrun: cannot run {words[0]}: {error.strerror}\n".encode())
        for descriptor in {stdin, stdout, stderr}:
            os.close(descriptor)

    def feed(self, data: bytes | None) -> int:
        """How much it took. None ends its input."""
        if data is None and self.input >= 0 and not self.has_terminal:
            os.close(self.input)
            self.input = -1
        try:
            return os.write(self.input, data) if data else 0
        except BlockingIOError:
            return 0
        except OSError:
            return len(data or b"")

    def step(self, asked: dict[str, Any]) -> dict[str, Any]:
        if self.has_terminal:
            fcntl.ioctl(self.input, termios.TIOCSWINSZ, struct.pack("4H", *asked["size"], 0, 0))
        given = None if asked["input"] is None else base64.b64decode(asked["input"])
        reply: dict[str, Any] = {"taken": self.feed(given)}
        status = self.process.poll() if self.process else NOT_FOUND
        for descriptor in select.select(self.outputs, [], [], 0 if reply["taken"] else WAIT_S)[0]:
            data = b""
            with suppress(OSError):
                data = os.read(descriptor, MOST_BYTES)
            if data:
                reply[self.outputs[descriptor]], status = base64.b64encode(data).decode(), None
            else:
                del self.outputs[descriptor]
        return reply | {"status": 128 - status if status and status < 0 else status}


class Endpoint(BaseHTTPRequestHandler):
    command_run: Command | None = None

    def do_POST(self) -> None:
        asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        Endpoint.command_run = Endpoint.command_run or Command(asked["words"], asked["term"])
        body = json.dumps(Endpoint.command_run.step(asked)).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_: object) -> None:
        pass


if __name__ == "__main__":
    TCPServer(("127.0.0.1", int(sys.argv[1])), Endpoint).serve_forever()
