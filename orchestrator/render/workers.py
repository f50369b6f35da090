"""Work for other cores, in forked processes. What fails there is done again here, and so raises."""

import multiprocessing
import os
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from multiprocessing.connection import Connection, wait
from typing import Any, TypeVar, cast

from sealrun.manifests.progress import ProgressEvent, Warned, listening

Value = TypeVar("Value")
# Fewer are done sooner than a process is started.
FEWEST_JOBS = 8
_MOST_WORKERS = 8


def _cores() -> int:
    # A fork would copy the locks that other threads hold. A daemon may have no children.
    may_fork = threading.active_count() == 1 and not multiprocessing.current_process().daemon
    return len(os.sched_getaffinity(0)) if may_fork else 1


def _leave_warnings_to_the_parent(event: ProgressEvent) -> None:
    if isinstance(event, Warned):
        raise SystemExit


class Workers:
    """Jobs of one name go to one process, which keeps what it learned from the last."""

    def __init__(self, *methods: Callable[..., object]) -> None:
        self._methods, self._links = methods, list[Connection]()
        self._processes: list[multiprocessing.process.BaseProcess] = []
        self._turns: dict[str, int] = {}

    def start(self, most: int) -> None:
        context, cores = multiprocessing.get_context("fork"), _cores()
        for _ in range(min(cores, most) if cores > 1 else 0):
            ours, theirs = context.Pipe()
            self._links.append(ours)
            # If it cannot start, its link is broken, as if it had died.
            with theirs, suppress(OSError):
                (process := context.Process(target=self._serve, args=(theirs,))).start()
                self._processes.append(process)

    def _serve(self, link: Connection) -> None:
        """The link breaks when the parent ends, however it ends."""
        for parents in self._links:
            parents.close()
        with suppress(BaseException), listening(_leave_warnings_to_the_parent):
            while True:
                method, jobs = link.recv()
                for name, arguments in jobs:
                    link.send((name, self._methods[method](*arguments)))

    def run(
        self, method: Callable[..., Value], jobs: Mapping[str, tuple[Any, ...]]
    ) -> Iterator[tuple[str, Value]]:
        """Hands them out at once. Gives each job's name and result, in any order."""
        if not self._links and len(jobs) >= FEWEST_JOBS:
            self.start(_MOST_WORKERS)
        turns = [self._turns.setdefault(name, len(self._turns)) for name in jobs]
        awaited = {}
        for number, link in enumerate(self._links):
            pairs = zip(jobs.items(), turns, strict=True)
            own = [job for job, turn in pairs if turn % len(self._links) == number]
            with suppress(OSError):
                link.send((self._methods.index(method), own))
                awaited[link] = len(own)
        return self._results(method, dict(jobs), awaited)

    @staticmethod
    def _results(
        method: Callable[..., Value], left: dict[str, Any], awaited: dict[Connection, int]
    ) -> Iterator[tuple[str, Value]]:
        while busy := [link for link, count in awaited.items() if count]:
            for link in cast(list[Connection], wait(busy)):
                try:
                    name, result = link.recv()
                except (EOFError, OSError):
                    awaited[link] = 0
                    continue
                awaited[link] -= 1
                del left[name]
                yield name, result
        for name, arguments in left.items():
            yield name, method(*arguments)

    def close(self) -> None:
        for link in self._links:
            link.close()
        for process in self._processes:
            process.join()


@contextmanager
def meanwhile(work: Callable[[], Value], *, is_long: bool) -> Iterator[Callable[[], Value]]:
    """Gives a function that waits for the result, once."""
    with closing(Workers(work)) as workers:
        workers.start(1 if is_long else 0)
        results = workers.run(work, {"": ()})
        yield lambda: next(results)[1]
