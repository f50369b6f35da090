"""Parsing a System One reply."""

from __future__ import annotations

from dataclasses import dataclass

from sealrun.runners.agent.common import Json
from sealrun.runners.agent.error_words import refusal_in
from sealrun.runners.agent.parsing import (
    IS_EMPTY,
    MOST_TOKENS,
    REPORTS_AN_ERROR,
    Invalid,
    ParsedReply,
    ResponseParser,
    distribution,
    likeliest,
    parse_reply,
    probability,
    with_total,
)

_LONGEST_KEPT = 2**15
_OF_AN_ERROR = ("error", "errors", "message", "detail")


def answer_of(reply: Json, kind: str) -> Json:
    answers = reply.get("answers")
    answer = answers.get("decision") if isinstance(answers, dict) else None
    if not isinstance(answer, dict):
        raise Invalid("the reply has no answers.decision")
    if answer.get("type") != kind:
        raise Invalid(f"the answer's type is not {kind}")
    return answer


def noul_of(answer: Json, mapping: dict[str, str]) -> float:
    field = mapping["noul_field"]
    if field not in answer:
        raise Invalid(f"the answer has no `{field}`")
    if field != "noul" and "noul" in answer:
        raise Invalid(f"the answer has `noul`, but the row declares `{field}`")
    return probability(answer[field])


def check_choice(answer: Json, labels: list[str]) -> None:
    if answer.get("choice") not in labels:
        raise Invalid("`choice` is not one of the options")


def by_label(answer: Json, kind: str, labels: list[str], mapping: dict[str, str]) -> Json:
    """The values of `probabilities`, if its keys are exactly those that the mapping declares."""
    given = answer.get("probabilities")
    if kind == "score" and mapping["score_probabilities"] == "list":
        if not isinstance(given, list) or len(given) != len(labels):
            raise Invalid(f"`probabilities` is not a list of {len(labels)}")
        return dict(zip(labels, given, strict=True))
    keys, wanted = labels, "the options"
    if kind == "score":
        first = int(mapping["score_keys"] == "one-based")
        keys = [str(first + level) for level in range(len(labels))]
        wanted = f'"{keys[0]}" to "{keys[-1]}"'
    if not isinstance(given, dict) or set(given) != set(keys):
        raise Invalid(f"the keys of `probabilities` are not exactly {wanted}")
    return {label: given[key] for label, key in zip(labels, keys, strict=True)}


def usage_of(reply: Json, mapping: dict[str, str]) -> dict[str, int] | None:
    usage = reply.get("usage")
    if mapping["usage"] == "absent":
        if usage is not None:
            raise Invalid("the reply has `usage`, but the row declares it absent")
        return None
    names = ("input_tokens", "output_tokens")
    if not isinstance(usage, dict) or not all(
        type(usage.get(name)) is int and 0 <= usage[name] <= MOST_TOKENS for name in names
    ):
        raise Invalid("`usage` does not hold two whole counts from 0 to a billion")
    return with_total({name: usage[name] for name in names}, usage.get("total_tokens"))


def _if_plain(value: object) -> object:
    """What is nested or large stays in the raw reply alone, where nothing walks through it."""
    inner = [*value, *value.values()] if isinstance(value, dict) else value
    parts = inner if isinstance(inner, list) else [inner]
    flat = not any(isinstance(part, dict | list) for part in parts)
    return value if flat and len(repr(value)) <= _LONGEST_KEPT else None


@dataclass(frozen=True)
class SystemOneParser(ResponseParser):
    mapping: dict[str, str]
    refusals: list[Json]
    # A server of the row's own declares its refusals. A provider's gateway has words of its own.
    hosted: bool = False

    def parse(self, status: int | None, body: bytes, shape: Json) -> ParsedReply:
        kind, labels = shape["kind"], shape["labels"]
        if status == 422 or any(
            status == rule["status"] and rule["text"].encode() in body for rule in self.refusals
        ):
            return ParsedReply("refused", f"refused with status {status}")
        if status != 200:
            return self._refusal(status or 0, body) or ParsedReply("failed", f"status {status}")
        if body.lstrip()[:1] in (b"", b"<"):
            return ParsedReply("failed", f"invalid: {IS_EMPTY}")
        returned, usage = None, None
        try:
            reply = parse_reply(body)
            if any(map(reply.get, _OF_AN_ERROR)) and not reply.get("answers"):
                failed = ParsedReply(
                    "failed", f"invalid: {REPORTS_AN_ERROR}", usage=self._usage(reply)
                )
                return self._refusal(200, body) or failed
            usage = self._usage(reply)
            answer = answer_of(reply, kind)
            returned = answer.get(self.mapping["noul_field"] if kind == "noul" else "probabilities")
            probabilities, rescaled = self._probabilities(answer, kind, labels)
        except Invalid as invalid:
            return ParsedReply("failed", f"invalid: {invalid}", _if_plain(returned), usage=usage)
        prediction = likeliest(probabilities)
        return ParsedReply("answered", None, returned, probabilities, rescaled, usage, prediction)

    def _refusal(self, status: int, body: bytes) -> ParsedReply | None:
        return refusal_in(status, body) if self.hosted else None

    def _usage(self, reply: Json) -> dict[str, int] | None:
        try:
            return usage_of(reply, self.mapping)
        except Invalid:
            # Bad counts spoil the cost, not the answer, unless they contradict a mapping.
            if self.mapping["usage"] == "absent":
                raise
            return None

    def _probabilities(
        self, answer: Json, kind: str, labels: list[str]
    ) -> tuple[dict[str, float], bool]:
        if kind == "noul":
            yes = noul_of(answer, self.mapping)
            return {"no": 1 - yes, "yes": yes}, False
        if kind == "choice":
            check_choice(answer, labels)
        return distribution(by_label(answer, kind, labels, self.mapping))
