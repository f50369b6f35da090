"""Made-up runs on draws of known difficulty, for the code that the board equates with."""

from dataclasses import replace
from statistics import NormalDist

import numpy as np

from sealrun.manifests.evidence.scores import Metric, TaskPin
from sealrun.orchestrator.render.anchors import Equating, Pair
from sealrun.orchestrator.render.board import entry_for
from sealrun.orchestrator.render.equating import on_the_scale
from sealrun.orchestrator.results.spread import Sampled, interval, normal_interval
from sealrun.orchestrator.results.ties import Compared, Footing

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
        self._weights = None if by_sample else random.multinomial(items, even, RESAMPLES).T / items

    def runs(self, chances):
        """On fresh items. Each system gets an item right with its chance."""
        luck = self._random.normal(size=(1 + len(chances), self._items))
        luck = SHARED**0.5 * luck[0] + (1 - SHARED) ** 0.5 * luck[1:]
        right = 1.0 * (luck < [[NormalDist().inv_cdf(chance)] for chance in chances])
        resamples = None if self._weights is None else right @ self._weights
        found = []
        for n, own in enumerate(right):
            value = float(own.mean())
            if resamples is None:
                spread = Sampled(own, float(own.std(ddof=1)) / self._items**0.5)
                span = normal_interval(value, spread.stderr, 0.95, ACCURACY.bounds)
            else:
                spread = resamples[n]
                span = interval(value, spread, 0.95, ACCURACY.bounds)
            metric = ACCURACY.model_copy(update={"value": value, "interval": span})
            found.append(run_of(self._model, f"r{n}", self._name, [metric], {"accuracy": spread}))
        return found


def coverage(model, trials, anchors, items, interaction, *, by_sample=False, chain=False, seed=0):
    """In percent: rows and offsets whose interval holds the truth, and equal systems on two draws
    that are told apart. `interaction` is the deviation of a system's chance on a fresh draw."""
    random, rows = np.random.default_rng([seed, anchors, items, int(1000 * interaction)]), 3
    draws = [Draw(model, name, items, random, by_sample=by_sample) for name in "abc"[: 2 + chain]]
    covered, offsets, apart = [], [], []
    for _ in range(trials):
        truth = random.uniform(0.35, 0.8, anchors + rows)
        runs = [draws[0].runs(truth)]
        for n, draw in enumerate(draws[1:], 1):
            runs.append(draw.runs(truth - n * HARDER + random.normal(0, interaction, len(truth))))
        way = [
            Equating(list(map(Pair, runs[n][:anchors], runs[n - 1][:anchors])))
            for n in range(len(runs) - 1, 0, -1)
        ]
        low, high = way[0].offsets["accuracy"].interval
        offsets.append(low <= HARDER <= high)
        fresh = on_the_scale(runs[-1][anchors:], way)
        for entry, true in zip(fresh, truth[anchors:], strict=True):
            low, high = entry.score.headline.interval
            covered.append(low <= true <= high)
        # Each stands beside the same system's run on the reference.
        both = [one for pair in zip(fresh, runs[0][anchors:], strict=True) for one in pair]
        compared = Compared(
            [entry.score.headline for entry in both],
            [entry.spreads["accuracy"] for entry in both],
            [entry.footings.get("accuracy", Footing("a")) for entry in both],
            0.95,
        )
        apart += [not low <= 0 <= high for low, high in compared.neighbours[::2]]
    return tuple(100 * float(np.mean(found)) for found in (covered, offsets, apart))
