"""What an operator can do with ordinary commands, git and a text editor."""

import json
import os
import shutil
import subprocess
from contextlib import contextmanager
from datetime import timedelta

import pytest

from sealrun.manifests import fields
from tests.lab import Lab, read_lines

PRICED = '[pricing]\nbase_model = "google/gemma-4-31B-it"\n'
UNSEEN = "The system had not seen this pool before."
# A habit of the toy server: it takes its time over an item that says so.
STALLS = (
    "before=inner = reply_to; "
    "reply_to = lambda body: (time.sleep(1.5 * (b'stall' in body)), inner(body))[1]"
)
_GIT_ALONE = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_SYSTEM": os.devnull}


def killed(lab, at, *arguments):
    """Runs a command that is killed `before:STEP` or `after:STEP`."""
    process = lab.start(*arguments, module="tests.crashing", env={"KILL_AT": at})
    return lab.finish(process, -9)


def edit_lines(path, change):
    lines = read_lines(path)
    change(lines)
    path.write_text("".join(json.dumps(line) + "\n" for line in lines))


def edit_json(path, **values):
    path.write_text(json.dumps(json.loads(path.read_text()) | values, indent=2))


def cut_lines(path, keep):
    """Keeps the lines before the first that holds this text."""
    lines = path.read_text().splitlines(keepends=True)
    path.write_text("".join(lines[: next(n for n, line in enumerate(lines) if keep in line)]))


def exposure_claim(lab, folder):
    return lab.run("report", folder)["claims"]["exposure"]["lines"]


def git(folder, *arguments):
    who = ["-c", "user.name=test", "-c", "user.email=test@example.org", "-c", "pull.rebase=false"]
    line = ["git", *who, *map(str, arguments)]
    done = subprocess.run(line, cwd=folder, env=os.environ | _GIT_ALONE, capture_output=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout.decode()


def commit(lab, *options):
    if not (lab.root / ".git").exists():
        git(lab.root, "init", "-q", "-b", "main")
    git(lab.root, *options, "add", "-A")
    git(lab.root, "commit", "-q", "--allow-empty", "-m", "work")


def clone(lab, name, *options):
    """With the keys, which a team shares by other means."""
    root = lab.root.with_name(name)
    git(lab.root, "clone", "-q", *options, lab.root, root)
    for key in lab.root.glob("keys/*.key"):
        shutil.copy(key, root / "keys")
    return Lab(root, init=False)


def clean(lab, back_to=None):
    """Leaves only what is committed, and the keys, which the operator has a backup of."""
    if back_to:
        git(lab.root, "reset", "-q", "--hard", back_to)
    git(lab.root, "clean", "-qfdx", "-e", "*.key")


def forget(lab):
    """As on a machine that never had the whole ledger."""
    shutil.rmtree(lab.workspace.state().folder, ignore_errors=True)


def committed(lab):
    """Every file of every commit, one after the other."""
    line = ["git", "cat-file", "--batch-all-objects", "--batch"]
    return subprocess.run(line, cwd=lab.root, capture_output=True, check=True).stdout


@contextmanager
def later(**span):
    """As if this much time had passed, for the commands that run in this process."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(fields, "_BOOTED_AT", fields._BOOTED_AT + timedelta(**span))
        yield


def pull(lab, other):
    commit(other)
    commit(lab)
    git(lab.root, "pull", "-q", "--no-edit", other.root, "main")
