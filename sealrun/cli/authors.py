"""The commands for a submission's author, and the reply to one."""

from pathlib import Path
from typing import Annotated

from sealrun._api import authors as api
from sealrun._api.result import Result
from sealrun.cli import options as o
from sealrun.cli.terminal import Invocation

ReplyFile = Annotated[Path | None, o.option("FILE", "Write the message to the author there.")]


def check(
    this: Invocation,
    folder: Annotated[Path, o.argument("FOLDER", "The submission: a folder with a row.toml.")],
    pool: Annotated[Path, o.option("FILE", "The pool's published pool.json, or its folder.")],
    reply: ReplyFile = None,
    sandbox: o.SandboxName = None,
) -> Result:
    """Run every gate on a submission, on this machine. It needs no workspace and no keys."""
    with this.progress():
        return api.check(folder, pool=pool, sandbox=sandbox, reply=reply)


def reply(
    this: Invocation,
    row: Annotated[str, o.argument("ROW", "A folder's name under rows/, or an attempt's folder.")],
    attempt: Annotated[
        int | None, o.option("N", "The attempt's number. Default: the last.")
    ] = None,
) -> Result:
    """Print the message to an attempt's author, ready to paste. It holds no sealed item."""
    return api.reply(row, workspace=this.workspace, attempt=attempt)
