"""One pass over a list of requests: the queue and the results, all in memory."""

from __future__ import annotations

import threading
from abc import ABC, abstractmethod
from array import array
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

from sealrun.runners.agent.common import AgentError, Json
from sealrun.runners.agent.parsing import ParsedReply, parser_for
from sealrun.runners.agent.probes.conditions import ConditionsWatch
from sealrun.runners.agent.staging.hashing import StreamHash
from sealrun.runners.agent.timing.client import Client, Exchange
from sealrun.runners.agent.timing.stop_rule import STOP_STATUSES, StopRule, has_answered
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


class Pass(ABC):
    """A thread of its own takes the requests from the queue, and sends them."""

    def __init__(self, system: System, rule: StopSettings | None) -> None:
        self._system, self._client = system, system.client
        self._parser = parser_for(rule["parser"]) if rule else None
        self._changed = threading.Condition()
        self._waiting: deque[tuple[Json, bytes]] = deque()
        self._results: deque[tuple[int, Exchange]] = deque()
        self._hash = StreamHash()
        self._hash_lock = threading.Lock()
        self._acknowledged = 0
        self._stopped_by: str | None = None
        self._first_ns = self._last_ns = 0
        self._counted = self._client.counts.copy()
        self._held = self._waits = 0
        self._pauses = array("q")
        self._most_at_once = 1
        self.received = self.started = 0
        self.stopped: str | None = None
        self.watch: ConditionsWatch | None = None
        self._account: PassAccount | None = None
        self._thread = threading.Thread(target=self._run, daemon=True)

    def start(self) -> Pass:
        self._thread.start()
        return self

    @abstractmethod
    def _run(self) -> None: ...

    @abstractmethod
    def _join(self) -> None:
        """Cuts off what is in flight. Whatever comes of that says nothing of the system."""

    def _wake(self) -> None:
        self._changed.notify_all()

    def enqueue(self, first: int, shapes: list[Json], bodies: list[bytes]) -> None:
        with self._hash_lock:
            if first != self.received or self.stopped == "closed":
                raise AgentError("requests arrived out of order, or after the pass was closed")
            self._hash.update(b"\n".join([*bodies, b""]))
            with self._changed:
                self.received += len(bodies)
                self._waiting.extend(zip(shapes, bodies, strict=True))
                self._wake()

    def _parsed(self, shape: Json, exchange: Exchange) -> ParsedReply | None:
        """None without a rule."""
        if self._parser is None:
            return None
        if exchange.error:
            return self._parser.without_reply(exchange.error)
        return self._parser.parse(exchange.status, exchange.unpacked().body, shape)

    def _add_result(self, number: int, exchange: Exchange) -> None:
        """Under the lock, as is `_stop`."""
        self._results.append((number, exchange))
        self._held += len(exchange.body)
        if self._is_worth_reporting():
            self._changed.notify_all()

    def _stop(self, why: str) -> None:
        self._stopped_by = why
        self.stopped = self.stopped or why
        self._changed.notify_all()

    def _is_worth_reporting(self) -> bool:
        """Reporting when half of the queue is done lets the controller refill it in time."""
        half_done = max(1, len(self._waiting)) <= len(self._results)
        return bool(self.stopped or half_done or self._held >= _MOST_BYTES_REPORTED)

    def collect(self, after: int) -> tuple[Replies, bytes]:
        """Results from the `after`th on. Those before it have arrived, and are dropped."""
        with self._changed:
            while self._acknowledged < after and self._results:
                self._held -= len(self._results.popleft()[1].body)
                self._acknowledged += 1
            self._wake()
            if self._acknowledged != after:
                raise AgentError("the results asked for are no longer here")
            self._changed.wait_for(self._is_worth_reporting, _GATHER_S)
            if not (self.stopped or self._thread.is_alive()):
                # Or the controller would wait, and pay, until the lease's end.
                raise AgentError("the agent failed while it was sending requests")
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
            with self._changed:
                self.stopped = "closed"
                self._waiting.clear()
                self._wake()
            digest = self._hash.finish()
        self._join()
        self._account = self._account or self._settle(digest)
        return self._account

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
            counts=self._client.counts - self._counted,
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
        self._stop_rule = StopRule(
            self._failed,
            is_alive=system.is_alive,
            answers_control=(lambda: self._answers(rule)) if rule and rule["goes_on"] else None,
            statuses=STOP_STATUSES if rule else (),
        )
        self._is_cutting = False
        super().__init__(system, rule)

    def _may_go_on(self) -> bool:
        return bool(self.stopped or (self._waiting and self._held < MOST_BYTES_HELD))

    def _run(self) -> None:
        while True:
            with self._changed:
                starved = not self._waiting and self.started > 0
                self._changed.wait_for(self._may_go_on)
                if self.stopped:
                    return
                self._waits += starved
                shape, body = self._waiting.popleft()
                self.started += 1
            exchange = self._ask(body, shape.get("most_tokens", 0))
            if self._is_cutting:
                return
            if exchange.span_ns is not None:
                if self._last_ns:
                    self._pauses.append(self._client.started_ns - self._last_ns)
                self._first_ns = self._first_ns or self._client.started_ns
                self._last_ns = self._client.ended_ns
            stop = self._stop_rule.after(shape, exchange)
            with self._changed:
                self._add_result(self.started - 1, exchange)
                if stop:
                    self._stop(stop)

    def _join(self) -> None:
        self._thread.join(0.05)
        while self._thread.is_alive():
            self._is_cutting = True
            self._client.close()
            self._thread.join(0.05)

    def _ask(self, body: bytes, most_tokens: int = 0) -> Exchange:
        route, timeout_s = self._system.route, self._system.timeout_s
        return self._client.request("POST", route, body, timeout_s, most_tokens)

    def _answers(self, rule: StopSettings) -> bool:
        """A control that we cut off must not count against the system."""
        if self._is_cutting:
            return True
        exchange = self._ask(rule["control"].encode())
        parsed = self._parsed(rule["control_shape"], exchange)
        return self._is_cutting or bool(parsed and has_answered(exchange.status, parsed))

    def _failed(self, shape: Json, exchange: Exchange) -> bool:
        parsed = self._parsed(shape, exchange)
        return parsed.outcome == "failed" if parsed else exchange.error is not None
