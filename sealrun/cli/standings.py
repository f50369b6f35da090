"""The commands that change who ranks with whom."""

from typing import Annotated

from sealrun._api import standings as api
from sealrun._api.result import Result
from sealrun.cli import options as o
from sealrun.cli.terminal import Invocation
from sealrun.manifests.errors import BadInput


def equate(
    this: Invocation,
    pool: o.PoolFolder,
    to: Annotated[str | None, o.option("POOL", "The pool whose scale it is to take.")] = None,
    freeze: Annotated[bool, o.flag("--freeze", "Record it, and rank the two as one.")] = False,
    undo: Annotated[bool, o.flag("--undo", "Let the pool rank apart again.")] = False,
    profile: o.ProfileFile = None,
) -> Result:
    """Put a fresh draw on another pool's scale, by the systems that ran on both."""
    if undo and not (to or freeze or profile):
        return api.undo_equating(pool, workspace=this.workspace)
    if undo or to is None:
        raise BadInput(
            "needs either --to POOL, or --undo alone", hint="See `sealrun equate --help`."
        )
    return api.equate(pool, to=to, workspace=this.workspace, freeze=freeze, profile=profile)


def withdraw(
    this: Invocation,
    row: o.RowName,
    why: o.Why,
    superseded_by: Annotated[str | None, o.option("ROW", "The row that takes its place.")] = None,
    undo: Annotated[bool, o.flag("--undo", "Put the row back.")] = False,
) -> Result:
    """Take a row out of every ranking, by a signed note. Its evidence stays."""
    return api.withdraw(
        row, why=why, superseded_by=superseded_by, undo=undo, workspace=this.workspace
    )
