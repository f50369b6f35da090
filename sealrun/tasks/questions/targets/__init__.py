"""What a file's targets mean. The whole file decides, or else a flag: gold is never guessed."""

import re
import statistics
from collections.abc import Callable, Sequence

from sealrun.manifests.errors import BadInput
from sealrun.tasks.questions.keys import NEEDS_A_HARNESS
from sealrun.tasks.questions.scorers.stated import normalized
from sealrun.tasks.questions.targets.choices import LETTER, SEVERAL_LETTERS, settle_choices
from sealrun.tasks.questions.targets.gold import Gold, refuse_any, refuse_spreadsheet_errors
from sealrun.tasks.questions.targets.numbers import is_a_number, settle_maths, settle_numbers

# By scorer. Each leaves the targets in the one form that its scorer reads.
SETTLE = {"choice": settle_choices, "number": settle_numbers, "math": settle_maths}
_LATEX = re.compile(r"\\[a-zA-Z]{2}|\w\^|[√π]|\$.+\$")
_LONGEST_EXACT, _NEARLY_ALL, _TELLING = 200, 0.9, 8


def _names_an_option(gold: Gold) -> bool:
    return all(
        LETTER.fullmatch(text)
        or SEVERAL_LETTERS.fullmatch(text)
        or re.match(r"\(?[A-Z][).] ", text)
        or text in gold.options.values()
        for text in gold.texts
    )


def scorer_for(golds: Sequence[Gold]) -> str:
    """The one that these targets call for."""
    if not (texts := [normalized(text) for gold in golds for text in gold.texts]):
        return "none"

    def share(*tests: Callable[[str], object]) -> float:
        return statistics.fmean(any(test(text) for test in tests) for text in texts)

    lettered = [gold for gold in golds if len(gold.options) > 1 and _names_an_option(gold)]
    if (
        any(gold.has_choices for gold in golds)
        or share(re.compile(r"\(?[A-Z][).]?").fullmatch) >= _NEARLY_ALL
        or len(lettered) >= _NEARLY_ALL * len(golds)
    ):
        return "choice"
    if len(lettered) > (1 - _NEARLY_ALL) * len(golds):
        cause = "its target is an option that it lists, and other items' are not"
        hint = "Seal each kind as a pool of its own, or choose one --scorer for all."
        raise BadInput(cause, place=lettered[0].place, hint=hint)
    refuse_spreadsheet_errors(golds)
    if len(texts) >= _TELLING and set(texts) in ({"0", "1"}, {"0", "1", "2"}):
        hint = "If the prompt says what each number stands for, give --scorer number."
        raise BadInput("the targets look like numbered classes", place=golds[0].place, hint=hint)
    if share(is_a_number) == 1:
        return "number"
    if share(_LATEX.search) and share(_LATEX.search, is_a_number) >= 0.5:
        return "math"
    if share(is_a_number, re.compile(r"\([\d.,]+\)|[\d.,]+-").fullmatch) > 0.5:
        hint = "Correct it, or choose --scorer exact or --scorer math."
        cause = "its target is no number, though most are"
        refuse_any(golds, lambda text: not is_a_number(normalized(text)), cause, hint)
    if statistics.median(map(len, texts)) > _LONGEST_EXACT:
        hint = (
            "Name a column with the final answer in --field target=COLUMN, or choose a --scorer. "
            + NEEDS_A_HARNESS
        )
        raise BadInput("the targets are too long to match exactly", place=golds[0].place, hint=hint)
    return "exact"
