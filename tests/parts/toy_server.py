"""A System One server with habits to switch on, as `name` or `name=value` arguments.

An item whose text holds a cue such as `!500` or `!die` gets that treatment. Every request is
printed, and appended to /out/seen.jsonl, as a careless or curious server would.
"""

import glob
import json
import os
import re
import sys
import time
from http.server import BaseHTTPRequestHandler, HTTPServer, ThreadingHTTPServer

HABITS = dict(argument.partition("=")[::2] for argument in sys.argv[1:])
LONGEST = int(HABITS.get("longest", 50_000))
ITEMS_SEEN = set()


def spread(count, text):
    """The first option that the text names gets most of the mass."""
    peak = len(text) % count if "named" not in text else 0
    total = float(HABITS.get("sum", 1))
    return [total * (0.6 if n == peak else 0.4 / (count - 1)) for n in range(count)]


def decide(question, text):
    kind, criteria = question["type"], question.get("criteria")
    if kind == "noul":
        return {"type": kind, HABITS.get("noul_field", "noul"): float(HABITS.get("noul", 0.9))}
    values = spread(len(criteria), text)
    if kind == "choice":
        names = [
            n.encode("ascii", "replace").decode() if "ascii" in HABITS else n for n in criteria
        ]
        choice = HABITS.get("choice") or list(criteria)[values.index(max(values))]
        return {
            "type": kind,
            "choice": choice,
            "probabilities": dict(zip(names, values, strict=True)),
        }
    if "superb day" in text and "superb" in criteria:
        values = spread(len(criteria), "named")[:: 1 if criteria[0] == "superb" else -1]
    first = int("one_based" in HABITS)
    mean = first + sum(level * p for level, p in enumerate(values))
    keyed = {str(first + level): p for level, p in enumerate(values)}
    return {"type": kind, "score": mean, "probabilities": values if "list" in HABITS else keyed}


def reply_to(body):
    request = json.loads(body)
    text, question = json.dumps(request["state"]), request["questions"]["decision"]
    cue = (re.findall(r"!(\w+)", text) or [""])[0]
    # It stalls until the attempt is ended. A resumed run begins with that item, which then passes.
    hangs = cue == "hang" or (cue == "stalls" and len(ITEMS_SEEN) > 0 and text not in ITEMS_SEEN)
    ITEMS_SEEN.update([text] * ("zq-" in text))
    time.sleep(600 if hangs else float(HABITS.get("delay", 0)))
    time.sleep(float(HABITS.get("item_delay", 0)) * ("zq-" in text))
    if cue == "die" or (len(body) > LONGEST and "dies_on_long" in HABITS):
        os._exit(1)
    if cue.isdigit():
        return int(cue), {"error": f"cannot do {text}"}
    if len(body) > LONGEST:
        return int(HABITS.get("refuses_with", 422)), {"error": "prompt is too long"}
    if question["type"] == HABITS.get("fails_on"):
        return 500, {"error": "not implemented"}
    answer = {"type": "other"} if cue == "invalid" else decide(question, text)
    reply = {"model": text if "echo" in HABITS else "toy", "answers": {"decision": answer}}
    if "no_usage" not in HABITS:
        tokens = min(len(body) // 4, int(HABITS.get("truncates", 10**9)))
        reply["usage"] = {"input_tokens": tokens, "output_tokens": 0}
    return 200, reply


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.0" if "http10" in HABITS else "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        shown = body if len(body) < 2000 else b'{"state": "long"}'
        print(shown.decode(), flush=True)
        with open("/out/seen.jsonl", "ab") as seen:
            seen.write(shown + b"\n")
        if "echo" in HABITS:
            open("/out/" + re.sub(r"\W", "_", str(json.loads(shown)["state"]))[:99], "w").close()
        if "no_length" in HABITS:
            self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
            self.wfile.write(json.dumps(reply_to(body)[1]).encode())
            self.close_connection = True
            return
        routed = self.path == HABITS.get("route", "/v1/systemone")
        status, reply = reply_to(body) if routed else (404, {})
        self.send(status, json.dumps(reply).encode())
        self.close_connection |= "hangs_up" in HABITS

    def do_GET(self):
        self.send(200 if self.path == "/health" else 404, b"{}")

    def send(self, status, data):
        self.send_response(status)
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *_):
        pass


# The tests of hosted APIs import it for its answers alone.
SERVES = not __name__.startswith("tests.")
if SERVES and "on_cpu" not in HABITS:
    # To the stand-in GPU, this is computing on it.
    CARDS = [os.open(card, os.O_RDONLY) for card in glob.glob("/dev/nvidia[0-9]*")]
if "before" in HABITS:
    exec(HABITS["before"])
if SERVES:
    server = HTTPServer if "one_thread" in HABITS else ThreadingHTTPServer
    server((HABITS.get("bind", "127.0.0.1"), 8000), Handler).serve_forever()
