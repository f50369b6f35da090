"""With many requests in flight, a provider's faults and our own load still lower no score."""

import random
import signal
import threading
import time
from collections import Counter

import pytest

from sealrun.manifests.evidence import result_log
from sealrun.orchestrator.attempt.hosted_load import Width
from tests.lab import wait_for
from tests.parts.chat_api import asked, error, honest, stream

TARIFF = '[pricing]\nbase_model = "x"\nreason = "A list."\nrates = {input = 0.0001, output = 100}'


class Slots:
    """Takes its time over each request, and counts how many it has at once."""

    def __init__(self, theirs, most=10**6, seconds=0.03, answer=lambda request: None):
        self.most, self.seconds, self.answer, self.lock = most, seconds, answer, threading.Lock()
        self.busy = self.peak = self.turned_away = 0
        theirs.server.answer = self

    def __call__(self, request):
        with self.lock:
            if self.busy >= self.most:
                self.turned_away += 1
                return error(429, "Too many concurrent requests")
            self.busy += 1
            self.peak = max(self.peak, self.busy)
        time.sleep(self.seconds * random.uniform(0.5, 1.5))
        with self.lock:
            self.busy -= 1
        return self.answer(request)


def controls_since_items(theirs):
    numbers = [theirs.number_of(request) for _, request in theirs.server.requests]
    return numbers[next(n for n, number in enumerate(numbers) if number) :].count(0)


@pytest.mark.parametrize("at_once", [8, pytest.param(128, marks=pytest.mark.slow)])
def test_so_many_are_in_flight_and_no_more(theirs, at_once):
    theirs.seal(f"--concurrency={at_once}", count=2 * at_once)
    together = threading.Barrier(at_once)
    slots = Slots(theirs, answer=lambda r: None)
    theirs.server.answer = lambda r: (theirs.number_of(r) and together.wait(30) and 0) or slots(r)
    ran = theirs.measure()
    found = ran.attempt.receipt["stream"]
    assert (ran["score"]["accuracy"], set(theirs.sent.values())) == (1, {1})
    assert (found["at_once"], found["most_at_once"], found["exact"]) == (at_once, at_once, True)
    assert slots.peak <= at_once
    assert "one item at a time" not in str(ran.attempt.receipt["hosted"]["not_promised"])
    theirs.lab.run("verify", ran["dir"])


@pytest.mark.parametrize("most", [1, 4])
def test_a_limit_on_concurrent_requests_is_kept_to_and_costs_no_item(theirs, most):
    theirs.seal("--concurrency=16", count=100)
    slots = Slots(theirs, most, seconds=0.01)
    assert theirs.measure()["score"]["accuracy"] == 1
    assert slots.peak == most and slots.turned_away < 60


@pytest.mark.parametrize(("most", "faults"), [(8, 0.1), (32, 0.05), (256, 0.2)])
def test_stray_faults_do_not_wear_the_width_down(most, faults):
    width, draw, widths = Width(most), random.Random(1), []
    for _ in range(5000):
        if draw.random() < faults:
            width.lower(width.now - 1)
        else:
            width.grow()
        widths.append(width.now)
    assert sum(widths) / len(widths) > 0.75 * most


def test_a_provider_that_queues_past_the_timeout_loses_no_item(theirs):
    theirs.seal("--concurrency=8", count=12)
    theirs.row(tables='[limits]\nrequest_timeout = "1s"')
    one = threading.Lock()

    def in_turn(*_):
        with one:
            time.sleep(0.2)

    theirs.on_items(in_turn)
    assert theirs.measure()["score"]["accuracy"] == 1


def test_the_pace_and_retry_after_hold_for_all(theirs):
    theirs.seal("--concurrency=8", count=16)
    theirs.row(api="requests_per_minute = 1200")
    times, told = [], []

    def answer(number, tries, _):
        times.append(time.monotonic())
        if (number, tries) == (12, 1):
            told.append(times[-1])
            return error(429, "Slow down", {"Retry-After": "1"})
        return time.sleep(0.2)

    theirs.on_items(answer)
    assert theirs.measure()["score"]["accuracy"] == 1
    assert times[10] - times[0] > 0.3
    assert not [at for at in times if told[0] + 0.5 < at < told[0] + 1]


@pytest.mark.parametrize("at_once", [1, 256])
def test_the_time_gate_goes_by_the_pace_and_does_not_wait_for_a_burst(theirs, at_once):
    theirs.seal(f"--concurrency={at_once}", count=3000)
    theirs.row(api="requests_per_minute = 3000")
    ran = theirs.measure("--lease", "80s", expect=3)
    assert (ran["failed_checks"], theirs.sent) == (["fits-lease"], {})
    assert len(theirs.server.requests) < 50


@pytest.mark.parametrize(
    "outage",
    [
        lambda: error(503, "Down for repairs"),
        lambda: error(429, "Down for repairs", {"Retry-After": "7200"}),
        lambda: error(400, "Your credit balance is too low"),
        lambda: error(403, "Your account has been flagged. See our usage policies."),
    ],
    ids=["503", "a long wait", "400", "like a filter"],
)
def test_an_outage_leaves_those_in_flight_unmeasured_and_a_resume_asks_them(
    theirs, outage, monkeypatch
):
    monkeypatch.setattr("sealrun.orchestrator.attempt.retries.PATIENCE_S", 0.3)
    theirs.seal("--concurrency=8", count=60)
    Slots(theirs, answer=lambda _: 30 in theirs.sent and outage())
    ran = theirs.measure(expect=4)
    items, before = ran["items"], theirs.sent
    assert (ran["fault"], items["failed"], items["refused"]) == ("infrastructure", 0, 0)
    assert 0 < items["released"] - items["answered"] <= 8
    assert items["released"] == len(before)
    assert sum(tries > 2 for tries in before.values()) <= 1
    measured = {result["position"] for result in ran.attempt.raw}
    Slots(theirs)
    assert theirs.measure("--resume")["score"]["accuracy"] == 1
    assert theirs.sent - before == Counter(set(range(1, 61)) - measured)


@pytest.mark.parametrize("status", [400, 503])
def test_a_short_outage_and_stray_faults_cost_no_item(theirs, status):
    theirs.seal("--concurrency=8", count=80)
    draw, down = random.Random(1), [status] * 8

    def answer(request):
        if 20 in theirs.sent and down and not theirs.number_of(request):
            down.pop()
        if 20 in theirs.sent and len(down) > 6:
            return error(status, "No.")
        return draw.random() < 0.1 and error(502, "Bad gateway")

    Slots(theirs, answer=answer)
    assert theirs.measure()["score"]["accuracy"] == 1


def test_the_systems_own_failures_count_and_its_results_are_final(theirs):
    theirs.seal("--concurrency=8", count=40)
    theirs.row(tables='[limits]\nrequest_timeout = "1s"')
    own = {
        2: lambda: error(500, "No."),
        5: lambda: error(400, "Something about this item"),
        6: lambda: error(400, "The response was filtered", code="content_filter"),
        9: lambda: stream("0"),
        12: lambda: stream(time.sleep(1.5) or "12" for _ in range(1)),
    }
    Slots(theirs, answer=lambda r: (make := own.get(theirs.number_of(r))) and make())
    ran = theirs.measure()
    assert {r["position"] for r in ran.attempt.raw if not r["ok"]} == {2, 5, 6, 12}
    assert {number for number, tries in theirs.sent.items() if tries > 1} == {2, 12}
    assert {r["position"]: r["tries"] for r in ran.attempt.raw} == theirs.sent


def test_many_refusals_share_their_controls(theirs):
    theirs.seal("--concurrency=16", count=64)
    filtered = error(400, "The response was filtered", code="content_filter")
    Slots(theirs, seconds=0.1, answer=lambda r: theirs.number_of(r) > 8 and filtered)
    assert theirs.measure()["items"]["refused"] == 56
    assert set(theirs.sent.values()) == {1} and controls_since_items(theirs) < 28


@pytest.mark.parametrize(("invalid", "status"), [({2, 4, 6, 8}, 0), ({3, 4, 5}, 4)])
def test_failures_are_in_a_row_by_the_pools_order(theirs, invalid, status):
    theirs.seal("--concurrency=8", count=60)
    broken = 200, {"Content-Type": "text/event-stream"}, [b"data: no JSON\n\n", b"data: [DONE]\n\n"]
    theirs.on_items(lambda n, *_: broken if n in invalid else time.sleep(0.1))
    ran = theirs.measure(expect=status)
    assert ran["items"]["failed"] == len(invalid)
    assert (ran["items"]["released"] < 60) == bool(status)


def test_the_budget_holds_the_longest_answers_of_all_in_flight(theirs):
    theirs.seal("--concurrency=8", "--max-tokens=1000", count=40)
    theirs.row(tables=TARIFF)
    usage = {"prompt_tokens": 50, "completion_tokens": 1000}
    Slots(theirs, answer=lambda r: "say:" in asked(r) and theirs.sent and honest(r, usage=usage))
    ran = theirs.measure("--budget", "1.2", expect=4)
    assert 1 < float(ran["cost"]["usd"]) <= 1.2
    assert ran["items"]["released"] == ran["items"]["answered"] == len(theirs.sent)


@pytest.mark.parametrize(
    "ending", ["Ctrl-C", "kill", pytest.param("lease", marks=pytest.mark.slow)]
)
def test_those_in_flight_when_the_attempt_ends_are_asked_again(theirs, ending):
    theirs.seal("--concurrency=4", "--max-tokens=200", count=20)
    theirs.row(tables=TARIFF)
    ended, lab, slow = threading.Event(), theirs.lab, {3, 7, 11, 15}

    def words():
        yield from ["and "] * 100
        ended.wait(60)

    theirs.on_items(lambda n, tries, _: n in slow and tries == 1 and stream(words()))
    process = lab.start("measure", "theirs", *["--lease", "15s"] * (ending == "lease"))
    raw = lab.root / "runs/theirs/001/private/raw.jsonl"
    wait_for(lambda: 15 in theirs.sent and raw.read_text().count("\n") == 11, "the slow items")
    time.sleep(0.5)
    if ending != "lease":
        process.send_signal(signal.SIGINT if ending == "Ctrl-C" else signal.SIGKILL)
    ran = lab.finish(process, {"Ctrl-C": 130, "kill": -9, "lease": 4}[ending])
    ended.set()
    if ending != "kill":
        assert (ran["items"]["released"], ran["items"]["answered"]) == (15, 11)
        assert float(ran["cost"]["usd"]) > 0.039
    lab.run("reap")
    assert theirs.measure("--resume")["score"]["accuracy"] == 1
    assert {number for number, tries in theirs.sent.items() if tries > 1} == slow


@pytest.mark.slow
def test_a_controller_that_is_paused_past_the_timeout_costs_no_item(theirs):
    theirs.seal("--concurrency=4")
    theirs.row(tables='[limits]\nrequest_timeout = "2s"')
    paused = threading.Event()
    theirs.on_items(lambda *_: paused.wait(60) and None)
    process = theirs.lab.start("measure", "theirs")
    wait_for(lambda: len(theirs.sent) == 4, "the first round")
    process.send_signal(signal.SIGSTOP)
    paused.set()
    time.sleep(2.5)
    process.send_signal(signal.SIGCONT)
    assert theirs.lab.finish(process, 0)["score"]["accuracy"] == 1


def test_a_slow_disk_is_no_pause_and_no_timeout(theirs, monkeypatch):
    theirs.seal("--concurrency=4", count=8)
    theirs.row(tables='[limits]\nrequest_timeout = "1s"')
    delays, add_batch = [1.5], result_log.add_batch
    monkeypatch.setattr(
        result_log,
        "add_batch",
        lambda *a: (time.sleep(delays.pop() if delays else 0), add_batch(*a)),
    )
    theirs.on_items(lambda n, *_: time.sleep(0.2 * (n > 1)))
    assert (theirs.measure()["score"]["accuracy"], set(theirs.sent.values())) == (1, {1})
    assert not delays


def test_a_long_stream_is_whole_although_it_was_packed(theirs):
    theirs.seal("--concurrency=4", "--max-tokens=5000", count=4)
    theirs.on_items(lambda n, *_: stream([*["and "] * 3000, str(n)]))
    ran = theirs.measure()
    assert (ran["score"]["accuracy"], {r["pieces"] for r in ran.attempt.raw}) == (1, {3001})
