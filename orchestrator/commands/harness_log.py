"""`sealrun harness-log`: handing a driver's private log to the operator."""

import io
import tarfile
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath

from sealrun.manifests.errors import BadInput
from sealrun.manifests.inputs.age import decrypt
from sealrun.manifests.io.files import write_file, writing_to
from sealrun.manifests.workspace import Workspace
from sealrun.orchestrator.contracts.driver import PROBLEM_FILE
from sealrun.orchestrator.pools import driver_of
from sealrun.orchestrator.results.replay import replay
from sealrun.orchestrator.results.runs import Run


@dataclass(frozen=True, repr=False)
class HandedLog:
    folder: Path
    files: list[str]
    # Why the run has no grades. It may quote an item.
    problem: str | None
    is_replayed: bool
    # Requests of the replay that got an error, since the run had not come to them.
    unrecorded: int
    # Commands that each open it.
    viewers: list[str]


def hand_over_log(workspace: Workspace, path: Path, out: Path) -> HandedLog:
    run, out = Run.open(workspace, path), out.resolve()
    _require_a_log(run)
    _require_free(workspace, out)
    read = partial(run.sealed_pool.sealed_file, key_file=workspace.pool_key)
    driver = driver_of(run.pool, run.items, read)
    log, unrecorded = _stored(run), 0
    is_replayed = log is None
    if log is None:
        replayed = replay(run, driver, to_the_end=True)
        log, unrecorded = replayed.ending.log, replayed.unrecorded
    with writing_to(out):
        out.mkdir(mode=0o700, parents=True, exist_ok=True)
        out.chmod(0o700)
    write_file(out / ".gitignore", b"*\n")
    files = dict(_plain_files(log))
    for name, data in files.items():
        write_file(out / name, data, mode=0o600)
    problem = files.get(PROBLEM_FILE, b"").decode(errors="replace") or None
    return HandedLog(out, sorted(files), problem, is_replayed, unrecorded, driver.viewers(out))


def _require_a_log(run: Run) -> None:
    if not (run.receipt.driven and run.streams):
        why = (
            "it ended before the harness's first request"
            if run.receipt.driven
            else "its pool has none"
        )
        hint = f"`sealrun logs {run.receipt.row}` shows what the system printed."
        raise BadInput(f"has no harness's log: {why}", place=run.folder.path, hint=hint)


def _require_free(workspace: Workspace, out: Path) -> None:
    is_taken = out.exists() and (not out.is_dir() or any(out.iterdir()))
    if is_taken or out.is_relative_to(workspace.runs):
        cause = "is not a new or empty folder outside runs/"
        raise BadInput(cause, place=out, hint="Give another folder with --out.")


def _stored(run: Run) -> bytes | None:
    """A program that was stopped has written none."""
    stream, path = run.receipt.stream, run.folder.driver_log
    is_signed = path.relative_to(run.folder.path).as_posix() in run.receipt.private
    if not (stream and stream.driven and stream.driven.ended and is_signed and path.is_file()):
        return None
    with path.open("rb") as encrypted:
        return decrypt(encrypted, run.workspace.pool_key)


def _plain_files(log: bytes) -> Iterator[tuple[str, bytes]]:
    """It was made beside a model's text. So no link, no hidden file and no way out is taken."""
    with suppress(tarfile.TarError), tarfile.open(fileobj=io.BytesIO(log), mode="r:") as archive:
        # Of two with one name, the last is ours.
        members = {PurePosixPath(one.name): one for one in archive if one.isfile()}
        folders = {parent for path in members for parent in path.parents}
        for path, member in members.items():
            is_plain = all(_is_plain(part) for part in path.parts) and len(path.parts) <= 8
            if is_plain and path not in folders and not member.issparse():
                file = archive.extractfile(member)
                yield str(path), file.read() if file else b""


def _is_plain(name: str) -> bool:
    return name.isprintable() and name[0] not in "./" and len(name.encode()) <= 200
