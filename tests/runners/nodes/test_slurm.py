"""The slurm node, on a real cluster of one test host."""

import json
import time
from contextlib import closing
from datetime import datetime, timedelta
from functools import partial

import pytest

from sealrun.manifests.evidence.rentals import Resource, Tag
from sealrun.manifests.fields import now
from sealrun.runners.nodes.registry import node_named
from sealrun.runners.nodes.slurm.cluster import Grant, Job
from tests.lab import SECRET, make_items, wait_for
from tests.nodes import add_slurm_node, files_holding
from tests.parts.hosts import Gpu


@pytest.fixture
def slurm(lab, network):
    return partial(add_slurm_node, lab, network)


def folders(cluster):
    return [path.name for path in (cluster.host.disk / "var/tmp").iterdir()]


def our_job(attempt):
    (job,) = attempt.receipt["teardown"]["resources"]
    return job


def hanging_measurement(lab, *options):
    lab.seal(make_items(12, {4: "!hang"}))
    lab.row()
    process = lab.start("measure", "toy", *options)
    wait_for(lambda: len(lab.attempt(1).raw) == 3, "three results")
    return process


def processes_of_the_user(cluster):
    return cluster.host.run(["ps", "-u", "tester", "-o", "args="]).stdout


def test_the_job_holds_only_what_it_may_and_wipes_when_it_is_cancelled(lab, slurm):
    cluster = slurm(settings={"partition": "hidden"})
    process = hanging_measurement(lab)
    (job,) = cluster.states()
    shown = cluster.run("scontrol", "show", "job", job).split()
    terms = {"OverSubscribe=NO", "TimeLimit=01:00:00", "Requeue=0", "Partition=hidden"}
    assert terms | {"StdOut=/dev/null", "StdErr=/dev/null"} <= set(shown)
    # The one disk stands for the shared one, the node's own, and Slurm's spool and logs.
    assert files_holding(cluster.host.disk, "def reply_to"), "the search would miss an item too"
    assert files_holding(cluster.host.disk, SECRET) == []
    assert [path.name for path in (cluster.host.disk / "home/tester").iterdir()] == [".ssh"]
    keeper = cluster.run("pgrep", "-f", "keep-job")
    assert "agent.pyz serve" in cluster.run("ps", "--ppid", keeper, "-ww", "-o", "args=")

    cluster.run("scancel", job)
    ran = lab.finish(process, 4)
    assert (ran["fault"], ran["teardown"]) == ("infrastructure", "confirmed")
    assert f"job {job} has ended" in ran["reason"]
    receipt = ran.attempt.receipt
    assert (receipt["shred"]["done"], receipt["hardware"]["agent_is_root"]) == (False, False)
    assert our_job(ran.attempt)["seen"].endswith("cancelled; its folder was not read back")
    assert folders(cluster) == []
    assert "python" not in processes_of_the_user(cluster)


def test_directly_with_a_wait_in_the_queue_a_lost_reply_and_one_card_of_two(lab, slurm):
    cluster = slurm(direct=True, gpu=Gpu(count=2))
    ahead = cluster.submit("ahead")
    lab.env |= {"SBATCH_PARTITION": "crowded", "SQUEUE_PARTITION": "crowded", "A_KEY": "zq-key"}
    lab.env["PATH"] = f"{cluster.host.disk}/usr/local/bin:/usr/bin:/bin"
    cluster.wrap("sbatch", '[ "$1" = --test-only ] && exec $real "$@"; $real "$@" >&2; exit 1')
    report = "before=json.dump([d for d in os.listdir('/dev') if 'nv' in d], open('/out/d', 'w'))"
    lab.row("toy", report, tables="[hardware]\ngpus = 1")
    process = lab.start("measure", "toy", "--lease", "10m")
    wait_for(lambda: "created" in lab.attempt(1).steps, "the job")
    assert files_holding(cluster.host.disk / "var/spool", "LANG=C.UTF-8"), "the job's variables"
    assert files_holding(cluster.host.disk, "zq-key") == []
    freed_at = now()
    cluster.run("scancel", ahead)

    attempt = lab.finish(process, 0).attempt
    receipt = attempt.receipt
    assert cluster.states() == {ahead: "CANCELLED", our_job(attempt)["id"]: "COMPLETED"}
    assert "finding its folder gone" in our_job(attempt)["seen"]
    assert attempt.steps.index("create") < attempt.steps.index("created")
    lease_began = datetime.fromisoformat(receipt["rental"]["lease_ends_at"]) - timedelta(minutes=10)
    # Slurm counts in whole seconds.
    assert freed_at - timedelta(seconds=1) < lease_began < now()
    assert sorted(json.loads(attempt.out("d"))) == ["nvidia-uvm", "nvidia0", "nvidiactl"]
    assert receipt["hardware"]["allocation"]["gpus"] == 2
    assert (receipt["hardware"]["allocation"]["partition"], receipt["host_key"]) == ("main", None)


def test_what_slurm_would_refuse_is_refused_in_the_plan(lab, slurm):
    cluster = slurm()
    lab.row()
    lab.row("card", tables="[hardware]\ngpus = 1")
    assert "would not take the job" in lab.run("measure", "card", expect=4).stderr
    assert "bubblewrap only" in lab.run("measure", "toy", "--sandbox", "docker", expect=2).stderr
    assert (cluster.states(), list((lab.root / "runs").iterdir())) == ({}, [])


@pytest.mark.slow
def test_a_job_that_does_not_start_in_time_is_taken_out_of_the_queue(lab, slurm):
    cluster = slurm(settings={"queue_timeout": "500ms"})
    ahead = cluster.submit("ahead")
    wait_for(lambda: cluster.states()[ahead] == "RUNNING", "the other job")
    lab.row()
    ran = lab.run("smoke", "toy", expect=4)
    assert ("in the queue" in ran["reason"], ran["teardown"]) == (True, "confirmed")
    assert cluster.states() == {ahead: "RUNNING", our_job(ran.attempt)["id"]: "CANCELLED"}


def test_a_work_dir_that_is_not_known_to_be_local_gets_nothing(lab, slurm):
    cluster = slurm(settings={"work_dir": "/var/tmp/link/mine"})
    cluster.run("mount", "-t", "ramfs", "-o", "mode=777", "none", "/workspace")
    cluster.run("ln", "-s", "/workspace", "/var/tmp/link")
    lab.row()
    ran = lab.run("smoke", "toy", expect=4)
    assert "type ramfs, which may be shared" in ran["reason"]
    assert (ran["teardown"], "install" in ran.attempt.steps) == ("confirmed", False)
    assert cluster.run("ls", "/workspace") == ""


@pytest.mark.usefixtures("few_rounds")
@pytest.mark.slow
def test_a_controller_killed_at_sbatch_is_reaped_but_not_while_slurm_cannot_be_asked(lab, slurm):
    cluster = slurm()
    cluster.run("scontrol", "update", "partitionname=main", "state=down")
    lab.row()
    killed = lab.start("smoke", "toy", module="tests.crashing", env={"KILL_AT": "before:created"})
    lab.finish(killed, -9)
    (job,) = cluster.states()
    for silence in ("exit 1", "exit 0"):
        cluster.wrap("squeue", silence)
        assert {one["result"] for one in lab.reap(expect=5)} == {"unconfirmed"}
    assert cluster.states() == {job: "PENDING"}
    cluster.unwrap("squeue")
    lab.run("reap")
    assert cluster.states() == {job: "CANCELLED"}
    assert lab.run("audit", "--live")["rentals"][0]["resources"][0]["id"] == job


def test_from_tags_alone_only_our_own_expired_jobs_are_ended(lab, slurm):
    cluster = slurm()
    cluster.run("scontrol", "update", "partitionname=main", "state=down")
    past, future = now() - timedelta(hours=1), now() + timedelta(hours=1)
    expired = Tag.new(lab.workspace.id, past)
    orphan = cluster.submit(expired)
    others = [
        cluster.submit(expired, user="root"),
        cluster.submit(f"{expired}-copy"),
        cluster.submit(Tag.new(lab.workspace.id, future)),
        cluster.submit(Tag.new("0" * 8, past)),
    ]
    assert "is an orphan" in lab.run("audit", "--live", expect=5)["problems"][0]["detail"]
    lab.run("reap")
    assert cluster.states() == {orphan: "CANCELLED"} | dict.fromkeys(others, "PENDING")

    with closing(node_named(lab.workspace, "slurm")) as node:
        renamed = node.list_resources(expired, [Resource(kind="job", id=others[1])])[0]
        node.remove(expired, [renamed])
    assert (renamed.state, cluster.states()[others[1]]) == ("unknown", "PENDING")


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("0:07", 7), ("1:00:00", 3600), ("2-00:00:01", 172801), ("UNLIMITED", None)],
)
def test_the_time_left_is_read_in_each_of_slurms_forms(text, seconds):
    assert Job("1", "RUNNING", text, "NO", "main", "n1", "None", "x").seconds_left == seconds


@pytest.mark.parametrize(
    ("version", "oversubscribe", "exclusive", "is_whole"),
    [
        ("slurm-wlm 22.05.8", "NO", "", True),
        ("Welcome 30.1\nslurm 25.11.2", "NO", "", True),
        *(("slurm 25.11.2", shared, "", False) for shared in ("OK", "YES", "USER", "MCS")),
        *(("slurm 26.05.0", "NO", f" Exclusive={one}", True) for one in ("NODE", "TOPO")),
        *(("slurm 26.05.0", "NO", f" Exclusive={one}", False) for one in ("NO", "USER", "MCS")),
        ("slurm 26.05.0", "YES", " Exclusive=NODE", False),
        ("slurm 26.05.0", "NO", "", None),
        ("slurm 27.05.0", "NO", " Exclusive=RACK", None),
        ("", "NO", "", None),
    ],
)
def test_a_whole_node_is_read_as_each_release_shows_it(version, oversubscribe, exclusive, is_whole):
    details = (
        "JobId=7 JobName=x\n   Comment=Exclusive=NODE\n"
        f"   OverSubscribe={oversubscribe}{exclusive} Contiguous=0 Licenses=(null)\n"
    )
    assert Grant.read(details, version, "gpu").is_whole_node(oversubscribe) is is_whole


@pytest.mark.slow
def test_a_newer_slurm_must_show_the_job_as_exclusive(lab, slurm):
    cluster = slurm()
    lab.row()

    def smoke(shown, expect):
        newer = f"s/^slurm[^ ]* [0-9].*/slurm 26.05.1/; s/ Contiguous=/{shown}&/"
        cluster.wrap("scontrol", f'$real "$@" | sed "{newer}"')
        return lab.run("smoke", "toy", expect=expect)

    assert "does not have its node to itself" in smoke(" Exclusive=NO", 4)["reason"]
    assert "does not show whether" in smoke("", 4)["reason"]
    receipt = smoke(" Exclusive=NODE", 0).attempt.receipt
    assert receipt["hardware"]["allocation"]["exclusive"] == "NODE"


def test_without_slurm_a_plan_says_what_is_missing(lab, tmp_path):
    for program in ("sh", "env", "timeout"):
        (tmp_path / program).symlink_to(f"/usr/bin/{program}")
    lab.env["PATH"] = str(tmp_path)
    lab.add_node("slurm", {"kind": "slurm"})
    lab.row(top='node = "slurm"')
    assert "scontrol was not found" in lab.run("plan", "toy")["still_needed"][-1]


@pytest.mark.slow
def test_a_kept_job_serves_the_next_attempt_and_clears_up_after_a_killed_one(lab, slurm):
    cluster = slurm()
    past = now() - timedelta(hours=1)
    left, foreign = Tag.new(lab.workspace.id, past), Tag.new("0" * 8, past)
    cluster.run("mkdir", f"/var/tmp/{left}", f"/var/tmp/{foreign}", user="tester")
    lab.row(weights=True)
    first = lab.run("smoke", "toy", "--keep", "5h").attempt.receipt
    assert first["teardown"]["kept_until"] < first["rental"]["lease_ends_at"]
    second = lab.run("measure", "toy").attempt.receipt
    assert second["staging"]["files_already_there"] == 3
    assert second["rental"] == first["rental"]
    assert second["hardware"]["allocation"] == first["hardware"]["allocation"]
    assert (list(cluster.states().values()), folders(cluster)) == (["COMPLETED"], [str(foreign)])


@pytest.mark.slow
def test_a_job_that_sees_a_card_that_it_was_not_given_uses_none(lab, slurm):
    slurm(gpu=Gpu(count=3), cards=[1, 2])
    lab.row(tables="[hardware]\ngpus = 1")
    ran = lab.run("smoke", "toy", expect=4)
    assert "given 2 GPUs, but can see 3" in ran["reason"]
    assert ("launch" in ran.attempt.steps, ran["teardown"]) == (False, "confirmed")


@pytest.mark.slow
def test_a_job_that_nobody_claims_ends_by_itself(lab, slurm):
    cluster = slurm(settings={"idle_timeout": "1s"})
    lab.row()
    killed = lab.start("smoke", "toy", module="tests.crashing", env={"KILL_AT": "after:created"})
    lab.finish(killed, -9)
    wait_for(lambda: list(cluster.states().values()) == ["COMPLETED"], "the job's own end")
    assert [one["result"] for one in lab.reap()] == ["confirmed"]


@pytest.mark.slow
def test_slurms_time_limit_ends_a_dead_controllers_job_and_it_wipes(lab, slurm):
    cluster = slurm()
    hanging_measurement(lab).kill()
    (job,) = cluster.states()
    cluster.run("scontrol", "update", f"jobid={job}", "timelimit=1")
    wait_for(lambda: cluster.states()[job] == "TIMEOUT", "the time limit", seconds=200)
    assert (folders(cluster), "python" in processes_of_the_user(cluster)) == ([], False)
    lab.run("reap")
    assert "its time limit" in our_job(lab.attempt(1))["seen"]


@pytest.mark.slow
def test_the_agent_and_the_system_do_not_outlive_a_job_that_is_killed_outright(lab, slurm):
    cluster = slurm()
    hanging_measurement(lab).kill()
    cluster.run("kill", "-KILL", cluster.run("pgrep", "-f", "keep-job"))
    wait_for(lambda: "python" not in processes_of_the_user(cluster), "their end")
    lab.run("reap")
    assert "not read back" in our_job(lab.attempt(1))["seen"]
    assert files_holding(cluster.host.disk, SECRET) == []


@pytest.mark.slow
def test_a_job_that_does_not_end_when_asked_is_cancelled(lab, slurm, monkeypatch):
    monkeypatch.setattr("sealrun.runners.nodes.slurm.node.SlurmNode.gentle_s", 0.5)
    cluster = slurm()
    job = cluster.submit(Tag.new(lab.workspace.id, now() - timedelta(hours=1)))
    wait_for(lambda: "sleep" in processes_of_the_user(cluster), "the job")
    cluster.wrap("scancel", 'case "$*" in *--signal*) ;; *) exec $real "$@" ;; esac')
    lab.run("reap")
    assert cluster.states() == {job: "CANCELLED"}


@pytest.mark.slow
def test_a_dead_agent_is_started_anew_for_the_shred(lab, slurm):
    cluster = slurm()
    process = hanging_measurement(lab)
    cluster.run("kill", "-KILL", cluster.run("pgrep", "-f", "agent.pyz serve"))
    receipt = lab.finish(process, 4).attempt.receipt
    assert (receipt["shred"]["done"], receipt["shred"]["traces"]["found"]) == (True, {})
    assert (list(cluster.states().values()), folders(cluster)) == (["COMPLETED"], [])


@pytest.mark.slow
def test_a_run_outlasts_a_dropped_login_and_a_restart_of_slurmctld(lab, slurm):
    cluster = slurm()
    items = make_items(1500)
    lab.seal(items)
    lab.row("toy", "delay=0.002")
    process = lab.start("measure", "toy")
    wait_for(lambda: len(lab.attempt(1).raw) > 200, "the middle of the run")
    cluster.stop_controller()
    cluster.host.drop_connections()
    assert len(lab.attempt(1).raw) < 1500
    time.sleep(3)
    cluster.resume_controller()
    texts = [item["state"] for item in items]
    assert lab.finish(process, 0).attempt.seen == texts + texts[:50]


@pytest.mark.slow
def test_a_stopped_slurmctld_leaves_the_teardown_unconfirmed(lab, slurm):
    cluster = slurm(settings={"release_timeout": "15s"}, message_timeout=5)
    lab.row()
    lab.run("smoke", "toy", "--keep", "10m")
    cluster.stop_controller()
    assert lab.reap("--kept", expect=5)[0]["result"] == "unconfirmed"
    cluster.resume_controller()
    lab.run("reap", "--kept")
    lab.run("audit", "--live")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("settings", "said"),
    [({"partition": "crowded"}, "its node to itself"), ({"python": "python2"}, "Python 3.10")],
)
def test_a_job_that_is_not_as_asked_is_not_used(lab, slurm, settings, said):
    cluster = slurm(settings=settings)
    lab.row()
    ran = lab.run("smoke", "toy", expect=4)
    assert said in ran.text
    assert (ran["teardown"], folders(cluster)) == ("confirmed", [])
