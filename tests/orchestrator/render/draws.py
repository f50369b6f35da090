"""Made-up runs on draws of known difficulty, for the code that the board equates with."""

from dataclasses import replace
from functools import cached_property
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from sealrun.manifests.evidence.scores import Metric, TaskPin
from sealrun.orchestrator.render.anchors import Equating, Pair
from sealrun.orchestrator.render.board import entry_for
from sealrun.orchestrator.render.equating import on_the_scale
from sealrun.orchestrator.results.spread import Sampled, interval, normal_interval
from sealrun.orchestrator.results.ties import Compared, Footing
from sealrun.tasks.jevbench import formulas
from sealrun.tasks.jevbench.score import profile_of

ACCURACY = Metric(name="accuracy", unit="share", better="higher", ranks=True, bounds=(0, 1))
# Of a system's luck with an item, the share that all systems have in common.
SHARED, HARDER, RESAMPLES = 0.5, 0.05, 1000


def plain_entry(report):
    """Of a task without caps or derived metrics."""
    score = report.score.replace(task=TaskPin(name="questions"), caps=None, metrics=[ACCURACY])
    entry = entry_for(replace(report, scored=replace(report.scored, score=score), doubts=[]))
    return replace(entry, marks=[], family=[])


def run_of(model, row, pool, metrics, spreads, **changed):
    update = {"row": row, "pool": pool, "pool_sha256": pool, "metrics": metrics} | changed
    return replace(
        model, score=model.score.model_copy(update=update), ran_on=(pool, 1), spreads=spreads
    )


class Draw:
    """With `by_sample`, a run has a harness's spread, and otherwise a bootstrap's."""

    def __init__(self, model, name, items, random, *, by_sample=False):
        self._model, self._name, self._items, self._random = model, name, items, random
        even = np.full(items, 1 / items)
        self._picked = None if by_sample else np.float32(random.multinomial(items, even, RESAMPLES))

    def runs(self, chances):
        """On fresh items. Each system gets an item right with its chance."""
        luck = self._random.normal(size=(1 + len(chances), self._items))
        luck = SHARED**0.5 * luck[0] + (1 - SHARED) ** 0.5 * luck[1:]
        return self.graded(1.0 * (luck < [[NormalDist().inv_cdf(chance)] for chance in chances]))

    def graded(self, right):
        resamples = None if self._picked is None else self._picked @ np.float32(right.T)
        found = []
        for n, own in enumerate(right):
            value = float(own.mean())
            if resamples is None:
                spread = Sampled(own, float(own.std(ddof=1)) / self._items**0.5)
                span = normal_interval(value, spread.stderr, 0.95, ACCURACY.bounds)
            else:
                spread = np.float64(resamples[:, n]) / self._items
                span = interval(value, spread, 0.95, ACCURACY.bounds)
            metric = ACCURACY.model_copy(update={"value": value, "interval": span})
            found.append(run_of(self._model, f"r{n}", self._name, [metric], {"accuracy": spread}))
        return found


class JevBenchDraw(Draw):
    """A system's chance is its Intelligence, and a little less than its Calibration."""

    def runs(self, chances):
        found = super().runs(np.concatenate([chances, chances + 0.1]))
        return list(map(self._run, found[: len(chances)], found[len(chances) :]))

    @cached_property
    def _profile(self):
        return profile_of(self._model.score)

    def figures(self, intelligence, calibration):
        axes = {"intelligence": 100 * intelligence, "calibration": 100 * calibration}
        axes |= dict.fromkeys(("speed", "cost"), 0 * intelligence + 70)
        composite = formulas.composite(axes, self._profile.composites["A"], self._profile)
        capability = formulas.capability(axes["intelligence"], axes["calibration"])
        return axes | {"capability": capability, "composite": composite, "accuracy": intelligence}

    def _run(self, *axes):
        values = self.figures(*(one.score.headline.value for one in axes))
        spreads, metrics = self.figures(*(one.spreads["accuracy"] for one in axes)), []
        for metric in self._model.score.metrics:
            value, name = float(values[metric.name]), metric.name
            is_studied = name not in ("speed", "cost", "accuracy")
            span = interval(value, spreads[name], 0.95, metric.bounds) if is_studied else None
            metrics.append(metric.model_copy(update={"value": value, "interval": span}))
        return run_of(self._model, axes[0].score.row, self._name, metrics, spreads)


class Coverage(NamedTuple):
    """In percent, but for `width`."""

    rows: float
    offsets: float
    # Equal systems on two draws that are told apart.
    apart: float
    # The median of an equated interval over the run's own.
    width: float

    def __str__(self):
        return " | ".join(f"{number:.1f}" for number in self)


def coverage(model, trials, anchors, items, interaction, *, metric="accuracy", **case):
    """`interaction` is the standard deviation of a system's chance on a fresh draw.

    With `chain` there are three draws. With `beyond`, the rows are better than any anchor, and the
    fresh draw shrinks every lead by a fifth.
    """
    random, rows = np.random.default_rng([anchors, items, int(1000 * interaction)]), 3
    kind, names = (
        Draw if metric == "accuracy" else JevBenchDraw,
        "abc" if case.get("chain") else "ab",
    )
    draws = [kind(model, name, items, random, by_sample=case.get("by_sample")) for name in names]
    covered, offsets, apart, widths = [], [], [], []
    for _ in range(trials):
        truth = later = random.uniform(0.35, 0.75, anchors + rows)
        if case.get("beyond"):
            truth = np.r_[random.uniform(0.35, 0.55, anchors), random.uniform(0.7, 0.8, rows)]
            later = 0.45 + 0.8 * (truth - 0.45)
        runs = [draws[0].runs(truth)]
        for n, draw in enumerate(draws[1:], 1):
            runs.append(draw.runs(later - n * HARDER + random.normal(0, interaction, len(truth))))
        way = [
            Equating(list(map(Pair, runs[n][:anchors], runs[n - 1][:anchors])))
            for n in range(len(runs) - 1, 0, -1)
        ]
        name, harder = ("accuracy", HARDER) if kind is Draw else ("intelligence", 100 * HARDER)
        low, high = way[0].offsets[name].interval
        offsets.append(low <= harder <= high)
        fresh = on_the_scale(runs[-1][anchors:], way)
        true = truth if kind is Draw else draws[0].figures(truth, truth + 0.1)[metric]
        for entry, value in zip(fresh, true[anchors:], strict=True):
            low, high = entry.score.metric(metric).interval
            covered.append(low <= value <= high)
            widths.append((high - low) / np.ptp(entry.signed.metric(metric).interval))
        # Each stands beside the same system's run on the reference.
        both = [one for pair in zip(fresh, runs[0][anchors:], strict=True) for one in pair]
        compared = Compared(
            [entry.score.metric(metric) for entry in both],
            [entry.spreads[metric] for entry in both],
            [entry.footings.get(metric, Footing("a")) for entry in both],
            0.95,
        )
        apart += [not low <= 0 <= high for low, high in compared.neighbours[::2]]
    shares = (100 * np.mean(found) for found in (covered, offsets, apart))
    return Coverage(*shares, np.median(widths))


def logistic_coverage(model, trials, anchors, items, harder, steps=1):
    """Of the score expected on the reference's kind of items, and on its very items, in percent.

    Each draw's items are `harder` than the last one's, in logits, so no one offset suits all rows.
    """
    random, covered = np.random.default_rng([anchors, items, steps]), []
    draws = [Draw(model, str(n), items, random, by_sample=True) for n in range(steps + 1)]
    population = np.array([NormalDist(0, 1.2).inv_cdf((n + 0.5) / 500) for n in range(500)])
    for _ in range(trials):
        ability = random.normal(0.3, 1, (anchors + 6, 1))
        difficulties = [random.normal(n * harder, 1.2, items) for n in range(steps + 1)]
        typical, *chances = (1 / (1 + np.exp(d - ability)) for d in (population, *difficulties))
        right = [1.0 * (random.random(one.shape) < one) for one in chances]
        runs = list(map(Draw.graded, draws, right))
        way = [
            Equating(list(map(Pair, runs[n][:anchors], runs[n - 1][:anchors])))
            for n in range(steps, 0, -1)
        ]
        truths = np.c_[typical.mean(1), chances[0].mean(1)][anchors:]
        for entry, truth in zip(on_the_scale(runs[-1][anchors:], way), truths, strict=True):
            low, high = entry.score.headline.interval
            covered.append((low <= truth) & (truth <= high))
    return 100 * np.mean(covered, axis=0)
