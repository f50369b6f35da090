"""Forked processes, which keep what they learned from one job for the next of the same name."""

import multiprocessing
import os
import threading
import zlib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from multiprocessing.connection import Connection, wait
from typing import Any, cast

from sealrun.manifests.progress import ignore, listening

# Fewer are done sooner than a process is started.
_FEWEST_JOBS, _MOST_WORKERS = 8, 8


class Workers:
    """They call methods of their copy of an object. What fails there is done again here."""

    def __init__(self, doer: object) -> None:
        self._doer, self._links = doer, list[Connection]()
        self._processes: list[multiprocessing.process.BaseProcess] = []

    def _start(self) -> None:
        # A fork would copy the locks that other threads hold.
        cores = len(os.sched_getaffinity(0)) if threading.active_count() == 1 else 1
        context = multiprocessing.get_context("fork")
        for _ in range(min(cores, _MOST_WORKERS) if cores > 1 else 0):
            ours, theirs = context.Pipe()
            self._links.append(ours)
            (process := context.Process(target=self._serve, args=(theirs,))).start()
            self._processes.append(process)
            theirs.close()

    def _serve(self, link: Connection) -> None:
        """The link breaks when the parent ends, however it ends."""
        for parents in self._links:
            parents.close()
        with suppress(BaseException), listening(ignore):
            while True:
                method, jobs = link.recv()
                for name, arguments in jobs:
                    link.send((name, getattr(self._doer, method)(name, *arguments)))

    def run(self, method: str, jobs: Mapping[str, tuple[Any, ...]]) -> Iterator[tuple[str, Any]]:
        """Each job's name and result, in any order."""
        if not self._links and len(jobs) >= _FEWEST_JOBS:
            self._start()
        left, awaited = dict(jobs), {}
        for number, link in enumerate(self._links):
            own = [
                job
                for job in jobs.items()
                if zlib.crc32(job[0].encode()) % len(self._links) == number
            ]
            with suppress(OSError):
                link.send((method, own))
                awaited[link] = len(own)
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
            yield name, getattr(self._doer, method)(name, *arguments)

    def close(self) -> None:
        for link in self._links:
            link.close()
        for process in self._processes:
            process.join()
