"""What a task adds to a run's report, its disclosure and its summaries in a terminal."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from sealrun.manifests.evidence.scores import Metric, Score

# The macros that a task's template may define. Each sees `receipt` and `score`, which may be none.
MACROS = (
    # Sentences that go with the metrics, wherever those are shown.
    "notes",
    # Further claims of the report. It sees all that templates/claims.lines does.
    "claims",
    # Further statements of the disclosure, as in templates/disclosure.lines.
    "warnings",
    "result",
    "system",
    # What else differed when items were asked again.
    "determinism",
    # For the summary of an attempt: words after the metrics, further rows, and what to do next.
    "brief",
    "summary",
    "next_step",
    # Sentences below a ranking on the board. `score` is any of its scores.
    "legend",
)


@dataclass(frozen=True)
class Picture:
    # Of its file.
    name: str
    title: str
    caption: str
    svg: str


class Pages:
    """All of it is optional: a report is complete with the metrics alone."""

    # A Jinja file, named *.lines, with any of MACROS. Each line that they write is one statement.
    template: ClassVar[Path | None] = None
    # What an item is called, as in "per 1,000 items".
    noun: ClassVar[str] = "item"
    # Whether the score's profile defines the metrics, so that pages name it.
    names_profile: ClassVar[bool] = False
    # How many metrics the board's table, the disclosure and a summary show, if not all.
    most_metrics: ClassVar[int | None] = None
    # The names of those of its `marks` that should worry a reader. Only they are amber.
    alarms: ClassVar[Collection[str]] = ()

    def figures(self, score: Score) -> list[Metric]:
        """The rows of the table of results."""
        return score.metrics

    def pictures(self, score: Score) -> list[Picture]:
        return []

    def marks(self, score: Score) -> dict[str, str]:
        """By name: a few words that a reader must see beside the row, on the board too."""
        return {}
