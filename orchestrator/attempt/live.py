"""Seeing a running attempt, and stopping it: by two files from another terminal, or by a signal."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from types import FrameType
from typing import Self

from pydantic import ValidationError

from sealrun.manifests.evidence import steps
from sealrun.manifests.evidence.attempts import AttemptFolder
from sealrun.manifests.evidence.stages import BY_NAME
from sealrun.manifests.fields import StoredModel
from sealrun.manifests.progress import (
    Advanced,
    Listener,
    ProgressEvent,
    StageStarted,
    WaitingFor,
    Warned,
)
from sealrun.runners.stopping import stopped_by

_STATUS_FILE, _STOP_FILE = "status.json", "stop"
_TICK_S = 0.25


class LiveStatus(StoredModel):
    stage: str
    waiting_for: str = ""
    done: int | None = None
    total: int | None = None
    unit: str | None = None


def live_status(folder: AttemptFolder) -> LiveStatus | None:
    with suppress(OSError, ValidationError):
        return LiveStatus.model_validate_json((folder.live / _STATUS_FILE).read_bytes())
    return None


def ask_to_stop(folder: AttemptFolder) -> None:
    (folder.live / _STOP_FILE).touch()


class Live:
    """A listener that keeps the status file, and passes the events on."""

    def __init__(self, folder: AttemptFolder, on_progress: Listener) -> None:
        self._folder, self._on_progress = folder.live, on_progress
        self._status = LiveStatus(stage="plan")
        self.stop, self._ended = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._watch, daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._ended.set()
        self._thread.join()

    def _watch(self) -> None:
        written = None
        while not self._ended.is_set():
            status = self._status
            with suppress(OSError):
                if (self._folder / _STOP_FILE).exists():
                    self.stop.set()
                if status is not written:
                    # Without a sync: it is no evidence, and the disk is to stay quiet.
                    (draft := self._folder / "status.new").write_text(status.model_dump_json())
                    draft.replace(self._folder / _STATUS_FILE)
                    written = status
            self._on_progress(WaitingFor(status.waiting_for))
            self._ended.wait(_TICK_S)

    def __call__(self, event: ProgressEvent) -> None:
        match event:
            case StageStarted(name):
                awaited = BY_NAME[name].waiting_for if name in BY_NAME else ""
                self._status = LiveStatus(stage=name, waiting_for=awaited)
                if name == steps.RECEIPT.name:  # Closing the attempt removes the two files.
                    self.close()
            case Advanced(done, total, unit):
                self._status = self._status.replace(done=done, total=total, unit=unit)
            case WaitingFor(what):
                self._status = self._status.replace(waiting_for=what)
                return  # The next tick passes it on.
        self._on_progress(event)


class Interrupts:
    """Ctrl-C and SIGTERM stop the work once, and never the teardown."""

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
