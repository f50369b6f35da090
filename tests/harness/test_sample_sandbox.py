"""A sample's sandbox, with real bubblewrap and without a harness. Every program here is bounded."""

import asyncio
import errno
import os
import socket
import time
from pathlib import Path

import pytest

from sealrun.tasks.harness import sample_sandboxes as starting
from sealrun.tasks.harness.inside import sample_init
from sealrun.tasks.harness.inside.messages import Refused
from sealrun.tasks.harness.inside.sample_sandbox import Controller, SampleSandbox
from tests.parts.needs import need_program


class Sandbox(SampleSandbox):
    async def sh(self, script, timeout=20, most=2**20, program="bash"):
        request = {"command": [program, "-c", script], "cwd": "/work", "env": {}}
        return await self.call(request | {"timeout": timeout, "most": most}, b"")

    async def says(self, script, **options):
        return (await self.sh(script, **options)).stdout.decode().strip()

    async def copy(self, path, data=None):
        request = {"path": path, "writes": data is not None, "most": 2**20, "timeout": 20}
        return await self.call(request, data or b"")


@pytest.fixture
def new(tmp_path):
    need_program("bwrap")
    for name in ("pytest", "pytest_benchmark"):
        (tmp_path / name).mkdir()
        (tmp_path / name).chmod(0o755)
    controller, made = Controller(), []
    controller.requests, asked = socket.socketpair(type=socket.SOCK_SEQPACKET)

    def new(has_libraries=False):
        made.append(Sandbox(controller, has_libraries=has_libraries))
        return made[-1]

    with controller.requests, asked, starting.sample_sandboxes(asked, tmp_path):
        yield new
        for sandbox in made:
            sandbox.close()


@pytest.fixture
def limits(monkeypatch):
    def limits(**smaller):
        lines = "".join(f"{name} = {value}\n" for name, value in smaller.items())
        script = (
            Path(sample_init.__file__).read_text().replace("if __name__", f"{lines}if __name__")
        )
        monkeypatch.setitem(starting._FILES, starting._INIT, script.encode())
        for name, value in smaller.items():
            monkeypatch.setattr(sample_init, name, value)

    return limits


def processes_with(word):
    found = []
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        try:
            found += [path.parent] * (word.encode() in path.read_bytes())
        except OSError:
            continue
    return found


def test_state_lasts_between_calls_and_is_the_samples_own(new):
    async def check():
        one, other = new(), new(has_libraries=True)
        await one.sh("mkdir /app; echo kept | tee a /tmp/a /app/a /dev/shm/a")
        assert await one.says("cat a /tmp/a /app/a /dev/shm/a") == "kept\nkept\nkept\nkept"
        assert await other.says("cat a /tmp/a /app/a /dev/shm/a; pwd") == "/work"
        assert await other.says("ls /opt/packages; which pytest") == "pytest\n/opt/bin/pytest"
        assert await one.says("ls /opt/packages") == ""
        assert (await one.sh("touch /usr/bin/a")).code
        hashed = "print(hash('a'))"
        assert await one.says(hashed, program="python") == await other.says(
            hashed, program="python3"
        )

    asyncio.run(check())


def test_a_link_or_a_fifo_leads_nowhere(new, tmp_path):
    (gold := tmp_path / "gold").write_text("42")

    async def check():
        sandbox = new()
        await sandbox.sh(f"ln -s {gold} link; ln -s /proc/1/root{gold} deep; mkfifo fifo")
        for path in ("link", "deep", "fifo", "/dev/zero", "/proc/1/mem", "/proc/self/fd/4"):
            assert (await sandbox.copy(path)).error, path
            assert (await sandbox.copy(path, b"43")).error, path

    asyncio.run(check())
    assert gold.read_text() == "42"


def test_the_models_code_cannot_end_or_enter_the_first_process(new):
    async def check():
        sandbox = new()
        await sandbox.sh("kill -INT 1; kill -STOP 1; kill -KILL 1; prlimit --pid 1 --nofile=1")
        assert await sandbox.says("readlink /proc/1/fd/0; cat /proc/1/environ; echo on") == "on"
        assert (await sandbox.says("ls /proc/$$/fd; :")).split() == ["0", "1", "2"]

    asyncio.run(check())


def test_each_limit_ends_the_code_and_not_the_sandbox(new, limits):
    limits(MOST_PROCESSES=20, MOST_MEMORY=2**26, MOST_FILE_BYTES=2**23, IDLE_PROCESSES=5)
    forks = """
import os, time
for count in range(40):
    try:
        os.fork() or (time.sleep(20), os._exit(0))
    except OSError:
        break
print(count)"""

    async def check():
        sandbox, other = new(), new()
        assert 10 < int(await sandbox.says(forks, program="python")) < 20
        assert await other.says("echo $(echo on)") == "on"
        await asyncio.sleep(0.3)
        assert await sandbox.says("cat /proc/[0-9]*/comm | grep -c python") == "1"
        hog = "import time; held = b'a' * 2**27; time.sleep(10)"
        assert (await sandbox.sh(hog, program="python")).code == 137
        for uncounted in ("os.memfd_create('a')", "os.write(0, b'a')"):
            assert (await sandbox.sh(f"import os; {uncounted}", program="python")).code == 1
        assert (await sandbox.sh("for f in a b c; do head -c 4M /dev/zero > $f; done")).code
        assert (await sandbox.copy("d", b"a" * 2**16)).error == errno.ENOSPC
        assert await sandbox.says("rm a b; yes | head -c 20M; echo end", most=8) == "y\ny\nend"

    asyncio.run(check())


def test_a_background_process_serves_later_calls_and_ends_with_the_sample(new, limits):
    limits(IDLE_CPU_SECONDS=0.2, _LATE_OUTPUT_SECONDS=0.1)
    word = f"left-behind-{os.getpid()}"

    async def check():
        sandbox = new()
        await sandbox.sh(f"setsid bash -c 'while ((SECONDS < 20)); do :; done; : {word}' &")
        (left,) = processes_with(word)
        if os.geteuid() == 0:
            assert left.stat().st_uid == 65534
        async with asyncio.timeout(10):
            while "T (stopped)" not in (left / "status").read_text():
                await asyncio.sleep(0.02)
        assert await sandbox.says("grep -h State /proc/[0-9]*/status | grep -c stopped") == "0"
        sandbox.close()
        async with asyncio.timeout(10):
            while processes_with(word):
                await asyncio.sleep(0.02)

    asyncio.run(check())


def test_a_timeout_counts_neither_our_queue_nor_the_wait_for_a_core(new):
    core = min(os.sched_getaffinity(0))
    spin = f"""
import os, time
os.sched_setaffinity(0, [{core}])
while time.process_time() < 0.3: pass"""

    async def check():
        sandboxes = [new() for _ in range(6)]
        request = {"command": ["python", "-c", spin], "cwd": "/", "env": {}, "most": 99}
        began = time.monotonic()
        calls = (one.call(request | {"timeout": 0.9}, b"", waits=False) for one in sandboxes)
        assert [result.code for result in await asyncio.gather(*calls)] == [0] * 6
        assert time.monotonic() - began > 1.5
        assert (await sandboxes[0].sh(spin.replace("0.3", "5"), 0.2, program="python")).code is None
        assert (await sandboxes[0].sh("sleep 5", 0.2)).code is None

    asyncio.run(check())


def test_a_sandbox_that_cannot_start_is_an_error_of_the_run(new, monkeypatch):
    monkeypatch.setitem(starting._FILES, starting._INIT, b"raise SystemExit('no room')")
    with pytest.raises(Refused, match=r"a sample's sandbox failed: .*no room"):
        asyncio.run(new().sh("true"))
