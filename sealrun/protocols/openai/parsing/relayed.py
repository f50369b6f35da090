"""Parsing the reply to a harness's request, which may have any number of choices of any form."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any

from sealrun.protocols.openai.parsing.completions import (
    Completion,
    Part,
    events_alike,
    is_stream,
    joined,
    next_event,
    of_type,
    read_choice,
    read_event,
    start_of,
    thought_and_answer,
)
from sealrun.protocols.openai.parsing.parser import ChatParser
from sealrun.runners.agent.common import Json
from sealrun.runners.agent.parsing import ENDS_EARLY, HAS_NO_CHOICE, Invalid, ParsedReply
from sealrun.runners.agent.timing.replies import LARGEST_GENERATED, LARGEST_REPLY, LARGEST_STREAM

_ROUNDING = 1e-3


@dataclass
class Choice(Completion):
    parts: list[Part] = field(default_factory=list)
    calls_a_tool: bool = False
    # For each token: its text, its logprob, and those of the likeliest tokens in its place.
    tokens: list[str] = field(default_factory=list)
    logprobs: list[float | None] = field(default_factory=list)
    likeliest: list[list[float]] = field(default_factory=list)


@dataclass
class Choices(Completion):
    """As a completion, it is all of them, one after another."""

    each: list[Choice] = field(default_factory=list)


def _logprob(value: Any) -> float:
    if type(value) not in (int, float) or not -1e308 < value <= _ROUNDING:
        raise Invalid("a log-probability is above 0, or is no number")
    return float(value)


def _objects(given: object, what: str) -> list[Json]:
    return [of_type(one, dict, f"a part of {what}") for one in of_type(given, list, what)]


def _known(values: Iterable[object]) -> list[float]:
    """JSON has no minus infinity, so some servers send null."""
    return [_logprob(value) for value in values if value is not None]


def _read_logprobs(made: Choice, given: Json) -> None:
    for entry in _objects(given.get("content"), "`logprobs.content`"):
        top = _objects(entry.get("top_logprobs"), "`top_logprobs`")
        made.logprobs += _known([entry.get("logprob")])
        made.likeliest.append(_known(one.get("logprob") for one in top))
    for value in of_type(given.get("token_logprobs"), list, "`token_logprobs`"):
        made.logprobs.append(None if value is None and not made.logprobs else _logprob(value))
    tops = _objects(given.get("top_logprobs"), "`top_logprobs`")
    made.likeliest += [_known(top.values()) for top in tops]
    made.tokens += map(str, of_type(given.get("tokens"), list, "`tokens`"))


def _read(made: Choice, choice: Json) -> Part:
    if not (made.streamed or choice.get("finish_reason") or {"message", "text"} & choice.keys()):
        raise Invalid(HAS_NO_CHOICE)
    content, thought = read_choice(made, choice | {"index": 0})
    message = choice.get("delta" if made.streamed else "message") or {}
    content = content or of_type(choice.get("text"), str, "`text`")
    calls = _objects(message.get("tool_calls"), "`tool_calls`")
    for call in (*(one.get("function") for one in calls), message.get("function_call")):
        if function := of_type(call, dict, "a tool call"):
            made.calls_a_tool = True
            content += f"{function.get('name') or ''}{function.get('arguments') or ''}"
    _read_logprobs(made, of_type(choice.get("logprobs"), dict, "`logprobs`"))
    made.parts.append((content, thought))
    return content, thought


def read_choices(body: bytes) -> Choices:
    made = Choices(streamed=is_stream(body))
    by_index = defaultdict[int, Choice](lambda: Choice(streamed=made.streamed))
    is_done, is_usual, start = not made.streamed, True, start_of(body)
    while start < len(body) and (
        found := next_event(body, start) if made.streamed else (body, len(body), len(body))
    ):
        data, end, stop = found
        if data == b"[DONE]":
            is_done = True
            break
        choices = _objects(read_event(made, data, is_last=end == len(body)), "`choices`")
        for place, choice in enumerate(choices):
            one = by_index[of_type(choice.get("index", place), int, "`index`")]
            part = _read(one, choice)
            if made.streamed and made.first_token_at is None and "".join(part).strip():
                made.first_token_at = end
        if is_usual and made.first_token_at and len(choices) == 1:
            if alike := events_alike(body, start, stop, part):
                one.parts += alike[0]
                stop = alike[1]
            is_usual = alike is not None
        start = stop
    made.each = [by_index[index] for index in sorted(by_index)]
    if not made.each:
        raise Invalid(HAS_NO_CHOICE)
    if not (is_done or all(one.finish for one in made.each)):
        raise Invalid(ENDS_EARLY)
    _put_together(made)
    return made


def _put_together(made: Choices) -> None:
    in_all = made.usage["input_tokens"] + made.usage["output_tokens"] if made.usage else None
    for one in made.each:
        # A prompt's first token has no logprob. An echo is not the system's own text, and to end
        # at the limit was all that was wanted.
        if one.logprobs[:1] == [None] or len(one.tokens) == in_all:
            written = made.usage["output_tokens"] // len(made.each) if made.usage else 1
            one.parts = [("".join(one.tokens[-written:] if written else ()), "")]
            one.finish = "stop" if one.finish == "length" else one.finish
        one.content, reasoning = map(joined, zip(*one.parts, strict=True))
        inline, one.answer = thought_and_answer(one.content)
        one.reasoning, one.pieces = reasoning + inline, sum(map(any, one.parts))
    for name in ("content", "answer", "reasoning"):
        setattr(made, name, "".join(getattr(one, name) for one in made.each))
    made.pieces = sum(one.pieces for one in made.each)
    finishes = [one.finish for one in made.each]
    if set(finishes) != {"content_filter"}:  # The harness can still use the others.
        finishes = [finish for finish in finishes if finish != "content_filter"]
    made.finish = "length" if "length" in finishes else finishes[0]


@dataclass(frozen=True)
class RelayedParser(ChatParser):
    """It keeps the body as it came, since the harness reads that, now and in every replay."""

    def parse(self, status: int | None, body: bytes, shape: Json) -> ParsedReply:
        largest = LARGEST_STREAM if is_stream(body) else LARGEST_GENERATED
        if len(body) > (largest := largest if status == 200 else LARGEST_REPLY):
            return ParsedReply("failed", f"the reply is larger than {largest >> 20} MiB")
        parsed = super().parse(status, body, shape)
        is_kept = parsed.outcome != "failed" or len(body) <= LARGEST_REPLY
        return replace(parsed, kept=body if is_kept else None)

    def read(self, body: bytes) -> Choices:
        return read_choices(body)

    def _kept_of(self, made: Completion) -> None:
        return None
