"""One command on a paramiko connection, joined to a real socket, which is what urllib3 needs."""

import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVarTuple, cast

import paramiko
from paramiko.common import cMSG_CHANNEL_CLOSE

from sealrun.runners.transports.shell import SSH_FAILED, RemoteCommand, Tail

# Whole packets: sshd takes 32 KiB, of which paramiko keeps 64 bytes for itself.
_PIECE = 8 * (2**15 - 64)

Arguments = TypeVarTuple("Arguments")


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
    """Stands between a channel and its transport, to mend two faults that end the connection.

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
