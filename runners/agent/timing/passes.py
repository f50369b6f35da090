"""One pass over a list of requests: the queue and the results, all in memory."""

from __future__ import annotations

import threading
from abc import ABC, abstractmethod
from array import array
from collections import Counter, deque
from collections.abc import Callable
from typing import NamedTuple

from sealrun.runners.agent.common import AgentError, Json
from sealrun.runners.agent.parsing import parser_for
from sealrun.runners.agent.probes.conditions import ConditionsWatch
from sealrun.runners.agent.staging.hashing import StreamHash
from sealrun.runners.agent.timing.client import Client, Exchange
from sealrun.runners.agent.timing.stop_rule import STOP_STATUSES, StopRule
from sealrun.runners.agent.wire.passes import PassAccount, Replies, StopSettings

# Results are gathered for this long, so that reporting seldom competes with timing.
_GATHER_S = 0.2
_MOST_BYTES_REPORTED = 2**22
# With this much unreported, the system waits, so large replies cannot fill the agent's memory.
MOST_BYTES_HELD = 2**24


class System(NamedTuple):
    """How to reach the system under test."""

    client: Client
    is_alive: Callable[[], bool]
    route: str
    timeout_s: float

    def ask(self, client: Client, shape: Json, body: bytes) -> Exchange:
        return client.request("POST", self.route, body, self.timeout_s, shape.get("most_tokens", 0))


class Pass(ABC):
    """Each client has a thread, which takes requests from the queue."""

    def __init__(self, system: System, rule: StopSettings | None, clients: list[Client]) -> None:
        self._system, self._clients = system, clients
        self._parser = parser_for(rule["parser"]) if rule else None
        self._is_cutting = False
        self._lock = threading.RLock()
        self._has_work = threading.Condition(self._lock)
        self._has_results = threading.Condition(self._lock)
        self._waiting: deque[tuple[Json, bytes]] = deque()
        self._results: deque[tuple[int, Exchange]] = deque()
        self._hash = StreamHash()
        self._hash_lock = threading.Lock()
        self._acknowledged = 0
        self._stopped_by: str | None = None
        self._first_ns = self._last_ns = 0
        self._counted = self._counts()
        self._held = self._waits = 0
        self._pauses = array("q")
        self._most_at_once = 1
        self.received = self.started = 0
        self.stopped: str | None = None
        self.watch: ConditionsWatch | None = None
        self._account: PassAccount | None = None
        self._threads = [
            threading.Thread(target=self._run, args=(client,), daemon=True) for client in clients
        ]

    def start(self) -> Pass:
        for thread in self._threads:
            thread.start()
        return self

    @abstractmethod
    def _run(self, client: Client) -> None: ...

    def enqueue(self, first: int, shapes: list[Json], bodies: list[bytes]) -> None:
        with self._hash_lock:
            if first != self.received or self.stopped == "closed":
                raise AgentError("requests arrived out of order, or after the pass was closed")
            self._hash.update(b"\n".join([*bodies, b""]))
            with self._lock:
                self.received += len(bodies)
                self._waiting.extend(zip(shapes, bodies, strict=True))
                self._has_work.notify()

    def _note_span(self, client: Client, after_ns: int) -> None:
        """`after_ns` is when this client's request before it ended."""
        if after_ns:
            self._pauses.append(client.started_ns - after_ns)
        self._first_ns = min(self._first_ns or client.started_ns, client.started_ns)
        self._last_ns = max(self._last_ns, client.ended_ns)

    def _add_result(self, number: int, exchange: Exchange) -> None:
        """Under the lock, as is `_stop`."""
        self._results.append((number, exchange))
        self._held += len(exchange.body)
        if self._is_worth_reporting():
            self._has_results.notify_all()

    def _stop(self, why: str) -> None:
        self._stopped_by = why
        self.stopped = self.stopped or why
        self._has_results.notify_all()

    def _is_worth_reporting(self) -> bool:
        """Reporting when half of the queue is done lets the controller refill it in time."""
        half_done = max(1, len(self._waiting)) <= len(self._results)
        return bool(self.stopped or half_done or self._held >= _MOST_BYTES_REPORTED)

    def collect(self, after: int) -> tuple[Replies, bytes]:
        """Results from the `after`th on. Those before it have arrived, and are dropped."""
        with self._lock:
            while self._acknowledged < after and self._results:
                self._held -= len(self._results.popleft()[1].body)
                self._acknowledged += 1
            self._has_work.notify()
            if self._acknowledged != after:
                raise AgentError("the results asked for are no longer here")
            self._has_results.wait_for(self._is_worth_reporting, _GATHER_S)
            batch, size = [], 0
            for number, exchange in self._results:
                if size < _MOST_BYTES_REPORTED:
                    batch.append((number, exchange))
                    size += exchange.unpacked_size or len(exchange.body)
            stopped = self.stopped if len(batch) == len(self._results) else None
        heads = [exchange.head(number) for number, exchange in batch]
        return Replies(heads, stopped), b"".join(exchange.body for _, exchange in batch)

    def close(self) -> PassAccount:
        """Send no more, drop what waits, and account for what arrived. Results can still be had."""
        with self._hash_lock:
            with self._lock:
                self.stopped = "closed"
                self._waiting.clear()
                self._has_work.notify_all()
                self._has_results.notify_all()
            digest = self._hash.finish()
        for thread in self._threads:
            thread.join(0.05)
            while thread.is_alive():
                self._is_cutting = True
                for client in self._clients:
                    client.close()
                thread.join(0.05)
        self._account = self._account or self._settle(digest)
        return self._account

    def _counts(self) -> Counter[str]:
        return sum((client.counts for client in self._clients), Counter())

    def _settle(self, digest: str) -> PassAccount:
        pauses = sorted(self._pauses)
        account = PassAccount(
            received=self.received,
            started=self.started,
            finished=self._acknowledged + len(self._results),
            most_at_once=self._most_at_once,
            stopped_by=self._stopped_by,
            sha256=digest,
            span_ns=self._last_ns - self._first_ns,
            counts=self._counts() - self._counted,
            waits=self._waits,
            pause_p50_ns=pauses[len(pauses) // 2] if pauses else None,
            pause_p99_ns=pauses[len(pauses) * 99 // 100] if pauses else None,
        )
        return self.watch.add_to(account) if self.watch else account


class SerialPass(Pass):
    """Sends requests one at a time, in order, each once.

    Without a rule, only a request that gets no reply counts as a failure.
    """

    def __init__(self, system: System, rule: StopSettings | None) -> None:
        control = rule["control"].encode() if rule and rule["goes_on"] else None
        self._stop_rule = StopRule(
            self._failed,
            is_alive=system.is_alive,
            answers_control=(lambda: self._answers(control)) if control else None,
            statuses=STOP_STATUSES if rule else (),
        )
        super().__init__(system, rule, [system.client])

    def _may_go_on(self) -> bool:
        return bool(self.stopped or (self._waiting and self._held < MOST_BYTES_HELD))

    def _run(self, client: Client) -> None:
        while True:
            with self._lock:
                starved = not self._waiting and self.started > 0
                self._has_work.wait_for(self._may_go_on)
                if self.stopped:
                    return
                self._waits += starved
                shape, body = self._waiting.popleft()
                self.started += 1
            exchange = self._system.ask(client, shape, body)
            if self._is_cutting:
                return  # Whatever came of a request that we cut off says nothing of the system.
            if exchange.span_ns is not None:
                self._note_span(client, self._last_ns)
            stop = self._stop_rule.after(shape, exchange)
            with self._lock:
                self._add_result(self.started - 1, exchange)
                if stop:
                    self._stop(stop)

    def _answers(self, control: bytes) -> bool:
        """A control that we cut off must not count against the system."""
        system = self._system
        return (
            self._is_cutting
            or system.ask(system.client, {}, control).status == 200
            or self._is_cutting
        )

    def _failed(self, shape: Json, exchange: Exchange) -> bool:
        if exchange.error or not self._parser:
            return exchange.error is not None
        return self._parser.parse(exchange.status, exchange.body, shape).outcome == "failed"
