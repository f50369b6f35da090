"""A pass with many requests in flight: the scheduler decides, and the multiplexer sends."""

from __future__ import annotations

import time
from contextlib import closing
from functools import partial

from sealrun.runners.agent.timing.client import Exchange
from sealrun.runners.agent.timing.multiplexer import Multiplexer
from sealrun.runners.agent.timing.passes import MOST_BYTES_HELD, Pass, System
from sealrun.runners.agent.timing.scheduler import CONTROL, Flight, Scheduler
from sealrun.runners.agent.wire.passes import StopSettings

# The server may still be busy with what it has failed.
_BETWEEN_CONTROLS_S = 0.25
# The controller sends nothing while it stores results, so it gets them in small batches.
_WORTH_REPORTING = 64


class ConcurrentPass(Pass):
    def __init__(self, system: System, rule: StopSettings | None, at_once: int) -> None:
        super().__init__(system, rule)
        # A server with one thread would still be serving that connection.
        system.client.close()
        self._scheduler = Scheduler(at_once, rule, self._waiting, self._add_result, self._stop)
        queued_until = partial(self._scheduler.queued_until, timeout_ns=int(system.timeout_s * 1e9))
        self._multiplexer = Multiplexer[Flight](
            system.client, system.route, system.timeout_s, queued_until
        )
        self._at_once, self._is_starved = at_once, False

    def _wake(self) -> None:
        super()._wake()
        self._multiplexer.wake()

    def _is_worth_reporting(self) -> bool:
        return len(self._results) >= _WORTH_REPORTING or super()._is_worth_reporting()

    def _join(self) -> None:
        self._thread.join()

    def _run(self) -> None:
        with closing(self._multiplexer):
            while not self.stopped:
                self._fill()
                for flight, exchange in self._multiplexer.exchanges():
                    self._end(flight, exchange)
                    if self._fill() and exchange.status:
                        self._pauses.append(time.monotonic_ns() - exchange.ended_ns)

    def _fill(self) -> bool:
        """Says whether anything was sent."""
        scheduler, begun = self._scheduler, []
        with self._changed:
            while not self.stopped and self._held < MOST_BYTES_HELD and scheduler.has_room():
                begun.append(scheduler.begin())
            if scheduler.started > self.started > 0:
                self._waits += self._is_starved
            self._is_starved = not self._waiting and len(scheduler.flights) < self._at_once
            self.started = scheduler.started
            self._most_at_once = max(self._most_at_once, len(scheduler.flights))
        for flight in begun:
            request = flight.request
            if request.number == CONTROL:
                time.sleep(_BETWEEN_CONTROLS_S * (request.tries - 1))
            # Alone, its failure is final, so it must not meet a connection that is just closing.
            may_reuse, most_tokens = flight.crowd > 1, request.shape.get("most_tokens", 0)
            self._multiplexer.send(flight, request.body, most_tokens, may_reuse=may_reuse)
        return bool(begun)

    def _end(self, flight: Flight, exchange: Exchange) -> None:
        parsed = self._parsed(flight.request.shape, exchange)
        # Finding that out takes a moment, so it is left to the last one in flight.
        is_last = len(self._scheduler.flights) == 1
        is_dead = exchange.error is not None and is_last and not self._system.is_alive()
        with self._changed:
            if flight.request.number != CONTROL:
                self._first_ns = min(self._first_ns or exchange.sent_ns, exchange.sent_ns)
                self._last_ns = max(self._last_ns, exchange.ended_ns)
            if not self.stopped or (parsed and parsed.is_served):
                self._scheduler.end(flight, exchange, parsed, is_dead=is_dead)
