"""A row's [chat]."""

import json
from collections.abc import Collection
from typing import Literal, Self

from pydantic import Field, JsonValue, model_validator

from sealrun.manifests.fields import UserModel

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
