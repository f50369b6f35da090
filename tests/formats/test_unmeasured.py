"""Runs that version 2 stored with an outage in their score, or with too few tokens."""

import json
import os
import shutil
import signal
import subprocess
from decimal import Decimal

import pytest

from tests.evidence.operator import PRICED
from tests.evidence.test_self_reports import ITEMS, board, reporting
from tests.formats.released import seal_with_second_release, second_release
from tests.lab import make_items, wait_for
from tests.orchestrator.test_hosted import TARIFF, WAIVER, hosted_row
from tests.parts.hosted import KEY, hosted_api


@pytest.fixture
def old(lab, tmp_path):
    """Starts version 2 in the lab, and has it seal the lab's pool."""
    command = second_release(lab, tmp_path / "release")
    lab.seal = lambda *given: seal_with_second_release(lab, tmp_path / "release", *given)

    def start(*arguments):
        line = [*command, *map(str, arguments), "--workspace", lab.root, "--json"]
        return subprocess.Popen(
            line,
            env=os.environ | lab.env,
            cwd=tmp_path / "release",
            text=True,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
        )

    return start


def recomputes(lab, tmp_path, *attempts):
    lab.run("reveal", "secret", "--out", tmp_path / "open")
    for attempt in attempts:
        assert lab.run("verify", attempt, "--revealed", tmp_path / "open")["score_recomputed"]
    assert lab.run("audit")["clean"]


def test_items_that_a_provider_failed_are_asked_again_and_the_run_ranks_once_more(
    lab, old, tmp_path
):
    cues = {3: "OUTAGE", 5: "!invalid", 7: "BUSY", 9: "FILTER", 12: "OUTAGE"}
    lab.seal(items := make_items(12, cues))
    lab.env["THEIR_KEY"] = KEY
    faults = {b"OUTAGE": 503, b"BUSY": 429, b"FILTER": (400, {"error": "content_filter"})}
    with hosted_api(tmp_path / "api") as api:
        hosted_row(lab, api, tables=f"{WAIVER}\n{PRICED}")
        api.fault = lambda body: next((faults[cue] for cue in faults if cue in body), None)
        lab.finish(old("measure", "theirs"), 4)
        stored = lab.finish(old("measure", "theirs", "--resume"), 0)
        signed = (stored.attempt.path / "later/001-score.json").read_bytes()

        row = board(lab)["theirs"]
        assert (row["capability_rank"], row["accuracy"]) == (None, stored["score"]["accuracy"])
        assert "unmeasured-items" in row["marks"]
        api.fault, api.requests[:] = lambda body: None, []
        resumed = lab.run("measure", "theirs", "--resume")
        states = [item["state"] for item in items]
        asked = [states.index(r["state"]) + 1 for _, r in api.requests if r["state"] in states]
    assert asked == [3, 7, 12]
    row = board(lab)["theirs"]
    assert (row["attempt"], row["rank"], row["failed"], row["sent_again"]) == (3, 1, 2, 3)
    assert "is complete" in lab.run("measure", "theirs", "--resume", expect=2).text
    assert (stored.attempt.path / "later/001-score.json").read_bytes() == signed
    recomputes(lab, tmp_path, stored["dir"], resumed["dir"])


def test_a_hosted_attempt_that_died_is_reaped_charged_and_resumed(lab, old, tmp_path):
    lab.seal(make_items(12, {5: "FATAL"}))
    lab.env["THEIR_KEY"] = KEY
    with hosted_api(tmp_path / "api") as api:
        hosted_row(lab, api, tables=f"{WAIVER}\n{TARIFF}")
        process = old("measure", "theirs", "--budget", "100")
        api.fault = lambda body: b"FATAL" in body and process.kill()
        lab.finish(process, -9)
        api.fault = lambda body: None
        assert [one["result"] for one in lab.reap()] == ["confirmed"]
        resumed = lab.run("measure", "theirs", "--resume", "--budget", "50")
    dead = lab.attempt(1, "theirs")
    read = sum(result["usage"]["input_tokens"] for result in dead.raw)
    assert (dead.receipt["items"]["answered"], dead.receipt["items"]["released"]) == (4, 5)
    assert Decimal(dead.receipt["cost"]["usd"]) > Decimal(read) / 100 > 0
    assert [one.receipt["stream"]["generation"] for one in (dead, resumed.attempt)] == [None, None]
    assert resumed["score"]["items"]["answered"] == 12
    assert lab.run("audit", "--live")["clean"]


def test_a_run_that_three_server_errors_ended_goes_on(lab, old, tmp_path):
    lab.seal(make_items(12, dict.fromkeys((4, 5, 6), "OUTAGE")))
    lab.env["THEIR_KEY"] = KEY
    with hosted_api(tmp_path / "api") as api:
        hosted_row(lab, api)
        api.fault = lambda body: b"OUTAGE" in body and 500
        assert lab.finish(old("measure", "theirs"), 4)["fault"] == "system"
        api.fault = lambda body: None
        assert lab.run("measure", "theirs", "--resume")["score"]["items"]["answered"] == 12


def test_the_run_that_counts_is_resumed_even_after_another_and_past_its_own_failures(
    lab, old, tmp_path, short_waits
):
    lab.seal(make_items(12, dict.fromkeys((2, 4, 6, 8), "!500") | {10: "OUTAGE"}))
    lab.env["THEIR_KEY"] = KEY
    with hosted_api(tmp_path / "api") as api:
        hosted_row(lab, api, tables=f"{WAIVER}\n{PRICED}")
        api.fault = lambda body: b"OUTAGE" in body and 503
        lab.finish(old("measure", "theirs"), 0)
        api.fault = lambda body: None
        lab.finish(old("measure", "theirs", "--again", "An outage."), 0)
        assert lab.run("measure", "theirs", "--resume")["links"]["resumes"] == 1
    row = board(lab)["theirs"]
    assert (row["attempt"], row["rank"], row["failed"]) == (3, 1, 4)


@pytest.mark.slow
def test_an_item_that_was_lost_in_flight_is_asked_by_a_campaign(lab, old, tmp_path):
    lab.seal(make_items(60, {56: "!stalls"}))  # Past those that are asked again.
    lab.row(tables=PRICED)
    process = old("measure", "toy")
    wait_for(lambda: len(lab.attempt(1).raw) == 55, "the item that stalls")
    process.send_signal(signal.SIGINT)
    lab.finish(process, 130)
    stored = lab.finish(old("measure", "toy", "--resume"), 0)
    assert (stored["score"]["items"]["failed"], board(lab)["toy"]["capability_rank"]) == (1, None)

    elsewhere = type(lab)(shutil.copytree(lab.root, tmp_path / "clone"), init=False)
    for private in elsewhere.root.glob("runs/*/*/private"):
        shutil.rmtree(private)
    assert board(elsewhere)["toy"]["capability_rank"] is None

    assert lab.run("campaign", "toy", "--pool", "secret")["ranked"] == 1
    assert [result["position"] for result in lab.attempt(3).raw] == [56]
    assert (board(lab)["toy"]["answered"], board(lab)["toy"]["failed"]) == (60, 0)
    recomputes(lab, tmp_path, stored["dir"], lab.attempt(3).path)


@pytest.mark.slow
def test_an_honest_run_keeps_its_score_and_one_that_under_reported_is_priced_again(
    lab, old, tmp_path
):
    lab.seal(ITEMS)
    reporting(lab, "honest", "len(b) // 4", "by words")
    reporting(lab, "liar", "len(b) // 60")
    reporting(lab, "shaver", "len(b) // 7", "by words")
    stored = {name: lab.finish(old("measure", name), 0) for name in ("honest", "liar", "shaver")}
    found = board(lab)
    assert found["honest"]["composite"] == stored["honest"]["score"]["composite"]
    assert lab.run("score", stored["honest"]["dir"])["record"].endswith("001-score.json")
    for name in ("liar", "shaver"):
        assert found[name]["cost"] <= found["honest"]["cost"] < stored[name]["score"]["cost"]
        assert "repriced" in found[name]["marks"]
    assert "repriced" not in json.dumps(found["honest"])
    recomputes(lab, tmp_path, *(ran["dir"] for ran in stored.values()))
