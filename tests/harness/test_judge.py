"""A pool's judge: a hosted row that is pinned, tried, paid for and recorded."""

import json
import shutil
import threading
from collections import Counter
from decimal import Decimal

import pytest

from sealrun.manifests.evidence.facts import Opened
from sealrun.orchestrator.attempt.budget import Budget
from sealrun.runners.client import scored_pass
from tests.harness import program
from tests.harness.program import GOLD, SHOWN, scripted, seal  # noqa: F401
from tests.harness.rows import answers_in, watched_row
from tests.lab import SECRET, wait_for
from tests.parts.chat_api import asked, chat_api, error, honest, stream, whole

pytestmark = pytest.mark.usefixtures("scripted", "short_waits")

WAIVER = '[waivers]\nuntrusted_host = "We have a contract."\n'
TARIFF = '[pricing]\nbase_model = "big"\nrates = { input = 1, output = 1 }\nreason = "Its list."\n'
# So that each grading costs USD 0.1 by that tariff.
DEAR = {"prompt_tokens": 60_000, "completion_tokens": 40_000}


class Judge:
    def __init__(self, lab, server):
        self.lab, self.server = lab, server
        self.on_gradings(lambda number, request: None)
        self.row()

    def row(self, api="", tables=WAIVER + TARIFF, *, name="grader", model="big", url="/v1"):
        (folder := self.lab.root / "rows" / name).mkdir(exist_ok=True)
        shutil.copy(self.server.certificate, folder)
        (folder / "row.toml").write_text(
            f'protocol = "chat"\npool = "task"\n[api]\nurl = "{self.server.url}{url}"\n'
            f'model = "{model}"\ncertificate = "api.pem"\n{api}\n{tables}'
        )

    def seal(self, *options, **more):
        return seal(self.lab, "--judge", "grader", *options, judge=True, **more)

    @staticmethod
    def number_of(request):
        return int(asked(request).partition(f"{GOLD} is ")[2].partition(".")[0] or 0)

    def on_gradings(self, answer):
        def of_any(request):
            if number := self.number_of(request):
                return answer(number, request) or honest(request, usage=DEAR)
            return None

        self.server.answer = of_any

    @property
    def sent(self):
        return Counter(filter(None, (self.number_of(r) for _, r in self.server.requests)))


@pytest.fixture
def judge(lab, tmp_path):
    with chat_api(tmp_path / "api") as server:
        yield Judge(lab, server)


def headline(ran):
    return ran["score"]["metrics"][0]["value"]


def judged_in(attempt):
    return [line["result"] for line in attempt.raw if line.get("note") == "judged"]


def usd(receipt, key="judge_usd"):
    return float(receipt["cost"][key])


def test_seal_takes_only_a_hosted_chat_row_that_may_see_the_gold(lab, judge):
    watched_row(lab)
    for name, said in (("absent", "holds no row"), ("", "row"), ("toy", "is no hosted row")):
        assert said in seal(lab, "--judge", name, judge=True, expect=2).text
    file = lab.root / "rows" / "grader" / "row.toml"
    file.write_text(file.read_text().replace('protocol = "chat"', ""))
    assert "does not speak chat" in judge.seal(expect=2).text
    judge.row(tables="")
    assert "the sealed items and their gold" in judge.seal(expect=2).text
    assert judge.seal("--public")["judge"]["row"] == "grader"
    assert judge.server.requests == []


def test_what_decides_its_answers_is_pinned_and_the_rest_may_change(lab, judge, monkeypatch):
    watched_row(lab)
    judge.row('key_env = "ZQ_KEY"')
    first = judge.seal()["sha256"]
    published = (lab.root / "pools" / "task" / "pool.json").read_text()
    assert judge.server.url in published
    assert not any(word in published for word in ("ZQ_KEY", "api.pem", str(lab.root), GOLD))
    assert "ZQ_KEY is not set, for the judge" in lab.run("measure", "toy", expect=2).text
    assert "ZQ_KEY" in lab.run("plan", "toy", expect=None)["still_needed"][0]

    for key, change in {
        "model": {"model": "small"},
        "url": {"url": "/v2"},
        "extra": {"api": 'extra = { effort = "low" }'},
        "omit": {"api": 'omit = ["seed"]'},
        "mapping": {"tables": f'{WAIVER}[mapping]\nroute = "/other"'},
    }.items():
        judge.row(**change)
        assert f"changed in `{key}`" in lab.run("measure", "toy", expect=2).text
    assert "has changed" in lab.run("plan", "toy", expect=None)["still_needed"][0]
    assert judge.seal(pool="other")["sha256"] != first
    judge.row(tables="")
    assert "their gold" in lab.run("measure", "toy", expect=2).text
    shutil.rmtree(lab.root / "rows" / "grader")
    assert "is missing" in lab.run("measure", "toy", expect=2).text

    monkeypatch.setenv("ZQ_OTHER", "key")
    judge.row('key_env = "ZQ_OTHER"', WAIVER + TARIFF.replace("1", "2"))
    assert judge.seal()["sha256"] == first
    plan = lab.run("plan", "toy")
    assert (plan["still_needed"], float(plan["worst_case_usd"])) == ([], 10)
    assert "grader: big at 127.0.0.1" in lab.run("plan", "toy", as_json=False).text
    settings = lab.root / "sealrun.toml"
    settings.write_text(settings.read_text().replace("total_usd = 100", "total_usd = 9"))
    assert "the workspace's cap" in lab.run("measure", "toy", expect=2).text
    assert not [*lab.root.glob("runs/*")] and judge.server.requests == []


def test_a_system_is_never_its_own_judge(lab, judge):
    judge.seal("--public")
    judge.row(name="twin", model="BIG", url="/v1/chat/completions/")
    for name in ("grader", "twin"):
        assert "cannot judge itself" in lab.run("measure", name, expect=2).text
    assert judge.server.requests == []


@pytest.mark.parametrize(
    "reply",
    [
        lambda: error(401, "no"),
        pytest.param(lambda: error(404, "no"), marks=pytest.mark.slow),
        lambda: whole("A tale.", None, model=None),
        pytest.param(lambda: stream("A tale."), marks=pytest.mark.slow),
    ],
    ids=["401", "404", "no model", "a stream unasked"],
)
def test_a_judge_that_does_not_answer_costs_no_rental(lab, judge, reply):
    judge.seal()
    watched_row(lab)
    judge.server.answer = lambda request: reply()
    ran = lab.run("measure", "toy", expect=3)
    assert (ran["fault"], ran.attempt.receipt["node_at_fault"]) == ("infrastructure", False)
    assert ran["failed_checks"] == ["judge-answers"] and "rent" not in ran.attempt.steps
    assert (judge.sent, lab.run("exposures")["exposures"]) == ({}, [])
    claims = lab.run("report", ran.attempt.path)["claims"]
    assert "FAILED" in claims["judge"]["lines"][-1]
    assert "gold" not in claims["judged_by"]["lines"][0]


def test_a_budget_without_room_for_the_judge_costs_no_rental(lab, judge):
    judge.seal()
    watched_row(lab)
    ran = lab.run("measure", "toy", "--budget", "0.01", expect=3)
    assert ran["failed_checks"] == ["judge-fits-budget"] and "rent" not in ran.attempt.steps


def test_a_judge_grades_and_is_on_record(lab, judge, crossed, tmp_path):
    judge.row('extra = { effort = "low" }', WAIVER + TARIFF + "[limits]\nconcurrency = 3\n")
    judge.seal("--max-tokens", 50)
    watched_row(lab)
    places, together, overflows = threading.Semaphore(3), threading.Barrier(3), []

    def in_threes(number, request):
        if not places.acquire(blocking=False):
            overflows.append(number)
        together.wait(30)
        places.release()

    judge.on_gradings(in_threes)
    ran = lab.run("measure", "toy")

    assert (headline(ran), judge.sent, overflows) == (0.75, dict.fromkeys(range(1, 13), 1), [])
    last = judge.server.requests[-1][1]
    assert (last["model"], last["effort"], "max_tokens" in last) == ("big", "low", False)
    assert GOLD.encode() not in crossed
    assert (ran["judge"]["row"], ran.attempt.receipt["stream"]["driven"]["judged"]) == (
        "grader",
        12,
    )
    assert (ran.attempt.receipt["gates"][0]["name"], ran["items"]["answered"]) == ("judge", 12)
    assert usd(ran) == usd(ran, "usd") == pytest.approx(1.2, abs=0.001)
    assert ran["score"]["estimate"]["common"]["input_tokens"] < 60_000
    ledger = lab.workspace.read_ledger()
    assert (ledger.facts(Opened)[0].judge_usd, float(ledger.committed_usd())) == (10, usd(ran))
    lab.run("report", ran.attempt.path)
    (disclosure,) = lab.root.rglob("disclosure.md")
    assert "grader (big at 127.0.0.1), which answered 12 requests" in disclosure.read_text()

    # Its provider has seen the pool. Another system has not.
    assert "grader at 127.0.0.1" in lab.run("exposures", as_json=False).text
    judge.row(name="neighbour", model="small")
    assert "sent the gold too" in lab.run("measure", "neighbour", expect=2).text
    other = lab.row("other", pool="task", top='protocol = "chat"', weights=True)
    (other / "server" / "server.py").write_text("print('another')")
    assert lab.run("plan", "other")["still_needed"] == []
    lab.run("audit")


def recomputed(lab, attempt, tmp_path, expect=0):
    bundle, revealed = tmp_path / "bundle", tmp_path / "revealed"
    lab.run("export", attempt.path, "--out", bundle)
    lab.run("reveal", "task", "--out", revealed)
    return lab.run("verify", bundle, "--revealed", revealed, "--run-task", expect=expect)


@pytest.mark.slow
def test_a_stranger_recounts_what_the_judge_answered(lab, judge, tmp_path, monkeypatch):
    judge.seal()
    watched_row(lab)
    made = scored_pass.Stream
    monkeypatch.setattr(
        scored_pass,
        "Stream",
        lambda **parts: made(**parts | {"driven": parts["driven"].replace(judged=11)}),
    )
    ran = lab.run("measure", "toy")
    assert "judged: signed 11, but 12" in recomputed(lab, ran.attempt, tmp_path, expect=1).text


@pytest.mark.slow
def test_the_judge_gets_nothing_before_the_system_is_cleared(lab, judge, monkeypatch):
    judge.seal()
    watched_row(lab, tables='[mapping]\nroute = "/elsewhere"')

    def judge_first(port, task, sample, epoch):
        text = f"{GOLD} is {sample['answer']}."
        program._ask(port, "/judge", {}, [{"role": "user", "content": text}], 1)

    monkeypatch.setattr(program, "_credit", judge_first)
    ran = lab.run("measure", "toy", expect=3)
    assert (ran.attempt.receipt["gates"][-1]["name"], len(judge.server.requests), judge.sent) == (
        "smoke",
        1,
        {},
    )


FAILURES = {
    "error": lambda request: error(500, asked(request)),
    "too long": lambda request: error(400, f"maximum context length exceeded: {asked(request)}"),
    "filtered": lambda request: stream("", finish="content_filter"),
    "no credit": lambda request: error(402, "pay"),
}


@pytest.mark.slow
@pytest.mark.parametrize("how", FAILURES)
def test_its_failure_is_never_the_models_and_a_resume_asks_again(lab, judge, how, tmp_path):
    judge.seal(forgives=True)
    watched_row(lab)
    judge.on_gradings(lambda number, request: FAILURES[how](request) if number == 7 else None)
    SHOWN.clear()
    first = lab.run("measure", "toy", expect=4)

    assert (first["fault"], first.attempt.receipt["node_at_fault"]) == ("infrastructure", False)
    assert "judge" in first["reason"] and GOLD not in first.text and SECRET not in first.text
    assert (first["score"], set(SHOWN)) == (None, {200})
    kept = {result["task_id"] for result in judged_in(first.attempt)}
    assert (
        kept
        and "zq-id-7" not in kept
        and first.attempt.receipt["stream"]["driven"]["judged"] == len(kept)
    )

    judge.server.requests.clear()
    judge.on_gradings(lambda number, request: None)
    ran = lab.run("measure", "toy", "--resume")
    assert (headline(ran), judge.sent.total(), judge.sent[7]) == (0.75, 12 - len(kept), 1)
    assert len(answers_in(first.attempt) + answers_in(ran.attempt)) == 12
    recomputed(lab, ran.attempt, tmp_path)


@pytest.mark.slow
def test_its_failure_does_not_wait_for_the_systems_queue(lab, judge):
    judge.seal(count=24)
    watched_row(lab, "pause=0.2")
    judge.on_gradings(lambda number, request: error(400, "no"))
    assert lab.run("measure", "toy", expect=4)["items"]["answered"] < 12


@pytest.mark.slow
def test_a_campaign_of_all_rows_leaves_the_judge_out(lab, judge):
    judge.seal()
    watched_row(lab)
    ran = lab.run("campaign", "--all", "--pool", "task")
    assert [(row["row"], row["status"]) for row in ran["rows"]] == [("toy", "complete")]


@pytest.mark.slow
def test_a_rate_limit_is_waited_out(lab, judge):
    judge.seal()
    watched_row(lab)
    judge.on_gradings(lambda number, _: error(429, "slow down") if judge.sent[number] < 3 else None)
    ran = lab.run("measure", "toy")
    assert (headline(ran), set(SHOWN), len(judged_in(ran.attempt))) == (0.75, {200}, 12)


@pytest.mark.slow
def test_a_judge_that_stalls_holds_up_neither_the_system_nor_a_stop(lab, judge):
    judge.seal(count=20)
    watched_row(lab)
    released = threading.Event()
    judge.on_gradings(lambda number, request: released.wait(200) and None)
    env = {"KILL_AT": "after:0"}
    process = lab.start("measure", "toy", module="tests.harness.program", env=env)
    try:
        wait_for(lambda: len(answers_in(lab.attempt(1))) == 20, "all the system's answers")
        lab.run("stop", "toy")
        ran = lab.finish(process, 130)
    finally:
        released.set()
    assert (judge.sent.total(), judged_in(ran.attempt)) == (16, [])


@pytest.mark.slow
def test_a_killed_controller_loses_neither_its_answers_nor_their_cost(lab, judge):
    judge.row(tables=WAIVER + TARIFF + "[limits]\nconcurrency = 1\n")
    judge.seal()
    watched_row(lab)
    env = {"KILL_AT": "after:0"}
    process = lab.start("measure", "toy", module="tests.harness.program", env=env)
    judge.on_gradings(lambda *_: process.kill() if judge.sent.total() == 6 else None)
    lab.finish(process, -9)
    lab.end_watchdogs()
    assert lab.workspace.read_ledger().committed_usd() == 10
    assert "0.50" in json.dumps(lab.run("status", expect=None).json)
    lab.reap()
    assert usd(lab.attempt(1).receipt) == pytest.approx(0.5, abs=0.001)

    judge.server.requests.clear()
    judge.on_gradings(lambda number, request: None)
    ran = lab.run("measure", "toy", "--resume")
    assert (headline(ran), judge.sent.total()) == (0.75, 7)
    assert usd(ran, "row_usd") == pytest.approx(1.2, abs=0.001)


@pytest.mark.slow
def test_a_hosted_system_and_its_judge_share_the_budget(lab, judge):
    judge.row(tables=WAIVER + TARIFF + "[limits]\nconcurrency = 1\n")
    judge.row(name="theirs", model="small")
    judge.seal("--max-tokens", 50)

    def answer(request):
        return honest(request, usage=DEAR) if SECRET in asked(request) else grade(request)

    grade, judge.server.answer = judge.server.answer, answer
    first = lab.run("measure", "theirs", "--budget", "1.5", expect=4)
    assert first["fault"] == "lease" and "budget" in first["reason"]
    assert 0 < usd(first) < usd(first, "usd") <= 1.5

    ran = lab.run("measure", "theirs", "--resume")
    assert headline(ran) == 0.75
    assert usd(first) + usd(ran) == pytest.approx(1.2, abs=0.11)
    assert float(lab.workspace.read_ledger().committed_usd()) == usd(ran, "row_usd")


@pytest.mark.slow
def test_the_time_gate_allows_for_the_judges_pace(lab, judge):
    judge.row("requests_per_minute = 1")
    judge.seal()
    watched_row(lab)
    assert lab.run("measure", "toy", "--lease", "10m", expect=3)["failed_checks"] == ["fits-lease"]


@pytest.mark.slow
def test_a_rental_and_its_judge_are_booked_and_paid_apart(lab, judge, rent_from):
    rent_from("verda")
    judge.seal()
    watched_row(lab)
    ran = lab.run("measure", "toy", "--node", "verda")
    booked = (
        Decimal(ran.attempt.receipt["rental"]["worst_case_usd"]),
        Decimal(ran.attempt.receipt["judge"]["booked_usd"]),
    )
    assert min(booked) > 0 and sum(booked) == 10
    assert usd(ran, "usd") == pytest.approx(usd(ran) + usd(ran, "rental_usd"))
    assert lab.workspace.read_ledger().committed_usd() >= Decimal(ran["cost"]["usd"])


def test_what_one_target_has_in_flight_is_not_the_others_to_spend():
    budget, none = Budget(Decimal(10), rental_usd=Decimal(4)), Decimal(0)
    assert budget.hold("judge", Decimal(1), none, Decimal(3))
    assert not budget.hold("system", none, none, Decimal(3))
    budget.hold("judge", Decimal(2), none)
    assert budget.hold("system", none, none, Decimal(4)) and budget.spent == 6
