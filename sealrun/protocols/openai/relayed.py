"""Requests that a harness wrote, passed on as they are but for the model's name and the limit."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Self

from sealrun.manifests.fields import StoredModel
from sealrun.manifests.io.json_text import as_typed
from sealrun.orchestrator.contracts.prompt import Prompt
from sealrun.protocols.openai.prompts import ChatNeeds
from sealrun.protocols.openai.protocol import OpenAIChat
from sealrun.runners.client.requests import Request

CHAT, COMPLETIONS = "/v1/chat/completions", "/v1/completions"


@dataclass(frozen=True, slots=True, repr=False)
class Relayed(Prompt):
    route: str
    body: dict[str, Any]

    @property
    def size(self) -> int:
        return len(as_typed(self.body))

    def text(self, *, state_only: bool = False) -> str:
        contents = (message.get("content") for message in self.body.get("messages", ()))
        return "\n".join(content for content in contents if isinstance(content, str))

    @classmethod
    def needs_of(cls, prompts: Iterable[tuple[Self, int]]) -> StoredModel:
        return ChatNeeds()


class RelayedChat(OpenAIChat):
    takes = Relayed  # type: ignore[assignment]

    def request(self, prompt: Any) -> Request:
        body = prompt.body | {"model": self.row.model}
        return Request(as_typed(body), {"most_tokens": self.most_tokens()})
