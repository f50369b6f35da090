"""What the questions task adds to a report and to the board. The words are in pages.lines."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from sealrun.manifests.evidence.scores import Score
from sealrun.orchestrator.contracts.board import BoardExtras, Cell
from sealrun.orchestrator.contracts.pages import Pages


class QuestionsPages(Pages):
    template = Path(__file__).with_name("pages.lines")

    def marks(self, score: Score) -> dict[str, str]:
        later = score.later_scorer
        return {"scorer-amended": f"scored by a later scorer: {later.scorer}"} if later else {}


class QuestionsBoard(BoardExtras):
    def fields(self, score: Score, ranks: Mapping[str, int]) -> dict[str, Any]:
        low, high = score.headline.interval or (None, None)
        figures = {"accuracy": score.headline.value, "accuracy_low": low, "accuracy_high": high}
        return figures | {"unreadable": score.details.get("unreadable")}

    def cells(self, score: Score) -> list[Cell]:
        count = score.details.get("unreadable")
        return [Cell("Unreadable", count, "\N{EN DASH}" if count is None else f"{count:,}")]
