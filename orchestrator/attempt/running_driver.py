"""A pool's driver, from before the rental: it replays what is recorded, and queues what is new."""

import shlex
import threading
import time
from collections.abc import Iterator
from concurrent.futures import Future, wait
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

from sealrun.manifests.errors import BadInput, SealrunError, looking_at_items
from sealrun.manifests.evidence.results import Party
from sealrun.manifests.io.files import MIB, read_bytes
from sealrun.manifests.progress import Listener, StageStarted
from sealrun.manifests.workspace import Workspace
from sealrun.orchestrator.attempt.lanes import Lane
from sealrun.orchestrator.contracts.driver import Driver, Ending, queries_at_once
from sealrun.orchestrator.contracts.recording import Query, Recording, Served
from sealrun.orchestrator.plan.plan import Plan
from sealrun.orchestrator.pools import driver_of, open_pool
from sealrun.orchestrator.results.runs import Run
from sealrun.orchestrator.weights import pinned_file
from sealrun.runners import stopping

# A program that was told of a failure takes a moment to end, and may ask for more meanwhile.
_TO_FAIL_S = 5
# They are held in memory and stored with the replies. The largest known tokenizers have half of it.
_MOST_ROW_BYTES = 64 * MIB


class DriverFailed(SealrunError):
    """The pool's own program ended without grades."""


class RunningDriver:
    def __init__(self, workspace: Workspace, plan: Plan) -> None:
        pool, before = plan.pool, plan.request.resumes
        read = partial(pool.sealed_file, key_file=workspace.pool_key)
        self._driver = driver_of(pool.record, open_pool(workspace, pool), read)
        self._at_once = queries_at_once(pool.record)
        # Or those that wait for the judge would take the system's places.
        self._at_once += plan.judge.at_once if plan.judge else 0
        earlier = before and Run.open(workspace, workspace.attempt(before.row, before.attempt).path)
        recorded = earlier.recorded() if earlier else []
        judged = [r.position for r in recorded if r.query and r.query.party == "judge"]
        self.lanes: dict[Party, Lane] = {
            "system": Lane(plan.first_position),
            "judge": Lane(max(judged, default=0) + 1),
        }
        self._replayed = earlier.folder.path if earlier else None
        self.recording = Recording(recorded, self._add)
        ended = before and before.stream and before.stream.driven and before.stream.driven.ended
        self._may_fail = ended == "failed" or not all(Served.of(r).is_answer for r in recorded)
        self._row_files = earlier.row_files() if earlier else {}
        # Those that no attempt of the run has stored yet.
        self.new_row_files = {} if self._row_files else _row_files(self._driver, plan)
        self.ending = Future[Ending]()

    def _add(self, query: Query, reply: Future[Served]) -> None:
        self.lanes[query.party].add(query, reply)

    def _run(self) -> None:
        try:
            files = self._row_files or self.new_row_files
            self.ending.set_result(self._driver.run(self.recording, self._at_once, files))
        except Exception as error:
            self.ending.set_exception(error)
        for lane in self.lanes.values():
            lane.end()

    def start(self, on_progress: Listener) -> None:
        on_progress(StageStarted("install"))
        self._driver.install()
        on_progress(StageStarted("replay" if self._replayed else "harness"))
        threading.Thread(target=self._run, daemon=True).start()

    def await_first_query(self) -> None:
        """The first that is not recorded. It may get its grades without one."""
        while not (self.ending.done() or any(lane.items for lane in self.lanes.values())):
            wait([self.ending], 0.02)
            stopping.check()
        if self._may_fail:
            self._await_end_of_replay()
        self.require_no_failure("the harness failed, and nothing was rented")

    def _await_end_of_replay(self) -> None:
        unused, since = self.recording.unused, time.monotonic()
        while time.monotonic() - since < _TO_FAIL_S and not wait([self.ending], 0.1).done:
            stopping.check()
            if (left := self.recording.unused) != unused:
                unused, since = left, time.monotonic()

    def require_no_failure(self, cause: str) -> None:
        """For as long as none of its queries has been released."""
        if self.ending.done() and (ending := self.ending.result()).grades is None:
            # What it says of a reply may quote an item.
            hint = see_the_log(self._replayed) if self._replayed else ending.problem
            raise DriverFailed(cause, hint=hint)

    def stop(self) -> None:
        self._driver.stop()
        wait([self.ending])


@contextmanager
def started_driver(
    workspace: Workspace, plan: Plan, on_progress: Listener, stop: threading.Event | None
) -> Iterator[RunningDriver]:
    with ExitStack() as running:
        with looking_at_items(), stopping.stopped_by(stop):
            driver = RunningDriver(workspace, plan)
            driver.start(on_progress)
            running.callback(driver.stop)
            driver.await_first_query()
        yield driver


def see_the_log(attempt: Path) -> str:
    return f"To see why: sealrun harness-log {shlex.quote(str(attempt))} --out DIR"


def _row_files(driver: Driver, plan: Plan) -> dict[str, bytes]:
    system = plan.system
    row, manifest = system.row, system.manifest
    sizes = {f"{one.name}/{f.path}": f.size for one in manifest.snapshots for f in one.files}
    names = driver.row_files(sorted(sizes, key=lambda name: name != row.tokenizer))
    if sum(sizes[name] for name in names) > _MOST_ROW_BYTES:
        raise BadInput(
            f"the harness needs these files, which may have {_MOST_ROW_BYTES // MIB} MiB in all",
            place=", ".join(names),
            hint="Pin the model's own tokenizer, without other data in its files.",
        )
    paths = {name: pinned_file(row, manifest, system.folder, name) for name in names}
    # The manifest's sizes are its author's word.
    return {name: read_bytes(path, most=sizes[name]) for name, path in paths.items()}
