"""Asking the kernel how much of a request the server has not read."""

from __future__ import annotations

import socket
import struct
from contextlib import suppress

from sealrun.runners.agent.sandbox.sockets import SocketBroker

_NETLINK_SOCK_DIAG, _BY_FAMILY, _REQUEST = 4, 20, 1
_LISTENING = 10
_ANY_COOKIE = bytes(4) + b"\xff" * 8
# Of the answer: its type, the socket's state, and the length of its receive queue.
_ANSWER = struct.Struct("4xH11xB54xI")


def _question(connection: socket.socket, port: int) -> bytes:
    """Both ends have the same loopback address."""
    address, our_port = connection.getsockname()[:2]
    head = struct.pack("IHHIIBBxxi", 72, _BY_FAMILY, _REQUEST, 0, 0, connection.family, 6, -1)
    loopback = socket.inet_pton(connection.family, address).ljust(16, b"\0")
    return head + struct.pack("!HH", port, our_port) + loopback * 2 + _ANY_COOKIE


class UnreadBytes:
    """Says 0 where the kernel has no socket diagnostics. `asked` tells whether it ever answered."""

    def __init__(self, broker: SocketBroker, port: int) -> None:
        self._port, self._netlink, self.asked = port, None, False
        self._connection: socket.socket | None = None
        self._question = b""
        with suppress(OSError):
            self._netlink = broker.socket(socket.AF_NETLINK, socket.SOCK_RAW, _NETLINK_SOCK_DIAG)
            self._netlink.setblocking(False)

    def __call__(self, connection: socket.socket) -> int:
        if self._netlink is None:
            return 0
        try:
            if connection is not self._connection:
                self._question = _question(connection, self._port)
                self._connection = connection
            self._netlink.send(self._question)
            kind, state, unread = _ANSWER.unpack_from(self._netlink.recv(400))
        except (OSError, struct.error):
            return 0
        self.asked |= kind == _BY_FAMILY
        # Once the server's end is closed, the lookup finds its listener instead.
        return int(unread) if kind == _BY_FAMILY and state != _LISTENING else 0

    def close(self) -> None:
        if self._netlink:
            self._netlink.close()
