"""The commands that look at what attempts have left."""

import sys
from pathlib import Path
from typing import Annotated

from sealrun._api import evidence as api
from sealrun._api.result import Result
from sealrun.cli import options as o
from sealrun.cli.terminal import Invocation
from sealrun.manifests.errors import BadInput


def attempts(
    this: Invocation,
    row: Annotated[str | None, o.argument("[ROW]", "Default: all rows.")] = None,
) -> Result:
    """List every attempt, with its reason, minutes and cost."""
    return api.attempts(row, workspace=this.workspace)


def exposures(this: Invocation) -> Result:
    """List which pool went to which system, node and provider."""
    return api.exposures(workspace=this.workspace)


def compare(
    this: Invocation,
    first: o.AttemptDir,
    second: o.AttemptDir,
    profile: o.ProfileFile = None,
    prices: o.Prices = None,
) -> Result:
    """Compare two attempts' pins, predictions, latency and scores."""
    return api.compare(first, second, workspace=this.workspace, profile=profile, prices=prices)


def harness_log(
    this: Invocation,
    folder: o.AttemptDir,
    out: Annotated[Path, o.option("DIR", "A new folder. It will hold items and gold.")],
) -> Result:
    """Decrypt a run's harness log, for `inspect view`."""
    return api.harness_log(folder, out, workspace=this.workspace)


def verify(
    this: Invocation,
    folder: Annotated[Path, o.argument("DIR", "An attempt's folder, a bundle, or a bundle's zip.")],
    key: Annotated[
        Path | None, o.option("PUB", "The key to trust. Default: the workspace's signing.pub.")
    ] = None,
    authority: Annotated[
        Path | None, o.option("PEM", "The timestamp authority's root certificate.")
    ] = None,
    revealed: Annotated[
        Path | None, o.option("DIR", "Recompute every figure from this revealed pool.")
    ] = None,
    scorer: Annotated[
        list[Path] | None,
        o.option(
            "FILE", "With --revealed: the pool's own scorer, which may then run.", o.FOR_QUESTIONS
        ),
    ] = None,
    run_task: Annotated[
        bool,
        o.flag("--run-task", "With --revealed: let the pool's harness or scorer run, sandboxed."),
    ] = False,
) -> Result:
    """Check an attempt's or a bundle's signature and files, offline."""
    return api.verification(
        folder,
        workspace=this.workspace,
        key=key,
        authority=authority,
        revealed=revealed,
        scorer=scorer,
        run_task=run_task,
    )


def audit(
    this: Invocation,
    live: Annotated[bool, o.flag("--live", "Ask each node and provider again.")] = False,
    head: Annotated[
        str | None, o.option("HASH", "A published hash that must be in the ledger.")
    ] = None,
    csv: Annotated[bool, o.flag("--csv", "Print the rentals as CSV.")] = False,
) -> Result:
    """Check the whole workspace: signatures, attempts and teardowns."""
    if csv and this.as_json:
        raise BadInput("--csv and --json exclude each other", hint="Give one of them.")
    this.as_csv = csv
    return api.audit(workspace=this.workspace, live=live, head=head)


def reap(
    this: Invocation,
    dry_run: Annotated[bool, o.flag("--dry-run", "Only say what it would do.")] = False,
    kept: Annotated[bool, o.flag("--kept", "Release kept nodes now, too.")] = False,
    any_workspace: Annotated[
        bool, o.flag("--any-workspace", "Release other workspaces' expired nodes too.")
    ] = False,
    reenter: Annotated[
        bool, o.flag("--reenter", "Add signed attempts that the ledger has lost.")
    ] = False,
    adopt: Annotated[
        bool, o.flag("--adopt", "Close the attempts of a clone that is gone for good.")
    ] = False,
    lost: Annotated[
        str | None, o.option("REASON", "Record missing evidence as lost for good.")
    ] = None,
    traces_removed: Annotated[
        str | None,
        o.option("HOW", "Record how you removed traces from a node that cannot be searched."),
    ] = None,
) -> Result:
    """Finish dead attempts, and release leftover nodes. Under cron, silent if there are none."""
    with this.progress():
        done = api.reap(
            workspace=this.workspace,
            dry_run=dry_run,
            kept=kept,
            any_workspace=any_workspace,
            reenter=reenter,
            adopt=adopt,
            lost=lost,
            traces_removed=traces_removed,
        )
    is_unattended = not (dry_run or adopt or lost or traces_removed or sys.stdout.isatty())
    if is_unattended and all(one["result"] == "left alone" for one in done["reaped"]):
        return Result(done.data, done.exit_status)
    return done
