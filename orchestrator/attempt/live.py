"""What lets another terminal see a running attempt, and stop it: two files, and no signal."""

import threading
from contextlib import suppress

from pydantic import ValidationError

from sealrun.manifests.evidence.attempts import AttemptFolder
from sealrun.manifests.evidence.receipt import RunConfig
from sealrun.manifests.fields import StoredModel
from sealrun.runners.progress import Progress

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


class Doing(StoredModel):
    stage: str
    waiting_for: str = ""
    done: int | None = None
    total: int | None = None
    unit: str | None = None


def doing_of(folder: AttemptFolder) -> Doing | None:
    with suppress(OSError, ValidationError):
        return Doing.model_validate_json((folder.live / _STATUS_FILE).read_bytes())
    return None


def ask_to_stop(folder: AttemptFolder) -> None:
    (folder.live / _STOP_FILE).touch()


class Live(Progress):
    """Passes all on to `shown`."""

    def __init__(self, folder: AttemptFolder, shown: Progress) -> None:
        self._folder, self._shown = folder.live, shown
        self._doing = Doing(stage="plan")
        self.stop, self._ended = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._watch, daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._ended.set()
        self._thread.join()

    def _watch(self) -> None:
        written = None
        while not self._ended.is_set():
            doing = self._doing
            with suppress(OSError):
                if (self._folder / _STOP_FILE).exists():
                    self.stop.set()
                if doing is not written:
                    # Without a sync: it is no evidence, and the disk is to stay quiet.
                    (draft := self._folder / "status.new").write_text(doing.model_dump_json())
                    draft.replace(self._folder / _STATUS_FILE)
                    written = doing
            self._shown.waiting_for(doing.waiting_for)
            self._ended.wait(_TICK_S)

    def opened(self, config: RunConfig) -> None:
        self._shown.opened(config)

    def stage(self, name: str) -> None:
        self._doing = Doing(stage=name, waiting_for=_AWAITED.get(name, ""))
        self._shown.stage(name)

    def advance(self, done: int, total: int, unit: str) -> None:
        self._doing = self._doing.replace(done=done, total=total, unit=unit)
        self._shown.advance(done, total, unit)

    def waiting_for(self, what: str) -> None:
        self._doing = self._doing.replace(waiting_for=what)

    def warn(self, message: str) -> None:
        self._shown.warn(message)
