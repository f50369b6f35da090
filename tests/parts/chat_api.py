"""A hosted chat API on loopback, and an HTTP proxy. A test says what each request gets."""

import json
import select
import socket
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.parts.chat_server import event
from tests.parts.hosted import hosted_api, reset


def stream(*words, finish="stop", usage=None, done=True):
    """A whole reply. Its events are made one by one, so `words` may take their time."""

    def events():
        count = 0
        for word in words[0] if len(words) == 1 and not isinstance(words[0], str) else words:
            count += 1
            yield event(word if isinstance(word, dict) else {"content": word})
        if finish:
            yield event({}, finish)
        if done:
            yield event(usage=usage or {"prompt_tokens": 60, "completion_tokens": count})
            yield b"data: [DONE]\n\n"

    return 200, {"Content-Type": "text/event-stream"}, events()


def whole(text, usage, finish="stop", **more):
    choice = {"index": 0, "message": {"content": text}, "finish_reason": finish}
    usage = usage and {"total_tokens": usage["prompt_tokens"] + usage["completion_tokens"]} | usage
    reply = {"model": "base", "choices": [choice], "usage": usage} | more
    return 200, {"Content-Type": "application/json"}, [json.dumps(reply).encode()]


def error(status, message, headers=None, **more):
    return status, headers or {}, [json.dumps({"error": {"message": message, **more}}).encode()]


def asked(request):
    return request["messages"][-1]["content"]


def honest(request, **options):
    """Says what follows `say:`."""
    words = [asked(request).partition("say:")[2] or "A tale."]
    usage = {"prompt_tokens": len(str(request["messages"])) // 4, "completion_tokens": 3}
    options = {"usage": usage} | options
    return (stream if request.get("stream") else whole)(*words, **options)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append((self.path, request))
        if (reply := self.server.answer(request) or honest(request)) == "reset":
            return reset(self)
        status, headers, pieces = reply
        self.send_response(status)
        for name, value in (headers | {"Transfer-Encoding": "chunked"}).items():
            self.send_header(name, value)
        self.end_headers()
        with suppress(OSError):
            for piece in pieces:
                if piece == "reset":
                    time.sleep(0.05)  # A reset discards what has not been read.
                    return reset(self)
                self.wfile.write(b"%x\r\n%b\r\n" % (len(piece), piece))
            self.wfile.write(b"0\r\n\r\n")
        return None

    def log_message(self, *_):
        pass


@contextmanager
def chat_api(folder):
    """`.answer(request)` gives a status, headers and pieces; or "reset"; or None for `honest`."""
    with hosted_api(folder) as server:
        server.RequestHandlerClass, server.answer = _Handler, lambda request: None
        yield server


class _Tunnel(BaseHTTPRequestHandler):
    def do_CONNECT(self):
        self.server.tunnels.append((self.path, self.headers["Proxy-Authorization"]))
        port = int(self.path.rpartition(":")[2])
        with suppress(OSError), socket.create_connection(("127.0.0.1", port)) as far:
            self.send_response(200)
            self.end_headers()
            other = {self.connection: far, far: self.connection}
            while data := (source := select.select([*other], [], [])[0][0]).recv(2**16):
                other[source].sendall(data)

    def log_message(self, *_):
        pass


@contextmanager
def proxy():
    """It tunnels to loopback alone, whatever host is named."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Tunnel) as server:
        server.tunnels = []
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.shutdown()
