"""What every kind of node must do."""

import os
from contextlib import closing

import pytest

from sealrun.manifests.evidence.rentals import Tag
from sealrun.runners.nodes.registry import node_named
from tests.lab import SECRET, make_items, wait_for
from tests.marks import slow
from tests.nodes import WAIVER, add_slurm_node
from tests.parts.needs import need_program


@pytest.fixture(params=["local", "ssh", "slurm", "verda", "lium", "command"])
def node(request, lab, monkeypatch, tmp_path):
    name = "own" if request.param == "ssh" else request.param
    if request.param == "ssh":
        request.getfixturevalue("ssh_host")()
    elif request.param == "slurm":
        login = add_slurm_node(lab, request.getfixturevalue("network")).host.disk
        # Many clusters log their users in with tcsh, and greet them.
        passwd = (login / "etc/passwd").read_text()
        (login / "etc/passwd").write_text(passwd.replace("/bin/bash", need_program("tcsh")))
        (login / "home/tester/.cshrc").write_text("printf Welcome\n")
    elif request.param != "local":
        request.getfixturevalue("rent_from")(name)
        # A rented machine is reached without OpenSSH.
        (broken := tmp_path / "broken").mkdir()
        for program in ("ssh", "ssh-keygen"):
            (broken / program).symlink_to(need_program("false"))
        lab.env["PATH"] = f"{broken}:{os.environ['PATH']}"
    for variable, value in lab.env.items():
        monkeypatch.setenv(variable, value)
    with closing(node_named(lab.workspace, name)) as made:
        yield made


def ours(lab, node):
    return {str(tag) for tag in node.tags() if tag.workspace == lab.workspace.id}


def test_a_measurement_ends_with_everything_read_back_as_gone(lab, node):
    lab.row(weights=True, tables=WAIVER)
    ran = lab.run("measure", "toy", "--node", node.name)
    receipt = ran.attempt.receipt
    assert (ran["status"], ran["items"]["answered"]) == ("complete", 12)
    assert {status["state"] for status in receipt["teardown"]["resources"]} == {"gone"}
    assert receipt["shred"]["done"]
    assert receipt["shred"]["traces"]["found"] == {}
    assert receipt["rental"]["kind"] == node.kind
    assert (receipt["host_key"] is None) == (node.kind == "local")
    assert (float(receipt["cost"]["usd"]) > 0) == node.is_rented
    assert ours(lab, node) == set()
    assert not (ran.attempt.path / "private" / "access.json").exists()
    assert lab.run("audit", "--live")["rentals"][0]["teardown"] == "confirmed"


@pytest.mark.parametrize(
    "node", ["local", "ssh", slow("slurm"), slow("verda"), "lium", slow("command")], indirect=True
)
def test_a_refusal_sends_nothing_and_leaves_nothing(lab, node, crossed):
    lab.row("toy", "one_based", tables=WAIVER)
    assert lab.run("measure", "toy", "--node", node.name, expect=3)["teardown"] == "confirmed"
    assert b"superb" in crossed
    assert SECRET.encode() not in crossed
    assert ours(lab, node) == set()


@pytest.mark.parametrize(
    "node",
    ["local", slow("ssh"), slow("slurm"), "verda", slow("lium"), slow("command")],
    indirect=True,
)
def test_a_live_attempt_is_left_alone_and_a_dead_one_is_finished(lab, node):
    lab.seal(make_items(12, {4: "!hang"}))
    lab.row(tables=WAIVER)
    process = lab.start("measure", "toy", "--node", node.name)
    wait_for(lambda: len(lab.attempt(1).raw) == 3, "three results")
    (tag,) = ours(lab, node)
    assert [one["result"] for one in lab.reap()] == ["left alone"]
    assert lab.run("audit", "--live")["rentals"][0]["teardown"] == "running"
    assert "present" in {status.state for status in node.list_resources(Tag.parse(tag), [])}

    lab.end_watchdogs()
    process.kill()
    process.wait()
    assert "no receipt" in lab.run("audit", expect=5)["problems"][0]["detail"]
    assert [one["result"] for one in lab.reap("--dry-run")] == ["would reap"]
    assert ours(lab, node) == {tag}
    assert [one["result"] for one in lab.reap()] == ["confirmed"]
    receipt = lab.attempt(1).receipt
    assert (receipt["status"], receipt["reaped"], receipt["shred"]["done"]) == (
        "interrupted",
        True,
        True,
    )
    assert (receipt["stream"]["exact"], receipt["stream"]["next_position"]) == (True, 4)
    assert ours(lab, node) == set()
    lab.run("audit", "--live")
    said = lab.run("reap", as_json=False).text.splitlines()
    assert [line for line in said if "of another workspace" not in line] == []


@pytest.mark.slow
@pytest.mark.parametrize("node", ["slurm", "command"], indirect=True)
@pytest.mark.parametrize(
    "kill_at", ["after:create", "before:created", "before:install", "after:ready", "after:release"]
)
def test_whenever_the_controller_dies_reap_leaves_nothing(lab, node, kill_at):
    lab.row()
    crashing = {"module": "tests.crashing", "env": {"KILL_AT": kill_at}}
    lab.finish(lab.start("smoke", "toy", "--node", node.name, **crashing), -9)
    lab.end_watchdogs()
    assert [one["result"] for one in lab.reap()] == ["confirmed"]
    assert ours(lab, node) == set()
    lab.run("audit", "--live")
