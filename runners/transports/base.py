"""How the controller reaches a node: it runs Python there, and opens unix sockets there."""

import io
import json
import socket
import zipfile
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cache
from typing import Any, ParamSpec, TypeVar, TypeVarTuple, cast, get_type_hints

from pydantic import TypeAdapter, ValidationError

from sealrun.manifests.errors import NodeFailed
from sealrun.runners.agent import main
from sealrun.runners.sources import standalone

# Runs the agent from memory, so that asking what is left on a node leaves nothing on it.
# conda-forge's Python has no os.memfd_create.
FROM_MEMORY = """\
import ctypes, os, sys
if sys.version_info < (3, 10): sys.exit("the node needs Python 3.10 or newer")
memory = os.fdopen(ctypes.CDLL(None).memfd_create(b"agent", 1), "wb")
memory.write(sys.stdin.buffer.read())
memory.flush()
sys.path.insert(0, "/proc/self/fd/%d" % memory.fileno())
from sealrun.runners.agent.main import main
main()
"""
COMMAND_TIMEOUT_S = 180
_OPEN, _REFUSED = b"sealrun-relay-open\n", b"sealrun-relay-refused\n"
# Joins a command's input and output to a unix socket. No sshd or cluster has this switched off.
_RELAY = f"""\
import os, socket, sys, threading
stream = socket.socket(socket.AF_UNIX)
if stream.connect_ex(sys.argv[1]): os.write(1, {_REFUSED!r}); sys.exit()
def inward():
    try:
        # os.read would map and unmap this much memory for each piece.
        room = memoryview(bytearray(1 << 18))
        while size := os.readv(0, [room]): stream.sendall(room[:size])
    finally: os._exit(0)
threading.Thread(target=inward, daemon=True).start()
data = {_OPEN!r}
while data:
    sys.stdout.buffer.write(data); sys.stdout.buffer.flush()
    data = stream.recv(1 << 18)
"""
_RELAY_START_S = 60

Words = TypeVarTuple("Words")
Arguments = ParamSpec("Arguments")
Returned = TypeVar("Returned")


@cache
def return_type(function: Callable[..., object]) -> Any:
    return get_type_hints(function)["return"]


_adapter = cache(TypeAdapter[Any])


def read_reply(function: Callable[..., Returned], reply: object) -> Returned:
    """Checks what came from the agent against the type that its function declares."""
    try:
        return cast(Returned, _adapter(return_type(function)).validate_python(reply))
    except ValidationError:
        # The error's own text would quote the reply.
        raise NodeFailed(f"the agent's reply to `{function.__name__}` cannot be read") from None


class NodeUnreachable(NodeFailed):
    """The node does not answer. It may again."""


@cache
def agent_archive() -> bytes:
    """The agent as one runnable file. The same sources always give the same bytes."""
    sources = standalone("runners/agent", "protocols/*/parsing")
    sources["__main__.py"] = b"from sealrun.runners.agent.main import main\n\nmain()\n"
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, source in sources.items():
            archive.writestr(zipfile.ZipInfo(name), source)
    return buffer.getvalue()


class Transport(ABC):
    python = "python3"
    # What the node is called from outside. Behind NAT, it cannot tell by itself.
    names: tuple[str, ...] = ()

    @abstractmethod
    def run(self, command: list[str], stdin: bytes = b"") -> tuple[int, bytes, bytes]:
        """The exit status, output and errors of a command on the node."""

    @abstractmethod
    def relay(self, command: list[str]) -> socket.socket:
        """A stream to the input and output of a command on the node. Its errors are dropped."""

    def open(self, path: str) -> socket.socket:
        """A stream to a unix socket on the node. NodeFailed if nothing listens there."""
        stream = self.relay([self.python, "-I", "-S", "-c", _RELAY, path])
        try:
            stream.settimeout(_RELAY_START_S)
            said = b""
            # A login script may print first. Byte by byte, so that nothing after the mark is taken.
            while not said.endswith(_OPEN):
                if said.endswith(_REFUSED):
                    raise NodeFailed(f"nothing answers at {path} on the node")
                if not (more := stream.recv(1)):
                    raise ConnectionError("the connection was lost")
                said = said[-len(_REFUSED) :] + more
            stream.settimeout(None)
        except BaseException as error:
            stream.close()
            if isinstance(error, OSError):
                self.close()
                raise NodeUnreachable("the relay to the node did not open") from error
            raise
        return stream

    @abstractmethod
    def close(self) -> None:
        """Drop the connection. The next use makes a new one."""

    def start_agent(self, root: str, lease_s: float) -> None:
        self.agent_command(main.start, root, str(lease_s))

    def agent_command(self, function: Callable[[*Words], Returned], *arguments: *Words) -> Returned:
        """Runs one of the commands of agent/main.py on the node, from memory."""
        name = function.__name__.replace("_", "-")
        command = [self.python, "-I", "-S", "-c", FROM_MEMORY, name, *map(str, arguments)]
        status, output, errors = self.run(command, agent_archive())
        try:
            if status == 0:
                # A login script may have printed something first.
                return read_reply(function, json.loads(output.splitlines()[-1]))
        except (ValueError, IndexError):
            pass
        said = errors.decode(errors="replace").strip().rpartition("\n")[2][-300:]
        raise NodeFailed(f"the agent's `{name}` failed on the node: {said or status}")
