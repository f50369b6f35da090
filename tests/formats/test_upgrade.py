"""A workspace that the first release made and used goes on under this one, with no manual step."""

import json
import os
import shutil
import subprocess

import pytest

from sealrun.manifests.evidence.journal import Journal
from sealrun.orchestrator.gates import isolation
from sealrun.orchestrator.gates.checks import rule
from sealrun.runners.agent.common import NodeLayout
from sealrun.runners.agent.sandbox.cleanup import leftovers
from tests.evidence.operator import edit_lines
from tests.formats.released import first_release, seal_with_second_release, second_release
from tests.lab import make_items, wait_for

PRICED = '[pricing]\nbase_model = "google/gemma-4-31B-it"\n'
# Two services, so that a file of sealrun's own, the supervisor, is among the pins.
SIDECAR = """[[services]]
name = "idle"
command = ["python3", "-m", "http.server", "8001", "--bind", "127.0.0.1"]
port = 8001
"""
FIGURES = ("intelligence", "calibration", "speed", "cost", "composite", "accuracy", "intervals")


@pytest.fixture
def old(lab, tmp_path):
    """Runs the first release in the lab, which it has made afresh."""
    command = first_release(tmp_path / "release")
    with (tmp_path / "release/runners/inside/supervisor.py").open("a") as supervisor:
        supervisor.write("# As it was.\n")

    def run(*arguments, expect=0, **env):
        line = [*command, *map(str, arguments), "--workspace", lab.root, "--json"]
        done = subprocess.run(line, env=os.environ | lab.env | env, capture_output=True, cwd="/")
        assert done.returncode == expect, done.stderr
        return json.loads(done.stdout or "null")

    shutil.rmtree(lab.root)
    run("init", lab.root)
    (tmp_path / "items.jsonl").write_text("\n".join(map(json.dumps, make_items(40))))
    run("seal", tmp_path / "items.jsonl", "--pool", "secret")
    return run


def test_a_used_workspace_verifies_scores_reaps_and_goes_on(lab, old):
    lab.row("done", tables=PRICED, weights=True)
    measured = old("measure", "done")
    bundle = old("export", measured["dir"])["dir"]
    lab.row("toy", "delay=0.05", tables=PRICED + SIDECAR, weights=True)
    old("measure", "toy", expect=-9, KILL_AT_BATCH="3")

    lab.run("verify", bundle, "--key", lab.workspace.signing_pub)
    scored = lab.run("score", measured["dir"]).json
    del scored["intervals"]["capability"]  # Version 1 had none.
    assert {n: scored[n] for n in FIGURES} == {n: measured["score"][n] for n in FIGURES}
    assert [one["result"] for one in lab.reap()] == ["confirmed"]
    dead = lab.attempt(1).receipt
    assert dead["shred"]["done"] and dead["shred"]["traces"]["files"] > 0
    resumed = lab.run("measure", "toy", "--resume")
    assert resumed["score"]["complete"] and resumed["score"]["items"]["failed"] <= 1
    assert resumed.attempt.receipt["pins"]["first_party"] == dead["pins"]["first_party"]

    assert "already seen" in lab.run("measure", "done", expect=2).stderr
    again = lab.run("measure", "toy", "--again", "a test").attempt
    assert again.receipt["pins"]["first_party"] != dead["pins"]["first_party"]
    amendment = sorted(again.path.glob("registration/AMENDMENT-*.md"))[-1].read_text()
    assert "files of sealrun itself changed" in amendment
    assert len(lab.run("report")["rankings"][0]["rows"]) == 2
    lab.run("audit", "--live")


@pytest.mark.parametrize("node", ["local", "verda"])
def test_reap_releases_what_the_second_release_left_running(lab, tmp_path, request, node):
    provider = request.getfixturevalue("rent_from")(node) if node != "local" else None
    old = [*second_release(lab, tmp_path / "old"), "--workspace", lab.root]
    items = tmp_path / "items.jsonl"
    items.write_text("\n".join(map(json.dumps, make_items(12, {6: "!stalls"}))))
    subprocess.run([*old, "seal", items, "--pool", "secret"], cwd=tmp_path / "old", check=True)
    lab.row()
    line = [*old, "measure", "toy", "--node", node]
    with subprocess.Popen(line, env=os.environ | lab.env, cwd=tmp_path / "old") as controller:
        try:
            wait_for(lambda: len(lab.attempt(1).raw) == 5, "the item that stalls")
            folder, signer = lab.workspace.attempt("toy", 1), lab.workspace.signer
            size = folder.raw_file.stat().st_size
            wait_for(lambda: Journal(folder.path, signer).results.bytes == size, "its checkpoint")
        finally:
            controller.kill()
    left = NodeLayout(Journal(lab.attempt(1).path).node_folder)
    assert provider.holdings() if provider else leftovers(left, None) == ["its folder", "its agent"]

    assert [one["result"] for one in lab.reap()] == ["confirmed"]
    assert not (provider.holdings() if provider else leftovers(left, None))
    dead = lab.attempt(1).receipt
    assert dead["shred"]["done"] and dead["items"]["answered"] == 5
    assert not dead["stream"]["exact"], "the old agent was not asked what it had received"
    assert lab.run("audit", "--live")["clean"]


@pytest.fixture(params=["first", "second"])
def earlier(request, lab, tmp_path):
    """Runs each earlier release in the lab, where it has sealed the pool."""
    if request.param == "first":
        return request.getfixturevalue("old")
    command = second_release(lab, tmp_path / "old")

    def run(*arguments):
        line = [*command, *map(str, arguments), "--workspace", lab.root]
        subprocess.run(line, env=os.environ | lab.env, cwd=tmp_path / "old", check=True)

    seal_with_second_release(lab, tmp_path / "old", make_items())
    return run


@pytest.mark.slow
@pytest.mark.parametrize("node", ["local", "verda"])
@pytest.mark.parametrize("then", ["measure", "reap"])
def test_a_node_that_an_earlier_release_kept_is_taken_over_or_released(
    lab, earlier, request, node, then
):
    provider = request.getfixturevalue("rent_from")(node) if node != "local" else None
    lab.row(weights=True)
    earlier("smoke", "toy", "--node", node, "--keep", "10m")
    left = NodeLayout(Journal(lab.attempt(1).path).node_folder)
    assert provider.holdings() if provider else leftovers(left, None) == ["its folder", "its agent"]

    if then == "measure":
        measured = lab.run("measure", "toy", "--node", node)
        assert (measured["status"], measured["links"]["node_kept_by"]) == ("complete", 1)
    else:
        assert [one["result"] for one in lab.reap("--kept")] == ["confirmed"]
    assert not (provider.holdings() if provider else leftovers(left, None))
    assert lab.run("audit", "--live")["clean"]


@pytest.mark.slow
def test_results_that_the_first_release_left_unbound_are_scored_from_their_replies(lab, old):
    lab.row("toy", "delay=0.01", "noul=0.9", tables=PRICED, pool="no")
    path = lab.root.parent / "no.jsonl"
    path.write_text("\n".join(json.dumps(i | {"expected": "no"}) for i in make_items(36)[::3]))
    old("seal", path, "--pool", "no")
    old("measure", "toy", expect=-9, KILL_AT_BATCH="1")
    right = {"prediction": "no", "probs": {"no": 1.0, "yes": 0.0}}
    edit_lines(lab.attempt(1).path / "private/raw.jsonl", lambda lines: lines[0].update(right))
    lab.run("reap")
    assert lab.run("measure", "toy", "--resume")["score"]["accuracy"] == 0


@pytest.mark.slow
def test_rewording_a_check_changes_no_term_and_a_new_check_amends_itself(lab, monkeypatch):
    lab.row()
    first = lab.run("smoke", "toy").attempt.receipt["preregistration"]
    monkeypatch.setitem(isolation.RULES, "no-swap", ("Other words.", isolation.RULES["no-swap"][1]))
    assert lab.run("smoke", "toy").attempt.receipt["preregistration"] == first
    monkeypatch.setitem(isolation.RULES, "no-surprise", rule("It is new."))
    amended = lab.run("smoke", "toy").attempt
    assert "no-surprise" in (amended.path / "registration/AMENDMENT-1.md").read_text()

    monkeypatch.setitem(isolation.RULES, "no-surprise", rule("It is new.", version=2))
    (lab.root / "rows/toy/server/more.py").touch()
    assert "no longer matches" in lab.run("smoke", "toy", expect=2).stderr
