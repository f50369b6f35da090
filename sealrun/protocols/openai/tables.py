"""A row's [chat]."""

import json
from collections.abc import Collection
from typing import ClassVar, Literal, Self

from pydantic import Field, JsonValue, model_validator

from sealrun.manifests.fields import UserModel
from sealrun.manifests.inputs.row import Row, RowTables
from sealrun.protocols.systemone.tables import Mapping

_FIXED = {
    *("model", "messages", "stream", "stream_options", "n", "logprobs", "top_logprobs"),
    *("max_tokens", "max_completion_tokens", "temperature", "top_p", "seed", "stop"),
}


def refuse_fixed_fields(extra: Collection[str]) -> None:
    if taken := _FIXED.intersection(extra):
        raise ValueError(f"{min(taken)!r} is not the row's to set; take it out of `extra`")


class Chat(UserModel):
    max_tokens_field: Literal["max_tokens", "max_completion_tokens"] = "max_tokens"
    extra: dict[str, JsonValue] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _extra_adds_only(self) -> Self:
        refuse_fixed_fields(self.extra)
        json.dumps(self.extra, allow_nan=False)
        return self


class ChatTables(RowTables):
    chat: Chat = Chat()
    # Of which only `route` and `usage` apply.
    mapping: Mapping = Mapping()

    free_keys: ClassVar[dict[str, str]] = {"chat": "max_tokens_field extra"}

    def check(self, row: Row) -> None:
        if row.protocol != "chat":
            if self.chat != Chat():
                raise ValueError('[chat] needs protocol = "chat" at the top')
            if row.api and row.api.omit:
                raise ValueError('`omit` under [api] needs protocol = "chat" at the top')
        elif row.api:
            if self.chat.extra:
                raise ValueError("a hosted row has its `extra` under [api]")
            refuse_fixed_fields(row.api.extra)

    @property
    def in_requests(self) -> object:
        return self.chat.extra
