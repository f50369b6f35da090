"""`logs`: what an attempt's build and system printed. It reads only the controller's own files."""

import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from sealrun.manifests.errors import BadInput
from sealrun.manifests.evidence import steps
from sealrun.manifests.evidence.attempts import AttemptFolder
from sealrun.manifests.evidence.journal import Journal
from sealrun.manifests.workspace import Workspace
from sealrun.orchestrator.attempt.live import doing_of
from sealrun.runners.client.log_copy import BUILD_LOG, START_LOG
from sealrun.teardown.shred import LOG_FILE

_LOOK_EVERY_S = 0.3
_PAUSED = "Items are being timed, so the log stays on the node until the run ends."
_WITHHELD = "What it printed after its first sealed item may quote the items. --all shows it."


def attempt_of(workspace: Workspace, row: str, number: int | None) -> AttemptFolder:
    """Without a number, the row's last one."""
    folders = [folder for folder in workspace.attempts(row) if number in (None, folder.key[1])]
    if not folders:
        cause = f"{row} has no attempt {number}" if number else f"{row} has no attempt yet"
        raise BadInput(cause, hint="`sealrun attempts` lists them.")
    return workspace.read_ledger().in_opening_order(folders)[-1]


def _read(path: Path, offset: int = 0) -> bytes:
    with suppress(FileNotFoundError), path.open("rb") as file:
        file.seek(offset)
        return file.read()
    return b""


def output_of(
    folder: AttemptFolder, note: Callable[[str], None], *, follow: bool, everything: bool
) -> Iterator[bytes]:
    shown, paused = {BUILD_LOG: 0, START_LOG: 0}, False
    while True:
        is_running = not folder.receipt_file.exists() and folder.is_live()
        for name, offset in shown.items():
            new = _read(folder.private / name, offset)
            shown[name] += len(new)
            yield new
        if not paused and is_running and (doing := doing_of(folder)) and doing.stage == "stream":
            paused = True
            note(_PAUSED)
        if not (is_running and follow):
            break
        time.sleep(_LOOK_EVERY_S)
    if is_running:
        return
    if not folder.private.is_dir():
        note("Its private folder is not in this copy of the workspace.")
    rest = _read(folder.private / LOG_FILE).removeprefix(_read(folder.private / START_LOG))
    journal = Journal(folder.path)
    if everything or journal.config.pool_is_public or not journal.has(steps.STREAM):
        yield rest
    elif rest:
        note(_WITHHELD)
