"""`--field OURS=THEIRS`: reading a file's own keys as ours."""

import re
from collections.abc import Mapping, Sequence

from sealrun.manifests.errors import BadInput
from sealrun.manifests.inputs.item_format import value_at
from sealrun.manifests.io.digests import sha256
from sealrun.manifests.io.parsing import did_you_mean
from sealrun.manifests.io.records import Record

_WRONG_ANSWER = re.compile("distract|incorrect|wrong", re.I)


class Fields:
    def __init__(self, fields: Mapping[str, str]) -> None:
        self._given = dict(fields)
        # Each choice may have a column of its own.
        self._choices = [name.strip() for name in fields.get("choices", "").split(",")]
        if len(self._choices) > 1:
            del self._given["choices"]
            if "target" in fields and all(map(_WRONG_ANSWER.search, self._choices)):
                self._choices.append(fields["target"])
        else:
            self._choices = []
        self._ours = {theirs: ours for ours, theirs in self._given.items()}
        if len(self._ours) < len(self._given) or len(set(self._choices)) < len(self._choices):
            raise BadInput("--field names one column twice", hint="Give each column one name.")
        self._seen: set[str] = set()

    @property
    def names(self) -> list[str]:
        """The file's."""
        paths = [*self._ours, *self._choices]
        return [*(path.partition(".")[0] for path in paths), *paths]

    @property
    def our_names(self) -> dict[str, str]:
        """By the file's, in lower case."""
        choices = {name: f"choices.{number}" for number, name in enumerate(self._choices)}
        return {theirs.lower(): ours for theirs, ours in (choices | self._ours).items()}

    def applied(self, given: Record) -> Record:
        """Less a column whose name another is given."""
        inner = [p for p in (*self._ours, *self._choices) if p not in given and "." in p]
        values = {path: value for path in inner if (value := value_at(given, path)) is not None}
        record = _without(given, set(values)) | values if values else given
        self._seen.update(record)
        taken = {ours for theirs, ours in self._ours.items() if theirs in record}
        renamed = {
            self._ours.get(key, key): value
            for key, value in record.items()
            if key in self._ours or not (key in taken or key in self._choices)
        }
        if any(name in record for name in self._choices):
            renamed["choices"] = [record.get(name) for name in self._choices]
            # Otherwise the right one would have the same letter in every item.
            if self._given.get("target") in self._choices:
                pairs = zip(renamed["choices"], self._choices, strict=True)
                right = self._given["target"]
                renamed |= shuffled([(text, name == right) for text, name in pairs])
        return renamed

    def require_all_found(self, place: str) -> None:
        for theirs in sorted({*self._ours, *self._choices} - self._seen):
            cause = f"no column is named {theirs[:80]!r}.{did_you_mean(theirs, self._seen)}"
            raise BadInput(cause, place=place, hint="In --field OURS=THEIRS, yours comes second.")


def _without(record: Record, paths: set[str]) -> Record:
    kept = {}
    for key, value in record.items():
        inner = {path.removeprefix(f"{key}.") for path in paths if path.startswith(f"{key}.")}
        if inner and isinstance(value, list):
            value = {str(number): part for number, part in enumerate(value)}
        if inner and isinstance(value, dict):
            value = _without(value, inner)
        if key not in paths and (not inner or (value and isinstance(value, dict))):
            kept[key] = value
    return kept


def shuffled(marked: Sequence[tuple[object, bool]]) -> Record:
    """The `choices` and `target` of texts that are marked as right or not, always in one order."""
    given = [pair for pair in marked if pair[0] is not None]
    given = sorted(given, key=lambda pair: sha256(ascii([pair[0], given]).encode()))
    labels = [f"({number})" for number in range(len(given))]
    return {
        "choices": {"text": [text for text, _ in given], "label": labels},
        "target": [label for label, (_, is_right) in zip(labels, given, strict=True) if is_right],
    }
