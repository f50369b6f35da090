"""When the system's own failures end a pass. The agent applies it, and so does the controller
where it asks the system itself.

A pass stops when the system dies, at a status that says it will not serve us, or after three
failures in a row. A refusal is no failure. Where a row is known to fail some items, it has a
control: a synthetic request that it answers. While it still does, failures in a row stop nothing.
"""

from __future__ import annotations

from collections.abc import Callable, Collection
from typing import Generic, TypeVar

from sealrun.runners.agent.parsing import BROKE_OFF, ParsedReply
from sealrun.runners.agent.timing.client import TIMEOUT, Exchange

STOP_STATUSES = (401, 402, 403, 429)
# Receipts have these words.
DIED, THREE_FAILURES = "the system died", "three failures in a row"
FAILURES_IN_A_ROW = 3
MOST_CONTROLS = 5

About = TypeVar("About")


def stopped_by_status(status: int | None) -> str:
    return f"the system answered with status {status}"


def has_answered(status: int | None, parsed: ParsedReply) -> bool:
    """Validly or not. A server whose engine has died may still begin a stream with a 200."""
    return parsed.ending == "cut-off" or (status == 200 and parsed.error not in BROKE_OFF)


def completes_a_row(failed: set[int], number: int) -> bool:
    """By the order of the requests, whatever the order in which they ended."""
    firsts = range(number - FAILURES_IN_A_ROW + 1, number + 1)
    return any(failed.issuperset(range(n, n + FAILURES_IN_A_ROW)) for n in firsts)


class StopRule(Generic[About]):
    def __init__(
        self,
        failed: Callable[[About, Exchange], bool],
        *,
        is_alive: Callable[[], bool] = lambda: True,
        answers_control: Callable[[], bool] | None = None,
        statuses: Collection[int] = STOP_STATUSES,
    ) -> None:
        self._failed, self._is_alive = failed, is_alive
        self._answers_control, self._statuses = answers_control, statuses
        self._since_success: list[tuple[About, Exchange]] = []

    def after(self, about: About, exchange: Exchange) -> str | None:
        """Why the pass ends with this exchange, if it does. `about` is handed on to `failed`."""
        if exchange.error and not self._is_alive():
            return DIED
        if exchange.status in self._statuses and self._failed(about, exchange):
            return stopped_by_status(exchange.status)
        control = self._answers_control
        # The next item must not wait behind one that is known to hang.
        if control and exchange.error == TIMEOUT:
            any(control() for _ in range(MOST_CONTROLS))
        # Parsing lengthens the pause between requests, so it waits until a streak could be whole.
        recent = self._since_success
        recent.append((about, exchange))
        if len(recent) < FAILURES_IN_A_ROW:
            return None
        for index in reversed(range(len(recent))):
            if not self._failed(*recent[index]):
                del recent[: index + 1]
                return None
        if control and control():
            recent.clear()
            return None
        return THREE_FAILURES
