"""A model and a judge for the Inspect tasks in tasks/, in the standard library alone.

The model gets a sum wrong if it is a multiple of four. Above temperature 0 it is also wrong on
some repeats of a request, and takes them in turn, so their order changes no sample's mean.
"""

import base64
import json
import re
import threading
import zlib
from collections import Counter
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

COLOURS = {b"\xff\0\0": "red", b"\0\xff\0": "green", b"\0\0\xff": "blue"}


def _colour(uri):
    png = base64.b64decode(uri.partition(",")[2])
    pixels = zlib.decompressobj().decompress(png.partition(b"IDAT")[2])
    return COLOURS.get(pixels[1:4], "grey")


def _call(name, number, **arguments):
    function = {"name": name, "arguments": json.dumps(arguments)}
    call = {"id": f"call{number}", "type": "function", "function": function}
    return {"content": None, "tool_calls": [call]}


def _grade(text):
    fields = dict(re.findall(r"\[BEGIN ([A-Z ]+) \(\w+\)\]\n(.*?)\n\[END", text, re.DOTALL))
    pair = list(fields.values())[-2:] or re.search(r"[Ii]s (\S+) (\S+)\?", text).groups()
    return f"GRADE: {'C' if len(set(pair)) == 1 else 'I'}"


class Sums:
    def __init__(self):
        self._seen, self._lock = Counter(), threading.Lock()

    def __call__(self, party, body):
        """The reply's body."""
        said = _grade(body["messages"][-1]["content"]) if party == "judge" else self._answer(body)
        message = {"role": "assistant"} | ({"content": said} if isinstance(said, str) else said)
        ending = "tool_calls" if "tool_calls" in message else "stop"
        choice = {"index": 0, "message": message, "finish_reason": ending}
        reply = {"id": "1", "object": "chat.completion", "created": 0, "model": "sums"}
        return json.dumps(reply | {"choices": [choice]}).encode()

    def _answer(self, body):
        messages, last = body["messages"], body["messages"][-1]
        if isinstance(last["content"], list) and (image := last["content"][-1].get("image_url")):
            return _colour(image["url"])
        if last["content"] == "Double it.":
            return str(2 * int(messages[-2]["content"]))
        if not (sums := re.findall(r"(\d+) \+ (\d+)", json.dumps(messages))):
            return "I cannot say."
        x, y = map(int, sums[-1])
        y += (x + y) % 4 == 0
        if body.get("temperature"):
            with self._lock:
                self._seen[x, y] += 1
                y += self._seen[x, y] % 4 if self._seen[x, y] % 4 < x % 4 else 0
        tools = [tool["function"]["name"] for tool in body.get("tools", ())]
        if "add" in tools:
            return last["content"] if last["role"] == "tool" else _call("add", 1, x=x, y=y)
        if "transfer_to_helper" in tools and len(messages) == 2:
            return _call("transfer_to_helper", 1)
        if "submit" in tools:
            return _call("submit", len(messages), answer=str(x + y))
        if "A) " in last["content"]:
            letter = re.search(rf"^([A-D])\) {x + y}$", last["content"], re.MULTILINE)
            return f"ANSWER: {letter[1] if letter else 'A'}"
        return str(x + y)


@contextmanager
def serving(reply, port=0):
    """Gives its address. The judge is below /judge."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            said = reply("judge" if self.path.startswith("/judge") else "system", body)
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(said)))
            self.end_headers()
            self.wfile.write(said)

        def log_message(self, *_):
            pass

    class Server(ThreadingHTTPServer):
        request_queue_size = 256

    with Server(("127.0.0.1", port), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
