"""Copying a stranger's folder, without following a link or opening anything but a plain file."""

import os
import stat
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from unicodedata import normalize

from sealrun.manifests import git
from sealrun.manifests.errors import BadInput
from sealrun.manifests.inputs.locks import PACKAGES_FILE
from sealrun.manifests.inputs.model_manifest import MANIFEST_FILE
from sealrun.manifests.inputs.row import ROW_FILE
from sealrun.manifests.inputs.settings import Intake
from sealrun.manifests.io.digests import sha256, sha256_json
from sealrun.manifests.io.files import MIB
from sealrun.manifests.io.trees import DEEPEST_FOLDER, check_relative, is_litter, name_of, on_disk
from sealrun.manifests.workspace import SETTINGS_FILE, Workspace
from sealrun.orchestrator.commands.accept.asks import Ask
from sealrun.orchestrator.plan.bundled import MARKER

# sealrun believes these in a row's folder, so only it writes them.
_OURS = {name.casefold() for name in (MANIFEST_FILE, PACKAGES_FILE, MARKER)}
_NO_FOLLOW = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
_LARGEST_ROW = 2**18
# It must still be a path below any workspace, and on a node.
_LONGEST_PATH = 1000


@dataclass
class Files:
    """A submission as it was at one moment. All that follows looks only at this."""

    # Each file's bytes, and whether it is executable.
    contents: dict[str, tuple[bytes, bool]] = field(default_factory=dict)
    left_out: list[str] = field(default_factory=list)
    asks: list[Ask] = field(default_factory=list)

    @property
    def sha256(self) -> str:
        files = sorted(self.contents.items())
        return sha256_json([[name, sha256(data), runs] for name, (data, runs) in files])

    def is_that_of(self, submission: Mapping[str, object]) -> bool:
        return not self.asks and submission.get("sha256") == self.sha256

    def write(self, folder: Path) -> None:
        for name, (data, runs) in self.contents.items():
            (path := folder / on_disk(name)).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(data)
            path.chmod(0o755 if runs else 0o644)

    def ignored(self, workspace: Workspace, row: str) -> Iterator[Ask]:
        """Those that git would keep from the next clone, unless it keeps every row from it."""
        paths = {on_disk(f"rows/{row}/{name}"): name for name in self.contents}
        any_row = f"rows/any-row/{ROW_FILE}"
        given = b"\0".join(map(os.fsencode, [any_row, *paths]))
        found = git.git(workspace.root, "check-ignore", "--no-index", "--stdin", "-z", given=given)
        if found and any_row not in found:
            why = "the workspace's .gitignore would keep these from the next clone"
            yield Ask("ignored", [paths[path] for path in found], why, "ignored")


def read_files(folder: Path, limits: Intake) -> Files:
    if folder.is_symlink() or not folder.is_dir():
        hint = f"Name the folder that holds the submission's {ROW_FILE}, and not a link to it."
        raise BadInput("is not a folder", place=folder, hint=hint)
    files, room, seen = Files(), limits.size, set[str]()
    too_much = "Put weights on the Hub, and name them by `repo`. The limit is under [intake]."
    for count, (above, name, path, found) in enumerate(_walk(folder, None, ""), 1):
        if count > limits.files:
            cause = f"holds over {limits.files:,} files and folders"
            raise BadInput(cause, place=folder, hint=too_much)
        if _is_left_out(path):
            files.left_out.append(path)
        elif why := _fault(path, found, seen):
            files.asks.append(Ask("file", path, why, None))
        elif stat.S_ISREG(found.st_mode):
            if (room := room - found.st_size) < 0:
                cause = f"is larger than {limits.size // MIB:,} MiB"
                raise BadInput(cause, place=folder, hint=too_much)
            with open(os.open(name, _NO_FOLLOW, dir_fd=above), "rb") as file:
                is_same = os.path.samestat(found, os.fstat(file.fileno()))
                if not is_same or len(data := file.read(found.st_size + 1)) != found.st_size:
                    raise BadInput("changed while it was read", place=folder, hint="Try again.")
            files.contents[path] = data, bool(found.st_mode & stat.S_IXUSR)
    if len(files.contents.get(ROW_FILE, (b"",))[0]) > _LARGEST_ROW:
        hint = "Move long texts into files beside it."
        raise BadInput("is larger than 256 KiB", place=folder / ROW_FILE, hint=hint)
    return files


def _is_left_out(path: str) -> bool:
    """Git's own files would decide what the next clone has."""
    return path.casefold() in _OURS or path.rpartition("/")[2].casefold().startswith(".git")


def _walk(
    folder: Path | str, above: int | None, prefix: str
) -> Iterator[tuple[int, str, str, os.stat_result]]:
    """By descriptors, so that a folder which becomes a link meanwhile leads nowhere."""
    here = os.open(folder, _NO_FOLLOW | os.O_DIRECTORY, dir_fd=above)
    try:
        for name in sorted(os.listdir(here)):
            if is_litter(name):
                continue
            path, found = prefix + name_of(name), os.stat(name, dir_fd=here, follow_symlinks=False)
            yield here, name, path, found
            goes_on = not _is_left_out(path) and path.count("/") < DEEPEST_FOLDER
            if goes_on and stat.S_ISDIR(found.st_mode):
                yield from _walk(name, here, f"{path}/")
    finally:
        os.close(here)


def _fault(path: str, found: os.stat_result, seen: set[str]) -> str | None:
    try:
        check_relative(path)
    except ValueError:
        return "its name holds a backslash, a control character or invalid UTF-8"
    if (folded := normalize("NFC", path).casefold()) in seen:
        return "another file has this name, but for letter case or Unicode form"
    seen.add(folded)
    if path.count("/") >= DEEPEST_FOLDER:
        return f"it lies over {DEEPEST_FOLDER} folders deep"
    if len(path.encode()) > _LONGEST_PATH:
        return f"its path has over {_LONGEST_PATH:,} bytes"
    if stat.S_ISDIR(found.st_mode):
        return None
    if stat.S_ISLNK(found.st_mode):
        return "it is a symbolic link; put the file itself in its place"
    if not stat.S_ISREG(found.st_mode):
        return "it is not a plain file"
    if found.st_nlink > 1:
        return "it is a hard link, so it may be a file from elsewhere; put a copy in its place"
    if folded.rpartition("/")[2] == SETTINGS_FILE:
        return "it would make a workspace inside the row; send only the row's own folder"
    return None
