"""Requests that follow from earlier attempts: retry, resume, reproduce and amend."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from sealrun.manifests import upgrade
from sealrun.manifests.errors import BadInput
from sealrun.manifests.evidence.attempts import AttemptFolder
from sealrun.manifests.evidence.receipt import Receipt
from sealrun.manifests.evidence.verify import verify
from sealrun.manifests.workspace import PULL_OR_ADOPT, Workspace
from sealrun.orchestrator.plan.plan import choose_pool
from sealrun.orchestrator.plan.registration import Registrar
from sealrun.orchestrator.plan.request import RunRequest
from sealrun.orchestrator.plan.rows import load_row
from sealrun.orchestrator.plan.system import System
from sealrun.orchestrator.pool_history import require_unedited
from sealrun.orchestrator.results.amendments import Document
from sealrun.orchestrator.results.runs import Run
from sealrun.runners.agent.timing.stop_rule import DIED


def receipts_of(workspace: Workspace, row: str) -> list[Receipt]:
    """The newest first."""
    return list(_settled(workspace, row))


def _settled(workspace: Workspace, row: str) -> Iterator[Receipt]:
    load_row(workspace, row)
    workspace.read_ledger().require_whole()
    folders = workspace.attempts(row)
    for folder in folders:
        if not folder.receipt_file.exists() and not folder.is_live():
            if not workspace.made_here(folder):
                raise BadInput("is open in another clone", place=folder.path, hint=PULL_OR_ADOPT)
            hint = "Run `sealrun reap` to finish it."
            raise BadInput("died without a receipt", place=folder.path, hint=hint)
    return _closed(workspace, row)


def _closed(workspace: Workspace, row: str) -> Iterator[Receipt]:
    """The newest first, and each read only when it is reached: a row may have hundreds."""
    folders = [folder for folder in workspace.attempts(row) if folder.receipt_file.exists()]
    ordered = workspace.read_ledger().in_opening_order(folders)
    return (folder.receipt(workspace.public_key) for folder in reversed(ordered))


def _like(
    workspace: Workspace, request: RunRequest, before: Receipt, *, same_row: bool = False
) -> RunRequest:
    """The earlier attempt's choices, unless a flag or the row now makes another."""
    row = None if same_row else load_row(workspace, request.row)
    if before.sandbox == "none":
        return replace(request, pool=request.pool or before.pool)
    sandbox = None if before.sandbox == "auto" or (row and row.sandbox) else before.sandbox
    if row and ((row.image and not before.pins.image) or not row.serve):
        sandbox = None
    return replace(
        request,
        pool=request.pool or before.pool,
        node=request.node or before.rental.node,
        sandbox=request.sandbox or sandbox,
    )


def retry_request(workspace: Workspace, request: RunRequest) -> RunRequest:
    """Repeats the last failed attempt, unless a later one of its kind has succeeded."""
    succeeded: set[str] = set()
    for before in _settled(workspace, request.row):
        if before.status in ("complete", "passed"):
            succeeded |= {before.mode, "smoke"} if before.mode == "measure" else {before.mode}
        elif before.mode not in (*succeeded, "shell"):
            if request.keep_s and before.mode == "measure":
                hint = f"Run `sealrun smoke {request.row} --keep ...` instead."
                raise BadInput("a measurement's node is never kept", hint=hint)
            request = replace(request, mode=before.mode, keep_s=request.keep_s or before.keep_s)
            request = replace(request, draft=before.mode == "smoke" and not before.preregistration)
            if before.links.resumes and not request.again:
                return replace(resume_request(workspace, request), retry_of=before)
            # A reason that was given for showing the pool again holds until it was shown.
            again = request.again or (None if before.stream else before.again)
            return replace(_like(workspace, request, before), retry_of=before, again=again)
    hint = f"Run `sealrun smoke {request.row}` or `sealrun measure {request.row}`."
    raise BadInput(f"{request.row} has no failed attempt to repeat", hint=hint)


def resume_request(workspace: Workspace, request: RunRequest) -> RunRequest:
    streamed = (
        receipt
        for receipt in _settled(workspace, request.row)
        if (receipt.stream or receipt.fault == "evidence") and request.pool in (None, receipt.pool)
    )
    before = next(streamed, None)
    if before and before.fault == "evidence":
        hint = "Its results cannot be trusted. To measure afresh, give --again REASON."
        raise BadInput(f"attempt {before.attempt} was tampered with", hint=hint)
    if not before:
        raise BadInput(f"{request.row} has no run to go on with", hint="Leave out --resume.")
    if (unranked := run_to_resume(workspace, before)) is not before:
        again = request.again or f"Attempt {unranked.attempt} had items that were not measured."
        before, request = unranked, replace(request, again=again)
    if (asked_again := left_to_ask_again(workspace, before)) is None:
        ended = "is complete" if before.status == "complete" else "was ended by the system itself"
        hint = "Only an interrupted run can go on. To measure afresh, give --again REASON."
        raise BadInput(f"attempt {before.attempt} {ended}", hint=hint)
    # Without the earlier replies, nobody could score what this one spends the pool on.
    ahead = Run.open(workspace, workspace.attempt(before.row, before.attempt).path).measured_ahead
    replaces = before.attempt if before.status == "complete" else before.links.replaces
    recorded = before.driven.recorded + before.items.results if before.driven else 0
    request = replace(_like(workspace, request, before), measured_ahead=ahead, recorded=recorded)
    return replace(request, resumes=before, asked_again=tuple(asked_again), replaces=replaces)


def run_to_resume(workspace: Workspace, last: Receipt) -> Receipt:
    """The row's last run, unless the board has an earlier one that lacks items."""
    counting = workspace.read_ledger().counting_attempts().get((last.row, *last.ran_on))
    if counting is None or counting in (last.attempt, last.links.replaces):
        return last
    earlier = workspace.attempt(last.row, counting).receipt(workspace.public_key)
    return (
        earlier if earlier.status == "complete" and left_to_ask_again(workspace, earlier) else last
    )


def goes_on_after_a_crash(receipt: Receipt) -> bool:
    """A system that is known to die of long items could otherwise never be measured."""
    died = receipt.fault == "system" and receipt.stream and receipt.stream.stopped_by == DIED
    return bool(died) and "survives-long-input" in receipt.waivers


def left_to_ask_again(workspace: Workspace, last: Receipt) -> list[int] | None:
    """The positions that a resume asks before its next new one. None if the run cannot go on."""
    if not last.stream or last.fault == "evidence":
        return None
    if last.driven:
        # A failure that the driver was told of is replayed, so going on gains the system nothing.
        was_stopped = last.fault == "system" and last.stream.stopped_by
        is_over = last.status == "complete" or (was_stopped and not goes_on_after_a_crash(last))
        return None if is_over else []
    positions = last.asked_again[last.items.results :]
    if upgrade.may_have_unmeasured(last) or last.links.resumes:
        positions += Run.open(workspace, workspace.attempt(last.row, last.attempt).path).unmeasured
    reached = last.stream.next_position - 1
    if last.fault == "system" and reached not in positions and not goes_on_after_a_crash(last):
        return None
    return positions if positions or reached < last.pool_items else None


def reproduce_request(workspace: Workspace, folder: Path, request: RunRequest) -> RunRequest:
    before = verify(folder, workspace.public_key, workspace.timestamp_roots()).receipt
    if before.mode == "throughput":
        request = replace(request, mode=before.mode, again=None)
    elif not before.preregistration:
        hint = f"Run `sealrun measure {before.row}`, or give another attempt."
        raise BadInput("froze no terms, so it cannot be reproduced", place=folder, hint=hint)
    request = replace(request, row=before.row, reproduces=AttemptFolder(folder.resolve()))
    return _like(workspace, request, before, same_row=True)


def amend(workspace: Workspace, row: str, why: str, pool: str | None) -> Document:
    system = System.load(workspace, row, may_pin=True)
    pools = (receipt.pool for receipt in _closed(workspace, row) if receipt.mode != "throughput")
    pool = pool or next(pools, None)
    chosen = choose_pool(workspace, system.row, pool)
    record = chosen.record
    with workspace.locked_ledger() as ledger:
        require_unedited(ledger, chosen)
        registrar = Registrar(workspace, ledger, system, chosen)
        if not registrar.documents:
            hint = "Nothing is frozen yet: the row's first attempt on the pool does that."
            raise BadInput(f"{row} has no pre-registration on {record.name!r}", hint=hint)
        if not registrar.changes():
            cause = f"{row} still matches {registrar.documents[-1].path.name} on {record.name!r}"
            raise BadInput(cause, hint="Change the row first, or name another pool with --pool.")
        return registrar.register(why)[-1]


def probe_request(workspace: Workspace, request: RunRequest) -> RunRequest:
    """A probe or a shell looks into the last attempt, on its pool and node. A kept one stays."""
    if (last := next(_settled(workspace, request.row), None)) is None:
        return request
    kept = last.keep_s if last.teardown.status == "kept" else None
    return replace(_like(workspace, request, last), keep_s=request.keep_s or kept)
