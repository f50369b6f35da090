"""Keeping all the attempts of one process, together, within a provider's rate limits."""

import math
import threading
import time
from collections import defaultdict, deque
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

WINDOW_S = 60.0
# Verda allows 60 requests a minute to one route, and 500 in all.
_ROUTES_AT_FULL_RATE = 8
_SHARE_OF_THE_REST = 0.6

_urgent = ContextVar("urgent", default=False)


@contextmanager
def urgently() -> Iterator[None]:
    """Lets a teardown use the whole rate limit. Other requests get only a share of it."""
    token = _urgent.set(True)
    try:
        yield
    finally:
        _urgent.reset(token)


class RequestPace:
    def __init__(self, per_route: int) -> None:
        self._lock = threading.Lock()
        self._all: deque[float] = deque(maxlen=per_route * _ROUTES_AT_FULL_RATE)
        self._routes: dict[str, deque[float]] = defaultdict(lambda: deque(maxlen=per_route))
        self._paused_until = 0.0

    def await_turn(self, route: str) -> None:
        while (wait_s := self._take_turn(route)) > 0:
            time.sleep(wait_s)

    def _take_turn(self, route: str) -> float:
        with self._lock:
            at, logs = time.monotonic(), (self._all, self._routes[route])
            share = 1 if _urgent.get() else _SHARE_OF_THE_REST
            limits = [(sent, math.ceil((sent.maxlen or 0) * share)) for sent in logs]
            free_at = [sent[-most] + WINDOW_S for sent, most in limits if len(sent) >= most]
            wait_s = max([self._paused_until, *free_at]) - at
            if wait_s <= 0:
                for sent in logs:
                    sent.append(at)
            return wait_s

    def pause(self, seconds: float) -> None:
        """Pauses every attempt's requests, as after a Retry-After header."""
        with self._lock:
            self._paused_until = max(self._paused_until, time.monotonic() + seconds)


_paces: dict[tuple[str, int], RequestPace] = {}


def pace_for(api_url: str, per_route: int) -> RequestPace:
    return _paces.setdefault((api_url, per_route), RequestPace(per_route))
