"""Running one attempt: plan it, open it, go through the stages, and close it whatever happens."""

import threading
import time
import traceback
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, replace
from functools import partial

from sealrun.manifests.errors import ScorerFailed, SealrunError, redact_error
from sealrun.manifests.evidence import steps
from sealrun.manifests.evidence.attempts import AttemptFolder
from sealrun.manifests.evidence.journal import TRACE_CHECK, Journal
from sealrun.manifests.evidence.receipt import Check, Gate, GateName, Outcome, Receipt
from sealrun.manifests.evidence.scores import Score
from sealrun.manifests.evidence.stages import gates_before_items, stages_of
from sealrun.manifests.io.files import pretty_json, write_file
from sealrun.manifests.progress import AttemptOpened, Listener, StageStarted, Warned
from sealrun.manifests.remote import sync
from sealrun.manifests.workspace import Workspace
from sealrun.orchestrator.attempt.asking import Asking
from sealrun.orchestrator.attempt.build import pin_packages
from sealrun.orchestrator.attempt.context import Attempt
from sealrun.orchestrator.attempt.create import open_attempt
from sealrun.orchestrator.attempt.driving import DrivenAsking
from sealrun.orchestrator.attempt.hosted_target import HostedTarget
from sealrun.orchestrator.attempt.live import Interrupts, Live
from sealrun.orchestrator.attempt.running_driver import RunningDriver, started_driver
from sealrun.orchestrator.attempt.sandbox_target import SandboxTarget
from sealrun.orchestrator.attempt.staging import prefetch
from sealrun.orchestrator.attempt.watchdog.handle import Watchdog
from sealrun.orchestrator.contracts.target import Target
from sealrun.orchestrator.gates.clearance import GateRefused, pass_gate
from sealrun.orchestrator.plan.plan import Plan, Planner
from sealrun.orchestrator.plan.request import RunRequest
from sealrun.orchestrator.plan.tokens import TokenCounter, token_counter
from sealrun.orchestrator.prompting import protocol_of
from sealrun.orchestrator.redaction import may_know_items, without_reply
from sealrun.runners.nodes.base import Access
from sealrun.teardown.close import Closing

EXIT_STATUSES = {"complete": 0, "passed": 0, "refused": 3, "failed": 4, "interrupted": 130}
# A lease runs from its plan, and offers go, so an older plan is made again.
_FRESH_PLAN_S = 30


class NoReceipt(SealrunError):
    """The teardown ran, but its record could not be written."""


class NoReceiptNorConfirmation(NoReceipt):
    exit_status = 5


@dataclass(frozen=True)
class Finished:
    folder: AttemptFolder
    receipt: Receipt
    # It may quote other programs, so it is shown and not published.
    hint: str = ""
    score: Score | None = None

    @property
    def exit_status(self) -> int:
        if self.receipt.teardown.status == "unconfirmed":
            return 5
        if self.receipt.fault == "evidence":
            return 1
        return EXIT_STATUSES[self.receipt.status] or int(TRACE_CHECK in self.receipt.failed_checks)


def attempt(
    workspace: Workspace,
    request: RunRequest,
    on_progress: Listener,
    stop: threading.Event | None = None,
    *,
    score: bool = True,
) -> Finished:
    """Raises only if no attempt was made, or if its receipt could not be written."""
    on_progress(StageStarted("plan"))
    with closing(Planner(workspace, request)) as planner, ExitStack() as until_scoring:
        plan = planner.run()
        assert plan  # Outside a preview, what is still needed is raised.
        for warning in plan.warnings:
            on_progress(Warned(warning))
        planned_at = time.monotonic()
        prefetch(plan, on_progress)
        driver = None
        if plan.pool.record.driven and request.mode == "measure":
            driver = until_scoring.enter_context(started_driver(workspace, plan, on_progress, stop))
        if time.monotonic() - planned_at > _FRESH_PLAN_S:
            planner.close()
            plan = planner.run()
            assert plan
        # Before the rent, since it may take seconds.
        counter, measures = None, request.mode == "measure"
        if measures or plan.with_throughput:
            counter = token_counter(plan.system, plan.pool, on_progress, opens_pool=measures)
        with (
            Interrupts(on_progress, stop) as interrupts,
            # It hears of the end only when the folder is free.
            closing(Watchdog()) as watchdog,
            open_attempt(workspace, plan) as folder,
            workspace.anchored() as anchored,
        ):
            ours = anchored.attempt(*folder.key)
            with closing(Live(ours, on_progress)) as live:
                finished = _run(anchored, plan, ours, counter, driver, live, interrupts, watchdog)
            if not workspace.root.exists():
                workspace = Workspace(anchored.root)
            finished = replace(finished, folder=workspace.attempt(*folder.key))
    return _with_score(workspace, finished, on_progress) if score else finished


def _with_score(workspace: Workspace, finished: Finished, on_progress: Listener) -> Finished:
    """Scoring can be done again later, so no failure of it may cost the attempt its summary."""
    receipt = finished.receipt
    if (
        receipt.status == "interrupted"
        or receipt.fault == "evidence"
        or not (receipt.status == "complete" if receipt.driven else receipt.items.results)
    ):
        return finished
    on_progress(StageStarted("score"))
    try:
        from sealrun.orchestrator.results import records

        return replace(finished, score=records.score(workspace, finished.folder.path).score)
    except Exception as error:
        cause = redact_error(error)
        again = f"To try again: sealrun score {finished.folder.path}"
        on_progress(
            Warned(
                f"Not scored: {cause}. {error.mend if isinstance(error, ScorerFailed) else again}"
            )
        )
        return finished


def _target(attempt: Attempt) -> Target:
    plan = attempt.plan
    if plan.node:
        return SandboxTarget(attempt, plan.node)
    assert plan.hosted
    return HostedTarget(attempt, attempt.protocol, plan.system.folder, plan.hosted)


def _go_through_stages(attempt: Attempt, target: Target, asking: Asking) -> None:
    """Up to the closing ones. The first failure is raised."""
    journal, parts = attempt.journal, (asking.work(), target.work())
    for stage in stages_of(journal.config):
        if stage.closes:
            return
        asking.before_stage()
        work = [of[stage.step] for of in parts if stage.step in of]
        journal.record(stage.step, work[0].prepare())
        if stage.step is steps.STREAM:
            journal.copy_out()
        attempt.on_progress(StageStarted(stage.step.name))
        checks = [check for part in work for check in part.run() or ()]
        if stage.gate:
            tried = work[0].target_id or target.id
            checks = _fit_to_publish(attempt, stage.gate, checks)
            attempt.passed.append(pass_gate(journal, tried, stage.gate, checks))
            if stage.gate == gates_before_items(journal.config)[-1]:
                pin_packages(attempt)


def _fit_to_publish(attempt: Attempt, gate: GateName, checks: list[Check]) -> list[Check]:
    """An API that has been sent sealed items could echo one, so its replies stay private."""
    plan, kept_in = attempt.plan, f"private/gate-{gate}.json"
    api = plan.judge.hosted if plan.judge and gate == "judge" else plan.hosted
    public = [without_reply(check, kept_in) for check in checks]
    if not (api and public != checks and may_know_items(attempt.workspace, api)):
        return checks
    whole = pretty_json(Gate(name=gate, checks=checks))
    write_file(attempt.folder.path / kept_in, whole, mode=0o600)
    return public


def _run(
    workspace: Workspace,
    plan: Plan,
    folder: AttemptFolder,
    counter: TokenCounter | None,
    driver: RunningDriver | None,
    live: Live,
    interrupts: Interrupts,
    watchdog: Watchdog,
) -> Finished:
    journal = Journal(folder.path, workspace.signer)
    if plan.request.unattended:
        message = "Go on with attempt {1} of {0}".format(*folder.key)
        journal.copy_out = partial(sync, workspace, message)
    canary = (Access.load(folder.access_file) or Access.new()).canary
    protocol = protocol_of(plan.system.row, plan.pool.record)
    attempt = Attempt(workspace, plan, protocol, folder, journal, live, canary)
    target = _target(attempt)
    asking = (
        DrivenAsking(attempt, target, counter, driver)
        if driver
        else Asking(attempt, target, counter)
    )
    outcome, hint = Outcome(status="passed"), ""
    try:
        if plan.node and not plan.node.ends_by_itself:
            watchdog.start(workspace, folder, journal)
        with interrupts.allowed(live.stop):
            offer = journal.config.rental.offer
            live(AttemptOpened(journal.config.attempt, offer.usd_per_hour if offer else None))
            journal.copy_out()
            _go_through_stages(attempt, target, asking)
    except KeyboardInterrupt:
        outcome = Outcome(status="interrupted", fault="user", reason="it was told to stop")
    except SealrunError as error:
        status = "refused" if isinstance(error, GateRefused) else "failed"
        outcome = Outcome(
            status=status, fault=error.fault, reason=str(error), node_at_fault=error.node_at_fault
        )
        hint = error.mend
    except Exception as error:
        reason = f"the controller failed: {redact_error(error)}"
        outcome = Outcome(status="failed", fault="infrastructure", reason=reason)
        with suppress(OSError):
            write_file(folder.private / "crash.txt", traceback.format_exc().encode(), mode=0o600)
            hint = "The details are in private/crash.txt of the attempt."
        if isinstance(error, OSError) and error.filename:  # The receipt names no path of ours.
            hint = f"Check {error.filename}, and the free space on its disk."
    with suppress(Exception):  # Nothing may come between a paid machine and its release.
        target.disconnect()
    try:
        receipt = Closing(workspace, folder, journal, live).run(plan.node, outcome, asking.writer)
        assert receipt
    except Exception as error:
        released = journal.last(steps.RELEASED)
        confirmed = released is not None and released.status == "confirmed"
        raise (NoReceipt if confirmed else NoReceiptNorConfirmation)(
            f"the teardown is {'' if confirmed else 'NOT '}confirmed, and the attempt could not "
            f"be closed: {redact_error(error)}",
            place=folder.path.resolve(),
            hint="Correct that, then run `sealrun reap`.",
        ) from error
    return Finished(folder, receipt, hint if receipt.reason == outcome.reason else "")
