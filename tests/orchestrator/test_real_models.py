"""The bundled rows, with their real weights and packages."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from sealrun.orchestrator.plan.bundled import DEMO_ITEMS, ROWS
from tests.lab import CHECKOUT, read_lines
from tests.marks import slow
from tests.parts.needs import lacking, need_program


def draw(count, long_ones):
    """The demo's items over and over, with very long ones at the given positions."""
    demo = read_lines(DEMO_ITEMS)
    items = [demo[n % len(demo)] | {"id": f"item-{n}"} for n in range(count)]
    for position in long_ones:
        items[position - 1]["state"] = "The parcel came late again. " * 4_000
    return items


@pytest.mark.parametrize("sandbox", ["bubblewrap", slow("docker")], indirect=True)
def test_the_demo_answers_well_refuses_long_items_and_is_the_same_again(lab, sandbox):
    items = draw(36, [7, 8, 9])
    lab.seal(items, "draw", "--public")
    lab.add_to_row(
        "demo", '[expected_refusals]\ntokenizer = "base/tokenizer.json"\ncontext_limit = 512'
    )
    ran = lab.run("measure", "demo", "--pool", "draw")
    assert ran["refusals"] == {"actual": [7, 8, 9], "unexpected": [], "missing": []}
    assert (ran["items"]["answered"], ran.attempt.receipt["author_code_ran"]) == (33, False)
    choices = [
        line["prediction"] == item["expected"]
        for item, line in zip(items, ran.attempt.raw, strict=True)
        if item["question"]["type"] == "choice"
    ]
    assert sum(choices) / len(choices) > 0.5
    if sandbox == "docker":
        again = lab.run("reproduce", ran["dir"])
    else:
        again = lab.run("measure", "demo-function", "--pool", "draw")
        assert [r["usage"] for r in again.attempt.raw] == [r["usage"] for r in ran.attempt.raw]
    comparison = lab.run("compare", ran["dir"], again["dir"])
    assert (comparison["flipped"], comparison["largest_probability_difference"]) == (0, 0)


def test_the_demo_function_is_short_and_has_the_demos_pins():
    folder = ROWS / "demo-function"
    text = (folder / "row.toml").read_text() + (folder / "server" / "mine.py").read_text()
    assert len(text.splitlines()) < 25
    for name in ("requirements.lock", "MODEL_MANIFEST.json"):
        assert (folder / name).read_bytes() == (ROWS / "demo" / name).read_bytes()


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_classone_is_refused_probed_amended_in_one_check_and_measured(lab):
    row, long_ones = "classone-standalone", [11, 12, 13, 90]
    lab.seal(draw(120, long_ones), "draw")
    refused = lab.run("smoke", row, "--pool", "draw", "--keep", "10m", expect=None)
    if "pip could not fetch" in refused["reason"]:
        lacking("pip does not find PyTorch's CPU build")
    assert (refused["failed_checks"], refused["items"]["released"]) == (
        ["score-keys-are-indices"],
        0,
    )
    found = lab.run("probe", row)["convention"]
    assert (found["declare"], found["score_is_mean_from"]) == ('score_keys = "one-based"', 1)
    lab.add_to_row(row, f"[mapping]\n{found['declare']}")
    amendment = lab.run("amend", row, "--why", "attempt 2 shows keys from 1")
    assert amendment["checks_changed"] == ["score-keys-are-indices"]
    assert [cited["attempt"] for cited in amendment["cites"]] == [1, 2]
    assert lab.run("retry", row)["status"] == "passed"
    measured = lab.run("measure", row, "--pool", "draw")
    assert (measured["refusals"]["actual"], measured["items"]["failed"]) == (long_ones, 0)
    lab.run("audit", "--live")


@pytest.mark.parametrize("row", ["ajev-lm6q", "hopper-12b", "classone-e2b"])
def test_a_published_row_can_be_planned_with_no_credentials_and_no_network(lab, row):
    offline = [need_program("bwrap"), "--dev-bind", "/", "/", "--unshare-net"]
    plan = [sys.executable, "-m", "sealrun", "plan", row, "--workspace", lab.root, "--json"]
    shown = json.loads(subprocess.run([*offline, *plan], capture_output=True, check=True).stdout)
    assert all(service["command"] for service in shown["services"])
    assert all(len(weights["revision"]) == 40 for weights in shown["weights"])
    assert any("sealrun pin" in need for need in shown["still_needed"])
    assert any("GPU" in need for need in shown["still_needed"])


@pytest.mark.slow
def test_the_wheel_holds_all_that_the_demo_needs(tmp_path):
    need_program("bwrap")
    pip = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--no-build-isolation"]
    subprocess.run([*pip, "--no-index", "--target", tmp_path / "site", CHECKOUT], check=True)
    path = f"{tmp_path / 'site' / 'bin'}:{os.environ['PATH']}"
    env = os.environ | {
        "PYTHONPATH": str(tmp_path / "site"),
        "PATH": path,
        "DOCKER_HOST": "unix:///none",
    }
    installed = {path.name.split("-")[0] for path in (tmp_path / "site").iterdir()}
    assert installed == {"bin", "sealrun"}
    for name in ("manifests", "orchestrator", "runners", "teardown"):
        (tmp_path / f"{name}.py").write_text("raise SystemExit('a file of the user was run')")
    where = [sys.executable, "-c", "import sealrun; print(sealrun.__file__)"]
    assert str(tmp_path) in subprocess.check_output(where, cwd=tmp_path, env=env, text=True)
    for command in (["sealrun", "init"], ["make", "measure", "ROW=demo"], ["make", "audit"]):
        subprocess.run(command, cwd=tmp_path, env=env, check=True)
    shutil.rmtree(tmp_path / "site")
