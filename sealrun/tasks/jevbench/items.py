"""Test items, and the one place where an item becomes a request."""

from contextlib import suppress
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, model_validator

from sealrun.manifests.fields import UserModel
from sealrun.manifests.inputs.items import Item, Parser
from sealrun.manifests.io.json_text import STRICT_JSON, as_typed, canonical

QuestionType = Literal["noul", "choice", "score"]
MOST_OPTIONS = 255
MOST_LEVELS = 10
# A pool's hash covers this order.
_LINE = ("id", "family", "tier", "split", "group", "state", "question", "labels", "expected")
_GOLD_KEYS = frozenset({"expected", "label", "ground_truth", "answer_key"})


def _check_state(state: object) -> object:
    if not isinstance(state, str | dict | list):
        raise ValueError("must be a string, an object or an array")
    if isinstance(state, dict) and (leaks := [key for key in state if key.lower() in _GOLD_KEYS]):
        raise ValueError(f"the key {leaks[0]!r} could show the system the gold answer; rename it")
    return state


State = Annotated[Any, AfterValidator(_check_state)]


class Question(UserModel):
    type: QuestionType
    instructions: Any
    criteria: Any = None

    @model_validator(mode="after")
    def _criteria_fit_the_type(self) -> Self:
        criteria = self.criteria
        if not isinstance(self.instructions, str | dict | list):
            raise ValueError("instructions must be a string, an object or an array")
        if self.type == "noul":
            if criteria is not None and not (
                isinstance(criteria, dict) and set(criteria) <= {"true", "false"}
            ):
                raise ValueError('the criteria of a noul may only have the keys "true" and "false"')
        elif self.type == "choice":
            if not isinstance(criteria, dict) or not 2 <= len(criteria) <= MOST_OPTIONS:
                raise ValueError("the criteria of a choice must map 2 to 255 names to descriptions")
        elif not isinstance(criteria, list) or not 2 <= len(criteria) <= MOST_LEVELS:
            raise ValueError("the criteria of a score must be a list of 2 to 10 levels")
        return self

    @property
    def labels(self) -> list[str]:
        if self.type == "noul":
            return ["no", "yes"]
        if self.type == "choice":
            return list(self.criteria)
        return [str(level) for level in range(len(self.criteria))]

    @property
    def shape(self) -> dict[str, Any]:
        """What it takes to judge a reply. The labels are the question's, never the item's own."""
        return {"kind": self.type, "labels": self.labels}

    def wire(self) -> dict[str, Any]:
        question = {"type": self.type, "instructions": self.instructions}
        return question if self.criteria is None else question | {"criteria": self.criteria}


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
    def size(self) -> int:
        """Of its request, less the assets: an image's bytes say little about its tokens."""
        return len(request_body("", self.state, self.question))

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
        values = dict.fromkeys(_LINE) | dict(self)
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


def request_body(model: str, state: object, question: Question, assets: object = None) -> bytes:
    """All that a system is shown. Key order is kept, since it is the order that the model reads."""
    request = {"model": model, "state": state, "questions": {"decision": question.wire()}}
    return as_typed(request | {"assets": assets} if assets else request)
