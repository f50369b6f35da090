"""The commands that make an attempt."""

from functools import partial
from typing import Annotated

from sealrun._api import attempts as api
from sealrun._api.result import Result
from sealrun.cli import options as o
from sealrun.cli.authors import ReplyFile
from sealrun.cli.terminal import Invocation


def measure(
    this: Invocation,
    row: o.RowName,
    pool: o.PoolName = None,
    node: o.NodeName = None,
    sandbox: o.SandboxName = None,
    lease: o.Lease = None,
    budget: o.Budget = None,
    again: o.Again = None,
    resume: Annotated[
        bool, o.flag("--resume", "Continue an interrupted run at its next item.")
    ] = False,
    reply: ReplyFile = None,
) -> Result:
    """Measure a row on a pool, and sign a receipt. Runs every gate first, and tears down last."""
    run = partial(
        api.measure,
        row,
        workspace=this.workspace,
        pool=pool,
        node=node,
        sandbox=sandbox,
        lease=lease,
        budget_usd=budget,
        again=again,
        resume=resume,
    )
    with this.progress():
        return api.with_reply(reply, row, this.workspace, run)


def smoke(
    this: Invocation,
    row: o.RowName,
    pool: o.PoolName = None,
    node: o.NodeName = None,
    sandbox: o.SandboxName = None,
    lease: o.Lease = None,
    budget: o.Budget = None,
    keep: o.Keep = None,
    draft: Annotated[
        bool, o.flag("--draft", "Do not pre-register the row, so it can change freely.")
    ] = False,
    reply: ReplyFile = None,
) -> Result:
    """Check that a row passes every gate. It sees no item of the pool."""
    options = api.RunOptions(pool, node, sandbox, lease, budget, keep)
    run = partial(api.smoke_with, row, options, workspace=this.workspace, draft=draft)
    with this.progress():
        return api.with_reply(reply, row, this.workspace, run)


def throughput(
    this: Invocation,
    row: o.RowName,
    pool: Annotated[
        str | None, o.option("NAME", "Size the requests like this pool's. It is not opened.")
    ] = None,
    node: o.NodeName = None,
    sandbox: o.SandboxName = None,
    lease: o.Lease = None,
    budget: o.Budget = None,
) -> Result:
    """Find the most requests and tokens a second that a row serves. It sees no item of a pool."""
    with this.progress():
        return api.throughput(
            row,
            workspace=this.workspace,
            pool=pool,
            node=node,
            sandbox=sandbox,
            lease=lease,
            budget_usd=budget,
        )


def retry(
    this: Invocation,
    row: o.RowName,
    why: Annotated[
        str | None, o.option("TEXT", "Record the row's changes first, with this reason.")
    ] = None,
    pool: o.PoolName = None,
    node: o.NodeName = None,
    sandbox: o.SandboxName = None,
    lease: o.Lease = None,
    budget: o.Budget = None,
    keep: o.Keep = None,
    again: o.Again = None,
    reply: ReplyFile = None,
) -> Result:
    """Repeat a row's last failed attempt. It keeps its pool, node, sandbox and --keep."""
    options = api.RunOptions(pool, node, sandbox, lease, budget, keep)
    run = partial(api.retry, row, options, workspace=this.workspace, again=again, why=why)
    with this.progress():
        return api.with_reply(reply, row, this.workspace, run)


def probe(
    this: Invocation,
    row: o.RowName,
    pool: o.PoolName = None,
    node: o.NodeName = None,
    sandbox: o.SandboxName = None,
    lease: o.Lease = None,
    budget: o.Budget = None,
    keep: o.Keep = None,
) -> Result:
    """Find how a server numbers its score levels. Leaves a receipt to cite."""
    options = api.RunOptions(pool, node, sandbox, lease, budget, keep)
    with this.progress():
        return api.probe(row, options, workspace=this.workspace)


def reproduce(
    this: Invocation,
    folder: o.AttemptDir,
    node: o.NodeName = None,
    sandbox: o.SandboxName = None,
    lease: o.Lease = None,
    budget: o.Budget = None,
    again: o.Again = None,
) -> Result:
    """Measure again from an attempt's stored pins. Later changes to the row are ignored."""
    options = api.RunOptions(None, node, sandbox, lease, budget)
    with this.progress():
        return api.reproduce(folder, options, workspace=this.workspace, again=again)
