"""The commands that work through many rows, and those that a repository's jobs run."""

from typing import Annotated

import typer

from sealrun._api import queue as api
from sealrun._api.result import Result
from sealrun.cli import options as o
from sealrun.cli.authors import ReplyFile
from sealrun.cli.terminal import Invocation
from sealrun.manifests.errors import BadInput


def campaign(
    this: Invocation,
    rows: Annotated[list[str] | None, o.argument("[ROW]...", "Default: the queue.")] = None,
    pool: Annotated[
        str | None, o.option("NAME", "The pool for every row. Of the queue, take only its rows.")
    ] = None,
    everything: Annotated[bool, o.flag("--all", "All rows but the demos.")] = False,
    parallel: Annotated[
        int, typer.Option(min=1, max=64, metavar="N", help="How many rows run at once.")
    ] = 1,
    budget: o.TotalBudget = None,
    node: o.NodeName = None,
    sandbox: o.SandboxName = None,
    lease: o.Lease = None,
    retry: Annotated[
        bool, o.flag("--retry", "Try refused rows again, even unchanged ones.")
    ] = False,
    again: o.Again = None,
    dry_run: Annotated[bool, o.flag("--dry-run", "Only say what it would do, and cost.")] = False,
    unattended: Annotated[
        bool,
        o.flag(
            "--unattended",
            "For a scheduled job: push each step, and finish what the last job left.",
        ),
    ] = False,
) -> Result:
    """Measure many rows, then audit and write the board. A second run does only what is left."""
    if rows and everything:
        raise BadInput("a campaign takes rows or --all", hint="Give one of the two.")
    if everything and not pool:
        raise BadInput("--all needs a pool", hint="Give --pool.")
    with this.progress() if dry_run else this.progress("table"):
        return api.campaign(
            rows or None,
            workspace=this.workspace,
            parallel=parallel,
            retry=retry,
            pool=pool,
            node=node,
            sandbox=sandbox,
            lease=lease,
            budget_usd=budget,
            again=again,
            queue=not (rows or everything),
            dry_run=dry_run,
            unattended=unattended,
        )


def review(
    this: Invocation,
    commit: Annotated[str, o.argument("COMMIT", "The head of a pull request's branch.")],
    by: Annotated[str, o.option("ACCOUNT", "Who sent it.")],
    reply: ReplyFile = None,
    sandbox: o.SandboxName = None,
) -> Result:
    """Check a pull request: that it adds one submission, may be accepted, and passes the gates."""
    with this.progress():
        return api.review(commit, by, workspace=this.workspace, reply=reply, sandbox=sandbox)


def collect(this: Invocation) -> Result:
    """Accept all that is new in submissions/. What is refused shows in the queue."""
    return api.collect(workspace=this.workspace)
