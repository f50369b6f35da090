"""The commands that work on a row."""

from pathlib import Path
from typing import Annotated, Any

import typer

from sealrun._api import attempts, pools
from sealrun._api import rows as api
from sealrun._api.result import Result
from sealrun.cli import options as o
from sealrun.cli.terminal import Invocation
from sealrun.manifests.errors import BadInput

_PACKAGE = "From a package"


def _its(metavar: str, text: str) -> Any:
    return o.option(metavar, text, _PACKAGE)


def new(
    this: Invocation,
    name: Annotated[str, o.argument("NAME", "The new row's name.")],
    like: Annotated[
        str | None, o.option("ROW", "The row to copy: a bundled one, or yours. Default: demo.")
    ] = None,
    model: Annotated[
        str | None, o.option("ORG/REPO", "A chat model on the Hub, for stock vLLM.")
    ] = None,
    package: Annotated[
        str | None, _its("SPEC", "A PyPI name, as in 'name[extra]==1.0', or a git address.")
    ] = None,
    serve: Annotated[str | None, _its("COMMAND", "The command that starts its server.")] = None,
    port: Annotated[int | None, _its("N", "Default: the command's, or the package's.")] = None,
    env: Annotated[list[str] | None, _its("NAME=VALUE", "A variable of the server's.")] = None,
    weights: Annotated[
        list[str] | None, _its("[NAME=]SOURCE", "ORG/REPO[@REVISION] on the Hub, or a folder.")
    ] = None,
    include: Annotated[list[str] | None, _its("PATTERN", "Only these files of weights.")] = None,
    also: Annotated[
        list[str] | None,
        typer.Option(
            "--with",
            metavar="SPEC",
            help="Another package that it needs.",
            rich_help_panel=_PACKAGE,
        ),
    ] = None,
    pool: Annotated[str | None, _its("NAME|FILE", "A pool, or its pool.json.")] = None,
    protocol: Annotated[
        str | None, _its("NAME", "chat or systemone. Default: the pool's, or the package's.")
    ] = None,
    served_as: Annotated[str | None, _its("NAME", "The `model` that requests name.")] = None,
    gpus: Annotated[int | None, _its("N", "How many GPUs it needs.")] = None,
    gpu_memory: Annotated[float | None, _its("GB", "The memory that each must have.")] = None,
    out: Annotated[
        Path | None, _its("DIR", "Write DIR/NAME. Default: rows/, or here without a workspace.")
    ] = None,
) -> Result:
    """Start a row from a package, from a model's name, or as a copy of another."""
    if sum(map(bool, (like, model, package))) > 1:
        raise BadInput("--like, --model and --package exclude each other", hint="Give one of them.")
    given: dict[str, Any] = {"port": port, "env": env, "weights": weights, "include": include}
    given |= {"also": also, "pool": pool, "protocol": protocol, "served_as": served_as}
    given |= {"gpus": gpus, "gpu_memory": gpu_memory}
    given = {key: value for key, value in given.items() if value is not None}
    if package and serve:
        return api.new_from_package(
            name, workspace=this.workspace, out=out, package=package, serve=serve, **given
        )
    if given or out or (package, serve) != (None, None):
        hint = 'Give both, as in: --package their-server --serve "their-server --port 8000"'
        raise BadInput("a row from a package needs --package and --serve", hint=hint)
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
