"""The commands that work on a row."""

from pathlib import Path
from typing import Annotated

import typer

from sealrun._api import attempts, pools
from sealrun._api import rows as api
from sealrun._api.result import Result
from sealrun.cli import options as o
from sealrun.cli.terminal import Invocation
from sealrun.manifests.errors import BadInput


def new(
    this: Invocation,
    name: Annotated[str, o.argument("NAME", "The new row's name.")],
    like: Annotated[
        str | None, o.option("ROW", "The row to copy: a bundled one, or yours. Default: demo.")
    ] = None,
    model: Annotated[
        str | None, o.option("ORG/REPO", "A chat model on the Hub, for stock vLLM.")
    ] = None,
) -> Result:
    """Start a row as a copy of another, or from a model's name."""
    return api.new(name, workspace=this.workspace, like=like, model=model)


def schema(this: Invocation) -> Result:
    """Print the JSON Schema of row.toml, for editors."""
    this.as_json = True
    return api.schema(workspace=this.workspace)


def pin(
    this: Invocation,
    row: o.RowName,
    listing: Annotated[
        Path | None,
        typer.Option(
            "--from", metavar="FILE", help="The author's sha256sum listing or OpenSSF signature."
        ),
    ] = None,
    weights: Annotated[str | None, o.option("NAME", "Which of the row's weights it lists.")] = None,
    key: Annotated[Path | None, o.option("PUB", "Verify its signature with this key.")] = None,
    allow_unlisted: Annotated[
        bool, o.flag("--allow-unlisted", "Pin files that it does not list, too.")
    ] = False,
) -> Result:
    """Pin a row's weights and image by hash, in MODEL_MANIFEST.json."""
    return api.pin(
        row,
        workspace=this.workspace,
        listing=listing,
        weights=weights,
        key=key,
        allow_unlisted=allow_unlisted,
    )


def plan(
    this: Invocation,
    row: o.RowName,
    pool: o.PoolName = None,
    node: o.NodeName = None,
    sandbox: o.SandboxName = None,
    lease: o.Lease = None,
    budget: o.Budget = None,
    again: o.Again = None,
) -> Result:
    """Show what `measure` would rent, run and spend. Spends nothing."""
    return attempts.plan(
        row,
        workspace=this.workspace,
        pool=pool,
        node=node,
        sandbox=sandbox,
        lease=lease,
        budget_usd=budget,
        again=again,
    )


def amend(
    this: Invocation,
    why: o.Why,
    row: Annotated[str | None, o.argument("[ROW]", "A folder's name under rows/.")] = None,
    scorer: Annotated[
        str | None,
        o.option("NAME", "With --pool: score every row with this scorer.", o.FOR_QUESTIONS),
    ] = None,
    scorer_file: Annotated[
        list[Path] | None,
        o.option("FILE", "With --scorer: a file or folder that it reads.", o.FOR_QUESTIONS),
    ] = None,
    pool: Annotated[
        str | None, o.option("NAME", "The pool. Default: that of the row's last attempt.")
    ] = None,
) -> Result:
    """Record a change to a pre-registered row, or to a pool's scorer."""
    if scorer and pool and not row:
        return pools.amend_scorer(pool, scorer, scorer_file or (), why, workspace=this.workspace)
    if scorer or scorer_file or not row:
        hint = "Give a ROW, or else --pool NAME --scorer NAME, which holds for every row."
        raise BadInput("it is not clear what to amend", hint=hint)
    return api.amend(row, why, workspace=this.workspace, pool=pool)
