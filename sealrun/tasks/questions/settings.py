"""What a chat pool fixes besides its items."""

from pydantic import Field

from sealrun.manifests.fields import Sha256, StoredModel
from sealrun.manifests.io.digests import sha256
from sealrun.protocols.openai.prompts import MOST_ANSWER_TOKENS, Sampling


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
    def sampling(self) -> Sampling:
        return Sampling(self.max_tokens, self.temperature, self.top_p, self.seed, self.stop)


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
