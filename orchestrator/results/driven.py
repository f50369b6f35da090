"""The figures of a run whose driver graded it. The columns of its table are samples."""

import math
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from sealrun.manifests.evidence.receipt import Counts
from sealrun.manifests.evidence.results import ItemResult
from sealrun.manifests.evidence.scores import Bounds, DrivenScore, Interval, Metric
from sealrun.orchestrator.contracts.grader import DriverGrader, Given
from sealrun.orchestrator.contracts.grades import (
    SMALLEST_GROUP,
    SMALLEST_TOTAL,
    GradeTable,
    GroupName,
)
from sealrun.orchestrator.results.breakdowns import safe_groups
from sealrun.orchestrator.results.figures import GradedRun, Key
from sealrun.orchestrator.results.spread import Sampled, interval, normal_interval


class GradedByDriver(GradedRun):
    def __init__(self, grader: DriverGrader, ids: Sequence[str], *, shows_answers: bool) -> None:
        self._given = {one.metric.name: one for one in grader.given}
        self._ids, count = ids, len(ids)
        # NaN for a sample that the metric leaves out.
        numbers = {
            name: np.array([one.samples.get(id_, math.nan) for id_ in ids], float)
            for name, one in self._given.items()
            if one.samples
        }
        every, unknown = np.ones(count, bool), np.full(count, math.nan)
        table = GradeTable(numbers, every, [()] * count, [()] * count, unknown, unknown, every)
        super().__init__(grader, table, shows_answers=shows_answers)

    @property
    def described(self) -> Sequence[Metric]:
        return [one.metric for one in self._given.values()]

    @cached_property
    def point(self) -> dict[Key, float]:
        return {name: one.value for name, one in self._given.items() if one.value is not None}

    def is_withheld(self, key: Key) -> bool:
        return not self._shows_answers or key in self._telling

    @cached_property
    def _telling(self) -> set[str]:
        return _telling(list(self._given.values()), frozenset(self._ids))

    def spread(self, name: str) -> Sampled:
        return Sampled(self.table.numbers.get(name), self._given[name].stderr)

    def interval(self, key: Key, bounds: Bounds) -> Interval | None:
        if key not in self.values:
            return None
        value, level, spread = self.values[key], self._bootstrap.level, self.spread(str(key))
        if spread.stderr is not None:
            return normal_interval(value, spread.stderr, level, bounds)
        if spread.values is None or len(own := spread.values[np.isfinite(spread.values)]) < 2:
            return None
        draws = self._draws([np.arange(len(own))])
        return interval(value, np.concatenate([own[p].mean(1) for p in draws]), level, bounds)

    def counts(self, results: Sequence[ItemResult]) -> Counts:
        """Of samples. A request that names none is taken for one of its own."""
        known, total = set(self._ids), len(self._ids)

        def samples(outcome: str) -> set[str | int]:
            ended = (result for result in results if result.outcome == outcome)
            return {r.task_id if r.task_id in known else r.position for r in ended}

        failed = min(total, len(samples("failed")))
        refused = min(total - failed, len(samples("refused") - samples("failed")))
        answered = total - failed - refused
        return Counts(
            total=total, released=total, answered=answered, refused=refused, failed=failed
        )

    def record(self, requests: Counts, results: Sequence[ItemResult]) -> DrivenScore:
        given, known = self._given, set(self._ids)
        return DrivenScore(
            requests=requests,
            unattributed=sum(r.outcome != "answered" and r.task_id not in known for r in results),
            unscored={name: one.unscored for name, one in given.items() if one.unscored},
            unscored_at_seal=next(iter(given.values())).unscored_at_seal,
            self_reported=[name for name, one in given.items() if one.is_self_reported],
        )


def _telling(given: Sequence[Given], ids: frozenset[str]) -> set[str]:
    """The means that, alone or taken from a total, would be those of a few samples."""
    means = [one for one in given if one.samples]
    totals = [one for one in means if len(one.samples) + one.unscored >= len(ids)]
    found = {one.metric.name for one in totals if len(one.samples) < SMALLEST_TOTAL}
    # By the samples of the total that they are a part of, and then by their own.
    parts = defaultdict[frozenset[str], dict[frozenset[str], list[str]]](dict)
    for one in means:
        if len(one.samples) + one.unscored < len(ids):
            within = (t.samples for t in totals if one.samples.items() <= t.samples.items())
            of_total = parts[frozenset(next(within, ids))]
            of_total.setdefault(frozenset(one.samples), []).append(one.metric.name)
    headline = given[0].metric.name
    for whole, groups in parts.items():
        order = sorted(groups, key=lambda group: (headline not in groups[group], -len(group)))
        memberships = {id_: set[GroupName]() for id_ in whole}
        for group in order:
            for id_ in group:
                memberships[id_].add((groups[group][0], ""))
        keys = [groups[group][0] for group in order]
        safe = safe_groups(list(map(frozenset, memberships.values())), (), keys)
        found.update(n for names in groups.values() if (names[0], "") not in safe for n in names)
        if headline in found and headline in groups[order[0]] and len(order[0]) >= SMALLEST_GROUP:
            # The headline is a group, and too nearly the whole. All that is beside it gives way.
            return {one.metric.name for one in given[1:]}
    return found
