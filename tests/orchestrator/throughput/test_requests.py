"""The requests of a throughput pass, and the cards' energy counters."""

import ctypes
import os
from itertools import pairwise

import pytest

from sealrun.manifests.inputs.row import Row
from sealrun.orchestrator.attempt.throughput import usual_size
from sealrun.orchestrator.plan.bundled import pool_named
from sealrun.orchestrator.prompting import protocol_of
from sealrun.runners.agent.probes import energy
from tests.lab import Lab, make_items
from tests.parts.gpu import library
from tests.parts.needs import need_program

DECISIONS = {"probabilities": "json", "user": "{instructions} {options} {state}"}
common_start = os.path.commonprefix


@pytest.mark.parametrize(
    ("pool", "row"),
    [
        ("demo", {}),
        ("demo-chat", {"protocol": "chat"}),
        ("demo", {"protocol": "chat", "decisions": DECISIONS}),
    ],
)
def test_no_two_requests_begin_alike_in_any_step_or_attempt(tmp_path, pool, row):
    record = pool_named(Lab(tmp_path / "w").workspace, pool).record
    row = Row(serve={"command": ["x"], "port": 8000}, **row)
    attempts = [protocol_of(row, record).gates for _ in range(2)]
    made = [one for gates in attempts * 2 for one in gates.load_requests(900, 200)]
    assert all(700 < len(one.text) < 1000 for one in made)
    timed = attempts[0].timed_requests(record.sizes[0], 900, 4)
    bodies = sorted(
        one.body for one in [*timed, *attempts[0].warm_up(), *(m.request for m in made)]
    )
    # What every request has, such as the model's name or the row's own prompt.
    fixed = len(common_start(bodies))
    ours = {one.request.body for one in made}
    shared = [len(common_start(pair)) for pair in pairwise(bodies) if ours & set(pair)]
    assert max(shared) < fixed + 10


def test_requests_have_the_mean_size_without_the_very_long_items(tmp_path):
    lab = Lab(tmp_path / "w")
    lab.seal(make_items(12, {1: "x" * 5000, 2: "x" * 200_000}))
    assert 400 < usual_size(lab.workspace.pool("secret").record) < 800
    lab.seal(make_items(12, {1: "x" * 5000}), "strict", "--long-over", "2000")
    assert usual_size(lab.workspace.pool("strict").record) < 200


def test_a_drivers_requests_all_count_towards_the_mean_size(tmp_path):
    record = pool_named(Lab(tmp_path / "w").workspace, "demo-chat").record
    sizes = [{"up_to": 128, "count": 10}, {"up_to": 4096, "count": 30}]
    driven = record.replace(driven=True, items=10, sizes=sizes, longest=4000)
    assert usual_size(driven) == (10 * 96 + 30 * 3072) // 40


@pytest.mark.parametrize(
    ("watts", "uuids", "counts"),
    [(400, ["GPU-a", "GPU-b"], True), (0, ["GPU-a"], False), (400, ["GPU-a", "MIG-b"], False)],
)
def test_energy_is_read_only_if_every_card_has_a_counter(
    tmp_path, monkeypatch, watts, uuids, counts
):
    need_program("cc")
    (path := tmp_path / "nvml.so").write_bytes(library("libnvidia-ml", f"-DWATTS={watts}"))
    monkeypatch.setattr(energy, "_LIBRARIES", (str(tmp_path / "missing.so"), str(path)))
    readings = energy.EnergyMeter(uuids).stop()
    assert bool(readings) == counts
    for at_ns, millijoules in readings:
        assert (millijoules / 2 - 2**40) / watts == pytest.approx(at_ns / 1e6, abs=1000)
    # It was shut down as often as it was set up.
    assert ctypes.CDLL(str(path)).nvmlShutdown() == 1


def test_without_a_driver_there_is_no_reading(monkeypatch, tmp_path):
    monkeypatch.setattr(energy, "_LIBRARIES", (str(tmp_path / "missing.so"), "libc.so.6"))
    assert energy.EnergyMeter(["GPU-a"]).stop() == []
