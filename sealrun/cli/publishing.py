"""The commands that turn receipts into a published row."""

from pathlib import Path
from typing import Annotated

from sealrun._api import pools
from sealrun._api import publishing as api
from sealrun._api.result import Result
from sealrun.cli import options as o
from sealrun.cli.terminal import Invocation
from sealrun.manifests.errors import BadInput


def score(
    this: Invocation, folder: o.AttemptDir, profile: o.ProfileFile = None, prices: o.Prices = None
) -> Result:
    """Work out a run's scores and cost, and sign them into the attempt."""
    return api.score(folder, workspace=this.workspace, profile=profile, prices=prices)


def report(
    this: Invocation,
    folder: Annotated[Path | None, o.argument("[DIR]", "An attempt. Default: the board.")] = None,
    out: Annotated[Path | None, o.option("DIR", "Default: under the workspace's reports/.")] = None,
    csv: Annotated[bool, o.flag("--csv", "Print the board as CSV.")] = False,
    profile: o.ProfileFile = None,
    prices: o.Prices = None,
) -> Result:
    """Write a run's report, or the board, as HTML, Markdown and JSON."""
    if csv and (folder or this.as_json):
        raise BadInput("--csv prints the board", hint="Leave out DIR and --json, or --csv.")
    this.as_csv = csv
    return api.report(folder, workspace=this.workspace, out=out, profile=profile, prices=prices)


def export(
    this: Invocation,
    folder: o.AttemptDir,
    out: Annotated[
        Path | None, o.option("DIR", "Default: the workspace's exports/ROW-NNN.")
    ] = None,
    profile: o.ProfileFile = None,
    prices: o.Prices = None,
) -> Result:
    """Write a public bundle of a report and its evidence. It holds no private file."""
    return api.export(folder, workspace=this.workspace, out=out, profile=profile, prices=prices)


def reveal(
    this: Invocation,
    pool: o.PoolFolder,
    out: Annotated[Path, o.option("DIR", "An empty folder, for the public.")],
    include_shared: Annotated[
        bool, o.flag("--include-shared", "Also reveal items that another sealed pool holds.")
    ] = False,
) -> Result:
    """Make a pool public, for good. Writes its items, its gold answers and every run's replies."""
    return pools.reveal(pool, out, workspace=this.workspace, include_shared=include_shared)


def rank(this: Invocation, folder: o.AttemptDir, why: o.Why) -> Result:
    """Rank this run in place of the row's first complete one. The board shows a signed note."""
    return api.rank(folder, why, workspace=this.workspace)


def prices(
    this: Invocation,
    freeze: Annotated[Path | None, o.option("FILE", "Make this the workspace's table.")] = None,
    dry_run: Annotated[bool, o.flag("--dry-run", "Only say what would change.")] = False,
) -> Result:
    """Print the price table, or freeze a new one. Freezing shows which rows' costs change."""
    if freeze:
        return api.freeze_prices(freeze, workspace=this.workspace, dry_run=dry_run)
    if dry_run:
        raise BadInput("--dry-run goes with --freeze", hint="Add --freeze FILE.")
    return api.prices(workspace=this.workspace)


def gap(
    this: Invocation,
    pool: o.PoolFolder,
    freeze: Annotated[bool, o.flag("--freeze", "Record it, and score the pool with it.")] = False,
) -> Result:
    """Work out G, the rows' median gap between open and sealed items."""
    return pools.gap(pool, workspace=this.workspace, freeze=freeze)
