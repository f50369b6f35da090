"""With many requests in flight: which goes next, and what counts as a result. This does no I/O.

A failure that may have come of the load is no result.

1. An answer or a refusal is a result at once.
2. A request's time is not up while older ones are being served, since the server may be queueing.
   Nor while the server may still be working on those that timed out.
3. A failure waits for a request that was in flight with it to survive it. If none does, the control
   is asked. If that fails too, the pass stops, and the failures that wait are no results.
4. A request that had company, and met a sign of overload or failed together with others, is asked
   again with less company, and in the end alone. Any other failure is a result.
5. Failures are in a row by the order of the requests, since they may come faster than answers.
"""

from __future__ import annotations

import heapq
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

from sealrun.runners.agent.common import Json
from sealrun.runners.agent.parsing import ParsedReply
from sealrun.runners.agent.timing.client import NO_CONNECTION, RESET, TIMEOUT, Exchange
from sealrun.runners.agent.timing.replies import CUT_SHORT
from sealrun.runners.agent.timing.stop_rule import (
    DIED,
    FAILURES_IN_A_ROW,
    MOST_CONTROLS,
    STOP_STATUSES,
    THREE_FAILURES,
    completes_a_row,
    has_answered,
    stopped_by_status,
)
from sealrun.runners.agent.wire.passes import StopSettings

STOPPED_ANSWERING = "the system stopped answering"
CONTROL = -1
_OVERLOAD = (TIMEOUT, RESET, NO_CONNECTION, CUT_SHORT, 429, 502, 503, 504)
_LESS_COMPANY = 4
_LOOK_AGAIN_NS = 250_000_000
# Failures that have one cause come within this time, although answers may come between them.
_TOGETHER_NS = 50_000_000


@dataclass(order=True)
class Queued:
    number: int
    shape: Json
    body: bytes
    # No more than so many may be in flight while it is.
    at_once: int
    tries: int = 0
    # What its earlier tries took. Or a system could fail, work on, and then answer at once.
    spent_ns: int = 0


@dataclass(eq=False)
class Flight:
    """One try of a request."""

    request: Queued
    # The most that were in flight at one moment while it was.
    crowd: int
    # When the server was last done with an older one, and when this was last seen to be overdue.
    moved_up_ns: int = 0
    overdue_ns: int = 0


@dataclass(eq=False)
class _Failure:
    flight: Flight
    exchange: Exchange
    is_whole: bool
    # Those that were in flight with it, and still are.
    witnesses: set[Flight]
    was_survived: bool = False
    # A server may fail a whole batch for one request, and go on with its queue.
    with_others: bool = False


class Scheduler:
    """Without a rule, each request is sent once, and whatever comes of it is its result."""

    def __init__(
        self,
        at_once: int,
        rule: StopSettings | None,
        waiting: deque[tuple[Json, bytes]],
        add_result: Callable[[int, Exchange], None],
        stop: Callable[[str], None],
    ) -> None:
        self._at_once, self._rule, self._waiting = at_once, rule, waiting
        self._add_result, self._stop = add_result, stop
        # The oldest first.
        self.flights: list[Flight] = []
        self.started = 0
        # The flights that allow less company than the pass does.
        self._narrow: set[Flight] = set()
        self._undecided: list[_Failure] = []
        self._again: list[Queued] = []
        self._control: Queued | None = None
        self._failed: set[int] = set()
        self._timeouts = self._busy_until_ns = 0

    def _next_allows(self) -> int:
        if self._again:
            return self._again[0].at_once
        if not self._waiting:
            return 0
        return 1 if self._rule and self.started < self._rule["alone"] else self._at_once

    def has_room(self) -> bool:
        if self._control:
            return not self.flights
        allowed = min([self._next_allows(), *(one.request.at_once for one in self._narrow)])
        # A failure keeps its place, so a system that fails everything is sent no more.
        return len(self.flights) + len(self._undecided) < allowed

    def begin(self) -> Flight:
        """Only if there is room."""
        if self._control:
            request = self._control
        elif self._again:
            request = heapq.heappop(self._again)
        else:
            at_once = self._next_allows()
            request = Queued(self.started, *self._waiting.popleft(), at_once)
            self.started += 1
        request.tries += 1
        flight = Flight(request, len(self.flights) + 1, moved_up_ns=self._busy_until_ns)
        for other in reversed(self.flights):
            if other.crowd >= flight.crowd:
                break
            other.crowd = flight.crowd
        self.flights.append(flight)
        if request.at_once < self._at_once:
            self._narrow.add(flight)
        return flight

    def queued_until(self, flight: Flight, now_ns: int, timeout_ns: int) -> int:
        """For a flight whose own time is up. It has timed out once this is past."""
        flight.overdue_ns, look_again_ns = now_ns, now_ns + _LOOK_AGAIN_NS
        older = self.flights[: self.flights.index(flight)]
        if any(now_ns - one.overdue_ns > 2 * _LOOK_AGAIN_NS for one in older):
            return look_again_ns
        return min(look_again_ns, flight.moved_up_ns + timeout_ns)

    def end(
        self, flight: Flight, exchange: Exchange, parsed: ParsedReply | None, *, is_dead: bool
    ) -> None:
        place = self.flights.index(flight)
        del self.flights[place]
        self._narrow.discard(flight)
        if exchange.error != TIMEOUT:
            ended_ns = exchange.ended_ns
            for younger in self.flights[place:]:
                younger.moved_up_ns = ended_ns
        elif self._rule:
            since_ns = max(self._busy_until_ns, exchange.ended_ns)
            self._busy_until_ns = since_ns + int(self._rule["item_s"] * 1e9)
        if parsed is None:
            self._end_without_rule(flight, exchange)
        elif flight.request is self._control:
            self._end_control(exchange, parsed, is_dead=is_dead)
        elif not is_dead:
            self._end_item(flight, exchange, parsed)
        elif flight.crowd == 1:  # Among many, nobody knows which one it died of.
            self._give(flight, exchange)
        if is_dead:
            self._stop(DIED)

    def _end_without_rule(self, flight: Flight, exchange: Exchange) -> None:
        self._give(flight, exchange)
        self._timeouts = self._timeouts + 1 if exchange.error == TIMEOUT else 0
        if self._timeouts >= FAILURES_IN_A_ROW:
            self._stop(THREE_FAILURES)

    def _end_item(self, flight: Flight, exchange: Exchange, parsed: ParsedReply) -> None:
        failed = parsed.outcome == "failed"
        if not failed:
            self._give(flight, exchange)
        witnessed = [one for one in self._undecided if flight in one.witnesses]
        if failed:
            is_whole = has_answered(exchange.status, parsed)
            failure = _Failure(flight, exchange, is_whole, set(self.flights))
            if flight.crowd == 1 or parsed.is_served:
                self._count(failure)
            else:
                failure.with_others = bool(witnessed)
                self._undecided.append(failure)
        for earlier in witnessed:
            earlier.witnesses.remove(flight)
            later_ns = exchange.ended_ns - earlier.exchange.ended_ns
            earlier.was_survived |= parsed.is_served and later_ns > 0
            earlier.with_others |= not parsed.is_served
            if earlier.was_survived and (later_ns > _TOGETHER_NS or not earlier.witnesses):
                self._undecided.remove(earlier)
                self._decide(earlier)
        is_alone = flight.crowd == 1 and not parsed.is_served
        if is_alone or any(not one.witnesses for one in self._undecided):
            assert self._rule
            shape, body = self._rule["control_shape"], self._rule["control"].encode()
            self._control = self._control or Queued(CONTROL, shape, body, 1)

    def _end_control(self, exchange: Exchange, parsed: ParsedReply, *, is_dead: bool) -> None:
        assert self._rule and self._control
        is_as_before = has_answered(exchange.status, parsed) and not self._rule["control_was_valid"]
        if parsed.is_served or is_as_before:
            failures, self._undecided, self._control = self._undecided, [], None
            for failure in failures:
                self._decide(failure)
        elif self._control.tries >= MOST_CONTROLS and not is_dead:
            self._stop(STOPPED_ANSWERING)

    def _decide(self, failure: _Failure) -> None:
        exchange, request = failure.exchange, failure.flight.request
        is_overload = (exchange.error or exchange.status) in _OVERLOAD
        # A whole reply stays given, whatever it says.
        if is_overload or (failure.with_others and not failure.is_whole):
            # An item that hangs would take a whole timeout at each step down.
            hangs = exchange.error == TIMEOUT and not failure.with_others
            request.at_once = 1 if hangs else max(1, failure.flight.crowd // _LESS_COMPANY)
            request.spent_ns += exchange.latency_ns or 0
            heapq.heappush(self._again, request)
        else:
            self._count(failure)

    def _count(self, failure: _Failure) -> None:
        assert self._rule
        number, status = failure.flight.request.number, failure.exchange.status
        self._give(failure.flight, failure.exchange)
        if status in STOP_STATUSES:
            self._stop(stopped_by_status(status))
        elif number >= self._rule["scattered"] and not self._rule["goes_on"]:
            self._failed.add(number)
            if completes_a_row(self._failed, number):
                self._stop(THREE_FAILURES)

    def _give(self, flight: Flight, exchange: Exchange) -> None:
        request = flight.request
        if request.tries > 1:
            held_ns = exchange.held_ns + request.spent_ns
            exchange = exchange._replace(held_ns=held_ns, tries=request.tries)
        self._add_result(request.number, exchange)
