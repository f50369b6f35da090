"""System One as a server sees it: requests checked, and probabilities made into answers."""

from __future__ import annotations

import json
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING or __package__:
    from sealrun.runners.servers._http import Json, Refusal
else:  # In a sandbox, the files lie side by side.
    from _http import Json, Refusal

MAX_OPTIONS = 255
MAX_LEVELS = 10
DEEPEST_NESTING = 200


def parse_request(body: bytes) -> tuple[object, dict[str, Json]]:
    """The state, and the questions by name."""
    request = read_request(body)
    if request.get("assets"):
        raise Refusal("this server reads text only, and cannot use assets")
    return request["state"], request["questions"]


def read_request(body: bytes) -> Json:
    try:
        request = json.loads(body)
        # Python's parser lets in NaN and halves of surrogate pairs, which nothing later can take.
        json.dumps(request, allow_nan=False, ensure_ascii=False).encode()
    except ValueError:
        raise Refusal("the body is not valid JSON") from None
    except RecursionError:
        raise Refusal("the body is nested too deeply") from None
    _check_nesting(request)
    if not isinstance(request, dict) or not isinstance(request.get("state"), (str, dict, list)):
        raise Refusal("state must be a string, an object or an array")
    questions = request.get("questions")
    if not isinstance(questions, dict) or not questions:
        raise Refusal("questions must be an object with at least one question")
    for question in questions.values():
        _check_question(question)
    return request


def _check_nesting(value: object) -> None:
    level = [value]
    for _ in range(DEEPEST_NESTING):
        containers = [part for part in level if isinstance(part, (dict, list))]
        level = [inner for c in containers for inner in (c.values() if isinstance(c, dict) else c)]
        if not level:
            return
    raise Refusal("the body is nested too deeply")


def _check_question(question: object) -> None:
    if not isinstance(question, dict) or question.get("type") not in ("noul", "choice", "score"):
        raise Refusal("a question's type must be noul, choice or score")
    criteria = question.get("criteria")
    if question["type"] == "noul":
        if criteria is not None and not (
            isinstance(criteria, dict) and criteria.keys() <= {"true", "false"}
        ):
            raise Refusal("noul criteria must be an object with the key true, false or both")
    elif question["type"] == "choice":
        if not isinstance(criteria, dict) or not 2 <= len(criteria) <= MAX_OPTIONS:
            raise Refusal(f"choice criteria must be an object with 2 to {MAX_OPTIONS} options")
    elif not isinstance(criteria, list) or not 2 <= len(criteria) <= MAX_LEVELS:
        raise Refusal(f"score criteria must be a list of 2 to {MAX_LEVELS} levels")


def softmax(scores: Sequence[float], temperature: float) -> list[float]:
    top = max(scores)
    weights = [math.exp((score - top) / temperature) for score in scores]
    total = math.fsum(weights)
    return [weight / total for weight in weights]


def noul_answer(yes: float) -> Json:
    return {"type": "noul", "noul": yes}


def choice_answer(names: Sequence[str], shares: Sequence[float]) -> Json:
    probabilities = dict(zip(names, shares, strict=True))
    chance = 1 / len(names)
    return {
        "type": "choice",
        "choice": max(sorted(names), key=probabilities.__getitem__),
        "confidence": max(0.0, (max(shares) - chance) / (1 - chance)),
        "probabilities": probabilities,
    }


def score_answer(levels: Sequence[object], shares: Sequence[float]) -> Json:
    count, likeliest = len(levels), shares.index(max(shares))
    spread = math.fsum(share * abs(level - likeliest) for level, share in enumerate(shares))
    even_spread = sum(abs(level - (count - 1) / 2) for level in range(count)) / count
    return {
        "type": "score",
        "score": math.fsum(level * share for level, share in enumerate(shares)),
        "confidence": max(0.0, 1 - spread / even_spread),
        "legend": {str(level): "" if text is None else text for level, text in enumerate(levels)},
        "probabilities": {str(level): share for level, share in enumerate(shares)},
    }
