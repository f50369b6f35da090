"""Starts a sandbox for a sample whenever the harness asks for one.

Each is a sibling of the harness's own, and was never given anything of it. The harness sends one
end of a socket, and from then on talks to inside/sample_init.py, the sandbox's first process.
"""

import json
import os
import select
import shutil
import socket
import subprocess
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from sealrun.manifests import sandboxed_python as sandboxed
from sealrun.tasks.harness import syscall_filter
from sealrun.tasks.harness.inside import sample_init
from sealrun.tasks.harness.inside.messages import LIBRARIES, WITH_LIBRARIES

# Not /usr/local or /usr/src, where people keep their own things.
_PROGRAMS = ("/bin", "/sbin", "/usr/bin", "/usr/sbin", "/usr/libexec", "/usr/include", "/usr/share")
_INIT, _NOBODY = "/opt/init.py", 65534
_FILES = {
    _INIT: Path(sample_init.__file__).read_bytes(),
    "/etc/passwd": b"root:x:0:0:root:/root:/bin/bash\n",
    "/etc/group": b"root:x:0:\n",
    # Inspect reads it before it installs what text_editor() and bash_session() need.
    "/etc/os-release": b"NAME=Debian\nID=debian\n",
    "/etc/hosts": b"127.0.0.1 localhost sandbox\n::1 localhost\n",
}
_PYTEST = {f"{sample_init.PYTHONS}/pytest": b'#!/bin/sh\nexec python -m pytest "$@"\n'}
# If the machine runs out of memory, the kernel ends these before the controller.
_FIRST_TO_GO = ("/bin/sh", "-c", 'echo 1000 >/proc/self/oom_score_adj; exec "$@"', "sh")


def _is_root() -> bool:
    """In a rootless container, root is an ordinary user of the machine."""
    return os.geteuid() == 0 and Path("/proc/self/uid_map").read_text().split()[:2] == ["0", "0"]


def _own_files(bwrap: str) -> tuple[list[str], list[str]]:
    """The options that go before all other mounts, and those that go after."""
    size = ["--size", str(sample_init.MOST_FILE_BYTES)] * sandboxed.knows(bwrap, "--size")
    after = [*size, "--tmpfs", "/dev/shm", "--proc", "/proc", "--remount-ro", "/proc"]
    for folder in ("/tmp", "/var/tmp"):
        after += ["--perms", "1777", "--dir", folder]
    for name in ("python", "python3"):
        after += ["--symlink", sandboxed.interpreter(), f"{sample_init.PYTHONS}/{name}"]
    work = sample_init.WORK
    return [*size, "--tmpfs", "/"], [*after, "--dir", "/root", "--dir", work, "--chdir", work]


class _Starter:
    def __init__(self, packages: Path) -> None:
        self._bwrap, self._packages = sandboxed.bubblewrap(), packages
        self._view = sandboxed.system_view(_PROGRAMS)

    def _libraries(self, *, is_staged: bool) -> list[str]:
        options = ["--dir", sample_init.PACKAGES]
        for name in LIBRARIES:
            for path in sorted(self._packages.glob(f"{name}*")):
                if path.name.partition(".")[0].partition("-")[0] == name:
                    inside = f"{sample_init.PACKAGES}/{path.name}"
                    options += ["--ro-bind", inside if is_staged else str(path), inside]
        return options

    def _as_nobody(self, info: int, block: int, *, has_libraries: bool) -> list[str]:
        """Root would not be bound by a limit on processes, and would own the machine's devices.

        This outer layer only puts the files where nobody can reach them: they may be below /root.
        """
        setpriv = shutil.which("setpriv", path="/usr/bin:/bin") or "setpriv"
        command = [self._bwrap, "--unshare-user", "--info-fd", str(info)]
        command += ["--userns-block-fd", str(block), "--die-with-parent", "--cap-add", "ALL"]
        command += [*self._view, *(self._libraries(is_staged=False) if has_libraries else ())]
        command += ["--dev", "/dev", "--bind", "/proc", "/proc", "--dir", "/tmp", "--", setpriv]
        return [*command, f"--reuid={_NOBODY}", f"--regid={_NOBODY}", "--clear-groups"]

    def start(self, channel: int, *, has_libraries: bool) -> subprocess.Popen[bytes]:
        (before, after), is_root = _own_files(self._bwrap), _is_root()
        command = [self._bwrap, *before, *sandboxed.confinement(self._bwrap, 0), *self._view]
        command += self._libraries(is_staged=is_root) if has_libraries else []
        with ExitStack() as opened:
            passed = []
            has_pytest = has_libraries and (self._packages / "pytest").exists()
            for path, data in (_FILES | _PYTEST if has_pytest else _FILES).items():
                passed.append(opened.enter_context(sandboxed.in_memory(data)).fileno())
                command += ["--perms", "0755" if path in _PYTEST else "0644"]
                command += ["--file", str(passed[-1]), path]
            if program := syscall_filter.program():
                passed.append(opened.enter_context(sandboxed.in_memory(program)).fileno())
                command += ["--seccomp", str(passed[-1])]
            command += [*after, "--as-pid-1", "--", sandboxed.interpreter(), "-ISB", _INIT]
            if is_root:
                ours, theirs = (opened.enter_context(end) for end in socket.socketpair())
                passed += [theirs.fileno(), os.dup(theirs.fileno())]
                opened.callback(os.close, passed[-1])
                command[:0] = self._as_nobody(*passed[-2:], has_libraries=has_libraries)
            process = subprocess.Popen(
                [*_FIRST_TO_GO, *command],
                stdin=channel,
                stdout=channel,
                stderr=channel,
                pass_fds=passed,
                env={},
                cwd="/",
                start_new_session=True,
            )
            if is_root:
                _map_nobody(process, ours)
            return process


def _map_nobody(process: subprocess.Popen[bytes], bwrap: socket.socket) -> None:
    info = b""
    while b"}" not in info:
        if select.select([bwrap], [], [], 0.1)[0]:
            info += bwrap.recv(4096)
        elif process.poll() is not None:
            return
    child = json.loads(info)["child-pid"]
    try:
        for name in ("uid_map", "gid_map"):
            Path(f"/proc/{child}/{name}").write_text(f"0 0 1\n{_NOBODY} {_NOBODY} 1\n")
    finally:
        # Without the maps, it fails and ends.
        bwrap.send(b"!")


@contextmanager
def sample_sandboxes(requests: socket.socket, packages: Path) -> Iterator[None]:
    def serve() -> None:
        starter, running = None, list[subprocess.Popen[bytes]]()
        try:
            while (request := socket.recv_fds(requests, 16, 1, socket.MSG_CMSG_CLOEXEC))[1]:
                kind, (channel,), *_ = request
                running = [process for process in running if process.poll() is None]
                try:
                    starter = starter or _Starter(packages)
                    running.append(starter.start(channel, has_libraries=kind == WITH_LIBRARIES))
                except OSError as error:
                    with suppress(OSError):
                        os.write(channel, str(error).encode())
                finally:
                    os.close(channel)
        finally:
            # Whatever ended this, the harness must not wait for a sandbox.
            requests.close()
            for process in running:
                process.kill()
            for process in running:
                process.wait()

    thread = threading.Thread(target=serve, daemon=True)
    thread.start()
    try:
        yield
    finally:
        with suppress(OSError):
            requests.shutdown(socket.SHUT_RD)
        thread.join()
