"""Putting a chat completion together from its server-sent events, once they have all arrived."""

from __future__ import annotations

import json
import re
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from sealrun.runners.agent.common import Json
from sealrun.runners.agent.parsing import (
    ENDS_EARLY,
    HAS_NO_CHOICE,
    MOST_TOKENS,
    REPORTS_AN_ERROR,
    Invalid,
    parse_reply,
    with_total,
)

# In characters. A longer answer fails; of longer reasoning, the start is kept.
LONGEST_TEXT = 2**18
_LONGEST_EVENT, _LONGEST_KEPT = 2**20, 2**22
_MOST_LOGPROBS, _LONGEST_TOKEN = 100, 64
_LINE = re.compile(rb"([^\r\n]*)(?:\r\n|\n|\r|\Z)")
_STRING = re.compile(rb'"(?:[^"\\\r\n]|\\[^\r\n]){1,999}"')
_TEXT = re.compile(rb'"(?:content|reasoning|reasoning_content)": ?(%b)' % _STRING.pattern)
_WHOLE = re.compile(rb"\s*\{")
# By the first word of a `finish_reason`, in the words of OpenAI and of those that depart from them.
_FINISHES = {
    "tool_calls": "tool_calls",
    **dict.fromkeys(("length", "model_length", "max_tokens"), "length"),
    **dict.fromkeys(("content_filter", "content_filtered", "refusal"), "content_filter"),
    **dict.fromkeys(("safety", "prohibited_content", "recitation", "sensitive"), "content_filter"),
    **dict.fromkeys(("error", "abort", "network_error", "insufficient_system_resource"), "error"),
}

# An event's content, and its reasoning.
Part = tuple[str, str]


class ServerError(Invalid):
    """The reply says that it failed, after a status of 200."""

    def __init__(self, event: bytes) -> None:
        super().__init__(REPORTS_AN_ERROR)
        self.event = event


@dataclass
class Completion:
    answer: str = ""
    reasoning: str = ""
    # As it came, with any reasoning still in it.
    content: str = ""
    finish: str | None = None
    usage: dict[str, int] | None = None
    # Of the answer's first token that is not blank: each candidate, and its logprob.
    top_logprobs: list[tuple[str, float]] = field(default_factory=list)
    streamed: bool = False
    # How many events had text, and where in the body the first that is not blank ends.
    pieces: int = 0
    first_token_at: int | None = None

    def as_reply(self) -> bytes:
        """As if it had not been streamed. It reads back as the same completion."""
        message = {"content": self.answer, "reasoning_content": self.reasoning}
        choice: Json = {"message": message, "finish_reason": self.finish}
        if self.top_logprobs:
            top = [{"token": token, "logprob": value} for token, value in self.top_logprobs]
            choice["logprobs"] = {"content": [{"top_logprobs": top}]}
        reply: Json = {"choices": [choice]}
        if usage := self.usage:
            reply["usage"] = {
                "prompt_tokens": usage["input_tokens"],
                "completion_tokens": usage["output_tokens"],
                "prompt_tokens_details": {"cached_tokens": usage.get("cached_tokens")},
                "total_tokens": usage.get("total_tokens"),
            }
        return json.dumps(reply, ensure_ascii=False).encode(errors="backslashreplace")


def next_event(body: bytes, start: int) -> tuple[bytes, int, int] | None:
    """Its data, where its last line of data ends, and where the next one starts."""
    data, end = bytearray(), 0
    for line in _LINE.finditer(body, start):
        name, _, value = line[1].partition(b":")
        if name == b"data":
            data += value + b"\n"
            end = line.end(1)
        elif name == b"error":  # As older builds of llama.cpp send it.
            raise ServerError(value)
        elif not line[1] and data:
            if stripped := bytes(data.strip()):
                return stripped, end, line.end()
            data.clear()
    return None


def of_type(value: object, kind: type, what: str) -> Any:
    if value is not None and not isinstance(value, kind):
        raise Invalid(f"{what} has the wrong type")
    return value or kind()


def _usage(usage: object) -> dict[str, int] | None:
    """Bad counts spoil the cost, not the answer."""
    if not isinstance(usage, dict):
        return None
    details = usage.get("prompt_tokens_details")
    counts = {
        "input_tokens": usage.get("prompt_tokens"),
        "output_tokens": usage.get("completion_tokens"),
        "cached_tokens": details.get("cached_tokens") if isinstance(details, dict) else None,
    }
    good = {name: n for name, n in counts.items() if type(n) is int and 0 <= n <= MOST_TOKENS}
    if not good.keys() >= {"input_tokens", "output_tokens"}:
        return None
    return with_total(good, usage.get("total_tokens"))


def _top_logprobs(choice: Json) -> list[tuple[str, float]]:
    logprobs = of_type(choice.get("logprobs"), dict, "`logprobs`")
    for token in of_type(logprobs.get("content"), list, "`logprobs.content`"):
        entry = of_type(token, dict, "a token")
        if str(entry.get("token")).strip():
            top = of_type(entry.get("top_logprobs"), list, "`top_logprobs`")[:_MOST_LOGPROBS]
            pairs = [(one.get("token"), one.get("logprob")) for one in top if isinstance(one, dict)]
            return [
                (text, float(value))
                for text, value in pairs
                if isinstance(text, str) and len(text) <= _LONGEST_TOKEN
                if isinstance(value, int | float) and abs(value) < 1e300
            ]
    return []


def read_choice(made: Completion, given: object) -> Part:
    """Gives its content and its reasoning, and notes the rest."""
    choice = of_type(given, dict, "a choice")
    if choice.get("index"):
        raise Invalid("the reply has more than one choice")
    part = of_type(choice.get("delta" if made.streamed else "message"), dict, "a message")
    thought = of_type(part.get("reasoning_content") or part.get("reasoning"), str, "reasoning")
    content = part.get("content")
    if isinstance(content, list):
        thought += "".join(_text_of(p.get("thinking")) for p in content if isinstance(p, dict))
    if not (made.top_logprobs or (thought and made.streamed)):
        made.top_logprobs = _top_logprobs(choice)
    if part.get("refusal"):
        made.finish = "content_filter"
    if (finish := choice.get("finish_reason")) and made.finish != "content_filter":
        made.finish = _FINISHES.get(str(finish).partition(":")[0].lower(), "stop")
    if made.finish == "error" or choice.get("error"):
        raise ServerError(json.dumps(choice.get("error")).encode())
    return _text_of(content), thought


def _text_of(content: object) -> str:
    """Of a text, or of a list of parts, of which only some are text."""
    if not isinstance(content, list):
        return str(of_type(content, str, "`content`"))
    parts = (of_type(part, dict, "a part of `content`") for part in content)
    texts = (part.get("text") for part in parts if part.get("type", "text") == "text")
    return "".join(of_type(text, str, "a part's `text`") for text in texts)


def _parsed(data: bytes, *, is_last: bool) -> Json:
    try:
        return parse_reply(data)
    except Invalid as invalid:
        raise Invalid(ENDS_EARLY) if is_last else invalid from None


def events_alike(body: bytes, start: int, stop: int, part: Part) -> tuple[list[Part], int] | None:
    """The events after this one that differ from it in their text alone, and where they end.

    Nearly all of a stream is such, and this reads it several times as fast. None if a stream only
    looks so.
    """
    if not (slot := _TEXT.search(body, start, stop)):
        return [], stop
    before, after = body[start : slot.start(1)], body[slot.end(1) : stop]
    strings, end = [slot[1]], stop
    while (
        body.startswith(before, end)
        and (string := _STRING.match(body, end + len(before)))
        and body.startswith(after, string.end())
    ):
        strings.append(string[0])
        end = string.end() + len(after)
    if len(strings) < 3 or not (changed := next_event(before + slot[1][:-1] + b'!"' + after, 0)):
        return [], stop
    with suppress(Invalid):
        texts = parse_reply(b'{"":[%b]}' % b",".join(strings))[""]
        parts = [(text, "") if part[0] else ("", text) for text in (texts[0] + "!", *texts)]
        # Only if what was found is the one place from which its text came.
        (choice,) = parse_reply(changed[0])["choices"]
        if [read_choice(Completion(streamed=True), choice), part] == parts[:2]:
            return parts[2:], end
    return None


def is_stream(body: bytes) -> bool:
    return not _WHOLE.match(body)


def start_of(body: bytes) -> int:
    return 3 if body.startswith(b"\xef\xbb\xbf") else 0


def read_event(made: Completion, data: bytes, *, is_last: bool) -> list[object]:
    """Gives its choices, and notes its usage."""
    # Parsed, JSON can take fifty times its size. What we keep may be all escapes.
    if len(data) > (_LONGEST_EVENT if made.streamed else _LONGEST_KEPT):
        raise Invalid("one event is too large")
    event = _parsed(data, is_last=made.streamed and is_last)
    if event.get("error") or event.get("object") == "error":
        # Without the choices, since what a model wrote must not pass for an error's words.
        raise ServerError(json.dumps(event | {"choices": None}).encode())
    made.usage = _usage(event.get("usage")) or made.usage
    choices: list[object] = of_type(event.get("choices"), list, "`choices`")
    return choices


def read_completion(body: bytes) -> Completion:
    made = Completion(streamed=is_stream(body))
    parts, is_usual = list[Part](), True
    is_done, start = not made.streamed, start_of(body)
    while start < len(body) and (
        found := next_event(body, start) if made.streamed else (body, len(body), len(body))
    ):
        data, end, stop = found
        if data == b"[DONE]":
            is_done = True
            break
        if len(choices := read_event(made, data, is_last=end == len(body))) > 1:
            raise Invalid("the reply has more than one choice")
        parts += [read_choice(made, choice) for choice in choices]
        if made.streamed and made.first_token_at is None and choices and "".join(parts[-1]).strip():
            made.first_token_at = end
        if is_usual and made.first_token_at and choices:
            if alike := events_alike(body, start, stop, parts[-1]):
                parts += alike[0]
                stop = alike[1]
            is_usual = alike is not None
        start = stop
    if not parts:
        raise Invalid(HAS_NO_CHOICE)
    if not (is_done or made.finish):
        raise Invalid(ENDS_EARLY)
    made.content, reasoning = map(joined, zip(*parts, strict=True))
    inline, made.answer = thought_and_answer(made.content)
    made.reasoning, made.pieces = (reasoning + inline)[:LONGEST_TEXT], sum(map(any, parts))
    if len(made.answer) > LONGEST_TEXT:
        raise Invalid(f"the answer is longer than {LONGEST_TEXT:,} characters")
    return made


def joined(pieces: tuple[str, ...]) -> str:
    """The two halves of a surrogate pair may come in two events."""
    return "".join(pieces).encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace")


def thought_and_answer(content: str) -> tuple[str, str]:
    """Reasoning that an engine left in the content, and the answer. A template may open the tag."""
    thought, closed, answer = content.rpartition("</think>")
    thought = thought.replace("<think>", "", 1) or "\n" * bool(closed)  # An empty one is one too.
    if answer.lstrip().startswith("<think>"):
        return thought + answer.replace("<think>", "", 1), ""
    return thought, answer.lstrip() if closed else answer
