"""The systems that ran on two draws, and the offsets that they give."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sealrun.manifests.errors import BadInput
from sealrun.manifests.evidence.facts import Offset
from sealrun.manifests.evidence.scores import Metric, Score
from sealrun.orchestrator.contracts.grades import Values
from sealrun.orchestrator.render.ranking import Entry
from sealrun.orchestrator.results.offsets import FEWEST_ANCHORS, Link, Rows, margins
from sealrun.orchestrator.results.spread import Noise
from sealrun.orchestrator.tasks import load_task, running

# By metric, a value for each of some rows. NaN where a row has none.
Figures = dict[str, Values]


class Pair(NamedTuple):
    new: Entry
    reference: Entry


def figures_of(scores: Sequence[Score]) -> Figures:
    values = np.array([[metric.value for metric in score.metrics] for score in scores], float)
    return {metric.name: values[:, n] for n, metric in enumerate(scores[0].metrics)}


def noise_of(entries: Sequence[Entry], name: str) -> Noise:
    metrics, spreads = (
        [e.score.metric(name) for e in entries],
        [e.spreads.get(name) for e in entries],
    )
    return Noise.of(metrics, spreads, entries[0].score.bootstrap.level)


def offset_of(links: Sequence[Link], level: float, anchors: list[str]) -> Offset:
    value = sum(link.offset for link in links)
    margin = margins(Rows.exact(links), Rows.exact(), level, of_offsets=True).item()
    span = (value - margin, value + margin) if np.isfinite(margin) else None
    return Offset(value=value, interval=span, anchors=anchors)


class Rule:
    """Which of a task's metrics get an offset, and how the others follow from those."""

    def __init__(self, score: Score) -> None:
        self.score, self._extras = score, load_task(score.task.name).board()
        # How fast and how dear a system is does not depend on how hard the items are.
        on_answers = {m.name: m for m in score.metrics if "answers" in m.rests_on}
        self.derived = {n: parts for n, parts in self._extras.derived.items() if n in on_answers}
        self.shifted = {name: m for name, m in on_answers.items() if name not in self.derived}
        if not all(parts and {*parts} <= self.shifted.keys() for parts in self.derived.values()):
            cause = f"`derived` of the task {score.task.name!r} names parts that get no offset"
            raise BadInput(cause, hint="Name metrics that rest on answers, and are not derived.")
        headline = score.headline.name
        # Without an offset for each of these, there is no ranking.
        self.needed = list(self.derived.get(headline, {headline} & self.shifted.keys()))

    def trusts(self, entry: Entry, metric: Metric) -> bool:
        score = entry.score
        rests_on = {"results", *metric.rests_on}
        rests_on |= {"headline"} if metric.name == score.headline.name else set()
        is_own_word = score.driven and metric.name in score.driven.self_reported
        return score.metric(metric.name).value is not None and not any(
            rests_on.intersection(doubt.figures) or (is_own_word and doubt.name == "self-reported")
            for doubt in entry.doubts
        )

    def moved(self, figures: Figures, name: str, by: float) -> Figures:
        least, most = self.shifted[name].bounds
        limits = -np.inf if least is None else least, np.inf if most is None else most
        return figures | {name: np.clip(figures[name] + by, *limits)}

    def derive(self, figures: Figures) -> Figures:
        if not self.derived:
            return {}
        task, count = self.score.task.name, len(next(iter(figures.values())))
        with running(task), np.errstate(all="ignore"):
            given = self._extras.derive(self.score, figures)
        try:
            return {name: np.asarray(given[name], float).reshape(count) for name in self.derived}
        except (LookupError, TypeError, ValueError):
            cause = f"`derive` of the task {task!r} gave figures that cannot be used"
            hint = "It must give each name of `derived` an array with a value for each row."
            raise BadInput(cause, hint=hint) from None

    def slopes(self, figures: Figures, name: str, offsets: dict[str, Offset]) -> Values:
        """Of a derived metric: for each of its parts and each row, over the offset's interval."""
        found = []
        for part in self.derived[name]:
            low, high = offsets[part].interval or (0, 0)
            step = max((high - low) / 2, 1e-6)
            up, down = self.moved(figures, part, step), self.moved(figures, part, -step)
            found.append(
                (self.derive(up)[name] - self.derive(down)[name]) / (up[part] - down[part])
            )
        return np.array(found)


class Equating:
    """From one draw to another. Each pair is one anchor's runs."""

    def __init__(self, pairs: Sequence[Pair]) -> None:
        self.pairs, self.rule = pairs, Rule(pairs[0].new.score)
        self._level = pairs[0].new.score.bootstrap.level
        # By metric. One with too few anchors has neither.
        self.links: dict[str, Link] = {}
        self.offsets: dict[str, Offset] = {}
        for name in self.rule.shifted:
            if len(usable := self._usable([name])) >= FEWEST_ANCHORS:
                link = self.links[name] = self._link(usable, {name: 1.0})
                rows = [pair.new.score.row for pair in usable]
                self.offsets[name] = offset_of([link], self._level, rows)
        for name, parts in self.rule.derived.items():
            if len(usable := self._usable(parts)) >= FEWEST_ANCHORS:
                # Its error is that of a blend of its parts, by how much each moves the anchors.
                figures = figures_of([pair.new.score for pair in usable])
                blend = np.nansum(self.rule.slopes(figures, name, self.offsets), axis=1)
                blend = blend if blend.any() else np.ones(len(parts))
                weights = blend / np.abs(blend).sum()
                self.links[name] = self._link(usable, dict(zip(parts, weights, strict=True)))

    def _usable(self, names: Sequence[str]) -> list[Pair]:
        metrics, trusts = [self.rule.shifted[name] for name in names], self.rule.trusts
        return [p for p in self.pairs if all(trusts(one, m) for one in p for m in metrics)]

    @staticmethod
    def _link(pairs: list[Pair], weights: dict[str, float]) -> Link:
        def side(entries: list[Entry]) -> tuple[Values, tuple[str, Noise]]:
            figures = figures_of([entry.score for entry in entries])
            values = np.sum([weight * figures[name] for name, weight in weights.items()], axis=0)
            noise = Noise.blend([(w, noise_of(entries, name)) for name, w in weights.items()])
            return values, (entries[0].score.pool_sha256, noise)

        (ours, new), (theirs, reference) = (side([p[n] for p in pairs]) for n in (0, 1))
        with np.errstate(all="ignore"):
            return Link.of(theirs - ours, new, reference, pairs[0].new.score.bootstrap.level)
