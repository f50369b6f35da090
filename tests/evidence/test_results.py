"""Nothing that a score rests on can be edited between a crash and `reap`."""

import base64
import json
import re

import pytest

from tests.evidence.operator import PRICED, cut_lines, edit_json, edit_lines, killed
from tests.lab import make_items, read_lines, wait_for
from tests.marks import slow

GOLD = [str(item["expected"]) for item in make_items()]


def all_right(lines):
    for line, gold in zip(lines, GOLD, strict=True):
        line.update(prediction=gold, probs={k: float(k == gold) for k in line["probs"]})


def raw(attempt):
    return attempt / "private/raw.jsonl"


def back_to_the_hold(attempt):
    cut_lines(attempt / "journal.jsonl", '"step":"stream"')
    for path in (attempt / "private").glob("*.json*"):
        if path.name != "access.json":
            path.unlink()


EDITS = {
    "predictions": lambda a: edit_lines(raw(a), all_right),
    "a latency": lambda a: edit_lines(raw(a), lambda lines: lines[0].update(latency_s=1e-9)),
    "the last results": lambda a: edit_lines(raw(a), list.pop),
    "the price": lambda a: edit_json(a / "pins/row.json", pricing={"base_model": "other"}),
    "the very long items": lambda a: edit_json(a / "pins/pool.json", long_positions=[1, 2, 3]),
    "the journal's end": lambda a: cut_lines(a / "journal.jsonl", '"step":"streamed"'),
    "all since the hold": back_to_the_hold,
}
TRIED_ALWAYS = ("predictions", "the price", "the journal's end")


@pytest.mark.parametrize("edit", [one if one in TRIED_ALWAYS else slow(one) for one in EDITS])
def test_an_edited_attempt_is_released_and_never_scored(lab, edit):
    lab.row(tables=PRICED)
    killed(lab, "after:determinism", "measure", "toy")
    attempt = lab.attempt(1)
    EDITS[edit](attempt.path)
    lab.run("reap")
    assert lab.run("report")["rankings"] == []
    assert (attempt.receipt["fault"], attempt.receipt["teardown"]["status"]) == (
        "evidence",
        "confirmed",
    )
    lab.run("score", attempt.path, expect=2)
    assert "already seen" in lab.run("measure", "toy", expect=2).stderr
    lab.run("measure", "toy", "--resume", expect=2)


def test_a_journal_that_was_chained_again_is_not_signed(lab):
    from sealrun.manifests.io.digests import sha256

    lab.row(tables=PRICED)
    killed(lab, "after:determinism", "measure", "toy")
    path = lab.attempt(1).path / "journal.jsonl"
    lines = path.read_bytes().splitlines()
    forged = json.loads(lines[-2])
    forged["data"]["items"]["failed"] = 7
    lines[-2] = json.dumps(forged, separators=(",", ":")).encode()
    last = json.loads(lines[-1]) | {"previous": sha256(lines[-2])}
    path.write_bytes(
        b"\n".join([*lines[:-1], json.dumps(last, separators=(",", ":")).encode(), b""])
    )
    results = {one["result"] for one in lab.reap(expect=1)}
    assert results == {"damaged", "confirmed"}
    assert not (lab.attempt(1).path / "receipt.json").exists()


def test_what_is_merely_added_is_not_signed(lab):
    lab.row("honest", "echo", tables=PRICED, weights=True)
    lab.row(tables=PRICED)
    honest = lab.run("measure", "honest")["score"]["accuracy"]
    killed(lab, "after:determinism", "measure", "toy")
    attempt = lab.attempt(1)
    with raw(attempt.path).open("a") as file:
        file.write(json.dumps(attempt.raw[0]) + "\n")
    (attempt.path / "NOTE.txt").write_text("It scored 100%.")
    (attempt.path / "gates/smoke.json").write_text("{}")
    lab.run("reap")
    report = lab.run("report", attempt.path)
    assert (report["score"]["accuracy"], len(attempt.raw)) == (honest, 12)
    assert "reaped" in [mark["name"] for mark in report["marks"]]
    payload = json.loads((attempt.path / "receipt.json").read_text())["payload"]
    assert b"NOTE.txt" not in json.dumps(json.loads(base64.b64decode(payload))["subject"]).encode()
    assert json.loads((attempt.path / "gates/smoke.json").read_text())["checks"]


@pytest.mark.slow
def test_results_edited_under_a_living_controller_are_caught_too(lab):
    lab.seal(make_items(30))
    lab.row("toy", "delay=0.05", tables=PRICED)
    process = lab.start("measure", "toy")
    wait_for(lambda: len(read_lines(raw(lab.attempt(1).path))) > 1, "two results")
    with raw(lab.attempt(1).path).open("r+b") as file:
        file.seek(re.search(rb'"latency_s": ', file.read()).end())
        file.write(b"0.00")
    ran = lab.finish(process, 1)
    assert (ran["fault"], ran["score"]) == ("evidence", None)
