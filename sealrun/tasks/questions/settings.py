"""What a chat pool fixes besides its items."""

from typing import Any

from pydantic import Field

from sealrun.manifests.fields import Sha256, StoredModel
from sealrun.manifests.io.digests import sha256

# At some 400 bytes an event, the stream of such an answer still fits in what the agent reads.
MOST_ANSWER_TOKENS = 2**15


class _Shared(StoredModel):
    # A built-in one's name, or the name of the function in the file with this hash.
    scorer: str
    scorer_sha256: Sha256 | None = None
    # None lets each model use its context.
    max_tokens: int | None = Field(None, ge=1, le=MOST_ANSWER_TOKENS)
    temperature: float = Field(0.0, ge=0, le=2)
    top_p: float | None = Field(None, gt=0, le=1)
    seed: int | None = Field(None, ge=0, lt=2**31)
    stop: list[str] | None = Field(None, max_length=4)
    # An answer must name every one of the targets.
    select_all: bool | None = None

    @property
    def generation(self) -> dict[str, Any]:
        """As a request names them, apart from the limit."""
        names = {"temperature", "top_p", "seed", "stop"}
        return self.model_dump(include=names, exclude_none=True)


class PublicSettings(_Shared):
    """As pool.json has them. A prompt may hold worked examples, so it stays sealed."""

    # The ledger's hash of a record leaves defaults out, so this one can never change.
    max_tokens: int | None = Field(1024, ge=1, le=MOST_ANSWER_TOKENS)
    system_prompt_sha256: Sha256 | None = None
    template_sha256: Sha256 | None = None


class ChatSettings(_Shared):
    """They stand in each line of the plaintext, so other settings make another pool."""

    system_prompt: str | None = None
    template: str | None = None

    @property
    def public(self) -> PublicSettings:
        texts = {"system_prompt_sha256": self.system_prompt, "template_sha256": self.template}
        digests = {name: sha256(text.encode()) for name, text in texts.items() if text}
        return PublicSettings(**dict(self), **digests)


class QuestionPool(StoredModel):
    """The task's description of a pool."""

    chat: PublicSettings
    # What a chat template may not take.
    forms: list[str]
