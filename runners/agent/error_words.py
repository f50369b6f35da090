"""What an error's own words say about the item. Providers share no status or code for it."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from contextlib import suppress

from sealrun.runners.agent.parsing import ParsedReply

_TOO_LONG = re.compile(
    # OpenAI, Azure, OpenRouter, Mistral, vLLM, SGLang, llama.cpp and LM Studio.
    r"context[ _](length|size|window|limit)|maximum model length"
    # Anthropic, Bedrock, xAI, Groq, Alibaba and Zhipu.
    r"|(prompt|input|message|request|body|string)s?[ _](is |was |are )?too[ _](long|large)"
    r"|max(imum)?[ _](allowed )?((prompt|input|sequence) )?length|reduce the length"
    r"|range of input length"
    # Gemini, Kimi, TGI, Together and Cohere.
    r"|(token count|tokens|(prompt|input) length)\b.{0,60}\b(exceed|more than the)"
    r"|model token limit|too many (input |prompt )?tokens"
    r"|max_new_tokens\W{1,3}must (be|not)|must have less than \d+ tokens",
    re.I,
)
_FILTERED = re.compile(
    # Azure, OpenAI, OpenRouter, Anthropic and xAI.
    r"content[ _](filter|policy|management)|ResponsibleAIPolicy|usage (polic|guideline)"
    r"|\b(was|been|is) flagged|flagged (as|by|for)|moderation"
    # Gemini, Bedrock, Alibaba, DeepSeek, Kimi and Zhipu.
    r"|prohibited[ _]content|safety[ _](reason|system|filter|setting|check)|guardrail"
    r"|blocked\b.{0,40}\bsafety|data_?inspection_?failed|(inappropriate|unsafe|sensitive) content"
    r"|content exists risk|considered high risk|censorship",
    re.I,
)
# A filter that is down has blocked nothing, and a limit for each minute is the account's.
_RATE_LIMIT = re.compile(r"rate[ _]?limit|per (min|day)|throttl|quota", re.I)
_PASSING = re.compile(
    rf"unavailable|overloaded|timed? ?out|internal[ _]error|{_RATE_LIMIT.pattern}", re.I
)
# Under these keys an error repeats the item, whose words say nothing of the error.
_ECHOES = {"flagged_input", "input", "prompt", "messages", "state", "failed_generation", "choices"}
_NEVER_ABOUT_THE_ITEM = (401, 402, 404, 405, 407, 408, 429)
_MOST_BYTES_READ = 2**16


def _leaves(value: object, key: str = "") -> Iterator[tuple[str, object]]:
    if isinstance(value, dict):
        for name, inner in value.items():
            yield from () if name in _ECHOES else _leaves(inner, name)
    elif isinstance(value, list):
        for part in value:
            yield from _leaves(part, key)
    else:
        yield key, value


def _read(status: int, body: bytes) -> tuple[int, str]:
    """The status that it means, which an error inside a 200 may name, and its words."""
    with suppress(ValueError, RecursionError):
        leaves = list(_leaves(json.loads(body)))
        codes = [code for key, code in leaves if key == "code" and code in range(400, 600)]
        meant = int(str(codes[0])[:3]) if codes and status == 200 else status
        return meant, "\n".join(str(text) for _, text in leaves)[:_MOST_BYTES_READ]
    return status, body[:_MOST_BYTES_READ].decode(errors="replace")


def refusal_in(status: int, body: bytes) -> ParsedReply | None:
    """`body` is an error's: a whole reply, or the event that reports it after a status of 200."""
    meant, words = _read(status, body)
    if meant in _NEVER_ABOUT_THE_ITEM or meant > 500 or 200 < meant < 400 or _PASSING.search(words):
        return None
    how = "within the reply" if status == 200 else f"with status {status}"
    if meant == 413 or _TOO_LONG.search(words):
        return ParsedReply("refused", f"refused {how}", ending="too-long")
    if meant == 451 or (meant != 500 and _FILTERED.search(words)):
        return ParsedReply("refused", f"refused by a content filter, {how}")
    return None


def is_rate_limit(status: int, body: bytes) -> bool:
    """`body` may be a whole stream."""
    names_429 = re.search(rb'"code"\s*:\s*"?429\b', body)
    return status == 429 or bool(names_429 or _RATE_LIMIT.search(_read(status, body)[1]))


def used_up_its_limit(status: int, body: bytes) -> bool:
    """OpenAI's reply when reasoning took every token."""
    return status in (200, 400) and b"max_tokens or model output limit was reached" in body
