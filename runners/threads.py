"""Running slow jobs side by side, without holding up a Ctrl-C."""

import queue
import threading
from collections.abc import Callable, Sequence


def run_parallel(
    jobs: Sequence[Callable[[], object]],
    *,
    workers: int = 8,
    meanwhile: Callable[[], None] = lambda: None,
) -> None:
    """Raises the first failure at once. Unlike an executor's, these threads are never awaited."""
    waiting = list(reversed(jobs))
    outcomes: queue.SimpleQueue[Exception | None] = queue.SimpleQueue()

    def work() -> None:
        while True:
            try:
                job = waiting.pop()
            except IndexError:
                return
            try:
                job()
                outcomes.put(None)
            except Exception as error:
                outcomes.put(error)

    for _ in range(min(workers, len(jobs))):
        threading.Thread(target=work, daemon=True).start()
    try:
        left = len(jobs)
        while left:
            try:
                failure = outcomes.get(timeout=0.5)
            except queue.Empty:
                meanwhile()
                continue
            if failure:
                raise failure
            left -= 1
    finally:
        waiting.clear()
