"""What the board needs of one run. It holds no item, result or receipt: a board has thousands."""

from dataclasses import dataclass, field
from typing import Annotated

from pydantic import PlainSerializer

from sealrun.manifests.evidence.receipt import Pins
from sealrun.manifests.evidence.scores import Replacement, Score
from sealrun.manifests.inputs.prices import Pricing
from sealrun.manifests.inputs.row import Row
from sealrun.orchestrator.render.marks import Mark
from sealrun.orchestrator.render.report import Report
from sealrun.orchestrator.render.wording import hardware_words
from sealrun.orchestrator.results.doubts import Doubt
from sealrun.orchestrator.results.kept_spreads import KeptSpreads, Spreads
from sealrun.orchestrator.results.spread import Spread


@dataclass
class Summary:
    score: Score
    # With its amendments. Written out with its defaults, many a row could not be read back.
    row: Annotated[Row, PlainSerializer(Row.published)]
    title: str
    attempt: int
    receipt_sha256: str
    signers: list[str]
    # The pool's hash and concurrency.
    ran_on: tuple[str, int]
    pins: Pins
    pool_is_public: bool
    at_once: int
    hardware: str
    # What a price table is asked for. None if a tariff prices the run.
    pricing: Pricing | None
    # The row that it is declared a variant of, and all that it is known to be related to.
    variant_of: str | None
    family: list[str]
    rests_on_the_task: list[str]
    marks: list[Mark]
    doubts: list[Doubt]
    # By metric. They are private, and absent where the replies or the pool key are.
    spreads: dict[str, Spread] = field(default_factory=dict)


def summary_of(report: Report, score: Score) -> Summary:
    run, receipt = report.run, report.run.receipt
    numbers = [note.replaces for note in run.verified.records(Replacement).values()]
    numbers = [run.attempts[0].receipt.links.replaces or 0, *numbers]
    replaced = [Mark(name="replaced", text=f"replaces attempt {n}") for n in numbers if n]
    machines = "; ".join(dict.fromkeys(map(hardware_words, run.receipts)))
    by_tariff = score.estimate.price.outcome == "tariff"
    return Summary(
        score=score,
        row=report.amended.row,
        title=report.title,
        attempt=receipt.attempt,
        receipt_sha256=run.verified.receipt_sha256,
        signers=sorted({attempt.verified.key_id for attempt in run.attempts}),
        ran_on=receipt.ran_on,
        pins=receipt.pins_as_built,
        pool_is_public=receipt.pool_is_public,
        at_once=run.at_once,
        hardware=f"hosted by {score.hosted.provider}" if score.hosted else machines,
        pricing=None if by_tariff else score.later_pricing or run.pricing,
        variant_of=report.amended.row.variant_of or run.row.variant_of,
        family=report.variant_of,
        rests_on_the_task=receipt.driven.not_promised if receipt.driven else [],
        marks=report.marks + replaced[-1:],
        doubts=report.doubts,
    )


def spreads_of(report: Report, kept: KeptSpreads) -> Spreads:
    if not (report.run.is_complete and report.method and (scored := report.scored)):
        return {}
    return kept.of(report.run, report.method, scored.score, scored.file)
