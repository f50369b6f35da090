"""The conditions of a timing, and each warning."""

import os
import random
from types import SimpleNamespace

import pytest

from sealrun.runners.agent.probes import conditions as probe
from sealrun.runners.agent.wire.passes import ConditionsReading, CpuSeconds, PassAccount
from sealrun.runners.client.conditions import conditions_of
from tests.lab import make_items, wait_for
from tests.orchestrator.gates.test_gpu import FOREIGN, OTHER, OWN, card
from tests.orchestrator.results.made import result
from tests.parts.gpu import Gpu, change_gpu

QUIET = {"all": 20, "busy": 11, "steal": 0, "ours": 10}


def warnings(spans_ms=(), first_token_s=None, is_under_load=False, **cpu):
    before, after = (
        ConditionsReading(CpuSeconds(**s), 0, {}) for s in (dict.fromkeys(QUIET, 0), QUIET | cpu)
    )
    account = PassAccount(
        0, 0, None, "", 10**10, 0, None, None, before=before, after=after, alive=True
    )
    results = [result(1, seconds=ms / 1e3).replace(first_token_s=first_token_s) for ms in spans_ms]
    return list(conditions_of(account, results, is_under_load=is_under_load).warnings)


@pytest.mark.parametrize(
    ("cpu", "expected"),
    [
        ({}, []),
        ({"busy": 20, "ours": 20}, []),
        ({"busy": 19}, ["node-busy"]),
        ({"steal": 1}, ["cpu-stolen"]),
        ({"all": 0.1, "busy": 0.1, "steal": 0.05, "ours": 0}, []),
    ],
)
def test_only_other_peoples_work_makes_a_node_busy(cpu, expected, quiet_node, monkeypatch):
    for name, limit in quiet_node.items():
        monkeypatch.setattr(f"sealrun.runners.client.conditions.{name}", limit)
    assert warnings(**cpu) == expected


@pytest.mark.parametrize(
    ("before", "meanwhile", "others", "warned"),
    [
        (card(800, OWN), card(800, OWN), 0, False),
        (card(800, OWN), card(1300, OWN, OTHER), 1, True),
        (card(800, FOREIGN), card(1300, FOREIGN, OTHER), 1, True),
        (card(800, OWN), card(9000, OWN), 0, True),
        (card(800), card(9000), None, True),
        (card(800), card(900), None, False),
        (card(None), card(None), None, False),
    ],
)
def test_a_visitor_to_the_gpu_is_warned_of(monkeypatch, before, meanwhile, others, warned):
    """It has left again by the end of the pass."""
    looks = []
    now = [before]

    def look():
        looks.append(list(now))
        return looks[-1]

    monkeypatch.setattr(probe, "gpus", look)
    monkeypatch.setattr(probe, "gpus_of", lambda *_: list(now))
    monkeypatch.setattr(probe, "gpu_throttling", lambda _: {})
    monkeypatch.setattr(probe, "_FLOOR_REQUESTS", 1)
    monkeypatch.setattr(probe, "_GPU_EVERY_S", 0.01)
    sandbox = SimpleNamespace(pid=os.getpid(), queues=None, is_alive=lambda: True)
    watch = probe.ConditionsWatch(sandbox, ["GPU-0"])
    now[0] = meanwhile
    looks.clear()
    wait_for(lambda: len(looks) > 2, "a whole look at the card")
    now[0] = before
    found = conditions_of(watch.add_to(PassAccount(0, 0, None, "", 10**10, 0, None, None)), [])
    assert (found.gpu_other_processes, "gpu-shared" in found.warnings) == (others, warned)


def spread(low, high, count):
    draw = random.Random(0)
    return [draw.uniform(low, high) for _ in range(count)]


@pytest.mark.parametrize(
    ("spans_ms", "stepped"),
    [
        (spread(40.5, 44, 200), True),
        (spread(12, 13, 150) + spread(52, 56, 50), True),
        (spread(1, 2, 200), False),
        (spread(10, 90, 200), False),
        (spread(30, 55, 200), False),
    ],
)
def test_the_step_of_delayed_acknowledgements_is_told_from_a_slow_system(spans_ms, stepped):
    assert warnings(spans_ms) == ["delayed-ack"] * stepped
    assert warnings(spans_ms, is_under_load=True) == []


def test_a_model_that_writes_25_tokens_a_second_has_no_such_step():
    whole_replies = spread(400, 402, 150) + spread(441, 443, 50)
    assert warnings(whole_replies) == ["delayed-ack"]
    assert warnings(whole_replies, first_token_s=0.16) == []
    assert warnings(whole_replies, first_token_s=0.042) == ["delayed-ack"]


@pytest.mark.parametrize(("habit", "policy"), [("kept", "kept alive"), ("http10", "one for each")])
def test_the_receipt_and_the_report_have_the_conditions(lab, habit, policy):
    lab.row("toy", habit)
    ran = lab.run("measure", "toy")
    conditions = ran.attempt.receipt["stream"]["conditions"]
    assert conditions == ran["conditions"]
    assert conditions["connection"].startswith(policy)
    assert min(int(conditions[name]) for name in ("timer_floor_ns", "pause_p50_ns")) > 0
    assert "timer's floor" in lab.run("report", ran["dir"]).stdout


def test_a_throttled_gpu_is_warned_of(lab, ssh_host):
    host = ssh_host(gpu=Gpu(), docker=False)
    change_gpu(host.disk, throttled_us={"sw_power_cap": 9_000_000})
    lab.seal(make_items(12, {4: "!hang"}))
    lab.row(tables="[hardware]\ngpus = 1")
    process = lab.start("measure", "toy")
    wait_for(lambda: len(lab.attempt(1).raw) == 3, "three results")
    change_gpu(host.disk, throttled_us={"sw_power_cap": 9_000_000, "hw_thermal_slowdown": 10**6})
    process.terminate()
    ran = lab.finish(process, 130)
    assert "(hw_thermal_slowdown) for 1.0 s" in ran["conditions"]["warnings"]["gpu-throttled"]
    assert "clocks were held down" in ran.stderr
    assert "timing-disturbed" in [mark["name"] for mark in lab.run("report", ran["dir"])["marks"]]
