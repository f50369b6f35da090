"""A small HTTP/1.1 client whose one purpose is to time a request honestly.

The span runs from just before the first byte is sent to the moment when the last byte arrived.
The request is built, and the connection made, before it starts. For a request and a reply that
each go in one piece, the span holds one system call of ours and nothing else. If the system
kept the connection waiting, a latency is that wait and the span.
"""

from __future__ import annotations

import gzip
import select
import socket
import struct
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from sealrun.runners.agent.timing.arrival import ask_for_stamps, receive
from sealrun.runners.agent.timing.replies import BadReply, Flow, ReplyReader, plain_body, wait_for
from sealrun.runners.agent.wire.passes import Arrivals, ReplyHead

EARLY = "the system answered before it had read the request"
TIMEOUT, NO_CONNECTION, RESET = "timeout", "no connection", "the connection was reset"

# Far below any server's idle timeout, so that it never closes just as we send.
_LONGEST_IDLE_NS = 250_000_000
_WATCH_FOR_CLOSE_MS = 50
# Plain ints, since an enum costs time within the span.
_DONT_WAIT, _PEEK = int(socket.MSG_DONTWAIT), int(socket.MSG_PEEK | socket.MSG_DONTWAIT)


class Exchange(NamedTuple):
    status: int | None
    body: bytes
    span_ns: int | None
    error: str | None = None
    # Before the span: the time for which the system would take no connection.
    held_ns: int = 0
    arrivals: Arrivals = ()
    # When it was begun, on the clock that timed it.
    sent_ns: int = 0
    # This is the last of so many.
    tries: int = 1
    # If the body is packed, which it is only on the node and on the link.
    unpacked_size: int = 0

    @classmethod
    def of(cls, head: ReplyHead, body: bytes) -> Exchange:
        return cls(head.status, body, *head[2:-1]).unpacked()

    def head(self, number: int | None = None) -> ReplyHead:
        return ReplyHead(self.status, len(self.body), *self[2:], number)

    def unpacked(self) -> Exchange:
        if not self.unpacked_size:
            return self
        return self._replace(body=gzip.decompress(self.body), unpacked_size=0)

    @property
    def latency_ns(self) -> int | None:
        return None if self.span_ns is None else self.held_ns + self.span_ns

    @property
    def ended_ns(self) -> int:
        return self.sent_ns + self.held_ns + (self.span_ns or 0)

    def arrival_ns(self, size: int) -> int:
        """When this much of the body was there. Past the pieces that were noted: at its end."""
        noted = (ns for there, ns in self.arrivals if there >= size)
        return self.held_ns + next(noted, self.span_ns or 0)


class Client:
    """One connection at a time, and never a second try: a request may have been seen."""

    def __init__(
        self,
        connect: Callable[[], socket.socket],
        port: int,
        canary: str,
        unread: Callable[[socket.socket], int] = lambda _: 0,
        *,
        watch_for_close: bool = True,
    ) -> None:
        """`connect` raises TimeoutError, and soon, if the server's queue of connections is full.

        `unread` says how many of our bytes still wait at the server's end of a connection.
        """
        self.connect, self.unread = connect, unread
        self._head = f"Host: 127.0.0.1:{port}\r\nX-Sealrun-Canary: {canary}\r\n"
        self._connection: socket.socket | None = None
        self._timeout_s, self._is_new = 0.0, True
        self._poller = select.poll()
        self._landing = memoryview(bytearray(2**16))
        self._watched = not watch_for_close
        # False for good once the server has closed, or spoken, without being asked.
        self.keeps_alive = True
        self.started_ns = self.ended_ns = self._held_ns = self._most_tokens = 0
        self._was_closed = False
        self.counts: Counter[str] = Counter()

    def request(
        self, method: str, route: str, body: bytes, timeout_s: float, most_tokens: int = 0
    ) -> Exchange:
        """A stream of up to `most_tokens` may outlast the timeout, for as long as text comes."""
        self._held_ns, self._most_tokens = 0, most_tokens
        message = self.message(method, route, body)
        try:
            connection = self._fresh_connection(timeout_s)
        except TimeoutError:
            self.started_ns = self.ended_ns = time.monotonic_ns()
            return self._made(None, b"", TIMEOUT)
        except OSError:
            return Exchange(None, b"", None, NO_CONNECTION, sent_ns=time.monotonic_ns())
        self.counts["requests"] += 1
        try:
            return self._exchange(connection, message, bool(body))
        except (OSError, ValueError, BadReply) as error:
            self.ended_ns = time.monotonic_ns()
            self.close()
            timed_out = isinstance(error, TimeoutError | BlockingIOError)
            cause = TIMEOUT if timed_out else RESET
            cause = str(error) if isinstance(error, BadReply) else cause
            self.keeps_alive &= timed_out
            return self._made(None, b"", cause)

    def message(self, method: str, route: str, body: bytes) -> bytes:
        head = f"{method} {route} HTTP/1.1\r\n{self._head}"
        if method == "POST":
            head += f"Content-Type: application/json\r\nContent-Length: {len(body)}\r\n"
        return head.encode() + b"\r\n" + body

    def _made(
        self, status: int | None, body: bytes, error: str | None, arrivals: Arrivals = ()
    ) -> Exchange:
        span_ns, held_ns = self.ended_ns - self.started_ns, self._held_ns
        return Exchange(status, body, span_ns, error, held_ns, arrivals, self.started_ns - held_ns)

    def _exchange(self, connection: socket.socket, message: bytes, has_body: bool) -> Exchange:
        clock, send = time.monotonic_ns, connection.send
        size, landing, whole = len(message), self._landing, True
        spoke_first = has_body and self._is_new and has_spoken(connection)

        started = self.started_ns = clock()
        if (sent := send(message, _DONT_WAIT)) < size:
            whole = self._send_rest(connection, memoryview(message)[sent:])
        received, arrived = receive(connection, landing, started)

        first, status, reusable, self.ended_ns = bytes(landing[:received]), 200, True, arrived
        arrivals: Arrivals = ()
        if (reply := plain_body(first)) is None:
            flow = Flow(self._timeout_s, self._most_tokens)
            reader = ReplyReader(connection, first, arrived, self._deadline_ns, landing, flow)
            status, reply, reusable = reader.reply()
            self.ended_ns = reader.last_byte_ns
            arrivals = tuple((there, ns - started) for there, ns in reader.arrivals)
            if reader.has_surplus:
                self.counts["unasked_replies"] += 1
                self.keeps_alive = False
        # A refusal may come early. An answer that does is no answer to this item.
        if spoke_first or (status == 200 and has_body and (not whole or self.unread(connection))):
            self.counts["early_replies"] += 1
            raise BadReply(EARLY)
        self._after_reply(connection, reusable and status == 200)
        return self._made(status, reply, None, arrivals)

    @property
    def _deadline_ns(self) -> int:
        return self.started_ns + int(self._timeout_s * 1e9)

    def _send_rest(self, connection: socket.socket, rest: memoryview) -> bool:
        """False if the server hung up first, as one may that refuses a long request."""
        with suppress(ConnectionError):
            while rest:
                left_ms = (self._deadline_ns - time.monotonic_ns()) / 1e6
                if left_ms <= 0:
                    raise TimeoutError
                if wait_for(connection, select.POLLOUT, min(left_ms, 1000)):
                    rest = rest[connection.send(rest, _DONT_WAIT) :]
        return not rest

    def _fresh_connection(self, timeout_s: float) -> socket.socket:
        connection = self._connection
        if connection and self._poller.poll(0):
            self.counts["unasked_replies"] += has_spoken(connection)
            self.keeps_alive = False
        idle = time.monotonic_ns() - self.ended_ns > _LONGEST_IDLE_NS
        if connection and self.keeps_alive and not idle and timeout_s == self._timeout_s:
            self._is_new = False
            return connection
        self.close()
        connection = self._connection = self._new_connection(timeout_s)
        # The kernel keeps the timeout. Python's own would add a poll to every call.
        connection.settimeout(None)
        timeout = struct.pack("ll", *divmod(max(1, int(timeout_s * 1e6)), 10**6))
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVTIMEO, timeout)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        ask_for_stamps(connection)
        self._timeout_s, self._is_new, self._poller = timeout_s, True, select.poll()
        self._poller.register(connection, select.POLLIN)
        self.counts["connections"] += 1
        return connection

    def _new_connection(self, timeout_s: float) -> socket.socket:
        """Asking again and again ends the wait when the system does, not at the kernel's retry."""
        asked_ns, self._was_closed = time.monotonic_ns(), False
        while self._held_ns < timeout_s * 1e9 and not self._was_closed:
            try:
                return self.connect()
            except TimeoutError:
                self._held_ns = time.monotonic_ns() - asked_ns
        raise TimeoutError

    def _after_reply(self, connection: socket.socket, reusable: bool) -> None:
        if reusable and not self._watched:
            # Some servers hang up after each reply without saying so. The next request would race
            # with that, so find out once, on the first synthetic one.
            self._watched = True
            self.keeps_alive &= not wait_for(connection, select.POLLIN, _WATCH_FOR_CLOSE_MS)
        if not (reusable and self.keeps_alive):
            self.close()

    def close(self) -> None:
        """Also ends a request that another thread is waiting on."""
        connection, self._connection, self._was_closed = self._connection, None, True
        if connection:
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
            connection.close()


def has_spoken(connection: socket.socket) -> bool:
    try:
        return bool(connection.recv(1, _PEEK))
    except OSError:
        return False
