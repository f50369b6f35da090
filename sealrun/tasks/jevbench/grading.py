"""JevBench's grader: the rules for one item, the axes over all, and what may be shown of them."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from functools import cached_property
from itertools import accumulate
from statistics import fmean
from typing import Any

import numpy as np

from sealrun.manifests.evidence.scores import Caps, Metric
from sealrun.orchestrator.contracts.grader import Figures, Grade, Grader, Reply
from sealrun.orchestrator.contracts.grades import (
    SMALLEST_GROUP,
    Grades,
    GradeTable,
    GroupName,
    merged,
    withheld,
)
from sealrun.tasks.jevbench.axes import Axes, bin_of, calibrated_columns, types_in
from sealrun.tasks.jevbench.formulas import Figure
from sealrun.tasks.jevbench.items import DecisionItem
from sealrun.tasks.jevbench.profile import JevBenchProfile
from sealrun.tasks.jevbench.score import Details, ReliabilityBin, TypeCalibration

_POINTS = 0, 100
_ACCURACY = Metric(name="accuracy", unit="share", better="higher", bounds=(0, 1))
# With fewer valid answers, calibration would be little else than their own results.
_FEWEST_VALID = 3
_WITHOUT_PROBABILITIES = ("speed", "cost", "intelligence", "accuracy")


def _points(name: str, **more: Any) -> Metric:
    return Metric(name=name, unit="points", better="higher", bounds=_POINTS, **more)


class JevBenchGrader(Grader):
    metrics = (
        _points("capability", ranks=True),
        _points("composite", ranks=True, rests_on=("answers", "latency", "cost")),
        _points("intelligence"),
        _points("calibration"),
        _points("speed", rests_on=("latency",)),
        _points("cost", rests_on=("cost",)),
        _ACCURACY,
    )
    profile_model = JevBenchProfile
    reads_text = False
    shows_lone_groups = True
    _axes: Axes | None = None

    @cached_property
    def _profile(self) -> JevBenchProfile:
        profile = JevBenchProfile.of(self.grading.profile)
        if not self.grading.is_hosted:
            return profile
        # The adjustment stands for a network and a queue, which a hosted API's latency has.
        speed = profile.speed.model_copy(update={"latency_factor": 1.0, "latency_offset_s": 0.0})
        return profile.model_copy(update={"speed": speed})

    @property
    def caps(self) -> Caps:
        profile, speed = self._profile, self._profile.speed
        return Caps(
            time_limit_s=profile.time_limit_s,
            latency_factor=speed.latency_factor,
            latency_offset_s=speed.latency_offset_s,
            latency_s=speed.cap_s,
            usd_per_1000=profile.cost.cap_usd,
        )

    @property
    def group_metrics(self) -> list[Metric]:
        return [_ACCURACY, _points("competence")]

    def groups(self, item: DecisionItem) -> dict[str, str]:
        kind, usual = item.question.type, super().groups(item)
        return {"type": kind, **usual, "split and type": f"{usual['split']} {kind}"}

    def grade_all(self, replies: Iterable[tuple[DecisionItem, Reply]]) -> Iterable[Grade]:
        for item, reply in replies:
            yield None if item.expected is None or item.excluded else self.grade(item, reply)

    def grade(self, item: DecisionItem, reply: Reply) -> dict[str, float]:
        """For every type, competence is `1 - mean(loss) / mean(base)`."""
        gold, count, kind = str(item.expected), len(item.labels), item.question.type
        is_slow = (reply.result.latency_s or 0) > self._profile.time_limit_s
        late = is_slow and not self.grading.is_under_load
        probs, is_predicted = reply.probabilities, reply.result.prediction == gold
        timely = None if late else probs
        grade: dict[str, float] = {"late": late, "correct": timely is not None and is_predicted}
        # Calibration takes late answers too.
        grade |= {"valid": bool(probs), "stated": 0, "happened": 0, "rps": 0, "random_base": 0}
        if probs and kind == "noul":
            grade |= {"stated": probs["yes"], "happened": gold == "yes"}
        elif probs:
            grade |= {"stated": max(probs.values()), "happened": is_predicted}
        if kind == "choice":
            return grade | {"loss": not grade["correct"], "base": 1 - 1 / count}
        if kind == "noul":
            return grade | {"loss": self._decision(timely) != gold, "base": 0.5}
        level, top = int(gold), count - 1
        return grade | {
            "loss": _level_error(timely, level, top) / top,
            "base": abs(top / 2 - level) / top,
            # The base for a cell in which every gold is mid-scale.
            "random_base": sum(abs(other - level) for other in range(count)) / count / top,
            "rps": _ranked_probability_score(probs, level) / top if probs else 0,
        }

    def _decision(self, probs: Mapping[str, float] | None) -> str | None:
        rules = self._profile.intelligence
        if probs is None:
            return None
        if probs["yes"] >= rules.yes_from:
            return "yes"
        return "no" if probs["yes"] <= rules.no_up_to else None

    def compute(self, grades: Grades) -> dict[str, Figure]:
        # The groups follow the whole run, with the same picks.
        if self._axes is None or self._axes.picks is not grades.picks:
            self._axes = Axes(grades, self._profile)
        found: dict[str, Figure] = {"accuracy": grades.mean("correct")}
        if grades.group:
            return found | {"competence": self._axes.competence(grades)}
        return found | self._axes.figures(self.grading.gap, whole=self.grading.is_complete)

    def withholds(self, table: GradeTable, figure: str, group: GroupName | None) -> bool:
        if table.numbers and 0 < table.numbers["valid"].sum() < _FEWEST_VALID:
            return bool(group) or figure not in _WITHOUT_PROBABILITIES
        if group is None:
            return False
        by, name = group
        if by == "split and type":
            # With both margins known, one cell of this table would give away the others.
            return any(len(columns) < SMALLEST_GROUP for columns in table.groups[by].values())
        if figure == "competence" and by not in table.cell_keys:
            # Beside the accuracy, it would give away the few items of another type.
            types = Counter(table.slots["type"][table.groups[by][name]].tolist())
            return min(types.values()) < SMALLEST_GROUP
        return False

    def details(self, figures: Figures) -> dict[str, Any]:
        named = {name: f"composite_{name}" for name in sorted(self._profile.composites)}
        bounds = {m.name: m.bounds for m in self.metrics} | dict.fromkeys(named.values(), _POINTS)
        spans = {name: figures.interval(name, within) for name, within in bounds.items()}
        return Details(
            **{metric.name: figures.values.get(metric.name) for metric in self.metrics},
            composites={name: figures.values.get(key) for name, key in named.items()},
            intervals={name: span for name, span in spans.items() if span},
            calibration_by_type=self._by_type(figures) if self.grading.is_complete else {},
        ).model_dump(mode="json") | {"unreadable": None}

    def _by_type(self, figures: Figures) -> dict[str, TypeCalibration]:
        table, answers = figures.table, defaultdict[str, list[int]](list)
        for kind in types_in(table):
            columns = calibrated_columns(table, kind, self._profile)
            answers[kind] = columns[table.numbers["valid"][columns] > 0].tolist()
        hidden = withheld({kind: len(valid) for kind, valid in answers.items() if valid})
        shown = ("part", "ece", "nrps", "late_share") if "calibration" in figures.values else ()
        return {
            kind: TypeCalibration(answers=len(valid), reliability=[])
            if kind in hidden
            else TypeCalibration(
                answers=len(valid),
                reliability=self._reliability(table, valid),
                **{name: figures.values.get(f"{name} {kind}") for name in shown},
            )
            for kind, valid in answers.items()
        }

    def _reliability(self, table: GradeTable, valid: Iterable[int]) -> list[ReliabilityBin]:
        stated, happened = table.numbers["stated"], table.numbers["happened"]
        bins, found = bin_of(stated, self._profile.calibration.bins).tolist(), []
        for members in map(np.array, merged((bins[column], column) for column in valid)):
            mean = fmean(stated[members])
            # A system chooses its probabilities, and a whole float for each bin has room for text.
            mean = mean if self.grading.with_exact_bins else round(mean, 3)
            observed = fmean(happened[members])
            found.append(ReliabilityBin(items=len(members), stated=mean, observed=observed))
        return found


def _level_error(probs: Mapping[str, float] | None, gold: int, top_level: int) -> float:
    if probs is None:
        return max(gold, top_level - gold)
    return abs(sum(int(level) * p for level, p in probs.items()) - gold)


def _ranked_probability_score(probs: Mapping[str, float], gold: int) -> float:
    cumulative = accumulate(probs[str(level)] for level in range(len(probs)))
    return sum((share - (level >= gold)) ** 2 for level, share in enumerate(cumulative))
