"""The harness's own sandbox. A script stands where a harness would."""

import os
import resource
import subprocess
import sys
import sysconfig
import time
from pathlib import Path

import pytest

from sealrun.manifests import sandboxed_python as sandboxed
from sealrun.orchestrator.contracts.recording import Recording, Served
from sealrun.tasks.harness import process
from sealrun.tasks.harness.inside.messages import Job
from tests.harness.test_guard import LAUNCH, tar_of
from tests.harness.test_sample_sandbox import processes_with
from tests.parts.needs import need_program

ROOT = Path(__file__).parents[2]


@pytest.fixture(autouse=True)
def launcher(monkeypatch):
    need_program("bwrap")
    monkeypatch.setattr(process, "_SCRIPT", LAUNCH)


def run(runner, ask=None):
    folder = tar_of({"runner.py": runner})
    harness = process.HarnessProcess(Path(sysconfig.get_path("purelib")), folder)
    return harness.run(Job("inspect", ""), Recording([], ask), {})


def in_a_controller(runner):
    script = "from tests.harness.test_own_sandbox import *; process._SCRIPT = LAUNCH\n"
    return [sys.executable, "-c", f"{script}run(os.environ['RUNNER'])"], {"RUNNER": runner}


def test_it_has_nothing_of_the_controllers_and_writes_only_to_memory(tmp_path, monkeypatch):
    monkeypatch.setenv("A_KEY", "secret")
    runner = f"""
import os, socket
def run(job):
    print("A_KEY" in os.environ, b"secret" in open("/proc/1/environ", "rb").read())
    print(os.path.exists({str(tmp_path)!r}), os.path.exists({str(ROOT)!r} + "/pyproject.toml"))
    print([name for _, name in socket.if_nameindex()])
    mounts = [line.split() for line in open("/proc/mounts") if " /dev/" not in line]
    print({{kind for _, _, kind, options, *_ in mounts if options.startswith("rw")}})
    raise SystemExit"""
    assert "False False\nFalse False\n['lo']\n{'tmpfs'}\n" in run(runner).printed


def test_a_folder_beside_the_interpreters_libraries_is_hidden(tmp_path, monkeypatch):
    for name in ("workspace/key", "engines/one.so", "libone.so"):
        (path := tmp_path / "lib" / name).parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setattr(sys, "base_exec_prefix", str(tmp_path))
    script = f"import glob, json; print(json.dumps(glob.glob('{tmp_path}/lib/*/*')), flush=True)"
    with sandboxed.sandboxed_python(script, {}, folder="/") as python:
        assert python.read(30) == [f"{tmp_path}/lib/engines/one.so"]


@pytest.mark.slow
def test_2048_requests_are_open_at_once_each_in_a_thread():
    runner = """
import socket, threading
from inside.messages import PORT, Report
def run(job):
    answered = []
    def ask(number):
        with socket.create_connection(("127.0.0.1", PORT)) as relay:
            head = b"POST /v1/chat/completions HTTP/1.0\\r\\nContent-Length: 10\\r\\n\\r\\n"
            relay.sendall(head + b'{"n":%4d}' % number)
            answered.append(relay.recv(12).decode())
    threads = [threading.Thread(target=ask, args=[number]) for number in range(2048)]
    [thread.start() for thread in threads], [thread.join() for thread in threads]
    return Report("1", [], answered)"""
    waiting = []

    def ask(query, future):
        waiting.append(future)
        for one in waiting if len(waiting) == 2048 else ():
            one.set_result(Served(200, b"{}"))

    before = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (1024, before[1]))
    try:
        assert run(runner, ask).report.ids == ["HTTP/1.0 200"] * 2048
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, before)


def test_both_sandboxes_end_with_a_killed_controller():
    word = f"30.{os.getpid()}"
    command, env = in_a_controller(f"""
import asyncio
from inside.sample_sandbox import Controller, SampleSandbox
def run(job):
    request = dict(command=["sleep", "{word}"], cwd="/", env={{}}, timeout=60, most=1)
    asyncio.run(SampleSandbox(Controller(), has_libraries=False).call(request, b""))""")

    def wait_for(condition):
        deadline = time.monotonic() + 25
        while not condition():
            assert time.monotonic() < deadline
            time.sleep(0.02)

    def below(pid):
        files = Path(f"/proc/{pid}/task").glob("*/children")
        children = [child for file in files for child in file.read_text().split()]
        return [*children, *(one for child in children for one in below(child))]

    with subprocess.Popen(command, env=os.environ | env, cwd=ROOT) as controller:
        try:
            wait_for(lambda: processes_with(word))
            started = {Path("/proc", pid) for pid in below(controller.pid)}
        finally:
            controller.kill()
    assert started > set(processes_with(word))
    wait_for(lambda: started.isdisjoint(processes_with("python") + processes_with(word)))


def test_without_user_namespaces_the_error_says_how_to_allow_them():
    command, env = in_a_controller("")
    without = [sandboxed.bubblewrap(), "--unshare-user", "--disable-userns", "--dev-bind", "/", "/"]
    script = (
        command.pop().replace("run(os", "try: run(os") + "\nexcept Exception as e: print(e.mend)"
    )
    done = subprocess.run([*without, *command, script], env=os.environ | env, cwd=ROOT, stdout=-1)
    assert b"user namespaces" in done.stdout
