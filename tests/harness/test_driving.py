"""An attempt on a pool whose program makes the requests."""

import json
import os
import shutil
import signal
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from sealrun.manifests.errors import LeaseEnded
from sealrun.orchestrator.attempt import running_driver
from sealrun.orchestrator.attempt.driving import DrivenAsking
from sealrun.orchestrator.attempt.lanes import Lane
from sealrun.tasks.harness import environment
from sealrun.tasks.harness.driver import HarnessDriver
from tests.evidence.operator import clean, commit, committed
from tests.harness import program
from tests.harness.program import GOLD, SHOWN, scripted, seal  # noqa: F401
from tests.harness.rows import answers_in, last_turns, seen_in, watched_row
from tests.lab import SECRET, Lab, wait_for
from tests.marks import slow
from tests.parts.chat_api import asked, chat_api, error, honest
from tests.runners.sandboxes.test_endings import marked, status_of

pytestmark = pytest.mark.usefixtures("scripted")


def headline(ran):
    return ran["score"]["metrics"][0]["value"]


def killed(lab, at, *arguments):
    process = lab.start(*arguments, module="tests.harness.program", env={"KILL_AT": at})
    lab.finish(process, -9)
    lab.end_watchdogs()


@pytest.mark.parametrize("at_once", [1, slow(4)])
def test_the_system_gets_each_request_once_within_the_pools_limits(lab, crossed, at_once):
    seal(lab, "--concurrency", at_once, "--max-tokens", 50, turns=2)
    watched_row(lab, "pause=0.03")
    ran = lab.run("measure", "toy")

    seen = seen_in(ran.attempt)
    assert (headline(ran), len(seen), max(last_turns(ran.attempt).values())) == (0.75, 24, 1)
    assert max(request["at_once"] for request in seen) == at_once
    assert {request["max_tokens"] for request in seen} == {50}
    stream = ran.attempt.receipt["stream"]
    assert stream["sent_sha256"] == stream["received_sha256"] is not None
    assert all(float(line["latency_s"]) > 0.03 for line in answers_in(ran.attempt))
    assert SECRET.encode() in crossed
    assert GOLD.encode() not in crossed and b"zq-id" not in crossed
    commit(lab)
    assert SECRET.encode() not in committed(lab)
    lab.run("audit")


def test_the_programs_requests_wait_for_gates_that_may_refuse(lab, crossed):
    seal(lab)
    watched_row(lab, tables='[mapping]\nroute = "/elsewhere"')
    ran = lab.run("measure", "toy", expect=3)
    assert (ran["items"]["released"], ran["score"]) == (0, None)
    assert SECRET.encode() not in crossed


def test_a_lane_opens_to_nothing_but_a_clearance():
    with pytest.raises(TypeError, match="Clearance"):
        Lane(1).open(object(), None, None, None)


def test_the_harness_is_installed_and_started_before_there_is_an_attempt(lab, monkeypatch):
    seal(lab, "--public")
    watched_row(lab)
    attempts = []
    monkeypatch.setattr(
        environment, "installed", lambda _: attempts.append([*lab.root.glob("runs/*")])
    )
    monkeypatch.setattr("tests.harness.program._credit", lambda *_: 1 / 0)
    ran = lab.run("measure", "toy", expect=4, as_json=False)
    assert "nothing was rented" in ran.text and "ZeroDivisionError" in ran.text
    assert attempts == [[]] and not [*lab.root.glob("runs/*")]


@pytest.mark.parametrize(("cue", "at_once"), [("!once", 1), slow("!once", 4), slow("!resets", 1)])
def test_a_retry_gets_no_second_answer_and_the_failed_run_no_score(lab, cue, at_once):
    seal(lab, "--concurrency", at_once, cues={12: cue})
    watched_row(lab)
    SHOWN.clear()
    ran = lab.run("measure", "toy", expect=4)

    assert (ran["status"], ran["fault"], ran["score"]) == ("failed", "system", None)
    assert max(last_turns(ran.attempt).values()) == 1
    assert sum(status != 200 for status in SHOWN) == 3
    assert SECRET not in ran.text
    lab.run("score", ran.attempt.path, expect=2)

    # A resume replays the failure, and so ends before it rents.
    assert "nothing was rented" in lab.run("measure", "toy", "--resume", expect=4).text
    assert not lab.attempt(2).path.exists()


@pytest.mark.slow
def test_a_resume_that_meets_a_stored_failure_rents_nothing_for_other_requests(lab, monkeypatch):
    seal(lab, cues={1: "!always"}, count=40)
    watched_row(lab)
    first = lab.run("campaign", "toy", "--pool", "task", expect=4)["rows"][0]
    credit = program._credit

    def slow_to_end(*given):
        try:
            return credit(*given)
        except program.Failed:
            time.sleep(1)
            raise

    monkeypatch.setattr(program, "_credit", slow_to_end)
    assert "nothing was rented" in lab.run("measure", "toy", "--resume", expect=4).text
    assert not lab.attempt(2).path.exists()

    # For a campaign the row is settled, and a reason starts it afresh.
    again = lab.run("campaign", "toy", "--pool", "task", expect=4)["rows"][0]
    assert again["reason"] == first["reason"]
    lab.run("campaign", "toy", "--pool", "task", "--again", "It may pass now.", expect=4)
    assert lab.attempt(2).receipt["links"]["resumes"] is None


@pytest.mark.slow
def test_a_harness_that_fails_during_the_gates_costs_no_showing(lab, monkeypatch):
    seal(lab)
    watched_row(lab)
    credit = program._credit

    def fails_later(port, task, sample, epoch):
        if sample["id"] != "zq-id-2":
            return credit(port, task, sample, epoch)
        wait_for(lambda: lab.attempt(1).path.exists(), "an attempt")
        raise MemoryError

    monkeypatch.setattr(program, "_credit", fails_later)
    ran = lab.run("measure", "toy", expect=4)
    assert "before its first request" in ran["reason"] and "MemoryError" in ran.text
    assert (ran["fault"], lab.run("exposures")["exposures"]) == ("infrastructure", [])


@pytest.mark.slow
def test_grades_stand_although_the_lease_ends_as_they_come(lab, monkeypatch):
    seal(lab)
    watched_row(lab)

    def ends_with_the_last_answer(self):
        if len(self._log.results) == 12:
            self._driver.ending.result(60)
            raise LeaseEnded("the lease ran out")

    monkeypatch.setattr(DrivenAsking, "_when_idle", ends_with_the_last_answer)
    assert headline(lab.run("measure", "toy")) == 0.75


@pytest.mark.slow
def test_a_node_that_is_lost_after_its_last_reply_changes_nothing(lab, ssh_host, monkeypatch):
    host = ssh_host(settings={"reconnect_timeout": "1s"})
    seal(lab, cues={12: "!resets"}, forgives=True)
    watched_row(lab)
    report = program._report

    def loses_it_first(*given):
        host.destroy()
        return report(*given)

    monkeypatch.setattr(program, "_report", loses_it_first)
    ran = lab.run("measure", "toy", "--node", "own", expect=None)
    assert (ran["status"], ran["items"]["released"], ran["items"]["failed"]) == ("complete", 12, 1)
    assert (headline(ran), ran["score"]["sent_again"]) == (0.75, 0)


@pytest.mark.slow
def test_the_last_error_of_a_node_that_shuts_down_is_not_kept(lab, ssh_host, monkeypatch):
    host = ssh_host(settings={"reconnect_timeout": "1s"})
    seal(lab, cues={12: "!leaves"})
    watched_row(lab)
    keep = DrivenAsking._keep_ending
    monkeypatch.setattr(DrivenAsking, "_keep_ending", lambda self: (keep(self), host.destroy()))
    ran = lab.run("measure", "toy", "--node", "own", expect=None)
    assert (ran["fault"], ran["items"]["failed"], set(SHOWN)) == ("infrastructure", 0, {200})


def test_a_rows_files_for_the_harness_are_limited(lab, monkeypatch):
    seal(lab)
    watched_row(lab, weights=True)
    monkeypatch.setattr(HarnessDriver, "row_files", lambda *_: ["base/model.bin"])
    monkeypatch.setattr(running_driver, "_MOST_ROW_BYTES", 2999)
    assert "base/model.bin: the harness needs" in lab.run("measure", "toy", expect=2).text
    assert not [*lab.root.glob("runs/*")]


@pytest.mark.slow
def test_the_other_commands_take_a_driven_pool(lab):
    seal(lab, "--concurrency", 2, "--max-tokens", 20)
    for name in ("toy", "other"):
        watched_row(lab, name=name, weights=True)
    assert lab.run("smoke", "toy")["status"] == "passed"
    ran = lab.run("campaign", "--all", "--pool", "task", "--parallel", 2)
    assert [row["status"] for row in ran["rows"]] == ["complete"] * 2
    again = lab.run("reproduce", lab.attempt(2).path, "--again", "To see.")
    assert headline(again) == 0.75
    lab.run("audit")


@pytest.mark.slow
def test_a_task_may_itself_count_a_failure_as_wrong(lab):
    seal(lab, cues={1: "!always", 6: "!toolong"}, forgives=True)
    watched_row(lab)
    ran = lab.run("measure", "toy")
    assert headline(ran) == pytest.approx(7 / 12)
    assert (ran["items"]["failed"], ran["items"]["refused"]) == (1, 1)


@pytest.mark.slow
@pytest.mark.parametrize("at_once", [1, 4])
def test_the_program_is_told_nothing_of_a_system_that_dies(lab, at_once):
    seal(lab, "--concurrency", at_once, cues={7: "!dies"}, forgives=True)
    watched_row(lab)
    ran = lab.run("measure", "toy", expect=4)
    assert (ran["fault"], ran["score"], set(SHOWN)) == ("system", None, {200})
    assert "ended by the system itself" in lab.run("measure", "toy", "--resume", expect=2).text


@pytest.mark.slow
def test_each_epoch_gets_an_answer_of_its_own(lab):
    seal(lab, count=8, cues=dict.fromkeys(range(9), "!counts"), epochs=4)
    watched_row(lab)
    ran = lab.run("measure", "toy")
    assert (set(last_turns(ran.attempt).values()), headline(ran)) == ({4}, 0.375)


@pytest.mark.parametrize(
    ("at", "at_once"),
    [
        ("after:batch#4", 1),
        slow("before:batch#3", 4),
        slow("after:stream", 1),
        slow("before:streamed", 4),
    ],
)
def test_a_killed_controller_replays_what_it_recorded_and_asks_only_the_rest(lab, at, at_once):
    seal(lab, "--concurrency", at_once, turns=2)
    watched_row(lab, "pause=0.03")
    killed(lab, at, "measure", "toy")
    lab.reap()
    recorded = len(answers_in(lab.attempt(1)))
    if at == "before:streamed":  # Its grades were on the disk.
        assert (lab.attempt(1).receipt["status"], recorded) == ("complete", 24)
        assert lab.run("score", lab.attempt(1).path)["metrics"][0]["value"] == 0.75
        return
    # As a clone would find it.
    commit(lab)
    clean(lab)

    ran = lab.run("measure", "toy", "--resume")
    assert (headline(ran), ran.attempt.receipt["stream"]["driven"]["unused"]) == (0.75, 0)
    assert len(seen_in(ran.attempt)) == 24 - recorded
    assert recorded or at == "after:stream"
    positions = [line["position"] for n in (1, 2) for line in answers_in(lab.attempt(n))]
    assert len(set(positions)) == 24
    assert "has already seen" in lab.run("measure", "toy", expect=2).text
    lab.run("audit")


@pytest.mark.slow
@pytest.mark.parametrize("at_once", [1, 4])
@pytest.mark.parametrize("loss", ["machine", "sandbox"])
def test_an_outage_is_never_shown_as_the_systems_failure(lab, ssh_host, loss, at_once):
    host = ssh_host(settings={"reconnect_timeout": "1s"}) if loss == "machine" else None
    seal(lab, "--concurrency", at_once, cues={7: "!stalls"}, forgives=True)
    watched_row(lab, mark := f"mark={os.urandom(8).hex()}")

    def lose_it():
        wait_for(lambda: len(answers_in(lab.attempt(1))) >= 6, "some answers")
        if host:
            return host.destroy()
        (first,) = (pid for pid in marked(mark) if status_of(pid)["NSpid"][-1] == "1")
        return os.kill(first, signal.SIGKILL)

    with ThreadPoolExecutor() as thread:
        lost = thread.submit(lose_it)
        first = lab.run("measure", "toy", "--node", "own" if host else "local", expect=None)
        lost.result()
    assert (first["status"], first["fault"], first["score"]) == ("failed", "infrastructure", None)

    ran = lab.run("measure", "toy", "--resume", "--node", "local")
    assert (headline(ran), set(SHOWN)) == (0.75, {200})


@pytest.mark.slow
def test_a_run_that_was_stopped_goes_on(lab):
    seal(lab, cues=dict.fromkeys(range(3, 7), "!stalls"))
    watched_row(lab)
    process = lab.start(
        "measure", "toy", module="tests.harness.program", env={"KILL_AT": "after:0"}
    )
    wait_for(lambda: answers_in(lab.attempt(1)), "an answer")
    lab.run("stop", "toy")
    assert lab.finish(process, 130)["score"] is None
    assert headline(lab.run("measure", "toy", "--resume")) == 0.75


@pytest.fixture
def hosted(tmp_path, short_waits):
    with chat_api(tmp_path / "api") as server:
        lab = Lab(tmp_path / "workspace")
        (folder := lab.root / "rows" / "theirs").mkdir()
        shutil.copy(server.certificate, folder)
        (folder / "row.toml").write_text(
            f'protocol = "chat"\npool = "task"\n[api]\nurl = "{server.url}/v1"\n'
            'certificate = "api.pem"\n[waivers]\nuntrusted_host = "It is ours."\n'
        )
        yield lab, server


def sealed_requests(server):
    return Counter(asked(request) for _, request in server.requests if SECRET in asked(request))


@pytest.mark.parametrize("at_once", [1, 4])
def test_a_providers_faults_never_reach_the_program(hosted, at_once):
    lab, server = hosted
    seal(lab, "--concurrency", at_once, turns=2, forgives=True)

    def is_flaky(request):
        is_first = sealed_requests(server)[asked(request)] == 1
        return error(503, "busy") if is_first and "say:3" in asked(request) else None

    server.answer = is_flaky
    ran = lab.run("measure", "theirs")
    assert (headline(ran), set(SHOWN), sealed_requests(server).total()) == (0.75, {200}, 25)


@pytest.mark.parametrize("at_once", [1, 4])
def test_a_run_goes_on_after_a_providers_outage(hosted, at_once):
    lab, server = hosted
    seal(lab, "--concurrency", at_once, turns=2, forgives=True)
    server.answer = lambda _: error(503, "down") if len(sealed_requests(server)) > 9 else None
    first = lab.run("measure", "theirs", expect=4)
    assert (first["fault"], first["score"]) == ("infrastructure", None)

    server.answer, server.requests[:] = lambda _: None, []
    ran = lab.run("measure", "theirs", "--resume")
    assert (headline(ran), set(SHOWN)) == (0.75, {200})
    assert sealed_requests(server).total() == 24 - first["items"]["answered"] < 24


@pytest.mark.slow
def test_a_resume_keeps_its_concurrency_beyond_the_trials_count(hosted, monkeypatch):
    lab, server = hosted
    seal(lab, "--concurrency", 4)
    credit = program._credit

    def asks_more(port, task, sample, epoch):
        turns = [f"{SECRET} {sample['id']} {n}" for n in range(3)] + sample["turns"]
        return credit(port, task, sample | {"turns": turns}, epoch)

    monkeypatch.setattr(program, "_credit", asks_more)
    server.answer = lambda _: error(503, "down") if len(sealed_requests(server)) > 20 else None
    assert lab.run("measure", "theirs", expect=4)["items"]["answered"] > 12
    server.answer = lambda _: None
    ran = lab.run("measure", "theirs", "--resume")
    assert (headline(ran), ran.attempt.receipt["stream"]["at_once"]) == (0.75, 4)


def test_the_budget_ends_a_run_that_asks_more_than_its_trial_did(hosted):
    lab, server = hosted
    seal(lab, "--max-tokens", 20, count=40)
    lab.add_to_row(
        "theirs",
        '[pricing]\nbase_model = "m"\nrates = { input = 1, output = 100 }\nreason = "Its list."',
    )
    usage = {"prompt_tokens": 50, "completion_tokens": 2000}

    server.answer = lambda request: (
        honest(request, usage=usage) if SECRET in json.dumps(request) else None
    )
    ran = lab.run("measure", "theirs", "--budget", 1, expect=4)
    assert (ran["fault"], ran["score"]) == ("lease", None)
    assert 0 < ran["items"]["answered"] < 40 and float(ran["cost"]["usd"]) <= 1
