"""A small HTTP/1.1 client whose one purpose is to time a request honestly.

The span runs from just before the first byte is sent to the moment when the last byte arrived.
The request is built, and the connection made, before it starts.
"""

from __future__ import annotations

import re
import select
import socket
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

LARGEST_HEAD = 2**16
LARGEST_REPLY = 2**20
# Far below any server's idle timeout, so that it never closes just as we send.
_LONGEST_IDLE_NS = 250_000_000
_WATCH_FOR_CLOSE_MS = 50


class BadReply(Exception):
    """The words are ours; they never quote the reply."""


@dataclass(frozen=True)
class Exchange:
    status: int | None
    body: bytes
    span_ns: int | None
    error: str | None = None


class _Reader:
    def __init__(self, connection: socket.socket, deadline_ns: int) -> None:
        self.connection = connection
        self.deadline_ns = deadline_ns
        self.buffer = b""
        self.received = 0
        self.last_byte_ns = 0

    def more(self) -> bool:
        left = self.deadline_ns - time.monotonic_ns()
        if left <= 0:
            raise TimeoutError
        self.connection.settimeout(left / 1e9)
        data = self.connection.recv(2**16)
        if data:
            self.last_byte_ns = time.monotonic_ns()
        self.received += len(data)
        if self.received > LARGEST_REPLY:
            raise BadReply("the reply is larger than 1 MiB")
        self.buffer += data
        return bool(data)

    def _need_more(self) -> None:
        if not self.more():
            raise BadReply("the connection was closed before the reply was whole")

    def until(self, end: bytes) -> bytes:
        while end not in self.buffer:
            if len(self.buffer) > LARGEST_HEAD:
                raise BadReply("the reply's headers are larger than 64 KiB")
            self._need_more()
        part, _, self.buffer = self.buffer.partition(end)
        return part

    def exactly(self, size: int) -> bytes:
        while len(self.buffer) < size:
            self._need_more()
        part, self.buffer = self.buffer[:size], self.buffer[size:]
        return part

    def reply(self) -> tuple[int, bytes, bool]:
        """The status, the body, and whether the connection may be used again."""
        status = 100
        while status < 200:
            first, *lines = self.until(b"\r\n\r\n").lower().split(b"\r\n")
            match = re.match(rb"http/1\.([01]) ([1-5]\d\d)\b", first)
            if not match:
                raise BadReply("the reply is not HTTP/1")
            status = int(match[2])
        headers = {name: value.strip() for name, _, value in (x.partition(b":") for x in lines)}
        connection = headers.get(b"connection", b"")
        reusable = b"close" not in connection and (b"keep-alive" in connection or first[7] == 49)
        if status in (204, 304):
            return status, b"", reusable
        if b"chunked" in headers.get(b"transfer-encoding", b""):
            return status, self._chunks(), reusable
        if b"content-length" in headers:
            if not re.fullmatch(rb"\d{1,15}", headers[b"content-length"]):
                raise BadReply("the reply's Content-Length is not a number")
            return status, self.exactly(int(headers[b"content-length"])), reusable
        while self.more():
            pass
        return status, self.exactly(len(self.buffer)), False

    def _chunks(self) -> bytes:
        parts = []
        while True:
            size = re.fullmatch(rb"([0-9a-fA-F]{1,8})\s*(;.*)?", self.until(b"\r\n"))
            if not size:
                raise BadReply("a chunk's size is not a number")
            if not int(size[1], 16):
                break
            parts.append(self.exactly(int(size[1], 16)))
            self.until(b"\r\n")
        while self.until(b"\r\n"):
            pass
        return b"".join(parts)


def _readable(connection: socket.socket, wait_ms: int) -> bool:
    poller = select.poll()
    poller.register(connection, select.POLLIN)
    return bool(poller.poll(wait_ms))


class Client:
    """One connection at a time, and never a second try: a request may have been seen."""

    def __init__(self, connect: Callable[[], socket.socket], port: int, canary: str) -> None:
        self._connect = connect
        self._head = f"Host: 127.0.0.1:{port}\r\nX-Sealrun-Canary: {canary}\r\n"
        self._connection: socket.socket | None = None
        self._idle_since_ns = 0
        self._closes_unannounced = False
        self._watched = False
        self.connections = 0
        self.requests = 0

    def request(self, method: str, route: str, body: bytes, timeout_s: float) -> Exchange:
        head = f"{method} {route} HTTP/1.1\r\n{self._head}"
        if method == "POST":
            head += f"Content-Type: application/json\r\nContent-Length: {len(body)}\r\n"
        message = head.encode() + b"\r\n" + body
        try:
            connection = self._fresh_connection()
        except OSError:
            return Exchange(None, b"", None, "no connection")
        self.requests += 1
        connection.settimeout(timeout_s)
        reader = _Reader(connection, time.monotonic_ns() + int(timeout_s * 1e9))
        started = time.monotonic_ns()
        try:
            try:  # noqa: SIM105 - suppress() would add to the span
                connection.sendall(message)
            except ConnectionError:
                pass  # A server may refuse a long request, and hang up, before reading all of it.
            status, reply, reusable = reader.reply()
        except (OSError, BadReply) as error:
            span = time.monotonic_ns() - started
            self.close()
            cause = "timeout" if isinstance(error, TimeoutError) else "the connection was reset"
            return Exchange(None, b"", span, str(error) if isinstance(error, BadReply) else cause)
        self._after_reply(connection, reusable and not reader.buffer and status == 200)
        return Exchange(status, reply, reader.last_byte_ns - started)

    def _fresh_connection(self) -> socket.socket:
        if self._connection and time.monotonic_ns() - self._idle_since_ns > _LONGEST_IDLE_NS:
            self.close()
        if self._connection and _readable(self._connection, 0):
            self._closes_unannounced = True
            self.close()
        if self._connection is None:
            self._connection = self._connect()
            self._connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self.connections += 1
        return self._connection

    def _after_reply(self, connection: socket.socket, reusable: bool) -> None:
        if reusable and not self._watched:
            # Some servers hang up after each reply without saying so. The next request would race
            # with that, so find out once, on the first synthetic one.
            self._watched = True
            self._closes_unannounced = _readable(connection, _WATCH_FOR_CLOSE_MS)
        if not reusable or self._closes_unannounced:
            self.close()
        self._idle_since_ns = time.monotonic_ns()

    def close(self) -> None:
        """Also ends a request that another thread is waiting on."""
        connection, self._connection = self._connection, None
        if connection:
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
            connection.close()
