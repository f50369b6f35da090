"""Keeping all the attempts of one process, together, within a provider's rate limits."""

import threading
import time
from collections import defaultdict, deque

WINDOW_S = 60.0
# Verda allows 60 requests a minute to one route, and 500 in all.
_ROUTES_AT_FULL_RATE = 8


class Pace:
    def __init__(self, per_route: int) -> None:
        self._lock = threading.Lock()
        self._all: deque[float] = deque(maxlen=per_route * _ROUTES_AT_FULL_RATE)
        self._routes: dict[str, deque[float]] = defaultdict(lambda: deque(maxlen=per_route))
        self._held_until = 0.0

    def await_turn(self, route: str) -> None:
        while (wait_s := self._take_turn(route)) > 0:
            time.sleep(wait_s)

    def _take_turn(self, route: str) -> float:
        with self._lock:
            at, logs = time.monotonic(), (self._all, self._routes[route])
            free_at = [sent[0] + WINDOW_S for sent in logs if len(sent) == sent.maxlen]
            wait_s = max([self._held_until, *free_at]) - at
            for sent in logs if wait_s <= 0 else ():
                sent.append(at)
            return wait_s

    def hold(self, seconds: float) -> None:
        """What the provider tells one attempt goes for all of them."""
        with self._lock:
            self._held_until = max(self._held_until, time.monotonic() + seconds)


_paces: dict[tuple[str, int], Pace] = {}


def pace_for(api_url: str, per_route: int) -> Pace:
    return _paces.setdefault((api_url, per_route), Pace(per_route))
