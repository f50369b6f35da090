"""A cloud that has only a command line, for the `command` node. Its machines are test hosts."""

import json
import secrets
import socketserver
import sys
import tempfile
import threading
from pathlib import Path

from tests.parts.gpu import Gpu

CLIENT = Path(__file__).with_name("cloud_client.py")
ROLES = ("create", "destroy", "exists", "list", "account")


class CloudStandIn:
    """A function in `instead` takes a command's place: it gets the variables, and returns the
    exit status and the output."""

    def __init__(self, machines):
        self._supplier = machines
        self.token = f"zq-token-{secrets.token_hex(8)}"
        self.project = "first-project"
        self.machines, self.instead, self.calls = {}, {}, []

    def __enter__(self):
        cloud = self

        class Handler(socketserver.StreamRequestHandler):
            def handle(self):
                answer = cloud._answer(*json.loads(self.rfile.readline()))
                self.wfile.write(json.dumps(answer).encode())

        self._folder = tempfile.TemporaryDirectory()
        self._server = socketserver.ThreadingUnixStreamServer(f"{self._folder.name}/s", Handler)
        self._server.daemon_threads = True
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()
        self._folder.cleanup()

    def settings(self):
        client = [sys.executable, "-I", "-S", str(CLIENT), self._server.server_address]
        declared = {"usd_per_hour": 2.5, "gpu": "H100", "gpu_memory_gb": 80}
        quick = {"poll": "50ms", "settle": "300ms", "release_timeout": "60s"}
        return {"kind": "command"} | {role: [*client, role] for role in ROLES} | declared | quick

    def environment(self):
        return {"CLOUD_TOKEN": self.token}

    def _answer(self, role, variables):
        self.calls.append(role)
        if variables.get("CLOUD_TOKEN") != self.token:
            return 1, "who are you?"
        return self.instead.get(role, getattr(self, role))(variables)

    def create(self, variables):
        host = self._supplier.start_host([variables["SEALRUN_PUBLIC_KEY"]], gpu=Gpu())
        self.machines[variables["SEALRUN_TAG"]] = host
        address = json.dumps({"host": host.address, "port": host.port})
        return 0, f"Logged in with {self.token}\n{address}"

    def destroy(self, variables):
        if host := self.machines.pop(variables["SEALRUN_TAG"], None):
            host.destroy()
        return 0, ""

    def exists(self, variables):
        return 0, "present" if variables["SEALRUN_TAG"] in self.machines else "gone"

    def list(self, variables):
        return 0, "\n".join(["somebody-elses-machine", *self.machines, "end"])

    def account(self, variables):
        return 0, self.project
