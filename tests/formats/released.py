"""Each release's own code, taken from git's history."""

import io
import json
import re
import subprocess
import sys
import tarfile

from tests.lab import CHECKOUT
from tests.parts.needs import lacking

# Killed as the n-th batch of results is written, if KILL_AT_BATCH says so.
_MAIN = """
import os, signal, sys
sys.path.insert(0, sys.argv.pop(1))
from orchestrator import stages
from orchestrator.cli import main
batches = [int(os.environ.get("KILL_AT_BATCH", -1))]
def append(*arguments, original=stages.append_results):
    original(*arguments)
    batches[0] -= 1
    if not batches[0]:
        os.kill(os.getpid(), signal.SIGKILL)
stages.append_results = append
main()
"""


def _unpack(commit, folder, *more):
    parts = "manifests", "orchestrator", "runners", "teardown", *more
    archive = subprocess.run(["git", "archive", commit, *parts], cwd=CHECKOUT, capture_output=True)
    if archive.returncode:
        lacking(f"this checkout's history lacks {commit}")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(folder, filter="data")


def first_release(folder):
    """The command that runs it."""
    _unpack("1009e19", folder)
    return [sys.executable, "-c", _MAIN, str(folder)]


def second_release(lab, folder):
    """The command that runs it, from within that folder, with settings as it wrote them."""
    settings = lab.root / "sealrun.toml"
    settings.write_text(re.sub(r"(?m)^profile_edition = .*\n", "", settings.read_text()))
    _unpack("50f6a25", folder, "sealrun")
    return [sys.executable, "-m", "sealrun"]


def seal_with_second_release(lab, folder, items, name="secret", *options):
    """It cannot read a pool that this release has sealed."""
    path = folder / "secret.jsonl"
    path.write_text("".join(json.dumps(item) + "\n" for item in items))
    line = [sys.executable, "-m", "sealrun", "seal", path, "--pool", name, *options]
    subprocess.run([*line, "--workspace", lab.root], cwd=folder, check=True)
    path.unlink()
