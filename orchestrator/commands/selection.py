"""Which rows a campaign takes, and on which pools. A dry run chooses the same."""

from collections import defaultdict
from dataclasses import replace
from typing import Literal

from sealrun.manifests.errors import BadInput, OverBudget, SealrunError
from sealrun.manifests.inputs.pools import Pool
from sealrun.manifests.inputs.row import ROW_FILE
from sealrun.manifests.progress import warn
from sealrun.manifests.workspace import Workspace
from sealrun.orchestrator.commands.queue import submitted, unmeasured
from sealrun.orchestrator.plan import bundled
from sealrun.orchestrator.plan.request import RunRequest
from sealrun.orchestrator.plan.rows import row_folder

Selection = list[str] | Literal["all", "queue"]


def choose_rows(
    workspace: Workspace, rows: Selection, request: RunRequest
) -> list[tuple[Pool, list[str]]]:
    if request.node:
        workspace.node(request.node)
    if rows == "queue":
        # Whoever has no submissions has more likely forgotten to name the rows.
        if request.pool and not (request.unattended or submitted(workspace)):
            raise BadInput(
                "no submission was accepted, so there is no queue", hint="Give rows or --all."
            )
        return _of_the_queue(workspace, request.pool)
    if not (names := _all_rows(workspace) if rows == "all" else list(dict.fromkeys(rows))):
        hint = "Start one with `sealrun new NAME`, or name a demo."
        raise BadInput("holds no row of your own", place=workspace.rows, hint=hint)
    if request.pool is None:
        hint = "Give --pool, or name no rows to work through the queue."
        raise BadInput("no pool is named", hint=hint)
    pool = workspace.pool(request.pool)
    if rows == "all" and (judge := pool.record.judge):
        names = [row for row in names if row != judge.row] or names
    for row in names:
        row_folder(workspace, row)
    return [(pool, names)]


def _all_rows(workspace: Workspace) -> list[str]:
    """Without the withdrawn, and the demos that `init` and a first try leave in a workspace."""
    paths, withdrawn = workspace.rows.glob(f"*/{ROW_FILE}"), workspace.read_ledger().withdrawn()
    folders = [path.parent for path in sorted(paths) if path.parent.name not in withdrawn]
    return [f.name for f in folders if not (f.name.startswith("demo") and bundled.is_untouched(f))]


def _of_the_queue(workspace: Workspace, only: str | None) -> list[tuple[Pool, list[str]]]:
    by_pool = defaultdict(list)
    for one in unmeasured(workspace):
        by_pool[one.pool or ""].append(one.row)
    if only:
        return [(bundled.pool_named(workspace, only), by_pool[only])]
    found = []
    for name, rows in by_pool.items():
        try:
            found.append((bundled.pool_named(workspace, name), rows))
        except BadInput as error:
            warn(f"{', '.join(rows)} cannot be measured: {error}")
    return found


def request_for(shared: RunRequest, row: str, pool: Pool) -> RunRequest:
    """The budget that was given is the campaign's, and not an attempt's."""
    own = replace(shared, row=row, pool=pool.folder.name, budget_usd=None)
    return replace(own, campaign=pool.record.sha256, campaign_usd=shared.budget_usd)


def why_not_started(error: SealrunError) -> tuple[str, str]:
    """A row's status and reason."""
    status = "not started" if isinstance(error, BadInput) else "failed"
    reason = " ".join(f"{error}. {error.mend}".split())
    return "over budget" if isinstance(error, OverBudget) else status, reason
