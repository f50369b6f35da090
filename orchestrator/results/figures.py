"""A graded run's figures and their seeded intervals, less those that could give away an item."""

import math
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from functools import cached_property

import numpy as np

from sealrun.manifests.errors import BadInput
from sealrun.manifests.evidence.scores import Bounds, Group, Interval, Metric, on_latency
from sealrun.manifests.inputs.items import TIERS
from sealrun.manifests.progress import counted
from sealrun.orchestrator.contracts.grader import Figures, Grader
from sealrun.orchestrator.contracts.grades import (
    Grades,
    GradeTable,
    GroupName,
    Picks,
    Values,
    withheld,
)
from sealrun.orchestrator.results.breakdowns import safe_groups
from sealrun.orchestrator.results.spread import Spread, interval
from sealrun.orchestrator.tasks import running

# A figure of the whole run, or of one group.
Key = str | tuple[str, GroupName]
_PICKS_AT_ONCE = 2**20


class GradedRun:
    def __init__(self, grader: Grader, table: GradeTable, *, shows_answers: bool = True) -> None:
        """Without `shows_answers`, too few items were graded to publish anything about them."""
        self.grader, self.table, self._shows_answers = grader, table, shows_answers
        self._bootstrap = grader.grading.profile.bootstrap

    @property
    def described(self) -> Sequence[Metric]:
        """The metrics, without values."""
        return self.grader.metrics

    def computed(self, picks: Picks) -> dict[Key, Values]:
        grader, grades = self.grader, Grades(self.table, picks)
        with running(grader.grading.pool.task.name), np.errstate(invalid="ignore", divide="ignore"):
            found = dict[Key, Values](self._computed(grades, grader.metrics).items())
            for group in self._shown_groups:
                figures = self._computed(grades.of(group), metrics := grader.group_metrics)
                found |= {(metric.name, group): figures[metric.name] for metric in metrics}
        return found

    def _computed(self, grades: Grades, needed: Sequence[Metric]) -> dict[str, Values]:
        given, count = self.grader.compute(grades), len(grades.picks)
        with suppress(AttributeError, TypeError, ValueError):
            found = {name: np.asarray(value, float) for name, value in given.items()}
            # One number for all the resamples would give an interval of no width.
            if all(metric.name in found for metric in needed) and all(
                value.shape == (count,) or np.isnan(value).all() for value in found.values()
            ):
                return {name: np.broadcast_to(value, count) for name, value in found.items()}
        raise BadInput(
            f"the task {self.grader.grading.pool.task.name!r} computed metrics that cannot be used",
            hint="`compute` must give each metric's name an array with a value for each resample.",
        )

    def _draws(self, strata: Collection[Picks]) -> Iterator[Picks]:
        """They follow from the profile and the pool, and from no other row."""
        rules, count = self._bootstrap, sum(map(len, strata))
        # NumPy promises that raw bits stay the same in every release, and not that `integers` does.
        bits = np.random.PCG64([rules.seed, int(self.grader.grading.pool.sha256, 16)])
        batch = max(1, _PICKS_AT_ONCE // max(1, count))
        for done in counted("resampling", range(0, rules.resamples, batch)):
            uniform = (bits.random_raw((min(batch, rules.resamples - done), count)) >> 11) / 2**53
            picks = np.empty(uniform.shape, np.intp)
            for columns in strata:
                chosen = (uniform[:, columns] * len(columns)).astype(np.intp)
                picks[:, columns] = columns[chosen]
            yield picks

    @cached_property
    def resamples(self) -> dict[Key, Values]:
        """Two complete runs of one pool get the same draws, so their values are paired."""
        batches = list(map(self.computed, self._draws(self.table.strata.values())))
        return {key: np.concatenate([batch[key] for batch in batches]) for key in batches[0]}

    def spread(self, name: str) -> Spread:
        return self.resamples[name]

    @cached_property
    def point(self) -> dict[Key, float]:
        found = self.computed(np.arange(len(self.table))[None])
        lacking = on_latency(self.grader.metrics) if self.grader.grading.is_under_load else []
        return {
            key: math.nan if (key if isinstance(key, str) else key[0]) in lacking else float(one[0])
            for key, one in found.items()
        }

    def is_withheld(self, key: Key) -> bool:
        name, group = (key, None) if isinstance(key, str) else key
        if not self._shows_answers:
            free = (metric for metric in self.grader.metrics if "answers" not in metric.rests_on)
            return key not in [metric.name for metric in free]
        return self.grader.withholds(self.table, name, group)

    @cached_property
    def values(self) -> dict[Key, float]:
        """Those that can be had, and may be published."""
        known = {key: value for key, value in self.point.items() if math.isfinite(value)}
        return {key: value for key, value in known.items() if not self.is_withheld(key)}

    def interval(self, key: Key, bounds: Bounds) -> Interval | None:
        if key not in self.values:
            return None
        return interval(self.values[key], self.resamples[key], self._bootstrap.level, bounds)

    def figures(self) -> Figures:
        whole = {key: value for key, value in self.values.items() if isinstance(key, str)}
        return Figures(self.table, whole, self.interval)

    def metrics(self) -> list[Metric]:
        return [
            one.replace(
                value=self.values.get(one.name), interval=self.interval(one.name, one.bounds)
            )
            for one in self.described
        ]

    @cached_property
    def _listed(self) -> tuple[list[GroupName], list[GroupName]]:
        """The groups by the grader's keys, and those by the pool's. A partial run has none."""
        table, by_grader, by_pool = self.table, list[GroupName](), list[GroupName]()
        if self.grader.grading.is_complete and self.grader.group_metrics:
            for by, groups in table.groups.items():
                if by not in table.cell_keys:
                    by_pool += [(by, name) for name in sorted(groups)]
                elif len(groups) > 1 or self.grader.shows_lone_groups:
                    by_grader += [(by, name) for name in sorted(groups, key=_easiest_first)]
        return by_grader, by_pool

    @cached_property
    def _shown_groups(self) -> list[GroupName]:
        table, (by_grader, by_pool) = self.table, self._listed
        hidden = {
            by: withheld({name: len(columns) for name, columns in table.groups[by].items()})
            for by in dict(by_grader)
        }
        shown = [
            group
            for group in by_grader
            if group[1] not in hidden[group[0]]
            and not all(self.is_withheld((m.name, group)) for m in self.grader.group_metrics)
        ]
        if not by_pool:
            return shown
        memberships = [
            frozenset([*table.cell_of[column], *table.breakdowns_of[column]])
            for column in np.flatnonzero(table.is_graded).tolist()
        ]
        return [*shown, *sorted(safe_groups(memberships, shown, list(dict(by_pool))))]

    def groups(self) -> list[Group]:
        found = []
        for by, name in (*self._listed[0], *self._listed[1]):
            figures: dict[str, object] = {}
            for metric in self.grader.group_metrics:
                key = metric.name, (by, name)
                figures[metric.name] = self.values.get(key)
                figures[f"{metric.name}_interval"] = self.interval(key, metric.bounds)
            found.append(Group(by=by, name=name, items=len(self.table.groups[by][name]), **figures))
        return found


def _easiest_first(name: str) -> tuple[int, str]:
    return TIERS.index(name) if name in TIERS else len(TIERS), name
