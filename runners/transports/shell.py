"""Running commands over one SSH connection, whatever the node's login shell and its scripts do."""

import os
import re
import shlex
import socket
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress

from sealrun.manifests.errors import NodeFailed
from sealrun.runners.transports.base import COMMAND_TIMEOUT_S, NodeUnreachable, Transport

CONNECT_S = 10
LOGIN_S = 90
# A quiet node is asked for a sign of life this often, and given up after so many questions.
KEEPALIVE_S, KEEPALIVES = 5, 4
SSH_FAILED = 255
LOST = "the connection was lost"
_LOGIN_SCRIPTS_S = 60
_MOST_OUTPUT = 2**22
# All that the login shell has to parse. sh, csh and fish read it alike. What comes before the mark
# is a login script's output. The real command is sent after the mark, as a line of input.
_MARK = b"sealrun-shell-ready\n"
_START_SH = (
    "exec sh -c 'm=sealrun-shell; echo $m-ready >&2; echo $m-ready; "
    """while read -r sealrun_line; do eval "$sealrun_line"; done'"""
)


class Tail:
    """Calls `read` in the background until it gives nothing, and keeps the last that it gave."""

    def __init__(self, read: Callable[[], bytes]) -> None:
        self._data = b""
        self._thread = threading.Thread(target=self._read, args=(read,), daemon=True)
        self._thread.start()

    def _read(self, read: Callable[[], bytes]) -> None:
        while more := read():
            self._data = (self._data + more)[-_MOST_OUTPUT:]

    def result(self, patience_s: float = 2) -> bytes:
        self._thread.join(patience_s)
        return self._data


def last_words(output: bytes) -> str:
    """A host chooses some of them, so no control character gets through to the terminal."""
    return " ".join(re.sub(r"[^ -~]", " ", output[-2000:].decode("latin-1")).split())[-400:]


class RemoteCommand(ABC):
    @abstractmethod
    def wait(self, seconds: float) -> int:
        """Its exit status, or SSH_FAILED if none came. TimeoutError if it still runs."""

    @abstractmethod
    def errors(self) -> bytes: ...

    @abstractmethod
    def abandon(self) -> None:
        """Ends its input and output. Never waits for the node."""


class Connection(ABC):
    @property
    @abstractmethod
    def is_up(self) -> bool: ...

    @abstractmethod
    def wait_for_login(self) -> bool: ...

    @abstractmethod
    def offered_key(self) -> tuple[str, str] | None:
        """The type and fingerprint of the node's host key, if the login got that far."""

    @abstractmethod
    def start(self, line: str, stream: socket.socket) -> RemoteCommand:
        """Runs a line in the login shell, with `stream` as its input and output. Never waits."""

    @abstractmethod
    def failure(self, otherwise: str) -> NodeFailed:
        """Closes the connection, and says why it failed."""

    @abstractmethod
    def close(self) -> None: ...


class ShellTransport(Transport):
    def __init__(
        self, pinned: Callable[[], str | None], check_host_key: Callable[[str], None]
    ) -> None:
        """No login is tried at a host whose key's fingerprint is not `pinned()`.

        `check_host_key` raises for such a fingerprint. It also gets that of each login, to pin it.
        """
        self._pinned, self._check_host_key = pinned, check_host_key
        self._connection: Connection | None = None
        self._lock = threading.Lock()

    def _connected(self) -> Connection:
        with self._lock:
            if self._connection and self._connection.is_up:
                return self._connection
            try:
                return self._connect()
            except BaseException:
                self.close()
                raise

    @abstractmethod
    def _new_connection(self, pin: str | None, tried: list[str]) -> Connection:
        """Starts a login that gives up at any host key but `pin`, and avoids the types `tried`."""

    def _connect(self) -> Connection:
        """A host has a key of each type, and may offer another than the pinned one first."""
        pin, wrong_key = self._pinned(), None
        tried: list[str] = []
        while True:
            self.close()
            # Set before the wait, so that `close` ends it.
            connection = self._connection = self._new_connection(pin, tried)
            is_up = connection.wait_for_login()
            kind, fingerprint = connection.offered_key() or ("", None)
            # Only after a login: a booting machine may still show its image's key.
            if is_up and fingerprint:
                self._check_host_key(fingerprint)
                return connection
            if pin and fingerprint and fingerprint != pin:
                wrong_key = wrong_key or fingerprint
                if kind not in tried:
                    tried.append(kind)
                    continue
            if wrong_key and fingerprint != pin:
                self._check_host_key(wrong_key)
            raise connection.failure("the login did not complete")

    def _start(self, connection: Connection, script: str) -> tuple[socket.socket, RemoteCommand]:
        """Runs a script in the node's sh. Returns its input and output as a stream."""
        stream, theirs = socket.socketpair()
        with theirs:
            process = connection.start(_START_SH, theirs)
        try:
            printed = _skip_login_scripts(stream)
            if printed.endswith(_MARK):
                stream.settimeout(None)
                stream.sendall(_as_one_line(script))
                return stream, process
            if process.wait(_LOGIN_SCRIPTS_S) == SSH_FAILED:
                raise connection.failure(LOST)
            # Some images turn logins away in this manner while they are still booting.
            raise NodeUnreachable(
                "the node's login shell ended without running our command",
                hint="Check the user's shell and login scripts. "
                f"It said: {last_words(printed + process.errors()) or 'nothing'}",
            )
        except BaseException as error:
            stream.close()
            process.abandon()
            if isinstance(error, TimeoutError):
                raise connection.failure("the login scripts did not end") from error
            if isinstance(error, OSError):
                raise connection.failure(LOST) from error
            raise

    def run(self, command: list[str], stdin: bytes = b"") -> tuple[int, bytes, bytes]:
        connection = self._connected()
        # The command's own 255 becomes 254, so that 255 always means a lost connection.
        script = f"(exec {shlex.join(command)}); s=$?; exit $((s == {SSH_FAILED} ? s - 1 : s))"
        stream, process = self._start(connection, script)
        try:
            threading.Thread(target=_send, args=(stream.dup(), stdin), daemon=True).start()
            output = _read_to_end(stream)
            status = process.wait(COMMAND_TIMEOUT_S)
        except OSError as error:
            raise connection.failure("a command did not end") from error
        finally:
            stream.close()
            process.abandon()
        if status == SSH_FAILED:
            raise connection.failure(LOST)
        return status, output, process.errors().split(_MARK, 1)[-1]

    def relay(self, command: list[str]) -> socket.socket:
        return self._start(self._connected(), f"exec {shlex.join(command)} 2>/dev/null")[0]

    def close(self) -> None:
        connection, self._connection = self._connection, None
        if connection:
            connection.close()


def _as_one_line(script: str) -> bytes:
    """The script's newlines must all stand in single quotes, as shlex leaves them."""
    flat = script.replace("\n", "'\"$sealrun_nl\"'")
    return os.fsencode(f"sealrun_nl=$(printf '\\n.'); sealrun_nl=${{sealrun_nl%.}}; {flat}\n")


def _skip_login_scripts(stream: socket.socket) -> bytes:
    """Reads up to the mark or the end. A script that waits for input gets empty lines."""
    printed, deadline = b"", time.monotonic() + _LOGIN_SCRIPTS_S
    stream.settimeout(0.5)
    with suppress(ConnectionError):
        while _MARK not in printed:
            if time.monotonic() > deadline:
                raise TimeoutError
            try:
                if not (more := stream.recv(2**16)):
                    break
                printed = printed[-(2**12) :] + more
            except TimeoutError:
                stream.sendall(b"\n")
    return b"".join(printed.partition(_MARK)[:2])


def _send(stream: socket.socket, data: bytes) -> None:
    # The command may end without reading it all. Its errors then say why.
    with suppress(OSError), stream:
        stream.settimeout(COMMAND_TIMEOUT_S)
        stream.sendall(data)
        stream.shutdown(socket.SHUT_WR)


def _read_to_end(stream: socket.socket) -> bytes:
    output, deadline = b"", time.monotonic() + COMMAND_TIMEOUT_S
    # A reset is how a socket ends whose other side left some of our input unread.
    with suppress(ConnectionResetError):
        while (left := deadline - time.monotonic()) > 0:
            stream.settimeout(left)
            if not (more := stream.recv(2**20)):
                return output
            output = (output + more)[-_MOST_OUTPUT:]
        raise TimeoutError
    return output
