"""The first process of a sample's sandbox. It runs the harness's calls, and keeps the limits.

As process 1 it takes no signal from the model's code, and all else ends with it. A call is one
message with five descriptors: a socket for the reply, and files for the request, stdin, stdout and
stderr. The harness cancels a call by closing that socket. This file runs alone, without a package.
"""

import ctypes
import errno
import json
import os
import resource
import select
import signal
import socket
import stat
import time
import warnings  # noqa: F401 (os.execvpe imports it, which would take time in each child)
from contextlib import suppress

WORK, PYTHONS, PACKAGES, READY = "/work", "/opt/bin", "/opt/packages", b"ready"
MOST_FILE_BYTES, MOST_MEMORY, MOST_PROCESSES = 2**29, 2**31, 256
# What may stay between calls, when many more sandboxes are open than run. Threads count.
IDLE_MEMORY, IDLE_PROCESSES, IDLE_CPU_SECONDS = 2**29, 64, 2
# A timeout leaves out the wait for a core, up to this many times its length.
_MOST_STRETCH = 20
_TICK, _LATE_OUTPUT_SECONDS, _PIECE = 0.05, 1, 2**20
_PR_SET_DUMPABLE = 4
_VARIABLES = {
    "PATH": f"{PYTHONS}:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin",
    "HOME": "/root",
    "LANG": "C.UTF-8",
    "PYTHONPATH": PACKAGES,
    "PYTHONHASHSEED": "0",
    "OPENBLAS_NUM_THREADS": "1",
}


def _limit(kind: int, most: int) -> None:
    hard = resource.getrlimit(kind)[1]
    resource.setrlimit(kind, (most if hard < 0 else min(most, hard),) * 2)


def _signal(pid: int, number: int) -> None:
    with suppress(ProcessLookupError):
        os.kill(pid, number)


class _Usage:
    def __init__(self) -> None:
        self.cpu, self.threads, self.is_busy = 0.0, 0, False
        self.memory: dict[int, int] = {}
        for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
            with suppress(OSError, IndexError), open(f"/proc/{pid}/stat", "rb") as file:
                fields = file.read().rpartition(b")")[2].split()
                self.cpu += sum(map(int, fields[13 if pid == 1 else 11 : 15])) / 100
                if pid != 1:
                    self.threads += int(fields[17])
                    self.is_busy |= fields[0] == b"R"
                    self.memory[pid] = int(fields[21]) * resource.getpagesize()

    def exceeds(self, most: int) -> bool:
        """Pages that processes share count once. That is slow to find out."""
        if sum(self.memory.values()) > most:
            for pid in self.memory:
                with suppress(OSError, IndexError), open(f"/proc/{pid}/smaps_rollup") as file:
                    self.memory[pid] = int(file.read().split("Pss:")[1].split()[0]) * 1024
        return sum(self.memory.values()) > most


def _is_overfull() -> bool:
    """An empty file takes memory too, and bubblewrap before 0.7 cannot set a size."""
    return any(
        (disk.f_blocks - disk.f_bfree) * disk.f_frsize + (disk.f_files - disk.f_ffree) * 1024
        > MOST_FILE_BYTES * 1.25
        for disk in map(os.statvfs, ("/", "/dev/shm"))
    )


def _copy(path: str, *, writes: bool, most: int) -> None:
    """A link can only lead to what the sandbox sees. A FIFO or a device is refused."""
    if writes:
        os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
    flags = os.O_WRONLY | os.O_CREAT | os.O_TRUNC if writes else os.O_RDONLY
    file = os.open(path, flags | os.O_NONBLOCK, 0o666)
    if not stat.S_ISREG(mode := os.fstat(file).st_mode):
        raise OSError(errno.EISDIR if stat.S_ISDIR(mode) else errno.EACCES, "")
    source, sink = (0, file) if writes else (file, 1)
    while most and (piece := os.read(source, min(most, _PIECE))):
        most -= len(piece)
        while piece:
            piece = piece[os.write(sink, piece) :]


class _Call:
    def __init__(self, reply: int, request: int, stdin: int, stdout: int, stderr: int) -> None:
        with open(request, "rb") as file:
            self.request = json.load(file)
        self.reply = reply
        self.code: int | None = None
        self.began = self.ended = time.monotonic()
        self.asleep = self.busy = self.cpu = 0.0
        # The third carries the error that kept the call from being made.
        pipes = [os.pipe() for _ in range(3)]
        self.pid = os.fork()
        if self.pid == 0:
            self._become(stdin, *(end for _, end in pipes))
        for descriptor in (stdin, *(end for _, end in pipes)):
            os.close(descriptor)
        self.output = {end: bytearray() for end, _ in pipes}
        self.unread, self.files = set(self.output), (stdout, stderr)

    def _become(self, stdin: int, stdout: int, stderr: int, failure: int) -> None:
        request = self.request
        try:
            signal.set_wakeup_fd(-1)
            for number, descriptor in enumerate((stdin, stdout, stderr)):
                os.dup2(descriptor, number)
            os.dup2(failure, 3, inheritable=False)
            os.closerange(4, 2**16)
            os.setsid()
            _limit(resource.RLIMIT_NPROC, MOST_PROCESSES)
            _limit(resource.RLIMIT_NOFILE, 1024)
            _limit(resource.RLIMIT_FSIZE, MOST_FILE_BYTES)
            if "path" in request:
                _copy(request["path"], writes=request["writes"], most=request["most"])
            else:
                for number in (signal.SIGPIPE, signal.SIGXFSZ):
                    signal.signal(number, signal.SIG_DFL)
                os.chdir(request["cwd"])
                os.execvpe(request["command"][0], request["command"], _VARIABLES | request["env"])
        except OSError as error:
            os.write(3, b"%d" % (error.errno or errno.EIO))
        except BaseException:
            os.write(3, b"%d" % errno.EINVAL)
        finally:
            os._exit(0)

    def read(self, pipe: int) -> None:
        if not (piece := os.read(pipe, _PIECE)):
            self.unread.remove(pipe)
            os.close(pipe)
        self.output[pipe] += piece
        del self.output[pipe][: -max(self.request["most"], 8)]

    def is_late(self, now: float) -> bool:
        seconds: float = self.request["timeout"]
        used = self.asleep + min(self.busy, self.cpu)
        return self.code is None and (used > seconds or now - self.began > seconds * _MOST_STRETCH)

    def is_done(self, now: float) -> bool:
        """A process in the background may keep the pipes open."""
        return self.code is not None and (
            not self.unread or now - self.ended > _LATE_OUTPUT_SECONDS
        )

    def end(self) -> None:
        if self.code is None:
            _signal(-self.pid, signal.SIGKILL)
            _signal(self.pid, signal.SIGKILL)
        *streams, failure = self.output.values()
        for descriptor, data in zip(self.files, streams, strict=True):
            with open(descriptor, "wb") as file:
                file.write(data)
        with suppress(ConnectionError):
            os.write(self.reply, json.dumps([self.code, int(failure or 0)]).encode())
        os.close(self.reply)


class _Sandbox:
    def __init__(self) -> None:
        self.channel = socket.socket(fileno=0)
        self.calls: list[_Call] = []
        # The pipes of calls that have ended. What is still written to them is dropped.
        self.left: set[int] = set()
        self.usage, self.looked, self.idle_cpu = _Usage(), time.monotonic(), 0.0
        self.is_at_rest = True

    def _accept(self) -> None:
        descriptors = socket.recv_fds(self.channel, 1, 5)[1]
        if not descriptors:
            os._exit(0)
        if self.is_at_rest:
            self.usage, self.looked = _Usage(), time.monotonic()
        _signal(-1, signal.SIGCONT)
        self.calls.append(_Call(*descriptors))
        self.is_at_rest, self.idle_cpu = False, 0

    def _reap(self) -> None:
        with suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                code = os.waitstatus_to_exitcode(ended[1])
                for call in self.calls:
                    if call.pid == ended[0]:
                        call.code, call.ended = 128 - code if code < 0 else code, time.monotonic()

    def _keep_limits(self, now: float) -> None:
        usage = _Usage()
        passed, cpu = now - self.looked, max(usage.cpu - self.usage.cpu, 0)
        self.usage, self.looked = usage, now
        for call in self.calls:
            call.cpu += cpu
            call.busy += passed * usage.is_busy
            call.asleep += passed * (not usage.is_busy)
        if _is_overfull():
            _signal(-1, signal.SIGKILL)
        while usage.exceeds(MOST_MEMORY if self.calls else IDLE_MEMORY):
            _signal(largest := max(usage.memory, key=usage.memory.__getitem__), signal.SIGKILL)
            del usage.memory[largest]
        if self.calls:
            return
        self.idle_cpu += max(cpu, passed * usage.is_busy)
        if usage.threads > IDLE_PROCESSES:
            _signal(-1, signal.SIGKILL)
        elif not usage.threads or self.idle_cpu > IDLE_CPU_SECONDS:
            _signal(-1, signal.SIGSTOP)
            # They could wake each other, or be woken by a timer.
            self.is_at_rest = not usage.threads
            if self.idle_cpu > 2 * IDLE_CPU_SECONDS:
                _signal(-1, signal.SIGKILL)

    def step(self, wakeup: int) -> None:
        owners = {pipe: call for call in self.calls for pipe in call.unread}
        poll = select.poll()
        for descriptor in (0, wakeup, *owners, *self.left, *(call.reply for call in self.calls)):
            poll.register(descriptor, select.POLLIN)
        seconds = _TICK if self.calls or self.idle_cpu <= IDLE_CPU_SECONDS else 1
        ready = dict(poll.poll(None if self.is_at_rest else seconds * 1000))
        for descriptor in ready:
            if descriptor in owners:
                owners[descriptor].read(descriptor)
            elif descriptor in (wakeup, *self.left) and not os.read(descriptor, _PIECE):
                self.left.remove(descriptor)
                os.close(descriptor)
        self._reap()
        if (now := time.monotonic()) - self.looked >= _TICK:
            self._keep_limits(now)
        for call in list(self.calls):
            if call.reply in ready or call.is_done(now) or call.is_late(now):
                self.calls.remove(call)
                self.left |= call.unread
                call.end()
        if 0 in ready:
            self._accept()


def main() -> None:
    # Anywhere else, signalling every process would reach the machine's.
    if os.getpid() != 1:
        raise SystemExit("this must be the first process of its namespace")
    # So that the model's code can neither trace this process nor open its descriptors.
    if ctypes.CDLL(None).prctl(_PR_SET_DUMPABLE, 0, 0, 0, 0):
        raise SystemExit("its first process cannot be protected")
    for name in os.listdir(PACKAGES) if os.path.isdir(PACKAGES) else ():
        if not os.access(f"{PACKAGES}/{name}", os.R_OK):
            raise SystemExit(f"the pool's package {name} is not readable by all users")
    _limit(resource.RLIMIT_CORE, 0)
    os.umask(0o022)
    wakeup, written = os.pipe2(os.O_NONBLOCK)
    signal.set_wakeup_fd(written, warn_on_full_buffer=False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    sandbox = _Sandbox()
    sandbox.channel.send(READY)
    while True:
        sandbox.step(wakeup)


if __name__ == "__main__":
    main()
