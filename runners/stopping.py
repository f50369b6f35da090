"""Ctrl-C where no signal arrives: in a thread, or from `sealrun stop`. Long waits look here."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

_LOOK_EVERY_S = 0.1


class _OfThisThread(threading.local):
    stops: tuple[threading.Event, ...] = ()


_current = _OfThisThread()


@contextmanager
def stopped_by(*stops: threading.Event | None) -> Iterator[None]:
    _current.stops = tuple(stop for stop in stops if stop)
    try:
        check()
        yield
    finally:
        _current.stops = ()


@contextmanager
def also_stopped_by(stop: threading.Event) -> Iterator[None]:
    _current.stops += (stop,)
    try:
        yield
    finally:
        _current.stops = tuple(other for other in _current.stops if other is not stop)


def check() -> None:
    """Raises once, so that clean-up on the way out is not stopped too."""
    if any(stop.is_set() for stop in _current.stops):
        _current.stops = ()
        raise KeyboardInterrupt


def pause(seconds: float) -> None:
    end = time.monotonic() + seconds
    while (left := end - time.monotonic()) > 0:
        time.sleep(min(left, _LOOK_EVERY_S))
        check()
