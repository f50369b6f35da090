"""From a harness's own figures to a score."""

import math
from functools import cached_property
from typing import Any

from pydantic import TypeAdapter, ValidationError

from sealrun.manifests.errors import BadEvidence
from sealrun.orchestrator.contracts.grader import DriverGrader, Figures, Given
from sealrun.tasks.harness.formats import HarnessPool, NamedFigure
from sealrun.tasks.harness.inside.messages import Figure, Report


def _finite(number: float | None) -> float | None:
    return number if number is not None and math.isfinite(number) else None


def _given(named: NamedFigure, figure: Figure | None) -> Given:
    if figure is None or (value := _finite(figure.value)) is None:
        return Given(named.metric, None, unscored=figure.unscored if figure else 0)
    stderr = _finite(figure.stderr)
    return Given(
        named.metric,
        value,
        stderr if stderr is None or stderr >= 0 else None,
        figure.samples if all(map(math.isfinite, figure.samples.values())) else {},
        figure.unscored,
        figure.is_self_reported,
        named.unscored,
    )


class HarnessGrader(DriverGrader):
    @cached_property
    def _report(self) -> Report:
        try:
            return TypeAdapter(Report).validate_python(self.grading.grades)
        except ValidationError:
            hint = "Do not rely on this attempt."
            raise BadEvidence("the run's grades are not a harness's", hint=hint) from None

    @cached_property
    def given(self) -> list[Given]:
        """Only what the pool names: a model's output can choose the name of any other figure."""
        figures = {(one.name, *one.of): one for one in reversed(self._report.figures)}
        pinned = self.grading.pool.described(HarnessPool).harness.figures
        return [_given(named, figures.get((named.name, *named.of))) for named in pinned]

    def details(self, figures: Figures) -> dict[str, Any]:
        harness = self.grading.pool.described(HarnessPool).harness
        return {
            "harness": harness.model_dump(include={"name", "version", "lock_sha256"}),
            "stderr": {
                # That of a withheld figure would give it away.
                one.metric.name: one.stderr if one.metric.name in figures.values else None
                for one in self.given
            },
        }
