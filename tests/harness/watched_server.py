"""The chat server, which also notes each sealed request in /out/seen.jsonl, and has faults on cue.

`!always` gets a 500 every time, and `!once` the first time. `!resets` loses its connection, `!dies`
ends the server, and `!stalls` takes three seconds. `!counts` is answered with how often it came.
`!leaves` gets a 503 from a server that then ends.
The habit `pause=S` slows every sealed request.
"""

import io
import json
import os
import sys
import threading
import time
from collections import Counter
from pathlib import Path

import chat_server

seen, lock, in_flight = Counter(), threading.Lock(), []


class Handler(chat_server.Handler):
    def do_POST(self):  # noqa: N802
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if b"-sealed-" not in body:
            return self._as_usual(body)
        with lock, open("/out/seen.jsonl", "a") as file:
            seen[body] += 1
            in_flight.append(self)
            count = seen[body]
            file.write(json.dumps({"at_once": len(in_flight), **json.loads(body)}) + "\n")
        time.sleep(3 if b"!stalls" in body else float(self.server.habits.get("pause", 0)))
        in_flight.remove(self)
        if b"!dies" in body:
            os._exit(1)
        if b"!resets" in body:
            self.close_connection = True
        elif b"!leaves" in body:
            self.send_error(503)
            self.wfile.flush()
            os._exit(0)
        elif b"!always" in body or (b"!once" in body and count == 1):
            self.send_error(500)
        else:
            self._as_usual(body.replace(b"!counts say:", b"say:" + b"0" * (count % 2)))
        return None

    def _as_usual(self, body):
        stream, self.rfile = self.rfile, io.BytesIO(body)
        self.headers.replace_header("Content-Length", str(len(body)))
        super().do_POST()
        self.rfile = stream


if __name__ == "__main__":
    known = Path("/code/answers.json")
    given = dict(argument.partition("=")[::2] for argument in sys.argv[1:])
    server = chat_server.serve(8000, given, json.loads(known.read_text()) if known.exists() else {})
    server.RequestHandlerClass = Handler
    server.socket.listen(1024)
    server.serve_forever()
