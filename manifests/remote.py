"""Committing a workspace's evidence, and bringing it and its git remote up to each other."""

import os
import threading
import time
import tomllib
from contextlib import suppress
from pathlib import Path

from sealrun.manifests import git
from sealrun.manifests.errors import BadInput, SealrunError
from sealrun.manifests.inputs.locks import PACKAGES_FILE
from sealrun.manifests.inputs.model_manifest import MANIFEST_FILE
from sealrun.manifests.inputs.row import ROW_FILE
from sealrun.manifests.io.files import read_text
from sealrun.manifests.workspace import Workspace

_TRIES, _PAUSE_S = 5, 0.5
_one_at_a_time = threading.Lock()


class NotPushed(SealrunError):
    """The remote lacks evidence that is here. Git's words may name a login, so they are a hint."""


def sync(workspace: Workspace, message: str) -> None:
    """Other files are left out, since items may lie among them in the clear."""
    root, (remote, branch) = workspace.root, _upstream(workspace.root)
    with _one_at_a_time:
        for tried in range(_TRIES):
            time.sleep(_PAUSE_S * max(0, tried - 1))
            try:
                if tried:
                    git.run(root, "fetch", "-q", remote, branch)
                # No line may enter the ledger while git reads or replaces it.
                with workspace.locked():
                    _commit(root, message)
                    if tried:
                        _merge(root)
                git.run(root, "push", "-q", remote, f"HEAD:{branch}")
                return
            except git.Failed as error:
                failure = error
    hint = f"Correct that, and run `sealrun sync`. Git said: {failure}"
    raise NotPushed("the evidence could not be pushed", hint=hint)


def _upstream(root: Path) -> tuple[str, str]:
    (here,) = git.git(root, "symbolic-ref", "-q", "HEAD") or [""]
    shape = "--format=%(upstream:remotename)%00%(upstream:remoteref)"
    if len(found := git.git(root, "for-each-ref", shape, here) if here else []) != 2:
        hint = "Commit the workspace, add a remote, and run `git push -u origin HEAD` once."
        raise BadInput("is on no git branch that has a remote", place=root, hint=hint)
    return found[0], found[1]


def _as_somebody(root: Path) -> list[str]:
    is_known = git.git(root, "config", "user.email") and git.git(root, "config", "user.name")
    return [] if is_known else ["-c", "user.name=sealrun", "-c", "user.email=sealrun@invalid"]


def _commit(root: Path, message: str) -> None:
    git.write_rules(root)
    listing = ["ls-files", "-z", "--others", "--modified", "--exclude-standard", "--"]
    rows = git.git(root, *listing, "rows")
    submitted = {row for row in {path.split("/")[1] for path in rows} if _is_submitted(root, row)}
    paths = git.git(root, *listing, *git.EVIDENCE) + [
        path
        for path in rows
        if path.split("/")[1] in submitted
        or path.split("/", 2)[-1] in (MANIFEST_FILE, PACKAGES_FILE)
    ]
    if paths:
        given = b"\0".join(map(os.fsencode, paths))
        git.run(root, "update-index", "--add", "--remove", "-z", "--stdin", given=given)
    # Of the index, since a running attempt may have written on. So it must hold nothing else.
    listing = ["diff", "--cached", "--name-only", "--no-renames", "-z", "--"]
    staged, ours = git.git(root, *listing), git.git(root, *listing, "rows", *git.EVIDENCE)
    if others := sorted({*staged} - {*ours}):
        hint = "Commit it yourself, or take it out with `git restore --staged`."
        raise BadInput("is staged, and is no evidence", place=others[0], hint=hint)
    if staged:
        git.run(root, *_as_somebody(root), "commit", "-q", "-m", message)


def _is_submitted(root: Path, row: str) -> bool:
    """A row of the operator's own may name item ids, or hold weights."""
    with suppress(SealrunError, ValueError):
        return "submission" in tomllib.loads(read_text(root / "rows" / row / ROW_FILE))
    return False


def _merge(root: Path) -> None:
    try:
        # Apart from the files first: a conflict's markers would damage a running attempt.
        git.run(root, "merge-tree", "--write-tree", "--name-only", "HEAD", "FETCH_HEAD")
    except git.Failed as error:
        hint = f"Run `git pull --no-rebase`, and settle it. Git said: {error}"
        raise NotPushed("the remote has changes that conflict with ours", hint=hint) from error
    git.run(root, *_as_somebody(root), "merge", "-q", "--no-edit", "--ff", "FETCH_HEAD")
