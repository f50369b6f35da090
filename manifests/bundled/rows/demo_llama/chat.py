"""A small chat engine for a CPU: OpenAI's chat and plain completions, from a Llama in numpy.

python3 chat.py --model /models/base
"""

from __future__ import annotations

import argparse
import json
import secrets
import sys
import threading
import time
from collections.abc import Iterator
from itertools import accumulate
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import tokenizers
from jinja2 import TemplateError
from jinja2.sandbox import ImmutableSandboxedEnvironment

if TYPE_CHECKING or __package__:
    from sealrun.manifests.bundled.rows.demo_llama._llama import Cache, Llama, Unsupported
    from sealrun.runners.servers._http import Json, JsonServer, Refusal, Routes, health
else:  # In a sandbox, the files lie side by side.
    from _http import Json, JsonServer, Refusal, Routes, health
    from _llama import Cache, Llama, Unsupported

# Each setting's type, range and default.
_SETTINGS: dict[str, tuple[type | tuple[type, ...], float, float, Any]] = {
    "max_tokens": (int, 1, 2**20, 2**20),
    "temperature": ((int, float), 0, 2, 1),
    "top_p": ((int, float), 0, 1, 1),
    "top_logprobs": (int, 0, 100, 0),
    "seed": (int, 0, 2**63, None),
}
# Of a prompt's tokens. Each has a logit for the whole vocabulary.
_SCORED_AT_ONCE = 128


class BadRequest(Refusal):
    def __init__(self, message: str) -> None:
        super().__init__(message, 400)

    def body(self) -> Json:
        return {"error": {"message": str(self), "type": "invalid_request_error"}}


def _read(body: bytes) -> Json:
    try:
        request = json.loads(body)
    except (ValueError, RecursionError):
        request = None
    if not isinstance(request, dict):
        raise BadRequest("the body is not a JSON object")
    request.setdefault("max_tokens", request.get("max_completion_tokens"))
    for name, (kind, least, most, default) in _SETTINGS.items():
        if (value := request.get(name)) is None:
            request[name] = default
        elif not (isinstance(value, kind) and least <= request[name] <= most):
            raise BadRequest(f"{name} must be a number from {least} to {most}")
    stop = request.get("stop") or []
    request["stop"] = stop if isinstance(stop, list) else [stop]
    if not all(isinstance(text, str) and text for text in request["stop"]):
        raise BadRequest("stop must be texts")
    return request


def _message(given: object) -> Json | None:
    """Parts of text are joined as vLLM joins them."""
    if not (isinstance(given, dict) and isinstance(given.get("role"), str)):
        return None
    content = given.get("content")
    parts = content if isinstance(content, list) else [{"text": content}]
    texts: list[Any] = [part.get("text") if isinstance(part, dict) else None for part in parts]
    is_text = all(isinstance(text, str) for text in texts)
    return given | {"content": "\n".join(texts)} if is_text else None


def _draw(logits: Any, request: Json, random: np.random.Generator) -> int:
    if not request["temperature"]:
        return int(logits.argmax())
    ranked = np.argsort(-logits)
    shares = np.exp((logits[ranked].astype(float) - logits.max()) / request["temperature"])
    shares = shares[: np.searchsorted(np.cumsum(shares), request["top_p"] * shares.sum()) + 1]
    return int(ranked[random.choice(len(shares), p=shares / shares.sum())])


class ChatEngine:
    def __init__(self, folder: Path, max_length: int) -> None:
        self._llama, self._max_length = Llama(folder), max_length
        self._tokenizer = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
        self._tokenizer.no_truncation()
        config = json.loads((folder / "tokenizer_config.json").read_bytes())
        self._special = {name: config.get(name) for name in ("bos_token", "eos_token")}
        self._end = self._tokenizer.token_to_id(config["eos_token"])
        jinja = ImmutableSandboxedEnvironment(trim_blocks=True, lstrip_blocks=True)
        self._template = jinja.from_string(config["chat_template"])
        self._one_at_a_time = threading.Lock()

    def routes(self) -> Routes:
        return {
            ("GET", "/health"): health,
            ("POST", "/v1/chat/completions"): self.complete,
            ("POST", "/v1/completions"): self.complete_plainly,
        }

    def complete(self, body: bytes) -> Json | Iterator[Json]:
        request = _read(body)
        given = request.get("messages")
        messages = [*map(_message, given if isinstance(given, list) else ())]
        if not (messages and all(messages)):
            raise BadRequest("messages must be a list, each with a role and a text as its content")
        try:
            text = self._template.render(
                messages=messages, add_generation_prompt=True, **self._special
            )
        except TemplateError:
            raise BadRequest("the chat template does not take these messages") from None
        prompt = self._tokenizer.encode(text, add_special_tokens=False).ids
        if len(prompt) >= self._max_length:
            raise BadRequest(f"over the maximum context length of {self._max_length} tokens")
        chunks = self._chunks(prompt, request)
        return chunks if request.get("stream") else _whole(list(chunks))

    def _chunks(self, prompt: list[int], request: Json) -> Iterator[Json]:
        head = {
            "id": f"chatcmpl-{secrets.token_hex(8)}",
            "object": "chat.completion.chunk",
            "created": int(time.time()),
            "model": str(request.get("model")),
        }

        def chunk(delta: Json, **rest: object) -> Json:
            return head | {"choices": [{"index": 0, "delta": delta, "finish_reason": None} | rest]}

        yield chunk({"role": "assistant", "content": ""})
        random, finish = np.random.default_rng(request["seed"]), "length"
        written: list[int] = []
        cache: Cache = {}
        text, sent, room = "", 0, min(request["max_tokens"], self._max_length - len(prompt))
        while finish == "length" and len(written) < room:
            with self._one_at_a_time:
                logits = self._llama.next_logits(written[-1:] or prompt, {}, cache)
            written.append(_draw(logits, request, random))
            text, finish = self._ending(written, request)
            # Held back: half a character, and what may turn out to start a stop text.
            held = max((len(stop) - 1 for stop in request["stop"]), default=0)
            ready = max(sent, len(text.rstrip("\ufffd")) - held)
            logprobs = self._logprobs(logits, written[-1], request)
            yield chunk({"content": text[sent:ready]}, logprobs=logprobs)
            sent = ready
        yield chunk({"content": text[sent:]}, finish_reason=finish)
        if not request.get("stream") or request.get("stream_options") == {"include_usage": True}:
            usage = {"prompt_tokens": len(prompt), "completion_tokens": len(written)}
            yield head | {"choices": [], "usage": usage | {"total_tokens": sum(usage.values())}}

    def _logprobs(self, logits: Any, token: int, request: Json) -> Json | None:
        if not request.get("logprobs"):
            return None
        logprobs = logits - np.logaddexp.reduce(logits.astype(float))

        def entry(one: int) -> Json:
            return {"token": self._tokenizer.decode([int(one)]), "logprob": float(logprobs[one])}

        top = [entry(one) for one in np.argsort(-logits)[: request["top_logprobs"]]]
        return {"content": [entry(token) | {"top_logprobs": top}]}

    def complete_plainly(self, body: bytes) -> Json:
        """With `echo` and `logprobs` as vLLM gives them, and never streamed."""
        request = _read(body)
        if request.get("stream") or request.get("logprobs") not in (None, *range(21)):
            raise BadRequest("plain completions are not streamed, and logprobs must be 0 to 20")
        given = request.get("prompt")
        is_batch = isinstance(given, list) and given and isinstance(given[0], (str, list))
        prompts = [self._ids(one) for one in (given if is_batch else [given]) or ()]
        made = [self._continued(prompt, request) for prompt in prompts]
        usage = {
            "prompt_tokens": sum(map(len, prompts)),
            "completion_tokens": sum(n for _, n in made),
        }
        return {
            "id": f"cmpl-{secrets.token_hex(8)}",
            "object": "text_completion",
            "created": int(time.time()),
            "model": str(request.get("model")),
            "choices": [{"index": index} | choice for index, (choice, _) in enumerate(made)],
            "usage": usage | {"total_tokens": sum(usage.values())},
        }

    def _ids(self, prompt: object) -> list[int]:
        ids = self._tokenizer.encode(prompt).ids if isinstance(prompt, str) else prompt
        known = range(self._tokenizer.get_vocab_size())
        if not (isinstance(ids, list) and ids and all(type(n) is int and n in known for n in ids)):
            raise BadRequest("prompt must be a text or token ids, or a list of either")
        if len(ids) >= self._max_length:
            raise BadRequest(f"over the maximum context length of {self._max_length} tokens")
        return ids

    def _continued(self, prompt: list[int], request: Json) -> tuple[Json, int]:
        """A choice, and how many tokens were written for it."""
        count, echo = request.get("logprobs"), bool(request.get("echo"))
        # For each token shown: its log-probability, and those of the likeliest and itself.
        scores: list[tuple[float | None, Json | None]] = [(None, None)] * echo
        cache: Cache = {}
        read = len(prompt) - 1 if echo and count is not None else 0
        for start in range(0, read, _SCORED_AT_ONCE):
            end = min(start + _SCORED_AT_ONCE, read)
            with self._one_at_a_time:
                rows = self._llama.next_logits(prompt[start:end], {}, cache, each=True)
            scores += [self._scored(row, prompt[n], count) for n, row in enumerate(rows, start + 1)]
        random, finish, text = np.random.default_rng(request["seed"]), "length", ""
        written: list[int] = []
        room = min(request["max_tokens"], self._max_length - len(prompt))
        while finish == "length" and len(written) < room:
            with self._one_at_a_time:
                logits = self._llama.next_logits(written[-1:] or prompt[read:], {}, cache)
            written.append(_draw(logits, request, random))
            scores.append(self._scored(logits, written[-1], count))
            text, finish = self._ending(written, request)
        choice = {
            "text": "".join([self._shown(prompt)] * echo + [text]),
            "logprobs": None,
            "finish_reason": finish,
        }
        if count is None:
            return choice, len(written)
        tokens = [self._shown([token]) for token in prompt * echo + written]
        logprobs = {
            "text_offset": list(accumulate(map(len, tokens[:-1]), initial=0)),
            "token_logprobs": [own for own, _ in scores],
            "tokens": tokens,
            "top_logprobs": [top for _, top in scores],
        }
        return choice | {"logprobs": logprobs}, len(written)

    def _shown(self, ids: list[int]) -> str:
        return str(self._tokenizer.decode(ids, skip_special_tokens=False))

    def _scored(self, logits: Any, token: int, count: int | None) -> tuple[float, Json]:
        shifted = logits.astype(float) - logits.max()
        logprobs = shifted - np.log(np.exp(shifted).sum())
        top = {token, *np.argpartition(-logits, count or 0)[: count or 0].tolist()}
        # Where two tokens read alike, the likelier one stays.
        ranked = sorted(top, key=logprobs.__getitem__)
        return float(logprobs[token]), {self._shown([one]): float(logprobs[one]) for one in ranked}

    def _ending(self, written: list[int], request: Json) -> tuple[str, str]:
        """The text so far, and the reason to give if it ends here."""
        text = self._tokenizer.decode(written)
        stops = [text.index(stop) for stop in request["stop"] if stop in text]
        finish = "stop" if stops or written[-1] == self._end else "length"
        return text[: min(stops, default=len(text))], finish


def _whole(chunks: list[Json]) -> Json:
    parts = [chunk["choices"][0] for chunk in chunks[:-1]]
    tokens = [part["logprobs"]["content"][0] for part in parts if part.get("logprobs")]
    choice = {
        "index": 0,
        "message": {"role": "assistant", "content": "".join(p["delta"]["content"] for p in parts)},
        "logprobs": {"content": tokens} if tokens else None,
        "finish_reason": parts[-1]["finish_reason"],
    }
    return chunks[-1] | {"object": "chat.completion", "choices": [choice]}


def main() -> None:
    parser = argparse.ArgumentParser(description="Serve a small Llama model's chat completions.")
    parser.add_argument("--model", type=Path, required=True)
    parser.add_argument("--max-model-len", type=int, default=2048)
    parser.add_argument("--port", type=int, default=8000)
    arguments = parser.parse_args()
    try:
        engine = ChatEngine(arguments.model, arguments.max_model_len)
    except (Unsupported, OSError) as error:
        sys.exit(f"chat: {error}")
    with JsonServer(arguments.port, engine.routes()) as server:
        server.serve_forever()


if __name__ == "__main__":
    main()
