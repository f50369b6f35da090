"""A small engine for a CPU: the part of vLLM's API that the shim and its probes use.

    python3 completions.py --model /models/base --lora-modules tuned=/models/adapter

Its flags mean what vLLM's do, and its logprobs are those of `--logprobs-mode processed_logprobs`.
"""

from __future__ import annotations

import argparse
import json
import math
import sys
import threading
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import tokenizers

if TYPE_CHECKING or __package__:
    from sealrun.manifests.bundled.rows.demo_llama._llama import Llama, Unsupported
    from sealrun.runners.servers._http import Json, JsonServer, Refusal, Routes, health
else:  # In a sandbox, the files lie side by side.
    from _http import Json, JsonServer, Refusal, Routes, health
    from _llama import Llama, Unsupported

MAX_LOGPROBS = 512

# From a prompt's ids to the next token's logit, by id.
Model = Callable[[Sequence[int]], Any]


class EngineError(Refusal):
    def __init__(self, message: str, status: int = 400) -> None:
        super().__init__(message, status)

    def body(self) -> Json:
        return {"error": {"message": str(self), "code": self.status}}


class Engine:
    def __init__(self, models: Mapping[str, Model], tokenizer_file: Path, max_length: int) -> None:
        self._models, self._max_length = models, max_length
        self._tokenizer = tokenizers.Tokenizer.from_file(str(tokenizer_file))
        self._tokenizer.no_truncation()
        self._tokenizer.no_padding()
        self._vocabulary = range(self._tokenizer.get_vocab_size())
        self._one_at_a_time = threading.Lock()
        self._totals: Counter[str] = Counter()

    def routes(self) -> Routes:
        return {
            ("GET", "/health"): health,
            ("GET", "/metrics"): self.metrics,
            ("POST", "/tokenize"): self.tokenize,
            ("POST", "/v1/completions"): self.complete,
        }

    def _request(self, body: bytes) -> Json:
        try:
            request = json.loads(body)
        except (ValueError, RecursionError):
            request = None
        if not isinstance(request, dict):
            raise EngineError("the body is not a JSON object")
        if str(request.get("model")) not in self._models:
            raise EngineError(f"the models are: {', '.join(self._models)}", 404)
        return request

    def _ids(self, request: Json, key: str) -> list[int]:
        ids = request.get(key)
        if not isinstance(ids, list) or not ids:
            raise EngineError(f"{key} must be a list of token ids")
        if not all(type(one) is int and one in self._vocabulary for one in ids):
            raise EngineError(f"{key} holds something that is not a token id")
        return ids

    def tokenize(self, body: bytes) -> Json:
        request = self._request(body)
        if not isinstance(request.get("prompt"), str):
            raise EngineError("prompt must be a string")
        special = bool(request.get("add_special_tokens", True))
        ids = self._tokenizer.encode(request["prompt"], add_special_tokens=special).ids
        return {"count": len(ids), "max_model_len": self._max_length, "tokens": ids}

    def complete(self, body: bytes) -> Json:
        request = self._request(body)
        fixed = {"max_tokens": 1, "temperature": 0, "return_tokens_as_token_ids": True}
        if any(request.get(key) != value for key, value in fixed.items()):
            raise EngineError(f"only requests with {json.dumps(fixed)} are served")
        if type(count := request.get("logprobs")) is not int or not 1 <= count <= MAX_LOGPROBS:
            raise EngineError(f"logprobs must be 1 to {MAX_LOGPROBS}")
        prompt, masked = self._ids(request, "prompt"), request.get("allowed_token_ids") is not None
        allowed = self._ids(request, "allowed_token_ids") if masked else self._vocabulary
        if len(prompt) + 1 > self._max_length:
            raise EngineError(f"over the maximum context length of {self._max_length} tokens")
        with self._one_at_a_time:
            logits = self._models[request["model"]](prompt)
            self._totals.update(requests=1, prompt_tokens=len(prompt))
        top = _top_logprobs({token: float(logits[token]) for token in allowed}, count)
        return {
            "model": request["model"],
            "choices": [
                {"index": 0, "finish_reason": "length", "logprobs": {"top_logprobs": [top]}}
            ],
            "usage": {"prompt_tokens": len(prompt), "completion_tokens": 1},
        }

    def metrics(self, _: bytes) -> str:
        with self._one_at_a_time:
            requests, prompt_tokens = self._totals["requests"], self._totals["prompt_tokens"]
        return (
            f"vllm:request_prompt_tokens_count {requests}\n"
            f"vllm:request_prompt_tokens_sum {prompt_tokens}\n"
            f"vllm:request_generation_tokens_sum {requests}\n"
        )


def _top_logprobs(logits: dict[int, float], count: int) -> dict[str, float]:
    ranked = sorted(logits, key=logits.__getitem__, reverse=True)
    top = logits[ranked[0]]
    total = top + math.log(math.fsum(math.exp(logit - top) for logit in logits.values()))
    return {f"token_id:{token}": logits[token] - total for token in ranked[:count]}


def load_models(folder: Path, name: str, adapters: Sequence[str]) -> dict[str, Model]:
    llama = Llama(folder)
    models: dict[str, Model] = {name: partial(llama.next_logits, adapter={})}
    for adapter_name, _, path in (adapter.partition("=") for adapter in adapters):
        models[adapter_name] = partial(llama.next_logits, adapter=llama.read_adapter(Path(path)))
    return models


def main() -> None:
    parser = argparse.ArgumentParser(description="Serve a small Llama model's next-token logprobs.")
    parser.add_argument("--model", type=Path, required=True)
    parser.add_argument("--served-model-name", default="base")
    parser.add_argument("--lora-modules", nargs="*", default=[], metavar="NAME=FOLDER")
    parser.add_argument("--max-model-len", type=int, default=8192)
    parser.add_argument("--port", type=int, default=8000)
    arguments = parser.parse_args()
    try:
        models = load_models(arguments.model, arguments.served_model_name, arguments.lora_modules)
    except (Unsupported, OSError) as error:
        sys.exit(f"completions: {error}")
    engine = Engine(models, arguments.model / "tokenizer.json", arguments.max_model_len)
    with JsonServer(arguments.port, engine.routes()) as server:
        server.serve_forever()


if __name__ == "__main__":
    main()
