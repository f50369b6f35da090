"""What a task adds to the board. Ranks, ties, frontiers and columns follow from its metrics."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import pydantic.dataclasses
from numpy.typing import ArrayLike

from sealrun.manifests.evidence.receipt import Receipt
from sealrun.manifests.evidence.scores import Metric, Score
from sealrun.manifests.fields import StoredModel
from sealrun.manifests.inputs.row import Row
from sealrun.orchestrator.contracts.grades import Values


@pydantic.dataclasses.dataclass(frozen=True)
class Cell:
    """A row's part of one column of the board."""

    label: str
    # What the page sorts by.
    key: float | None
    text: str
    below: str = ""
    better: Literal["higher", "lower"] = "lower"


class Equated(StoredModel):
    """A run's figures on the scale of another pool."""

    reference: str
    metrics: list[Metric]


@dataclass(frozen=True)
class RankedRow:
    """A row of a ranking, with what is public about its run."""

    title: str
    # With its amendments.
    row: Row
    receipt: Receipt
    # As the board shows it. On a draw that is equated, its metrics are on the reference's scale.
    score: Score
    hardware: str
    # Both by view: "capped", or a metric's name.
    ranks: Mapping[str, int]
    doubts: Mapping[str, list[str]]
    # The disclosure's paragraphs on "warnings", "cost", "conditions" and "system".
    disclosure: Mapping[str, list[str]]
    # The run's own score, where `score` is equated.
    signed: Score | None = None
    # The pool that the ranking is named after.
    scale: str = ""


class BoardExtras:
    """A task needs none of these."""

    # The metric that `rank` in board.json goes by, if not the one that the page ranks by.
    rank_by: ClassVar[str | None] = None
    has_site_file: ClassVar[bool] = False
    # For equating: the metrics that get no offset, each with those that it follows from.
    derived: ClassVar[Mapping[str, Sequence[str]]] = {}

    def derive(self, score: Score, figures: Mapping[str, Values]) -> Mapping[str, ArrayLike]:
        """With `derived`: those metrics, from arrays of all metrics with a value for each row.

        NaN is a figure that a row lacks. `score` is any of the rows', for its profile.
        """
        raise NotImplementedError

    def fields(self, score: Score, ranks: Mapping[str, int]) -> dict[str, Any] | None:
        """A row's figures in board.json and board.csv.

        Without them, each metric gives NAME, NAME_low, NAME_high and, if it ranks, NAME_rank.
        """
        return None

    def cells(self, score: Score) -> list[Cell]:
        """Columns after those of the metrics, the same ones for every row."""
        return []

    def site_file(self, rows: Sequence[RankedRow]) -> dict[str, Any]:
        """With `has_site_file`: the content of site/POOL-results.json. Rows come by `rank`."""
        raise NotImplementedError
