"""What every sandbox must be, as the system inside finds it."""

import json
import tarfile
from pathlib import Path

import pytest

from tests.parts.needs import need_root

LOOK_AROUND = Path(__file__).with_name("look_around.py").read_text()


def test_what_the_system_finds_inside(lab, sandbox):
    lab.env |= {"CLOUD_API_KEY": "controller-secret", "HARMLESS": "controller-value"}
    look = f"before={LOOK_AROUND}\nlook_around({str(lab.root)!r})"
    limits = '[limits]\nout = "4M"'
    lab.row("toy", look, serve='env = { DECLARED = "yes" }', tables=limits, weights=True)
    found = json.loads(lab.run("smoke", "toy").attempt.out("found.json"))
    writable = [path for path, outcome in found["writes"].items() if outcome == "allowed"]
    assert writable == ["/tmp/new", "/dev/shm/new", "/out/new"]
    assert (found["exec_from_tmp"], found["fill_out"]) == ("allowed", "ENOSPC")
    assert (found["weights"], found["weights_are_links"]) == ("toy", False)
    assert found["uid"] != 0
    assert (int(found["capabilities"], 16), found["no_new_privileges"]) == (0, "1")
    assert found["core"] <= 1
    assert found["processes"] <= 2
    assert found["own_address"] == "127.0.0.1"
    assert found["sees"] == []
    assert not found["new_user_namespace"]
    environment = found["environment"]
    assert (environment["DECLARED"], environment["HF_HUB_OFFLINE"]) == ("yes", "1")
    assert environment["XDG_CACHE_HOME"].startswith("/tmp")
    assert "controller-" not in json.dumps(environment)


def test_the_probe_reaches_its_own_listener_from_outside_only(lab, sandbox):
    lab.row()
    evidence = lab.run("smoke", "toy").attempt.check("no-network")["evidence"]
    reached = {"from_outside": True, "from_inside": False}
    assert evidence["escape"] == {"tcp": reached, "dns": reached}
    assert [link["name"] for link in evidence["links"] if link["up"]] == ["lo"]


def test_memory_and_process_limits_bite(lab, sandbox):
    need_root("be sure of a cgroup")
    greedy = """
import subprocess
children = []
try:
    for _ in range(100):
        children.append(subprocess.Popen(["sleep", "60"]))
except OSError:
    pass
for child in children:
    child.kill(), child.wait()
hog = subprocess.run([sys.executable, "-c", "b'x' * (400 << 20)"]).returncode
json.dump([len(children), hog], open("/out/found.json", "w"))
"""
    lab.row("toy", f"before={greedy}", tables='[limits]\nmemory = "200M"\nprocesses = 30')
    attempt = lab.run("smoke", "toy").attempt
    children, hog = json.loads(attempt.out("found.json"))
    assert 10 < children < 30
    assert hog == -9
    assert all(limit["enforced"] for limit in attempt.receipt["launch"]["limits"].values())


def test_a_detached_child_dies_with_the_sandbox(lab, sandbox, tmp_path):
    mark = f"9999.{abs(hash(tmp_path))}"
    detach = f"import subprocess; subprocess.Popen(['setsid', '-f', 'sleep', '{mark}']).wait()"
    lab.row("toy", f"before={detach}")
    attempt = lab.run("smoke", "toy").attempt
    assert attempt.receipt["shred"]["sandbox_stopped"]

    def command_of(process):
        try:
            return (process / "cmdline").read_text()
        except OSError:
            return ""

    assert not [p for p in Path("/proc").glob("[0-9]*") if mark in command_of(p)]


def test_out_comes_back_without_links_pipes_or_sparse_giants(lab, sandbox):
    litter = (
        "os.symlink('/etc/passwd', '/out/link'); os.symlink('/', '/out/root');"
        "os.mkfifo('/out/pipe');"
        "open('/out/sparse', 'w').truncate(2**40); os.makedirs('/out/a/b'); open('/out/a/b/c', 'w')"
    )
    lab.row("toy", f"before={litter}")
    with tarfile.open(lab.run("smoke", "toy").attempt.path / "private" / "out.tar") as archive:
        assert sorted(archive.getnames()) == ["a/b/c", "seen.jsonl"]


def test_a_credential_that_the_command_sets_is_refused(lab, sandbox):
    row = lab.row() / "row.toml"
    row.write_text(row.read_text().replace('["python3"', '["env", "HF_TOKEN=x", "python3"'))
    assert lab.run("smoke", "toy", expect=3)["failed_checks"] == ["no-credentials"]


@pytest.mark.parametrize("route", ["/health", "/missing"])
def test_a_ready_route_must_answer(lab, route):
    lab.row(serve=f'ready = "{route}"', tables='[limits]\nstart_timeout = "5s"')
    assert lab.run("smoke", "toy", expect=None).status == (0 if route == "/health" else 4)
