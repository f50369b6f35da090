"""Which numbers a file's targets are."""

import re
from collections.abc import Sequence
from decimal import Decimal

from sealrun.manifests.errors import BadInput
from sealrun.manifests.inputs.item_format import Assumed
from sealrun.tasks.questions.scorers.maths import final_expression
from sealrun.tasks.questions.scorers.number import final_number, numbers_in, only_number
from sealrun.tasks.questions.scorers.stated import boxes, normalized, statements
from sealrun.tasks.questions.targets.gold import (
    HINTS,
    Gold,
    refuse,
    refuse_any,
    refuse_spreadsheet_errors,
)

_MONEY = r"(?:[$€£¥₹]|USD|EUR|GBP|CHF)?\s?"
_BARE = re.compile(
    rf"'?(?:(?P<minus>-)|\+)?{_MONEY}(?P<inner_minus>-)?(?P<digits>[.,]?\d(?:[\d.,\s']*\d)?)"
    rf"(?P<exponent>[eE][-+]?\d{{1,3}})?\s?{_MONEY}(?P<percent>%)?"
)
_WITH_A_POINT = re.compile(r"(?:[1-9]\d{0,2}(?:,\d{2,3})*,\d{3}|\d*)(?:\.\d+)?")
_MONTH = re.compile(
    r"[ .,-]*(?:jan(?:uary)?|feb(?:ruary)?|m[aä]r(?:ch|z)?|mrz|apr(?:il)?|ma[iy]|june?|july?"
    r"|aug(?:ust)?|sep(?:t|tember)?|o[ck]t(?:ober)?|nov(?:ember)?|de[cz](?:ember)?)[ .,-]*",
    re.I,
)
# In an expression these letters are variables, so `only_number` does not take them.
_UNIT = re.compile(r"(?<=\d) (?:[mgslh]|[mkMG]?(?:[LNVWJA]|Hz|Pa|Wh))\.?$")
_ROUNDED = re.compile(r"-?\d(?:[.,]\d{1,5})?E\+(?:1[1-9]|[2-9]\d)")
_LONGEST_NUMBER = 1000


def is_a_number(text: str) -> bool:
    """Perhaps with a unit after it, or at the end of a solution as GSM8K marks it."""
    text = text.rpartition("#### ")[2]
    return bool(
        _BARE.fullmatch(text) or (_has_one_number(text) and only_number(_UNIT.sub("", text)))
    )


def _has_one_number(text: str) -> bool:
    if len(found := numbers_in(text)) != 1 or final_number(text) is None:
        return False
    before, after = found[0].string[: found[0].start()], found[0].string[found[0].end() :]
    rest = re.sub(r"\\(?:text|mathrm)\{[^{}]*\}|\\[, ]", " ", f"{before} {after}")
    is_a_term = re.match(r"[-)]|(?![mgsl])[a-z]\b", after) or re.search(r"\w-$", before)
    # A spreadsheet makes 3-Aug of 3/8.
    is_a_date = _MONTH.fullmatch(rest)
    return not (is_a_term or is_a_date or re.search(r"[\\#+*^<>=√π]", rest))


def settle_numbers(golds: Sequence[Gold], hints: set[str], assumed: Assumed) -> None:
    """Each bare number gets one spelling. Any other target must leave no doubt of its number."""
    refuse_spreadsheet_errors(golds)
    cause = "its target has lost digits, as a spreadsheet shows a long number"
    hint = "Format that column as text, and save it again. If the number is exact, write a small e."
    refuse_any([gold for gold in golds if gold.separator], _ROUNDED.fullmatch, cause, hint)
    mark = _decimal_mark(golds, hints)
    if mark == ",":
        assumed["a comma in a target is the decimal mark"] = len(golds)
    for gold in golds:
        gold.targets = [_respelled_number(target, mark) for target in gold.targets]

    def is_unclear(text: str) -> bool:
        text = normalized(text)
        if statements(text) or "last-number" in hints:
            return final_number(text, outright="last-number" not in hints) is None
        return not _has_one_number(text)

    refuse_any(
        golds,
        is_unclear,
        "its target holds no number, or not just one",
        "Correct it, or choose --scorer math or --scorer exact. If the targets are worked "
        "solutions that end on the answer, give --targets last-number.",
    )


def _digits(target: object) -> str | None:
    """Of a bare number that was written as text, without spaces between its thousands."""
    text = normalized(target).strip() if isinstance(target, str) else ""
    found = _BARE.fullmatch(text) if len(text) <= _LONGEST_NUMBER else None
    return found and re.sub(r"[\s'](?=\d{3}(?!\d))", "", found["digits"])


def _with_a_point(digits: str, mark: str) -> str:
    return digits if mark == "." else digits.translate(str.maketrans(".,", ",."))


def _decimal_mark(golds: Sequence[Gold], hints: set[str]) -> str:
    written = [(gold, digits) for gold in golds for digits in map(_digits, gold.targets) if digits]
    misfits = {
        mark: [gold for gold, d in written if not _WITH_A_POINT.fullmatch(_with_a_point(d, mark))]
        for mark in ".,"
    }
    marks = [m for m, hint in zip(".,", HINTS[2], strict=True) if hint in hints]
    # Spreadsheets that write 1,5 do not separate cells by commas.
    may_be_commas = any(gold.separator not in ("", ",") for gold in golds)
    marks = (
        marks or [mark for mark in (".," if may_be_commas else ".") if not misfits[mark]] or ["."]
    )
    if odd := misfits[marks[0]]:
        hint = (
            "Correct it."
            if misfits[","]
            else "If 1,5 is one and a half, give --targets decimal-comma."
        )
        refuse(odd, "its target is not written as the file's other numbers are", hint)
    if len(marks) == 1 or not (either := [(g, d) for g, d in written if not d.isdigit()]):
        return marks[0]
    # Beside whole numbers, nothing writes 5.6 as 5,600.
    parting = {digits[-4] for _, digits in either if digits.endswith("0")}
    if len(parting) == 1 and len(either) < len(written):
        return "." if parting == {","} else ","
    cause = "a target such as 1,234 or 1.234 may have thousands or decimals, and no other tells"
    hint = "Give --targets decimal-point or --targets decimal-comma."
    raise BadInput(cause, place=either[0][0].place, hint=hint)


def _respelled_number(target: object, mark: str) -> object:
    if isinstance(target, float):
        return f"{Decimal(repr(target)).normalize():f}"
    if not (digits := _digits(target)) or re.fullmatch(r"0\d+", digits):
        return target
    found = _BARE.fullmatch(normalized(str(target)).strip())
    assert found
    plain = _with_a_point(digits, mark).replace(",", "")
    value = f"{Decimal(plain + (found['exponent'] or '')):f}"
    value = value.rstrip("0").rstrip(".") if "." in value else value
    return (found["minus"] or found["inner_minus"] or "") + value + (found["percent"] or "")


def settle_maths(golds: Sequence[Gold], hints: set[str], assumed: Assumed) -> None:
    refuse_spreadsheet_errors(golds)
    if all(_digits(text) for gold in golds for text in gold.texts) and (
        hints & set(HINTS[2]) or any(gold.separator for gold in golds)
    ):
        settle_numbers(golds, hints, assumed)

    def is_unclear(text: str) -> bool:
        words = re.findall(r"(?<![\\\w{])[A-Za-z]{2,} ", final_expression(text))
        return not final_expression(text) or (not boxes(text) and len(words) > 8)

    cause = "its target is a worked solution without a final answer in \\boxed{}"
    refuse_any(
        golds,
        is_unclear,
        cause,
        "Name the final answers' column with --field target=COLUMN, or correct it.",
    )
