"""How a loop over a whole pool or workspace tells the command line that it is still at work.

Such loops lie far below any `Progress`, often behind a cached property. So the listener goes by
context. Another thread has none, which keeps a campaign's attempts quiet.
"""

import time
from collections.abc import Callable, Iterable, Iterator, Sized
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

# Gets what is being done, how much of it is done, and of how much, if that is known.
Listener = Callable[[str, int, int | None], None]
Value = TypeVar("Value")

_TELL_EVERY_S = 0.25
_LISTENER: ContextVar[Listener | None] = ContextVar("listener", default=None)


@contextmanager
def on_progress(listener: Listener) -> Iterator[None]:
    token = _LISTENER.set(listener)
    try:
        yield
    finally:
        _LISTENER.reset(token)


def counted(what: str, values: Iterable[Value], total: int | None = None) -> Iterator[Value]:
    """The values. A loop that is over quickly tells nothing."""
    listener, told_at = _LISTENER.get(), time.monotonic()
    if isinstance(values, Sized):
        total = len(values)
    for done, value in enumerate(values):
        if listener and (at := time.monotonic()) - told_at >= _TELL_EVERY_S:
            listener(what, done, total)
            told_at = at
        yield value
