"""A chat server that streams as llama.cpp and vLLM do, with habits as `name` or `name=value`.

It answers from /code/answers.json, by the last message. Otherwise it says what follows `say:`,
and a cue such as `!endless` gets that treatment.
"""

import json
import re
import sys
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path


def event(delta=None, finish=None, **rest):
    choices = [] if delta is None else [{"index": 0, "delta": delta, "finish_reason": finish}]
    return b"data: %b\n\n" % json.dumps({"choices": choices, **rest}).encode()


def events(request, text, cue="", habits=()):
    yield event({"role": "assistant", "content": None})
    while cue in ("endless", "drips"):
        yield event({"content": "more " * 9000}) if cue == "endless" else b": wait\n\n"
        time.sleep(0.05 if cue == "drips" else 0)
    time.sleep(0.3 if cue == "slow" else 0)
    if cue == "thinks":
        yield event({"reasoning_content": "It may be 99."})
    words = ["and "] * {"long": 9000, "trickles": 20}.get(cue, 0)
    words += re.findall(r"\S+\s*|\s+", text)
    default = int(habits["default"]) if "default" in habits else len(words)
    most = len(words) if "unlimited" in habits else request.get("max_tokens", default)
    for word in words[:most]:
        time.sleep(0.08 if cue == "trickles" else 0)
        yield event({"content": word}, padding="x" * 200)
    time.sleep(0.3 if cue == "slow" else 0)
    if cue == "malformed":
        yield b'data: {"choices": [{"del\n\n'
    if cue != "unfinished":
        yield event({}, "length" if len(words) > most else "stop")
        usage = {"prompt_tokens": len(str(request)) // 4, "completion_tokens": len(words[:most])}
        if "cached" in habits:
            usage["prompt_tokens_details"] = {"cached_tokens": 2}
        yield event(usage=None if "no_usage" in habits else usage) + b"data: [DONE]\n\n"


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        habits, asked = self.server.habits, request["messages"][-1]["content"]
        cue = (re.findall(r"!(\w+)", asked) or [""])[0]
        text = self.server.answers.get(asked) or "".join(re.findall("say:(.*)", asked))
        if request.get("max_tokens", 0) + len(asked) // 4 > int(habits.get("context", 10**9)):
            cue = "toolong"
        if self.path != "/v1/chat/completions" or cue == "toolong":
            body = b'{"error": {"type": "exceed_context_size_error"}}' if cue else b"{}"
            self.send_response(400 if cue else 404)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)
            return
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        with suppress(OSError):
            for piece in events(request, text or habits.get("says", "A tale."), cue, habits):
                self.wfile.write(b"%x\r\n%b\r\n" % (len(piece), piece))
                if cue == "hangsup":
                    self.close_connection = True
                    return
            self.wfile.write(b"0\r\n\r\n")

    def log_message(self, *_):
        pass


def serve(port, habits, answers):
    server = ThreadingHTTPServer(("127.0.0.1", port), Handler)
    server.habits, server.answers = habits, answers
    return server


if __name__ == "__main__":
    known = Path("/code/answers.json")
    given = dict(argument.partition("=")[::2] for argument in sys.argv[1:])
    serve(8000, given, json.loads(known.read_text()) if known.exists() else {}).serve_forever()
