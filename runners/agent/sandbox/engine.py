"""The few Docker calls that must work while the controller is away."""

from __future__ import annotations

import http.client
import json
import shutil
import socket
import struct
from collections.abc import Iterator
from contextlib import closing
from typing import Any, BinaryIO
from urllib.parse import quote

from sealrun.runners.agent.common import AgentError, Json

LABEL = "sealrun.tag"
_BLOCK = 2**20


class DockerDaemon:
    def __init__(self, path: str) -> None:
        self.path = path

    def _connect(self) -> socket.socket:
        connection = socket.socket(socket.AF_UNIX)
        connection.settimeout(60)
        try:
            connection.connect(self.path)
        except OSError as error:
            connection.close()
            raise AgentError(f"Docker does not answer at {self.path}: {error.strerror}") from error
        return connection

    def call(self, method: str, route: str, body: object = None) -> tuple[int, Any]:
        client = http.client.HTTPConnection("docker")
        client.sock = self._connect()
        try:
            sent = None if body is None else json.dumps(body)
            client.request(method, route, sent, {"Content-Type": "application/json"})
            reply = client.getresponse()
            return reply.status, json.loads(reply.read() or "null")
        except (OSError, ValueError, http.client.HTTPException) as error:
            raise AgentError(f"Docker did not answer {method} {route[:40]}") from error
        finally:
            client.close()

    def labelled(self, kind: str, tag: str) -> list[str]:
        """The ids of the `containers` or `images` that carry our tag."""
        filters = quote(json.dumps({"label": [f"{LABEL}={tag}"]}))
        status, found = self.call("GET", f"/{kind}/json?all=1&filters={filters}")
        if status != 200 or not isinstance(found, list):
            raise AgentError(f"Docker would not list its {kind}")
        return [entry["Id"] for entry in found]

    def remove_containers(self, tag: str) -> None:
        for container in self.labelled("containers", tag):
            self.call("DELETE", f"/containers/{container}?force=1&v=1")

    def state_of(self, container: str) -> Json:
        return dict(self.call("GET", f"/containers/{container}/json")[1].get("State", {}))

    def remove_image(self, name: str) -> None:
        # Never forced: if another container uses it, it is no longer ours alone.
        self.call("DELETE", f"/images/{name}")

    def save_image(self, image: str, archive: BinaryIO) -> bool:
        with closing(self._patient_client()) as client:
            client.request("GET", f"/images/{image}/get")
            reply = client.getresponse()
            shutil.copyfileobj(reply, archive, _BLOCK)
            return reply.status == 200

    def load_image(self, archive: BinaryIO) -> None:
        """The engine hashes each layer, and takes the image only if all match its config."""
        with closing(self._patient_client()) as client:
            client.request("POST", "/images/load", archive, {"Content-Type": "application/x-tar"})
            client.getresponse().read()

    def _patient_client(self) -> http.client.HTTPConnection:
        client = http.client.HTTPConnection("docker", blocksize=_BLOCK)
        client.sock = self._connect()
        client.sock.settimeout(None)
        return client

    def _stream(self, request: str, headers: str = "") -> socket.socket:
        connection, head = self._connect(), b""
        connection.sendall(f"{request} HTTP/1.1\r\nHost: docker\r\n{headers}\r\n".encode())
        while not head.endswith(b"\r\n\r\n") and (byte := connection.recv(1)):
            head += byte
        if head.split()[1:2] not in ([b"101"], [b"200"]):
            connection.close()
            raise AgentError("Docker would not let us follow the sandbox")
        connection.settimeout(None)
        return connection

    def tripwire(self, container: str) -> socket.socket:
        """It becomes readable when the engine signals the container, or goes away itself."""
        filters = quote(json.dumps({"container": [container], "event": ["kill"]}))
        return self._stream(f"GET /events?filters={filters}")

    def attach(self, container: str) -> Iterator[bytes]:
        """The container's output from now on. It has no log file, so this is the only copy."""
        connection = self._stream(
            f"POST /containers/{container}/attach?stream=1&stdout=1&stderr=1",
            "Connection: Upgrade\r\nUpgrade: tcp\r\n",
        )
        stream = connection.makefile("rb")

        def output() -> Iterator[bytes]:
            with connection, stream:
                while len(header := stream.read(8)) == 8:
                    yield stream.read(struct.unpack("!I", header[4:])[0])

        return output()
