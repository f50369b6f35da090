"""Scoring as `measure` ends with it, for runs that are not the plain complete kind."""

import json
import signal

import pytest

from sealrun.orchestrator.results import records
from tests.lab import SECRET, make_items, steady_marks, wait_for

PRICED = '[pricing]\nbase_model = "google/gemma-4-31B-it"\n'


def marks(lab):
    return steady_marks(lab.run("report")["rankings"][0]["rows"][0])


def test_without_gold_it_gives_the_figures_that_need_none(lab):
    lab.seal([item | {"expected": None} for item in make_items()])
    lab.row(tables=PRICED)
    score = lab.run("measure", "toy")["score"]
    assert [score[name] for name in ("intelligence", "calibration", "composite")] == [None] * 3
    assert min(score["speed"], score["cost"]) > 0
    assert marks(lab) == ["no-gold"]


def test_a_partial_run_is_marked_and_has_no_composite(lab):
    lab.seal(make_items(20, {11: "!429"}))
    lab.row(tables=PRICED)
    score = lab.run("measure", "toy", expect=4)["score"]
    assert (score["complete"], score["composite"], score["groups"]) == (False, None, [])
    assert None not in (score["intelligence"], score["speed"], score["cost"])
    assert set(score["composites"].values()) == {None}
    (row,) = lab.run("report")["rankings"][0]["rows"]
    assert (row["rank"], steady_marks(row)) == (None, ["partial"])


@pytest.mark.slow
def test_a_resumed_run_is_scored_as_one_and_says_so(lab):
    # Too few are left for a score of the first part.
    lab.seal(make_items(55, {53: "!stalls"}))
    lab.row(tables=PRICED)
    process = lab.start("measure", "toy")
    wait_for(lambda: len(lab.attempt(1).raw) == 52, "the item that hangs")
    process.send_signal(signal.SIGINT)
    lab.finish(process, 130)
    few = lab.run("score", lab.attempt(1).path)
    assert (few["accuracy"], few["intelligence"]) == (None, None)
    # Neither another model's price nor a late title stands in its way.
    table = lab.root.parent / "table.toml"
    table.write_text(lab.run("prices", as_json=False).stdout + "new = {input = 1, output = 1}")
    lab.run("prices", "--freeze", table)
    lab.row(top='title = "Named later"', tables=PRICED)
    lab.run("amend", "toy", "--why", "a name")
    score = lab.run("measure", "toy", "--resume")["score"]
    assert (list(score["receipts"]), score["items"]["answered"], score["items"]["failed"]) == (
        ["1", "2"],
        55,
        0,
    )
    assert score["composite"] is not None
    assert "scored as one run" in score["notes"][0]
    assert marks(lab) == ["resumed", "amended-later"]
    bundle = lab.run("export", lab.attempt(2).path)["dir"]
    assert lab.run("verify", bundle)["verified"]
    (lab.attempt(1).path / "private" / "raw.jsonl").write_text("")
    assert "raw.jsonl: was changed" in lab.run("score", lab.attempt(2).path, expect=1).stderr


def test_a_pool_of_two_items_gives_neither_away(lab):
    lab.seal(make_items(2))
    lab.row(tables=PRICED)
    report = lab.run("report", lab.run("measure", "toy")["dir"])
    assert report["score"]["intervals"].keys() == {"speed", "cost"}
    assert [report["score"][name] for name in ("accuracy", "intelligence", "calibration")] == [
        None
    ] * 3
    assert {group["accuracy"] for group in report["score"]["groups"]} == {None}


def test_a_failure_of_scoring_costs_the_attempt_nothing(lab, monkeypatch):
    def fail(*_):
        raise ValueError(SECRET)

    lab.row()
    with monkeypatch.context() as patch:
        patch.setattr(records, "make_score", fail)
        ran = lab.run("measure", "toy")
    assert (ran["status"], ran["score"]) == ("complete", None)
    assert "Not scored: ValueError" in ran.stderr
    assert SECRET not in ran.text
    later = lab.run("score", ran["dir"])
    assert later["intelligence"] is not None
    assert "too narrow" in later["notes"][-1]
    # Twelve items: no type, tier or bin is large enough, and one split would give away the other.
    assert {group["accuracy"] for group in later["groups"]} == {None}
    assert all(
        c["ece"] is None and not c["reliability"] for c in later["calibration_by_type"].values()
    )


def test_the_pool_fixes_its_very_long_items_by_size_or_by_id(lab, tmp_path):
    items, ids = make_items(6, {2: "x" * 70_000, 5: "x" * 3000}), tmp_path / "long.txt"
    ids.write_bytes(b"\xef\xbb\xbfzq-id-6\r\n\r\n zq-id-1 \r\n")
    assert lab.seal(items, "a")["long_positions"] == [2]
    assert lab.seal(items, "b", "--long-over", 2000)["long_positions"] == [2, 5]
    lab.seal(items, "c", "--long-ids", ids, "--gap", "9.8")
    record = (lab.root / "pools" / "c" / "pool.json").read_text()
    assert (json.loads(record)["long_positions"], json.loads(record)["gap"]) == ([1, 6], 9.8)
    assert "zq-" not in record


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--pool", "new", "--long-ids", "ids.txt"], "ids.txt, line 2: no item has the id 'other'"),
        (["--pool", "new", "--long-ids", "ids.txt", "--long-over", "1000"], "exclude each other"),
        (["--pool", "new", "--gap", "nan"], "from -100 to 100"),
        (["--pool", "secret", "--gap", "3"], "A sealed pool never changes"),
    ],
)
def test_a_bad_basis_is_refused(lab, tmp_path, monkeypatch, options, message):
    monkeypatch.chdir(tmp_path)
    lab.seal()
    (tmp_path / "ids.txt").write_text("zq-id-1\nother\n")
    (tmp_path / "items.json").write_text(json.dumps(make_items()))
    assert message in lab.run("seal", "items.json", *options, expect=2).stderr
