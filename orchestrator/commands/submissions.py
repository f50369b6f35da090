"""submissions/ACCOUNT/NAME/ in git: reviewing a pull request, and accepting what was merged."""

import os
import re
import tempfile
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path, PurePosixPath

from sealrun.manifests import git
from sealrun.manifests.errors import BadInput
from sealrun.manifests.inputs.kinds import SandboxKind
from sealrun.manifests.workspace import ThrowawayWorkspace, Workspace
from sealrun.orchestrator.commands.accept import Accepted, accept, is_accepted, reply_to
from sealrun.orchestrator.commands.check import check

SUBMISSIONS = "submissions"
_SUBMODULE = "160000"


@dataclass(frozen=True)
class Merged:
    row: str
    by: str
    at: datetime | None
    url: str | None
    ending: Accepted | BadInput
    reply: str


def collect(workspace: Workspace, *, dry_run: bool = False) -> list[Merged]:
    """Those that are new or have changed, in the order in which they were merged."""
    withdrawn = workspace.read_ledger().withdrawn()
    folders = [
        folder
        for folder in sorted((workspace.root / SUBMISSIONS).glob("*/*/"))
        if not (folder.is_symlink() or folder.parent.is_symlink() or folder.name in withdrawn)
        and not is_accepted(workspace, folder)
    ]
    merges, found = _merges(workspace.root) if folders else {}, []
    order = {place: number for number, place in enumerate(merges)}
    for folder in sorted(folders, key=lambda folder: -order.get(folder.parts[-2:], -1)):
        by, (at, url) = folder.parent.name, merges.get(folder.parts[-2:], (None, None))
        ending: Accepted | BadInput
        try:
            ending = accept(workspace, folder, by=by, url=url, dry_run=dry_run)
        except BadInput as error:
            ending = error
        found.append(
            Merged(folder.name, by, at, url, ending, _reply(ending, folder, workspace.root))
        )
    return found


def _reply(ending: Accepted | BadInput, folder: Path, root: Path) -> str:
    """A command in it is for the top of the operator's own clone."""
    return reply_to(ending, folder).replace(f"{root}/", "")


def _merges(root: Path) -> dict[tuple[str, ...], tuple[datetime, str | None]]:
    """By account and name, the last first: when it came in, and by which pull request."""
    log = ["log", "--first-parent", "-z", "--name-only", "--relative", "--format=/%ct %s"]
    server, repository = map(os.environ.get, ("GITHUB_SERVER_URL", "GITHUB_REPOSITORY"))
    found: dict[tuple[str, ...], tuple[datetime, str | None]] = {}
    for line in git.git(root, *log, "--", SUBMISSIONS):
        if commit := re.fullmatch(r"/(\d{1,10})\d* (.*)", line, re.S):  # No path starts so.
            number = re.search(r"^Merge pull request #(\d+) |\(#(\d+)\)$", commit[2])
            url = number and f"{server}/{repository}/pull/{number[1] or number[2]}"
            merge = (
                datetime.fromtimestamp(int(commit[1]), UTC),
                url if server and repository else None,
            )
        else:
            found.setdefault(PurePosixPath(line.lstrip("\n")).parts[1:3], merge)
    return found


@dataclass(frozen=True)
class Reviewed:
    row: str | None
    # Whether the gates ran. A machine without a GPU leaves most rows to the operator's.
    was_checked: bool
    exit_status: int
    reply: str


def review(workspace: Workspace, commit: str, by: str, sandbox: SandboxKind | None) -> Reviewed:
    """The rules are those of the commit that is checked out. Of the other, one folder is read."""
    root, row = workspace.root, None
    named = git.git(root, "rev-parse", "-q", "--verify", "--end-of-options", f"{commit}^{{commit}}")
    if not named:
        raise BadInput(f"has no commit {commit!r}", place=root, hint="Fetch the branch first.")
    with tempfile.TemporaryDirectory() as scratch:
        # As it will be when the branch is merged: what came before has its name and its place.
        future = _clone(root, Path(scratch))
        collect(future)
        folder = future.root / "submission"
        try:
            place = _only_folder(root, named[0], by)
            row, folder = place.name, future.root / place
            try:
                git.run(
                    future.root,
                    "--literal-pathspecs",
                    "checkout",
                    "--no-overlay",
                    named[0],
                    "--",
                    str(place),
                )
            except git.Failed as error:
                raise BadInput(
                    "has a name that git cannot write", place=place, hint="Rename it."
                ) from error
            if not os.path.lexists(folder):
                hint = "To take a submission back, ask the operator to withdraw it."
                raise BadInput("is deleted by the branch", place=place, hint=hint)
            accepted = accept(future, folder, by=by, dry_run=True)
        except BadInput as error:
            return Reviewed(row, False, error.exit_status, _reply(error, folder, future.root))
        checked = check(folder, future.pools / (accepted.pool or ""), sandbox)
    is_final = checked.was_checked or checked.exit_status in (5, 130)
    return Reviewed(row, checked.was_checked, checked.exit_status * is_final, checked.reply)


def _clone(root: Path, to: Path) -> Workspace:
    try:
        git.run(root, "clone", "-q", "--shared", ".", str(to))
    except git.Failed as error:
        hint = f"The workspace must be the top of its repository. Git said: {error}"
        raise BadInput("cannot be cloned", place=root, hint=hint) from error
    return ThrowawayWorkspace(to)


def _only_folder(root: Path, commit: str, by: str) -> PurePosixPath:
    """A merge takes all of a branch, and the rest of the repository says who may do what."""
    changes = git.git(
        root, "diff", "--raw", "-z", "--no-renames", "--ignore-submodules=none", f"HEAD...{commit}"
    )
    hint = f"Put one submission in {SUBMISSIONS}/{by}/NAME/, and change nothing else."
    folders = set()
    for change, path in zip(changes[::2], map(PurePosixPath, changes[1::2]), strict=True):
        if len(path.parts) < 4 or (path.parts[0], path.parts[1].lower()) != (
            SUBMISSIONS,
            by.lower(),
        ):
            raise BadInput(f"the branch changes {path}, which is outside your folder", hint=hint)
        if change.split()[1] == _SUBMODULE:
            raise BadInput("is a git submodule", place=path, hint="Add its files instead.")
        folders.add(PurePosixPath(*path.parts[:3]))
    if len(folders) != 1:
        raise BadInput(f"the branch changes {len(folders)} submissions", hint=hint)
    return folders.pop()
