"""What a harness's client needs of a reply, beyond what makes it an answer.

With less it raises, or drops a tool call, and by then the items have been shown.
"""

from collections.abc import Iterator
from typing import Any, Literal

from pydantic import BaseModel, ValidationError

from sealrun.protocols.openai.parsing.completions import is_stream, next_event, start_of
from sealrun.protocols.openai.relayed.prompts import CHAT, RelayedNeeds
from sealrun.runners.agent.common import Json
from sealrun.runners.agent.parsing import parse_reply


class _Text(BaseModel):
    content: str | None = None


class _LmEvalChoice(BaseModel):
    index: int
    message: _Text


class _LmEvalChat(BaseModel):
    choices: list[_LmEvalChoice]


class _PlainChoice(BaseModel):
    index: int


class _Plain(BaseModel):
    choices: list[_PlainChoice]


class _Function(BaseModel):
    name: str
    arguments: str | None = None


class _Call(BaseModel):
    id: str
    type: Literal["function"]
    function: _Function


class _Message(_Text):
    tool_calls: list[_Call] | None = None


class _Choice(BaseModel):
    message: _Message


class _Usage(BaseModel):
    prompt_tokens: int
    completion_tokens: int
    total_tokens: int


class _Event(BaseModel):
    usage: _Usage | None = None


class _Head(_Event):
    id: str | None = None
    model: str


class _Inspect(_Head):
    choices: list[_Choice]


class _Delta(_PlainChoice):
    delta: _Text


class _Chunk(_Event):
    choices: list[_Delta]


def _events(body: bytes) -> Iterator[Json]:
    start = start_of(body)
    while (found := next_event(body, start)) and found[0] != b"[DONE]":
        yield parse_reply(found[0])
        start = found[2]


def _has_ended_early(choice: Any) -> bool:
    """An API may give no message once reasoning has used up the gate's small limit."""
    return bool(choice and choice.get("finish_reason") == "length" and "message" not in choice)


def lack_of(body: bytes, asked: RelayedNeeds) -> str:
    """For a reply that is a completion. It names fields, and quotes nothing."""
    try:
        if is_stream(body):
            _Head.model_validate(next(_events(body)))
            for event in _events(body):
                _Chunk.model_validate(event)
        elif asked.route != CHAT:
            _Plain.model_validate(parse_reply(body))
        else:
            reply = parse_reply(body)
            choices = [one for one in reply["choices"] if not _has_ended_early(one)]
            form = _Inspect if asked.client == "inspect" else _LmEvalChat
            form.model_validate(reply | {"choices": choices})
    except ValidationError as error:
        return ", and ".join(
            dict.fromkeys(
                f"`{'.'.join(part for part in one['loc'] if isinstance(part, str))}` "
                + ("is missing" if one["type"] == "missing" else "has the wrong type or value")
                for one in error.errors()
            )
        )
    return ""
