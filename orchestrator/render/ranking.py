"""Ranks, ties and frontiers among rows that can be compared."""

import math
from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

from sealrun.manifests.evidence.facts import Offset
from sealrun.manifests.evidence.scores import (
    Basis,
    Interval,
    Metric,
    Score,
    on_latency,
)
from sealrun.orchestrator.contracts.board import Equated, RankedRow
from sealrun.orchestrator.render.marks import Mark
from sealrun.orchestrator.render.report import Report
from sealrun.orchestrator.render.summary import Summary
from sealrun.orchestrator.results.doubts import count_unscored, unscored
from sealrun.orchestrator.results.method import Method
from sealrun.orchestrator.results.ties import Compared, Footing
from sealrun.orchestrator.tasks import json_from, load_task, running

CAPPED = "capped"
# What a place on each frontier rests on, beside the metric.
FRONTIERS = {"cost": {"cost", "latency"}, "latency": {"latency"}}
# A row, and the hash and concurrency of a pool.
RunKey = tuple[str, str, int]


@dataclass(frozen=True)
class View:
    """One way to rank."""

    name: str
    metric: Metric
    # The doubts that take a row's rank away, beside those that bear on the metric itself.
    rests_on: frozenset[str] = frozenset()
    within_caps: bool = False

    def sort_key(self, value: float) -> float:
        """Less of it is better, whichever way the metric runs."""
        return value if self.metric.better == "lower" else -value


def views_of(score: Score) -> list[View]:
    """The page ranks by the first."""
    views = [View(metric.name, metric) for metric in score.metrics if metric.ranks]
    if score.caps:
        # A doubted latency can only have been too long, so it is within its cap all the same.
        capped = View(CAPPED, score.headline, frozenset({"cost"}), within_caps=True)
        # No metric's name has a space.
        views = [capped, *(replace(v, name="capped all") if v.name == CAPPED else v for v in views)]
    return [replace(views[0], rests_on=views[0].rests_on | {"headline"}), *views[1:]]


@dataclass(frozen=True, eq=False)
class Draw:
    """A pool, as one of those that make up a ranking."""

    pool: str
    pool_sha256: str
    items: int
    # The pool that it was equated to. In a chain, that is not the ranking's reference.
    equated_to: str | None = None
    # By metric, all the way to the ranking's reference.
    offsets: dict[str, Offset] = field(default_factory=dict)
    anchors: list[str] = field(default_factory=list)
    withdrawn_anchors: list[str] = field(default_factory=list)
    # Its anchors no longer give the offsets that were frozen, so it ranks apart.
    has_lapsed: bool = False

    @classmethod
    def of(cls, score: Score) -> Self:
        return cls(score.pool, score.pool_sha256, score.items.total)

    def data(self) -> dict[str, Any]:
        offsets = {name: one.model_dump(mode="json") for name, one in self.offsets.items()}
        return vars(self) | {"offsets": offsets}


@dataclass(frozen=True)
class ToNextRank:
    """From a row to the one that ranks next below it. Without an interval, nothing is known."""

    to: str
    rank: int
    # The row's value less the next one's, as in `compare`. So it is negative if lower is better.
    difference: float
    interval: Interval | None

    @property
    def tied(self) -> bool | None:
        return self.interval[0] <= 0 <= self.interval[1] if self.interval else None


class Peers(NamedTuple):
    """Rows rank together if this is the same, or if their pools are equated."""

    ran_on: tuple[str, int]
    # A run after the pool was revealed does not rank beside those from before.
    pool_is_public: bool
    basis: Basis
    is_hosted: bool
    # The task, its metrics and the profile. Equated pools share these.
    rules: Hashable


@dataclass
class Entry(Summary):
    """A run, with what only its ranking knows. `score` is on the ranking's scale."""

    # The one that the page shows.
    rank: int | None = None
    # The best and the worst rank among the rows that it cannot be told apart from.
    rank_range: tuple[int, int] | None = None
    # How many others those are.
    ties: int | None = None
    # By view.
    ranks: dict[str, int] = field(default_factory=dict)
    steps: dict[str, ToNextRank] = field(default_factory=dict)
    frontiers: list[str] = field(default_factory=list)
    # As in a report.
    siblings: dict[str, int] = field(default_factory=dict)
    # The run's own score, where `score` is equated.
    before_equating: Score | None = None
    # By metric, where it is equated.
    footings: dict[str, Footing] = field(default_factory=dict)

    @classmethod
    def of(cls, summary: Summary) -> Self:
        """A ranking replaces what it changes, so the summary may be kept for the next."""
        return cls(**{key.name: getattr(summary, key.name) for key in fields(Summary)})

    @property
    def signed(self) -> Score:
        return self.before_equating or self.score

    @property
    def is_equated(self) -> bool:
        return self.before_equating is not None

    @cached_property
    def draw(self) -> Draw:
        """Equating sets it."""
        return Draw.of(self.score)

    @property
    def key(self) -> RunKey:
        return self.score.row, *self.ran_on

    @property
    def peers(self) -> Peers:
        score = self.score
        task = score.task.name, score.task.version, score.caps is None
        metrics = tuple((m.name, m.unit, m.better, m.ranks) for m in score.metrics)
        rules = task, metrics, score.terms.profile
        return Peers(self.ran_on, self.pool_is_public, score.terms.basis, bool(score.hosted), rules)

    def doubts_about(self, view: View) -> list[str]:
        rests_on = {"results", *view.rests_on, *view.metric.rests_on}
        return [doubt.text for doubt in self.doubts if rests_on.intersection(doubt.figures)]

    def value(self, view: View) -> float | None:
        """None if the row has no rank in the view."""
        score = self.score
        counts = score.complete and (score.is_within_caps or not view.within_caps)
        is_ranked = counts and not self.doubts_about(view)
        return score.metric(view.metric.name).value if is_ranked else None

    @property
    def usd(self) -> float | None:
        usd = self.score.estimate.usd_per_1000
        return None if usd is None else float(usd)


class Point(NamedTuple):
    spent: float
    value: float
    entry: Entry


class Ranking:
    """Entries that are each other's peers."""

    def __init__(self, entries: list[Entry], draws: Sequence[Draw] = ()) -> None:
        score = entries[0].score
        # The reference comes first.
        self.draws = list(draws) or [Draw.of(score)]
        task = load_task(score.task.name)
        self.extras, self.names_profile = task.board(), task.pages.names_profile
        self.most_metrics = task.pages.most_metrics
        self.views = views_of(score)
        # Whether replies were streamed, and so have a first token.
        self.streams = all(map(_is_streamed, entries))
        # The page's view, and that of `rank` in board.json.
        self.main = self.views[0]
        lacking = on_latency(score.metrics) if score.is_under_load else []
        usable = (view for view in self.views if view.name not in lacking)
        self.json_view = next((v for v in usable if v.name == self.extras.rank_by), self.main)
        _doubt_what_another_row_had_scored(entries)
        self._ranked = {view.name: self._rank(entries, view) for view in self.views}
        self.entries = _best_first(entries, self.views)
        for what in FRONTIERS:
            for entry in self._frontier(what):
                entry.frontiers.append(what)
        self._mark_the_odd_ones()
        self._link_siblings()

    @cached_property
    def sample(self) -> Score:
        """A score of the reference, if the ranking has one."""
        return next((e for e in self.entries if not e.is_equated), self.entries[0]).score

    @property
    def pool(self) -> str:
        return self.draws[0].pool

    @property
    def is_equated(self) -> bool:
        return len(self.draws) > 1

    @property
    def rests_on_the_task(self) -> list[str]:
        return self.entries[0].rests_on_the_task

    @property
    def title(self) -> str:
        score = self.sample
        kinds = ["hosted APIs"] if score.hosted else []
        kinds += [f"{score.terms.basis.concurrency:,} at once"] if score.is_under_load else []
        return f"{self.pool}: {', '.join(kinds)}" if kinds else self.pool

    @property
    def in_json_order(self) -> list[Entry]:
        return _best_first(self.entries, [self.json_view])

    def ranked(self, view: View) -> list[Entry]:
        return self._ranked[view.name]

    def equated(self, entry: Entry) -> Equated | None:
        is_equated = entry.is_equated
        return Equated(reference=self.pool, metrics=entry.score.metrics) if is_equated else None

    def placed(self, entry: Entry, report: Report) -> Report:
        """Its report, with what only the ranking knows."""
        standing = {view: (rank, len(self._ranked[view])) for view, rank in entry.ranks.items()}
        new = [doubt for doubt in entry.doubts if doubt not in report.doubts]
        marks = [*report.marks, *(Mark(name=doubt.name, text=doubt.text) for doubt in new)]
        known = replace(report, doubts=[*report.doubts, *new], marks=marks)
        return replace(
            known, standing=standing, siblings=entry.siblings, equated=self.equated(entry)
        )

    def _link_siblings(self) -> None:
        """Variants of one row are each other's siblings too, even if that row is not here."""
        families: dict[str, set[str]] = {}
        for entry in self.entries:
            named = {entry.score.row, *entry.family}
            family = named.union(*(families.get(row, ()) for row in named))
            families |= dict.fromkeys(family, family)
        attempts = {entry.score.row: entry.attempt for entry in self.entries}
        for entry in self.entries:
            others = sorted(families[entry.score.row] - {entry.score.row})
            entry.siblings = {row: attempts[row] for row in others if row in attempts}

    def _rank(self, entries: list[Entry], view: View) -> list[Entry]:
        found = [(value, e) for e in entries if (value := e.value(view)) is not None]
        found.sort(key=lambda pair: (view.sort_key(pair[0]), pair[1].score.row))
        values, ranked = [value for value, _ in found], [entry for _, entry in found]
        if not ranked:
            return ranked
        first: dict[float, int] = {}
        ranks = [first.setdefault(value, place) for place, value in enumerate(values, 1)]
        name, level = view.metric.name, ranked[0].score.bootstrap.level
        metrics = [entry.score.metric(name) for entry in ranked]
        footings = [e.footings.get(name) or Footing(e.score.pool_sha256) for e in ranked]
        compared = Compared(metrics, [e.spreads.get(name) for e in ranked], footings, level)
        for entry, rank in zip(ranked, ranks, strict=True):
            entry.ranks[view.name] = rank
        for n, span in enumerate(compared.neighbours):
            below, difference = ranked[n + 1].score.row, values[n] - values[n + 1]
            ranked[n].steps[view.name] = ToNextRank(below, ranks[n + 1], difference, span)
        if view is self.main:
            for entry, rank, ties in zip(ranked, ranks, compared.ties(), strict=True):
                entry.rank, entry.ties = rank, ties and ties[2]
                entry.rank_range = ties and (ranks[ties[0]], ranks[ties[1]])
        return ranked

    def latency_of(self, entry: Entry) -> float | None:
        """The median that a cap is on; else that to the first token; else that of whole replies."""
        score, spans = entry.score, None
        if score.is_under_load:  # A row could shorten it by taking fewer items at once.
            return None
        if self.streams and score.generation and not score.caps:
            spans = score.generation.first_token
        elif score.latency:
            spans = score.latency.adjusted if score.caps else score.latency.raw
        return spans.p50_s if spans else None

    def points(self, what: str) -> list[Point]:
        """What each row spends, and what the page ranks it by. The thriftiest comes first."""
        # A row over a cap is drawn too.
        first = self.views[0]
        rests_on = frozenset() if first.within_caps else first.rests_on
        view = View(what, first.metric, rests_on | FRONTIERS[what])
        found = [
            (e.usd if what == "cost" else self.latency_of(e), e.value(view), e)
            for e in self.entries
        ]
        known = [Point(x, y, entry) for x, y, entry in found if x and y is not None]
        return sorted(known, key=lambda point: (point.spent, view.sort_key(point.value)))

    def _frontier(self, what: str) -> list[Entry]:
        """The rows that no other beats in one respect and equals in the other."""
        best: list[Point] = []
        for point in self.points(what):
            sort_key, last = self.views[0].sort_key, best[-1] if best else point
            if sort_key(point.value) < sort_key(last.value) or point[:2] == last[:2]:
                best.append(point)
        return [point.entry for point in best]

    def _mark_the_odd_ones(self) -> None:
        entries = self.entries
        usual_hardware = Counter(entry.hardware for entry in entries).most_common(1)[0][0]
        usual_prices = Counter(entry.score.terms.prices for entry in entries).most_common(1)[0][0]
        usual = Method.of(next(e.score for e in entries if e.score.terms.prices == usual_prices))
        for entry in entries:
            score = entry.score
            if entry.hardware != usual_hardware and not score.hosted:
                entry.marks = [*entry.marks, Mark(name="other-hardware", text="other hardware")]
            pricing = entry.pricing if score.terms.prices != usual_prices else None
            if pricing and usual.table.look_up(pricing).rates != score.estimate.price.rates:
                entry.marks = [*entry.marks, Mark(name="other-prices", text="other price table")]

    def site_file(self, rows: Sequence[RankedRow]) -> dict[str, Any]:
        """The task's own file, from a row for each entry, in any order."""
        named, task = {row.score.row: row for row in rows}, self.sample.task.name
        ordered = [
            replace(
                named[entry.score.row],
                score=entry.score,
                signed=entry.before_equating,
                scale=self.pool,
            )
            for entry in self.in_json_order
        ]
        with running(task):
            return json_from(task, "site_file", self.extras.site_file(ordered))


def _doubt_what_another_row_had_scored(entries: list[Entry]) -> None:
    """Then the replies leave those samples out, as the dummy's did, and not the task's design."""
    # Each draw has samples of its own.
    most_first = sorted(((count_unscored(e.score), e.ran_on) for e in entries), reverse=True)
    fewest = {draw: count for count, draw in most_first}
    for entry in entries:
        if (doubt := unscored(entry.score, fewest[entry.ran_on])) and doubt not in entry.doubts:
            entry.marks = [*entry.marks, Mark(name=doubt.name, text=doubt.text)]
            entry.doubts = [*entry.doubts, doubt]


def _is_streamed(entry: Entry) -> bool:
    made = entry.score.generation
    return bool(made and (made.first_token or not entry.score.driven))


def _best_first(entries: list[Entry], views: list[View]) -> list[Entry]:
    def key(entry: Entry) -> tuple[list[float], str]:
        return [entry.ranks.get(view.name, math.inf) for view in views], entry.score.row

    return sorted(entries, key=key)
