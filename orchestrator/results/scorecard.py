"""Making the Score of a run."""

from importlib.metadata import version

from sealrun.manifests import upgrade
from sealrun.manifests.errors import BadInput
from sealrun.manifests.evidence.scores import Score
from sealrun.orchestrator.contracts.grades import SMALLEST_GROUP
from sealrun.orchestrator.results.cost import estimate_cost
from sealrun.orchestrator.results.driven import GradedByDriver
from sealrun.orchestrator.results.figures import GradedRun
from sealrun.orchestrator.results.grading import graded
from sealrun.orchestrator.results.method import Method
from sealrun.orchestrator.results.runs import BaseRun
from sealrun.orchestrator.results.speed import generation_of, timing_of
from sealrun.orchestrator.results.terms import lacks_under_load, lacks_without_price
from sealrun.orchestrator.tasks import json_from, running


def make_score(run: BaseRun, method: Method) -> Score:
    found, receipt, departures = graded(run, method), run.receipt, method.departures(run)
    grader, results = found.grader, method.results(run)
    with running(run.pool.task.name):
        details = json_from(run.pool.task.name, "details", grader.details(found.figures()))
    if taken := details.keys() & Score.model_fields.keys():
        cause = f"the task {run.pool.task.name!r} gives the key {min(taken)!r}, which is sealrun's"
        raise BadInput(cause, hint="Rename it in its grader's `details`.")
    is_generated = grader.reads_text and run.protocol.most_tokens() > 0
    long_positions, price = set(run.pool.long_positions), method.price(run)
    items, driven = run.counts, None
    if isinstance(found, GradedByDriver):
        items, driven = found.counts(results), found.record(run.counts, results)
    score = Score(
        version=upgrade.score_version(by_first_rules=method.by_first_rules),
        sealrun=version("sealrun"),
        row=receipt.row,
        pool=receipt.pool,
        pool_sha256=receipt.pins.pool,
        task=method.task or run.pool.task,
        metrics=found.metrics(),
        group_metrics=list(grader.group_metrics),
        bootstrap=method.profile.bootstrap,
        caps=grader.caps,
        receipts={one.receipt.attempt: one.verified.receipt_sha256 for one in run.attempts},
        complete=run.is_complete,
        items=items,
        driven=driven,
        cut_off=run.cut_off,
        sent_again=run.sent_again,
        with_gold=int(found.table.is_graded.sum()),
        terms=method.terms(run),
        preregistered=not departures,
        groups=found.groups(),
        latency=timing_of(run.results, None if grader.grading.is_under_load else grader.caps),
        estimate=estimate_cost(
            results, long_positions, price, grader.caps, method.gpu_time(run), run.samples
        ),
        notes=[],
        profile=method.profile.published(),
        prices=method.table.published(),
        generation=generation_of(results) if is_generated else None,
        hosted=receipt.hosted,
        later_pricing=method.later_pricing,
        later_scorer=method.later_scorer,
        field_gaps=method.field_gaps,
        **details,
    )
    return score.model_copy(update={"notes": _notes(run, found, score, departures)})


def _notes(run: BaseRun, found: GradedRun, score: Score, departures: list[str]) -> list[str]:
    notes, reached, estimate = [], run.samples or len(run.results), score.estimate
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
    if score.is_under_load and (
        lacks := lacks_under_load(score.metrics, has_caps=bool(score.caps))
    ):
        notes.append(lacks)
    if not score.with_gold:
        notes.append("The items have no gold answers, so only speed and cost can be had.")
    elif score.with_gold < reached:
        notes.append(f"Only the {score.with_gold:,} items with gold count for right and wrong.")
    if score.with_gold and (
        any(found.is_withheld(metric.name) for metric in score.metrics)
        or any(group.figure(score.group_metrics[0].name)[0] is None for group in score.groups)
    ):
        notes.append("Figures that could give away a single item's result are withheld.")
    notes += [f"The {what} is not the pre-registered one." for what in departures]
    if estimate.price.warning:
        lacks = ", ".join(lacks_without_price(score.metrics))
        unpriced = "" if estimate.price.rates else f" The row is unpriced: {lacks}."
        notes.append(estimate.price.warning + unpriced)
    notes += estimate.flags
    # Resampling within a cell of a few items finds little spread, and within one item none.
    thin = sum(len(c) for c in found.table.cells.values() if len(c) < SMALLEST_GROUP)
    if thin > score.with_gold / 10 and any(
        metric.interval for metric in score.metrics if "answers" in metric.rests_on
    ):
        few = "samples" if score.driven else "items of each split, type and tier"
        notes.append(f"With so few {few}, the intervals are too narrow.")
    return notes
