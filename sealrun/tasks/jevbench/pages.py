"""What JevBench adds to a report. The words are in pages.lines."""

import math
from collections.abc import Sequence
from pathlib import Path

from sealrun.manifests.evidence.scores import Metric, Score
from sealrun.manifests.inputs.row import Row
from sealrun.orchestrator.contracts.pages import Pages, Picture
from sealrun.orchestrator.render.pictures import Canvas, linear
from sealrun.tasks.jevbench.score import Details, ReliabilityBin
from sealrun.tasks.jevbench.shim.settings import Shim
from sealrun.tasks.jevbench.tables import DecisionTables


class JevBenchPages(Pages):
    template = Path(__file__).with_name("pages.lines")
    noun = "decision"
    names_profile = True

    def figures(self, score: Score) -> list[Metric]:
        """Every composite of the profile stands in the place of the one that ranks."""
        details, (capability, composite, *rest) = Details.of(score), score.metrics
        values = {f"composite_{key}": value for key, value in details.composites.items()}
        composites = (
            composite.model_copy(
                update={"name": name, "value": value, "interval": details.intervals.get(name)}
            )
            for name, value in values.items()
        )
        return [capability, *composites, *rest]

    def shim(self, row: Row) -> Shim | None:
        return DecisionTables.of(row).shim

    def pictures(self, score: Score) -> list[Picture]:
        by_type = Details.of(score).calibration_by_type.items()
        return [_reliability(kind, one.reliability) for kind, one in by_type if one.reliability]


def _reliability(kind: str, bins: Sequence[ReliabilityBin]) -> Picture:
    canvas, ticks = Canvas(300, 290, left=44), {0: "0", 0.5: "50%", 1: "100%"}
    x, y = linear(0, 1, canvas.left, canvas.right), linear(0, 1, canvas.bottom, canvas.top)
    canvas.across(x, ticks, "stated probability of yes" if kind == "noul" else "stated confidence")
    canvas.upward(y, ticks, f"share that was {'yes' if kind == 'noul' else 'right'}")
    canvas.add("line", "guide", x1=x(0), y1=y(0), x2=x(1), y2=y(1))
    canvas.add(
        "polyline", "trace", points=" ".join(f"{x(b.stated):.1f},{y(b.observed):.1f}" for b in bins)
    )
    total = sum(one.items for one in bins)
    for one in bins:
        canvas.add(
            "circle",
            "main",
            cx=x(one.stated),
            cy=y(one.observed),
            r=2 + 8 * math.sqrt(one.items / total),
        )
    what = "it was yes" if kind == "noul" else "it was right"
    return canvas.picture(
        f"reliability-{kind}", f"Reliability: {kind}", f"How often {what}, in {total:,} answers."
    )
