"""The commands that plan or make attempts."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from decimal import Decimal
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from sealrun._api.arguments import AnyPath, as_path, find_workspace
from sealrun._api.authors import replying
from sealrun._api.publishing import score_data
from sealrun._api.result import Result, explains_os_errors
from sealrun.manifests.io.terminal_text import table
from sealrun.manifests.progress import current_listener

if TYPE_CHECKING:
    from sealrun.manifests.workspace import Workspace
    from sealrun.orchestrator.attempt.run import Finished
    from sealrun.orchestrator.plan.request import RunRequest, Terminal

    # Completes a request from earlier attempts.
    Derive = Callable[[Workspace, RunRequest], RunRequest]


class RunOptions(NamedTuple):
    """Where an attempt runs, and within what limits, as a caller gave it."""

    pool: str | None = None
    node: str | None = None
    sandbox: str | None = None
    lease: str | float | None = None
    budget_usd: Decimal | float | None = None
    keep_s: float | None = None

    def request(self, row: str, **more: Any) -> RunRequest:
        from sealrun.orchestrator.plan.request import RunRequest

        request = RunRequest(row, pool=self.pool, node=self.node, keep_s=self.keep_s, **more)
        return request.within(self.sandbox, self.lease, self.budget_usd)


def _run(
    folder: AnyPath | None,
    request: RunRequest,
    derive: Derive | None = None,
    stop: threading.Event | None = None,
) -> Result:
    """A command that would rent releases overdue rentals first.

    That comes before `derive`, which needs the receipts of dead attempts. But only the derived
    request may name a rented node.
    """
    from sealrun.orchestrator.attempt.reap import release_overdue
    from sealrun.orchestrator.attempt.run import attempt

    workspace, on_progress = find_workspace(folder), current_listener()
    has_tried = release_overdue(workspace, request, on_progress)
    if derive:
        request = derive(workspace, request)
        if not has_tried:
            release_overdue(workspace, request, on_progress)
    return _attempt_result(attempt(workspace, request, on_progress, stop))


def with_reply(
    file: Path | None, row: str, workspace: AnyPath | None, run: Callable[[], Result]
) -> Result:
    """Makes the attempt, and writes the message to its author however that ends."""
    if file is None:
        return run()
    from sealrun.manifests.workspace import Workspace
    from sealrun.orchestrator.render.reply import reply_to

    found = Workspace.find(as_path(workspace))
    with replying(file, row, found.root) as write:
        result = run()
        write(reply_to(found, found.attempt(row, result["attempt"])))
    return result


def _attempt_result(finished: Finished) -> Result:
    def text() -> str:
        from sealrun._api.text.attempt import attempt_summary

        return attempt_summary(finished)

    receipt, stream = finished.receipt, finished.receipt.stream
    shown = {"status", "attempt", "row", "mode", "pool", "failed_checks", "items", "fault"}
    shown |= {"reason", "links", "determinism", "convention", "cost", "exposure", "throughput"}
    data = receipt.model_dump(mode="json", include=shown) | {
        "dir": str(finished.folder.path),
        "teardown": receipt.teardown.status,
        "sandbox": (receipt.launch or receipt).sandbox,
        "latency": stream and stream.latency and stream.latency.model_dump(),
        "concurrency": receipt.concurrency,
        "at_once": stream and stream.at_once,
        "conditions": stream and stream.conditions and stream.conditions.model_dump(),
        "refusals": stream and stream.refusals.model_dump(),
        "unnamed_refusals": stream and stream.unnamed_refusals,
        "refused_by": [check.model_dump() for gate in receipt.gates for check in gate.failed],
        "judge": receipt.judge and receipt.judge.model_dump(mode="json"),
        "mend": finished.hint,
        "score": finished.score and score_data(finished.score),
    }
    return Result(data, finished.exit_status, text=text)


@explains_os_errors()
def plan(
    row: str,
    *,
    workspace: AnyPath | None = None,
    pool: str | None = None,
    node: str | None = None,
    sandbox: str | None = None,
    lease: str | float | None = None,
    budget_usd: Decimal | float | None = None,
    again: str | None = None,
) -> Result:
    """Show what `measure` would rent, run and spend. Spends nothing."""
    from sealrun._api.text.plan import plan_summary
    from sealrun.orchestrator.plan.preview import preview

    request = RunOptions(pool, node, sandbox, lease, budget_usd).request(row, again=again)
    data = preview(find_workspace(workspace), request)
    return Result(data, text=lambda: plan_summary(data))


@explains_os_errors()
def measure(
    row: str,
    *,
    workspace: AnyPath | None = None,
    pool: str | None = None,
    node: str | None = None,
    sandbox: str | None = None,
    lease: str | float | None = None,
    budget_usd: Decimal | float | None = None,
    again: str | None = None,
    resume: bool = False,
    stop: threading.Event | None = None,
) -> Result:
    """Run every gate, stream the pool and tear down. Setting `stop` acts as Ctrl-C does."""
    from sealrun.orchestrator.plan.retry import resume_request

    request = RunOptions(pool, node, sandbox, lease, budget_usd).request(row, again=again)
    return _run(workspace, request, resume_request if resume else None, stop)


@explains_os_errors()
def smoke(
    row: str,
    *,
    workspace: AnyPath | None = None,
    pool: str | None = None,
    node: str | None = None,
    sandbox: str | None = None,
    lease: str | float | None = None,
    budget_usd: Decimal | float | None = None,
    stop: threading.Event | None = None,
    draft: bool = False,
) -> Result:
    """Run every gate and tear down. The pool is never opened."""
    options = RunOptions(pool, node, sandbox, lease, budget_usd)
    return smoke_with(row, options, workspace=workspace, draft=draft, stop=stop)


def smoke_with(
    row: str,
    options: RunOptions,
    *,
    workspace: AnyPath | None,
    draft: bool,
    stop: threading.Event | None = None,
) -> Result:
    """Unlike the public `smoke`, it can keep the node."""
    return _run(workspace, options.request(row, mode="smoke", draft=draft), stop=stop)


@explains_os_errors()
def throughput(
    row: str,
    *,
    workspace: AnyPath | None = None,
    pool: str | None = None,
    node: str | None = None,
    sandbox: str | None = None,
    lease: str | float | None = None,
    budget_usd: Decimal | float | None = None,
    stop: threading.Event | None = None,
) -> Result:
    """Run every gate, then raise a synthetic load until the throughput stops growing."""
    options = RunOptions(pool, node, sandbox, lease, budget_usd)
    return _run(workspace, options.request(row, mode="throughput"), stop=stop)


def retry(
    row: str, options: RunOptions, *, workspace: AnyPath | None, again: str | None, why: str | None
) -> Result:
    from sealrun.orchestrator.plan.retry import retry_request

    return _run(workspace, options.request(row, again=again, why=why), retry_request)


def probe(row: str, options: RunOptions, *, workspace: AnyPath | None) -> Result:
    from sealrun.orchestrator.plan.retry import probe_request

    return _run(workspace, options.request(row, mode="probe"), probe_request)


def reproduce(
    folder: Path, options: RunOptions, *, workspace: AnyPath | None, again: str | None
) -> Result:
    from sealrun.orchestrator.plan.retry import reproduce_request

    request = options.request("", again=again)
    return _run(workspace, request, lambda found, given: reproduce_request(found, folder, given))


def shell(
    row: str, terminal: Terminal, options: RunOptions, *, workspace: AnyPath | None
) -> Result:
    from sealrun.orchestrator.plan.retry import probe_request

    ran = _run(workspace, options.request(row, mode="shell", terminal=terminal), probe_request)
    data = ran.data | {"command_status": terminal.status}
    return Result(data, ran.exit_status or terminal.status or 0, text=ran.text)


class Trial(NamedTuple):
    # The offer and its worst case, for the user to agree to.
    terms: str
    warnings: list[str]
    run: Callable[[], Result]


@contextmanager
def trial(node: str, *, workspace: AnyPath | None) -> Iterator[Trial]:
    """For `doctor --rent`. Nothing is rented until `run` is called."""
    from sealrun.orchestrator.attempt.reap import release_overdue
    from sealrun.orchestrator.attempt.run import attempt
    from sealrun.orchestrator.commands.trial import assumptions, planned_trial, terms_text

    def run() -> Result:
        # Offers may have moved meanwhile, but never past the price that was shown.
        request = replace(planned.request, budget_usd=planned.placement.rental.worst_case_usd)
        finished = attempt(found, request, current_listener(), score=False)
        ran, assumed = _attempt_result(finished), assumptions(finished.receipt)
        rows = [["", "We assume", "Found"]] + [
            [a.state if a.state == "holds" else a.state.upper(), a.assumption, a.found]
            for a in assumed
        ]
        data = ran.data | {"assumptions": [one.model_dump() for one in assumed]}
        return Result(data, ran.exit_status, text=lambda: f"{ran.text()}\n\n{table(rows)}")

    found = find_workspace(workspace)
    release_overdue(found, RunOptions(node=node).request(""), current_listener())
    with planned_trial(found, node) as planned:
        yield Trial(terms_text(found, planned), list(planned.warnings), run)
