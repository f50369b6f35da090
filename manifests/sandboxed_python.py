"""A Python process on the controller that has no network, no environment and no file to write.

It sees this interpreter, the system's libraries, and what it is given. Its script reads one JSON
value from each line of stdin, and answers with one on stdout.
"""

import ctypes
import json
import os
import shutil
import site
import socket
import subprocess
import sys
import sysconfig
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import IO, Any

from sealrun.manifests.errors import StillNeeded
from sealrun.manifests.io.files import MIB

_LIBRARIES = ("/lib", "/lib64", "/usr/lib", "/usr/lib64", "/usr/share/zoneinfo")
_FOR_THE_LOADER = ("/etc/ld.so.cache", "/etc/alternatives")
_START_SECONDS, _LONGEST_REPLY, _MOST_PROCESSES = 120, 16 * MIB, 256
_START = """
import os, resource, sys
for limit, most in (("AS", {memory}), ("NPROC", {processes}), ("CORE", 0)):
    limit = getattr(resource, "RLIMIT_" + limit)
    hard = resource.getrlimit(limit)[1]
    resource.setrlimit(limit, (most if hard < 0 else min(most, hard),) * 2)
if not hasattr(os, "memfd_create"):
    import ctypes
    _create = ctypes.CDLL(None).memfd_create
    os.memfd_create = lambda name, flags=1: _create(name.encode(), flags)
os.environ.clear()
# OpenBLAS reserves memory for each core, so the limit would depend on the machine.
os.putenv("OPENBLAS_NUM_THREADS", "1")
os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
print("null", flush=True)
exec(compile(sys.argv.pop(), "<sandboxed>", "exec"), {{"__name__": "__main__"}})
"""


class SandboxedPython:
    def __init__(self, channel: socket.socket) -> None:
        self._channel = channel

    def ask(self, request: object, seconds: float) -> Any:
        """Raises TimeoutError, or EOFError if the process has ended or its reply is no JSON."""
        self._channel.settimeout(seconds)
        try:
            self._channel.sendall(json.dumps(request).encode() + b"\n")
        except ConnectionError:
            raise EOFError from None
        return self.read(seconds)

    def files_for(self, request: object, count: int) -> list[int]:
        """The descriptors that the process sends in reply."""
        self._channel.settimeout(_START_SECONDS)
        self._channel.sendall(json.dumps(request).encode() + b"\n")
        descriptors = socket.recv_fds(self._channel, 1, count, socket.MSG_CMSG_CLOEXEC)[1]
        if len(descriptors) != count:
            raise EOFError
        return descriptors

    def wait(self, stop: threading.Event) -> None:
        """Until the process has ended, or is to be."""
        self._channel.settimeout(0.05)
        while not stop.is_set():
            with suppress(TimeoutError):
                if not self._channel.recv(1):
                    return

    def read(self, seconds: float) -> Any:
        deadline, line = time.monotonic() + seconds, bytearray()
        try:
            while not line.endswith(b"\n"):
                self._channel.settimeout(max(deadline - time.monotonic(), 1e-6))
                if not (piece := self._channel.recv(MIB)) or len(line) > _LONGEST_REPLY:
                    raise EOFError
                line += piece
            return json.loads(line)
        except (ConnectionError, ValueError, RecursionError):
            raise EOFError from None


@contextmanager
def sandboxed_python(
    script: str,
    files: Mapping[str, bytes | Path | None],
    *,
    folder: str,
    memory: int = sys.maxsize,
    processes: int = _MOST_PROCESSES,
    scratch: Sequence[str] = (),
) -> Iterator[SandboxedPython]:
    """`files` are by their path inside: contents, which touch no disk; a file or folder of this
    machine; or None for a name alone, which is a folder's if it ends in a slash.

    With `scratch`, folders in memory that it may write to, it also sees its own processes.
    """
    bwrap, python = bubblewrap(), interpreter()
    ours, theirs = socket.socketpair()
    with ours, in_memory(b"") as errors:
        with theirs, ExitStack() as opened:
            command, passed = [bwrap, *confinement(bwrap), *system_view()], []
            for path, given in files.items():
                if isinstance(given, Path):
                    command += ["--ro-bind", str(given), path]
                elif path.endswith("/"):
                    command += ["--dir", path]
                else:
                    passed.append(opened.enter_context(in_memory(given or b"")).fileno())
                    mode = "0000" if given is None else "0444"
                    command += ["--dir", os.path.dirname(path)]
                    command += ["--perms", mode, "--file", str(passed[-1]), path]
            command += [word for path in scratch for word in ("--tmpfs", path)]
            command += ["--proc", "/proc", "--remount-ro", "/proc"] if scratch else []
            command += ["--dir", folder, "--chdir", folder, "--remount-ro", "/", "--", python]
            start = _START.format(memory=memory, processes=processes)
            process = subprocess.Popen(
                [*command, "-S", "-P", "-B", "-X", "utf8", "-c", start, script],
                stdin=theirs.fileno(),
                stdout=theirs.fileno(),
                stderr=errors,
                pass_fds=passed,
                # So that a set has the same order in every run.
                env={"PYTHONHASHSEED": "0"},
                start_new_session=True,
            )
        try:
            started = SandboxedPython(ours)
            try:
                started.read(_START_SECONDS)
            except (EOFError, TimeoutError):
                raise _did_not_start(errors) from None
            yield started
        finally:
            process.kill()
            process.wait()


def bubblewrap() -> str:
    if found := shutil.which("bwrap") or shutil.which("bwrap", path=os.defpath):
        return found
    raise StillNeeded(
        "bubblewrap is not installed, and a pool's own code never runs outside its sandbox",
        hint="Install it (`sudo apt-get install bubblewrap`). It needs Linux: on another system, "
        "run this command in a Linux virtual machine.",
    )


def _did_not_start(errors: IO[bytes]) -> StillNeeded:
    said = os.pread(errors.fileno(), 300, 0).decode(errors="replace").strip()
    return StillNeeded(
        f"the sandbox for a pool's own code did not start: {said!r}",
        hint="It needs bubblewrap 0.5 or later, and user namespaces. On Ubuntu 24.04 and later, "
        "allow them with `sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0`.",
    )


@contextmanager
def in_memory(data: bytes) -> Iterator[IO[bytes]]:
    # conda-forge's Python has no os.memfd_create. The flag is MFD_CLOEXEC.
    with open(ctypes.CDLL(None).memfd_create(b"sealrun", 1), "w+b") as file:
        file.write(data)
        file.seek(0)
        yield file


@cache
def knows(bwrap: str, option: str) -> bool:
    return option.encode() in subprocess.run([bwrap, "--help"], capture_output=True).stdout.split()


def confinement(bwrap: str, user: int = 65534) -> list[str]:
    # Each is asked for by name: --unshare-all would go on without a user namespace.
    options = [f"--unshare-{name}" for name in ("user", "pid", "net", "ipc", "uts", "cgroup-try")]
    options += ["--hostname", "sandbox", "--uid", f"{user}", "--gid", f"{user}"]
    options += ["--cap-drop", "ALL", *["--disable-userns"] * knows(bwrap, "--disable-userns")]
    return [*options, "--die-with-parent", "--new-session", "--dev", "/dev", "--remount-ro", "/dev"]


def interpreter() -> str:
    return os.path.realpath(getattr(sys, "_base_executable", ""))


def system_view(also: Sequence[str] = ()) -> list[str]:
    """This interpreter and the system's libraries, without packages or a user's own folders."""
    prefixes = sorted({os.path.realpath(p) for p in (sys.base_prefix, sys.base_exec_prefix)})
    own = {f"{p}/{name}" for p in (*prefixes, "/usr/local") for name in ("lib", sys.platlibdir)}
    shown = list(dict.fromkeys((*_LIBRARIES, *also, *sorted(own), *_FOR_THE_LOADER, interpreter())))
    standard = Path(sysconfig.get_path("stdlib")).resolve()
    hidden = {Path(path) for path in site.getsitepackages(prefixes)}
    hidden.update(Path("/usr").glob("lib*/python*/*-packages"))
    # Anything may lie beside an interpreter. Only shared libraries are needed from there.
    beside = (path for folder in own - set(_LIBRARIES) for path in Path(folder).glob("*"))
    hidden.update(path for path in beside if not any(path.glob("*.so*")))
    hidden.update(Path(path) for path in (os.path.expanduser("~"), sys.prefix))
    with suppress(OSError):
        for folder in (Path.cwd(), *Path.cwd().parents):
            if str(folder.parent) in shown and not any(folder.glob("libc.so*")):
                hidden.add(folder)
    real = {path.resolve() for path in hidden if os.path.isdir(path)}
    real = {path for path in real if any(str(up) in shown for up in path.parents)}
    real -= {standard, *standard.parents}
    options = []
    for path in shown:
        # Where /lib is a link, it stays one, so that what is hidden has no second name.
        if path in ("/lib", "/lib64", "/bin", "/sbin") and os.path.islink(path):
            options += ["--symlink", os.readlink(path), path]
        else:
            options += ["--dir", os.path.dirname(path), "--ro-bind-try", path, path]
    for folder in sorted(real):
        if real.isdisjoint(folder.parents):
            options += ["--tmpfs", str(folder), "--remount-ro", str(folder)]
    return options
