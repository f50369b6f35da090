"""The commands that make and keep a workspace."""

from pathlib import Path
from typing import Annotated

import typer

import sealrun
from sealrun.cli import options as o
from sealrun.cli.terminal import session


def init(
    folder: Annotated[Path | None, typer.Argument(metavar="[DIR]", help="Default: here.")] = None,
    workspace: o.WorkspaceFolder = None,
    json: o.AsJson = False,
    verbose: o.Verbose = False,
) -> None:
    """Make a workspace, with keys and the demo row and pool. Safe to run again."""
    with session(workspace, json, verbose) as this:
        made = sealrun.init(folder or this.given_workspace or Path.cwd())
        this.show(
            made,
            f"The workspace is {made['workspace']}, and its signing key is {made['key_id']}.\n"
            "Back up keys/: pools cannot be opened without it. Next, in that folder: "
            "sealrun measure demo",
        )


def rekey(
    why: Annotated[str, typer.Option(metavar="TEXT", help="The reason. It is published.")],
    workspace: o.WorkspaceFolder = None,
    json: o.AsJson = False,
    verbose: o.Verbose = False,
) -> None:
    """Replace the signing key, on record, also if it is lost. Old receipts still verify."""
    with session(workspace, json, verbose) as this:
        from sealrun.orchestrator.commands.rekey import rekey

        done = rekey(this.workspace(), why)
        how = "endorsed it" if done.endorsement else "was not there to endorse it"
        this.finish(
            done.model_dump(),
            f"The signing key is now {done.key_id}. The old key {how}.\n"
            "Back up keys/signing.key, and publish keys/signing.pub again: it holds both.",
        )


COMMANDS = (init, rekey)
