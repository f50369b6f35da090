"""Processes, folders, links and cgroups that cannot outlive the process that made them."""

import json
import os
import secrets
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.parts.needs import SYSTEM_PATH

JANITOR = Path(__file__).with_name("janitor.py")


def unique_name():
    return f"sealrun-test-{secrets.token_hex(5)}"


def new_folder(kind):
    """On disk, which /tmp may not be, and short enough for the path of a socket."""
    return Path(tempfile.mkdtemp(prefix=f"sealrun-{kind}-", dir="/var/tmp")).resolve()


def until_input_ends(argv):
    """Wraps an ordinary server so that a Tether can stop it."""
    return ["sh", "-c", '"$@" & read _; kill $!; wait', "sh", *map(str, argv)]


class Tether:
    """Runs `command`, which must exit when its input ends, and owns the things named.

    A janitor process waits on a pipe from us, and the kernel closes that pipe however we end.
    """

    def __init__(self, command=None, *, folder=None, cgroup=None, link=None):
        self._log = folder / "log" if folder else Path(os.devnull)
        duties = {"command": command, "folder": folder, "cgroup": cgroup, "link": link}
        with self._log.open("ab") as log:
            self._janitor = subprocess.Popen(
                [sys.executable, "-I", "-S", JANITOR, json.dumps(duties, default=str)],
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                cwd="/",
                env={"PATH": SYSTEM_PATH},
                start_new_session=True,
            )

    def output(self):
        return self._log.read_text(errors="replace")

    def wait_for(self, what, condition, timeout=90):
        """Returns the first true value of `condition()`."""
        deadline = time.monotonic() + timeout
        while not (result := condition()):
            if self._janitor.poll() is not None:
                raise RuntimeError(f"ended while waiting for {what}")
            if time.monotonic() > deadline:
                raise TimeoutError(f"gave up waiting for {what}:\n{self.output()[-4000:]}")
            time.sleep(0.01)
        return result

    def cut(self):
        """Returns once everything is gone."""
        self._janitor.stdin.close()
        self._janitor.wait()
