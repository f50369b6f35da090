"""Goes around the toy server's answers, in a sandbox too, and says in each what the server saw."""

import os
import random
import re
import threading
import time
from collections import Counter
from contextlib import nullcontext

ITEM = re.compile(rb"zq-sealed-text (\d+) ")
MANNERS = ("out of order", "in waves", "one at a time")


class Witness:
    """Whatever the pool's concurrency, an item adds about 20 ms to a pass.

    `fatal` maps an item to "crash" or "hang", which then befalls every request in flight.
    """

    def __init__(self, reply_to, manner, concurrency, fatal=None):
        self._reply_to, self._manner, self._fatal = reply_to, manner, fatal or {}
        self._hangs = False
        is_serial = manner == "one at a time"
        self._turn = threading.Lock() if is_serial else nullcontext()
        self._takes_s = 0.02 * (1 if is_serial else min(concurrency, 40))
        self._lock, self._in_flight, self._times = threading.Lock(), 0, Counter()

    def __call__(self, body):
        if not (found := ITEM.search(body)):
            with self._turn:
                return self._answer(body)
        with self._lock:
            self._in_flight += 1
            self._times[item := int(found[1])] += 1
            seen = {"item": item, "in_flight": self._in_flight, "times": self._times[item]}
        with self._turn:
            time.sleep(self._wait_s())
            if self._fatal.get(item) == "crash":
                os._exit(1)
            self._hangs |= item in self._fatal
            status, reply = self._answer(body)
        # Before the reply leaves, so that the next request cannot find this one still counted.
        with self._lock:
            self._in_flight -= 1
        return status, reply | {"witness": seen}

    def _answer(self, body):
        time.sleep(600 * self._hangs)
        return self._reply_to(body)

    def _wait_s(self):
        if self._manner == "in waves":
            return self._takes_s - time.monotonic() % self._takes_s
        return self._takes_s * (random.uniform(0, 2) if self._manner == "out of order" else 1)
