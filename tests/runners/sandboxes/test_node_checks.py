"""What the agent finds out about its node: a `work_dir` that cannot serve, and gaps in a search."""

import os
import subprocess
import sys

import pytest

from sealrun.manifests.evidence.node import Shred, Traces
from sealrun.orchestrator.render.wording import shred_words
from sealrun.runners.agent.probes import traces, work_dir
from sealrun.runners.agent.sandbox.engine import DockerDaemon
from sealrun.runners.transports.base import FROM_MEMORY, agent_archive
from tests.hostile.test_machines import small_disk
from tests.parts.needs import need_root

AS_CONDA = "import os, signal; del os.memfd_create, os.pidfd_open, signal.pidfd_send_signal\n"


@pytest.fixture
def short(tmp_path_factory):
    return tmp_path_factory.mktemp("w")


@pytest.mark.parametrize(
    ("options", "words"),
    [("4M,noexec", "noexec"), ("4M,ro", "not writable"), ("64K", "is full")],
)
def test_a_disk_that_cannot_serve(short, monkeypatch, options, words):
    monkeypatch.setattr(work_dir, "_LONGEST", 1000)
    with small_disk(short / "d", options) as disk:
        assert words in work_dir.unusable(f"{disk}/not/yet")


def test_a_name_that_cannot_serve():
    assert "too long" in work_dir.unusable("/" + "é" * 40)
    assert "not a folder" in work_dir.unusable("/etc/passwd/below")
    assert work_dir.unusable("/var/tmp/not/yet") is None


def test_a_folder_that_docker_cannot_see(engine, short):
    asked = DockerDaemon(engine.url.removeprefix("unix://"))
    assert "hidden from Docker" in work_dir.hidden_from_docker(f"{short}/absent", asked)
    assert work_dir.hidden_from_docker("/var/tmp", asked) is None


@pytest.mark.parametrize(
    ("options", "words"), [("noexec", "noexec"), ("mode=700", "who may not enter")]
)
def test_it_is_named_by_doctor_and_before_staging(lab, ssh_host, options, words):
    host = ssh_host(docker=False, settings={"work_dir": "/workspace"})
    host.run(["mount", "-t", "tmpfs", "-o", options, "tmpfs", "/workspace"], check=True)
    assert words in lab.run("doctor", expect=2).stdout
    lab.row()
    ran = lab.run("smoke", "toy", expect=4)
    assert "`work_dir` /workspace" in ran["reason"] and words in ran["reason"]
    assert "stage" not in ran.attempt.steps
    assert (ran["teardown"], ran.attempt.receipt["shred"]["done"]) == ("confirmed", True)


def test_the_agent_needs_nothing_that_condas_python_lacks():
    use = (
        "from sealrun.runners.agent.sandbox.running import RunningSandbox; import subprocess\n"
        "child, sandbox = subprocess.Popen(['sleep', '60']), RunningSandbox()\n"
        "sandbox.watch(child.pid); print(sandbox.is_alive(), sandbox.stop(), child.wait())"
    )
    command = [sys.executable, "-I", "-S", "-c", AS_CONDA + FROM_MEMORY + use, "folders", "/none"]
    printed = subprocess.check_output(command, input=agent_archive())
    assert printed.split() == [b"[]", b"True", b"True", b"-9"]


def words_for(report):
    found = Traces.model_validate(report, from_attributes=True)
    return shred_words(Shred(done=True, detail="", traces=found))


def test_a_whole_search_says_no_trace(short):
    assert "no trace" in words_for(traces.Search("canary", 0, []).run([str(short), "/absent"]))


def test_a_search_that_ran_out_of_time_says_so(short, monkeypatch):
    monkeypatch.setattr(traces, "_PATIENCE_S", -1)
    report = traces.Search("canary", 0, []).run([str(short)])
    assert not report.complete
    assert "search incomplete (cut short" in words_for(report)


def test_a_place_below_a_closed_folder_counts_as_unreadable(short):
    need_root("become another user")
    (short / "containers").mkdir()
    short.chmod(0o700)
    os.seteuid(65534)
    try:
        report = traces.Search("canary", 0, []).run([f"{short}/containers"])
    finally:
        os.seteuid(0)
    assert (report.complete, report.unreadable) == (False, 1)
    assert "no trace" not in words_for(report)
