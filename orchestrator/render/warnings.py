"""Whatever should worry a reader of a run's figures, the gravest first."""

from collections.abc import Iterator

from sealrun.manifests.evidence.scores import Score
from sealrun.orchestrator.render import score_words as s
from sealrun.orchestrator.render import wording as w
from sealrun.orchestrator.render.about_attempts import exposure_lines
from sealrun.orchestrator.render.report import Report

_WITHOUT = {
    "results": "no rank",
    "headline": "no headline rank",
    "latency": "no place by composite or on a frontier",
    "cost": "no rank that rests on its cost",
}


def warnings(report: Report) -> list[str]:
    found = [*_of_the_evidence(report), *_of_the_doubts(report), *_of_the_answers(report)]
    if report.score:
        found += _of_the_score(report.score)
    return list(dict.fromkeys([*found, *_of_the_conduct(report)]))


def _of_the_evidence(report: Report) -> Iterator[str]:
    run, receipt = report.run, report.run.receipt
    if receipt.fault == "evidence":
        yield "The attempt was tampered with, and none of its results counts."
    elif not run.is_complete:
        why = f": {receipt.reason.rstrip('.')}" if receipt.reason else ""
        yield f"This is no complete run. The attempt ended as {receipt.status}{why}."
    if lost := [n for n, link in report.attempts.items() if isinstance(link, str)]:
        yield f"These attempts of the row cannot be shown: {', '.join(map(str, lost))}."
    if run.attempts[0].receipt.stream:
        lines, worrying = exposure_lines(run.attempts[0].receipt, report.duplicate_runs)
        if worrying or receipt.pool_is_public:
            yield from lines
    if receipt.hosted:
        yield "This is a hosted API, so some of sealrun's promises do not apply."
        yield from receipt.hosted.not_promised


def _of_the_doubts(report: Report) -> Iterator[str]:
    for doubt in report.doubts:
        if doubt.figures:
            lacks = _WITHOUT[doubt.figures[0]]
            yield f"It has {lacks}, since a figure is in doubt ({doubt.text})."


def _of_the_answers(report: Report) -> Iterator[str]:
    receipts, counts = [link.receipt for link in report.run.attempts], report.run.counts
    for check in (c for receipt in receipts for gate in receipt.gates for c in gate.checks):
        if check.evidence.get("likely_truncation"):
            yield (
                "Long inputs are likely truncated: in the smoke test, a longer input did not "
                "raise the tokens that the system reported."
            )
        if check.evidence.get("likely_ignores_assets"):
            yield "Images are likely ignored: another image changed neither answer nor usage."
    if counts.failed:
        yield f"{w.counted(counts.failed, 'item')} failed or got an invalid answer."
    streams = [receipt.stream for receipt in receipts if receipt.stream]
    expected = set(receipts[-1].expected_refusals or ())
    foreseen = sum(position in expected for one in streams for position in one.refusals.actual)
    if unforeseen := counts.refused - foreseen:
        yield f"It refused {w.counted(unforeseen, 'item')} beyond any that were pre-registered."
    if any(receipt.reconciliation and not receipt.reconciliation.agrees for receipt in receipts):
        yield "The shim's counts do not agree with the engine's."
    if (again := receipts[-1].determinism) and again.flipped:
        yield f"Asked again, it changed {again.flipped} of {again.compared} answers."


def _of_the_score(score: Score) -> Iterator[str]:
    estimate, timing, found = score.estimate, score.latency, score.generation
    if found and found.cut_off + found.too_long + found.broken:
        yield s.ending_words(found)
    if timing and timing.over_limit:
        yield f"{s.time_limit_words(score, timing)}. Late answers count as wrong."
    caps = {"cost": estimate.times_cap, "median latency": timing.times_cap if timing else None}
    for what, times in caps.items():
        if times and times > 1:
            yield f"Its {what} is {s.against_cap(times)}, so the capped view leaves it out."
    yield from score.notes


def _of_the_conduct(report: Report) -> Iterator[str]:
    run = report.run
    for link in run.attempts:
        receipt = link.receipt
        if link.verified.teardown.status == "unconfirmed":
            yield "The node's teardown is unconfirmed."
        if receipt.shred.traces and receipt.shred.traces.found:
            yield "A trace of the items was found on the node's disk."
        if receipt.reaped:
            yield "The controller died, and the attempt was closed afterwards."
        if receipt.stream and receipt.stream.conditions:
            warnings = receipt.stream.conditions.warnings.values()
            yield from (f"The timing may be disturbed: {warning}." for warning in warnings)
        for name, why in receipt.waivers.items():
            yield f"The evaluator used the waiver {name}: {why}"
    for document in run.attempts[0].verified.registrations:
        if document.amendment and document.after_exposure:
            yield f"The terms were amended after the system had seen items: {document.why}"
