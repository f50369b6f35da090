"""Stops a task's own connections.

A task may call a judge by itself. Such code often takes a failed call for a wrong answer, and at
the relay's port it would show the gold to the model under test.
"""

import sys
import threading
import traceback
from typing import Any

from .failures import place
from .guard import Guard
from .messages import Refused

_EVENTS = {"socket.connect", "socket.getaddrinfo"}
_HINT = (
    "A task can reach nothing but its models, through its harness. Put what it downloads in the "
    'folder. For a judge, use an Inspect task with get_model(role="grader"), and --judge.'
)

# Its `item` is set in lm-eval's threads that ask the system.
asking = threading.local()
is_scoring = threading.Event()


def _watch(allowed: str | None, event: str, args: tuple[Any, ...]) -> None:
    if hasattr(asking, "item"):
        return
    address = args[1] if event == "socket.connect" else args
    if not isinstance(address, tuple) or address[1] is None or address[0] == allowed:
        return
    if not is_scoring.is_set():
        # A task may try a download as it is loaded, and then do without.
        raise OSError(f"Network is unreachable: {address[0]}")
    where = place("".join(traceback.format_stack()))
    Guard.installed.end(Refused(f"the task calls {address[0]}:{address[1]}{where}", _HINT))


def block_connections(allowed: str | None = None) -> None:
    """But for those to the host `allowed`."""
    sys.addaudithook(lambda event, args: _watch(allowed, event, args) if event in _EVENTS else None)
