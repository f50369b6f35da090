"""submissions/ACCOUNT/NAME/ in git: reviewing a pull request, and accepting what was merged."""

import os
import re
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path, PurePosixPath

from sealrun.manifests import git
from sealrun.manifests.errors import BadInput, SealrunError, StillNeeded, redact_error
from sealrun.manifests.inputs.kinds import SandboxKind
from sealrun.manifests.inputs.row import ROW_FILE
from sealrun.manifests.logs import log
from sealrun.manifests.workspace import ThrowawayWorkspace, Workspace
from sealrun.orchestrator.commands.accept import Accepted, accept, is_accepted, reply_to
from sealrun.orchestrator.commands.accept.standing import is_anothers, submission_of, written_row
from sealrun.orchestrator.commands.check import check

SUBMISSIONS = "submissions"
_SUBMODULE = "160000"
_NEVER_MERGE = "The operator must not merge this: it can break every checkout."


@dataclass(frozen=True)
class Merged:
    row: str
    # None for a folder that lies in no account's.
    by: str | None
    at: datetime | None
    url: str | None
    ending: Accepted | BadInput
    reply: str


def collect(workspace: Workspace, *, dry_run: bool = False) -> list[Merged]:
    """Those that are new or have changed, in the order in which they were merged."""
    root, withdrawn, found = workspace.root, workspace.read_ledger().withdrawn(), []

    def is_settled(by: str | None, folder: Path) -> bool:
        if folder.name not in withdrawn:
            return is_accepted(workspace, folder, by)
        # Another account that wants the name must be told why it cannot have it.
        return not is_anothers(submission_of(written_row(workspace, folder.name)), by)

    folders = [one for one in _submitted(root) if not is_settled(*one)]
    merges = _merges(root) if folders else {}
    order = {place: number for number, place in enumerate(merges)}
    for by, folder in sorted(folders, key=lambda one: -order.get(one[1].parts[-2:], -1)):
        at, url = merges.get(folder.parts[-2:], (None, None))
        ending = _ending(workspace, folder, by, url, dry_run)
        found.append(Merged(folder.name, by, at, url, ending, _reply(ending, folder, root)))
    return found


def _submitted(root: Path) -> Iterator[tuple[str | None, Path]]:
    def folders(parent: Path) -> list[Path]:
        # Unlike a Path's, these raise for no link.
        return sorted(p for p in parent.glob("*") if not os.path.islink(p) and os.path.isdir(p))

    for top in folders(root / SUBMISSIONS):
        if os.path.isfile(top / ROW_FILE):
            yield None, top
        else:
            yield from ((top.name, folder) for folder in folders(top))


def _ending(
    workspace: Workspace, folder: Path, by: str | None, url: str | None, dry_run: bool
) -> Accepted | BadInput:
    """Whatever one folder holds, the others go on, and so do `status` and the site."""
    if by is None:
        hint = f"Move it to {SUBMISSIONS}/ACCOUNT/{folder.name}/, with its sender's account."
        return BadInput("lies in no account's folder", hint=hint)
    try:
        return accept(workspace, folder, by=by, url=url, dry_run=dry_run)
    except Exception as error:
        if isinstance(error, BadInput):
            return error
        if isinstance(error, SealrunError):  # The workspace's own, such as a damaged ledger.
            raise
        log.exception("not-accepted", folder=str(folder))
        hint = "Run `sealrun accept` on it to see more."
        return StillNeeded(f"the folder could not be taken in: {redact_error(error)}", hint=hint)


def _reply(ending: Accepted | BadInput, folder: Path, root: Path) -> str:
    """A command in it is for the top of the operator's own clone."""
    return reply_to(ending, folder).replace(f"{root}/", "")


def _merges(root: Path) -> dict[tuple[str, ...], tuple[datetime, str | None]]:
    """By account and name, the last first: when it came in, and by which pull request."""
    history = ["log", "--first-parent", "-z", "--name-only", "--relative", "--format=/%ct %s"]
    server, repository = map(os.environ.get, ("GITHUB_SERVER_URL", "GITHUB_REPOSITORY"))
    found: dict[tuple[str, ...], tuple[datetime, str | None]] = {}
    for line in git.git(root, *history, "--", SUBMISSIONS):
        if commit := re.fullmatch(r"/(\d{1,10})\d* (.*)", line, re.S):  # No path starts so.
            number = re.search(r"^Merge pull request #(\d+) |\(#(\d+)\)$", commit[2])
            url = None
            if number and server and repository:
                url = f"{server}/{repository}/pull/{number[1] or number[2]}"
            merge = datetime.fromtimestamp(int(commit[1]), UTC), url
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
            take = ["--literal-pathspecs", "checkout", "--no-overlay", named[0], "--", str(place)]
            try:
                git.run(future.root, *take)
            except git.Failed as error:
                hint = f"Give its files short, plain names. {_NEVER_MERGE}"
                raise BadInput("cannot be checked out by git", place=place, hint=hint) from error
            if not os.path.lexists(folder):
                hint = "To take a submission back, ask the operator to withdraw it."
                raise BadInput("is deleted by the branch", place=place, hint=hint)
            accepted = accept(future, folder, by=by, dry_run=True)
        except BadInput as error:
            return Reviewed(row, False, error.exit_status, _reply(error, folder, future.root))
        # Only a key can seal a demo pool that has not been used yet.
        if not (pool := future.pools / (accepted.pool or "")).exists():
            return Reviewed(row, False, 0, _reply(accepted, folder, future.root))
        # The row, and not the folder: that may name another key than the one that was granted.
        accept(future, folder, by=by)
        checked = check(future.rows / accepted.row, pool, sandbox)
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
    folders, own = set(), (SUBMISSIONS, by.lower())
    for change, path in zip(changes[::2], map(PurePosixPath, changes[1::2]), strict=True):
        if len(path.parts) < 4 or (path.parts[0], path.parts[1].lower()) != own:
            raise BadInput(f"the branch changes {path}, which is outside your folder", hint=hint)
        if change.split()[1] == _SUBMODULE:
            hint = f"Add its files instead. {_NEVER_MERGE}"
            raise BadInput("is a git submodule", place=path, hint=hint)
        if path.name.lower() == ".gitattributes" and not change.endswith("D"):
            hint = f"Take it out, and add each file as it is, without Git LFS. {_NEVER_MERGE}"
            raise BadInput("would change the files in each clone", place=path, hint=hint)
        folders.add(PurePosixPath(*path.parts[:3]))
    if len(folders) != 1:
        raise BadInput(f"the branch changes {len(folders)} submissions", hint=hint)
    return folders.pop()
