"""The commands that take a stranger's submission in."""

from pathlib import Path
from typing import Annotated

from sealrun._api import intake as api
from sealrun._api.result import Result
from sealrun.cli import options as o
from sealrun.cli.authors import ReplyFile
from sealrun.cli.terminal import Invocation


def accept(
    this: Invocation,
    folder: Annotated[Path, o.argument("FOLDER", "The submission: a row.toml and its files.")],
    pool: Annotated[
        str | None, o.option("NAME", "Default: that under [intake], the row's, or the newest.")
    ] = None,
    by: Annotated[str | None, o.option("ACCOUNT", "Who sent it.")] = None,
    url: Annotated[str | None, o.option("ADDRESS", "Where it was submitted.")] = None,
    grant: Annotated[
        list[str] | None, o.option("KEY", "Allow what a refusal named. It is published.")
    ] = None,
    dry_run: Annotated[bool, o.flag("--dry-run", "Only say what would happen.")] = False,
    reply: ReplyFile = None,
) -> Result:
    """Make a stranger's submission a row, or say what it asks for."""
    result = api.accept(
        folder,
        workspace=this.workspace,
        pool=pool,
        by=by,
        url=url,
        grants=grant or (),
        dry_run=dry_run,
        reply=reply,
    )
    if result or this.as_json:
        return result
    this.note(result.text())  # A refusal is an error like any other.
    return Result(result.data, result.exit_status)
