"""The built-in scorers behind scores of version 1, for recomputing those. They never change."""

import re
from collections.abc import Sequence
from decimal import Decimal
from string import ascii_uppercase

from sealrun.manifests.inputs.item_format import folded
from sealrun.tasks.questions.items import ChatItem

# A minus after a word or a number is a hyphen or a subtraction. Commas part only thousands.
_NUMBER = re.compile(
    r"(?P<minus>(?<![\w)])[-\u2212][$€£]?)?"
    r"(?P<digits>(?:(?:\d{1,3}(?:,\d{2,3}){0,8},\d{3}(?!\d)|\d+)(?:\.\d+)?|(?<![\w.])\.\d+)"
    r"(?:[eE][-+]?\d{1,3}\b)?)"
)
_STATED = re.compile(
    r"(?i:\banswer)[\s*]{0,9}"
    r"(?::[\s*$(\[]{0,9}([a-z](?! [a-z])|[A-Z])|is[\s:*$(\[]{1,9}([A-Z]))"
    # Naming several is no choice.
    r"(?![\w']|(?:, ?|/| or | and )[A-Z]\b)"
)
_LEADING = re.compile(r"[\s*(\[]*(?:([A-Z])[).:\]*\n]|([A-Za-z])[\s*).\]]*$)")


def last_number(text: str) -> Decimal | None:
    found = _NUMBER.findall(text.replace("{,}", ","))
    if not found:
        return None
    minus, digits = found[-1]
    return Decimal(("-" if minus else "") + digits.replace(",", ""))


def _plain(text: str) -> str:
    return " ".join(folded(text).split()).strip("\"'`* ").rstrip(".!").strip("\"'`* ") or text


def letter_chosen(answer: str, choices: Sequence[str] | None) -> str | None:
    """The last "ANSWER: X", or else a letter that opens the answer, or else a choice's text."""
    if stated := _STATED.findall(answer):
        return "".join(stated[-1]).upper()
    if leading := _LEADING.match(answer):
        return (leading[1] or leading[2]).upper()
    lettered = zip(ascii_uppercase, choices or (), strict=False)
    named = [letter for letter, choice in lettered if _plain(choice) == _plain(answer)]
    return named[0] if len(named) == 1 else None


def is_right(item: ChatItem, answer: str) -> bool:
    scorer, targets = item.sealrun.scorer, item.target
    if scorer == "exact":
        return _plain(answer) in map(_plain, targets)
    if scorer == "includes":
        return any(folded(target) in folded(answer) for target in targets)
    if scorer == "number":
        return (number := last_number(answer)) is not None and number in map(last_number, targets)
    return letter_chosen(answer, item.choices) in targets
