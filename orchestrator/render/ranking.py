"""Ranks, ties and frontiers among rows that can be compared."""

from collections import Counter
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any, NamedTuple

from sealrun.manifests.evidence.scores import DrivenScore, Interval, Metric, Score, on_latency
from sealrun.orchestrator.render.marks import Mark
from sealrun.orchestrator.render.report import Report
from sealrun.orchestrator.render.summary import Summary
from sealrun.orchestrator.results.doubts import count_unscored, unscored
from sealrun.orchestrator.results.method import Method
from sealrun.orchestrator.results.spread import difference_interval
from sealrun.orchestrator.tasks import json_from, load_task, running

CAPPED = "capped"
# What a place on each frontier rests on, beside the metric.
FRONTIERS = {"cost": {"cost", "latency"}, "latency": {"latency"}}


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


@dataclass
class Entry(Summary):
    """A run, with what only its ranking knows."""

    # By view.
    ranks: dict[str, int] = field(default_factory=dict)
    steps: dict[str, ToNextRank] = field(default_factory=dict)
    frontiers: list[str] = field(default_factory=list)
    # As in a report.
    siblings: dict[str, int] = field(default_factory=dict)

    @property
    def peers(self) -> Hashable:
        """Rows rank together if this is the same."""
        score = self.score
        task = score.task.name, score.task.version, score.caps is None
        metrics = tuple((m.name, m.unit, m.better, m.ranks) for m in score.metrics)
        # A run after the pool was revealed does not rank beside those from before.
        pool = score.pool_sha256, self.pool_is_public, score.terms.basis
        return pool, task, metrics, score.terms.profile, score.hosted is None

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

    def __init__(self, entries: list[Entry]) -> None:
        score = entries[0].score
        task = load_task(score.task.name)
        self.extras, self.names_profile = task.board(), task.pages.names_profile
        self.most_metrics = task.pages.most_metrics
        self.views = views_of(score)
        # Whether replies were streamed, and so have a first token.
        self.streams = all(map(_is_streamed, entries))
        # The view of `rank` in board.json.
        lacking = on_latency(score.metrics) if score.is_under_load else []
        usable = (view for view in self.views if view.name not in lacking)
        self.main = next((v for v in usable if v.name == self.extras.rank_by), self.views[0])
        _doubt_what_another_row_had_scored(entries)
        self.entries = sorted(entries, key=_best_first([self.main]))
        for view in self.views:
            self._rank(view)
        for what in FRONTIERS:
            for entry in self._frontier(what):
                entry.frontiers.append(what)
        self._mark_the_odd_ones()
        self._link_siblings()

    @property
    def sample(self) -> Score:
        return self.entries[0].score

    @property
    def rests_on_the_task(self) -> list[str]:
        return self.entries[0].rests_on_the_task

    @property
    def title(self) -> str:
        score = self.sample
        kinds = ["hosted APIs"] if score.hosted else []
        kinds += [f"{score.terms.basis.concurrency:,} at once"] if score.is_under_load else []
        return f"{score.pool}: {', '.join(kinds)}" if kinds else score.pool

    @property
    def by_headline(self) -> list[Entry]:
        return sorted(self.entries, key=_best_first(self.views))

    def ranked(self, view: View) -> list[Entry]:
        found = (entry for entry in self.entries if entry.value(view) is not None)
        return sorted(found, key=_best_first([view]))

    def placed(self, entry: Entry, report: Report) -> Report:
        """Its report, with what only the ranking knows."""
        totals = {view: sum(view in other.ranks for other in self.entries) for view in entry.ranks}
        standing = {view: (rank, totals[view]) for view, rank in entry.ranks.items()}
        new = [doubt for doubt in entry.doubts if doubt not in report.doubts]
        marks = [*report.marks, *(Mark(name=doubt.name, text=doubt.text) for doubt in new)]
        known = replace(report, doubts=[*report.doubts, *new], marks=marks)
        return replace(known, standing=standing, siblings=entry.siblings)

    def _link_siblings(self) -> None:
        """Variants of one row are each other's siblings too, even if that row is not here."""
        families: dict[str, set[str]] = {}
        for entry in self.entries:
            named = {entry.score.row, *entry.family}
            family = named.union(*(families.get(row, ()) for row in named))
            families |= dict.fromkeys(family, family)
        attempts = {entry.score.row: entry.attempt for entry in self.entries}
        for entry in self.entries:
            others = families[entry.score.row] & attempts.keys() - {entry.score.row}
            entry.siblings = {row: attempts[row] for row in sorted(others)}

    def _rank(self, view: View) -> None:
        ranked = self.ranked(view)
        values = [entry.value(view) or 0.0 for entry in ranked]
        for entry, value in zip(ranked, values, strict=True):
            entry.ranks[view.name] = values.index(value) + 1
        for (above, first), (below, second) in pairwise(zip(ranked, values, strict=True)):
            paired = _paired(view.metric, above, below, first - second)
            above.steps[view.name] = ToNextRank(
                below.score.row, below.ranks[view.name], first - second, paired
            )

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
                entry.marks.append(Mark(name="other-hardware", text="other hardware"))
            pricing = entry.pricing if score.terms.prices != usual_prices else None
            if pricing and usual.table.look_up(pricing).rates != score.estimate.price.rates:
                entry.marks.append(Mark(name="other-prices", text="other price table"))

    def _metric_keys(self, entry: Entry, taken: set[str]) -> dict[str, Any]:
        """A metric whose key is taken, such as `rank`, goes by `metric_rank`."""
        ranks = {v.metric.name: entry.ranks.get(v.name) for v in self.views if not v.within_caps}
        found: dict[str, Any] = {}
        for metric in entry.score.metrics:
            name, (low, high) = metric.name, metric.interval or (None, None)
            parts = {"": metric.value, "_low": low, "_high": high}
            parts |= {"_rank": ranks[name]} if metric.ranks else {}
            while any(name + end in taken or name + end in found for end in parts):
                name = f"metric_{name}"
            found |= {name + end: value for end, value in parts.items()}
        return found

    def row_data(self, entry: Entry) -> dict[str, Any]:
        score = entry.score
        head: dict[str, Any] = {"rank": entry.ranks.get(self.main.name), "row": score.row}
        head |= {"title": entry.title, "attempt": entry.attempt}
        rest: dict[str, Any] = {"raw_p50_s": score.latency and score.latency.raw.p50_s}
        if score.caps:
            rest["adjusted_p50_s"] = self.latency_of(entry)
        if self.streams and (made := score.generation):
            rest["first_token_p50_s"] = made.first_token and made.first_token.p50_s
            rest["first_token_p95_s"] = made.first_token and made.first_token.p95_s
            rest |= made.model_dump(exclude={"first_token"})
        rest |= {
            **score.items.model_dump(include={"answered", "refused", "failed"}),
            **score.model_dump(include={"cut_off", "sent_again"}),
            **(_driven_keys(score, score.driven) if score.driven else {}),
            "at_once": entry.at_once,
            "estimated_usd_per_1000": score.estimate.model_dump(mode="json")["usd_per_1000"],
            "priced_by": score.estimate.priced_by,
            "hardware": entry.hardware,
            "marks": [mark.name for mark in entry.marks],
            "prices": score.terms.prices,
            "receipt_sha256": entry.receipt_sha256,
            "author": entry.row.author,
            "licence": entry.row.licence,
            "frontiers": entry.frontiers,
            "variant_of": entry.variant_of,
            "siblings": list(entry.siblings),
        }
        if score.caps:
            rest |= {"capped_rank": entry.ranks.get(CAPPED), "within_caps": score.is_within_caps}
        rest["metrics"] = [metric.model_dump(mode="json") for metric in score.metrics]
        taken = {*head, *rest, *self._kind_keys(), *self._pool_keys()}
        with running(score.task.name):
            own = self.extras.fields(score, entry.ranks) or self._metric_keys(entry, taken)
        own = json_from(score.task.name, "fields", own)
        return head | {key: value for key, value in own.items() if key not in taken} | rest

    def _pool_keys(self) -> dict[str, Any]:
        score = self.sample
        return {
            "pool": score.pool,
            "pool_sha256": score.pool_sha256,
            "profile": score.terms.profile,
        }

    def _kind_keys(self) -> dict[str, Any]:
        score = self.sample
        return {
            "hosted": bool(score.hosted),
            "task": score.task.name,
            "task_version": score.task.version,
            "concurrency": score.terms.basis.concurrency,
        }

    def csv_rows(self) -> list[dict[str, Any]]:
        rows = []
        for entry in self.entries:
            row = self.row_data(entry)
            del row["metrics"]
            row |= {key: " ".join(row[key]) for key in ("marks", "frontiers", "siblings")}
            rows.append(self._pool_keys() | row | self._kind_keys())
        return rows

    def data(self) -> dict[str, Any]:
        hosted = self.sample.hosted
        neighbours = [
            {"view": view.name, "first": entry.score.row, "second": step.to}
            | {"difference": step.difference, "interval": step.interval, "tied": step.tied}
            for view in self.views
            for entry in self.ranked(view)
            if (step := entry.steps.get(view.name))
        ]
        return {
            **self._pool_keys(),
            **self._kind_keys(),
            "not_promised": (hosted.not_promised if hosted else []) + self.rests_on_the_task,
            "rows": [self.row_data(entry) for entry in self.entries],
            "neighbours": neighbours,
        }


def _doubt_what_another_row_had_scored(entries: list[Entry]) -> None:
    """Then the replies leave those samples out, as the dummy's did, and not the task's design."""
    fewest = min(count_unscored(entry.score) for entry in entries)
    for entry in entries:
        if (doubt := unscored(entry.score, fewest)) and doubt not in entry.doubts:
            entry.marks = [*entry.marks, Mark(name=doubt.name, text=doubt.text)]
            entry.doubts = [*entry.doubts, doubt]


def _driven_keys(score: Score, driven: DrivenScore) -> dict[str, int]:
    return {
        "unscored": count_unscored(score),
        "requests": driven.requests.results,
        "requests_refused": driven.requests.refused,
        "requests_failed": driven.requests.failed,
    }


def _is_streamed(entry: Entry) -> bool:
    made = entry.score.generation
    return bool(made and (made.first_token or not entry.score.driven))


def _paired(metric: Metric, first: Entry, second: Entry, difference: float) -> Interval | None:
    a, b = first.spreads.get(metric.name), second.spreads.get(metric.name)
    return difference_interval(metric, difference, a, b, first.score.bootstrap.level)


def _best_first(views: list[View]) -> Callable[[Entry], tuple[object, ...]]:
    def key(entry: Entry) -> tuple[object, ...]:
        values = ((view, entry.value(view)) for view in views)
        return *((v is None, view.sort_key(v or 0)) for view, v in values), entry.score.row

    return key
