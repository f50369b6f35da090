"""The commands for a submission's author, and the reply to one."""

from __future__ import annotations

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
    from sealrun.orchestrator.commands import check as command
    from sealrun.orchestrator.plan.request import RunRequest

    kind, place = RunRequest("").within(sandbox, None, None).sandbox, Path(folder).resolve()
    with replying(reply, place.name, place) as write:
        found = command.check(Path(folder), Path(pool), kind, stop=stop)
        error, receipt = found.error, found.receipt
        if error and not isinstance(error, StillNeeded):
            raise error
        write(found.reply)
    failed = [one for gate in receipt.gates for one in gate.failed] if receipt else []
    reason, hint = (receipt.reason, found.hint) if receipt else (str(error), error and error.mend)
    data = {
        "status": receipt.status if receipt else "not-checked",
        "checked": found.was_checked,
        "fault": receipt and receipt.fault,
        "reason": reason,
        "failed_checks": receipt.failed_checks if receipt else [],
        "refused_by": [one.model_dump() for one in failed],
        "teardown": receipt and receipt.teardown.status,
        "reply": found.reply,
    }
    data["mend"] = hint
    # A reply keeps quiet about the machine, but here that is the reader's own.
    notes = [*(f"{one.detail}. {one.mend}" for one in failed), receipt and reason, hint]
    notes = [] if found.was_checked else notes
    if receipt and receipt.teardown.status == "unconfirmed":
        notes.append(
            f"Remove by hand what is left of {receipt.rental.tag}: {receipt.teardown.detail}"
        )
    text = "\n".join(filter(None, [found.reply, *notes])).strip()
    return Result(data, found.exit_status, text=lambda: text)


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
