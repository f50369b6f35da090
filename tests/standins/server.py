"""The HTTP side of a stand-in provider: routing, the request log and the faults of the wire."""

import json
import re
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit


@dataclass
class Request:
    """`path` is relative to the API's base, such as "/instances"."""

    method: str
    path: str
    query: dict
    body: object
    headers: dict
    account: object = field(default=None, repr=False)

    def param(self, name, default=None):
        return self.query.get(name, [default])[0]


@dataclass
class Reply:
    """A str body goes out as it is, and any other as JSON."""

    status: int = 200
    body: object = ""
    headers: dict = field(default_factory=dict)


class Refusal(Exception):
    """An error that the provider words in its own way."""

    def __init__(self, status, code, message, headers=None):
        super().__init__(message)
        self.status, self.code, self.message, self.headers = status, code, message, headers or {}


HANG_UP = Reply(status=0)


def gateway_page(status=502):
    page = f"<html><head><title>{status}</title></head><body>{'gateway error ' * 99}</body></html>"
    return Reply(status, page, {"Content-Type": "text/html"})


def route(method, *patterns, public=False, creates=None):
    """Marks a handler. Each {} in a pattern is one path segment, passed as an argument."""

    def mark(handler):
        paths = [re.compile(pattern.replace("{}", "([^/]+)")) for pattern in patterns]
        handler.route = (method, paths, public, creates)
        return handler

    return mark


def find_route(standin, request):
    """(handler, arguments, public, creates), or None. A literal path beats one with a hole."""
    found = []
    for name in dir(type(standin)):
        if marked := getattr(getattr(type(standin), name), "route", None):
            method, paths, public, creates = marked
            for path in paths:
                if method == request.method and (match := path.fullmatch(request.path)):
                    found.append((getattr(standin, name), match.groups(), public, creates))
    return min(found, key=lambda candidate: len(candidate[1]), default=None)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        try:
            super().handle()
        except ConnectionError:
            # Tests kill clients in the middle of a request.
            self.close_connection = True

    def _serve(self):
        length = int(self.headers.get("Content-Length", 0))
        sent = self.rfile.read(length)
        reply = self._answer(sent) if len(sent) == length else HANG_UP
        if reply is HANG_UP:
            self.close_connection = True
            return
        is_text = isinstance(reply.body, str)
        payload = (reply.body if is_text else json.dumps(reply.body)).encode()
        self.send_response(reply.status)
        headers = {"Content-Type": "text/plain" if is_text else "application/json"}
        for name, value in (headers | reply.headers | {"Content-Length": len(payload)}).items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(payload)

    def _answer(self, sent):
        url = urlsplit(self.path)
        if not url.path.startswith(self.server.base + "/"):
            return gateway_page(404)
        try:
            body = json.loads(sent) if sent else None
        except ValueError:
            return gateway_page(400)
        headers = {name.lower(): value for name, value in self.headers.items()}
        path = url.path.removeprefix(self.server.base)
        return self.server.answer(Request(self.command, path, parse_qs(url.query), body, headers))

    do_GET = do_POST = do_PUT = do_DELETE = _serve  # noqa: N815

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    block_on_close = False

    def __init__(self, base, answer, tick):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.base, self.answer, self.service_actions = base, answer, tick
        self.url = f"http://127.0.0.1:{self.server_port}{base}"
        self._thread = threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True)
        self._thread.start()

    def stop(self):
        self.shutdown()
        self._thread.join()
        self.server_close()
