"""`campaign --dry-run`: what each row would need, and cost. Nothing is spent or pinned."""

from dataclasses import replace
from decimal import Decimal

from sealrun.manifests.errors import SealrunError, redact_error
from sealrun.manifests.evidence.facts import Opened
from sealrun.manifests.evidence.receipt import Receipt
from sealrun.manifests.fields import StoredModel, Usd
from sealrun.manifests.inputs.pools import Pool
from sealrun.manifests.progress import counted
from sealrun.manifests.workspace import Workspace
from sealrun.orchestrator.commands.selection import (
    Selection,
    choose_rows,
    request_for,
    why_not_started,
)
from sealrun.orchestrator.plan.next_step import next_step
from sealrun.orchestrator.plan.preview import preview
from sealrun.orchestrator.plan.request import RunRequest
from sealrun.orchestrator.pools import open_pool

WOULD_RUN = ("would measure", "would resume")


class Forecast(StoredModel):
    row: str
    pool: str
    status: str
    reason: str = ""
    # None where it is not known, as at a hosted API.
    minutes: float | None = None
    estimate_usd: Usd | None = Decimal(0)
    worst_case_usd: Usd = Decimal(0)

    @property
    def likely_usd(self) -> Decimal:
        return self.worst_case_usd if self.estimate_usd is None else self.estimate_usd


def forecast(
    workspace: Workspace, rows: Selection, request: RunRequest, *, retry: bool
) -> list[Forecast]:
    ledger, found = workspace.read_ledger(), []
    unended = {row for row, _ in ledger.attempts(Opened) - ledger.closed().keys()}
    in_workspace = workspace.settings.budget.total_usd - ledger.committed_usd()
    for pool, names in choose_rows(workspace, rows, request):
        _items = open_pool(workspace, pool)  # Held, so that every plan shares this copy.
        on_pool = Decimal("Infinity") if request.budget_usd is None else request.budget_usd
        on_pool -= ledger.committed_usd(pool.record.sha256)
        for row in counted("planning rows", names):
            one = Forecast(row=row, pool=pool.record.name, status=WOULD_RUN[0])
            try:
                own = request_for(request, row, pool)
                one = _planned(workspace, one, own, pool, retry=retry, is_open=row in unended)
            except SealrunError as error:
                status, reason = why_not_started(error)
                one = one.replace(status=status, reason=reason)
            except Exception as error:  # As in the campaign, the other rows go on.
                reason = f"the controller failed: {redact_error(error)}"
                one = one.replace(status="failed", reason=reason)
            if (worst := one.worst_case_usd) and worst > (left := min(in_workspace, on_pool)):
                reason = f"its worst case is USD {worst:.2f}, and USD {left:.2f} would be left"
                one = Forecast(row=row, pool=one.pool, status="over budget", reason=reason)
            in_workspace, on_pool = in_workspace - one.likely_usd, on_pool - one.likely_usd
            found.append(one)
    return found


def _planned(
    workspace: Workspace,
    one: Forecast,
    request: RunRequest,
    pool: Pool,
    *,
    retry: bool,
    is_open: bool,
) -> Forecast:
    """A run that goes on is priced as a whole one, and so is a smoke attempt that comes first."""
    if is_open:
        step: RunRequest | Receipt = replace(request, again="Its open attempt goes on.")
        one = one.replace(reason="an attempt is still open")
    else:
        step = next_step(workspace, request, pool, retry=retry, may_pin=False)
    if isinstance(step, Receipt):
        return one.replace(status=step.status, reason=step.reason)
    plan = preview(workspace, step)
    if plan["worst_case_usd"] is None or not (plan["hosted"] or plan["sandbox"]):
        return one.replace(status="not started", reason=" ".join(plan["still_needed"]))
    times, likely = 2 if step.mode == "smoke" else 1, plan["estimate"]
    is_known = likely and not plan["judge"]
    return one.replace(
        status=WOULD_RUN[is_open or step.resumes is not None],
        minutes=likely and times * likely["minutes"],
        estimate_usd=times * Decimal(likely["usd"] or 0) if is_known else None,
        worst_case_usd=times * Decimal(plan["worst_case_usd"]),
    )
