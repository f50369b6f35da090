"""A System One server that decides by the similarity of all-MiniLM-L6-v2 embeddings.

    python3 minilm.py --weights /models/base --port 8000

It picks the option or level whose words are nearest to the state, and says yes when the state
is near to the question. So it can tell what a text is about, but it cannot reason.
"""

from __future__ import annotations

import argparse
import functools
import json
import math
import operator
import os
import socketserver
from collections.abc import Callable, Sequence
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from typing import Any, NamedTuple

MODEL = "all-MiniLM-L6-v2"
MAX_TOKENS = 512
MAX_BODY_BYTES = 16 * 2**20
MAX_OPTIONS = 255
MAX_LEVELS = 10
CACHED_TEXTS = 4096
TEMPERATURE = 0.07
NEUTRAL_SIMILARITY = 0.2  # Neither related nor unrelated.

Json = dict[str, Any]


class Embedding(NamedTuple):
    vector: Sequence[float]  # Of length one.
    tokens: int


Embed = Callable[[str], Embedding]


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


class Encoder:
    def __init__(self, weights: Path) -> None:
        # Its Linux builds report to their maker unless this is set before they load.
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"
        import onnxruntime
        import tokenizers

        self._tokenizer = tokenizers.Tokenizer.from_file(str(weights / "tokenizer.json"))
        # The file asks for both, at 128 tokens.
        self._tokenizer.no_truncation()
        self._tokenizer.no_padding()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # Sums are then added in one order on any machine.
        self._model = onnxruntime.InferenceSession(
            str(weights / "onnx/model_quantized.onnx"), options, ["CPUExecutionProvider"]
        )

    def embed(self, text: str) -> Embedding:
        """One text at a time: the model scales its integers by all that is in a batch."""
        import numpy

        ids = self._tokenizer.encode(text).ids
        if len(ids) > MAX_TOKENS:
            raise Refusal(f"a text of {len(ids)} tokens is over the limit of {MAX_TOKENS}")
        row = numpy.array([ids], dtype=numpy.int64)
        inputs = {
            "input_ids": row,
            "attention_mask": numpy.ones_like(row),
            "token_type_ids": numpy.zeros_like(row),
        }
        mean = self._model.run(None, inputs)[0][0].mean(axis=0, dtype=numpy.float64).tolist()
        length = math.hypot(*mean)
        return Embedding([part / length for part in mean], len(ids))


def as_text(value: object) -> str:
    """Structured text as plain lines, since braces and quotes only blur an embedding."""
    if isinstance(value, dict):
        return "\n".join(f"{key}: {as_text(part)}" for key, part in value.items())
    if isinstance(value, list):
        return "\n".join(map(as_text, value))
    if value is None:
        return ""
    return value if isinstance(value, str) else json.dumps(value)


def softmax(similarities: Sequence[float]) -> list[float]:
    top = max(similarities)
    weights = [math.exp((similarity - top) / TEMPERATURE) for similarity in similarities]
    total = math.fsum(weights)
    return [weight / total for weight in weights]


class Reading:
    """One request's state, and a count of the tokens read to answer it."""

    def __init__(self, state: Embedding, embed: Embed) -> None:
        self._state, self._embed = state, embed
        self.tokens = state.tokens

    def similarity(self, description: object) -> float:
        if not (text := as_text(description)):
            return NEUTRAL_SIMILARITY
        other = self._embed(text)
        self.tokens += other.tokens
        return math.fsum(map(operator.mul, self._state.vector, other.vector))


def answer_noul(reading: Reading, question: Json) -> Json:
    criteria = {} if question.get("criteria") is None else question["criteria"]
    if not isinstance(criteria, dict) or not criteria.keys() <= {"true", "false"}:
        raise Refusal("noul criteria must be an object with the key true, false or both")
    yes = reading.similarity(question.get("instructions"))
    yes += reading.similarity(criteria.get("true"))
    no = NEUTRAL_SIMILARITY + reading.similarity(criteria.get("false"))
    return {"type": "noul", "noul": softmax([yes, no])[0]}


def answer_choice(reading: Reading, question: Json) -> Json:
    options = question.get("criteria")
    if not isinstance(options, dict) or not 2 <= len(options) <= MAX_OPTIONS:
        raise Refusal(f"choice criteria must be an object with 2 to {MAX_OPTIONS} options")
    texts = [f"{name.replace('_', ' ')} {as_text(about)}" for name, about in options.items()]
    shares = softmax([reading.similarity(text) for text in texts])
    probabilities = dict(zip(options, shares, strict=True))
    chance = 1 / len(options)
    return {
        "type": "choice",
        "choice": max(sorted(options), key=probabilities.__getitem__),
        "confidence": max(0.0, (max(shares) - chance) / (1 - chance)),
        "probabilities": probabilities,
    }


def answer_score(reading: Reading, question: Json) -> Json:
    levels = question.get("criteria")
    if not isinstance(levels, list) or not 2 <= len(levels) <= MAX_LEVELS:
        raise Refusal(f"score criteria must be a list of 2 to {MAX_LEVELS} levels")
    shares = softmax([reading.similarity(level) for level in levels])
    count, likeliest = len(levels), shares.index(max(shares))
    spread = math.fsum(share * abs(level - likeliest) for level, share in enumerate(shares))
    even_spread = sum(abs(level - (count - 1) / 2) for level in range(count)) / count
    return {
        "type": "score",
        "score": math.fsum(level * share for level, share in enumerate(shares)),
        "confidence": max(0.0, 1 - spread / even_spread),
        "legend": {str(level): "" if text is None else text for level, text in enumerate(levels)},
        "probabilities": {str(level): share for level, share in enumerate(shares)},
    }


ANSWERERS = {"noul": answer_noul, "choice": answer_choice, "score": answer_score}


def parse_request(body: bytes) -> tuple[str, dict[str, Json]]:
    """The state as text, and the questions."""
    try:
        request = json.loads(body)
        # Python's parser lets in NaN and halves of surrogate pairs, which nothing later can take.
        json.dumps(request, allow_nan=False, ensure_ascii=False).encode()
    except ValueError:
        raise Refusal("the body is not valid JSON") from None
    if not isinstance(request, dict) or not isinstance(request.get("state"), (str, dict, list)):
        raise Refusal("state must be a string, an object or an array")
    questions = request.get("questions")
    if not isinstance(questions, dict) or not questions:
        raise Refusal("questions must be an object with at least one question")
    for question in questions.values():
        if not isinstance(question, dict) or str(question.get("type")) not in ANSWERERS:
            raise Refusal("a question's type must be noul, choice or score")
    return as_text(request["state"]), questions


class Decider:
    def __init__(self, embed: Embed) -> None:
        self._embed = embed
        # Options come again and again. States do not, so none is kept.
        self._embed_cached = functools.lru_cache(CACHED_TEXTS)(embed)

    def decide(self, body: bytes) -> Json:
        try:
            state, questions = parse_request(body)
            reading = Reading(self._embed(state), self._embed_cached)
            answers = {name: ANSWERERS[q["type"]](reading, q) for name, q in questions.items()}
        except RecursionError:
            raise Refusal("the body is nested too deeply") from None
        usage = {"input_tokens": reading.tokens, "output_tokens": 0}
        return {"model": MODEL, "answers": answers, "usage": usage}


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Server

    def do_GET(self) -> None:
        if self.path == "/health":
            self._reply(200, {"status": "ok"})
        else:
            self.send_error(404)

    def do_POST(self) -> None:
        length = self.headers.get("Content-Length", "")
        if not length.isdecimal() or "Transfer-Encoding" in self.headers:
            return self.send_error(411)
        if len(length) > 12 or int(length) > MAX_BODY_BYTES:
            return self.send_error(413)
        body = self.rfile.read(int(length))
        if self.path != "/v1/systemone":
            return self.send_error(404)
        try:
            return self._reply(200, self.server.decider.decide(body))
        except Refusal as refusal:
            return self._reply(refusal.status, refusal.body())

    def send_error(self, code: int, message: str | None = None, explain: str | None = None) -> None:
        """As JSON, and without the inherited message, which quotes the request."""
        status = {501: 405, 505: 400}.get(code, code)  # The request is at fault, not we.
        self.close_connection = True  # Some of it may be unread.
        self._reply(status, Refusal(HTTPStatus(status).phrase, status).body())

    def _reply(self, status: int, value: Json) -> None:
        body = json.dumps(value, separators=(",", ":")).encode()
        head = (
            f"HTTP/1.1 {status} {HTTPStatus(status).phrase}\r\n"
            "Content-Type: application/json\r\n"
            f"Content-Length: {len(body)}\r\n"
            f"Connection: {'close' if self.close_connection else 'keep-alive'}\r\n\r\n"
        )
        self.wfile.write(head.encode() + (b"" if self.command == "HEAD" else body))

    def log_message(self, format: str, *args: Any) -> None:  # noqa: A002
        """Requests are secret."""


class Server(socketserver.ThreadingTCPServer):
    """Not HTTPServer, which asks DNS for its own name."""

    allow_reuse_address = True
    daemon_threads = True

    def __init__(self, port: int, decider: Decider) -> None:
        super().__init__(("127.0.0.1", port), Handler)
        self.decider = decider


def main() -> None:
    parser = argparse.ArgumentParser(description="Serve System One decisions from MiniLM.")
    parser.add_argument("--weights", type=Path, required=True)
    parser.add_argument("--port", type=int, default=8000)
    arguments = parser.parse_args()
    with Server(arguments.port, Decider(Encoder(arguments.weights).embed)) as server:
        server.serve_forever()


if __name__ == "__main__":
    main()
