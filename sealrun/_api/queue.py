"""The commands that work through many rows, and those that a repository's jobs run."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import asdict
from decimal import Decimal
from pathlib import Path
from typing import TYPE_CHECKING

from sealrun._api.arguments import AnyPath, find_workspace
from sealrun._api.attempts import RunOptions
from sealrun._api.evidence import audit_result
from sealrun._api.result import Result, explains_os_errors
from sealrun.manifests.inputs.kinds import SandboxKind
from sealrun.manifests.io.terminal_text import plain, table
from sealrun.manifests.progress import current_listener

if TYPE_CHECKING:
    from sealrun.orchestrator.commands.forecast import Forecast
    from sealrun.orchestrator.commands.selection import Selection


@explains_os_errors()
def campaign(
    rows: str | Iterable[str] | None = None,
    *,
    pool: str | None = None,
    workspace: AnyPath | None = None,
    parallel: int = 1,
    budget_usd: Decimal | float | None = None,
    node: str | None = None,
    sandbox: str | None = None,
    lease: str | float | None = None,
    retry: bool = False,
    again: str | None = None,
    queue: bool = False,
    dry_run: bool = False,
    unattended: bool = False,
) -> Result:
    """Measure these rows, else all but the demos, or without a pool the queue. Audit and rank."""
    from sealrun._api.text.campaign import campaign_text
    from sealrun.orchestrator.commands.campaign import run_campaign
    from sealrun.orchestrator.commands.forecast import forecast

    chosen: Selection = "queue" if queue or pool is None else "all"
    if rows is not None:
        chosen = [rows] if isinstance(rows, str) else list(rows)
    options = RunOptions(pool, node, sandbox, lease, budget_usd)
    request = options.request("", again=again, unattended=unattended)
    found = find_workspace(workspace)
    if dry_run:
        return _forecast_result(forecast(found, chosen, request, retry=retry))
    done = run_campaign(found, chosen, request, parallel, current_listener(), retry=retry)
    data = {
        "pool": done.pools[0].record.name if len(done.pools) == 1 else None,
        "rows": [row.data() for row in done.rows],
        "ranked": done.ranked,
        "usd": f"{done.committed_usd:f}",
        "budget_usd": None if done.budget_usd is None else f"{done.budget_usd:f}",
        "audit": audit_result(done.audit).data,
        "board": str(done.board_folder / "board.html"),
    }
    return Result(data, done.exit_status, text=lambda: campaign_text(done))


def _forecast_result(rows: list[Forecast]) -> Result:
    from sealrun._api.text.campaign import forecast_text

    likely = sum((one.likely_usd for one in rows), Decimal(0))
    worst = sum((one.worst_case_usd for one in rows), Decimal(0))
    data = {
        "rows": [one.model_dump(mode="json") for one in rows],
        "estimate_usd": f"{likely:f}",
        "worst_case_usd": f"{worst:f}",
    }
    return Result(data, text=lambda: forecast_text(rows, likely, worst))


def review(
    commit: str,
    by: str,
    *,
    workspace: AnyPath | None,
    reply: Path | None,
    sandbox: SandboxKind | None,
) -> Result:
    from sealrun.manifests.io.markup import page_bytes
    from sealrun.orchestrator.commands.submissions import review

    done = review(find_workspace(workspace), commit, by, sandbox)
    if reply:
        reply.write_bytes(page_bytes(done.reply))
    return Result(asdict(done), done.exit_status, text=lambda: plain(done.reply))


def collect(*, workspace: AnyPath | None) -> Result:
    from sealrun.orchestrator.commands.accept import Accepted
    from sealrun.orchestrator.commands.submissions import collect

    found = [
        {
            "row": one.row,
            "by": one.by,
            "outcome": one.ending.outcome if isinstance(one.ending, Accepted) else "refused",
        }
        for one in collect(find_workspace(workspace))
    ]
    shown = table([["row", "by", "outcome"], *([*one.values()] for one in found)])
    return Result({"submissions": found}, text=lambda: shown if found else "Nothing is new.")
