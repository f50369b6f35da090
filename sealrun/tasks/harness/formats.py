"""What a harness's pool stores."""

from typing import Any

from pydantic import BaseModel, Field

from sealrun.manifests.evidence.scores import Metric
from sealrun.manifests.fields import Sha256, StoredModel
from sealrun.manifests.inputs.items import Item, Parser
from sealrun.manifests.io.json_text import canonical
from sealrun.tasks.harness.inside.messages import Harness

# Sealed beside the items, and written out by `reveal`.
FOLDER_FILE, LOCK_FILE = "task.tar", "requirements.lock"


class Terms(StoredModel):
    """Each sealed line holds them, so the pool's hash covers all that decides a score."""

    harness: Harness
    entry: str
    args: dict[str, Any] = Field(default_factory=dict)
    max_tokens: int | None = None
    folder_sha256: Sha256
    lock_sha256: Sha256
    needs_tokenizer: bool = False
    # Of the judge's terms in pool.json.
    judge_sha256: Sha256 | None = None

    @property
    def has_judge(self) -> bool:
        return self.judge_sha256 is not None


class Sample(Item):
    """What is known of an item. The harness reads it from the folder, and never from here."""

    gold_keys = ("sealrun",)

    sealrun: Terms
    # Its own words, without the task's prompt around them.
    texts_shown: list[str]
    choices: list[str] | None = None

    def content(self) -> bytes:
        return canonical([self.texts_shown, self.choices]).encode()

    @classmethod
    def parser(cls, first: dict[str, Any], options: type[BaseModel] | None = None) -> Parser:
        shared = {"sealrun": Terms.model_validate(first["sealrun"])}
        return lambda record: cls.model_validate(record | shared)


class NamedFigure(StoredModel):
    """A metric that the harness gave at `seal`. No other is ever published."""

    metric: Metric
    # As in `Figure`.
    name: str
    of: list[str]
    # How many samples it left out on the dummy's replies, unless that was all of them.
    unscored: int = 0


class PublicTerms(StoredModel):
    name: Harness
    version: str
    lock_sha256: Sha256
    # The headline first.
    figures: list[NamedFigure]


class HarnessPool(StoredModel):
    """Its part of the description in pool.json."""

    harness: PublicTerms
