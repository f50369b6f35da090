"""Printing. Whatever came from a user, a model or a provider stays plain text."""

import errno
import json
import logging
import sys
import time
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NoReturn

import typer

from sealrun import Result
from sealrun.cli.options import BEFORE_COMMAND
from sealrun.manifests.errors import BadInput, SealrunError
from sealrun.manifests.progress import (
    Advanced,
    Counted,
    Event,
    Listener,
    RowChanged,
    StageStarted,
    WaitingFor,
    Warned,
    current_listener,
    listening,
    warn,
)

if TYPE_CHECKING:
    from sealrun.manifests.workspace import Workspace

_LINE_EVERY_S = 10
_COUNT_EVERY_S = 3
_OF_THE_DISK = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EIO)


def plain(text: object) -> str:
    """Control characters are spelled out, so that nothing can steer the terminal."""
    return "".join(
        ascii(c)[1:-1] if unicodedata.category(c) in ("Cc", "Cf", "Cs") and c not in "\n\t" else c
        for c in str(text)
    )


def table(rows: Sequence[Sequence[object]]) -> str:
    cells = [["-" if c is None else " ".join(plain(c).split()) for c in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


def shown_path(path: Path) -> str:
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)


def _write(text: str, *, to_stderr: bool) -> None:
    # A closed terminal must not break off a teardown.
    with suppress(OSError, ValueError):
        print(text, file=sys.stderr if to_stderr else sys.stdout, flush=True)


def amount(done: int, total: int, unit: str) -> str:
    if unit != "bytes":
        return f"{done:,} of {total:,} {unit}"
    return f"{done / 1e6:,.1f} of {total / 1e6:,.1f} MB" if done < total else ""


class Lines:
    """A listener that prints plain lines, as for a log file."""

    def __init__(self) -> None:
        self._started = self._last_line = self._last_counted = self._last_count = time.monotonic()
        self._count = self._awaited = ""

    def __call__(self, event: Event) -> None:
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


class Session:
    """What one command prints, and the workspace that it works in."""

    def __init__(self, workspace: Path | None, as_json: bool, verbose: bool) -> None:
        self.given_workspace = workspace or BEFORE_COMMAND.get("workspace")
        self.as_json = as_json or BEFORE_COMMAND.get("json", False)
        self.verbose = verbose or BEFORE_COMMAND.get("verbose", False)

    def workspace(self) -> "Workspace":
        from sealrun.manifests.workspace import Workspace

        workspace = Workspace.find(self.given_workspace)
        _ = workspace.settings  # A broken sealrun.toml is reported before anything else.
        return workspace

    @contextmanager
    def progress(self, display: Literal["bars", "table"] = "bars") -> Iterator[Listener]:
        """On a terminal, a live display takes the place of the lines."""
        if self.verbose or not sys.stderr.isatty():
            yield current_listener()
            return
        from sealrun.cli import displays

        shown = displays.StageBars() if display == "bars" else displays.CampaignTable()
        with shown, listening(shown):
            yield shown

    def root(self) -> Path:
        return self.workspace().root

    def note(self, text: str) -> None:
        _write(plain(text), to_stderr=True)

    def finish(self, data: object, text: str, status: int = 0) -> NoReturn:
        if self.as_json:
            _write(json.dumps(data, indent=2), to_stderr=False)
        if text and (status or not self.as_json):
            _write(plain(text), to_stderr=self.as_json)
        raise typer.Exit(status)

    def show(self, result: Result, text: str) -> NoReturn:
        self.finish(result.data, text, result.exit_status)

    def fail(self, error: SealrunError) -> NoReturn:
        self.note(f"Error: {error}\n{error.mend}".strip())
        details = {"place": error.place, "cause": error.cause, "mend": error.mend}
        self.finish({"error": details}, "", error.exit_status)


class _Interrupted(SealrunError):
    exit_status = 130


@contextmanager
def session(workspace: Path | None, as_json: bool, verbose: bool) -> Iterator[Session]:
    """Turns every expected failure into a message and an exit status."""
    current, handler = Session(workspace, as_json, verbose), logging.StreamHandler()
    logger = logging.getLogger("sealrun")
    if current.verbose:
        logger.addHandler(handler)
        logger.setLevel(logging.INFO)
    try:
        from sealrun.teardown.overdue import announced_once

        with listening(Lines()), announced_once(current.given_workspace, warn):
            yield current
    except SealrunError as error:
        current.fail(error)
    except KeyboardInterrupt:
        current.fail(_Interrupted("interrupted"))
    except OSError as error:
        # A path is the user's to mend, and a disk that fails is the machine's fault.
        kind = BadInput if error.filename and error.errno not in _OF_THE_DISK else SealrunError
        hint = "Check the path, its permissions and the free space."
        current.fail(kind(error.strerror or str(error), place=error.filename or "", hint=hint))
    finally:
        logger.removeHandler(handler)
