"""The commands that take a stranger's submission in."""

from __future__ import annotations

import os
from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

from sealrun._api.arguments import AnyPath, find_workspace
from sealrun._api.authors import replying
from sealrun._api.result import Result, explains_os_errors

if TYPE_CHECKING:
    from sealrun.orchestrator.commands.accept import Accepted


@explains_os_errors()
def accept(
    folder: AnyPath,
    *,
    workspace: AnyPath | None = None,
    pool: str | None = None,
    by: str | None = None,
    url: str | None = None,
    grants: Iterable[str] = (),
    dry_run: bool = False,
    reply: AnyPath | None = None,
) -> Result:
    """Make a stranger's submission the row of the folder's name.

    If it asks for what it may not have, the exit status is 2 and `asks` lists all of that.
    """
    from sealrun.orchestrator.commands import accept as intake

    place, row = Path(folder), Path(os.path.abspath(folder)).name
    grants = [grants] if isinstance(grants, str) else grants
    with replying(reply, row, place) as write:
        found = find_workspace(workspace)
        try:
            done = intake.accept(
                found, place, pool=pool, by=by, url=url, grants=grants, dry_run=dry_run
            )
        except intake.NotAllowed as error:
            write(intake.reply_to(error, place))
            data = {
                "row": row,
                "outcome": "refused",
                "asks": error.data(),
                "command": error.command,
            }
            details = {"place": error.place, "cause": error.cause, "mend": error.mend}
            text = f"Error: {error}\n{error.mend}"
            return Result(data | {"error": details}, error.exit_status, text=lambda: text)
        write(intake.reply_to(done, place))
    return Result(asdict(done) | {"path": str(found.rows / row)}, text=lambda: _text(done))


def _text(done: Accepted) -> str:
    if done.outcome == "unchanged":
        return f"rows/{done.row} was accepted from these very files, for the pool {done.pool}."
    verb = "Would accept" if done.dry_run else "Accepted"
    again = ", in place of the earlier submission," if done.outcome == "replaced" else ""
    lines = [f"{verb} rows/{done.row}{again} for the pool {done.pool}: {done.why_this_pool}."]
    lines += [f"Granted: {', '.join(done.granted)}"] if done.granted else []
    lines += [f"Left out: {', '.join(done.left_out)}"] if done.left_out else []
    for key, value in done.changed.items():
        lines.append(f"Took out {key}" if value is None else f"Set {key} to {value}")
        if key == "author_code":
            lines[-1] += " = false. If you have checked that claim, add --grant author_code."
    return "\n".join(lines)
