"""What System One is asked: a state, and a question about it."""

import json
import math
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, model_validator

from sealrun.manifests.fields import UserModel
from sealrun.manifests.inputs.pools import size_bucket
from sealrun.manifests.io.json_text import as_typed
from sealrun.orchestrator.contracts.prompt import Prompt
from sealrun.protocols.systemone.needs import MOST_LEVELS, MOST_OPTIONS, AssetSizes, DecisionNeeds

QuestionType = Literal["noul", "choice", "score"]
# The less common forms that a valid request can take. A server may know only the common ones.
Form = Literal[
    "array-state",
    "object-state",
    "structured-text",
    "one-sided-noul",
    "null-description",
    "assets",
]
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
            if not all(isinstance(name, str) for name in criteria):
                raise ValueError("the names of a choice's options must be strings")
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
        """What it takes to parse a reply. The labels are the question's, never the item's own."""
        return {"kind": self.type, "labels": self.labels}

    def wire(self) -> dict[str, Any]:
        question = {"type": self.type, "instructions": self.instructions}
        return question if self.criteria is None else question | {"criteria": self.criteria}


@dataclass(frozen=True, slots=True, repr=False)
class Decision(Prompt):
    state: Any
    """A string, an object or an array."""
    question: Question
    assets: Any = None
    """Images by name, each with its `type`, `format` and `data_base64`."""

    def __post_init__(self) -> None:
        if not (isinstance(self.state, str | dict | list) and isinstance(self.question, Question)):
            raise TypeError("a Decision takes a string, an object or an array, and a Question")

    def body(self, model: str) -> bytes:
        """Key order is kept, since it is the order that the model reads."""
        asked = {"decision": self.question.wire()}
        request = {"model": model, "state": self.state, "questions": asked}
        return as_typed(request | {"assets": self.assets} if self.assets else request)

    @property
    def shape(self) -> dict[str, Any]:
        return self.question.shape

    @property
    def size(self) -> int:
        return len(Decision(self.state, self.question).body(""))

    @property
    def has_images(self) -> bool:
        return bool(self.assets)

    def text(self, *, state_only: bool = False) -> str:
        question = [] if state_only else [self.question.instructions, self.question.criteria or ""]
        return "\n".join(
            p if isinstance(p, str) else json.dumps(p, ensure_ascii=False, separators=(",", ":"))
            for p in (self.state, *question)
        )

    def words(self) -> tuple[str, str]:
        """A system that embeds the state and each option has no use for the instructions."""
        options = self.question.criteria
        if self.question.type == "choice":
            options = [about or name.replace("_", " ") for name, about in options.items()]
        return _values([self.state, options]), _values(self.question.instructions)

    @property
    def forms(self) -> list[Form]:
        question = self.question
        criteria: Any = question.criteria or ()
        descriptions = list(criteria.values() if isinstance(criteria, dict) else criteria)
        texts = [question.instructions, *descriptions]
        found: dict[Form, bool] = {
            "array-state": isinstance(self.state, list),
            "object-state": isinstance(self.state, dict),
            "structured-text": any(isinstance(text, dict | list) for text in texts),
            "one-sided-noul": question.type == "noul" and len(descriptions) == 1,
            "null-description": None in descriptions,
            "assets": self.has_images,
        }
        return [form for form, has in found.items() if has]

    @classmethod
    def needs_of(cls, prompts: Iterable[tuple[Self, int]]) -> DecisionNeeds:
        types, forms, non_ascii, asset_sizes = Counter[str](), Counter[str](), False, []
        counts: dict[str, set[int]] = {"choice": set(), "score": set(), "noul": set()}
        labels = defaultdict(list)
        for prompt, size in prompts:
            labels[size_bucket(size)].append(len(prompt.question.labels))
            types[prompt.question.type] += 1
            counts[prompt.question.type].add(len(prompt.question.criteria or ()))
            forms.update(prompt.forms)
            non_ascii = non_ascii or not all(label.isascii() for label in prompt.question.labels)
            if prompt.assets:
                asset_sizes.append(len(as_typed(prompt.assets)))
        return DecisionNeeds(
            types=types,
            option_counts=sorted(counts["choice"]),
            forms=sorted(forms),
            level_counts=sorted(counts["score"]),
            noul_sides=sorted(counts["noul"]),
            non_ascii_labels=non_ascii,
            forms_of_every_item=sorted(form for form in forms if forms[form] == types.total()),
            asset_sizes=AssetSizes.of(asset_sizes),
            mean_labels=[math.ceil(sum(each) / len(each)) for _, each in sorted(labels.items())],
        )


def _values(value: object) -> str:
    if isinstance(value, dict | list):
        return " ".join(map(_values, value.values() if isinstance(value, dict) else value))
    return "" if value is None else str(value)
