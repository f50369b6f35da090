"""What lets another terminal see a running attempt, and stop it: two files, and no signal."""

import threading
from contextlib import suppress

from pydantic import ValidationError

from sealrun.manifests.evidence.attempts import AttemptFolder
from sealrun.manifests.fields import StoredModel
from sealrun.manifests.progress import Advanced, Listener, ProgressEvent, StageStarted, WaitingFor

_STATUS_FILE, _STOP_FILE = "status.json", "stop"
_TICK_S = 0.25
_AWAITED = {
    "rent": "the node to answer",
    "stage": "the image and the files to arrive",
    "inventory": "the files' hashes",
    "launch": "the system to start",
    "isolation": "the sandbox's probes",
    "smoke": "answers to the smoke requests",
    "probe": "answers to the probe",
    "time-gate": "answers to the timed requests",
    "hold": "the last checks",
    "stream": "answers to the items",
    "determinism": "answers to the repeated items",
    "shred": "the search for traces, and the wipe",
    "release": "the node to be gone",
}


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
                self._status = LiveStatus(stage=name, waiting_for=_AWAITED.get(name, ""))
            case Advanced(done, total, unit):
                self._status = self._status.replace(done=done, total=total, unit=unit)
            case WaitingFor(what):
                self._status = self._status.replace(waiting_for=what)
                return  # The next tick passes it on.
        self._on_progress(event)
