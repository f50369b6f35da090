"""An item's targets as its file gives them, and refusing those that cannot be read."""

import json
import re
import shlex
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import NoReturn

from sealrun.manifests.errors import BadInput

# What --targets may say. Those of a group exclude each other.
HINTS = (
    ("letter", "text", "from-0", "from-1"),
    ("any", "all"),
    ("decimal-point", "decimal-comma"),
    ("last-number",),
)
_SPREADSHEET_ERROR = re.compile(r"#(?:[A-Z][A-Z/0]*[!?]|N/A|NV|#+)|Err:\d+")
_MOST_NAMED = 100


@dataclass
class Gold:
    """One item's targets, and its options by letter."""

    id: str
    place: str
    targets: list[object]
    options: dict[str, str]
    has_choices: bool
    # The file's own names for the options, where it gives any.
    labels: list[str]
    # That of its table. Empty for JSON and Parquet.
    separator: str

    @property
    def texts(self) -> list[str]:
        return [text_of(target).strip() for target in self.targets]


def text_of(value: object) -> str:
    return json.dumps(value) if isinstance(value, bool) else str(value)


def checked_hints(hints: Collection[str]) -> set[str]:
    known = [hint for group in HINTS for hint in group]
    if unknown := set(hints).difference(known):
        hint = f"Choose from {', '.join(known)}."
        raise BadInput(f"--targets {min(unknown)[:80]} is not known", hint=hint)
    for given in (sorted(set(group) & set(hints)) for group in HINTS):
        if len(given) > 1:
            raise BadInput(f"--targets {' and '.join(given)} exclude each other", hint="Give one.")
    return set(hints)


def refuse(odd: Sequence[Gold], cause: str, hint: str) -> NoReturn:
    if len(odd) > 1:
        cause += f" ({len(odd):,} items are like this)"
    if len(odd) <= _MOST_NAMED:
        hint += f" To leave such items out, give --skip {shlex.quote(','.join(g.id for g in odd))}."
    raise BadInput(cause, place=odd[0].place, hint=hint)


def refuse_any(
    golds: Sequence[Gold], is_odd: Callable[[str], object], cause: str, hint: str
) -> None:
    if odd := [gold for gold in golds if any(map(is_odd, gold.texts))]:
        refuse(odd, cause, hint)


def refuse_spreadsheet_errors(golds: Sequence[Gold]) -> None:
    cause, hint = "its target is a spreadsheet's error, and holds no number", "Correct that cell."
    refuse_any(golds, _SPREADSHEET_ERROR.fullmatch, cause, hint)
