"""The agent's control socket. A call runs at most once, however often it is sent."""

from __future__ import annotations

import os
import queue
import socket
import threading
import time
from contextlib import suppress

from sealrun.runners.agent.common import AgentError, Json
from sealrun.runners.agent.linux import KillTimer
from sealrun.runners.agent.serving.service import AgentService
from sealrun.runners.agent.wire import frames

HEARTBEAT_S = 1.0
_LAST_WORD_S = 5


class AgentServer:
    def __init__(self, service: AgentService, listener: socket.socket) -> None:
        self._service, self._listener = service, listener
        self._instance = os.urandom(8).hex()
        self._lock = threading.Lock()
        # By call id: the reply, or None while the call runs. The controller says when to forget.
        self._replies: dict[str, bytes | None] = {}
        self._controller: str | None = None
        self._outbox: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        self._hung_up = threading.Event()

    def run(self) -> None:
        """Serve until told to wipe, or until the lease ends; then wipe unasked."""
        service = self._service
        service.kill_timer = KillTimer()
        service.lease(service.deadline - time.monotonic())
        threading.Thread(target=self._accept, daemon=True).start()
        while not service.finished.is_set():
            if time.monotonic() > service.deadline:
                service.wipe()
                return
            with suppress(queue.Empty):
                job, done = service.sandboxes.main_thread_jobs.get(timeout=0.1)
                try:
                    done.set_result(job())
                except Exception as error:
                    done.set_exception(error)
        self._hung_up.wait(_LAST_WORD_S)

    def _accept(self) -> None:
        while True:
            connection = self._listener.accept()[0]
            threading.Thread(target=self._read, args=(connection,), daemon=True).start()

    def _read(self, connection: socket.socket) -> None:
        outbox: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        threading.Thread(target=self._write, args=(connection, outbox), daemon=True).start()
        with suppress(OSError, KeyError):
            controller = frames.receive(connection)[0]["controller"]
            with self._lock:
                # Only the newest connection counts, so a stale one can replay nothing.
                self._outbox.put(None)
                self._outbox = outbox
                if controller != self._controller:
                    self._controller, self._replies = controller, {}
                self._hung_up.clear()
                outbox.put(frames.encode({"instance": self._instance}))
            while self._take(outbox, *frames.receive(connection)):
                pass
        outbox.put(None)
        if outbox is self._outbox:
            self._hung_up.set()

    def _write(self, connection: socket.socket, outbox: queue.SimpleQueue[bytes | None]) -> None:
        with connection, suppress(OSError):
            while True:
                try:
                    frame = outbox.get(timeout=HEARTBEAT_S)
                except queue.Empty:
                    frame = frames.encode({})
                if frame is None:
                    connection.shutdown(socket.SHUT_RDWR)
                    return
                connection.sendall(frame)

    def _take(self, outbox: queue.SimpleQueue[bytes | None], call: Json, blob: bytes) -> bool:
        with self._lock:
            if outbox is not self._outbox:
                return False
            for finished in call["forget"]:
                self._replies.pop(finished, None)
            if call["id"] not in self._replies:
                self._replies[call["id"]] = None
                threading.Thread(target=self._answer, args=(call, blob), daemon=True).start()
            elif reply := self._replies[call["id"]]:
                outbox.put(reply)
        return True

    def _answer(self, call: Json, blob: bytes) -> None:
        try:
            method = self._service.calls[call["method"]]
            result = method(**call["arguments"], **({"blob": blob} if blob else {}))
            result, data = _with_blob(result)
            reply = frames.encode({"id": call["id"], "result": result}, data)
        except Exception as error:
            reply = frames.encode({"id": call["id"], "error": _redact_error(call["method"], error)})
        with self._lock:
            if call["id"] in self._replies:
                self._replies[call["id"]] = reply
                self._outbox.put(reply)


def _with_blob(result: object) -> tuple[object, bytes]:
    """A call returns JSON, bytes, or a pair of both. Bytes travel outside the JSON."""
    if isinstance(result, bytes):
        return None, result
    return (result[0], result[1]) if isinstance(result, tuple) else (result, b"")


def _redact_error(method: str, error: Exception) -> str:
    """An unforeseen error could quote an item or a name that the system chose."""
    if isinstance(error, AgentError):
        return str(error)
    cause = (
        error.strerror if isinstance(error, OSError) and error.strerror else type(error).__name__
    )
    return f"the agent failed in {method}: {cause}"
