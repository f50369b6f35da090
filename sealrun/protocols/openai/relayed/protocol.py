"""How a harness's request is passed on."""

from functools import cached_property
from typing import Any

from sealrun.manifests.evidence.receipt import Habits
from sealrun.manifests.io.json_text import as_typed
from sealrun.protocols.openai.habits import limit_for
from sealrun.protocols.openai.parsing.relayed import RelayedParser
from sealrun.protocols.openai.prompts import MOST_ANSWER_TOKENS
from sealrun.protocols.openai.protocol import OpenAIChat
from sealrun.protocols.openai.relayed.prompts import CHAT, LIMIT_FIELDS, Relayed, RelayedNeeds
from sealrun.protocols.openai.tables import ChatTables
from sealrun.runners.client.requests import Request

_MOST_TOKENS_AN_IMAGE = 2**13


class RelayedChat(OpenAIChat):
    takes = Relayed  # type: ignore[assignment]

    @cached_property
    def relayed(self) -> RelayedNeeds:
        return RelayedNeeds.model_validate(self.pool.needs)

    @cached_property
    def parser(self) -> RelayedParser:
        return RelayedParser([refusal.model_dump() for refusal in self.row.refusals])

    def request(self, prompt: Any) -> Request:
        row, tables = self.row, ChatTables.of(self.row)
        limit, most = self._limit(prompt)
        body = {key: value for key, value in prompt.body.items() if key not in LIMIT_FIELDS}
        body["model"] = row.model
        if limit is not None:
            body[tables.chat.max_tokens_field if prompt.route == CHAT else "max_tokens"] = limit
        if body.get("stream") and tables.mapping.usage == "reported":
            body["stream_options"] = body.get("stream_options") or {"include_usage": True}
        for name in row.api.omit if row.api else ():
            body.pop(name, None)
        body |= {key: value for key, value in tables.chat.extra.items() if key not in body}
        return Request(as_typed(body), {"most_tokens": most * prompt.sequences})

    def _limit(self, prompt: Relayed) -> tuple[int | None, int]:
        """The one to send, and the most that one answer may then have."""
        given = [n for n in (prompt.own_limit, self.relayed.chat.max_tokens) if n is not None]
        if given:
            return min(given), max(1, min(given))
        room = self.habits or Habits(max_tokens=MOST_ANSWER_TOKENS)
        size = (
            prompt.size + _MOST_TOKENS_AN_IMAGE * len(prompt.images) if room.shares_context else 0
        )
        limit = limit_for(room, size)
        return limit, limit or room.max_tokens
