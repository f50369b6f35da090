"""From a harness's figures to a score, a board and pages."""

import base64
import csv
import json
from dataclasses import replace
from pathlib import Path
from statistics import NormalDist, fmean

import pytest

from sealrun.manifests.evidence.scores import Metric
from sealrun.orchestrator.contracts.grader import Given
from sealrun.orchestrator.results.driven import _telling
from sealrun.tasks.harness.inside.messages import Figure, Report
from tests.harness import program
from tests.harness.program import GOLD, scripted, seal  # noqa: F401
from tests.harness.rows import watched_row
from tests.harness.test_replay import published, verify
from tests.lab import SECRET, wait_for
from tests.marks import slow

pytestmark = pytest.mark.usefixtures("scripted")
PRICED = '[pricing]\nbase_model = "mine"\nrates = { input = 1000, output = 0 }\nreason = "A guess."'
Z = NormalDist().inv_cdf(0.975)


def give(monkeypatch, figures):
    """The program's figures, from its accuracy and whether it is on trial."""
    real = program._report

    def report(job, *arguments):
        found = real(job, *arguments)
        return replace(found, figures=figures(found.figures[0], job.is_trial))

    monkeypatch.setattr(program, "_report", report)


def public_files(*folders):
    found = (path for folder in folders for path in Path(folder).rglob("*") if path.is_file())
    return [path for path in found if "private" not in path.parts]


def with_payload(path):
    data = path.read_bytes()
    is_signed = path.suffix == ".json" and b'"payload"' in data
    return data + base64.b64decode(json.loads(data)["payload"]) if is_signed else data


def test_the_score_has_the_pools_figures_and_the_pages_only_numbers(lab, monkeypatch, tmp_path):
    def figures(accuracy, is_trial):
        chosen = [] if is_trial else [Figure("zq_chosen_by_the_model", [], 1.0)]
        return [
            *chosen,
            accuracy,
            replace(accuracy, name="mean", stderr=None, unscored=2),
            Figure("f1", [], 0.123456789012345),
            Figure("gone", [], 1.0 if is_trial else float("nan")),
        ]

    give(monkeypatch, figures)
    seal(lab, turns=2, forgives=True, cues={1: "!always"})
    watched_row(lab, tables=PRICED)
    ran = lab.run("measure", "toy")
    score = ran["score"]

    accuracy, mean, f1, gone = score["metrics"]
    stderr = score["stderr"]["accuracy"]
    assert (accuracy["value"], stderr) == (8 / 12, pytest.approx((8 / 12 * 4 / 12 / 11) ** 0.5))
    assert accuracy["interval"] == pytest.approx([8 / 12 - Z * stderr, 8 / 12 + Z * stderr])
    assert mean["interval"][0] < mean["value"] < mean["interval"][1]
    assert (f1["value"], f1["interval"], gone["value"]) == (0.123456789012345, None, None)
    assert score["items"] == {
        "total": 12,
        "released": 12,
        "answered": 11,
        "refused": 0,
        "failed": 1,
    }
    assert score["driven"]["requests"] == ran["items"] | {"total": 24}
    usage = score["estimate"]["all_items"]
    tokens = usage["input_tokens"] + usage["imputed_input_tokens"]
    assert float(score["estimate"]["usd_per_1000"]) == pytest.approx(tokens / 12)

    board = lab.run("report")
    bundle = lab.run("export", ran.attempt.path, "--out", tmp_path / "bundle")
    (row,) = csv.DictReader(Path(board["files"]["csv"]).read_text().splitlines())
    assert (row["rank"], row["failed"], row["requests"]) == ("1", "1", "24")
    assert "rests on the task" in board["rankings"][0]["not_promised"][0]
    for page in ("report.md", "disclosure.md"):
        text = (tmp_path / "bundle" / page).read_text()
        lock = score["harness"]["lock_sha256"]
        for said in ("inspect 0.0", lock, "rests on the task", "per 1,000 samples", "24 requests"):
            assert said in text
        assert "leaves out 2 samples" in text and "count as wrong" not in text
    assert "24 requests released" in lab.run("verify", bundle["dir"], as_json=False).text

    folders = (lab.root / name for name in ("runs", "reports", "registrations", "pools", "replies"))
    for path in [*public_files(tmp_path / "bundle", *folders), *lab.root.glob("ledger*")]:
        data = with_payload(path) if path.is_file() else b""
        for word in (SECRET, GOLD, "zq-id", "zq_chosen", "tasks.py", "task.json", "@scripted"):
            assert word.encode() not in data, (path, word)


@pytest.mark.slow
def test_a_run_whose_resume_leaves_replies_unused_has_no_rank(lab, monkeypatch, tmp_path):
    seal(lab)
    watched_row(lab)
    credit = program._credit
    with monkeypatch.context() as patch:
        patch.setattr(program, "_report", lambda *_: Report("0.0", [], []))
        lab.run("measure", "toy", expect=4)

    def otherwise(port, task, sample, epoch):
        return credit(port, task, sample | {"turns": [f"Now {sample['turns'][0]}"]}, epoch)

    monkeypatch.setattr(program, "_credit", otherwise)
    assert lab.run("measure", "toy", "--resume")["score"]["items"]["total"] == 12
    (row,) = lab.run("report")["rankings"][0]["rows"]
    assert row["rank"] is None and "unused-replies" in row["marks"]
    assert "all but 12" in verify(lab, published(lab, tmp_path, 2), "--run-task", expect=0)


@pytest.mark.slow
def test_runs_are_compared_by_sample_and_an_untested_difference_is_unknown(lab, monkeypatch):
    def figures(accuracy, _):
        f1 = Figure("f1", [], accuracy.value, 0.1)
        return [accuracy, f1, Figure("bleu", [], accuracy.value)]

    give(monkeypatch, figures)
    seal(lab, "--concurrency", 4, "--public")
    watched_row(lab)
    watched_row(lab, "pause=0.01", name="other")
    first, second = (lab.run("measure", row).attempt.path for row in ("toy", "other"))

    found = lab.run("compare", first, second)
    figures = found["paired"]["figures"]
    assert (found["compared"], figures["accuracy"]["interval"]) == (0, [0, 0])
    assert figures["f1"]["interval"] == pytest.approx([-Z * 0.02**0.5, Z * 0.02**0.5])
    assert figures["bleu"]["interval"] is None
    text = lab.run("compare", first, second, as_json=False).text
    assert "flipped" not in text and "two standard errors: f1." in text and "not tested" in text
    assert [one["tied"] for one in lab.run("report")["rankings"][0]["neighbours"]] == [True]


@pytest.mark.parametrize(
    ("changes", "mark"),
    [
        ({"unscored": 1}, "unscored-samples"),
        slow({"is_self_reported": True}, "self-reported"),
        slow({"value": None}, None),
    ],
)
def test_a_headline_that_is_doubted_or_missing_has_no_rank(lab, monkeypatch, changes, mark):
    give(monkeypatch, lambda found, is_trial: [found if is_trial else replace(found, **changes)])
    seal(lab)
    watched_row(lab)
    lab.run("measure", "toy")
    (row,) = lab.run("report")["rankings"][0]["rows"]
    assert row["rank"] is None and mark in (None, *row["marks"])


def mean_of(name, samples, unscored=0):
    return Figure(name, [], fmean(samples.values()), 0.1, samples=samples, unscored=unscored)


def part(name, figure, start, end):
    return mean_of(name, dict([*figure.samples.items()][start:end]))


def test_a_group_that_the_total_would_leave_a_few_samples_of_is_withheld(lab, monkeypatch):
    def figures(whole, _):
        return [whole, part("small", whole, 1, 6), part("big", whole, 6, 12)]

    give(monkeypatch, figures)
    seal(lab)
    watched_row(lab)
    score = lab.run("measure", "toy")["score"]
    assert [one["value"] for one in score["metrics"]] == [0.75, None, 4 / 6]
    assert (score["stderr"]["small"], score["metrics"][1]["interval"]) == (None, None)
    assert "withheld" in score["notes"][0]


def test_a_pool_of_two_samples_shows_no_figure(lab):
    seal(lab, count=2)
    watched_row(lab)
    score = lab.run("measure", "toy")["score"]
    assert (score["metrics"][0]["value"], score["stderr"]) == (None, {"accuracy": None})


@pytest.mark.parametrize(
    ("spans", "withheld"),
    [
        ([(0, 20), (0, 5), (5, 20), (5, 20)], []),
        ([(0, 20), (0, 19)], [1]),
        ([(0, 20), (0, 10), (0, 9)], [2]),
        ([(0, 10), (10, 19)], [1]),
        ([(0, 18), (0, 20)], [1]),
        # Totals that leave samples unscored.
        ([(0, 20), (0, 19, 1)], []),
        ([(0, 12, 8), (0, 11, 8)], [1]),
        ([(0, 20), (0, 2, 18)], [1]),
    ],
)
def test_which_means_are_withheld(spans, withheld):
    def given(number, start, end, unscored=0):
        samples = {str(n): n % 2 for n in range(start, end)}
        return Given(Metric(name=f"m{number}", better="higher"), 0.5, None, samples, unscored)

    figures = [given(number, *span) for number, span in enumerate(spans)]
    assert _telling(figures, frozenset(map(str, range(20)))) == {f"m{n}" for n in withheld}


@pytest.mark.slow
def test_samples_that_the_task_leaves_out_for_every_row_cost_no_rank(lab, monkeypatch):
    left_out = [2]

    def figures(whole, _):
        return [replace(part("accuracy", whole, left_out[0], 12), unscored=left_out[0])]

    def ranks():
        rows = lab.run("report")["rankings"][0]["rows"]
        assert all(("unscored-samples" in row["marks"]) == (not row["rank"]) for row in rows)
        return {row["row"]: row["rank"] for row in rows}

    def measure(name, count):
        left_out[0] = count
        watched_row(lab, f"pause=0.00{count}", name=name)
        lab.run("measure", name)

    give(monkeypatch, figures)
    seal(lab, "--public")
    measure("same", 2)
    measure("more", 3)
    assert ranks() == {"same": 1, "more": None}
    measure("none", 0)
    assert ranks() == {"none": 1, "same": None, "more": None}


def test_status_counts_the_requests_of_a_run_that_is_under_way(lab):
    seal(lab, cues=dict.fromkeys(range(3, 13), "!stalls"))
    watched_row(lab)
    env = {"KILL_AT": "after:0"}
    process = lab.start("measure", "toy", module="tests.harness.program", env=env)
    wait_for(lambda: " of 12 requests" in lab.run("status", as_json=False).text, "its progress")
    lab.run("stop", "toy")
    lab.finish(process, 130)


def test_a_failed_run_has_no_score_and_every_command_says_why(lab, tmp_path):
    seal(lab, cues={12: "!always \x1b[2J"})
    watched_row(lab)
    assert "has a score only once" in lab.run("measure", "toy", expect=4, as_json=False).text
    folder = lab.attempt(1).path

    for command, status in (
        (("score", folder), 2),
        (("rank", folder, "--why", "So."), 2),
        (("report", folder), 0),
        (("report",), 0),
    ):
        text = lab.run(*command, expect=status, as_json=False).text
        assert "has no score" in text and "harness-log runs/toy/001" in text and SECRET not in text
    assert not [*folder.glob("later/*-score.json")]

    said = lab.run("harness-log", folder, "--out", tmp_path / "log", as_json=False).text
    assert "The harness failed" in said and SECRET in said and "\x1b" not in said
