"""sealrun with a tap on its link to the agent, which trusts none of sealrun's own counts.

If sealed text is sent while the journal on the disk lacks a passed gate, the tap makes the file
named by EARLY. The file named by SENT gets the position of each item that is sent before the
scored pass has ended. Otherwise it is as impatient.py describes.
"""

import importlib
import os
import sys
from pathlib import Path

from sealrun.runners.transports.shell import ShellTransport
from tests.lab import SECRET, read_lines
from tests.soak.witness import ITEM

GATES = {"inventory", "isolation", "smoke", "time-gate", "hold"}


def journal():
    workspace = Path(sys.argv[sys.argv.index("--workspace") + 1])
    return read_lines(max(workspace.glob("runs/*/*/journal.jsonl")))


def gates_have_passed():
    gates = [entry["data"] for entry in journal() if entry["step"] == "gate"]
    return {g["name"] for g in gates if all(check["passed"] for check in g["checks"])} >= GATES


class Tapped:
    def __init__(self, stream):
        self._stream = stream

    def sendall(self, data):
        if "EARLY" in os.environ and SECRET.encode() in data and not gates_have_passed():
            Path(os.environ["EARLY"]).touch()
        positions = ITEM.findall(data) if "SENT" in os.environ else []
        if positions and all(entry["step"] != "streamed" for entry in journal()):
            with open(os.environ["SENT"], "ab") as sent:
                sent.write(b" ".join(positions) + b"\n")
        self._stream.sendall(data)

    def __getattr__(self, name):
        return getattr(self._stream, name)


def tapped(self, path, original=ShellTransport.open):
    return Tapped(original(self, path)) if path.endswith("/control/s") else original(self, path)


ShellTransport.open = tapped
importlib.import_module("tests.soak.impatient")
