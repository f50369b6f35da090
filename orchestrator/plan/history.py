"""What a row's earlier attempts and registrations allow."""

from contextlib import suppress
from dataclasses import replace

from sealrun.manifests.differences import NotOnRecord, require_reveals_on_record, unrecorded
from sealrun.manifests.errors import BadInput, SealrunError
from sealrun.manifests.evidence.facts import Opened
from sealrun.manifests.evidence.ledger import Ledger
from sealrun.manifests.inputs.pools import Pool
from sealrun.manifests.inputs.row import ROW_FILE
from sealrun.manifests.io.parsing import did_you_mean
from sealrun.manifests.workspace import Workspace
from sealrun.orchestrator.plan.exposure import ExposureHistory, check_exposure
from sealrun.orchestrator.plan.registration import Registrar
from sealrun.orchestrator.plan.request import RunRequest
from sealrun.orchestrator.plan.system import System, pinned_by
from sealrun.orchestrator.pool_history import require_unedited
from sealrun.orchestrator.results.doubts import cost_of_disturbance, was_slowed
from sealrun.orchestrator.results.records import Rules, score_of
from sealrun.orchestrator.results.runs import Run


def check_history(
    workspace: Workspace, ledger: Ledger, request: RunRequest, system: System, pool: Pool
) -> None:
    """Checked in the plan, and again under the lock."""
    _require_on_record(workspace, ledger, system)
    require_unedited(ledger, pool)
    if request.resumes and request.resumes.pins_as_built != system.comparable_pins(
        request.resumes, pool.record
    ):
        hint = "Undo the change to the row, or measure afresh with --again REASON."
        raise BadInput(
            f"the pins are no longer those of attempt {request.resumes.attempt}", hint=hint
        )
    if request.resumes and request.resumes.concurrency != pool.record.concurrency:
        cause = f"attempt {request.resumes.attempt} ran on a pool of another concurrency"
        raise BadInput(cause, hint="Put back the pool as it was sealed.")
    if request.draft and (frozen := Registrar(workspace, ledger, system, pool).documents):
        raise BadInput(
            f"the row's terms on {pool.record.name!r} are frozen, so it is too late for a draft",
            place=workspace.relative(frozen[0].path),
            hint=f'Leave out --draft. After a change: `sealrun retry {request.row} --why "..."`.',
        )
    if request.freezes_terms and request.reproduces is None:
        Registrar(workspace, ledger, system, pool).reason(request.why)
    if request.mode != "measure":
        return
    require_reveals_on_record(workspace, ledger)
    _require_the_sibling(workspace, ledger, system)
    check_exposure(workspace, ledger, request, system, pool)
    if system.row.require_smoke:
        smokes = {fact.key for fact in ledger.facts(Opened) if fact.mode == "smoke"}
        smokes -= ledger.lost_attempts().keys()
        passed = [
            workspace.attempt(*key)
            for key, closed in ledger.closed().items()
            if key in smokes and closed.row == request.row and closed.status == "passed"
        ]
        receipts = (folder.receipt(workspace.public_key) for folder in reversed(passed))
        if not any(system.ran_in(receipt, pool.record) for receipt in receipts):
            hint = f"Run `sealrun smoke {request.row} --pool {pool.folder.name}` first."
            raise BadInput("the row requires a passed smoke attempt on these pins", hint=hint)


def _require_on_record(workspace: Workspace, ledger: Ledger, system: System) -> None:
    """An attempt that the ledger lacks may have shown this system a pool, under any row's name."""
    ours = set(system.pinned.identities())
    for folder in unrecorded(workspace, ledger):
        theirs = pinned_by(workspace, folder)
        if folder.key[0] == system.name or not theirs or ours.intersection(theirs.identities()):
            raise NotOnRecord(folder)


def _require_the_sibling(workspace: Workspace, ledger: Ledger, system: System) -> None:
    if (sibling := system.row.variant_of) is None:
        return
    rows = {path.parent.name for path in workspace.rows.glob(f"*/{ROW_FILE}")}
    rows = (rows | {fact.row for fact in ledger.facts(Opened)}) - {system.name}
    if sibling not in rows:
        raise BadInput(
            f"`variant_of` names no other row: {sibling!r}.{did_you_mean(sibling, rows)}",
            place=system.folder / ROW_FILE,
            hint="Name the row of which this one is a variant, or take the line out.",
        )


def after_disturbed_run(
    workspace: Workspace, ledger: Ledger, request: RunRequest, system: System, pool: Pool
) -> RunRequest:
    """The request, with the run that it replaces, if a disturbed node cost that items or a cap."""
    if request.mode != "measure" or request.resumes or request.reproduces:
        return request
    if (counting := ledger.counting_attempts().get((request.row, *pool.record.asked_as))) is None:
        return request
    with suppress(SealrunError):  # Then the usual rule on showing a pool twice holds.
        run = Run.open(workspace, workspace.attempt(request.row, counting).path, ledger)
        has_ended = run.is_complete or run.receipt.fault == "system"
        if not (has_ended and was_slowed(run) and system.ran_in(run.receipt, pool.record)):
            return request
        method = Rules.given(workspace).for_run(run, ledger)
        if (cost := cost_of_disturbance(run, score_of(run, method, sign=False).score)) is None:
            return request
        request = replace(request, replaces=counting)
        # What it was shown since that run needs a reason of the user's.
        facts = ExposureHistory(workspace, ledger, system, pool).facts
        shown = [fact.key for fact in facts if fact.pool_sha256 == pool.record.sha256]
        if request.again is None and not pool.record.public and shown[-1:] == [run.folder.key]:
            why = f"The node was disturbed in attempt {counting}, which may have cost it {cost}."
            return replace(request, again=why)
    return request
