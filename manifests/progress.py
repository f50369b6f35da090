"""The events by which long work says how it is going. A listener is a function that takes one.

An attempt hands its listener down as `on_progress`. Code far below that, such as a loop behind a
cached property, finds it by context. A new thread starts with the default, which only warns.
"""

import threading
import time
import warnings
from collections.abc import Callable, Iterable, Iterator, Sized
from contextlib import contextmanager
from contextvars import ContextVar
from decimal import Decimal
from typing import NamedTuple, TypeVar

Value = TypeVar("Value")

_COUNT_EVERY_S = 0.25


class AttemptOpened(NamedTuple):
    """It has its number, and its worst case is booked."""

    attempt: int
    usd_per_hour: Decimal | None


class StageStarted(NamedTuple):
    name: str


class Advanced(NamedTuple):
    """Within the present stage."""

    done: int
    total: int
    unit: str


class WaitingFor(NamedTuple):
    """May come again and again, and from another thread."""

    what: str


class Warned(NamedTuple):
    message: str


class Counted(NamedTuple):
    """From a loop over a whole pool or workspace."""

    what: str
    done: int
    total: int | None


class RowChanged(NamedTuple):
    """A row of a campaign, from its own thread. The stage of a row that has ended is its status."""

    row: str
    attempt: int | None
    stage: str
    has_ended: bool
    advanced: Advanced | None
    usd: Decimal
    usd_per_hour: Decimal


ProgressEvent = AttemptOpened | StageStarted | Advanced | WaitingFor | Warned | Counted | RowChanged
Listener = Callable[[ProgressEvent], None]


def ignore(event: ProgressEvent) -> None:
    pass


def show_warnings(event: ProgressEvent) -> None:
    if isinstance(event, Warned):
        # Under `-W error`, `warnings.warn` would raise in the middle of a teardown.
        warnings.showwarning(event.message, UserWarning, "sealrun", 0)


_LISTENER: ContextVar[Listener] = ContextVar("listener", default=show_warnings)


def current_listener() -> Listener:
    return _LISTENER.get()


@contextmanager
def listening(listener: Listener) -> Iterator[None]:
    token = _LISTENER.set(listener)
    try:
        yield
    finally:
        _LISTENER.reset(token)


def warn(message: str) -> None:
    current_listener()(Warned(message))


@contextmanager
def waiting_for(what: str) -> Iterator[None]:
    """Says so each second, for work that cannot count its steps."""
    on_progress, ended = current_listener(), threading.Event()

    def remind() -> None:
        while not ended.wait(1):
            on_progress(WaitingFor(what))

    on_progress(WaitingFor(what))
    (reminder := threading.Thread(target=remind, daemon=True)).start()
    try:
        yield
    finally:
        ended.set()
        reminder.join()
        on_progress(WaitingFor(""))


def counted(what: str, values: Iterable[Value], total: int | None = None) -> Iterator[Value]:
    """The values. A loop that is over quickly sends no event."""
    on_progress, sent_at = current_listener(), time.monotonic()
    if isinstance(values, Sized):
        total = len(values)
    for done, value in enumerate(values):
        if (at := time.monotonic()) - sent_at >= _COUNT_EVERY_S:
            on_progress(Counted(what, done, total))
            sent_at = at
        yield value
