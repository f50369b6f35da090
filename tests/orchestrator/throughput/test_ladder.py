"""The ladder against simulated servers whose plateau is known."""

import statistics
from dataclasses import replace

import pytest

from sealrun.orchestrator.throughput.ladder import Ladder
from sealrun.orchestrator.throughput.record import record_of
from tests.orchestrator.throughput.simulated import TOKENS, Server, climb

SLOTS = [1, 3, 4, 48, 100]


def found(server, top=512):
    return record_of(*climb(server, top), "pool", [])


def uneven(source):
    return source.uniform(0.1, 1.9)


def overloads(slots):
    return {
        "queues": {},
        "slows": {"speed": lambda crowd: min(1, slots / crowd) ** 0.5},
        "drops": {"speed": lambda crowd: 1 if crowd <= slots else 0.8},
    }


@pytest.mark.parametrize("slots", [*SLOTS, 40])
@pytest.mark.parametrize("overload", overloads(1))
def test_the_plateau_is_found_in_under_a_hundred_requests_time(slots, overload):
    server = Server(slots, **overloads(slots)[overload])
    record = found(server)
    assert (record.plateau, record.stopped_by) == (True, "plateau")
    assert record.requests_per_s == pytest.approx(slots / server.seconds, rel=0.05)
    assert record.output_tokens_per_s == pytest.approx(record.requests_per_s * TOKENS, rel=0.001)
    assert record.tokens_per_s == pytest.approx(record.requests_per_s * (TOKENS + 10), rel=0.001)
    assert server.now < 100 * server.seconds


@pytest.mark.parametrize("slots", [4, 48, 100])
@pytest.mark.parametrize("overload", ["queues", "slows"])
@pytest.mark.parametrize("writes", [True, False])
def test_uneven_replies_are_asked_until_chance_explains_little(slots, overload, writes):
    server = Server(slots, length=uneven, writes=writes, **overloads(slots)[overload])
    record = found(server)
    assert record.plateau
    assert record.requests_per_s == pytest.approx(slots / server.seconds, rel=0.05)
    assert 0.005 < record.standard_error < 0.02


def test_neither_the_drain_nor_the_choice_of_the_best_step_flatters_a_server():
    # Its requests share one processor, so the last ones of a burst run fastest.
    servers = [Server(999, 0.05, uneven, lambda crowd: 1 / crowd, seed=n) for n in range(8)]
    rates = [found(server).requests_per_s for server in servers]
    assert statistics.fmean(rates) == pytest.approx(20, rel=0.02)


def test_a_server_that_takes_one_at_a_time_has_a_flat_curve_and_no_failure():
    record = found(Server(1))
    assert record.at_once == 1
    assert [(s.at_once, s.requests_per_s, s.failed, s.latency_p50_ns) for s in record.steps] == [
        (1, 2, 0, "500000000"),
        (2, 2, 0, "1000000000"),
        (4, 2, 0, "2000000000"),
    ]


@pytest.mark.parametrize("slots", SLOTS)
def test_instant_rejections_are_no_throughput(slots):
    record = found(Server(slots, has_queue=False))
    assert (record.plateau, record.stopped_by) == (False, "failures")
    assert record.requests_per_s == pytest.approx(2 * slots, rel=0.05)
    assert max(step.requests_per_s for step in record.steps) <= 2 * slots
    assert record.steps[-1].failed > record.steps[-1].answered


def test_failures_at_any_load_do_not_end_the_climb():
    record = found(Server(16, fails=0.2))
    assert (record.plateau, record.requests_per_s) == (True, 32)
    assert sum(step.failed for step in record.steps)


def test_a_server_that_answers_nothing_is_asked_once():
    record = found(Server(4, fails=1))
    assert (record.stopped_by, record.requests_per_s, record.request) == ("failures", 0, None)
    assert len(record.steps) == 1


def test_a_crash_in_a_later_burst_leaves_what_was_measured():
    ladder, _ = climb(Server(4))
    ladder.add(Server(4, fails=1).ask(16, 4))
    assert ladder.next() == "failures"
    record = record_of(ladder, "failures", "pool", [])
    assert (record.requests_per_s, record.steps[2].failed) == (8, 16)


@pytest.mark.parametrize("top", [1, 6, 64])
def test_the_top_of_the_ladder_is_no_plateau(top):
    record = found(Server(100, watts=400), top)
    assert (record.plateau, record.stopped_by, record.at_once) == (False, "top", top)
    assert record.joules_per_1000_items is None


def test_energy_is_that_of_the_steady_state_at_the_plateau():
    assert found(Server(48, watts=480)).joules_per_1000_items == 1000 * 480 / 96
    assert found(Server(48)).joules_per_1000_items is None


@pytest.mark.parametrize("counts", [(5, 5, 5), (5000, 9000, 10)], ids=["still", "reloaded"])
def test_a_counter_that_stands_still_or_starts_again_says_nothing(counts):
    burst = Server(4, watts=400).ask(16, 4)
    energy = [(at, count) for (at, _), count in zip(burst.energy, counts, strict=True)]
    assert burst.joules and replace(burst, energy=energy).joules is None


@pytest.mark.parametrize(
    ("lacking", "basis", "tokens"),
    [
        ((), "tokenizer", 3),
        (["tokenizer"], "reported", 70),
        (["tokenizer", "reported"], "estimated", 110),
    ],
)
def test_the_best_count_that_every_answer_has_is_used_and_named(lacking, basis, tokens):
    burst, more = Server(1).ask(6, 1), {"tokenizer": (1, 2), "reported": (30, 40)}
    replies = [reply._replace(tokens=reply.tokens | more) for reply in burst.replies]
    for name in lacking:
        del replies[0].tokens[name]
    (ladder := Ladder(1)).add(replace(burst, replies=replies))
    record = record_of(ladder, "top", "pool", [])
    assert (record.token_basis, record.tokens_per_s) == (basis, 2 * tokens)
    assert record.request.reported_input_tokens == (None if basis == "estimated" else 30)


def test_a_limit_of_our_own_is_no_plateau_of_the_systems():
    class BehindASlowClient(Server):
        def ask(self, count, at_once):
            return replace(super().ask(count, min(at_once, 20)), at_once=at_once)

    record = found(BehindASlowClient(100))
    assert (record.plateau, record.stopped_by) == (False, "client")
    assert [step.in_flight for step in record.steps][-2:] == [20, 20]


def test_a_machine_whose_speed_wavers_is_not_chased_and_the_error_says_so():
    servers = [Server(4, wavers=0.2, seed=seed) for seed in range(20)]
    records = list(map(found, servers))
    assert statistics.fmean(one.requests_per_s for one in records) == pytest.approx(8, rel=0.04)
    assert statistics.fmean(one.standard_error for one in records) > 0.02
    assert statistics.fmean(server.now for server in servers) < 100 * 0.5
