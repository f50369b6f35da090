"""Throughput passes against real servers, alone and after a scored pass."""

import json
import shutil
import signal
import threading
import time
from contextlib import contextmanager
from pathlib import Path

import pytest
from tokenizers import Tokenizer, models, pre_tokenizers

import sealrun
from sealrun.orchestrator.throughput import ladder
from tests.lab import Lab, make_items, wait_for
from tests.parts import chat_server, slotted_server, toy_server
from tests.parts.gpu import Gpu
from tests.parts.hosted import KEY, hosted_api

CHAT = 'protocol = "chat"'
pytestmark = pytest.mark.usefixtures("short_steps")


@pytest.fixture
def short_steps(monkeypatch):
    """How exact the figure is, the simulated servers show. A busy machine must not prolong this."""
    monkeypatch.setattr(ladder, "_BEST_SECONDS", 0.3)
    monkeypatch.setattr(ladder, "_MOST_SECONDS", 0.5)


def slotted_row(lab, *habits, inner=toy_server, **more):
    folder = lab.row("toy", "slots=2", "seconds=0.04", *habits, **more)
    shutil.copy(slotted_server.__file__, folder / "server" / "server.py")
    shutil.copy(inner.__file__, folder / "server" / "inner.py")
    return folder


def without_a_pool(folder):
    (path := folder / "row.toml").write_text(path.read_text().partition("\n")[2])


def test_it_spends_no_pool_and_every_command_takes_its_attempt(lab):
    slotted_row(lab)
    key = lab.workspace.pool_key.rename(lab.root.parent / "away")
    ran = lab.run("throughput", "toy")
    key.rename(lab.workspace.pool_key)
    found, receipt = ran["throughput"], ran.attempt.receipt
    assert (ran["status"], ran["mode"], found) == ("passed", "throughput", receipt["throughput"])
    assert (found["token_basis"], found["sized_like"]) == ("reported", "secret")
    # Two slots can do no more, however busy this machine is.
    assert 0 < max(step["requests_per_s"] for step in found["steps"]) < 2 / 0.04 * 1.05
    gates = [gate["name"] for gate in receipt["gates"]]
    assert gates == ["inventory", "isolation", "smoke", "time-gate", "hold"]
    assert (receipt["exposure"], receipt["preregistration"], ran.attempt.seen) == (None, [], [])
    assert "exposed" not in (lab.workspace.root / "ledger.jsonl").read_text()

    folder = ran["dir"]
    report = lab.run("report", folder)
    assert report["claims"]["throughput"]["table"][0][0] == "At once"
    bundle = lab.run("export", folder)["dir"]
    assert "<polyline" in Path(bundle, "report.html").read_text()
    for command in (["verify", folder], ["verify", bundle], ["audit"], ["status"], ["report"]):
        lab.run(*command)
    assert "throughput" in lab.run("attempts", as_json=False).text
    assert lab.reap() == []
    assert "no failed attempt" in lab.run("retry", "toy", expect=2).text
    assert "nothing to score" in lab.run("score", folder, expect=2).text
    assert lab.run("plan", "toy")["estimate"]["phases"]["answers"]["seconds"] > 0


@pytest.mark.slow
def test_it_is_reproduced_as_what_it_was_and_a_draft_is_not(lab):
    slotted_row(lab)
    again = lab.run("reproduce", lab.run("throughput", "toy")["dir"])
    assert (again["mode"], again["links"]["reproduces"], again.attempt.seen) == (
        "throughput",
        1,
        [],
    )
    lab.run("verify", again["dir"])
    draft = lab.run("smoke", "toy", "--draft")
    assert "froze no terms" in lab.run("reproduce", draft["dir"], expect=2).text


@pytest.mark.slow
def test_a_chat_row_needs_no_pool_and_its_own_tokenizer_counts(lab):
    folder = slotted_row(lab, "says=a b c d", inner=chat_server, top=CHAT, weights=True)
    without_a_pool(folder)
    words = Tokenizer(models.WordLevel({"?": 0}, unk_token="?"))
    words.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    words.save(str(folder / "weights" / "tokenizer.json"))
    found = sealrun.throughput("toy", workspace=lab.root).data["throughput"]
    assert (found["token_basis"], found["sized_like"]) == ("tokenizer", "demo-chat")
    assert found["request"]["output_tokens"] == 4
    assert found["request"]["input_tokens"] < found["request"]["reported_input_tokens"]


@pytest.mark.slow
def test_a_failed_pass_is_retried_as_one_though_the_rows_terms_are_frozen(lab):
    slotted_row(lab, "rejects_over=0", tables='[waivers]\nsurvives-long-input = "x"')
    lab.run("smoke", "toy")
    ran = lab.run("throughput", "toy", expect=4)
    assert (ran["fault"], ran["throughput"]["requests_per_s"]) == ("system", 0)
    slotted_row(lab, "rejects_over=3")
    ran = lab.run("retry", "toy")
    assert (ran["mode"], ran["links"]["retry_of"]) == ("throughput", 2)
    assert ran["throughput"]["stopped_by"] == "failures"
    lab.run("throughput", "toy", "--pool", "demo", "--lease", "10s", expect=None)
    assert "registrations/toy/secret" in lab.run("amend", "toy", "--why", "tuned").text


@pytest.mark.parametrize(
    ("habit", "stopped_by"),
    [("dies_over=1", "failures"), pytest.param("hangs_over=1", "lease", marks=pytest.mark.slow)],
)
def test_what_the_load_does_costs_a_complete_run_nothing(lab, habit, stopped_by):
    lab.seal(make_items(12, {12: "!500"}), "secret", "--throughput")
    slotted_row(lab, habit)
    ran = lab.run("measure", "toy", "--lease", "45s")
    assert (ran["status"], ran["items"]["answered"], ran["items"]["failed"]) == ("complete", 11, 1)
    assert ran["score"] and ran["teardown"] == "confirmed"
    found = ran["throughput"]
    assert (found["plateau"], found["stopped_by"], found["at_once"]) == (False, stopped_by, 1)
    lab.run("verify", ran["dir"])


def test_after_sealed_items_the_journal_does_not_publish_every_burst(lab):
    lab.seal(None, "secret", "--throughput")
    slotted_row(lab)
    ran = lab.run("measure", "toy")
    assert len(ran["throughput"]["steps"]) > ran.attempt.steps.count("loaded") == 2


@pytest.mark.slow
@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_a_controller_that_ends_under_load_leaves_the_score_and_the_curve(lab, ending):
    lab.seal(None, "secret", "--throughput")
    slotted_row(lab, "hangs_over=1")
    process = lab.start("measure", "toy")
    wait_for(lambda: "loaded" in lab.attempt(1).steps, "the first step")
    assert "throughput" in lab.run("status").text
    lab.end_watchdogs()
    process.send_signal(ending)
    lab.finish(process, None)
    lab.reap()
    receipt = lab.attempt(1).receipt
    assert (receipt["status"], receipt["throughput"]["stopped_by"]) == ("complete", "broke-off")
    assert len(receipt["throughput"]["steps"]) == 1
    assert lab.run("report")["rankings"][0]["rows"][0]["row"] == "toy"


@pytest.mark.slow
def test_the_pass_is_a_term_of_the_pool_which_the_gate_and_the_plan_count(lab):
    lab.seal(None, "plain")
    assert lab.seal(None, "secret", "--throughput")["throughput"] is True
    with pytest.raises(AssertionError, match="a different pool has this name"):
        lab.seal(None, "plain", "--throughput")
    slotted_row(lab, "seconds=1")
    phases = [
        lab.run("plan", "toy", "--pool", p)["estimate"]["phases"] for p in ("plain", "secret")
    ]
    assert ["throughput" in one for one in phases] == [False, True]
    for command in ("measure", "smoke", "throughput"):
        ran = lab.run(command, "toy", "--lease", "80s", expect=3)
        assert (ran["failed_checks"], ran["items"]["released"]) == (["fits-lease"], 0)
    assert lab.run("measure", "toy", "--pool", "plain", "--lease", "80s")["throughput"] is None


@pytest.mark.slow
def test_a_campaign_makes_the_pass_on_the_cards_and_reads_their_energy(lab, ssh_host):
    ssh_host(gpu=Gpu(count=2, watts=300), docker=False)
    lab.seal(None, "secret", "--throughput")
    slotted_row(lab, tables="[hardware]\ngpus = 1")
    lab.run("campaign", "toy", "--pool", "secret")
    found = lab.attempt(1).receipt["throughput"]
    assert found["gpus"] == [Gpu.name]
    assert found["joules_per_1000_items"] == pytest.approx(3e5 / found["requests_per_s"], rel=0.02)


@contextmanager
def at_an_api(tmp_path, monkeypatch, api=""):
    def after_a_while(body):
        time.sleep(0.02)
        return toy_server.reply_to(body)

    lab = Lab(tmp_path / "workspace")
    monkeypatch.setenv("THEIR_KEY", KEY)
    with hosted_api(tmp_path / "api", after_a_while) as server:
        (folder := lab.root / "rows" / "theirs").mkdir()
        shutil.copy(server.certificate, folder)
        (folder / "row.toml").write_text(
            f'[api]\nurl = "{server.url}"\ncertificate = "api.pem"\nkey_env = "THEIR_KEY"\n{api}\n'
            '[pricing]\nbase_model = "m"\nreason = "list"\nrates = { input = 10, output = 10 }\n'
        )
        yield lab, server


def under_load(server):
    bodies = (json.dumps(request).encode() for _, request in server.requests)
    return [body for body in bodies if slotted_server.UNDER_LOAD.search(body)]


def test_at_a_hosted_api_the_budget_holds(tmp_path, monkeypatch):
    with at_an_api(tmp_path, monkeypatch) as (lab, server):
        ran = lab.run("throughput", "theirs", "--budget", "0.08")
    assert (ran["throughput"]["stopped_by"], ran["throughput"]["plateau"]) == ("budget", False)
    assert sum(map(len, under_load(server))) / 4 * 1e-5 < float(ran["cost"]["usd"]) <= 0.08


def test_a_rate_limit_is_no_plateau(tmp_path, monkeypatch):
    with at_an_api(tmp_path, monkeypatch, "requests_per_minute = 600") as (lab, _):
        found = lab.run("throughput", "theirs")["throughput"]
    assert (found["stopped_by"], found["plateau"]) == ("rate-limit", False)


def test_nor_is_a_limit_that_the_provider_sets(tmp_path, monkeypatch, short_waits):
    places = threading.Semaphore(2)

    def two_at_once(body):
        if not places.acquire(blocking=False):
            return 429
        time.sleep(0.05)
        return places.release()

    with at_an_api(tmp_path, monkeypatch) as (lab, server):
        server.fault = two_at_once
        found = lab.run("throughput", "theirs")["throughput"]
    assert (found["stopped_by"], found["plateau"]) == ("rate-limit", False)
    assert found["steps"][-1]["at_once"] <= 8


def test_a_pools_pass_leaves_a_hosted_api_out(tmp_path, monkeypatch):
    with at_an_api(tmp_path, monkeypatch) as (lab, server):
        lab.seal(None, "open", "--public", "--throughput")
        ran = lab.run("measure", "theirs", "--pool", "open")
    assert (ran["status"], ran["throughput"], under_load(server)) == ("complete", None, [])
