"""Pools that allow many items at once, from `seal` to the score."""

import json
import shutil
import signal
from collections import Counter
from itertools import chain
from types import SimpleNamespace

import pytest

from sealrun.manifests.evidence.result_log import largest_window, window_after
from sealrun.manifests.evidence.results import ItemResult, refusals_of
from sealrun.orchestrator.attempt.determinism import to_repeat
from tests.evidence.operator import killed
from tests.lab import make_items, wait_for
from tests.marks import slow

# The toy server, counting those in flight. Past `places`, it answers 500.
COUNTING = """before=
import threading
R, busy = reply_to, threading.Semaphore(int(HABITS.get("places", 999)))
def reply_to(body):
    if not busy.acquire(blocking=False):
        return 500, {}
    try:
        return R(body)
    finally:
        busy.release()
"""


def sealed(lab, count, cues=None, at_once=8):
    items = make_items(count, cues)
    lab.seal(items, "secret", "--concurrency", at_once)
    return [item["state"] for item in items]


@pytest.mark.parametrize("given", [0, -1, 1025])
def test_a_concurrency_out_of_range_is_refused(lab, given):
    path = lab.root.parent / "items.jsonl"
    path.write_text(json.dumps(make_items(1)[0]))
    ran = lab.run("seal", path, "--pool", "p", "--concurrency", given, expect=2)
    assert "from 1 to 1,024" in ran.stderr
    assert not (lab.root / "pools" / "p").exists()


def test_it_is_a_term_of_the_pool_that_cannot_be_changed(lab):
    sealed(lab, 12)
    path = lab.root.parent / "again.jsonl"
    path.write_text("".join(json.dumps(item) + "\n" for item in make_items(12)))
    assert "a different pool" in lab.run("seal", path, "--pool", "secret", expect=2).stderr
    lab.row()
    record = lab.root / "pools" / "secret" / "pool.json"
    record.write_text(record.read_text().replace('"concurrency": 8', '"concurrency": 9'))
    assert "not as it was sealed" in lab.run("measure", "toy", expect=2).stderr


def test_many_at_once_give_the_results_of_one_at_a_time(lab):
    cues = {5: "!500", 17: "!invalid", 30: "!422", 31: "!500"}
    texts = sealed(lab, 160, cues)
    lab.seal(make_items(160, cues, "zq-serial-text"), "serial")
    lab.row("toy", "delay=0.02")
    many, one = (lab.run("measure", "toy", "--pool", pool) for pool in ("secret", "serial"))
    receipt, stream = many.attempt.receipt, many.attempt.receipt["stream"]
    assert (receipt["concurrency"], stream["at_once"], stream["most_at_once"]) == (8, 8, 8)
    assert one.attempt.receipt["stream"]["most_at_once"] == 1
    assert stream["sent_sha256"] == stream["received_sha256"] is not None

    def by_position(ran):
        return sorted((r["position"], r["outcome"], r["prediction"]) for r in ran.attempt.raw)

    assert by_position(many) == by_position(one)
    assert Counter(many.attempt.seen) == Counter(texts + texts[:4] + texts[5:16] + texts[17:18])
    assert many["determinism"]["bit_identical"] == 16
    assert many.attempt.check("fits-lease")["evidence"]["at_once"] == 8
    lab.run("verify", many.attempt.path)


@pytest.mark.parametrize("how", ["places=3", slow("one_thread"), slow("row")])
def test_a_server_that_takes_fewer_loses_no_item(lab, how):
    sealed(lab, 60, at_once=16)
    limits = "[limits]\nconcurrency = 2" if how == "row" else ""
    lab.row("toy", "delay=0.05", how, COUNTING, tables=limits)
    ran = lab.run("measure", "toy")
    assert (ran["items"]["answered"], ran["score"]["sent_again"]) == (60, 0)
    at_once = ran.attempt.receipt["stream"]["at_once"]
    assert at_once in {"places=3": (2, 3), "one_thread": (16,), "row": (2,)}[how]


@pytest.mark.slow
def test_a_system_that_the_load_kills_is_refused_before_any_item(lab):
    sealed(lab, 60)
    lab.row("toy", "delay=0.1", "places=1", COUNTING.replace("return 500, {}", "os._exit(1)"))
    ran = lab.run("measure", "toy", expect=3)
    assert "`concurrency` under [limits]" in ran.attempt.check("answers-timed-requests")["mend"]
    assert ran["items"]["released"] == 0


@pytest.mark.slow
def test_a_crash_costs_only_the_item_that_causes_it(lab):
    sealed(lab, 60, {30: "!die"})
    lab.row("toy", "delay=0.1", tables='[waivers]\nsurvives-long-input = "It dies."')
    first = lab.run("measure", "toy", expect=4)
    assert (first["fault"], first["items"]["failed"]) == ("system", 0)
    assert first.attempt.receipt["stream"]["unmeasured"] > 1
    second = lab.run("measure", "toy", "--resume", expect=4)
    assert [r["position"] for r in second.attempt.raw if not r["ok"]] == [30]
    alone = first.attempt.receipt["stream"]["unmeasured"]
    assert second.attempt.receipt["stream"]["projected_seconds"] > alone * 0.1
    counts = lab.run("measure", "toy", "--resume")["score"]["items"]
    assert (counts["answered"], counts["failed"]) == (59, 1)


@pytest.mark.parametrize("ending", [signal.SIGKILL, slow(signal.SIGINT)])
def test_a_resume_asks_exactly_the_items_without_a_result(lab, ending):
    stuck = [10, 11, 12, 13, 25, 26, 40, 41]
    texts = sealed(lab, 80, dict.fromkeys(stuck, "!waits"))
    # Those stall until the eighth has taken the last place. A resume begins with them.
    waits = (
        "before=R = reply_to; reply_to = lambda body: (b'!waits' in body and b'text 1 ' in "
        "open('/out/seen.jsonl', 'rb').read() and time.sleep(600)) or R(body)"
    )
    lab.row("toy", "delay=0.05", waits)
    process = lab.start("measure", "toy")
    wait_for(lambda: len(lab.attempt(1).raw) == 41 - 8, "every place to be stuck")
    process.send_signal(ending)
    process.wait()
    lab.run("reap")
    stream = lab.attempt(1).receipt["stream"]
    assert (stream["unmeasured"], stream["next_position"]) == (8, 10)

    process = lab.start(
        "measure", "toy", "--resume", module="tests.crashing", env={"KILL_AT": "after:batch"}
    )
    lab.finish(process, -9)
    lab.run("reap")
    ran = lab.run("measure", "toy", "--resume")
    by_attempt = [[r["position"] for r in lab.attempt(n).raw] for n in (1, 2, 3)]
    assert sorted(chain(*by_attempt)) == list(range(1, 81))
    assert all(by_attempt)
    assert not {texts[p - 1] for p in by_attempt[0]} & set(lab.attempt(2).seen)
    assert (ran["score"]["items"]["answered"], ran["score"]["sent_again"] >= 8) == (80, True)
    # Which items a system held back is its choice, so no public file may list them.
    second = lab.attempt(2).receipt
    assert (second["asked_again"], second["measured_ahead"]) == ([], 24)
    lab.run("audit")


def test_a_run_cannot_go_on_at_another_concurrency(lab):
    sealed(lab, 12)
    lab.row()
    killed(lab, "after:stream", "measure", "toy")
    lab.run("reap")
    shutil.rmtree(lab.root / "pools" / "secret")
    sealed(lab, 12, at_once=2)
    assert "another concurrency" in lab.run("measure", "toy", "--resume", expect=2).stderr


def results(latencies):
    known = {"task_id": "", "outcome": "answered", "error": None, "request_bytes": 1}
    return [
        ItemResult(position=n, ok=seconds > 0, latency_s=abs(seconds), **known)
        for n, seconds in enumerate(latencies, 1)
    ]


@pytest.mark.parametrize(
    ("latencies", "at_once", "positions"),
    [
        ([2] * 1000, 1, range(1, 51)),
        ([2] * 60, 1, range(1, 6)),
        ([0.9] * 320, 64, []),
        ([0.01] * 5, 1, [1]),
        ([60] * 5, 1, []),
        ([500, -1, *[1] * 98], 1, range(3, 13)),
        ([30] * 5000, 256, range(1, 257)),
        ([30] * 320, 64, []),
        ([0.25] * 320, 64, range(1, 33)),
    ],
)
def test_the_repeat_takes_a_tenth_of_the_items_and_of_the_time(latencies, at_once, positions):
    chosen, within_s = to_repeat(results(latencies), at_once)
    assert [one.position for one in chosen] == list(positions)
    assert within_s == pytest.approx(max(1, sum(map(abs, latencies)) / at_once / 10))


def test_the_refusals_in_a_receipt_do_not_show_their_order():
    refused = [SimpleNamespace(position=n, outcome="refused") for n in (7, 2, 5)]
    assert refusals_of(refused, [2, 7], [5]).actual == [2, 5, 7]


@pytest.mark.parametrize(("seconds", "window"), [(60, 128), (0.25, 319), (0.01, 512)])
def test_the_window_holds_those_in_flight_and_about_a_seconds_worth(seconds, window):
    done = [SimpleNamespace(latency_s=seconds)] * 500
    assert window_after(done, largest_window(1500, 64), 64) == window
