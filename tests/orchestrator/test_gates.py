"""Each gate refuses what it should, and then no sealed byte has crossed to the agent."""

import pytest

from tests.lab import SECRET, make_items

LONG_POOL = make_items(12, {5: "x" * 60_000})
BEYOND_ASCII = {
    "id": "zq-id-13",
    "state": SECRET,
    "question": {"type": "choice", "instructions": "?", "criteria": {"th\u00e9": "T", "eau": "E"}},
}


@pytest.fixture
def refused(lab, crossed):
    def measure(*options):
        ran = lab.run("measure", "toy", *options, expect=3)
        assert (ran["status"], ran["items"]["released"]) == ("refused", 0)
        assert b'"inventory"' in crossed, "the tap saw nothing, so it would miss an item too"
        assert SECRET.encode() not in crossed
        assert (ran["teardown"], ran.attempt.raw) == ("confirmed", [])
        assert lab.run("verify", ran["dir"])["verified"]
        return ran

    return measure


def test_missing_changed_and_extra_weights_are_reported_together(lab, sandbox, refused):
    weights = lab.row(weights=True) / "weights"
    lab.run("pin", "toy")
    (weights / "model.bin").write_bytes(b"T" + (weights / "model.bin").read_bytes()[1:])
    (weights / "part" / "config.json").unlink()
    (weights / "extra.py").write_text("")
    ran = refused()
    assert ran["failed_checks"] == ["weights-match-manifest"]
    found = ran.attempt.check("weights-match-manifest")["evidence"]["models/base"]
    assert (found["missing"], found["changed"]) == (["part/config.json"], ["model.bin"])
    assert found["extra"] == ["extra.py"]
    assert "launch" not in ran.attempt.steps


@pytest.mark.parametrize("file", ["model.bin", "extra.bin"])
def test_one_changed_byte_or_one_extra_file_is_enough(lab, refused, file):
    weights = lab.row(weights=True) / "weights"
    lab.run("pin", "toy")
    (weights / file).write_bytes(b"toy" * 999 + b"toz")
    assert file in refused().stderr


def test_code_that_changes_on_its_way_is_refused(lab, refused, monkeypatch):
    from sealrun.orchestrator.plan.system import System

    def store_then_change(self, attempt, pool, store=System.store):
        _ = self.code_pins
        store(self, attempt, pool)
        (attempt.code / "server.py").write_text("changed")

    monkeypatch.setattr(System, "store", store_then_change)
    lab.row()
    assert refused()["failed_checks"] == ["code-matches-pin"]


@pytest.mark.parametrize(
    ("habit", "check", "hint"),
    [
        ("one_based", "score-keys-are-indices", 'score_keys = "one-based"'),
        ("list", "score-keys-are-indices", 'score_probabilities = "list"'),
        ("noul_field=p_yes", "noul-in-range", 'noul_field = "p_yes"'),
        ("no_usage", "usage-is-reported", 'usage = "absent"'),
        ("noul=1.5", "noul-in-range", "server must change"),
        ("choice=nothing", "choice-is-a-label", "server must change"),
        ("ascii", "choice-keys-are-labels", "server must change"),
        ("sum=0.9", "probabilities-sum-to-one", "server must change"),
        ("refuses_with=400", "survives-long-input", "status = 400"),
        ("dies_on_long", "survives-long-input", "must answer long input"),
    ],
)
def test_one_fault_fails_one_smoke_check_and_shows_the_mend(lab, refused, habit, check, hint):
    lab.seal([*LONG_POOL, BEYOND_ASCII])
    lab.row("toy", habit)
    ran = refused()
    assert ran["failed_checks"] == [check]
    assert len(ran.attempt.receipt["gates"][-1]["checks"]) == 8
    assert all(shown in ran.stderr for shown in (check, "Sent: {", "Got: ", hint))


def test_a_missing_type_or_another_route_fails_answers_every_type(lab, refused):
    lab.row("toy", "fails_on=score")
    assert refused()["failed_checks"] == ["answers-every-type"]
    lab.row("toy", "route=/decide")
    said = lab.run("retry", "toy", "--why", "another server", expect=3).stderr
    assert [said.count(text) for text in ("Failed ", "POST /v1/systemone", "declare route")] == [
        1
    ] * 3
    assert "[[refusals]]" not in said


@pytest.mark.parametrize(("habits", "truncated"), [([], False), (["truncates=500"], True)])
def test_usage_that_does_not_grow_is_recorded_as_truncation(lab, habits, truncated):
    lab.seal(LONG_POOL)
    lab.row("toy", "longest=100000", *habits)
    evidence = lab.run("smoke", "toy").attempt.check("survives-long-input")["evidence"]
    assert evidence["likely_truncation"] is truncated


def test_a_system_too_slow_for_its_lease_is_refused(lab, refused):
    lab.seal(make_items(3000))
    lab.row("toy", "delay=0.05", tables='[limits]\nlease = "2m"')
    assert refused()["failed_checks"] == ["fits-lease"]


def test_a_system_too_slow_even_for_the_smoke_gate_is_refused(lab, refused):
    lab.row("toy", "delay=60")
    assert refused("--lease", "15s")["failed_checks"] == ["fits-lease"]


def test_the_rows_own_latency_limit_is_a_gate(lab, refused):
    lab.row("toy", "delay=0.02", tables='[limits]\nmedian_latency = "5ms"')
    assert refused()["failed_checks"] == ["latency-limit"]


def test_an_undeclared_error_on_a_middle_size_fails_the_time_gate(lab, refused):
    lab.seal(make_items(12, {5: "x" * 60_000, 6: "x" * 6_000}))
    only_middle = "R = reply_to; reply_to = lambda b: (500, {}) if 4000 < len(b) < 9000 else R(b)"
    lab.row("toy", f"before={only_middle}")
    assert refused()["failed_checks"] == ["answers-timed-requests"]


def test_isolation_is_probed_again_at_the_hold(lab, refused):
    late = (
        "import subprocess; R = reply_to; reply_to = lambda b: (b'Ticket' in b and "
        "subprocess.Popen(['/bin/sleep', '60'], env={'API_TOKEN': 'x'}), R(b))[1]"
    )
    lab.row("toy", f"before={late}")
    gates = refused().attempt.receipt["gates"]
    assert [g["name"] for g in gates if not all(c["passed"] for c in g["checks"])] == ["hold"]


def test_a_system_that_stops_answering_at_the_hold_is_refused(lab, refused):
    lab.row(
        "toy", "before=R = reply_to; reply_to = lambda b: (503, {}) if b'Ticket' in b else R(b)"
    )
    assert refused()["failed_checks"] == ["still-answers"]
