"""Ranks, ties and frontiers among rows that can be compared."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any

from sealrun.manifests.evidence.scores import Interval, Score
from sealrun.orchestrator.render.marks import Mark
from sealrun.orchestrator.render.report import Report
from sealrun.orchestrator.render.wording import hardware_words
from sealrun.orchestrator.results.bootstrap import interval
from sealrun.orchestrator.results.doubts import Doubt
from sealrun.orchestrator.results.figures import Values
from sealrun.orchestrator.results.method import Method
from sealrun.tasks.jevbench.profile import AXES

# Each way to rank, and the figure that it goes by. "capped" takes only rows within both caps.
VIEWS = {"capped": "capability"} | {name: name for name in ("capability", "composite", "accuracy")}
# What each rests on, beside the items' results. A doubted latency can only have been too long,
# so it is within its cap all the same.
_RESTS_ON = {
    "capped": {"headline", "cost"},
    "capability": set(),
    "composite": {"cost", "latency"},
    "accuracy": {"headline"},
    "cost frontier": {"cost", "latency"},
    "latency frontier": {"latency"},
}


@dataclass(frozen=True)
class Step:
    """From a row to the one that ranks next below it. Without an interval, nothing is known."""

    to: str
    rank: int
    difference: float
    interval: Interval | None

    @property
    def tied(self) -> bool | None:
        return self.interval[0] <= 0 <= self.interval[1] if self.interval else None


@dataclass
class Entry:
    report: Report
    score: Score
    marks: list[Mark]
    # By figure. They are private: with the seeded draws, they would give away single items.
    resamples: dict[str, Values] = field(default_factory=dict)
    # By view.
    ranks: dict[str, int] = field(default_factory=dict)
    steps: dict[str, Step] = field(default_factory=dict)
    frontiers: list[str] = field(default_factory=list)
    # As in a report.
    siblings: dict[str, int] = field(default_factory=dict)

    @property
    def rank(self) -> int | None:
        return self.ranks.get("composite" if self.score.has_axes else "accuracy")

    @property
    def hardware(self) -> str:
        if hosted := self.score.hosted:
            return f"hosted by {hosted.provider}"
        links = self.report.run.attempts
        return "; ".join(dict.fromkeys(hardware_words(link.receipt) for link in links))

    def doubts_about(self, view: str) -> list[Doubt]:
        rests_on = {"results", *_RESTS_ON[view]}
        return [doubt for doubt in self.report.doubts if rests_on.intersection(doubt.figures)]

    def value(self, view: str) -> float | None:
        counts = self.score.complete and (view != "capped" or self.score.is_within_caps)
        return getattr(self.score, VIEWS[view]) if counts and not self.doubts_about(view) else None

    def spent(self, what: str) -> float | None:
        """Its "cost" or its "latency", as the board's pictures draw them."""
        score = self.score
        if what == "cost":
            usd = score.estimate.usd_per_1000
            return None if usd is None else float(usd)
        adjusted = score.latency.adjusted if score.latency else None
        spans = score.generation.first_token if score.generation else adjusted
        return spans.p50_s if spans else None

    def data(self) -> dict[str, Any]:
        score, timing, run = self.score, self.score.latency, self.report.run
        row = self.report.amended.row.published()
        head = {"rank": self.rank, "row": score.row, "title": self.report.title}
        common = {
            **score.items.model_dump(include={"answered", "refused", "failed"}),
            **score.model_dump(include={"cut_off", "sent_again"}),
            "estimated_usd_per_1000": score.estimate.model_dump(mode="json")["usd_per_1000"],
            "hardware": self.hardware,
            "marks": [mark.name for mark in self.marks],
            "prices": score.terms.prices,
            "receipt_sha256": run.verified.receipt_sha256,
            "author": row.get("author"),
            "licence": row.get("licence"),
            "frontiers": self.frontiers,
            "variant_of": row.get("variant_of") or run.row.variant_of,
            "siblings": list(self.siblings),
        }
        head["attempt"] = run.receipt.attempt
        if found := score.generation:
            first = found.first_token
            return {
                **head,
                **self._with_interval("accuracy"),
                "unreadable": score.unreadable,
                "raw_p50_s": timing and timing.raw.p50_s,
                "first_token_p50_s": first and first.p50_s,
                "first_token_p95_s": first and first.p95_s,
                **found.model_dump(exclude={"first_token"}),
                **common,
            }
        return {
            **head,
            **self._with_interval("composite"),
            **{name: getattr(score, name) for name in (*AXES, "accuracy")},
            "raw_p50_s": timing and timing.raw.p50_s,
            "adjusted_p50_s": self.spent("latency"),
            **common,
            **self._with_interval("capability"),
            "capability_rank": self.ranks.get("capability"),
            "capped_rank": self.ranks.get("capped"),
            "within_caps": score.is_within_caps,
        }

    def _with_interval(self, name: str) -> dict[str, float | None]:
        low, high = self.score.intervals.get(name, (None, None))
        return {name: getattr(self.score, name), f"{name}_low": low, f"{name}_high": high}


class Ranking:
    """Rows of one pool, basis and profile, that are either all hosted or all not."""

    def __init__(self, entries: list[Entry]) -> None:
        self.entries = entries
        # The headline's view comes first, and that of `rank` last.
        self.views = ["capped", "capability", "composite"] if self.sample.has_axes else ["accuracy"]
        self.figure = VIEWS[self.views[0]]
        self.entries = sorted(entries, key=_best_first(self.views[-1]))
        for view in self.views:
            self._rank(view)
        for what in ("cost", "latency"):
            for entry in self.frontier(what):
                entry.frontiers.append(what)
        self._mark_the_odd_ones()
        self._link_siblings()

    @property
    def sample(self) -> Score:
        return self.entries[0].score

    @property
    def title(self) -> str:
        receipt = self.entries[0].report.run.receipt
        return self.sample.pool + (": hosted APIs" if receipt.hosted else "")

    @property
    def by_headline(self) -> list[Entry]:
        return sorted(self.entries, key=_best_first(*self.views))

    def ranked(self, view: str) -> list[Entry]:
        return sorted((e for e in self.entries if e.value(view) is not None), key=_best_first(view))

    def placed(self, entry: Entry) -> Report:
        """Its report, with what only the ranking knows."""
        totals = {view: sum(view in other.ranks for other in self.entries) for view in entry.ranks}
        standing = {view: (rank, totals[view]) for view, rank in entry.ranks.items()}
        return replace(entry.report, standing=standing, siblings=entry.siblings)

    def _link_siblings(self) -> None:
        """Variants of one row are each other's siblings too, even if that row is not here."""
        families: dict[str, set[str]] = {}
        for entry in self.entries:
            named = {entry.score.row, *entry.report.variant_of}
            family = named.union(*(families.get(row, ()) for row in named))
            families |= dict.fromkeys(family, family)
        attempts = {entry.score.row: entry.report.run.receipt.attempt for entry in self.entries}
        for entry in self.entries:
            others = families[entry.score.row] & attempts.keys() - {entry.score.row}
            entry.siblings = {row: attempts[row] for row in sorted(others)}

    def _rank(self, view: str) -> None:
        ranked, name = self.ranked(view), VIEWS[view]
        values = [entry.value(view) or 0 for entry in ranked]
        for entry, value in zip(ranked, values, strict=True):
            entry.ranks[view] = values.index(value) + 1
        for (above, high), (below, low) in pairwise(zip(ranked, values, strict=True)):
            paired, most = None, 1 if name == "accuracy" else 100
            if name in above.resamples and name in below.resamples:
                differences = above.resamples[name] - below.resamples[name]
                level = above.score.profile["bootstrap"]["level"]
                paired = interval(high - low, differences, level, (-most, most))
            above.steps[view] = Step(below.score.row, below.ranks[view], high - low, paired)

    def points(self, what: str) -> list[tuple[float, float, Entry]]:
        """What each row spends, and its headline figure. The thriftiest comes first."""
        trusted = (e for e in self.entries if not e.doubts_about(f"{what} frontier"))
        found = [(e.spent(what), e.value(self.figure), e) for e in trusted]
        known = [(x, y, entry) for x, y, entry in found if x and y is not None]
        return sorted(known, key=lambda point: (point[0], -point[1]))

    def frontier(self, what: str) -> list[Entry]:
        """The rows that no other beats in one respect and equals in the other."""
        best: list[tuple[float, float, Entry]] = []
        for x, y, entry in self.points(what):
            if not best or y > best[-1][1] or (x, y) == best[-1][:2]:
                best.append((x, y, entry))
        return [entry for _, _, entry in best]

    def _mark_the_odd_ones(self) -> None:
        entries = self.entries
        usual_hardware = Counter(entry.hardware for entry in entries).most_common(1)[0][0]
        usual_prices = Counter(entry.score.terms.prices for entry in entries).most_common(1)[0][0]
        usual = Method.of(next(e.score for e in entries if e.score.terms.prices == usual_prices))
        for entry in entries:
            score = entry.score
            if entry.hardware != usual_hardware and not score.hosted:
                entry.marks.append(Mark(name="other-hardware", text="other hardware"))
            if score.terms.prices != usual_prices:
                price = Method(usual.profile, usual.table, score.later_pricing).price(
                    entry.report.run
                )
                if price.rates != score.estimate.price.rates:
                    entry.marks.append(Mark(name="other-prices", text="other price table"))

    def data(self) -> dict[str, Any]:
        score = self.sample
        return {
            "pool": score.pool,
            "pool_sha256": score.pool_sha256,
            "profile": score.terms.profile,
        }

    def details(self) -> dict[str, Any]:
        hosted = self.sample.hosted
        neighbours = [
            {"view": view, "first": entry.score.row, "second": step.to}
            | {"difference": step.difference, "interval": step.interval, "tied": step.tied}
            for view in self.views
            for entry in self.ranked(view)
            if (step := entry.steps.get(view))
        ]
        return {
            "hosted": hosted is not None,
            "not_promised": hosted.not_promised if hosted else [],
            "rows": [entry.data() for entry in self.entries],
            "neighbours": neighbours,
        }


def _best_first(*views: str) -> Callable[[Entry], tuple[object, ...]]:
    def key(entry: Entry) -> tuple[object, ...]:
        values = map(entry.value, views)
        return *((value is None, -(value or 0)) for value in values), entry.score.row

    return key
