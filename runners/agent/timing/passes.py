"""One pass over a list of requests: the queue and the results, all in memory."""

from __future__ import annotations

import threading
from array import array
from collections import deque
from collections.abc import Callable

from sealrun.runners.agent.common import AgentError, Json
from sealrun.runners.agent.parsing import ResponseParser
from sealrun.runners.agent.probes.conditions import ConditionsWatch
from sealrun.runners.agent.staging.hashing import StreamHash
from sealrun.runners.agent.timing.client import Client, Exchange
from sealrun.runners.agent.timing.stop_rule import STOP_STATUSES, StopRule
from sealrun.runners.agent.wire.passes import PassAccount, Replies

# Results are gathered for this long, so that reporting seldom competes with timing.
_GATHER_S = 0.2
_MOST_BYTES_REPORTED = 2**22
# With this much unreported, the system waits, so large replies cannot fill the agent's memory.
MOST_BYTES_HELD = 2**24


class Pass:
    """Sends requests one at a time, in order, each once.

    Without a parser, only a request that gets no reply counts as a failure.
    """

    def __init__(
        self,
        client: Client,
        is_alive: Callable[[], bool],
        route: str,
        timeout_s: float,
        parser: ResponseParser | None,
        control: bytes | None = None,
    ) -> None:
        self._client, self._route, self._timeout_s = client, route, timeout_s
        self._parser, self._is_cutting = parser, False
        self._stop_rule = StopRule(
            self._failed,
            is_alive=is_alive,
            answers_control=(lambda: self._answers(control)) if control else None,
            statuses=STOP_STATUSES if parser else (),
        )
        self._changed = threading.Condition()
        self._waiting: deque[tuple[Json, bytes]] = deque()
        self._results: deque[Exchange] = deque()
        self._hash = StreamHash()
        self._hash_lock = threading.Lock()
        self._acknowledged = 0
        self._stopped_by: str | None = None
        self._first_ns = self._last_ns = 0
        self._counted = client.counts.copy()
        self._held = self._waits = 0
        self._pauses = array("q")
        self.received = self.started = 0
        self.stopped: str | None = None
        self.watch: ConditionsWatch | None = None
        self._account: PassAccount | None = None
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def enqueue(self, first: int, shapes: list[Json], bodies: list[bytes]) -> None:
        with self._hash_lock:
            if first != self.received or self.stopped == "closed":
                raise AgentError("requests arrived out of order, or after the pass was closed")
            self._hash.update(b"\n".join([*bodies, b""]))
            with self._changed:
                self.received += len(bodies)
                self._waiting.extend(zip(shapes, bodies, strict=True))
                self._changed.notify_all()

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
                return  # Whatever came of a request that we cut off says nothing of the system.
            if exchange.span_ns is not None:
                if self._last_ns:
                    self._pauses.append(self._client.started_ns - self._last_ns)
                self._first_ns = self._first_ns or self._client.started_ns
                self._last_ns = self._client.ended_ns
            stop = self._stop_rule.after(shape, exchange)
            with self._changed:
                self._results.append(exchange)
                self._held += len(exchange.body)
                self._stopped_by = stop
                self.stopped = self.stopped or stop
                if self._is_worth_reporting():
                    self._changed.notify_all()

    def _ask(self, body: bytes, most_tokens: int = 0) -> Exchange:
        return self._client.request("POST", self._route, body, self._timeout_s, most_tokens)

    def _is_worth_reporting(self) -> bool:
        """Reporting when half of the queue is done lets the controller refill it in time."""
        half_done = max(1, len(self._waiting)) <= len(self._results)
        return bool(self.stopped or half_done or self._held >= _MOST_BYTES_REPORTED)

    def _answers(self, control: bytes) -> bool:
        """A control that we cut off must not count against the system."""
        return self._is_cutting or self._ask(control).status == 200 or self._is_cutting

    def _failed(self, shape: Json, exchange: Exchange) -> bool:
        if exchange.error or not self._parser:
            return exchange.error is not None
        return self._parser.parse(exchange.status, exchange.body, shape).outcome == "failed"

    def collect(self, after: int) -> tuple[Replies, bytes]:
        """Results from number `after` on. Those before it have arrived, and are dropped."""
        with self._changed:
            while self._acknowledged < after and self._results:
                self._held -= len(self._results.popleft().body)
                self._acknowledged += 1
            self._changed.notify_all()
            if self._acknowledged != after:
                raise AgentError("the results asked for are no longer here")
            self._changed.wait_for(self._is_worth_reporting, _GATHER_S)
            batch, size = [], 0
            for exchange in self._results:
                if size < _MOST_BYTES_REPORTED:
                    batch.append(exchange)
                    size += len(exchange.body)
            stopped = self.stopped if len(batch) == len(self._results) else None
        return Replies([e.head for e in batch], stopped), b"".join(e.body for e in batch)

    def close(self) -> PassAccount:
        """Send no more, drop what waits, and account for what arrived. Results can still be had."""
        with self._hash_lock:
            with self._changed:
                self.stopped = "closed"
                self._waiting.clear()
                self._changed.notify_all()
            digest = self._hash.finish()
        self._thread.join(0.05)
        while self._thread.is_alive():
            self._is_cutting = True
            self._client.close()
            self._thread.join(0.05)
        self._account = self._account or self._settle(digest)
        return self._account

    def _settle(self, digest: str) -> PassAccount:
        pauses = sorted(self._pauses)
        account = PassAccount(
            received=self.received,
            started=self.started,
            stopped_by=self._stopped_by,
            sha256=digest,
            span_ns=self._last_ns - self._first_ns,
            counts=self._client.counts - self._counted,
            waits=self._waits,
            pause_p50_ns=pauses[len(pauses) // 2] if pauses else None,
            pause_p99_ns=pauses[len(pauses) * 99 // 100] if pauses else None,
        )
        return self.watch.add_to(account) if self.watch else account
