"""What a protocol's judge does.

The agent judges for the stop rule, so that it never waits for the link. The controller judges the
same bytes again, and only its verdict is recorded.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, Literal

from sealrun.runners.agent.common import Json

STOP_STATUSES = (401, 402, 403, 429)
FAILURES_IN_A_ROW = 3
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
class Verdict:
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
    # To be stored in place of the body. It is bounded, and is judged alike.
    kept: bytes | None = None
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
    @abstractmethod
    def verdict(self, status: int | None, body: bytes, shape: Json) -> Verdict:
        """`shape` is what the protocol noted about the request."""

    def without_reply(self, error: str) -> Verdict:
        return Verdict("failed", error)
