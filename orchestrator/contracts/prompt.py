"""A prompt: what a task makes of an item, and a protocol makes a request of."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Self

from sealrun.manifests.errors import BadInput
from sealrun.manifests.fields import StoredModel
from sealrun.runners.agent.common import Json


class Prompt(ABC):
    """All that a system is shown of an item. Each protocol has its own kind."""

    __slots__ = ()

    @classmethod
    def of(cls, given: object) -> Self:
        """From what a task's `prompt` returns."""
        if not isinstance(given, cls):
            cause = f"the task's `prompt` returned a {type(given).__name__}, not a {cls.__name__}"
            raise BadInput(cause, hint="Correct its `prompt` or its `protocol`.")
        return given

    @classmethod
    @abstractmethod
    def needs_of(cls, prompts: Iterable[tuple[Self, int]]) -> StoredModel:
        """From each with its size, what they need of a server. It is public, for the gates."""

    @property
    def shape(self) -> Json:
        """What the parser must know to read a reply to it."""
        return {}

    @property
    @abstractmethod
    def size(self) -> int:
        """In bytes, less any images: theirs say little about their tokens."""

    @property
    def has_images(self) -> bool:
        return False

    @property
    def token_count(self) -> int | None:
        """If it is made of token ids. It then has no text."""
        return None

    @property
    def own_limit(self) -> int | None:
        """The most tokens of an answer, if a driver's request says so itself."""
        return None

    @abstractmethod
    def text(self, *, state_only: bool = False) -> str:
        """What a tokenizer should count."""

    def words(self) -> tuple[str, str]:
        """Without a request's punctuation: what no system can answer without, and the rest."""
        return self.text(), ""
