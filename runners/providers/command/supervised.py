"""Runs one of the user's commands to its end or its time limit, even if the controller dies.

A program of its own. Arguments: the seconds allowed, and the command.
Its input is an open file, which it holds, with any lock on it, for as long as the command runs.
"""

import os
import signal
import subprocess
import sys
import time
from contextlib import suppress

TIMED_OUT, NOT_STARTED = 124, 127
# Tools such as Terraform need a moment to save what they have made so far.
GRACE_S = 30


def supervise(seconds: float, command: list[str]) -> int:
    try:
        child = subprocess.Popen(command, stdin=subprocess.DEVNULL, start_new_session=True)
    except OSError as error:
        print(f"cannot run {command[0]}: {error.strerror}", file=sys.stderr)
        return NOT_STARTED
    with suppress(subprocess.TimeoutExpired, KeyboardInterrupt):
        status = child.wait(seconds)
        return status if status >= 0 else 128 - status
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    with suppress(ProcessLookupError):
        os.killpg(child.pid, signal.SIGTERM)
    # The group, not its leader: a script dies at once, while the tool that it called still works.
    deadline = time.monotonic() + GRACE_S
    with suppress(ProcessLookupError):
        while time.monotonic() < deadline:
            child.poll()
            os.killpg(child.pid, 0)
            time.sleep(0.05)
        os.killpg(child.pid, signal.SIGKILL)
    return TIMED_OUT


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.default_int_handler)
    exit_status = supervise(float(sys.argv[1]), sys.argv[2:])
    os.utime(0)  # When it ended.
    sys.exit(exit_status)
