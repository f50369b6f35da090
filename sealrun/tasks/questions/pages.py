"""What the questions task adds to a report. The words are in pages.lines."""

from pathlib import Path

from sealrun.manifests.evidence.scores import Score
from sealrun.orchestrator.contracts.pages import Pages


class QuestionsPages(Pages):
    template = Path(__file__).with_name("pages.lines")

    def marks(self, score: Score) -> dict[str, str]:
        later = score.later_scorer
        return {"scorer-amended": f"scored by a later scorer: {later.scorer}"} if later else {}
