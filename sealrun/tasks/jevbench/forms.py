"""The less common forms that a valid request can take. A server may know only the common ones."""

from typing import Any, Literal

from sealrun.tasks.jevbench.items import DecisionItem

Form = Literal[
    "array-state",
    "object-state",
    "structured-text",
    "one-sided-noul",
    "null-description",
    "assets",
]


def forms_of(item: DecisionItem) -> list[Form]:
    question = item.question
    criteria: Any = question.criteria or ()
    descriptions = list(criteria.values() if isinstance(criteria, dict) else criteria)
    texts = [question.instructions, *descriptions]
    found: dict[Form, bool] = {
        "array-state": isinstance(item.state, list),
        "object-state": isinstance(item.state, dict),
        "structured-text": any(isinstance(text, dict | list) for text in texts),
        "one-sided-noul": question.type == "noul" and len(descriptions) == 1,
        "null-description": None in descriptions,
        "assets": item.assets is not None,
    }
    return [form for form, has in found.items() if has]
