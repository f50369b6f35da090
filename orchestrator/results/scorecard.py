"""Making the Score of a run. No I/O: what it may publish is decided here."""

import math
from collections import Counter, defaultdict
from importlib.metadata import version

from sealrun.manifests.evidence.scores import Group, Interval, Score, TypeCalibration
from sealrun.manifests.inputs.items import TIERS
from sealrun.orchestrator.results.bins import (
    SMALLEST_CELL,
    coarsened,
    reliability,
    timing_of,
    withheld,
)
from sealrun.orchestrator.results.bootstrap import interval, resampled
from sealrun.orchestrator.results.breakdowns import safe_groups
from sealrun.orchestrator.results.cost import estimate_cost
from sealrun.orchestrator.results.figures import GroupName, MarkedRun, group_names
from sealrun.orchestrator.results.generation import generation_of
from sealrun.orchestrator.results.method import Method
from sealrun.orchestrator.results.runs import BaseRun
from sealrun.tasks.jevbench.profile import AXES
from sealrun.tasks.questions.scorers.own import ScorerFailed

HEADLINES = ("capability", *AXES, "composite", "accuracy")
# A total over fewer items than this would be little else than their own results.
_SMALLEST_TOTAL = 3


def marked(run: BaseRun, method: Method) -> MarkedRun:
    try:
        profile, results = method.profile_for(run), method.results(run)
    except ScorerFailed as error:
        amend = f"sealrun amend --pool {run.receipt.pool} --scorer FILE.py --why TEXT"
        hint = f"The replies are kept. Correct a copy of it, and score every row again: {amend}"
        raise ScorerFailed(error.cause, hint=hint) from None
    return MarkedRun(
        run.protocol.marks(run.items, results, profile, run.pool),
        results,
        profile=profile,
        price=method.price(run),
        long_positions=set(run.pool.long_positions),
        gap=method.terms(run).basis.gap,
        has_axes=run.protocol.has_axes,
    )


class Published:
    """A run's figures with their intervals, less those that it may not show."""

    def __init__(self, marks: MarkedRun, pool_sha256: str, *, complete: bool, gold: bool) -> None:
        self._marks = marks
        self.resamples = resampled(marks, pool_sha256)
        self.values = {name: value for name, value in marks.point().items() if math.isfinite(value)}
        if not (complete and gold):
            of_gold = ("intelligence", "calibration", "accuracy") if gold else ()
            self._keep("speed", "cost", *of_gold)
        if 0 < sum(marked.valid for marked in marks.marks) < _SMALLEST_TOTAL:
            self._keep("speed", "cost", "intelligence", "accuracy")

    def _keep(self, *names: str) -> None:
        self.values = {name: self.values[name] for name in names if name in self.values}

    def interval(self, name: str) -> Interval | None:
        if name not in self.values:
            return None
        within = (0.0, 1.0 if name.startswith("accuracy") else 100.0)
        level = self._marks.profile.bootstrap.level
        return interval(self.values[name], self.resamples[name], level, within)

    def groups(self) -> list[Group]:
        sizes: dict[str, dict[str, int]] = defaultdict(dict)
        for (by, name), cells in self._marks.groups().items():
            sizes[by][name] = len(self._marks.columns(cells))
        hidden = {by: withheld(parts) for by, parts in sizes.items()}
        if hidden.get("split and type"):
            # With both margins known, one cell of this table would give away the others.
            hidden["split and type"] = set(sizes["split and type"])
        shown = {(by, name) for by in sizes for name in sizes[by] if name not in hidden[by]}
        groups = [
            self._group(
                by, name, parts[name], ("accuracy", "competence") if (by, name) in shown else ()
            )
            for by, parts in sizes.items()
            for name in sorted(parts, key=_in_order)
        ]
        return groups + self._breakdowns(shown)

    def _breakdowns(self, shown: set[GroupName]) -> list[Group]:
        marks, breakdowns, groups = self._marks.marks, self._marks.breakdowns, []
        if not breakdowns:
            return []
        memberships = [
            frozenset([*group_names((m.split, m.type, m.tier)), *m.groups])
            for m in marks
            if m.has_gold
        ]
        safe = safe_groups(memberships, shown, list(breakdowns))
        for key, parts in breakdowns.items():
            for name, columns in sorted(parts.items()):
                figures: tuple[str, ...] = ("accuracy",) if (key, name) in safe else ()
                # Beside the accuracy, a competence would give away the few items of another type.
                if (
                    figures
                    and min(Counter(marks[c].type for c in columns).values()) >= SMALLEST_CELL
                ):
                    figures += ("competence",)
                groups.append(self._group(key, name, len(columns), figures))
        return groups

    def _group(self, by: str, name: str, items: int, figures: tuple[str, ...]) -> Group:
        found: dict[str, object] = {}
        for figure in figures:
            key = f"{figure} by {by} {name}"
            found |= {figure: self.values.get(key), f"{figure}_interval": self.interval(key)}
        return Group(by=by, name=name, items=items, **found)

    def calibration_by_type(self) -> dict[str, TypeCalibration]:
        marks, answers = self._marks, {}
        for kind in sorted({kind for _, kind, _ in marks.cells}):
            columns = marks.columns(marks.calibrated_cells(kind))
            answers[kind] = [marks.marks[c] for c in columns if marks.marks[c].valid]
        hidden = withheld({kind: len(valid) for kind, valid in answers.items() if valid})
        shown = () if "calibration" not in self.values else ("part", "ece", "nrps", "late_share")
        return {
            kind: TypeCalibration(answers=len(valid), reliability=[])
            if kind in hidden
            else TypeCalibration(
                answers=len(valid),
                reliability=reliability(valid, marks.profile),
                **{name: self.values.get(f"{name} {kind}") for name in shown},
            )
            for kind, valid in answers.items()
        }


def _in_order(name: str) -> tuple[int, str]:
    return TIERS.index(name) if name in TIERS else len(TIERS), name


def published(run: BaseRun, marks: MarkedRun) -> Published:
    with_gold = [marked.has_gold for marked in marks.marks]
    gold = sum(with_gold) >= _SMALLEST_TOTAL
    if not run.is_complete:
        # The run may go on and be scored again, and the two scores could be subtracted.
        positions, done = run.receipt.positions, run.receipt.items.results
        own, left = (
            sum(run.items[position - 1].expected is not None for position in part)
            for part in (positions[:done], positions[done:])
        )
        gold = gold and min(own, left) >= SMALLEST_CELL
    return Published(marks, run.receipt.pins.pool, complete=run.is_complete, gold=gold)


def make_score(run: BaseRun, method: Method) -> Score:
    marks, profile = marked(run, method), method.profile
    figures, receipt, departures = published(run, marks), run.receipt, method.departures(run)
    # The rules of the axes, for a run that has them.
    rules = marks.profile if marks.has_axes else None
    composites = {name: f"composite {name}" for name in sorted(rules.composites if rules else ())}
    spans = {name: figures.interval(name) for name in (*HEADLINES, *composites.values())}
    long_positions, results = set(run.pool.long_positions), method.results(run)
    score = Score.model_validate(
        dict(
            version=method.version,
            sealrun=version("sealrun"),
            row=receipt.row,
            pool=receipt.pool,
            pool_sha256=receipt.pins.pool,
            receipts={link.receipt.attempt: link.verified.receipt_sha256 for link in run.attempts},
            complete=run.is_complete,
            items=run.counts,
            cut_off=run.cut_off,
            sent_again=run.sent_again,
            unreadable=sum(r.credit is None for r in results)
            if run.pool.chat and run.pool.with_gold
            else None,
            with_gold=sum(marked.has_gold for marked in marks.marks),
            terms=method.terms(run),
            preregistered=not departures,
            **{name: figures.values.get(name) for name in HEADLINES},
            composites={name: figures.values.get(key) for name, key in composites.items()},
            intervals={name.replace(" ", "_"): span for name, span in spans.items() if span},
            groups=figures.groups() if run.is_complete else [],
            calibration_by_type=figures.calibration_by_type() if run.is_complete and rules else {},
            latency=timing_of(run.results, rules),
            estimate=estimate_cost(results, long_positions, method.price(run), rules),
            notes=[],
            profile=profile.published(),
            prices=method.table.published(),
            generation=None if rules else generation_of(results),
            hosted=receipt.hosted,
            later_pricing=method.later_pricing,
            later_scorer=method.later_scorer,
            field_gaps=method.field_gaps,
        )
    )
    if receipt.version > 1:
        score = coarsened(score)
    notes = _notes(run, score, departures) + _thin_cells(marks, score)
    return score.model_copy(update={"notes": notes})


def _thin_cells(marks: MarkedRun, score: Score) -> list[str]:
    """Resampling within a cell of a few items finds little spread, and within one item none."""
    thin = sum(len(columns) for columns in marks.cells.values() if len(columns) < SMALLEST_CELL)
    if score.accuracy is None or thin <= score.with_gold / 10:
        return []
    return ["With so few items of each split, type and tier, the intervals are too narrow."]


def _notes(run: BaseRun, score: Score, departures: list[str]) -> list[str]:
    notes, reached, estimate = [], len(run.results), score.estimate
    if len(run.attempts) > 1:
        notes.append(f"Attempts {', '.join(map(str, score.receipts))} are scored as one run.")
    if run.unmeasured:
        notes.append(
            f"An earlier release counted items as failed that were never measured: "
            f"{len(run.unmeasured):,}. The run has no rank until `measure --resume` has asked them."
        )
    if not score.complete:
        notes.append(
            f"The run is partial, so it has no rank. Its figures cover the {reached:,} of "
            f"{score.items.total:,} items that it reached."
        )
    if not score.with_gold:
        notes.append("The items have no gold answers, so only speed and cost can be had.")
    elif score.with_gold < reached:
        notes.append(f"Only the {score.with_gold:,} items with gold count for right and wrong.")
    figures = [score.accuracy, *(group.accuracy for group in score.groups)]
    if score.has_axes:
        figures += [score.intelligence, score.calibration]
    if score.with_gold and None in figures:
        notes.append("Figures that could give away a single item's result are withheld.")
    notes += [f"The {what} is not the pre-registered one." for what in departures]
    if estimate.price.warning:
        lacks = "no cost, no composite" if score.has_axes else "no cost"
        unpriced = "" if estimate.price.rates else f" The row is unpriced: {lacks}."
        notes.append(estimate.price.warning + unpriced)
    return notes + estimate.flags
