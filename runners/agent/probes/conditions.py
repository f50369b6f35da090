"""The conditions of a timing. Counters are read before and after it. Only a GPU is watched."""

from __future__ import annotations

import os
import socket
import subprocess
import sys
import threading
from contextlib import closing, suppress
from dataclasses import replace

from sealrun.runners.agent.common import read_text
from sealrun.runners.agent.probes import processes
from sealrun.runners.agent.probes.gpus import gpu_throttling, gpus, gpus_of
from sealrun.runners.agent.sandbox.running import RunningSandbox
from sealrun.runners.agent.timing.client import Client
from sealrun.runners.agent.wire.node import GPU_SLACK_MIB, Gpu
from sealrun.runners.agent.wire.passes import ConditionsReading, CpuSeconds, PassAccount

_FLOOR_REQUESTS = 300
# Seldom, since each look takes a little from the timer and from the driver.
_GPU_EVERY_S = 5.0
_MOST_GPU_CHANGES = 100
_INSTANT_SERVER = """\
import os
while os.read(0, 65536): os.write(0, b"HTTP/1.1 200 OK\\r\\nContent-Length: 2\\r\\n\\r\\n{}")
"""


def _timer_floor_ns() -> int | None:
    """The median that the timer gives, on this node, to a process that answers at once."""
    with suppress(OSError), socket.create_server(("127.0.0.1", 0)) as listener:
        ours = socket.create_connection(listener.getsockname())
        with listener.accept()[0] as theirs:
            command = [sys.executable, "-I", "-S", "-c", _INSTANT_SERVER]
            server = subprocess.Popen(command, stdin=theirs.fileno())
        with server, ours, closing(Client(lambda: ours, 0, "", watch_for_close=False)) as client:
            exchanges = [client.request("POST", "/", b"{}", 5) for _ in range(_FLOOR_REQUESTS)]
        spans = sorted(e.span_ns or 0 for e in exchanges if e.status)
        return spans[len(spans) // 2] if spans else None
    return None


def _ticks_of(pid: int) -> int:
    """Its own, and those of the children that it has waited for."""
    fields = (read_text(f"/proc/{pid}/stat") or "").rpartition(")")[2].split()
    return sum(map(int, fields[11:15]))


def _reading(sandbox_pid: int, uuids: list[str]) -> ConditionsReading:
    throttled = gpu_throttling(uuids) if uuids else {}
    cards = gpus_of(sandbox_pid, uuids) if uuids else []
    fields = (read_text("/proc/stat") or "").partition("\n")[0].split()[1:9]
    user, nice, system, idle, wait, irq, softirq, steal = map(int, fields or ["0"] * 8)
    ticks = {
        "all": user + nice + system + idle + wait + irq + softirq + steal,
        "busy": user + nice + system + irq + softirq,
        "steal": steal,
        "ours": sum(map(_ticks_of, [os.getpid(), *processes.family_of(sandbox_pid)])),
    }
    cpu = {name: count / os.sysconf("SC_CLK_TCK") for name, count in ticks.items()}
    return ConditionsReading(CpuSeconds(**cpu), os.getloadavg()[0], throttled, cards)


def _is_news(card: Gpu, earlier: list[Gpu]) -> bool:
    same = [one for one in earlier if one.uuid == card.uuid]
    known = {user.pid for one in same for user in one.users or []}
    peak = max((one.used_mib for one in same if one.used_mib is not None), default=None)
    grown = card.used_mib is not None and peak is not None and card.used_mib > peak + GPU_SLACK_MIB
    return grown or any(user.pid not in known for user in card.users or [])


class ConditionsWatch:
    def __init__(self, sandbox: RunningSandbox, uuids: list[str]) -> None:
        self._sandbox, self._uuids = sandbox, uuids
        self._floor_ns = _timer_floor_ns()
        self._before = _reading(sandbox.pid, uuids)
        self._changes: list[list[Gpu]] = []
        self._ended = threading.Event()
        if uuids:
            threading.Thread(target=self._watch_gpus, daemon=True).start()

    def _watch_gpus(self) -> None:
        """A process that comes and goes within the pass leaves nothing in any counter."""
        while not self._ended.wait(_GPU_EVERY_S) and len(self._changes) < _MOST_GPU_CHANGES:
            if not os.path.exists(f"/proc/{self._sandbox.pid}"):
                return
            earlier = [card for cards in (self._before.gpus, *self._changes) for card in cards]
            if any(_is_news(card, earlier) for card in gpus() if card.uuid in self._uuids):
                self._changes.append(gpus_of(self._sandbox.pid, self._uuids))

    def add_to(self, account: PassAccount) -> PassAccount:
        self._ended.set()
        after = _reading(self._sandbox.pid, self._uuids)
        queues, peak = self._sandbox.queues, processes.status_of(os.getpid()).get("VmHWM")
        return replace(
            account,
            floor_ns=self._floor_ns,
            before=self._before,
            after=replace(after, gpus_meanwhile=list(self._changes)),
            alive=self._sandbox.is_alive(),
            asked_for_unread=bool(queues and queues.asked),
            peak_bytes=int(peak[0]) * 1024 if peak else None,
        )
