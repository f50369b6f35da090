"""The stages of an attempt, from rent to receipt. This list drives every attempt, and does no I/O.

1. An attempt goes through the stages that are for its mode and its target, in this order.
2. A stage is entered in the journal before it acts.
3. A gate ends in checks. One that fails refuses the attempt.
4. Only the passing of every gate of a measurement makes a Clearance, and only that releases items.
5. The first failure or interrupt skips to the closing stages, which always run. If the controller
   dies, `reap` runs those that the journal lacks.

orchestrator/attempt/run.py walks the list up to the closing stages, and teardown/close.py those.
"""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, Literal, get_args

from sealrun.manifests.evidence import steps
from sealrun.manifests.evidence.receipt import GateName, Mode, Receipt, RunConfig

# Stages, grouped as somebody who pays for them sees them.
Phase = Literal["boot", "files", "start", "gates", "answers", "throughput", "teardown"]
WORDS: dict[Phase, str] = {
    "boot": "waiting for the machine",
    "files": "fetching and checking files",
    "start": "starting the system",
    "gates": "the gates",
    "answers": "the answers",
    "throughput": "the throughput pass",
    "teardown": "shred and release",
}
_ALL: tuple[Mode, ...] = get_args(Mode)
_TESTED: tuple[Mode, ...] = ("smoke", "measure", "throughput")


@dataclass(frozen=True)
class Stage:
    step: steps.Step[Any]
    modes: Collection[Mode]
    phase: Phase | None
    # For `sealrun status`.
    waiting_for: str
    needs_sandbox: bool = False
    closes: bool = False

    @property
    def gate(self) -> GateName | None:
        """A gate has the name of its stage."""
        return next((name for name in get_args(GateName) if name == self.step.name), None)


STAGES = (
    # Before anything is rented. It is the one gate that is not the target's.
    Stage(steps.JUDGE, ["measure"], None, "the judge to answer"),
    Stage(steps.RENT, _ALL, "boot", "the node to answer", needs_sandbox=True),
    Stage(steps.STAGING, _ALL, "files", "the image and the files to arrive", needs_sandbox=True),
    Stage(steps.INVENTORY, _ALL, "files", "the files' hashes", needs_sandbox=True),
    Stage(steps.LAUNCH, _ALL, "start", "the system to start", needs_sandbox=True),
    Stage(steps.ISOLATION, _ALL, "gates", "the sandbox's probes", needs_sandbox=True),
    Stage(steps.SHELL, ["shell"], None, "", needs_sandbox=True),
    Stage(steps.PROBE, ["probe"], "gates", "answers to the probe"),
    Stage(steps.SMOKE, _TESTED, "gates", "answers to the smoke requests"),
    Stage(steps.TIME_GATE, _TESTED, "gates", "answers to the timed requests"),
    Stage(steps.HOLD, _TESTED, "gates", "the last checks"),
    Stage(steps.STREAM, ["measure"], "answers", "answers to the items"),
    # Only a system that is cut off is sent an item that it has answered.
    Stage(
        steps.DETERMINISM,
        ["measure"],
        "answers",
        "answers to the repeated items",
        needs_sandbox=True,
    ),
    # After the items, so that a system which it takes down has lost nothing.
    Stage(steps.THROUGHPUT, ["measure", "throughput"], "throughput", "answers under load"),
    Stage(steps.SHRED, _ALL, "teardown", "the search for traces, and the wipe", closes=True),
    Stage(steps.RELEASE, _ALL, "teardown", "the node to be gone", closes=True),
    Stage(steps.RECEIPT, _ALL, None, "", closes=True),
)
BY_NAME = {stage.step.name: stage for stage in STAGES}
# The steps that a receipt times. The plan comes before there is an attempt.
STAGE_NAMES = {steps.PLAN.name, *BY_NAME}


def stages_of(config: RunConfig, mode: Mode | None = None) -> list[Stage]:
    has_sandbox = config.sandbox != "none"
    return [
        stage
        for stage in STAGES
        if (mode or config.mode) in stage.modes
        and (has_sandbox or not stage.needs_sandbox)
        # A driver's requests are not kept, and it chooses how their answers are sampled.
        and not (config.driven and stage.step is steps.DETERMINISM)
        and (config.judge or stage.step is not steps.JUDGE)
        and (config.with_throughput or stage.step is not steps.THROUGHPUT)
    ]


def gates_before_items(config: RunConfig) -> list[GateName]:
    return [stage.gate for stage in stages_of(config, "measure") if stage.gate]


def seconds_by_phase(receipt: Receipt, *, paid_only: bool = False) -> dict[Phase, float]:
    """Without the phases that it did not reach."""
    paid_from = receipt.teardown.at - timedelta(seconds=receipt.cost.seconds)
    found: dict[Phase, float] = {}
    for timed in receipt.stages:
        start, end = timed.started_at, timed.started_at + timedelta(seconds=timed.seconds)
        if paid_only:
            start, end = max(start, paid_from), min(end, receipt.teardown.at)
        if (stage := BY_NAME.get(timed.stage)) and stage.phase and end > start:
            found[stage.phase] = found.get(stage.phase, 0) + (end - start).total_seconds()
    return found
