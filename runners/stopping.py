"""Ctrl-C for an attempt that runs in a thread, where no signal arrives. Long waits look here."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager


class _OfThisThread(threading.local):
    stop: threading.Event | None = None


_current = _OfThisThread()


@contextmanager
def stopped_by(stop: threading.Event | None) -> Iterator[None]:
    _current.stop = stop
    try:
        check()
        yield
    finally:
        _current.stop = None


def check() -> None:
    """Raises once, so that clean-up on the way out is not stopped too."""
    if _current.stop and _current.stop.is_set():
        _current.stop = None
        raise KeyboardInterrupt


def pause(seconds: float) -> None:
    if _current.stop:
        _current.stop.wait(seconds)
        check()
    else:
        time.sleep(seconds)
