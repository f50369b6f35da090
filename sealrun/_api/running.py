"""The commands that watch or stop a running attempt."""

from __future__ import annotations

import codecs
from collections.abc import Callable
from typing import TYPE_CHECKING

from sealrun._api.arguments import AnyPath, find_workspace
from sealrun._api.result import Result
from sealrun.manifests.io.terminal_text import amount, table

if TYPE_CHECKING:
    from sealrun.orchestrator.commands.running import ActiveAttempt


def status(*, workspace: AnyPath | None) -> Result:
    from sealrun.orchestrator.commands.queue import queue_of
    from sealrun.orchestrator.commands.running import status

    ours = find_workspace(workspace)
    (found, unreadable), queue = status(ours), queue_of(ours)
    heads = ["row", "attempt", "mode", "state", "node", "stage", "progress", "minutes", "USD"]
    shown = table([[*heads, "until", "waiting for"], *map(_status_cells, found)])
    lines = [shown if found else "Nothing is running, and no node is kept."]
    lines += [f"Unreadable: {problem}" for problem in unreadable]
    if queue:
        cells = ([one.row, one.by or "", one.pool or "", one.state, one.reason] for one in queue)
        lines += ["", table([["queue", "by", "pool", "state", "reason"], *cells])]
    data = {"attempts": [one.model_dump(mode="json") for one in found], "unreadable": unreadable}
    return Result(data | {"queue": [one.data() for one in queue]}, text=lambda: "\n".join(lines))


def _status_cells(one: ActiveAttempt) -> list[object]:
    count = amount(one.done or 0, one.total, one.unit) if one.total and one.unit else ""
    awaited = "`sealrun reap`" if one.state in ("dead", "unconfirmed") else one.waiting_for
    where = [one.row, one.attempt, one.mode, one.state, one.node, one.stage, count]
    return [*where, f"{one.minutes:.1f}", f"{one.usd:.2f}", f"{one.until:%H:%M} UTC", awaited]


def stop(row: str, *, workspace: AnyPath | None) -> Result:
    from sealrun.orchestrator.commands.running import stop

    ended = [
        {"row": row, "attempt": r.attempt, "status": r.status, "teardown": r.teardown.status}
        for r in stop(find_workspace(workspace), row)
    ]
    words = "Attempt {attempt} of {row} has ended: {status}; teardown {teardown}."
    status = 5 if any(one["teardown"] == "unconfirmed" for one in ended) else 0
    return Result({"stopped": ended}, status, text=lambda: "\n".join(map(words.format_map, ended)))


def logs(
    row: str,
    *,
    workspace: AnyPath | None,
    attempt: int | None,
    follow: bool,
    everything: bool,
    note: Callable[[str], None],
    write: Callable[[str], None] | None,
) -> Result:
    """With `write`, the log goes there as it comes, and not into the result."""
    from sealrun.orchestrator.commands.running import attempt_of, output_of

    folder, kept = attempt_of(find_workspace(workspace), row, attempt), list[str]()
    chunks = output_of(folder, note, follow=follow, everything=everything)
    for text in codecs.iterdecode(chunks, "utf-8", errors="replace"):
        (write or kept.append)(text)
    return Result({"row": row, "attempt": folder.key[1], "log": "".join(kept)})
