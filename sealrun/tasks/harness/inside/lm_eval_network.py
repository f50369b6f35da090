"""Stops an lm-eval task's own connections.

lm-eval has no judge, so a task with one calls it by itself. Such code often takes a failed call
for a wrong answer, and at the relay's port it would show the gold to the model under test.
"""

import sys
import threading
import traceback
from typing import Any

from .failures import place
from .guard import Guard
from .messages import Refused

_HINT = (
    "An lm-eval task can reach nothing but the model under test, through lm-eval. "
    "Put what it downloads in the folder, or use an Inspect task and --judge for a judge."
)

# Its `item` is set in the threads that ask the system.
asking = threading.local()
is_scoring = threading.Event()


def _watch(event: str, args: tuple[Any, ...]) -> None:
    if event not in ("socket.connect", "socket.getaddrinfo") or hasattr(asking, "item"):
        return
    address = args[1] if event == "socket.connect" else args
    if not isinstance(address, tuple) or address[1] is None:
        return
    if not is_scoring.is_set():
        # A task may try a download as it is loaded, and then do without.
        raise OSError(f"Network is unreachable: {address[0]}")
    where = place("".join(traceback.format_stack()))
    Guard.installed.end(Refused(f"the task calls {address[0]}:{address[1]}{where}", _HINT))


def block_connections() -> None:
    sys.addaudithook(_watch)
