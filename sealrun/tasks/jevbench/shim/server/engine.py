"""One call to the engine's /v1/completions: the next token's logprobs, among given tokens."""

from __future__ import annotations

import http.client
import json
import math
from contextlib import closing
from typing import NamedTuple

from sealrun.runners.servers._http import Json, Refusal

# vLLM's stand-in for minus infinity, with which it also pads.
MASKED = -9999.0


class Unanswered(Refusal):
    """`reason` is a fixed word for the audit log."""

    def __init__(self, reason: str, message: str, status: int) -> None:
        super().__init__(message, status)
        self.reason = reason


class NextToken(NamedTuple):
    logprobs: dict[int, float]
    prompt_tokens: int
    completion_tokens: int


def complete(settings: Json, prompt: list[int], allowed: list[int]) -> NextToken:
    request = {
        "model": settings["model"],
        "prompt": prompt,
        "max_tokens": 1,
        "temperature": 0,
        "allowed_token_ids": allowed,
        "logprobs": len(allowed),
        "return_tokens_as_token_ids": True,
    }
    status, body = _post(settings["engine_port"], json.dumps(request), settings["timeout_s"])
    if status == 400 and b"maximum context length" in body:
        raise Unanswered("over-engine-limit", "the prompt is over the engine's context limit", 422)
    if status != 200:
        # Its own message could quote the prompt.
        raise Unanswered("engine-error", f"the engine answered with status {status}", 502)
    try:
        return _read(json.loads(body))
    except (ValueError, LookupError, TypeError, AttributeError, OverflowError):
        raise Unanswered("engine-error", "the engine's reply is not a completion", 502) from None


def _post(port: int, body: str, timeout_s: float) -> tuple[int, bytes]:
    """A new connection each time: a kept one can close under us, and nothing may be sent twice."""
    try:
        with closing(http.client.HTTPConnection("127.0.0.1", port, timeout_s)) as connection:
            headers = {"Content-Type": "application/json"}
            connection.request("POST", "/v1/completions", body.encode(), headers)
            reply = connection.getresponse()
            return reply.status, reply.read()
    except (OSError, http.client.HTTPException) as error:
        message = f"the engine did not answer ({type(error).__name__})"
        raise Unanswered("engine-error", message, 502) from None


def _read(reply: Json) -> NextToken:
    top = reply["choices"][0]["logprobs"]["top_logprobs"][0]
    logprobs = {
        int(token.removeprefix("token_id:")): float(value)
        for token, value in top.items()
        if token.startswith("token_id:") and MASKED < value < math.inf
    }
    usage = reply["usage"]
    return NextToken(logprobs, int(usage["prompt_tokens"]), int(usage["completion_tokens"]))
