"""Calling the agent, over a link that may drop at any moment."""

import inspect
import itertools
import secrets
import socket
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import suppress
from typing import Any, Concatenate, get_origin

from sealrun.manifests.errors import LeaseEnded, NodeFailed
from sealrun.manifests.logs import log
from sealrun.runners import stopping
from sealrun.runners.agent.common import Json
from sealrun.runners.agent.wire import frames
from sealrun.runners.transports.base import (
    Arguments,
    NodeUnreachable,
    Returned,
    Transport,
    read_reply,
    return_type,
)

# The agent speaks at least once a second.
SILENCE_S = 15


class _AgentConnection:
    def __init__(
        self, stream: socket.socket, controller: str, deliver: Callable[[Json, bytes], None]
    ) -> None:
        self._stream, self._sending = stream, threading.Lock()
        self.broken = False
        stream.settimeout(SILENCE_S)
        stream.sendall(frames.encode({"controller": controller}))
        self.instance = frames.receive(stream)[0]["instance"]
        threading.Thread(target=self._read, args=(deliver,), daemon=True).start()

    def _read(self, deliver: Callable[[Json, bytes], None]) -> None:
        with suppress(OSError):
            while True:
                deliver(*frames.receive(self._stream))
        self.close()

    def send(self, frame: bytes) -> None:
        try:
            with self._sending:
                # In pieces, because the timeout covers a whole sendall, and a link may be slow.
                for start in range(0, len(frame), 2**16):
                    self._stream.sendall(frame[start : start + 2**16])
        except OSError:
            self.close()

    def close(self) -> None:
        self.broken = True
        with suppress(OSError):
            self._stream.shutdown(socket.SHUT_RDWR)
        self._stream.close()


class AgentClient:
    """Safe to use from several threads. After a reconnection, open calls are sent again."""

    def __init__(self, transport: Transport, path: str, reconnect_s: float, seconds: float) -> None:
        self._transport, self._path, self._reconnect_s = transport, path, reconnect_s
        self._deadline = time.monotonic() + seconds
        self._name = secrets.token_hex(8)
        self._numbers = itertools.count()
        self._waiting: dict[str, Future[tuple[Json, bytes]]] = {}
        self._finished: list[str] = []
        self._lock = threading.Lock()
        self._connection: _AgentConnection | None = None
        self._closed = False

    @property
    def seconds_left(self) -> float:
        return self._deadline - time.monotonic()

    def check_deadline(self) -> None:
        stopping.check()
        if self.seconds_left <= 0:
            raise LeaseEnded("the lease ran out", hint="Raise `lease` under [limits] in the row.")

    def call(
        self,
        method: Callable[Concatenate[Any, Arguments], Returned],
        *args: Arguments.args,
        **kwargs: Arguments.kwargs,
    ) -> Returned:
        """Runs one of the agent's methods on the node, as in `call(AgentService.lease, 60)`."""
        _, *arguments = inspect.signature(method).bind(None, *args, **kwargs).arguments.items()
        named = dict(arguments)
        result, blob = self.exchange(method.__name__, named.pop("blob", b""), **named)
        returns = return_type(method)
        if returns is bytes:
            result = blob
        elif get_origin(returns) is tuple:
            result = result, blob
        return read_reply(method, result)

    def exchange(self, method: str, blob: bytes, /, **arguments: object) -> tuple[object, bytes]:
        identifier = str(next(self._numbers))
        answer = self._waiting[identifier] = Future()
        sent_on = None
        try:
            while not answer.done():
                self.check_deadline()
                connection = self._connected()
                if connection is not sent_on:
                    with self._lock:
                        forget, self._finished = self._finished, []
                    call = {"id": identifier, "method": method, "arguments": arguments}
                    connection.send(frames.encode(call | {"forget": forget}, blob))
                    sent_on = connection
                wait([answer], 0.2)
        finally:
            del self._waiting[identifier]
        with self._lock:
            self._finished.append(identifier)
        reply, data = answer.result()
        if "error" in reply:
            raise NodeFailed(str(reply["error"]))
        return reply["result"], data

    def _deliver(self, reply: Json, blob: bytes) -> None:
        answer = self._waiting.get(reply.get("id", ""))
        if answer and not answer.done():
            answer.set_result((reply, blob))

    def _connected(self) -> _AgentConnection:
        with self._lock:
            if self._closed:
                raise NodeFailed("the attempt is ending")
            old = self._connection
            if old and not old.broken:
                return old
            if old:
                log.warning("link-lost")
                self._transport.close()
            new = self._open()
            if old and new.instance != old.instance:
                new.close()
                raise NodeFailed("the agent on the node was restarted, and has lost the run")
            self._connection = new
            return new

    def _open(self) -> _AgentConnection:
        give_up = time.monotonic() + self._reconnect_s
        while True:
            try:
                return _AgentConnection(self._transport.open(self._path), self._name, self._deliver)
            except (NodeUnreachable, OSError) as error:
                if time.monotonic() > give_up or self._closed:
                    raise NodeFailed(f"the node no longer answers ({error})") from error
            self.check_deadline()
            time.sleep(0.5)

    def close(self) -> None:
        self._closed = True
        if self._connection:
            self._connection.close()
