"""The harness's end of a sample's sandbox."""

import asyncio
import fcntl
import json
import os
import socket
from contextlib import ExitStack, nullcontext
from dataclasses import dataclass
from typing import IO, Any

from .messages import WITH_LIBRARIES, Refused
from .sample_init import MOST_MEMORY, READY

_START_SECONDS = 120
_FLAGS = os.MFD_CLOEXEC | os.MFD_ALLOW_SEALING
_HINT = "That is a fault of this machine, not of the model. See that it has memory to spare."


@dataclass(frozen=True)
class Result:
    # None after a timeout.
    code: int | None
    # The errno that kept the call from being made, or 0.
    error: int
    stdout: bytes
    stderr: bytes


def _at_once() -> int:
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return max(2, min(len(os.sched_getaffinity(0)), memory // (2 * MOST_MEMORY)))


class Controller:
    """It starts the sandboxes. The launcher says how it is reached."""

    requests: socket.socket

    def __init__(self) -> None:
        self.turns = asyncio.Semaphore(_at_once())


def _pair(opened: ExitStack) -> tuple[socket.socket, socket.socket]:
    ours, theirs = map(opened.enter_context, socket.socketpair(type=socket.SOCK_SEQPACKET))
    ours.setblocking(False)
    return ours, theirs


def _in_memory(opened: ExitStack, data: bytes) -> IO[bytes]:
    file = opened.enter_context(open(os.memfd_create("call", _FLAGS), "w+b"))  # noqa: SIM115
    file.write(data)
    file.seek(0)
    return file


class SampleSandbox:
    """It starts with the first call, so it costs nothing while the model is still writing."""

    def __init__(self, controller: Controller, *, has_libraries: bool) -> None:
        self._controller, self._kind = controller, WITH_LIBRARIES if has_libraries else b"bare"
        self._channel: socket.socket | None = None
        self._opened, self._starting = ExitStack(), asyncio.Lock()

    def close(self) -> None:
        self._opened.close()

    async def _started(self) -> socket.socket:
        async with self._starting:
            if self._channel is None:
                ours, theirs = _pair(self._opened)
                with theirs:
                    socket.send_fds(self._controller.requests, [self._kind], [theirs.fileno()])
                said, loop = b"", asyncio.get_running_loop()
                async with asyncio.timeout(_START_SECONDS):
                    while (piece := await loop.sock_recv(ours, 4096)) != READY:
                        said += piece
                        if not piece:
                            raise OSError(f"it did not start: {said.decode(errors='replace')!r}")
                self._channel = ours
            return self._channel

    async def call(self, request: dict[str, Any], stdin: bytes, *, waits: bool = True) -> Result:
        """The timeout starts when it is the call's turn. Raises Refused if the sandbox fails."""
        try:
            async with self._controller.turns if waits else nullcontext():
                with ExitStack() as opened:
                    channel, (ours, theirs) = await self._started(), _pair(opened)
                    given = (json.dumps(request).encode(), stdin, b"", b"")
                    files = [_in_memory(opened, data) for data in given]
                    fcntl.fcntl(files[1], fcntl.F_ADD_SEALS, fcntl.F_SEAL_GROW)
                    with theirs:
                        socket.send_fds(
                            channel, [b"!"], [theirs.fileno(), *(f.fileno() for f in files)]
                        )
                    if not (reply := await asyncio.get_running_loop().sock_recv(ours, 4096)):
                        raise OSError("it ended during a call")
                    for file in files:
                        os.lseek(file.fileno(), 0, os.SEEK_SET)
                    code, error = json.loads(reply)
                    return Result(code, error, files[2].read(), files[3].read())
        except OSError as error:
            raise Refused(f"a sample's sandbox failed: {error or 'no reply'}", _HINT) from None
