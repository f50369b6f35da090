"""How a harness's request is passed on. The gates' own requests go the same way."""

from functools import cached_property
from typing import Any
from urllib.parse import urlsplit

from sealrun.manifests.evidence.receipt import Habits
from sealrun.orchestrator.contracts.protocol import Protocol
from sealrun.protocols.openai.habits import limit_for
from sealrun.protocols.openai.parsing.relayed import RelayedParser
from sealrun.protocols.openai.prompts import (
    FORMS,
    MOST_ANSWER_TOKENS,
    ChatNeeds,
    Messages,
    Sampling,
)
from sealrun.protocols.openai.protocol import OpenAIChat
from sealrun.protocols.openai.relayed.gates import RelayedGates
from sealrun.protocols.openai.relayed.prompts import (
    CHAT,
    COMPLETIONS,
    LIMIT_FIELDS,
    Relayed,
    RelayedNeeds,
    as_sent,
)
from sealrun.protocols.openai.tables import ChatTables
from sealrun.runners.agent.common import Json
from sealrun.runners.client.requests import Request

_MOST_TOKENS_AN_IMAGE = 2**13
# They say what is asked, so a row may not add them even to a request that has none.
_THE_TASKS = {
    *("tools", "tool_choice", "parallel_tool_calls", "functions", "function_call"),
    *("response_format", "prompt", "suffix", "echo", "best_of", "prompt_logprobs"),
}


def _without_chat(path: str) -> str:
    return "/completions".join(path.rsplit("/chat/completions", 1))


class RelayedChat(OpenAIChat):
    takes = Relayed  # type: ignore[assignment]

    @cached_property
    def asked(self) -> RelayedNeeds:
        return RelayedNeeds.model_validate(self.pool.needs)

    @cached_property
    def needs(self) -> ChatNeeds:
        """The part that the gates try as for any conversation."""
        forms = [form for form in self.asked.forms if form in FORMS]
        return ChatNeeds(forms=forms, chat=Sampling(self.asked.chat.max_tokens))

    @cached_property
    def route(self) -> str:
        """Plain completions are served beside chat's."""
        declared = self.declared_route
        if self.asked.route == CHAT:
            return declared
        return _without_chat(declared) if "/completions" in declared else COMPLETIONS

    @property
    def path(self) -> str:
        api = self.row.api
        if api is None or self.asked.route == CHAT or "/completions" not in self.declared_route:
            return super().path
        is_whole = urlsplit(api.url).path.endswith("/completions")
        return _without_chat(api.path("/completions" if is_whole else self.declared_route))

    @cached_property
    def parser(self) -> RelayedParser:
        return RelayedParser([refusal.model_dump() for refusal in self.row.refusals])

    @cached_property
    def gates(self) -> RelayedGates:
        return RelayedGates(self)

    def unfit_for(self, wanted: type[Protocol[Any]]) -> tuple[str, str] | None:
        extra = self.row.api.extra if self.row.api else ChatTables.of(self.row).chat.extra
        if taken := _THE_TASKS.intersection(extra):
            cause = f"has a task that decides on `{min(taken)}`, which the row's `extra` sets"
            return cause, "Take it out of `extra`, or copy the row without it."
        return super().unfit_for(wanted)

    def request(self, prompt: Any) -> Request:
        limit, most = self._limit(prompt)
        return Request(self.passed_on(prompt.body, limit), {"most_tokens": most * prompt.sequences})

    def passed_on(self, given: Json, limit: int | None) -> bytes:
        row, tables = self.row, ChatTables.of(self.row)
        body = {key: value for key, value in given.items() if key not in LIMIT_FIELDS}
        body["model"] = row.model
        if limit is not None:
            body["max_tokens" if "prompt" in body else tables.chat.max_tokens_field] = limit
        if body.get("stream") and tables.mapping.usage == "reported":
            body["stream_options"] = body.get("stream_options") or {"include_usage": True}
        for name in row.api.omit if row.api else ():
            body.pop(name, None)
        return as_sent(body | {k: v for k, v in tables.chat.extra.items() if k not in body})

    def _limit(self, prompt: Relayed) -> tuple[int | None, int]:
        """The one to send, and the most that one answer may then have."""
        given = [n for n in (prompt.own_limit, self.asked.chat.max_tokens) if n is not None]
        if given:
            return min(given), max(1, min(given))
        if not self.adds_a_limit:
            return None, MOST_ANSWER_TOKENS
        room = self.habits or Habits(max_tokens=MOST_ANSWER_TOKENS)
        size = room.shares_context and prompt.size + _MOST_TOKENS_AN_IMAGE * len(prompt.images)
        limit = limit_for(room, size)
        return limit, limit or room.max_tokens

    def most_tokens(self) -> int:
        asked = self.asked
        own, pools = asked.own_max_tokens or 1, asked.chat.max_tokens
        if not asked.some_have_no_limit:
            return min(own, pools or own)
        return pools or max(own, super().most_tokens())

    def tokens_when_cut_off(self, written: str) -> int:
        # The request's own limit is not kept.
        has_own = self.asked.own_max_tokens or self.asked.log_likelihood_share
        return 0 if has_own else super().tokens_when_cut_off(written)

    def in_pools_form(self, messages: Messages) -> Json:
        """With the pool's settings, so that a server which refuses one does so before any item."""
        asked = self.asked
        body: Json = (
            {"messages": messages} if asked.route == CHAT else {"prompt": messages[-1]["content"]}
        )
        if asked.only_streams:
            body["stream"] = True
        if asked.stop_texts:
            body["stop"] = [f"<end {number}>" for number in range(asked.stop_texts)]
        # Without tools, that one is refused.
        return body | {k: v for k, v in asked.settings.items() if k != "parallel_tool_calls"}

    def body(self, messages: Messages, generation: Json) -> bytes:
        stop = {"stop": generation["stop"]} if "stop" in generation else {}
        return self.passed_on(self.in_pools_form(messages) | stop, generation.get("max_tokens"))

    def limited(
        self, messages: Messages, sampling: Sampling, limit: int | None = None
    ) -> tuple[bytes, Json]:
        most = self.most_tokens()
        if not self.asked.some_have_no_limit or most > self.room(sampling).max_tokens:
            limit = limit or most
        return super().limited(messages, sampling, limit)
