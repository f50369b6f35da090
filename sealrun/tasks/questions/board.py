"""Questions on the board: beside the accuracy, how many replies had no readable answer."""

from collections.abc import Mapping
from typing import Any

from sealrun.manifests.evidence.scores import Score
from sealrun.orchestrator.contracts.board import BoardExtras, Cell


class QuestionsBoard(BoardExtras):
    def fields(self, score: Score, ranks: Mapping[str, int]) -> dict[str, Any]:
        low, high = score.headline.interval or (None, None)
        figures = {"accuracy": score.headline.value, "accuracy_low": low, "accuracy_high": high}
        return figures | {"unreadable": score.details.get("unreadable")}

    def cells(self, score: Score) -> list[Cell]:
        count = score.details.get("unreadable")
        return [Cell("Unreadable", count, "\N{EN DASH}" if count is None else f"{count:,}")]
