"""A task from another package, in which lower is better, from `seal` to `verify --revealed`."""

import csv
import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from pytest import approx

from tests.lab import CHECKOUT, SECRET, Lab
from tests.orchestrator.test_chat import chat_row, public_text
from tests.parts.needs import need_program

PACKAGE = Path(__file__).with_name("estimates")
COUNT = 40


def question(n):
    return f"{SECRET} How many are in jar {n}?"


def answers(guess):
    ending = "\nEnd with your best estimate, as a number."
    return {question(n) + ending: guess(n) for n in range(1, COUNT + 1)}


class Operator(Lab):
    """Each command is a process of its own, which has the package only if `site` is given."""

    def command(self, *arguments, expect=0, site=True):
        site = self.root.parent / "site" if site is True else site
        env = {"PYTHONPATH": str(site)} if site else {}
        return self.finish(self.start(*arguments, env=env), expect)


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    """Jar n holds 1,000 n. One row is 10% off, one 40%, and one is exact on the odd jars alone."""
    need_program("bwrap")
    folder = tmp_path_factory.mktemp("third")
    install = ["install", "-q", "--no-index", "--no-deps", "--no-build-isolation"]
    pip = [sys.executable, "-m", "pip", *install, "--target", folder / "site", PACKAGE]
    subprocess.run(pip, check=True)
    made = Operator(folder / "workspace")
    rows = [f"{question(n)};{1000 * n};{('even', 'odd')[n % 2]}" for n in range(1, COUNT + 1)]
    (folder / "jars.csv").write_text("\n".join(["Question;Expected;parity", *rows]))
    made.command("seal", folder / "jars.csv", "--pool=jars", "--task=estimates", "--by=parity")
    guesses = {
        "wide": lambda n: f"Perhaps {600 * n}.",
        "close": lambda n: f"<think>Not 5.</think>About {1100 * n:,}.",
        "choosy": lambda n: str(1000 * n) if n % 2 else "I would rather not say.",
    }
    for name, guess in guesses.items():
        chat_row(made, name=name, pool="jars", answers=answers(guess))
    made.campaign = made.command("campaign", *guesses, "--pool=jars")
    yield made
    made.clean_up()


def test_it_is_scored_by_its_own_metrics(lab):
    score = lab.command("score", lab.attempt(1, "choosy").path).json
    mean, median = score["metrics"]
    assert (mean["name"], mean["better"], mean["value"]) == ("mean_error", "lower", 0.5)
    assert mean["interval"] == approx([0.5 - 0.155, 0.5 + 0.155], abs=0.03)
    assert (median["name"], median["ranks"], median["value"]) == ("median_error", False, 0.5)
    assert {g["name"]: (g["mean_error"], g["median_error"]) for g in score["groups"]} == {
        "even": (1, 1),
        "odd": (0, 0),
    }
    assert (score["task"]["name"], score["task"]["package"]) == ("estimates", "estimates 1.0")
    assert not {"accuracy", "calibration"} & score.keys()


def test_the_lowest_error_ranks_first(lab):
    (ranking,) = lab.command("report")["rankings"]
    assert [(row["rank"], row["row"], row["mean_error"]) for row in ranking["rows"]] == [
        (1, "close", approx(0.1)),
        (2, "wide", approx(0.4)),
        (3, "choosy", approx(0.5)),
    ]
    assert [step["tied"] for step in ranking["neighbours"]] == [False, True]
    with (lab.root / "reports" / "board.csv").open(encoding="utf-8-sig") as file:
        assert [row["row"] for row in csv.DictReader(file)] == ["close", "wide", "choosy"]
    pages = public_text(lab.root / "reports")
    assert "lower is better" in pages.lower()
    assert not any(word in pages for word in (SECRET, "noul", "alibration", "ccuracy"))


def test_two_rows_are_compared_item_by_item(lab):
    found = lab.command("compare", lab.attempt(1, "close").path, lab.attempt(1, "wide").path)
    error = found["paired"]["figures"]["mean_error"]
    assert (error["difference"], *error["interval"]) == approx((-0.3, -0.3, -0.3))
    assert error["better"] == "lower"


def test_changed_code_asks_no_row_and_rescores_them_all_in_the_open(lab, tmp_path):
    copy = Operator(Path(shutil.copytree(lab.root, tmp_path / "workspace")), init=False)
    code = Path(shutil.copytree(lab.root.parent / "site", tmp_path / "site")) / "estimates.py"
    code.write_text(code.read_text().replace('{"error": 1}', '{"error": 0}'))
    chat_row(copy, name="late", pool="jars")
    assert "is not what the pool pins" in copy.command("measure", "late", expect=2).text
    assert not (copy.root / "runs" / "late").exists()
    (ranking,) = copy.command("report")["rankings"]
    assert [row["row"] for row in ranking["rows"]] == ["choosy", "close", "wide"]
    report = json.loads((copy.root / "reports" / "close" / "001" / "report.json").read_text())
    assert not report["score"]["preregistered"]
    assert "The task's code is not the pre-registered one." in report["score"]["notes"]


@pytest.mark.parametrize(
    ("details", "cause"),
    [('{"notes": []}', "'notes', which is sealrun's"), ('{"seen": {1}}', "is not JSON")],
)
def test_details_that_cannot_be_used_are_not_signed(lab, tmp_path, details, cause):
    copy = Operator(Path(shutil.copytree(lab.root, tmp_path / "workspace")), init=False)
    code = Path(shutil.copytree(lab.root.parent / "site", tmp_path / "site")) / "estimates.py"
    code.write_text(f"{code.read_text()}\nErrors.details = lambda self, figures: {details}\n")
    attempt = copy.attempt(1, "close").path
    signed = sorted((attempt / "later").iterdir())
    assert cause in copy.command("score", attempt, expect=2).stderr
    assert sorted((attempt / "later").iterdir()) == signed


def test_a_stranger_recomputes_the_bundle(lab, tmp_path):
    copy = Operator(Path(shutil.copytree(lab.root, tmp_path / "workspace")), init=False)
    site = lab.root.parent / "site"
    bundle = Path(copy.command("export", copy.attempt(1, "close").path, site=site)["dir"])
    assert SECRET not in public_text(bundle)
    copy.command("reveal", "jars", "--out", tmp_path / "revealed", site=site)
    stranger = Operator(tmp_path / "nowhere", init=False)
    verify = "verify", bundle, "--key", copy.root / "keys" / "signing.pub"
    revealed = *verify, "--revealed", tmp_path / "revealed"

    assert stranger.command(*verify, site=None)["verified"]
    assert (
        "Install the package estimates 1.0" in stranger.command(*revealed, site=None, expect=2).text
    )
    assert stranger.command(*revealed, site=site)["score_recomputed"]

    code = Path(shutil.copytree(site, tmp_path / "site")) / "estimates.py"
    code.write_text(code.read_text().replace("min(1, ", "min(0.05, "))
    assert "not the code that signed" in stranger.command(*revealed, expect=2).text


def test_the_manual_shows_this_very_package():
    page = (CHECKOUT / "docs" / "tasks.md").read_text()
    assert (PACKAGE / "estimates.py").read_text() in page
    assert (PACKAGE / "pyproject.toml").read_text() in page
