"""The least that passes the gates. Put your model in `decide`."""

import json
from http.server import BaseHTTPRequestHandler, HTTPServer


def decide(state, question):
    kind = question["type"]
    if kind == "noul":
        return {"type": kind, "noul": 0.5}
    criteria = question["criteria"]
    labels = list(criteria) if kind == "choice" else [str(n) for n in range(len(criteria))]
    probabilities = {label: 1 / len(labels) for label in labels}
    return {"type": kind, "choice": labels[0], "probabilities": probabilities}


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        request = json.loads(body)
        answers = {name: decide(request["state"], q) for name, q in request["questions"].items()}
        usage = {"input_tokens": len(body) // 4, "output_tokens": 0}
        reply = json.dumps({"model": "mine", "answers": answers, "usage": usage}).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(reply)))
        self.end_headers()
        self.wfile.write(reply)


HTTPServer(("127.0.0.1", 8000), Handler).serve_forever()
