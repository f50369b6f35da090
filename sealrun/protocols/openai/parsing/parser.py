"""Parsing a chat reply. Whether it is right is for the controller, which alone has the target."""

from __future__ import annotations

import math
import zlib
from dataclasses import dataclass, replace
from string import ascii_uppercase

from sealrun.protocols.openai.parsing.completions import (
    Completion,
    ServerError,
    read_completion,
)
from sealrun.protocols.openai.parsing.reasoning import answer_of
from sealrun.runners.agent.common import Json
from sealrun.runners.agent.error_words import refusal_in, used_up_its_limit
from sealrun.runners.agent.parsing import (
    REPORTS_AN_ERROR,
    Invalid,
    ParsedReply,
    ResponseParser,
    distribution,
    likeliest,
    parse_reply,
)

# Nothing was heard from the system, so no stream of its broke.
_UNHEARD = ("lost", "not sent", "no connection")


@dataclass(frozen=True)
class ChatParser(ResponseParser):
    refusals: list[Json]
    # For decision items: "json" or "logprobs".
    probabilities: str | None = None
    # How the model marks its reasoning. None for an attempt from before that was found out.
    reasoning: str | None = None
    reasoning_end: str | None = None

    def without_reply(self, error: str) -> ParsedReply:
        return ParsedReply("failed", error, ending=None if error.startswith(_UNHEARD) else "broken")

    def parse(self, status: int | None, body: bytes, shape: Json) -> ParsedReply:
        if status != 200:
            return self._of_an_error(status or 0, body, shape)
        try:
            made = self.read(body)
        except ServerError as error:
            return self._of_an_error(200, error.event, shape)
        except Invalid as invalid:
            return ParsedReply("failed", f"invalid: {invalid}", ending="broken")
        parsed = self._of_a_completion(made, shape)
        return replace(parsed, kept=self._kept_of(made), is_completion=True)

    def read(self, body: bytes) -> Completion:
        return read_completion(body)

    def _kept_of(self, made: Completion) -> bytes | None:
        return made.as_reply()

    def _of_a_completion(self, made: Completion, shape: Json) -> ParsedReply:
        parsed = ParsedReply(
            "answered",
            usage=made.usage,
            ending="cut-off" if made.finish == "length" else None,
            first_token_at=made.first_token_at,
            lacks_finish=made.finish is None,
            text=made.reasoning + made.answer,
            pieces=made.pieces,
        )
        if made.finish == "content_filter":
            return replace(parsed, outcome="refused", error="refused by a content filter")
        if self.probabilities:
            return self._decided(parsed, made, shape["labels"])
        # Enough to tell whether two answers differ, without their text.
        checksum = zlib.crc32(made.answer.encode())
        return replace(parsed, prediction=f"{checksum:08x}")

    def _of_an_error(self, status: int, words: bytes, shape: Json) -> ParsedReply:
        if used_up_its_limit(status, words):
            return self._of_a_completion(Completion(finish="length"), shape)
        if refusal := refusal_in(status, words):
            return refusal
        if any(status == r["status"] and r["text"].encode() in words for r in self.refusals):
            return ParsedReply("refused", f"refused with status {status}")
        if status != 200:
            return ParsedReply("failed", f"status {status}")
        return ParsedReply("failed", f"invalid: {REPORTS_AN_ERROR}", ending="broken")

    def _decided(self, parsed: ParsedReply, made: Completion, labels: list[str]) -> ParsedReply:
        by_logprobs = self.probabilities == "logprobs"
        if by_logprobs:  # One token was all that was wanted.
            parsed = replace(parsed, ending=None)
        elif self.reasoning:
            made = replace(made, answer=answer_of(made, self.reasoning, self.reasoning_end))
        try:
            given = _from_logprobs(made, labels) if by_logprobs else _from_json(made, labels)
            shares, rescaled = distribution(given)
        except Invalid as invalid:
            return replace(parsed, outcome="failed", error=f"invalid: {invalid}")
        return replace(
            parsed,
            as_returned=given,
            probabilities=shares,
            rescaled=rescaled,
            prediction=likeliest(shares),
        )


def _from_json(made: Completion, labels: list[str]) -> Json:
    """Words or a code fence may stand around the object."""
    text = made.answer[made.answer.find("{") : made.answer.rfind("}") + 1]
    given = parse_reply(text.encode())
    if isinstance(given.get("probabilities"), dict):
        given = given["probabilities"]
    if set(given) != set(labels):
        raise Invalid("the keys of the answer's JSON are not exactly the labels")
    return {label: given[label] for label in labels}


def _from_logprobs(made: Completion, labels: list[str]) -> Json:
    """The options are lettered. One whose letter is not among the top tokens gets nothing."""
    masses = {
        label: math.fsum(math.exp(min(0, p)) for t, p in made.top_logprobs if t.strip() == letter)
        for letter, label in zip(ascii_uppercase, labels, strict=False)
    }
    if not (total := math.fsum(masses.values())):
        raise Invalid("no option's letter is among the top logprobs")
    return {label: mass / total for label, mass in masses.items()}
