"""Ctrl-C and SIGTERM stop the work once, and never the teardown."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Self

from sealrun.manifests.progress import Listener, Warned
from sealrun.runners.stopping import stopped_by


class Interrupts:
    def __init__(self, on_progress: Listener, stop: threading.Event | None = None) -> None:
        self._on_progress, self._stop = on_progress, stop
        self._open = self._pending = False
        self._handlers: dict[int, signal._HANDLER] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
                # Under nohup a closed terminal is meant to change nothing.
                if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:
                    self._handlers[number] = signal.signal(number, self._handle)
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._handlers.items():
            signal.signal(number, handler)

    def _handle(self, number: int, frame: FrameType | None) -> None:
        was_open, self._open, self._pending = self._open, False, True
        if was_open:
            raise KeyboardInterrupt
        # From a thread, because the signal may have come in the middle of a write.
        message = "Finishing the teardown first. If you must kill sealrun, run `sealrun reap` next."
        threading.Thread(target=self._on_progress, args=(Warned(message),), daemon=True).start()

    @contextmanager
    def allowed(self, stop: threading.Event | None = None) -> Iterator[None]:
        if self._pending:
            raise KeyboardInterrupt
        try:
            self._open = True
            with stopped_by(self._stop, stop):
                yield
        finally:
            self._open = False
