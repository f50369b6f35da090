"""The rules for many requests at once, against simulated servers on a simulated clock."""

import heapq
import itertools
import random
from collections import Counter, deque

import pytest

from sealrun.runners.agent.parsing import ENDS_EARLY, ParsedReply
from sealrun.runners.agent.timing.client import RESET, TIMEOUT, Exchange
from sealrun.runners.agent.timing.scheduler import CONTROL, STOPPED_ANSWERING, Scheduler
from sealrun.runners.agent.timing.stop_rule import DIED, THREE_FAILURES

RULE = {"control": "", "control_shape": {}, "goes_on": False, "scattered": 0, "alone": 0}
RULE |= {"control_was_valid": True, "item_s": 0}
OK, INVALID, BROKEN, REFUSED = "ok", "invalid", "broken", "refused"
MS, SECOND = 10**6, 10**9


def reply(what, sent, took):
    if what in (RESET, TIMEOUT):
        return Exchange(None, b"", took, what, sent_ns=sent), ParsedReply("failed", what)
    parsed = {
        OK: ParsedReply("answered"),
        REFUSED: ParsedReply("refused"),
        BROKEN: ParsedReply("failed", f"invalid: {ENDS_EARLY}"),
    }.get(what, ParsedReply("failed", str(what)))
    return Exchange(
        what if type(what) is int else 200, str(what).encode(), took, sent_ns=sent
    ), parsed


class Run:
    """`serve(number, run)` gives what comes of a request, and after how long."""

    def __init__(self, items, at_once, serve, **rule):
        self.results, self.stopped, self.asked, self.now = {}, None, Counter(), 0
        self.most, self.is_dead, self._ends, order = 0, False, [], itertools.count()
        waiting = deque(({}, b"") for _ in range(items))
        self.scheduler = scheduler = Scheduler(at_once, RULE | rule, waiting, self._add, self._stop)
        while not self.stopped:
            while scheduler.has_room():
                flight = scheduler.begin()
                self.asked[flight.request.number] += 1
                self.most = max(self.most, len(scheduler.flights))
                what, took = serve(flight.request.number, self)
                heapq.heappush(self._ends, [self.now + took, next(order), self.now, flight, what])
            if not self._ends:
                break
            self.now, _, sent, flight, what = heapq.heappop(self._ends)
            exchange, parsed = reply(what, sent, self.now - sent)
            scheduler.end(flight, exchange, parsed, is_dead=self.is_dead and what == RESET)

    def _add(self, number, exchange):
        assert number not in self.results
        self.results[number] = exchange

    def _stop(self, why):
        self.stopped = why

    def crash(self, what):
        """All that are in flight end so, at once."""
        for end in self._ends:
            end[0], end[-1] = self.now + 1, what
        heapq.heapify(self._ends)
        return what, 1

    @property
    def wrong(self):
        return sorted(n for n, one in self.results.items() if one.body not in (b"ok", b"refused"))


def uneven(seed):
    chance = random.Random(seed)
    return lambda: chance.randint(100, 2000) * MS


@pytest.mark.parametrize("at_once", [2, 3, 64])
def test_each_is_asked_once_and_all_places_are_used(at_once):
    took = uneven(0)
    run = Run(300, at_once, lambda *_: (OK, took()))
    assert (run.most, run.stopped, run.asked) == (at_once, None, Counter(range(300)))
    assert sorted(run.results) == list(range(300)) != list(run.results)


@pytest.mark.parametrize("what", [500, 400, INVALID, BROKEN])
def test_an_item_that_fails_among_answers_is_wrong_and_is_not_asked_again(what):
    bad, took = [70, 150, 230], uneven(1)
    run = Run(300, 16, lambda n, _: (what, 1) if n in bad else (OK, took()))
    assert (run.stopped, run.wrong, run.asked) == (None, bad, Counter(range(300)))


@pytest.mark.parametrize("what", [500, INVALID])
def test_failures_that_come_before_any_answer_are_not_in_a_row(what):
    bad, took = list(range(0, 300, 7)), uneven(1)
    run = Run(300, 64, lambda n, _: (what, 1) if n in bad else (OK, took()))
    assert (run.stopped, run.wrong, len(run.results)) == (None, bad, 300)


def test_a_batch_that_fails_while_others_are_answered_makes_no_wrong_answer():
    def serve(number, run):
        is_in_batch = number < 32 and number % 2 and run.asked[number] == 1
        return (500 if is_in_batch else OK), SECOND + number % 64 * MS

    run = Run(300, 64, serve)
    assert (run.stopped, run.wrong, len(run.results)) == (None, [], 300)


@pytest.mark.parametrize("at_once", [2, 64])
@pytest.mark.parametrize("what", [500, 503, RESET, TIMEOUT, BROKEN, INVALID, 401])
@pytest.mark.parametrize("goes_on", [False, True])
def test_a_crash_that_lasts_makes_no_wrong_answer(what, at_once, goes_on):
    took = uneven(2)

    def serve(number, run):
        return run.crash(what) if run.asked[100] else (OK, took())

    run = Run(300, at_once, serve, goes_on=goes_on)
    assert (run.stopped, run.wrong) == (STOPPED_ANSWERING, [])
    assert run.scheduler.started <= 100 + at_once


@pytest.mark.parametrize(("alone", "wrong"), [(0, []), (10, [5])])
def test_a_death_is_an_items_own_only_if_it_was_alone(alone, wrong):
    def serve(number, run):
        run.is_dead |= number == 5
        return run.crash(RESET) if run.is_dead else (OK, 100)

    run = Run(300, 8, serve, alone=alone)
    assert (run.stopped, run.wrong) == (DIED, wrong)


@pytest.mark.parametrize("what", [500, RESET, BROKEN])
@pytest.mark.parametrize("at_once", [2, 5, 64])
def test_an_item_that_takes_the_others_down_each_time_is_the_only_wrong_one(what, at_once):
    took = uneven(3)

    def serve(number, run):
        is_there = any(one.request.number == 100 for one in run.scheduler.flights)
        return run.crash(what) if is_there else (OK, took())

    run = Run(300, at_once, serve)
    assert (run.stopped, run.wrong, len(run.results)) == (None, [100], 300)
    assert run.asked[100] == run.results[100].tries <= 4


def test_whole_replies_stay_given_although_they_failed_together():
    run = Run(2, 2, lambda n, _: (OK, 1) if n == CONTROL else (INVALID, 100))
    assert (run.wrong, run.asked[0], run.asked[1]) == ([0, 1], 1, 1)


@pytest.mark.parametrize(("control", "stopped"), [(INVALID, None), (BROKEN, STOPPED_ANSWERING)])
def test_a_control_that_was_never_valid_only_has_to_be_whole(control, stopped):
    replies = {CONTROL: control, 4: INVALID, 5: INVALID}
    run = Run(9, 2, lambda n, _: (replies.get(n, OK), 100), control_was_valid=False)
    assert (run.stopped, run.wrong) == (stopped, [] if stopped else [4, 5])


@pytest.mark.parametrize("busy", [429, 503, RESET])
@pytest.mark.parametrize("places", [1, 5])
def test_a_server_that_turns_away_what_it_has_no_place_for_loses_nothing(busy, places):
    def serve(number, run):
        serving = sum(end[-1] == OK for end in run._ends)
        return (OK, 100) if serving < places else (busy, 1)

    run = Run(200, 32, serve)
    assert (run.stopped, run.wrong, len(run.results)) == (None, [], 200)


def test_a_second_try_hides_no_time():
    run = Run(9, 8, lambda n, run: (503, 5000) if (n, run.asked[n]) == (3, 1) else (OK, 100))
    assert (run.results[3].tries, run.results[3].latency_ns) == (2, 5100)


def test_an_item_that_hangs_is_asked_once_more_alone():
    run = Run(900, 8, lambda n, _: (TIMEOUT, 5000) if n == 3 else (OK, 100))
    assert (run.stopped, run.wrong, run.asked[3], len(run.results)) == (None, [3], 2, 900)


@pytest.mark.parametrize(
    ("bad", "rule", "stopped"),
    [
        ({20, 21, 22}, {}, THREE_FAILURES),
        ({20, 21, 23}, {}, None),
        ({20, 21, 22}, {"goes_on": True}, None),
        ({20, 21, 22}, {"scattered": 21}, None),
    ],
)
def test_three_neighbours_that_fail_stop_it_as_they_would_one_at_a_time(bad, rule, stopped):
    took = uneven(4)
    run = Run(100, 16, lambda n, _: (500 if n in bad else OK, took()), **rule)
    assert (run.stopped, run.wrong) == (stopped, sorted(bad))


@pytest.mark.parametrize(("status", "asked"), [(401, 1), (429, 3)])
def test_a_status_that_stops_a_run_does_so_once_it_is_the_items_own(status, asked):
    run = Run(100, 16, lambda n, _: (status, 1) if n == 20 else (OK, 100))
    assert (run.stopped, run.asked[20]) == (f"the system answered with status {status}", asked)


@pytest.mark.parametrize("seed", range(150))
def test_whatever_the_load_does_the_wrong_items_are_those_that_fail_alone(seed):
    chance = random.Random(seed)
    kinds = [500, 503, RESET, TIMEOUT, INVALID, BROKEN, REFUSED]
    own = {n: chance.choice(kinds) for n in range(0, 120, 2) if chance.random() < 0.15}
    at_once, took = chance.choice([2, 3, 8, 64, 200]), uneven(seed)

    def serve(number, run):
        has_company = len(run.scheduler.flights) > 1
        if has_company and chance.random() < 0.02:
            return run.crash(chance.choice([500, RESET, BROKEN]))
        if has_company and chance.random() < 0.05:
            return chance.choice([429, 503, RESET]), 1
        return own.get(number, OK), took()

    run = Run(120, at_once, serve)
    assert (run.stopped, len(run.results)) == (None, 120)
    assert run.wrong == sorted(n for n, what in own.items() if what != REFUSED)
    assert run.most <= at_once


def test_a_request_is_not_late_while_older_ones_are_served():
    waiting, timeout = deque([({}, b"")] * 3), 10 * SECOND
    scheduler = Scheduler(3, RULE, waiting, lambda *_: None, print)
    first, second, third = (scheduler.begin() for _ in range(3))
    assert scheduler.queued_until(third, 50 * SECOND, timeout) > 50 * SECOND
    scheduler.end(first, *reply(OK, 0, 55 * SECOND), is_dead=False)
    assert scheduler.queued_until(second, 64 * SECOND, timeout) > 64 * SECOND
    # Once the older one is late too, they do not take a whole timeout each.
    assert scheduler.queued_until(second, 66 * SECOND, timeout) < 66 * SECOND
    assert scheduler.queued_until(third, 66 * SECOND, timeout) < 66 * SECOND
