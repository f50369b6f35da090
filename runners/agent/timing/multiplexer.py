"""Many timed requests at once, on one thread. Each is timed as client.py times one.

A thread for each would spend the core on handing Python's lock around.
"""

from __future__ import annotations

import queue
import select
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import takewhile
from typing import Generic, TypeVar

from sealrun.runners.agent.timing.arrival import ask_for_stamps, receive
from sealrun.runners.agent.timing.client import (
    EARLY,
    NO_CONNECTION,
    RESET,
    TIMEOUT,
    Client,
    Exchange,
    has_spoken,
)
from sealrun.runners.agent.timing.replies import BadReply, Flow, ReplyParser, acknowledge

_LOOK_EVERY_NS = 50_000_000

Key = TypeVar("Key")


@dataclass(eq=False)
class _Request(Generic[Key]):
    key: Key
    unsent: memoryview
    reply: ReplyParser
    begun_ns: int
    deadline_ns: int
    connection: socket.socket | None = None
    started_ns: int = 0
    held_ns: int = 0
    spoke_first: bool = False
    # Whether the server has sent anything on its connection, now or for an earlier request.
    was_heard: bool = False


class Multiplexer(Generic[Key]):
    def __init__(
        self, client: Client, route: str, timeout_s: float, queued_until: Callable[[Key, int], int]
    ) -> None:
        """`queued_until` gives a later deadline for a request that is overdue at that moment."""
        self._client, self._route, self._queued_until = client, route, queued_until
        self._timeout_s, self._timeout_ns = timeout_s, int(timeout_s * 1e9)
        self._landing = memoryview(bytearray(2**16))
        self._poller = select.epoll()
        self._woken, self._waker = socket.socketpair()
        self._waker.setblocking(False)
        self._poller.register(self._woken, select.EPOLLIN)
        # The oldest first.
        self._open: dict[_Request[Key], None] = {}
        self._by_descriptor: dict[int, _Request[Key]] = {}
        # That of the reply which has just ended. It is used at once, or closed.
        self._free: socket.socket | None = None
        self._look_at_ns = self._full_at_ns = 0
        self._to_connect: queue.SimpleQueue[_Request[Key] | None] = queue.SimpleQueue()
        self._connected: queue.SimpleQueue[tuple[_Request[Key], socket.socket | None]]
        self._connected = queue.SimpleQueue()
        self._connector = threading.Thread(target=self._connect, daemon=True)
        self._connector.start()

    def wake(self) -> None:
        """From any thread."""
        with suppress(OSError):
            self._waker.send(b"!")

    def send(self, key: Key, body: bytes, most_tokens: int, *, may_reuse: bool) -> None:
        message, now_ns = self._client.message("POST", self._route, body), time.monotonic_ns()
        reply = ReplyParser(Flow(self._timeout_s, most_tokens), packs=True)
        request = _Request(key, memoryview(message), reply, now_ns, now_ns + self._timeout_ns)
        self._open[request] = None
        if may_reuse and self._free:
            connection, self._free, request.was_heard = self._free, None, True
            self._start(request, connection)
        else:
            self._to_connect.put(request)

    def _connect(self) -> None:
        """In turn, so that a server with a short queue gets the requests in their order."""
        while request := self._to_connect.get():
            connection = None
            while request in self._open:
                try:
                    connection = self._client.connect()
                except TimeoutError:
                    self._full_at_ns = time.monotonic_ns()
                    continue
                except OSError:
                    pass
                break
            self._connected.put((request, connection))
            self.wake()

    def _start(self, request: _Request[Key], connection: socket.socket) -> None:
        request.connection, self._by_descriptor[connection.fileno()] = connection, request
        self._client.counts["requests"] += 1
        request.started_ns = time.monotonic_ns()
        request.deadline_ns = request.started_ns + self._timeout_ns
        if self._write(request, connection):
            self._poller.modify(connection, select.EPOLLIN | select.EPOLLOUT)

    def _write(self, request: _Request[Key], connection: socket.socket) -> bool:
        """Says whether more is to be sent. A server that refuses a long one may hang up."""
        try:
            request.unsent = request.unsent[connection.send(request.unsent) :]
        except BlockingIOError:
            pass
        except OSError:
            return False
        return bool(request.unsent)

    def exchanges(self) -> Iterator[tuple[Key, Exchange]]:
        """Waits a moment at most. A request that is sent after one of these gets its connection."""
        for descriptor, events in self._poller.poll(_LOOK_EVERY_NS / 1e9):
            if descriptor == self._woken.fileno():
                yield from self._take_connections()
            elif (request := self._by_descriptor.get(descriptor)) and (
                exchange := self._serve(request, events)
            ):
                yield request.key, exchange
                if self._free:
                    self._free.close()
                    self._free = None
        if (now_ns := time.monotonic_ns()) > self._look_at_ns:
            self._look_at_ns = now_ns + _LOOK_EVERY_NS
            for request in [one for one in self._open if one.deadline_ns < now_ns]:
                request.deadline_ns = request.reply.later_deadline_ns()
                if request.deadline_ns < now_ns:
                    request.deadline_ns = self._queued_until(request.key, now_ns)
                if request.deadline_ns < now_ns:
                    yield request.key, self._failed(request, TIMEOUT)

    def _take_connections(self) -> Iterator[tuple[Key, Exchange]]:
        self._woken.recv(2**16)
        while not self._connected.empty():
            request, connection = self._connected.get()
            if request not in self._open:
                if connection:
                    connection.close()
            elif connection is None:
                yield request.key, self._failed(request, NO_CONNECTION)._replace(span_ns=None)
            else:
                connection.setblocking(False)
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                ask_for_stamps(connection)
                self._poller.register(connection, select.EPOLLIN)
                self._client.counts["connections"] += 1
                request.spoke_first = has_spoken(connection)
                self._start(request, connection)
                if self._full_at_ns > request.begun_ns:
                    request.held_ns = request.started_ns - request.begun_ns

    def _serve(self, request: _Request[Key], events: int) -> Exchange | None:
        connection, reply = request.connection, request.reply
        assert connection
        if events & select.EPOLLOUT and not self._write(request, connection):
            self._poller.modify(connection, select.EPOLLIN)
        try:
            after_ns = reply.last_byte_ns or request.started_ns
            count, arrived_ns = receive(connection, self._landing, after_ns)
            request.was_heard = True
            if reply.feed(self._landing[:count], arrived_ns):
                return self._whole(request, connection)
            acknowledge(connection)
        except BlockingIOError:
            pass
        except (OSError, ValueError, BadReply) as error:
            return self._failed(request, str(error) if isinstance(error, BadReply) else RESET)
        return None

    def _whole(self, request: _Request[Key], connection: socket.socket) -> Exchange:
        client, reply, started_ns = self._client, request.reply, request.started_ns
        if reply.has_surplus:
            client.counts["unasked_replies"] += 1
            client.keeps_alive = False
        is_answer = reply.status == 200
        if request.spoke_first or (is_answer and (request.unsent or client.unread(connection))):
            client.counts["early_replies"] += 1
            client.keeps_alive = False
            raise BadReply(EARLY)
        # A server with few threads turns to no new connection while its old ones stay open.
        older = takewhile(lambda other: other is not request, self._open)
        keeps = is_answer and reply.is_reusable and client.keeps_alive
        if keeps and all(other.was_heard for other in older):
            self._free = connection
        self._end(request)
        return Exchange(
            reply.status,
            reply.body,
            reply.last_byte_ns - started_ns,
            held_ns=request.held_ns,
            arrivals=tuple((there, ns - started_ns) for there, ns in reply.arrivals),
            sent_ns=started_ns - request.held_ns,
            unpacked_size=reply.unpacked_size,
        )

    def _failed(self, request: _Request[Key], why: str) -> Exchange:
        self._end(request)
        span_ns = time.monotonic_ns() - request.begun_ns
        return Exchange(None, b"", span_ns, why, sent_ns=request.begun_ns)

    def _end(self, request: _Request[Key]) -> None:
        del self._open[request]
        if connection := request.connection:
            del self._by_descriptor[connection.fileno()]
            if connection is not self._free:
                connection.close()

    def close(self) -> None:
        for request in list(self._open):
            self._end(request)
        self._to_connect.put(None)
        self._connector.join()
        while not self._connected.empty():
            if connection := self._connected.get()[1]:
                connection.close()
        for part in (self._poller, self._woken, self._waker):
            part.close()
