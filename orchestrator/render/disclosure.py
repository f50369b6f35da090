"""A row's disclosure: the few hundred words that go beside it on a board."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum

from sealrun.manifests.io.markup import one_line
from sealrun.orchestrator.render.report import Report
from sealrun.orchestrator.render.templating import cells, lines, render_run
from sealrun.orchestrator.render.view import RunView
from sealrun.orchestrator.render.wording import counted

MOST_WORDS = 700
# For the title, the headings and the last line.
_FRAME_WORDS, _TITLE_WORDS = 75, 25
_LINE_WORDS = 70
# The paragraphs of disclosure.lines under each heading.
PARTS = {
    "Result": ("result",),
    "Cost and measurement conditions": ("cost", "timing", "throughput", "place"),
    "Model and serving disclosure": (
        "system",
        "history",
        "intake",
        "authors_word",
        "deviations",
        "notes",
    ),
}


class Priority(IntEnum):
    """What is left to the appendix first, when the words run out, comes last here."""

    RESULT = 1
    WARNING = 2
    NOTICE = WARNING
    FACT = 3
    LATER = 4
    DECLARED = 5
    DETAIL = 6


@dataclass(frozen=True)
class Disclosure:
    title: str
    # By paragraph.
    statements: dict[str, list[str]]
    # Says how many did not fit, if any.
    left_out: str
    # The warnings that should worry a reader.
    alarms: list[str]

    def paragraphs(self, *names: str) -> list[str]:
        return [" ".join(self.statements[name]) for name in names if name in self.statements]

    @property
    def warnings(self) -> list[str]:
        return self.statements.get("warnings", [])

    @property
    def parts(self) -> dict[str, list[str]]:
        found = {title: self.paragraphs(*names) for title, names in PARTS.items()}
        return {title: paragraphs for title, paragraphs in found.items() if paragraphs}


def disclosure(report: Report) -> Disclosure:
    drafted: list[tuple[Priority, str, str]] = []
    notices = set[str]()

    def paragraph(name: str, caller: Callable[[], str]) -> str:
        is_list = name == "warnings"
        for line in dict.fromkeys(lines(caller())) if is_list else lines(caller()):
            named, _, text = line.rpartition("\t")
            priority = Priority[named or ("WARNING" if is_list else "FACT")]
            if text := _cut(text, _LINE_WORDS):
                drafted.append((priority, name, text))
                if named == "NOTICE":
                    notices.add(text)
        return ""

    values = {"run": (view := RunView(report)), "receipt": view.receipt, "score": view.score}
    priorities = {name: cells(name, "") for name in Priority.__members__}
    render_run("disclosure.lines", view.task, paragraph=paragraph, **values, **priorities)
    kept, room = [], MOST_WORDS - _FRAME_WORDS
    for number, (_, name, text) in sorted(enumerate(drafted), key=lambda pair: pair[1][0]):
        # A warning is an item of a list, and its dash counts as a word.
        if (size := len(text.split()) + (name == "warnings")) <= room:
            kept.append((number, name, text))
            room -= size
    statements: dict[str, list[str]] = {}
    for _, name, text in sorted(kept):
        statements.setdefault(name, []).append(text)
    over = len(drafted) - len(kept)
    left_out = f"For want of room, {counted(over, 'statement')} went to the appendix alone."
    alarms = [text for text in statements.get("warnings", []) if text not in notices]
    return Disclosure(
        _cut(report.title, _TITLE_WORDS), statements, left_out if over else "", alarms
    )


def _cut(text: str, most: int) -> str:
    words = one_line(text).split()
    kept = " ".join(words[:most])
    # A command that is cut stays code.
    return kept + ("\N{HORIZONTAL ELLIPSIS}" + "`" * (kept.count("`") % 2)) * (len(words) > most)
