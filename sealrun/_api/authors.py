"""The commands for a submission's author, and the reply to one."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from sealrun._api.arguments import AnyPath, find_workspace
from sealrun._api.result import Result, explains_os_errors
from sealrun.manifests.errors import SealrunError, StillNeeded
from sealrun.manifests.progress import warn


@contextmanager
def replying(file: AnyPath | None, name: str, hide: Path) -> Iterator[Callable[[str], None]]:
    """Gives the function that writes the reply. An error in the block gets its own reply."""
    from sealrun.orchestrator.render.reply import reply_to_error

    def write(text: str) -> None:
        try:
            if file is not None:
                Path(file).write_text(text, encoding="utf-8")
        except OSError as error:  # It must not cost an attempt its summary.
            warn(f"The reply could not be written to {file}: {error.strerror}")

    if file is not None:
        # A wrong path is refused while that is free, and no earlier reply is left standing.
        Path(file).parent.mkdir(parents=True, exist_ok=True)
        Path(file).write_bytes(b"")
    try:
        with explains_os_errors():
            yield write
    except (SealrunError, KeyboardInterrupt) as ending:
        error = ending if isinstance(ending, SealrunError) else SealrunError("interrupted")
        write(reply_to_error(name, error, hide=hide))
        raise


@explains_os_errors()
def check(
    folder: AnyPath,
    *,
    pool: AnyPath,
    sandbox: str | None = None,
    reply: AnyPath | None = None,
    stop: threading.Event | None = None,
) -> Result:
    """Run every gate on this machine, from a pool's pool.json. It needs no workspace."""
    from sealrun.manifests.inputs.row import ROW_FILE
    from sealrun.orchestrator.commands import check as command
    from sealrun.orchestrator.plan.request import RunRequest

    kind, place = RunRequest("").within(sandbox, None, None).sandbox, Path(os.path.abspath(folder))
    place = place.parent if place.name == ROW_FILE else place
    with replying(reply, place.name, place) as write:
        found = command.check(place, Path(pool), kind, stop=stop)
        error, receipt = found.error, found.receipt
        if error and not isinstance(error, StillNeeded):
            raise error
        write(found.reply)
    failed = [one for gate in receipt.gates for one in gate.failed] if receipt else []
    data: dict[str, object] = {
        "status": receipt.status if receipt else "not-checked",
        "checked": found.was_checked,
        "fault": receipt.fault if receipt else None,
        "reason": receipt.reason if receipt else str(error),
        "failed_checks": receipt.failed_checks if receipt else [],
        "refused_by": [one.model_dump() for one in failed],
        "teardown": receipt.teardown.status if receipt else None,
        "mend": found.hint,
        "reply": found.reply,
    }
    notes = [found.reply]
    if not found.was_checked:
        # A reply keeps quiet about the machine, but here that is the reader's own.
        notes += [f"{one.detail}. {one.mend}" for one in failed]
        notes += [receipt.reason if receipt else "", found.hint]
    if receipt and receipt.teardown.status == "unconfirmed":
        notes.append(f"Remove what is left of {receipt.rental.tag}: {receipt.teardown.detail}")
    return Result(data, found.exit_status, text=lambda: "\n".join(filter(None, notes)).strip())


@explains_os_errors()
def reply(row: AnyPath, *, workspace: AnyPath | None = None, attempt: int | None = None) -> Result:
    """The message to the author about a row's attempt, or about the attempt in this folder."""
    from sealrun.manifests.evidence.attempts import AttemptFolder
    from sealrun.orchestrator.commands.running import attempt_of
    from sealrun.orchestrator.render.reply import reply_to

    name, path = str(row), Path(row).resolve()
    if path.name.isdecimal() and AttemptFolder(path).pins.is_dir():
        name, attempt = AttemptFolder(path).key
        workspace = path.parents[2]
    found = find_workspace(workspace)
    folder = attempt_of(found, name, attempt)
    text = reply_to(found, folder)
    return Result({"row": name, "attempt": folder.key[1], "reply": text}, text=text.rstrip)
