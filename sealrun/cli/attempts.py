"""The commands that make an attempt."""

from typing import TYPE_CHECKING, Annotated, NoReturn

import typer

from sealrun import _results as results
from sealrun.cli import options as o
from sealrun.cli.terminal import Lines, Session, session
from sealrun.manifests.errors import BadInput

if TYPE_CHECKING:
    from sealrun.manifests.workspace import Workspace
    from sealrun.orchestrator.plan.request import RunRequest


def _run(this: Session, request: "RunRequest") -> NoReturn:
    from sealrun.cli.text.attempt import attempt_summary
    from sealrun.orchestrator.attempt.run import attempt

    with this.progress() as progress:
        finished = attempt(this.workspace(), request, progress)
    this.show(results.of_attempt(finished), attempt_summary(finished))


def _without_overdue(this: Session, request: "RunRequest") -> "Workspace":
    """For an order that follows from the row's last attempt, which needs its receipt first."""
    from sealrun.orchestrator.attempt.reap import release_overdue

    release_overdue(workspace := this.workspace(), request, Lines())
    return workspace


def measure(
    row: o.RowName,
    pool: o.PoolName = None,
    node: o.NodeName = None,
    sandbox: o.SandboxName = None,
    lease: o.Lease = None,
    budget: o.Budget = None,
    again: o.Again = None,
    resume: Annotated[
        bool, typer.Option("--resume", help="Go on with an interrupted run, at its next item.")
    ] = False,
    workspace: o.WorkspaceFolder = None,
    json: o.AsJson = False,
    verbose: o.Verbose = False,
) -> None:
    """Run every gate, stream the pool, tear down, and write a signed receipt."""
    with session(workspace, json, verbose) as this:
        from sealrun.orchestrator.plan.request import RunRequest
        from sealrun.orchestrator.plan.retry import resume_request

        request = RunRequest(row, "measure", pool, node, sandbox, lease, budget, again=again)
        _run(this, resume_request(_without_overdue(this, request), request) if resume else request)


def smoke(
    row: o.RowName,
    pool: o.PoolName = None,
    node: o.NodeName = None,
    sandbox: o.SandboxName = None,
    lease: o.Lease = None,
    budget: o.Budget = None,
    keep: o.Keep = None,
    draft: Annotated[
        bool, typer.Option("--draft", help="Freeze no terms, so that the row can change freely.")
    ] = False,
    workspace: o.WorkspaceFolder = None,
    json: o.AsJson = False,
    verbose: o.Verbose = False,
) -> None:
    """Run every gate and tear down. The pool is never opened."""
    with session(workspace, json, verbose) as this:
        from sealrun.orchestrator.plan.request import RunRequest

        _run(this, RunRequest(row, "smoke", pool, node, sandbox, lease, budget, keep, draft=draft))


def retry(
    row: o.RowName,
    why: Annotated[
        str | None, typer.Option(metavar="TEXT", help="Amend first, with this reason.")
    ] = None,
    pool: o.PoolName = None,
    node: o.NodeName = None,
    sandbox: o.SandboxName = None,
    lease: o.Lease = None,
    budget: o.Budget = None,
    keep: o.Keep = None,
    again: o.Again = None,
    workspace: o.WorkspaceFolder = None,
    json: o.AsJson = False,
    verbose: o.Verbose = False,
) -> None:
    """Repeat the last failed attempt, with its pool, node, sandbox and --keep."""
    with session(workspace, json, verbose) as this:
        from sealrun.orchestrator.plan.request import RunRequest
        from sealrun.orchestrator.plan.retry import retry_request

        request = RunRequest(row, "measure", pool, node, sandbox, lease, budget, keep, again, why)
        _run(this, retry_request(_without_overdue(this, request), request))


def probe(
    row: o.RowName,
    pool: o.PoolName = None,
    node: o.NodeName = None,
    sandbox: o.SandboxName = None,
    lease: o.Lease = None,
    budget: o.Budget = None,
    keep: o.Keep = None,
    workspace: o.WorkspaceFolder = None,
    json: o.AsJson = False,
    verbose: o.Verbose = False,
) -> None:
    """Find how the server numbers its score levels, and leave a receipt to cite."""
    with session(workspace, json, verbose) as this:
        from sealrun.orchestrator.plan.request import RunRequest
        from sealrun.orchestrator.plan.retry import probe_request

        request = RunRequest(row, "probe", pool, node, sandbox, lease, budget, keep)
        _run(this, probe_request(_without_overdue(this, request), request))


def reproduce(
    folder: o.AttemptDir,
    node: o.NodeName = None,
    sandbox: o.SandboxName = None,
    lease: o.Lease = None,
    budget: o.Budget = None,
    again: o.Again = None,
    workspace: o.WorkspaceFolder = None,
    json: o.AsJson = False,
    verbose: o.Verbose = False,
) -> None:
    """Measure again from the pins stored with an attempt, whatever the row says now."""
    with session(workspace, json, verbose) as this:
        from sealrun.orchestrator.plan.request import RunRequest
        from sealrun.orchestrator.plan.retry import reproduce_request

        request = RunRequest("", "measure", None, node, sandbox, lease, budget, again=again)
        _run(this, reproduce_request(this.workspace(), folder, request))


def campaign(
    pool: Annotated[str, typer.Option(metavar="NAME", help="The pool for every row.")],
    rows: Annotated[list[str] | None, typer.Argument(metavar="[ROW]...")] = None,
    everything: Annotated[bool, typer.Option("--all", help="All rows but the demos.")] = False,
    parallel: Annotated[
        int, typer.Option(min=1, max=64, metavar="N", help="How many rows run at once.")
    ] = 1,
    budget: o.TotalBudget = None,
    node: o.NodeName = None,
    sandbox: o.SandboxName = None,
    lease: o.Lease = None,
    retry: Annotated[
        bool, typer.Option("--retry", help="Try refused rows again, although they are unchanged.")
    ] = False,
    again: o.Again = None,
    workspace: o.WorkspaceFolder = None,
    json: o.AsJson = False,
    verbose: o.Verbose = False,
) -> None:
    """Measure many rows, then audit and write the board. Run again, it does what is left."""
    with session(workspace, json, verbose) as this:
        from sealrun.cli.text.campaign import campaign_text
        from sealrun.orchestrator.commands.campaign.run import run_campaign
        from sealrun.orchestrator.plan.request import RunRequest

        if bool(rows) == everything:
            raise BadInput("a campaign takes rows or --all", hint="Give one of the two.")
        request = RunRequest("", "measure", pool, node, sandbox, lease, budget, again=again)
        with this.progress("table") as shown:
            done = run_campaign(
                this.workspace(), rows or None, request, parallel, shown, retry=retry
            )
        this.show(results.of_campaign(done), campaign_text(done))


COMMANDS = (measure, smoke, retry, probe, reproduce, campaign)
