"""sealrun with a tap on its link to the agent, which trusts none of sealrun's own counts.

If sealed text is sent while the journal on the disk lacks a passed gate, the tap makes the file
named by EARLY. With KILL_AT, it is killed as tests/crashing.py describes.
"""

import importlib
import os
import sys
from pathlib import Path

from sealrun.runners.transports.shell import ShellTransport
from tests.lab import SECRET, read_lines

GATES = {"inventory", "isolation", "smoke", "time-gate", "hold"}


def gates_have_passed():
    journal = max(Path(sys.argv[sys.argv.index("--workspace") + 1]).glob("runs/*/*/journal.jsonl"))
    gates = [entry["data"] for entry in read_lines(journal) if entry["step"] == "gate"]
    return {g["name"] for g in gates if all(check["passed"] for check in g["checks"])} >= GATES


class Tapped:
    def __init__(self, stream):
        self._stream = stream

    def sendall(self, data):
        if SECRET.encode() in data and not gates_have_passed():
            Path(os.environ["EARLY"]).touch()
        self._stream.sendall(data)

    def __getattr__(self, name):
        return getattr(self._stream, name)


def tapped(self, path, original=ShellTransport.open):
    return Tapped(original(self, path)) if path.endswith("/control/s") else original(self, path)


ShellTransport.open = tapped
importlib.import_module("tests.crashing" if "KILL_AT" in os.environ else "sealrun.__main__")
