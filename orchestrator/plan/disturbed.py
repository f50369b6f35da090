"""A row that lost items or a cap to a disturbed node may be measured again without --again."""

from contextlib import suppress
from dataclasses import replace

from sealrun.manifests.errors import SealrunError
from sealrun.manifests.evidence.ledger import Ledger
from sealrun.manifests.inputs.pools import Pool
from sealrun.manifests.workspace import Workspace
from sealrun.orchestrator.plan.exposure import ExposureHistory
from sealrun.orchestrator.plan.request import RunRequest
from sealrun.orchestrator.plan.system import System
from sealrun.orchestrator.results.doubts import cost_of_disturbance, was_slowed
from sealrun.orchestrator.results.records import Rules, score_of
from sealrun.orchestrator.results.runs import Run


def after_disturbed_run(
    workspace: Workspace, ledger: Ledger, request: RunRequest, system: System, pool: Pool
) -> RunRequest:
    """The request, with the run that it replaces if there is one."""
    if request.mode != "measure" or request.resumes or request.reproduces:
        return request
    if (counting := ledger.counting_attempts().get((request.row, pool.record.sha256))) is None:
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
