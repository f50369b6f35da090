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
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING or __package__:
    from sealrun.protocols.systemone.servers import _systemone
    from sealrun.runners.servers._http import Json, JsonServer, Refusal, health
else:  # In a sandbox, the files lie side by side.
    import _systemone
    from _http import Json, JsonServer, Refusal, health

MODEL = "all-MiniLM-L6-v2"
MAX_TOKENS = 512
CACHED_TEXTS = 4096
TEMPERATURE = 0.07
NEUTRAL_SIMILARITY = 0.2  # Neither related nor unrelated.


class Embedding(NamedTuple):
    vector: Sequence[float]  # Of length one.
    tokens: int


Embed = Callable[[str], Embedding]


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
    return _systemone.softmax(similarities, TEMPERATURE)


class EmbeddedState:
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


def answer_noul(reading: EmbeddedState, question: Json) -> Json:
    criteria = question.get("criteria") or {}
    yes = reading.similarity(question.get("instructions"))
    yes += reading.similarity(criteria.get("true"))
    no = NEUTRAL_SIMILARITY + reading.similarity(criteria.get("false"))
    return _systemone.noul_answer(softmax([yes, no])[0])


def answer_choice(reading: EmbeddedState, question: Json) -> Json:
    options = question["criteria"]
    texts = [f"{name.replace('_', ' ')} {as_text(about)}" for name, about in options.items()]
    return _systemone.choice_answer(list(options), softmax([*map(reading.similarity, texts)]))


def answer_score(reading: EmbeddedState, question: Json) -> Json:
    levels = question["criteria"]
    return _systemone.score_answer(levels, softmax([*map(reading.similarity, levels)]))


ANSWERERS = {"noul": answer_noul, "choice": answer_choice, "score": answer_score}


class EmbeddingDecider:
    def __init__(self, embed: Embed) -> None:
        self._embed = embed
        # Options come again and again. States do not, so none is kept.
        self._embed_cached = functools.lru_cache(CACHED_TEXTS)(embed)

    def decide(self, body: bytes) -> Json:
        state, questions = _systemone.parse_request(body)
        reading = EmbeddedState(self._embed(as_text(state)), self._embed_cached)
        answers = {name: ANSWERERS[q["type"]](reading, q) for name, q in questions.items()}
        usage = {"input_tokens": reading.tokens, "output_tokens": 0}
        return {"model": MODEL, "answers": answers, "usage": usage}

    def weigh(self, state: object, question: Json) -> tuple[dict[str, float], int]:
        """For use as a library: the probabilities by label, and the tokens that were read."""
        reading = EmbeddedState(self._embed(as_text(state)), self._embed_cached)
        answer = ANSWERERS[question["type"]](reading, question)
        if question["type"] == "noul":
            return {"no": 1 - answer["noul"], "yes": answer["noul"]}, reading.tokens
        return answer["probabilities"], reading.tokens


def load(weights: str) -> EmbeddingDecider:
    return EmbeddingDecider(Encoder(Path(weights)).embed)


class Server(JsonServer):
    def __init__(self, port: int, decider: EmbeddingDecider) -> None:
        super().__init__(
            port, {("GET", "/health"): health, ("POST", "/v1/systemone"): decider.decide}
        )


def main() -> None:
    parser = argparse.ArgumentParser(description="Serve System One decisions from MiniLM.")
    parser.add_argument("--weights", required=True)
    parser.add_argument("--port", type=int, default=8000)
    arguments = parser.parse_args()
    with Server(arguments.port, load(arguments.weights)) as server:
        server.serve_forever()


if __name__ == "__main__":
    main()
