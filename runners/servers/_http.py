"""JSON over HTTP on loopback, for servers that must never quote or log a request."""

from __future__ import annotations

import json
import socketserver
from collections.abc import Callable, Iterator, Mapping
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from typing import Any

MAX_BODY_BYTES = 16 * 2**20
_STREAM_HEAD = (
    b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"
)

Json = dict[str, Any]
# By method and path. Each takes the body, and gives JSON, plain text or a stream of events.
Routes = Mapping[tuple[str, str], Callable[[bytes], Json | str | Iterator[Json]]]


class Refusal(Exception):
    """A request that we will not answer. The message never quotes it."""

    def __init__(self, message: str, status: int = 422) -> None:
        super().__init__(message)
        self.status = status

    def body(self) -> Json:
        if self.status == 422:
            return {"detail": [{"loc": ["body"], "msg": str(self), "type": "value_error"}]}
        return {
            "detail": {"error_type": HTTPStatus(self.status).name.lower(), "message": str(self)}
        }


def health(_: bytes) -> Json:
    return {"status": "ok"}


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: JsonServer

    def do_GET(self) -> None:
        self._answer(b"")

    def do_POST(self) -> None:
        length = self.headers.get("Content-Length", "")
        if not length.isdecimal() or "Transfer-Encoding" in self.headers:
            return self.send_error(411)
        if len(length) > 12 or int(length) > MAX_BODY_BYTES:
            return self.send_error(413)
        return self._answer(self.rfile.read(int(length)))

    def _answer(self, body: bytes) -> None:
        route = self.server.routes.get((self.command, self.path))
        if route is None:
            return self.send_error(404)
        try:
            value = route(body)
        except Refusal as refusal:
            return self._reply(refusal.status, refusal.body())
        except Exception as error:  # Its message could quote the request.
            return self._reply(500, Refusal(type(error).__name__, 500).body())
        return self._stream(value) if isinstance(value, Iterator) else self._reply(200, value)

    def _stream(self, events: Iterator[Json]) -> None:
        def send(data: str) -> None:
            event = f"data: {data}\n\n".encode()
            self.wfile.write(b"%x\r\n%b\r\n" % (len(event), event))

        try:
            self.wfile.write(_STREAM_HEAD)
            for event in events:
                send(json.dumps(event, separators=(",", ":")))
            send("[DONE]")
            self.wfile.write(b"0\r\n\r\n")
        except Exception:  # Its message could quote the request. The client sees a broken stream.
            self.close_connection = True

    def send_error(self, code: int, message: str | None = None, explain: str | None = None) -> None:
        """As JSON, and without the inherited message, which quotes the request."""
        status = {501: 405, 505: 400}.get(code, code)  # The request is at fault, not we.
        self.close_connection = True  # Some of it may be unread.
        self._reply(status, Refusal(HTTPStatus(status).phrase, status).body())

    def _reply(self, status: int, value: Json | str) -> None:
        plain = isinstance(value, str)
        body = (str(value) if plain else json.dumps(value, separators=(",", ":"))).encode()
        head = (
            f"HTTP/1.1 {status} {HTTPStatus(status).phrase}\r\n"
            f"Content-Type: {'text/plain' if plain else 'application/json'}\r\n"
            f"Content-Length: {len(body)}\r\n"
            f"Connection: {'close' if self.close_connection else 'keep-alive'}\r\n\r\n"
        )
        self.wfile.write(head.encode() + (b"" if self.command == "HEAD" else body))

    def log_message(self, format: str, *args: Any) -> None:  # noqa: A002
        """Requests are secret."""


class JsonServer(socketserver.ThreadingTCPServer):
    """Not HTTPServer, which asks DNS for its own name."""

    allow_reuse_address = True
    daemon_threads = True
    # A pool's concurrency may be as high.
    request_queue_size = 1024

    def __init__(self, port: int, routes: Routes) -> None:
        super().__init__(("127.0.0.1", port), Handler)
        self.routes = routes
