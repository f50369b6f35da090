"""The command node, when the user's commands misbehave."""

import json
import threading
from contextlib import closing
from datetime import timedelta
from pathlib import Path

import pytest

from sealrun.manifests.evidence.rentals import Tag
from sealrun.manifests.fields import now
from sealrun.runners.nodes.registry import node_named
from sealrun.teardown.release import release
from tests.lab import wait_for
from tests.nodes import files_holding, provider_node
from tests.standins.machines import NoMachines


@pytest.fixture
def cloud(lab, request):
    """Nobody logs in to its machines. The test's parameter changes the node's settings."""
    lab.configure(top='node = "command"')
    lab.row()
    with provider_node(lab, NoMachines(), "command", **getattr(request, "param", {})) as made:
        yield made


def settings(**changes):
    return pytest.mark.parametrize("cloud", [changes], indirect=True)


def fails_after_creating(cloud, status=1, output="quota exceeded"):
    def create(variables):
        cloud.create(variables)
        return status, f"{cloud.token}\n{output}"

    cloud.instead["create"] = create


def public_files_holding(lab, text):
    return [path for path in files_holding(lab.root, text) if "private" not in path.parts]


def add_orphan(lab, cloud):
    tag = Tag.new(lab.workspace.id, now() - timedelta(minutes=1))
    cloud.create({"SEALRUN_TAG": str(tag), "SEALRUN_PUBLIC_KEY": ""})
    return tag


@settings(billing_step="1h", ready_timeout="100ms")
def test_a_step_that_was_begun_counts_in_full_against_the_budget(lab, cloud):
    fails_after_creating(cloud)
    assert float(lab.run("smoke", "toy", expect=4)["cost"]["usd"]) < 0.1
    assert lab.workspace.read_ledger().committed_usd() == 2.5


def test_the_declared_price_and_cards_decide_the_plan(lab, cloud):
    shown = lab.run("plan", "toy").json
    # An hour's lease, a minute to release and a minute's billing step, at USD 2.50.
    assert (shown["worst_case_usd"], shown["offer"]["details"]["declared"]) == ("2.5834", True)
    assert "no time limit" in shown["warnings"][-1]
    assert "over the budget" in lab.run("smoke", "toy", "--budget", "2", expect=2).stderr
    lab.row("big", tables="[hardware]\ngpus = 2")
    assert "declares no GPUs" in lab.run("smoke", "big", expect=2).stderr
    assert set(cloud.calls) == {"account"}


@pytest.mark.parametrize(
    ("cloud", "said"),
    [
        ({"create": "sky launch; true"}, "nodes.command.command.create: must be a list of words"),
        ({"exists": None}, "exists: is missing"),
        ({"usd_per_hour": None}, "usd_per_hour: is missing"),
        ({"destroy": ["./nowhere"]}, "nodes.command.destroy: ./nowhere is not a program"),
        ({"untrusted_hosts": True}, "belong to strangers"),
    ],
    indirect=["cloud"],
)
def test_nothing_is_created_on_settings_that_will_not_do(lab, cloud, said):
    assert said in lab.run("measure", "toy", expect=2).stderr
    assert "create" not in cloud.calls


@pytest.mark.parametrize(
    ("status", "output", "said"),
    [(1, "quota exceeded", "failed with status 1"), (0, '{"host": "a b"}', "did not end with")],
)
def test_a_create_that_goes_wrong_is_destroyed_and_its_words_stay_private(
    lab, cloud, status, output, said
):
    fails_after_creating(cloud, status, output)
    ran = lab.run("smoke", "toy", "-v", expect=4)
    assert (said in ran["reason"], ran["teardown"], cloud.machines) == (True, "confirmed", {})
    assert cloud.calls.count("create") == 1
    assert float(ran.attempt.receipt["cost"]["usd"]) > 0
    assert "create.log" in {path.name for path in files_holding(lab.root, output)}
    for private in (cloud.token, output):
        assert public_files_holding(lab, private) == []
        assert private not in ran.text + json.dumps(ran.attempt.receipt)


@settings(settle="60s")
def test_a_machine_that_appears_after_a_failed_create_is_still_destroyed(lab, cloud):
    def appears_late(variables):
        del cloud.instead["destroy"]
        threading.Timer(0.2, cloud.create, [variables | {"SEALRUN_PUBLIC_KEY": ""}]).start()
        return 0, ""

    cloud.instead |= {"create": lambda _: (1, ""), "destroy": appears_late}
    assert lab.run("smoke", "toy", expect=4)["teardown"] == "confirmed"
    assert (cloud.calls.count("destroy"), cloud.machines) == (2, {})


@pytest.mark.parametrize(
    "cloud",
    [
        {"exists": exists, "ask_timeout": "200ms"}
        for exists in (
            ["true"],
            ["./missing"],
            ["sh", "-c", "echo gone; exit 1"],
            ["sh", "-c", "echo gone; kill -KILL $$"],
            ["sh", "-c", "echo gone; exec sleep 600"],
            ["echo", "not gone"],
        )
    ],
    indirect=True,
)
def test_only_a_clear_answer_is_gone_and_without_one_it_is_destroyed_all_the_same(
    lab, cloud, monkeypatch, few_rounds
):
    monkeypatch.setenv("CLOUD_TOKEN", cloud.token)
    tag = add_orphan(lab, cloud)
    with closing(node_named(lab.workspace, "command")) as node:
        released = release(node, tag, account=None, known=[], unsettled={})
    assert released.status == "unconfirmed"
    assert "the `exists` command" in released.detail
    assert cloud.machines == {}


@pytest.mark.usefixtures("few_rounds")
def test_an_exists_command_that_cannot_see_the_machine_confirms_nothing(lab, cloud):
    cloud.instead["exists"] = lambda _: (0, "gone")
    ran = lab.run("smoke", "toy", expect=5)
    lab.end_watchdogs()
    assert "has just made" in ran["reason"]
    assert (cloud.machines, "install" in ran.attempt.steps) == ({}, False)
    detail = lab.reap(expect=5)[0]["detail"]
    (lab.root / next(word for word in detail.split() if word.endswith("/doubted"))).unlink()
    lab.run("reap")
    lab.run("audit", "--live")


@pytest.mark.usefixtures("few_rounds")
@pytest.mark.slow
def test_a_failed_destroy_stays_unconfirmed_until_reaped_in_the_same_account(lab, cloud):
    fails_after_creating(cloud)
    cloud.instead["destroy"] = lambda _: (0, "it only says so")
    lab.run("smoke", "toy", expect=5)
    lab.end_watchdogs()
    del cloud.instead["destroy"]
    cloud.project = "second-project"
    assert "another account" in lab.reap(expect=5)[0]["detail"]
    cloud.project = "first-project"
    lab.run("reap")
    assert (cloud.machines, lab.run("audit", "--live")["clean"]) == ({}, True)


@pytest.mark.usefixtures("few_rounds")
def test_a_create_that_outlives_its_controller_is_waited_for(lab, cloud):
    go_on = threading.Event()
    cloud.instead["create"] = lambda variables: go_on.wait(60) and cloud.create(variables)
    process = lab.start("smoke", "toy")
    wait_for(lambda: "create" in cloud.calls, "the create")
    lab.end_watchdogs()
    process.kill()
    process.wait()
    assert "still running" in lab.reap(expect=5)[0]["detail"]
    go_on.set()
    wait_for(lambda: cloud.machines, "the machine")
    wait_for(lambda: lab.run("reap", expect=None).status == 0, "the create's end")
    assert (cloud.machines, lab.run("audit", "--live")["clean"]) == ({}, True)


_HANGS = 'echo $$ > pid; printf %s "$1 $SEALRUN_PUBLIC_KEY" > got; exec sleep 600'
_HANGING = {"create": ["sh", "-c", _HANGS, "sh", "$(id); *"]}


@pytest.mark.parametrize(
    ("cloud", "status"),
    [
        (_HANGING | {"ready_timeout": "5s"}, 4),
        (_HANGING, 130),
    ],
    indirect=["cloud"],
)
@pytest.mark.slow
def test_a_create_that_hangs_is_ended_by_its_limit_or_by_the_user(lab, cloud, status):
    process = lab.start("smoke", "toy")
    got = lab.root / "got"
    assert wait_for(lambda: got.exists() and got.read_text(), "it").startswith("$(id); * ssh-ed")
    if status == 130:
        process.terminate()
    assert lab.finish(process, status)["teardown"] == "confirmed"
    assert not Path("/proc", (lab.root / "pid").read_text().strip()).exists()
    assert "destroy" in cloud.calls


def test_orphans_are_found_by_the_list_and_a_broken_list_is_not_an_empty_one(lab, cloud):
    add_orphan(lab, cloud)
    cloud.instead["list"] = lambda _: (0, "")
    assert "could not be asked" in lab.run("audit", "--live", expect=5)["problems"][0]["detail"]
    del cloud.instead["list"]
    assert "is an orphan" in lab.run("audit", "--live", expect=5)["problems"][0]["detail"]
    assert [one["result"] for one in lab.reap()] == ["confirmed"]
    assert cloud.machines == {}


@settings(list=None)
@pytest.mark.slow
def test_without_a_list_the_plan_warns_and_only_machines_made_here_are_seen(lab, cloud):
    assert "no `list` command" in lab.run("plan", "toy")["warnings"][-1]
    unseen = add_orphan(lab, cloud)
    fails_after_creating(cloud)
    tag = lab.run("smoke", "toy", expect=4).attempt.receipt["rental"]["tag"]
    lab.run("audit", "--live")
    cloud.create({"SEALRUN_TAG": tag, "SEALRUN_PUBLIC_KEY": ""})
    assert "but is there" in lab.run("audit", "--live", expect=5)["problems"][0]["detail"]
    lab.run("reap")
    assert list(cloud.machines) == [str(unseen)]


@pytest.mark.slow
def test_a_machine_without_the_declared_card_is_not_used(lab, rent_from):
    cloud = rent_from("command", gpu="B200")
    lab.row(top='node = "command"', tables="[hardware]\ngpus = 1")
    ran = lab.run("smoke", "toy", expect=4)
    assert ("1 x B200" in ran["reason"], ran["teardown"], cloud.machines) == (True, "confirmed", {})


@pytest.mark.slow
def test_a_kept_machine_serves_the_next_attempt(lab, rent_from):
    cloud = rent_from("command")
    lab.row(top='node = "command"')
    lab.run("smoke", "toy", "--keep", "5m")
    assert lab.run("measure", "toy")["teardown"] == "confirmed"
    assert (cloud.calls.count("create"), cloud.machines) == (1, {})
