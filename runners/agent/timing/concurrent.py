"""A pass with many requests in flight. Each place has a thread and a connection of its own."""

from __future__ import annotations

import time
from functools import partial
from itertools import takewhile

from sealrun.runners.agent.common import Json
from sealrun.runners.agent.parsing import ParsedReply
from sealrun.runners.agent.timing.client import Client, Exchange
from sealrun.runners.agent.timing.passes import MOST_BYTES_HELD, Pass, System
from sealrun.runners.agent.timing.scheduler import CONTROL, Flight, Scheduler
from sealrun.runners.agent.wire.passes import StopSettings

# The server may still be busy with what it has failed.
_BETWEEN_CONTROLS_S = 0.25


class ConcurrentPass(Pass):
    def __init__(self, system: System, rule: StopSettings | None, at_once: int) -> None:
        # A server with one thread would still be serving that connection.
        system.client.close()
        super().__init__(system, rule, [system.client.another() for _ in range(at_once)])
        self._scheduler = Scheduler(at_once, rule, self._waiting, self._add_result, self._stop)
        self._client_of: dict[Flight, Client] = {}

    def _run(self, client: Client) -> None:
        while flight := self._begin(client):
            request, after_ns = flight.request, client.ended_ns
            if request.number == CONTROL:
                time.sleep(_BETWEEN_CONTROLS_S * (request.tries - 1))
            exchange = self._system.ask(client, request.shape, request.body)
            if self._is_cutting:
                break  # Whatever came of a request that we cut off says nothing of the system.
            parsed = self._parsed(request.shape, exchange)
            is_dead = exchange.error is not None and not self._system.is_alive()
            with self._lock:
                if exchange.span_ns is not None and request.number != CONTROL:
                    self._note_span(client, after_ns)
                if self._may_block_others(flight):
                    client.close()
                del self._client_of[flight]
                if not self.stopped or (parsed and parsed.is_served):
                    self._scheduler.end(flight, exchange, parsed, is_dead=is_dead)
        client.close()

    def _has_room(self) -> bool:
        return self._held < MOST_BYTES_HELD and self._scheduler.has_room()

    def _begin(self, client: Client) -> Flight | None:
        with self._lock:
            if not (self.stopped or self._has_room()):
                client.close()  # See `_may_block_others`.
                starved = not self._waiting and client.ended_ns > 0
                self._has_work.wait_for(lambda: self.stopped or self._has_room())
                self._waits += starved and not self.stopped
            if self.stopped:
                return None
            flight = self._scheduler.begin()
            self._client_of[flight], self.started = client, self._scheduler.started
            self._most_at_once = max(self._most_at_once, flight.crowd)
            client.queued_until = partial(self._queued_until, flight)
            # Each thread wakes the next. To wake all for one request takes longer than it does.
            if self._has_room():
                self._has_work.notify()
            return flight

    def _queued_until(self, flight: Flight) -> int:
        timeout_ns = int(self._system.timeout_s * 1e9)
        with self._lock:
            return self._scheduler.queued_until(flight, time.monotonic_ns(), timeout_ns)

    def _may_block_others(self, flight: Flight) -> bool:
        """A server with few threads turns to no new connection while its old ones stay open."""
        older = takewhile(lambda other: other is not flight, self._client_of)
        return not all(self._client_of[other].was_heard for other in older)

    def _parsed(self, shape: Json, exchange: Exchange) -> ParsedReply | None:
        if self._parser is None:
            return None
        if exchange.error:
            return self._parser.without_reply(exchange.error)
        return self._parser.parse(exchange.status, exchange.unpacked().body, shape)
