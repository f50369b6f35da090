"""Decision items."""

from contextlib import suppress
from typing import Any, Self

from pydantic import BaseModel, model_validator

from sealrun.manifests.inputs.items import Item, Parser
from sealrun.manifests.io.json_text import STRICT_JSON, as_typed, canonical
from sealrun.protocols.systemone.prompts import Decision, Question, State

# A pool's hash covers this order.
_LINE = ("id", "family", "tier", "split", "group", "state", "question", "labels", "expected")


class DecisionItem(Item):
    public_keys = ("family", "group", "provenance")

    family: Any = None
    group: Any = None
    state: State
    question: Question
    labels: list[str]
    expected: str | int | None = None
    provenance: Any = None

    @model_validator(mode="after")
    def _labels_and_gold_fit_the_question(self) -> Self:
        labels = self.question.labels
        if sorted(self.labels) != sorted(labels):
            raise ValueError(f"labels must be those of the question: {_some(labels)}")
        if self.expected is not None and str(self.expected) not in labels:
            raise ValueError(f"expected is {self.expected!r}, but the labels are {_some(labels)}")
        return self

    @property
    def assets(self) -> Any:
        """Not a field, which would move it within the line, and so change old pools' hashes."""
        return (self.model_extra or {}).get("assets") or None

    @property
    def secret_keys(self) -> tuple[str, ...]:
        return (*super().secret_keys, "assets")

    @property
    def unsent_keys(self) -> list[str]:
        return [key for key in self.model_extra or () if key != "assets"]

    @property
    def excluded(self) -> bool:
        """As in JevBench's harness: it is asked, and counts for speed and cost alone."""
        return isinstance(self.provenance, dict) and bool(self.provenance.get("exclude_reason"))

    @property
    def texts(self) -> list[str]:
        """What nothing public may be named after."""
        state, asked = self.state, self.question.instructions
        parts = state.values() if isinstance(state, dict) else state if type(state) is list else ()
        # A one-word field of a state, such as its language, tells nothing of the item.
        phrases = [part for part in parts if isinstance(part, str) and " " in part]
        return [text for text in (self.id, state, asked, *phrases) if isinstance(text, str)]

    @property
    def prompt(self) -> Decision:
        return Decision(self.state, self.question, self.assets)

    @property
    def size(self) -> int:
        """Of its request, less the assets: an image's bytes say little about its tokens."""
        return self.prompt.size

    def content(self) -> bytes:
        """What the system is shown, alike for the same item however it was saved."""
        question, criteria, assets = self.question, self.question.criteria, self.assets
        if question.type == "choice":
            criteria = {name: "" if text is None else text for name, text in criteria.items()}
        if isinstance(assets, dict):
            assets = {name: _image_data(asset) for name, asset in assets.items()}
        asked = [question.type, question.instructions, criteria or {}, assets]
        if isinstance(self.state, str) and self.state.lstrip().startswith(("{", "[")):
            with suppress(ValueError, RecursionError):
                return canonical([STRICT_JSON.decode(self.state), *asked]).encode()
        return canonical([self.state, *asked]).encode()

    def line(self) -> bytes:
        values = dict.fromkeys(_LINE) | self.values_by_key()
        record = {key: value for key, value in values.items() if value is not None}
        record["question"] = self.question.wire()
        return as_typed(record, space=" ") + b"\n"

    @classmethod
    def parser(cls, first: dict[str, Any], options: type[BaseModel] | None = None) -> Parser:
        return cls.model_validate


def _image_data(asset: object) -> object:
    data = asset.get("data_base64") if isinstance(asset, dict) else None
    return "".join(data.split()) if isinstance(data, str) else asset


def _some(labels: list[str]) -> str:
    return ", ".join(map(repr, labels[:10])) + (", ..." if len(labels) > 10 else "")
