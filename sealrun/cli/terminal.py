"""Printing progress, results and errors."""

import json
import logging
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from sealrun._api.result import Result, explains_os_errors
from sealrun.manifests.errors import SealrunError
from sealrun.manifests.io.terminal_text import amount, plain
from sealrun.manifests.progress import (
    Advanced,
    Counted,
    ProgressEvent,
    RowChanged,
    StageStarted,
    WaitingFor,
    Warned,
    listening,
)

_LINE_EVERY_S = 10
_COUNT_EVERY_S = 3


def _write(text: str, *, to_stderr: bool) -> None:
    # A closed terminal must not break off a teardown.
    with suppress(OSError, ValueError):
        print(text, file=sys.stderr if to_stderr else sys.stdout, flush=True)


class Lines:
    """A listener that prints plain lines, as for a log file."""

    def __init__(self) -> None:
        self._started = self._last_line = self._last_counted = self._last_count = time.monotonic()
        self._count = self._awaited = ""

    def __call__(self, event: ProgressEvent) -> None:
        match event:
            case StageStarted(name):
                self._count = self._awaited = ""
                self._line(name)
            case Advanced(done, total, unit):
                self._count = amount(done, total, unit)
                self._remind()
            case WaitingFor(what):
                self._awaited = what and f"waiting for {what}"
                self._remind()
            case RowChanged(row, attempt, stage, advanced=None) if stage != "waiting":
                self._line(f"{row}{f' {attempt}' if attempt else ''}: {stage}, USD {event.usd:.2f}")
            case Counted():
                self._show_count(event)
            case Warned(message):
                _write(f"Warning: {plain(message)}", to_stderr=True)

    def _line(self, text: str) -> None:
        self._last_line = time.monotonic()
        _write(f"[{self._last_line - self._started:6.1f} s] {plain(text)}", to_stderr=True)

    def _remind(self) -> None:
        text = "; ".join(filter(None, [self._count, self._awaited]))
        if text and time.monotonic() - self._last_line > _LINE_EVERY_S:
            self._line(f"  {text}")

    def _show_count(self, event: Counted) -> None:
        """Brief work gets no line, and a loop that starts after a pause starts the wait anew."""
        before, now = self._last_counted, time.monotonic()
        self._last_counted = now
        if now - before > _LINE_EVERY_S:
            self._last_count = now
        if now - self._last_count >= _COUNT_EVERY_S:
            self._last_count = now
            of_total = f" of {event.total:,}" if event.total else ""
            _write(f"  {event.what}: {event.done:,}{of_total}", to_stderr=True)


@dataclass
class Invocation:
    """The options that every command takes, and its printing."""

    workspace: Path | None
    as_json: bool
    verbose: bool
    as_csv: bool = False

    @contextmanager
    def progress(self, display: Literal["bars", "table"] = "bars") -> Iterator[None]:
        """On a terminal, a live display takes the place of the lines."""
        if self.verbose or not sys.stderr.isatty():
            yield
            return
        from sealrun.cli import displays

        shown = displays.StageBars() if display == "bars" else displays.CampaignTable()
        with shown, listening(shown):
            yield

    def note(self, text: str) -> None:
        if text:
            _write(plain(text), to_stderr=True)

    def run(self, command: Callable[[], Result]) -> int:
        """Prints the result, or an expected failure, and gives the exit status."""
        logger, handler = logging.getLogger("sealrun"), logging.StreamHandler()
        if self.verbose:
            logger.addHandler(handler)
            logger.setLevel(logging.INFO)
        try:
            with listening(Lines()), explains_os_errors():
                return self._show(command())
        except SealrunError as error:
            return self._fail(error)
        except KeyboardInterrupt:
            return self._fail(_Interrupted("interrupted"))
        finally:
            logger.removeHandler(handler)

    def _show(self, result: Result) -> int:
        if self.as_json:
            _write(json.dumps(result.data, indent=2), to_stderr=False)
            self.note(result.text() if result.exit_status else "")
            return result.exit_status
        text, note = result.csv() if self.as_csv else (result.text(), "")
        self.note(note)
        if text:
            _write(plain(text), to_stderr=False)
        return result.exit_status

    def _fail(self, error: SealrunError) -> int:
        self.note(f"Error: {error}\n{error.mend}".strip())
        if self.as_json:
            details = {"place": error.place, "cause": error.cause, "mend": error.mend}
            _write(json.dumps({"error": details}, indent=2), to_stderr=False)
        return error.exit_status


class _Interrupted(SealrunError):
    exit_status = 130
