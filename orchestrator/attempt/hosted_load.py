"""Many requests at a hosted API: which goes next, and what counts as a result. This does no I/O.

Our load must never become the system's failure, so no fault is blamed on it in company.

1. An answer, or a whole reply that is invalid, is a result at once.
2. A refusal or a rejection is a result once a control that was begun after it has been answered.
   One control is in flight at most, and it serves for all that wait.
3. Any other failure lowers the width to what is still in flight, and is asked again when a place
   is free. So only an answer lets another request go, and an outage meets no storm.
4. What timed out or keeps failing is asked alone, by the rules in `retries`. So is the oldest
   request when all in flight have failed.
5. A request without a result keeps its place, so no more than `at_once` items are ever unmeasured.
"""

import heapq
from dataclasses import dataclass

from sealrun.orchestrator.attempt.retries import HostedReply, Tally
from sealrun.runners.agent.timing.client import TIMEOUT
from sealrun.runners.client.hosted import ACCOUNT_STATUSES

CONTROL = -1
_TRIES_IN_COMPANY = 4
# To ask one alone, all others must end first. So that waits until this share of places is held.
_MOST_SET_ASIDE = 0.25
_SLOWEST_GROWTH = 1024
# After so many answers at one width, that width is not what made a request fail.
_ANSWERS_THAT_CLEAR = 4


@dataclass(eq=False)
class Asked:
    number: int
    tries: int = 0
    # Its last reply, while that waits for a control.
    rejection: HostedReply | None = None

    def __lt__(self, other: "Asked") -> bool:
        return self.number < other.number


class Width:
    """How many the provider takes at once, as far as is known."""

    def __init__(self, most: int) -> None:
        self.most = self.now = self._lowered_to = most
        # It grows by one after so many answers.
        self._step, self._answers = 1, 0
        self._since_lowered = 0

    def grow(self) -> None:
        self._answers += 1
        self._since_lowered += 1
        if self._answers >= self._step:
            self.now, self._answers = min(self.most, self.now + 1), 0

    def lower(self, in_flight: int) -> None:
        """A limit shows only after growth, and is tried ever less often. Stray faults do not."""
        if self.now > self._lowered_to:
            self._step = min(_SLOWEST_GROWTH, 2 * self._step)
        elif self._since_lowered >= _ANSWERS_THAT_CLEAR:
            self.forget_limit()
        self._since_lowered = 0
        self.now = self._lowered_to = max(1, min(self.now, in_flight))

    def forget_limit(self) -> None:
        self._step = 1


class Load:
    def __init__(
        self, requests: int, limit: int, width: Width, tries: Tally, *, are_items: bool
    ) -> None:
        """`limit` says how many of the requests may have been begun."""
        self.requests, self.limit, self._width, self._tries = requests, limit, width, tries
        self.are_items, self.is_stopped = are_items, False
        self.started = self._in_flight = self._decided = 0
        self._again: list[Asked] = []
        self._aside: list[Asked] = []
        # Rejections: those that the control in flight will confirm, and those that came since.
        self._covered: list[Asked] = []
        self._uncovered: list[Asked] = []
        # In trouble, nothing goes until one has been asked alone.
        self._is_in_trouble = self.rejects_controls = False
        self.failure: HostedReply | None = None
        self.results: dict[int, HostedReply] = {}
        self.result_bytes = 0

    @property
    def is_over(self) -> bool:
        return not self._in_flight and (self.is_stopped or self._decided == self.requests)

    @property
    def is_held_up(self) -> bool:
        """Whether results should be taken now: for the limit, or since they may end the pass."""
        if not self.results:
            return False
        last = next(reversed(self.results.values()))
        return self.limit <= self.started < self.requests or last.parsed.outcome == "failed"

    def take_results(self) -> dict[int, HostedReply]:
        results, self.results, self.result_bytes = self.results, {}, 0
        return results

    @property
    def _wants_quiet(self) -> bool:
        return self._is_in_trouble or len(self._aside) >= self._width.most * _MOST_SET_ASIDE

    def next_in_company(self) -> Asked | None:
        if self.is_stopped or self._in_flight >= self._width.now or self._is_in_trouble:
            return None
        if self._uncovered and not self._covered:
            return Asked(CONTROL)
        if self._wants_quiet:
            return None
        if self._again:
            return self._again[0]
        has_place = self.started - self._decided < self._width.most
        is_allowed = self.started < min(self.requests, self.limit)
        return Asked(self.started) if has_place and is_allowed else None

    def begin(self, asked: Asked) -> Asked:
        """Of what `next_in_company` has just given."""
        if asked.number == CONTROL:
            self._covered, self._uncovered = self._uncovered, []
        elif asked.tries:
            heapq.heappop(self._again)
        else:
            self.started += 1
        asked.tries += 1
        self._in_flight += 1
        return asked

    def end(self, asked: Asked, reply: HostedReply) -> None:
        self._in_flight -= 1
        timed_out = reply.exchange.error == TIMEOUT
        is_rejection = reply.is_about_the_request and not timed_out
        is_account = reply.exchange.status in ACCOUNT_STATUSES and not is_rejection
        if reply.is_own:
            self._width.grow()
        if asked.number == CONTROL:
            self._end_control(reply)
        elif reply.is_own:
            self._tries.sent += asked.tries
            self._tries.failed += asked.tries - 1
            self._give(asked, reply.after(asked.tries))
        elif not (self.are_items or reply.may_pass or is_account):
            self._give(asked, reply.after(asked.tries))  # The gate explains it.
        elif is_rejection and not self.rejects_controls:
            asked.rejection = reply.after(asked.tries)
            self._uncovered.append(asked)
        else:
            self._note_failure(reply)
            is_suspect = timed_out or asked.tries >= _TRIES_IN_COMPANY
            heapq.heappush(self._aside if is_suspect else self._again, asked)

    def _note_failure(self, reply: HostedReply) -> None:
        self._width.lower(self._in_flight)
        self.failure = reply
        if not self._in_flight:
            self._is_in_trouble = True
            # An outage says nothing of a limit. A queue that outlasts the timeout does.
            if reply.exchange.error != TIMEOUT:
                self._width.forget_limit()

    def _end_control(self, reply: HostedReply) -> None:
        covered, self._covered = self._covered, []
        if reply.is_own:
            for asked in covered:
                assert asked.rejection
                self._give(asked, asked.rejection)
            return
        self._note_failure(reply)
        if not reply.may_pass:
            self.rejects_controls = self._is_in_trouble = True
        waiting, self._uncovered = covered + self._uncovered, []
        for asked in waiting:
            assert asked.rejection
            # No outage makes a refusal, unless it makes one of a control too.
            if reply.may_pass and asked.rejection.parsed.outcome == "refused":
                self._uncovered.append(asked)
            else:
                asked.rejection = None
                is_suspect = asked.tries >= _TRIES_IN_COMPANY
                heapq.heappush(self._aside if is_suspect else self._again, asked)

    def next_alone(self) -> Asked | None:
        if self._in_flight or self.is_stopped or self.next_in_company():
            return None
        self._is_in_trouble = False
        if self._uncovered:
            return self._uncovered.pop(0)
        waiting = self._aside or self._again
        self.rejects_controls &= bool(waiting)
        return heapq.heappop(waiting) if waiting else None

    def end_alone(self, asked: Asked, reply: HostedReply) -> None:
        self._give(asked, reply)
        self.rejects_controls = False
        if reply.is_own:  # So the load or the provider was at fault, and likely for the others too.
            self._width.grow()
            self._again, self._aside = sorted(self._again + self._aside), []
        else:
            self._is_in_trouble = bool(self._aside)

    def _give(self, asked: Asked, reply: HostedReply) -> None:
        self.results[asked.number] = reply
        self.result_bytes += len(reply.exchange.body)
        self._decided += 1
