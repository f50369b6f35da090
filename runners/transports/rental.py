"""A transport to a rental, through paramiko. No config, key or program of the user's applies.

paramiko is only called from background threads. So Ctrl-C never lands inside one of its locks, and
no wait of ours depends on its timeouts, which go by the wall clock.
"""

import io
import logging
import math
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVarTuple, cast

import paramiko
from paramiko.common import cMSG_CHANNEL_CLOSE
from paramiko.packet import Packetizer
from paramiko.ssh_exception import IncompatiblePeer

from sealrun.manifests.errors import NodeFailed
from sealrun.runners import stopping
from sealrun.runners.providers.base import SshAddress
from sealrun.runners.transports.base import NodeUnreachable
from sealrun.runners.transports.shell import (
    CONNECT_S,
    KEEPALIVE_S,
    KEEPALIVES,
    LOGIN_S,
    LOST,
    SSH_FAILED,
    Connection,
    RemoteCommand,
    ShellTransport,
    Tail,
    last_words,
)

# GCM is much the fastest in Python. paramiko would also take CBC, 3DES and MD5.
_CIPHERS = ("aes128-gcm@openssh.com", "aes256-gcm@openssh.com", "aes128-ctr", "aes256-ctr")
_MACS = (
    "hmac-sha2-256-etm@openssh.com",
    "hmac-sha2-512-etm@openssh.com",
    "hmac-sha2-256",
    "hmac-sha2-512",
)
# paramiko logs a traceback for each failure, which we report ourselves.
_UNHEARD = logging.getLogger(__name__)
_UNHEARD.setLevel(logging.CRITICAL)
# Whole packets: sshd takes 32 KiB, of which paramiko keeps 64 bytes for itself.
_PIECE = 8 * (2**15 - 64)

Arguments = TypeVarTuple("Arguments")


class RentalTransport(ShellTransport):
    def __init__(
        self,
        address: SshAddress,
        private_key: str,
        pinned: Callable[[], str | None],
        check_host_key: Callable[[str], None],
    ) -> None:
        super().__init__(pinned, check_host_key)
        self._address, self._private_key = address, private_key
        self.names = (address.host,)

    def _new_connection(self, pin: str | None, tried: list[str]) -> Connection:
        not_of = [kind.removesuffix("-cert-v01@openssh.com") for kind in tried]
        return _ParamikoConnection(self._address, self._private_key, pin, not_of)


class _Listening(Packetizer):
    has_heard = False

    def read_all(self, n: int, check_rekey: bool = False) -> bytes:
        data = super().read_all(n, check_rekey)
        self.has_heard = True
        return data


class _ParamikoConnection(Connection):
    def __init__(self, address: SshAddress, key: str, pin: str | None, not_of: list[str]) -> None:
        self._login = address, key, pin, not_of
        self._offered: tuple[str, str] | None = None
        self._transport: paramiko.Transport | None = None
        self._socket: socket.socket | None = None
        self._fault: NodeFailed | None = None
        self._closed = threading.Event()

    @property
    def is_up(self) -> bool:
        transport = self._transport
        return bool(transport and transport.is_authenticated() and not self._closed.is_set())

    def offered_key(self) -> tuple[str, str] | None:
        return self._offered

    def wait_for_login(self) -> bool:
        settled = threading.Event()

        def serve() -> None:
            try:
                self._log_in(*self._login)
            except Exception as error:
                self._fault = self._explain(error)
            settled.set()
            self._keep_alive()
            self.close()
            for opened in (self._transport, self._socket):
                if opened:
                    opened.close()

        deadline = time.monotonic() + LOGIN_S
        in_background(serve)
        while not (settled.wait(0.1) or self._closed.is_set()) and time.monotonic() < deadline:
            stopping.check()
        return self.is_up

    def _log_in(self, address: SshAddress, key: str, pin: str | None, not_of: list[str]) -> None:
        self._socket = socket.create_connection((address.host, address.port), CONNECT_S)
        if self._closed.is_set():
            return
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        transport = self._transport = paramiko.Transport(
            self._socket, disabled_algorithms={"keys": not_of}, packetizer_class=_Listening
        )
        transport.set_log_channel(_UNHEARD.name)
        options = transport.get_security_options()
        options.ciphers, options.digests = _CIPHERS, _MACS
        transport.banner_timeout = CONNECT_S
        transport.auth_timeout = transport.channel_timeout = math.inf
        transport.clear_to_send_timeout = math.inf
        transport.start_client()
        fingerprint = transport.get_remote_server_key().fingerprint
        self._offered = str(transport.host_key_type), fingerprint
        if pin in (None, fingerprint):
            transport.auth_publickey(address.user, paramiko.Ed25519Key(file_obj=io.StringIO(key)))

    def _explain(self, error: Exception) -> NodeFailed:
        """The cause is published, so only the hint may name a host or quote one."""
        transport, said = self._transport, last_words(str(error).encode(errors="replace"))
        is_open = transport and transport.is_active()
        if isinstance(error, IncompatiblePeer):
            hint = f"Use an image whose sshd allows AES, and X25519 or ECDH. {said}"
            return NodeFailed("the node's sshd takes none of our algorithms", hint=hint)
        # A new machine does this until its keys are installed, so it is worth trying again.
        if isinstance(error, paramiko.AuthenticationException) and is_open:
            hint = "Check that the machine's image installs the rental's key for its user."
            return NodeUnreachable("the node accepted none of our SSH keys", hint=hint)
        if isinstance(error, socket.gaierror | UnicodeError) and not transport:
            return _down("its name could not be resolved", said)
        if isinstance(error, OSError):
            return _down(error.strerror or "Connection timed out")
        if transport and not transport.remote_version:
            return _down("no SSH server answered")
        return _down("the login did not complete" if is_open else LOST, said)

    def _keep_alive(self) -> None:
        """paramiko's own keep-alive asks for no reply, so it never finds that a link is dead."""
        unanswered = 0
        while self.is_up and not self._closed.wait(KEEPALIVE_S):
            assert self._transport and isinstance(self._transport.packetizer, _Listening)
            listening = self._transport.packetizer
            if listening.has_heard:
                listening.has_heard, unanswered = False, 0
            elif (unanswered := unanswered + 1) == KEEPALIVES:
                self._fault = _down("it stopped answering")
                return
            in_background(self._transport.global_request, "keepalive@openssh.com")

    def start(self, line: str, stream: socket.socket) -> RemoteCommand:
        assert self._transport
        return ChannelCommand(self._transport, line, stream.dup())

    def failure(self, otherwise: str) -> NodeFailed:
        fault = self._fault or _down(otherwise)
        self.close()
        return fault

    def close(self) -> None:
        self._closed.set()
        # This wakes every thread that waits for the node. The login's own thread does the rest.
        if self._socket:
            with suppress(OSError):
                self._socket.shutdown(socket.SHUT_RDWR)


def _down(cause: str, hint: str = "") -> NodeUnreachable:
    return NodeUnreachable(f"SSH to the node failed: {cause}", hint=hint)


def in_background(job: Callable[[*Arguments], object], *arguments: *Arguments) -> threading.Thread:
    """A lost connection ends the job quietly. Whoever waits for the node reports it.

    paramiko raises whatever ended its reading thread, down to a cipher's error at a damaged packet.
    """

    def run() -> None:
        with suppress(Exception):
            job(*arguments)

    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    return thread


class _Sender:
    """Stands between a channel and its transport, to avoid two faults that end the connection.

    paramiko's reading thread answers a channel's close or keep-alive itself. During a rekey it
    then waits for the new keys, which only it could read. And a thread that is sending can be
    overtaken by the channel's close, for which sshd hangs up.
    """

    def __init__(self, transport: paramiko.Transport) -> None:
        self._transport: Any = transport
        self._lock = threading.Lock()
        self._is_closed = False

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)

    def _send_user_message(self, message: paramiko.Message) -> None:
        if threading.current_thread() is self._transport:
            in_background(self._send_user_message, message)
            return
        with self._lock:
            if not self._is_closed:
                self._is_closed = message.asbytes().startswith(cMSG_CHANNEL_CLOSE)
                self._transport._send_user_message(message)


class ChannelCommand(RemoteCommand):
    """One command, joined to a real socket, which is what urllib3 needs."""

    def __init__(self, transport: paramiko.Transport, line: str, stream: socket.socket) -> None:
        """Closes `stream` when the command has ended."""
        self._stream, self._status = stream, SSH_FAILED
        self._errors: Tail | None = None
        self._ended = threading.Event()
        in_background(self._run, transport, line)

    def _run(self, transport: paramiko.Transport, line: str) -> None:
        channel = sending = None
        try:
            channel = transport.open_session()
            channel.transport = cast(paramiko.Transport, _Sender(transport))
            channel.exec_command(line)
            self._errors = Tail(lambda: _read_errors(channel))
            sending = in_background(self._send, channel)
            while data := channel.recv(_PIECE):
                self._stream.sendall(data)
            self._stream.shutdown(socket.SHUT_WR)
            if (status := channel.recv_exit_status()) >= 0:
                self._status = status
        finally:
            self.abandon()
            self._ended.set()
            with self._stream, suppress(Exception):
                if channel:
                    channel.close()
                if sending:
                    sending.join()

    def _send(self, channel: paramiko.Channel) -> None:
        try:
            while data := self._stream.recv(_PIECE):
                channel.sendall(data)
        finally:
            channel.shutdown_write()

    def wait(self, seconds: float) -> int:
        if not self._ended.wait(seconds):
            raise TimeoutError
        return self._status

    def errors(self) -> bytes:
        return self._errors.result() if self._errors else b""

    def abandon(self) -> None:
        with suppress(OSError):
            self._stream.shutdown(socket.SHUT_RDWR)


def _read_errors(channel: paramiko.Channel) -> bytes:
    try:
        return channel.recv_stderr(_PIECE)
    except Exception:
        return b""
