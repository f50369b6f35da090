"""A provider's faults lower no score, and a system's own results are final."""

import csv
import itertools
import random
import signal
import threading
import time

import pytest

from sealrun.manifests.inputs.api import Api
from sealrun.orchestrator.plan import hosted
from tests.lab import SECRET, wait_for
from tests.parts.chat_api import error, honest, stream
from tests.parts.chat_server import event
from tests.parts.hosted import SHORT_WAITS

SSE = {"Content-Type": "text/event-stream"}
OVERLOADED = b'{"error": {"code": 502, "message": "Provider returned error"}}'
PASSING = [
    lambda: error(429, "Slow down", {"Retry-After": "0"}),
    lambda: error(429, "Too many tokens, please wait before trying again."),
    *(
        lambda s=status: error(s, "Try again")
        for status in (404, 408, 498, 500, 502, 503, 504, 520, 529)
    ),
    lambda: error(401, "The key could not be looked up"),
    lambda: error(503, "The content filter is unavailable"),
    lambda: "reset",
    lambda: (200, {}, [OVERLOADED]),
    lambda: (200, {"Content-Type": "text/html"}, [b"<html>Back soon</html>"]),
    lambda: (200, SSE, []),
    lambda: (200, SSE, [event({"content": "0"}), b"data: %b\n\n" % OVERLOADED]),
    lambda: (200, SSE, [event({"content": "0"}), "reset"]),
    lambda: (200, SSE, [event({"content": "0"}), b'data: {"choices": [{"del']),
    lambda: stream("0", finish=None, done=False),
    lambda: stream("0", finish=None),
    lambda: stream("0", finish="error"),
    lambda: stream("0", finish="insufficient_system_resource"),
]


def test_each_passing_fault_is_waited_out_within_the_one_attempt(theirs):
    theirs.seal(count=len(PASSING) + 3)
    theirs.on_items(lambda n, tries, _: n <= len(PASSING) and tries <= 4 and PASSING[n - 1]())
    ran = theirs.measure()
    assert (ran["score"]["accuracy"], ran["items"]["failed"]) == (1, 0)
    assert list(theirs.sent.values()) == [5] * len(PASSING) + [1] * 3
    assert theirs.on_board()["sent_again"] == ran["score"]["sent_again"] == len(PASSING)
    (line, _) = theirs.lab.run("report", ran["dir"])["claims"]["items"]["lines"]
    assert f"{len(PASSING)} sent again" in line


@pytest.mark.parametrize(
    "fails",
    [
        lambda: itertools.cycle([True, False]),
        lambda: itertools.cycle([True, True, False]),
        lambda: (draw.random() < 0.67 for draw in itertools.repeat(random.Random(1))),
    ],
    ids=["every second", "two of three", "at random"],
)
def test_a_flaky_api_fails_no_gate_and_no_item(theirs, fails):
    theirs.seal(count=40)
    turns = fails()
    theirs.server.answer = lambda _: next(turns) and error(503, "Overloaded")
    assert theirs.measure()["score"]["accuracy"] == 1
    assert theirs.on_board()["rank"] == 1


def test_retry_after_is_obeyed_and_is_no_part_of_the_latency(theirs):
    theirs.seal()
    times = []

    def answer(number, tries, _):
        times.extend([time.monotonic()] * (number == 3))
        return (number, tries) == (3, 1) and error(429, "Slow down", {"Retry-After": "2"})

    theirs.on_items(answer)
    third = theirs.measure().attempt.raw[2]
    assert times[1] - times[0] >= 2 > third["latency_s"]
    assert (third["ok"], third["tries"]) == (True, 2)


@pytest.mark.parametrize(
    "outage",
    [
        lambda: error(503, "Down for repairs"),
        lambda: error(429, "Down for repairs", {"Retry-After": "7200"}),
        lambda: error(402, "Down for repairs"),
        lambda: error(400, "Down for repairs: your credit balance is too low"),
        lambda: error(404, "Down for repairs"),
        lambda: error(403, "Your account has been flagged. See our usage policies."),
        lambda: stream(time.sleep(1.5) or "0" for _ in range(1)),
    ],
    ids=["503", "a long wait", "402", "400", "404", "like a filter", "silence"],
)
def test_a_provider_that_stays_down_ends_the_attempt_and_costs_no_item(theirs, outage):
    theirs.seal()
    theirs.row(tables='[limits]\nrequest_timeout = "1s"')
    theirs.server.answer = lambda _: 7 in theirs.sent and outage()
    ran = theirs.measure(expect=4)
    assert (ran["fault"], ran["items"]["answered"], ran["items"]["failed"]) == (
        "infrastructure",
        6,
        0,
    )
    assert (ran["items"]["released"], ran.attempt.receipt["stream"]["unmeasured"]) == (7, 1)
    assert "To go on at item 7" in ran.stderr
    assert theirs.on_board()["rank"] is None
    theirs.server.answer = lambda _: None
    score = theirs.measure("--resume")["score"]
    assert (score["accuracy"], score["sent_again"]) == (1, 1)
    assert [n for n, tries in theirs.sent.items() if tries > 1] == [7]


@pytest.mark.parametrize("flaky", [False, True])
def test_an_item_that_fails_while_others_succeed_is_the_systems_failure(theirs, flaky):
    theirs.seal()
    draw, hard = random.Random(2), {2: 500, 5: 429, 8: 403, 11: 404}

    def answer(request):
        status = hard.get(theirs.number_of(request)) or (flaky and draw.random() < 0.3 and 503)
        return status and error(status, "No.")

    theirs.server.answer = answer
    ran = theirs.measure()
    assert {r["position"]: r["status_code"] for r in ran.attempt.raw if not r["ok"]} == hard
    assert ran["score"]["accuracy"] == pytest.approx(8 / 12)


def test_a_systems_own_result_is_never_asked_again(theirs):
    theirs.seal()
    theirs.row(tables='[limits]\nrequest_timeout = "1s"')
    own = {
        1: lambda: stream("0"),
        3: lambda: (200, SSE, [b"data: not JSON\n\n", b"data: [DONE]\n\n"]),
        5: lambda: error(400, "Something about this item"),
        7: lambda: stream(time.sleep(1.5) or "7" for _ in range(1)),
    }
    theirs.on_items(lambda n, *_: n in own and own[n]())
    assert theirs.measure()["items"]["failed"] == 3
    assert set(theirs.sent.values()) == {1}


def test_one_stray_fault_gives_a_timeout_no_second_chance(theirs):
    theirs.seal()
    theirs.row(tables='[limits]\nrequest_timeout = "1s"')
    strays = [error(429, "Slow down")]

    def answer(request):
        if theirs.number_of(request) == 3:
            return stream(time.sleep(1.5) or "3" for _ in range(1))
        return 3 in theirs.sent and strays and strays.pop()

    theirs.server.answer = answer
    assert (theirs.measure()["items"]["failed"], theirs.sent[3], strays) == (1, 1, [])


def test_a_stall_that_ends_during_the_control_costs_no_item(theirs):
    theirs.seal()
    theirs.row(tables='[limits]\nrequest_timeout = "2s"')
    until = []

    def answer(_):
        until.extend([time.monotonic() + 3.5] * (3 in theirs.sent))
        time.sleep(max(0, until[0] - time.monotonic()) if until else 0)

    theirs.server.answer = answer
    assert (theirs.measure()["score"]["accuracy"], theirs.sent[3]) == (1, 2)


def test_an_item_that_fails_slowly_is_not_taken_for_an_outage(theirs, monkeypatch):
    monkeypatch.setattr("sealrun.orchestrator.attempt.retries.PATIENCE_S", 0.15)
    theirs.seal()
    theirs.on_items(lambda n, *_: n == 3 and (time.sleep(0.1) or error(504, "Gateway timeout")))
    assert theirs.measure()["items"]["failed"] == 1


def test_a_controller_that_is_paused_costs_no_item(theirs):
    theirs.seal()
    theirs.row(tables='[limits]\nrequest_timeout = "2s"')
    paused = threading.Event()
    theirs.on_items(lambda n, tries, _: (n, tries) == (3, 1) and paused.wait(60) and None)
    process = theirs.lab.start("measure", "theirs")
    wait_for(lambda: 3 in theirs.sent, "the third item")
    process.send_signal(signal.SIGSTOP)
    paused.set()
    time.sleep(2.5)
    process.send_signal(signal.SIGCONT)
    third = theirs.lab.finish(process, 0).attempt.raw[2]
    assert (third["ok"], third["latency_s"] < 2) == (True, True)


def test_an_outage_that_outlasts_a_timeout_costs_no_item(theirs):
    theirs.seal()
    theirs.row(tables='[limits]\nrequest_timeout = "1s"')
    stalls = [0.8, 0.8, 1.5]

    def answer(_):
        return 3 in theirs.sent and stalls and (time.sleep(stalls.pop()) or error(504, "Timeout"))

    theirs.server.answer = answer
    assert theirs.measure()["score"]["accuracy"] == 1


def test_credit_that_is_enough_for_the_controls_alone_is_not_the_systems_failure(theirs):
    theirs.seal()
    theirs.on_items(lambda n, *_: n >= 5 and error(402, "This request requires more credits"))
    ran = theirs.measure(expect=4)
    assert (ran["fault"], ran["items"]["failed"]) == ("infrastructure", 0)
    assert "credit" in ran["mend"]


@pytest.mark.parametrize(
    "limited",
    [
        lambda: error(413, "Request too large on tokens per minute"),
        lambda: (200, SSE, [event(error={"code": 429, "message": "Slow down"})]),
    ],
    ids=["413", "inside a 200"],
)
def test_a_rate_limit_under_another_status_is_waited_for_as_long(theirs, limited):
    theirs.seal()
    times = []
    theirs.on_items(lambda n, *_: n == 3 and (times.append(time.monotonic()) or limited()))
    theirs.measure()
    assert times[-1] - times[0] >= 5 * SHORT_WAITS["LONGEST_WAIT_S"]


def test_a_result_stands_whatever_breaks_after_it(theirs):
    theirs.seal()
    strays = [error(429, "Slow down") for _ in range(5)]

    def answer(request):
        if theirs.number_of(request) == 2:
            return 200, SSE, [*stream("0")[2], "reset"]
        if theirs.number_of(request) == 4:
            return stream([{"refusal": "I will not."}])
        return 4 in theirs.sent and strays and strays.pop()

    theirs.server.answer = answer
    assert theirs.measure()["score"]["accuracy"] == pytest.approx(10 / 12)
    assert set(theirs.sent.values()) == {1}


def test_rejections_in_unknown_words_end_no_run(theirs):
    theirs.seal()
    theirs.on_items(lambda n, *_: n <= 4 and error(400, "We would rather not."))
    assert theirs.measure()["score"]["accuracy"] == pytest.approx(8 / 12)


def test_blocked_and_over_long_items_are_refusals_and_every_output_counts_alike(theirs):
    theirs.seal(count=16)
    replies = [
        lambda: error(400, "The response was filtered", code="content_filter"),
        lambda: error(403, 'It requires moderation. Your input was flagged for "violence"'),
        lambda: stream("3", finish="content_filter"),
        lambda: error(400, "The input token count (99) exceeds the maximum number of tokens"),
        lambda: error(400, "This model's maximum prompt length is 8 but the request has 9 tokens"),
        lambda: (200, {}, [b'{"error": {"message": "prompt is too long: 9 tokens > 8"}}']),
        lambda: stream("0", finish="length"),
        lambda: error(400, "Could not finish: max_tokens or model output limit was reached."),
        lambda: error(400, "Something else"),
    ]
    theirs.on_items(lambda n, *_: n <= len(replies) and replies[n - 1]())
    ran, lab = theirs.measure(), theirs.lab
    assert set(theirs.sent.values()) == {1}
    assert ran["score"]["accuracy"] == pytest.approx(7 / 16)
    counts, row = {"refused": 6, "failed": 1, "cut_off": 2}, theirs.on_board()
    (line,) = csv.DictReader((lab.root / "reports/board.csv").read_text().splitlines())
    for found in (ran["items"] | ran["score"], ran["score"]["items"] | ran["score"], row, line):
        assert {name: int(found[name]) for name in counts} == counts
    for name in ("board.md", "board.html"):
        assert "6 / 1 / 2" in (lab.root / "reports" / name).read_text().replace("\\", "")
    report = (lab.root / "reports/theirs/001/report.md").read_text()
    summary = theirs.measure(as_json=False).text
    for text in (summary, lab.run("score", ran["dir"], as_json=False).text, report):
        assert "6 refused, 1 failed, 2 cut off" in text


@pytest.mark.parametrize("ending", ["Ctrl-C", "kill", "lease"])
def test_the_item_in_flight_when_the_attempt_ends_is_asked_again(theirs, ending):
    theirs.seal()
    ended, lab = threading.Event(), theirs.lab
    theirs.on_items(lambda n, tries, request: (n, tries) == (12, 1) and ended.wait(60) and None)
    process = lab.start("measure", "theirs", *["--lease", "8s"] * (ending == "lease"))
    wait_for(lambda: 12 in theirs.sent, "the last item")
    if ending != "lease":
        process.send_signal(signal.SIGINT if ending == "Ctrl-C" else signal.SIGKILL)
    lab.finish(process, {"Ctrl-C": 130, "kill": -9, "lease": 4}[ending])
    ended.set()
    lab.run("reap")
    score = theirs.measure("--resume")["score"]
    assert (score["accuracy"], score["sent_again"]) == (1, 1)


def test_what_a_provider_says_of_an_item_is_not_shown(theirs):
    theirs.seal()
    theirs.server.answer = lambda request: 2 in theirs.sent and error(503, str(request))
    ran = theirs.measure(expect=4)
    assert "Ticket" in ran.stderr
    assert SECRET not in ran.text + str(ran.attempt.receipt)


def test_tries_that_broke_off_are_paid_for(theirs):
    theirs.seal()
    tariff = 'base_model = "x"\nreason = "Their list."\nrates = {input = 0.0001, output = 1}'
    theirs.row(tables=f"[pricing]\n{tariff}")
    costly = {"prompt_tokens": 50, "completion_tokens": 10**5}
    theirs.on_items(
        lambda n, tries, r: n <= 3 and tries == 1 and honest(r, finish=None, usage=costly)
    )
    assert float(theirs.measure()["cost"]["usd"]) == pytest.approx(0.3, abs=0.001)


def test_the_budget_stops_an_api_whose_price_nobody_gave(lab, theirs, monkeypatch):
    urls = "https://api.example.org", "https://127.0.0.1:1", "https://localhost"
    assert [hosted._may_bill(Api(url=url, key_env="K")) for url in urls] == [True, False, False]
    monkeypatch.setattr(hosted, "_may_bill", lambda _: True)
    theirs.seal()
    theirs.row()
    ran = lab.run("measure", "theirs", "--budget", "0.0001", expect=3)
    assert ran["failed_checks"] == ["fits-budget"] and "budget assumes" in ran.stderr
