"""One run of a harness in its sandbox: no network, no keys, no workspace, and a home in memory."""

import io
import json
import os
import resource
import socket
import tarfile
import threading
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path

from pydantic import TypeAdapter

from sealrun.manifests.io.digests import sha256
from sealrun.manifests.sandboxed_python import sandboxed_python
from sealrun.orchestrator.contracts.recording import Recording
from sealrun.tasks.harness import inside
from sealrun.tasks.harness.inside import messages
from sealrun.tasks.harness.inside.messages import Job, Report
from sealrun.tasks.harness.relay import relay
from sealrun.tasks.harness.sample_sandboxes import sample_sandboxes

_SCRIPT = "import sys; sys.path.insert(0, '/sealrun'); import inside.main; inside.main.main()"
_SCRATCH = (messages.FOLDER, messages.HOME, messages.LOGS, "/tmp", "/dev/shm")
# Threads count, and a harness may have one for each open request.
_MOST_PROCESSES, _MOST_FILES = 8192, 65536
PRINTED_FILE = "printed.txt"


@dataclass(frozen=True, repr=False)
class Outcome:
    """Without a report, `cause` says why. All of it may quote items."""

    report: Report | None
    cause: str
    hint: str
    printed: str
    # A tar file.
    log: bytes


class HarnessProcess:
    def __init__(self, packages: Path, folder_tar: bytes) -> None:
        self._packages, self._folder_tar = packages, folder_tar
        self._stop = threading.Event()

    def stop(self) -> None:
        self._stop.set()

    def run(self, job: Job, recording: Recording, row_files: Mapping[str, bytes]) -> Outcome:
        """The sandbox ends with the thread that calls this."""
        files: dict[str, bytes | Path | None] = {
            messages.PACKAGES: self._packages,
            "/sealrun/inside": Path(inside.__file__).parent,
            messages.FOLDER_TAR: self._folder_tar,
            **{f"{messages.ROW_FILES}/{name}": data for name, data in row_files.items()},
        }
        # The pool pins this hash, and does not publish it.
        job = replace(job, salt=sha256(self._folder_tar))
        _allow_open_files()
        with ExitStack() as held:
            with sandboxed_python(
                _SCRIPT, files, folder="/", scratch=_SCRATCH, processes=_MOST_PROCESSES
            ) as python:
                port, asking, replies, *others = python.files_for(asdict(job), 6)
                held.callback(os.close, replies)
                written = [held.enter_context(open(descriptor, "rb")) for descriptor in others]
                with (
                    socket.socket(fileno=port) as listener,
                    socket.socket(fileno=asking) as requests,
                    sample_sandboxes(requests, self._packages),
                    relay(listener, recording, partial(_tell_the_guard, replies)),
                ):
                    python.wait(self._stop)
            printed, outcome, log = (_whole(file) for file in written)
        try:
            said = json.loads(outcome)
        except ValueError:
            said, log = {"cause": "it ended before it had a result, as when memory runs out"}, b""
        report = TypeAdapter(Report).validate_python(said["report"]) if "report" in said else None
        text, log = printed.decode(errors="replace"), with_file(log, PRINTED_FILE, printed)
        return Outcome(report, said.get("cause", ""), said.get("hint", ""), text, log)


def _allow_open_files() -> None:
    """Each open request takes one here, and one in the harness, which inherits the limit."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, _MOST_FILES)), hard))


def _tell_the_guard(replies: int, body: bytes) -> None:
    os.writev(replies, [body, b"\0"])


def _whole(file: io.BufferedReader) -> bytes:
    file.seek(0, os.SEEK_SET)
    return file.read()


def with_file(log: bytes, name: str, data: bytes) -> bytes:
    entry, both = tarfile.TarInfo(name), io.BytesIO(log)
    entry.size = len(data)
    with tarfile.open(fileobj=both, mode="a" if log else "w") as archive:
        archive.addfile(entry, io.BytesIO(data))
    return both.getvalue()
