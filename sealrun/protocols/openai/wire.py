"""A chat request and its reply, whatever the prompt, and how long an answer is likely to take."""

import statistics
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

from sealrun.manifests.evidence.journal import Journal
from sealrun.manifests.evidence.receipt import Check, Habits
from sealrun.manifests.evidence.results import ItemResult
from sealrun.manifests.inputs.prices import written_tokens
from sealrun.manifests.io.json_text import as_typed
from sealrun.orchestrator.contracts.protocol import Ask, P, Protocol, ProtocolGates, Sample, sample
from sealrun.orchestrator.token_counts import own_count_of_reply
from sealrun.protocols.openai import smoke
from sealrun.protocols.openai.parsing.completions import Completion, read_completion
from sealrun.protocols.openai.parsing.parser import ChatParser
from sealrun.protocols.openai.parsing.reasoning import answer_of
from sealrun.protocols.openai.prompts import Messages
from sealrun.protocols.openai.tables import ChatTables
from sealrun.runners.agent.common import Json
from sealrun.runners.agent.parsing import Invalid, ResponseParser


class ChatWire(Protocol[P]):
    title, usual_seconds = "chat", 5
    how_to_speak = 'If the system speaks chat, put protocol = "chat" at the top of the row.'

    @cached_property
    def route(self) -> str:
        return self.declared_route

    @property
    def declared_route(self) -> str:
        declared = ChatTables.of(self.row).mapping.model_dump(exclude_defaults=True)
        return str(declared.get("route", "/v1/chat/completions"))

    @cached_property
    def parser(self) -> ResponseParser:
        return ChatParser([refusal.model_dump() for refusal in self.row.refusals])

    def answer(self, result: ItemResult) -> str:
        habits = self.habits or Habits(max_tokens=0)
        return answer_of(stored_completion(result), habits.reasoning, habits.reasoning_end)

    def body(self, messages: Messages, generation: Json) -> bytes:
        row, tables = self.row, ChatTables.of(self.row)
        named = {"max_tokens": tables.chat.max_tokens_field}
        request = {"model": row.model, "messages": messages, "stream": True}
        if tables.mapping.usage == "reported":
            request["stream_options"] = {"include_usage": True}
        request |= {named.get(key, key): value for key, value in generation.items()}
        omitted = row.api.omit if row.api else ()
        return as_typed({k: v for k, v in request.items() if k not in omitted} | tables.chat.extra)


class Pace(NamedTuple):
    tokens: int
    token_s: float
    # Whether many of them were reasoning that the API does not stream.
    is_hidden: bool


Wire = TypeVar("Wire", bound=ChatWire[Any])


class ChatGates(ProtocolGates[Wire]):
    # The hint for a short request that is refused as too long.
    too_long = ""

    def item_seconds(self, samples: Sequence[Sample]) -> float:
        return self._seconds_for(self.likely_tokens(), samples)

    def _seconds_for(self, tokens: int, samples: Sequence[Sample]) -> float:
        """What was timed, corrected to an answer of this length at the pace that was seen."""
        paces = [pace for one in samples if (pace := self._pace(one))]
        if not paces:
            return super().item_seconds(samples)
        # The longest sample shows the pace best. Among equals, a stall is the machine's.
        token_s = min(paces, key=lambda pace: (-pace.tokens, pace.token_s)).token_s
        more = tokens - statistics.fmean(pace.tokens for pace in paces)
        return max(token_s, super().item_seconds(samples) + more * token_s)

    def silent_seconds(self, samples: Sequence[Sample]) -> float:
        hides = any((pace := self._pace(one)) and pace.is_hidden for one in samples)
        return self._seconds_for(self.protocol.most_tokens(), samples) if hides else 0

    def _pace(self, one: Sample) -> Pace | None:
        exchange, made = one.exchange, smoke.completion_of(one, self.protocol.parser)
        if not (made and exchange.latency_ns):
            return None
        tokens = max(1, made.pieces, written_tokens(made.usage) if made.usage else 0)
        shown = own_count_of_reply(made.reasoning + made.answer, tokens, made.pieces).likely
        if not (made.streamed or made.usage):
            tokens = max(tokens, min(shown, one.request.shape.get("most_tokens", shown)))
        if made.first_token_at is None or tokens > 1.5 * shown + 4:
            return Pace(tokens, exchange.latency_ns / 1e9 / tokens, is_hidden=True)
        after_first_ns = exchange.latency_ns - exchange.arrival_ns(made.first_token_at)
        return Pace(tokens, after_first_ns / 1e9 / max(1, tokens - 1), is_hidden=False)

    def probe(self, ask: Ask, journal: Journal) -> list[Check]:
        return smoke.reply_checks(sample(ask, self.warm_up()), self.protocol, self.too_long)


def stored_completion(result: ItemResult) -> Completion:
    try:
        made = read_completion((result.reply or "").encode(errors="surrogateescape"))
    except Invalid:  # An error which says that reasoning took all the tokens.
        made = Completion(finish="length")
    return replace(made, pieces=result.pieces)


def tokens_written(made: Completion) -> int:
    """Of those that a limit bounds. It does not bound reasoning that only a total shows."""
    reported = made.usage["output_tokens"] if made.usage else 0
    unbounded = written_tokens(made.usage) - reported if made.usage else 0
    ours = own_count_of_reply(made.reasoning + made.answer, None, made.pieces).least
    return max(reported, ours - unbounded)
