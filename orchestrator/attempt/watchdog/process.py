"""The watchdog itself: a program of its own, which waits with only the standard library loaded.

Its argument is the rental's tag, its working directory the workspace, and its environment the
controller's, with the provider's credentials. Its input is a socket, on which the controller sends
two lines of JSON: the orders, and at the attempt's end the seconds to wait, or null if the rental
is confirmed gone. For each try it forks a child, which imports sealrun and runs one of `tasks`.
"""

import json
import os
import select
import signal
import sys
import time
from contextlib import suppress
from math import inf
from typing import Any

READY = b"ready\n"
# A `reap` that follows a kill at once does the work itself, in front of the user. And a controller
# that has just taken a kept node over gets the time to start a watchdog of its own.
GRACE_S = 5
FIRST_PAUSE_S = 15
_LONGEST_PAUSE_S = 60
# For the shred, before a machine that is already overdue is released under it.
_HEAD_START_S = 30
_GIVE_UP_AFTER_S = 24 * 3600
_TICK_S = 0.5


def _clock() -> float:
    """Like a bill, it runs on during a suspend, and no step of the wall clock changes it."""
    return time.clock_gettime(time.CLOCK_BOOTTIME)


def _start_time(pid: int) -> bytes | None:
    """What tells a process from a later one with its id. None once it has ended."""
    try:
        with open(f"/proc/{pid}/stat", "rb") as file:
            state, *fields = file.read().rpartition(b")")[2].split()
    except (FileNotFoundError, ProcessLookupError):
        return None
    return None if state == b"Z" else fields[18]


class _Task:
    """One of `tasks`, tried again and again. Its exit status is 0 if the rental is gone."""

    def __init__(self, name: str, orders: dict[str, Any]) -> None:
        self._name, self._orders, self._pause_s = name, orders, FIRST_PAUSE_S
        self.due = self.started_at = inf
        self.pid = 0

    def start_if_due(self, quiet_since: float) -> None:
        if self.pid or _clock() < self.due:
            return
        with suppress(OSError):  # Short of memory or processes. The next tick may not be.
            self.pid, self.started_at = os.fork(), _clock()
            if not self.pid:
                self._run(_clock() - quiet_since)

    def _run(self, quiet_s: float) -> None:
        gone = False
        try:
            sys.path[:] = self._orders["python_path"]
            from sealrun.orchestrator.attempt.watchdog.tasks import Tasks

            gone = getattr(Tasks(self._orders, quiet_s), self._name)()
        finally:
            os._exit(not gone)

    def result(self) -> bool | None:
        """Of a try that has just ended."""
        pid, status = os.waitpid(self.pid, os.WNOHANG) if self.pid else (0, 0)
        if not pid:
            return None
        self.pid, self.started_at, self.due = 0, inf, _clock() + self._pause_s if status else inf
        self._pause_s = min(2 * self._pause_s, _LONGEST_PAUSE_S)
        return status == 0


class _Watchdog:
    def __init__(self, orders: dict[str, Any]) -> None:
        self._controller, self._access_file = orders["controller"], orders["access_file"]
        self._controller_started = _start_time(self._controller)
        self._finish, self._release = _Task("finish", orders), _Task("release", orders)
        self._release.due = _clock() + orders["overdue_in_s"]
        self._told_to_end = False
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        signal.signal(signal.SIGHUP, lambda *_: None)
        signal.signal(signal.SIGTERM, self._on_sigterm)

    def _on_sigterm(self, *_: object) -> None:
        """The machine may be shutting down, so a kept node is released now, in one last try."""
        self._told_to_end = True

    def run(self) -> None:
        if (wait_s := self._await_controller()) is not None:
            self._see_it_gone(wait_s)

    def _await_controller(self) -> float | None:
        """Meanwhile, the machine of one that is suspended or hung past its lease is released."""
        while not select.select([0], [], [], _TICK_S)[0]:
            # A child that it forked would keep the socket open, so its end is not enough.
            if _start_time(self._controller) != self._controller_started:
                break
            self._release.result()
            self._release.start_if_due(_clock())
        with suppress(OSError, ValueError):
            if select.select([0], [], [], 0)[0]:
                wait_s: float | None = json.loads(os.read(0, 64))
                return wait_s
        return GRACE_S

    def _see_it_gone(self, wait_s: float) -> None:
        finish, release, left_at, had_access = self._finish, self._release, _clock(), True
        finish.due = left_at + wait_s
        # By the clock that stands still during a suspend, in which nothing can be tried.
        give_up_at = time.monotonic() + wait_s + _GIVE_UP_AFTER_S
        while time.monotonic() < give_up_at:
            gone = finish.result()
            if gone or (gone is False and self._told_to_end):
                return
            if had_access and not os.path.exists(self._access_file):
                # The node was released or taken over, or the workspace was cleaned.
                had_access, finish.due = False, min(finish.due, _clock() + GRACE_S)
            if self._told_to_end:
                finish.due = 0
            finish.start_if_due(left_at)
            release.result()
            # It may be stuck behind a lock that a suspended command holds.
            if _clock() > finish.started_at + _HEAD_START_S:
                release.start_if_due(left_at)
            select.select([], [], [], _TICK_S)
        for task in (finish, release):
            if task.pid:
                os.kill(task.pid, signal.SIGKILL)


def main() -> None:
    watchdog = _Watchdog(json.loads(sys.stdin.buffer.readline()))
    # No longer the controller's child: it need not be waited for, nor dies with a process tree.
    if os.fork():
        os._exit(0)
    with suppress(OSError):
        os.write(0, READY)
    watchdog.run()


if __name__ == "__main__":
    main()
