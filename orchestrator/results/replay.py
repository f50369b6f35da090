"""Running a pool's driver again on a run's recorded replies. Nothing is asked of any model."""

import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import dataclass

from sealrun.manifests.errors import BadEvidence, BadInput
from sealrun.manifests.io.digests import sha256
from sealrun.manifests.progress import StageStarted, current_listener
from sealrun.orchestrator.contracts.driver import Driver, Ending, queries_at_once
from sealrun.orchestrator.contracts.recording import Query, Recording, Served
from sealrun.orchestrator.results.runs import BaseRun

_NEVER_RECORDED = Served(None, b"this request was never recorded", is_answer=False)
# For so long no recorded reply is taken, before the program counts as waiting for the others.
_QUIET_S = 2.0


@dataclass(frozen=True, repr=False)
class Replayed:
    ending: Ending
    # Requests without a recorded reply, and recorded replies without a request.
    unrecorded: int
    unused: int


def replay(run: BaseRun, driver: Driver, *, to_the_end: bool = False) -> Replayed:
    """A request that was never recorded stops it. With `to_the_end`, that gets an error instead."""
    recorded, files, new = run.recorded(), _pinned_row_files(run), list[Future[Served]]()
    if not all(result.query for result in recorded):
        raise BadEvidence("has a reply to no request", place=run.folder.path)

    def ask(_: Query, reply: Future[Served]) -> None:
        new.append(reply)
        if not to_the_end:
            driver.stop()

    current_listener()(StageStarted("install"))
    driver.install()
    current_listener()(StageStarted("replay"))
    recording = Recording(recorded, ask)
    try:
        with _failing_when_quiet(recording, new if to_the_end else ()):
            ending = driver.run(recording, queries_at_once(run.pool), files)
    except (EOFError, TimeoutError, ConnectionError):
        hint = "Check the sandbox with `sealrun doctor`, and that there is memory to spare."
        raise BadInput("the harness did not start on this machine", hint=hint) from None
    return Replayed(ending, len(new), recording.unused)


@contextmanager
def _failing_when_quiet(recording: Recording, new: Sequence[Future[Served]]) -> Iterator[None]:
    """Not at once: a program that ends at its first error must come to the run's own first."""
    is_over = threading.Event()

    def watch() -> None:
        before = None
        while not is_over.wait(_QUIET_S) and recording.unused != before:
            before = recording.unused if new else None
        failed = 0
        while not is_over.wait(0.005):
            for reply in new[failed:]:
                reply.set_result(_NEVER_RECORDED)
                failed += 1

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield
    finally:
        is_over.set()


def _pinned_row_files(run: BaseRun) -> dict[str, bytes]:
    """They come with the replies, and so from whoever signed those."""
    if files := run.row_files():
        snapshots = run.manifest.snapshots
        pinned = {(f"{s.name}/{f.path}", f.sha256) for s in snapshots for f in s.files}
        if not pinned.issuperset((name, sha256(data)) for name, data in files.items()):
            cause = "has a file among its replies that is not one of the row's pinned files"
            raise BadEvidence(cause, place=run.folder.path)
    return files
