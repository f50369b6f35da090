"""A row's [chat] and [decisions]."""

import json
import re
from collections.abc import Collection
from typing import Literal, Self

from pydantic import Field, JsonValue, model_validator

from sealrun.manifests.fields import UserModel
from sealrun.tasks.questions.settings import MOST_ANSWER_TOKENS

# Any other braces are text, so a prompt can show JSON as it is.
PLACEHOLDER = re.compile(r"\{([a-z_]+)\}")
_PLACEHOLDERS = ("state", "instructions", "options", "labels", "type")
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


class Decisions(UserModel):
    """How a chat model is asked a System One item."""

    probabilities: Literal["json", "logprobs"]
    system: str | None = None
    user: str
    max_tokens: int | None = Field(None, ge=1, le=MOST_ANSWER_TOKENS)
    temperature: float = Field(0, ge=0, le=2)
    top_logprobs: int = Field(20, ge=2, le=100)

    @model_validator(mode="after")
    def _shows_the_item(self) -> Self:
        named = set(PLACEHOLDER.findall(f"{self.system or ''}\n{self.user}"))
        if unknown := named.difference(_PLACEHOLDERS):
            raise ValueError(f"{{{min(unknown)}}} is none of: {', '.join(_PLACEHOLDERS)}")
        if missing := {"state", "instructions", "options"} - named:
            raise ValueError(f"the prompt needs {{{min(missing)}}}")
        return self
