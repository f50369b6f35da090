"""The commands that turn receipts into a published row."""

from pathlib import Path
from typing import Annotated

import typer

from sealrun._api import pools
from sealrun._api import publishing as api
from sealrun._api.result import Result
from sealrun.cli import options as o
from sealrun.cli.terminal import Session
from sealrun.manifests.errors import BadInput


def score(
    this: Session, folder: o.AttemptDir, profile: o.ProfileFile = None, prices: o.Prices = None
) -> Result:
    """Work out a run's scores and cost, and sign them into the attempt."""
    return api.score(folder, workspace=this.workspace, profile=profile, prices=prices)


def report(
    this: Session,
    folder: Annotated[
        Path | None, typer.Argument(metavar="[DIR]", help="An attempt. Default: the board.")
    ] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Default: under the workspace's reports/.")
    ] = None,
    csv: Annotated[bool, typer.Option("--csv", help="Print the board as CSV.")] = False,
    profile: o.ProfileFile = None,
    prices: o.Prices = None,
) -> Result:
    """Write a row's disclosure, or the board, as HTML, Markdown and JSON."""
    if csv and (folder or this.as_json):
        raise BadInput("--csv prints the board", hint="Leave out DIR and --json, or --csv.")
    this.as_csv = csv
    return api.report(folder, workspace=this.workspace, out=out, profile=profile, prices=prices)


def export(
    this: Session,
    folder: o.AttemptDir,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Default: the workspace's exports/ROW-NNN.")
    ] = None,
    profile: o.ProfileFile = None,
    prices: o.Prices = None,
) -> Result:
    """Write a bundle for the public: the report and its evidence, with no private file."""
    return api.export(folder, workspace=this.workspace, out=out, profile=profile, prices=prices)


def reveal(
    this: Session,
    pool: Annotated[str, typer.Argument(metavar="POOL", help="A folder's name under pools/.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="An empty folder, for the public.")],
    include_shared: Annotated[
        bool, typer.Option("--include-shared", help="Even items that a live pool also holds.")
    ] = False,
) -> Result:
    """Retire a pool for good, and write its items, its gold and every run's replies."""
    return pools.reveal(pool, out, workspace=this.workspace, include_shared=include_shared)


def rank(
    this: Session,
    folder: o.AttemptDir,
    why: Annotated[str, typer.Option(metavar="TEXT", help="The reason. It is published.")],
) -> Result:
    """Sign a note that the board ranks this run, and not the row's first complete one."""
    return api.rank(folder, why, workspace=this.workspace)


def prices(
    this: Session,
    freeze: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Make this the workspace's table.")
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what would change.")] = False,
) -> Result:
    """Print the price table as TOML, or freeze a new one and show whose cost changes."""
    if freeze:
        return api.freeze_prices(freeze, workspace=this.workspace, dry_run=dry_run)
    if dry_run:
        raise BadInput("--dry-run goes with --freeze", hint="Add --freeze FILE.")
    return api.prices(workspace=this.workspace)


def gap(
    this: Session,
    pool: Annotated[str, typer.Argument(metavar="POOL", help="A folder's name under pools/.")],
    freeze: Annotated[
        bool, typer.Option("--freeze", help="Score the pool under it, on record.")
    ] = False,
) -> Result:
    """Work out G: the field's median gap between the open and the sealed split."""
    return pools.gap(pool, workspace=this.workspace, freeze=freeze)


COMMANDS = (score, report, export, reveal, rank, prices, gap)
