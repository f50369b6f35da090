"""What a protocol's parser does, and what the parsers share.

The agent parses for the stop rule, so that it never waits for the link. The controller parses the
same bytes again, and only its reading is recorded.
"""

from __future__ import annotations

import json
import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from importlib import import_module
from typing import Any, Literal, NoReturn

from sealrun.runners.agent.common import Json
from sealrun.runners.agent.wire.passes import ParserSettings

STRICT_SUM = 0.001
LOOSE_SUM = 0.02
MOST_TOKENS = 10**9
# Decimal tolerances are not exact in binary.
_SLACK = 1e-12
# Why a 200 is not whole. Stored results have these words, after "invalid: ".
REPORTS_AN_ERROR = "the reply reports an error"
IS_EMPTY = "the reply is empty, or a web page"
HAS_NO_CHOICE = "the reply has no choice"
ENDS_EARLY = "the stream ended before the answer did"
NOT_JSON = "the reply is not JSON in UTF-8"
BROKE_OFF = {f"invalid: {why}" for why in (REPORTS_AN_ERROR, IS_EMPTY, HAS_NO_CHOICE, ENDS_EARLY)}


class Invalid(Exception):
    """Why an answer does not count. The message never quotes the reply."""


@dataclass(frozen=True)
class ParsedReply:
    outcome: Literal["answered", "refused", "failed"]
    error: str | None = None
    as_returned: Any = None
    probabilities: dict[str, float] | None = None
    rescaled: bool = False
    usage: dict[str, int] | None = None
    prediction: str | None = None
    ending: Literal["cut-off", "too-long", "broken"] | None = None
    # How much of the body had to arrive before there was a first token.
    first_token_at: int | None = None
    # To be stored in place of the body. It is bounded, and is parsed alike.
    kept: bytes | None = None
    # Not an error, and not broken.
    is_completion: bool = False
    # A completion that does not say why it ended.
    lacks_finish: bool = False
    # All that the system wrote, reasoning too, and in how many events.
    text: str = ""
    pieces: int = 0

    @property
    def is_served(self) -> bool:
        """Answered or refused, or ended by the limit of tokens before it could be either."""
        return self.outcome != "failed" or self.ending == "cut-off"


class ResponseParser(ABC):
    """A dataclass of JSON values, so that the agent can make the same one."""

    def as_settings(self) -> ParserSettings:
        return ParserSettings(module=self.__module__, name=type(self).__name__, settings=vars(self))

    @abstractmethod
    def parse(self, status: int | None, body: bytes, shape: Json) -> ParsedReply:
        """`shape` is what the protocol noted about the request."""

    def without_reply(self, error: str) -> ParsedReply:
        return ParsedReply("failed", error)


def parser_for(given: ParserSettings) -> ResponseParser:
    kind: type[ResponseParser] = getattr(import_module(given["module"]), given["name"])
    return kind(**given["settings"])


def _unique_keys(pairs: list[tuple[str, Any]]) -> Json:
    found = dict(pairs)
    if len(found) != len(pairs):
        raise Invalid("the reply has a key twice")
    return found


def _no_constant(_: str) -> NoReturn:
    raise Invalid("the reply holds NaN or Infinity")


def _bounded(text: str) -> float:
    number = float(text) if len(text) < 400 else math.inf
    if not math.isfinite(number):
        raise Invalid("the reply holds a number that is too large")
    return int(text) if text.lstrip("-").isdigit() else number


_DECODER = json.JSONDecoder(
    object_pairs_hook=_unique_keys,
    parse_constant=_no_constant,
    parse_int=_bounded,
    parse_float=_bounded,
)


def parse_reply(body: bytes) -> Json:
    try:
        reply = _DECODER.decode(body.decode())
    except (ValueError, RecursionError):
        raise Invalid(NOT_JSON) from None
    if not isinstance(reply, dict):
        raise Invalid("the reply is not a JSON object")
    return reply


def probability(value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value <= 1:
        raise Invalid("a probability is not a number from 0 to 1")
    return float(value)


def total_of(values: list[Any]) -> float:
    total = math.fsum(map(probability, values))
    if abs(total - 1) > LOOSE_SUM + _SLACK:
        raise Invalid(f"the probabilities do not sum to 1 within {LOOSE_SUM}")
    return total


def distribution(given: Json) -> tuple[dict[str, float], bool]:
    """The probabilities by label, and whether they had to be rescaled to sum to 1."""
    total = total_of(list(given.values()))
    rescaled = abs(total - 1) > STRICT_SUM + _SLACK
    return {label: p / (total if rescaled else 1) for label, p in given.items()}, rescaled


def likeliest(probabilities: dict[str, float]) -> str:
    """A tie goes to the label that sorts first."""
    return min(probabilities, key=lambda label: (-probabilities[label], label))


def with_total(counts: dict[str, int], total: object) -> dict[str, int]:
    """Some providers bill reasoning that only their total shows."""
    if type(total) is int and counts["input_tokens"] + counts["output_tokens"] < total:
        return counts | {"total_tokens": min(total, MOST_TOKENS)}
    return counts
