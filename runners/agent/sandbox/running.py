"""A running sandbox as the agent sees it: a first process, a log, /out and a socket broker."""

from __future__ import annotations

import os
import re
import select
import signal
import socket
import subprocess
import threading
from collections.abc import Iterable
from contextlib import suppress

from sealrun.runners.agent import linux
from sealrun.runners.agent.common import SYSTEM_PATH, read_text
from sealrun.runners.agent.sandbox import out, session
from sealrun.runners.agent.sandbox.sockets import SocketBroker
from sealrun.runners.agent.timing.replies import wait_for
from sealrun.runners.agent.timing.unread import UnreadBytes
from sealrun.runners.agent.wire.node import Ending

LOG_BYTES = 2**22
# 1 rather than 0: the kernel ignores 0 when cores are piped to a crash handler, but not 1.
NO_CORE = 1
KILLED = 128 + signal.SIGKILL
# On loopback the kernel connects at once, unless the server's queue is full.
_CONNECT_S = 0.02
_LOOPBACKS = ((socket.AF_INET, "127.0.0.1"), (socket.AF_INET6, "::1"))
# The folder of a dead process stays empty, so one that took over its number is safe.
_GUARD_SCRIPT = 'trap "" HUP INT TERM; cd "/proc/$0" || exit; "$@"; [ -e stat ] && kill -KILL "$0"'


class RunningSandbox:
    def __init__(self) -> None:
        self.pid = 0
        self.broker: SocketBroker | None = None
        self.process: subprocess.Popen[bytes] | None = None
        self.groups: list[str] = []
        self.container: str | None = None
        self.guard: subprocess.Popen[bytes] | None = None
        self.tripwire: socket.socket | None = None
        self.queues: UnreadBytes | None = None
        self._log = bytearray()
        self._log_lock, self._log_end = threading.Lock(), 0
        self._log_reader: threading.Thread | None = None
        self._pidfd: int | None = None
        self._out: int | None = None
        self._earlier_oom_kills = oom_kills_on_node()
        self._earlier_faults = 0
        self._ending: Ending | None = None

    def keep_log(self, output: Iterable[bytes]) -> None:
        def read() -> None:
            with suppress(OSError, ValueError):
                for chunk in output:
                    with self._log_lock:
                        self._log += chunk
                        self._log_end += len(chunk)
                        del self._log[:-LOG_BYTES]

        self._log_reader = threading.Thread(target=read, daemon=True)
        self._log_reader.start()

    def log(self) -> bytes:
        return self.log_since(0)[1]

    def log_since(self, offset: int) -> tuple[int, bytes]:
        """How much it has printed in all, and what is still kept of that past `offset`."""
        if self._log_reader and not self.is_alive():
            self._log_reader.join(2)
        with self._log_lock:
            start = max(0, len(self._log) - (self._log_end - offset))
            return self._log_end, bytes(self._log[start:])

    def watch(self, pid: int) -> None:
        # A pidfd keeps meaning this process, even once its number is used again.
        with suppress(ProcessLookupError):
            self.pid, self._pidfd = pid, linux.pidfd_open(pid)

    def is_alive(self, wait_s: float = 0) -> bool:
        return self._pidfd is not None and not select.select([self._pidfd], [], [], wait_s)[0]

    def keep_out_open(self) -> None:
        """An open /out outlives the sandbox, so a system that dies still leaves its files."""
        with suppress(OSError):
            flags = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
            self._out = os.open(f"/proc/{self.pid}/root/out", flags)

    def note_set_up(self) -> None:
        assert self.process
        self._earlier_faults = faults_of_collected_children(self.process.pid)

    def ran_out_of_memory(self, status: int | None) -> bool:
        if (kills := oom_kills_in(self.groups)) is not None:
            return kills > 0
        return status == KILLED and oom_kills_on_node() > self._earlier_oom_kills

    def bubblewrap_ending(self) -> Ending:
        """bubblewrap is two processes, and the system can signal neither.

        The outer one ends at once when the system does, without collecting the inner one. So if it
        has collected that, then the inner one was killed.
        """
        assert self.process
        if self.is_alive():
            return Ending(None, self.ran_out_of_memory(None), killed_from_outside=False)
        if self._ending is None:
            with suppress(ChildProcessError):
                os.waitid(os.P_PID, self.process.pid, os.WEXITED | os.WNOWAIT)
            collected = faults_of_collected_children(self.process.pid) > self._earlier_faults
            code = self.process.wait()
            status = 128 - code if code < 0 else code
            for_memory = self.ran_out_of_memory(status)
            outside = code < 0 or (status == KILLED and collected and not for_memory)
            self._ending = Ending(status, for_memory, killed_from_outside=outside)
        return self._ending

    def was_disturbed(self) -> bool:
        """Whether it is dead, and its engine killed it or went down."""
        tripwire = self.tripwire
        return bool(tripwire and not self.is_alive() and wait_for(tripwire, select.POLLIN, 200))

    def unread(self, port: int, connection: socket.socket) -> int:
        if self.queues is None and self.broker:
            self.queues = UnreadBytes(self.broker, port)
        return self.queues(connection) if self.queues else 0

    def connect(self, port: int) -> socket.socket:
        if self.broker is None:
            raise ConnectionRefusedError
        for family, address in _LOOPBACKS:
            try:
                connection = self.broker.socket(family, socket.SOCK_STREAM)
            except OSError:
                continue
            try:
                connection.settimeout(_CONNECT_S)
                connection.connect((address, port))
                return connection
            except OSError as error:
                connection.close()
                if isinstance(error, TimeoutError):
                    raise
        raise ConnectionRefusedError

    def kill(self) -> None:
        """Killing the first process of a PID namespace kills all in it."""
        if self._pidfd is not None:
            with suppress(OSError):
                linux.pidfd_kill(self._pidfd)

    def stop(self) -> bool:
        """True once it is gone."""
        self.kill()
        if self.process:
            with suppress(subprocess.TimeoutExpired):
                self.process.wait(10)
            self.process.kill()
        if self.guard and self.guard.stdin:
            self.guard.stdin.close()
            with suppress(subprocess.TimeoutExpired):
                self.guard.wait(10)
        if self.broker:
            self.broker.close()
            self.broker = None
        return not self.is_alive(20)

    def out_archive(self, limit: int) -> memoryview:
        return memoryview(b"") if self._out is None else out.archive(self._out, limit)

    def forget(self) -> None:
        self._log[:] = bytes(len(self._log))
        for descriptor in (self._out, self._pidfd):
            if descriptor is not None:
                os.close(descriptor)
        for part in (self.tripwire, self.queues):
            if part:
                part.close()
        self._out = self._pidfd = self.tripwire = self.queues = None


def _oom_kills(path: str) -> int | None:
    found = re.search(r"^oom_kill (\d+)", read_text(path) or "", re.M)
    return int(found[1]) if found else None


def oom_kills_on_node() -> int:
    return _oom_kills("/proc/vmstat") or 0


def oom_kills_in(groups: list[str]) -> int | None:
    """None if none of these control groups counts them."""
    files = [f"{g}/{name}" for g in groups for name in ("memory.events", "memory.oom_control")]
    counts = [count for file in files if (count := _oom_kills(file)) is not None]
    return sum(counts) if counts else None


def faults_of_collected_children(pid: int) -> int:
    """It grows when the process collects a dead child, and can still be read in a zombie."""
    fields = (read_text(f"/proc/{pid}/stat") or "").rpartition(")")[2].split()
    return int(fields[8]) if fields else 0


def guarded(pid: int, until: list[str]) -> list[str]:
    """A command that kills the process as soon as the command `until` has ended.

    It is a shell, so that whatever kills the agent by name or as a Python process spares it.
    """
    return ["/bin/sh", "-c", _GUARD_SCRIPT, str(pid), *until]


def start_guard(pid: int) -> subprocess.Popen[bytes]:
    """Kills a container when the agent dies, which alone holds the guard's input open."""
    guard = subprocess.Popen(
        guarded(pid, ["cat"]),
        stdin=subprocess.PIPE,
        env={"PATH": SYSTEM_PATH},
        start_new_session=True,
    )
    session.move_to_own_scope(guard.pid)
    return guard
