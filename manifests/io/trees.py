"""Folders of files, listed and pinned by hash."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from fnmatch import fnmatchcase
from itertools import islice
from pathlib import Path
from typing import Annotated
from unicodedata import normalize

from pydantic import AfterValidator, Field

from sealrun.manifests.errors import BadInput
from sealrun.manifests.fields import Sha256, UserModel
from sealrun.manifests.io.digests import sha256, sha256_file

# Tools leave these beside the files that matter. They are neither pinned nor staged.
_LITTER = frozenset({".git", ".cache", "__pycache__", ".DS_Store"})
MOST_FILES = 100_000
DEEPEST_FOLDER = 64


def check_relative(path: str) -> str:
    if any(part in ("", ".", "..") for part in path.split("/")):
        raise ValueError(f"{path!r} is not a plain path inside the tree")
    if re.search(r"[\x00-\x1f\x7f\\\ud800-\udfff]", path):
        raise ValueError(f"{path!r} holds a backslash, a control character or invalid UTF-8")
    return path


RelativePath = Annotated[str, AfterValidator(check_relative)]


class PinnedFile(UserModel):
    path: RelativePath
    size: int = Field(ge=0)
    sha256: Sha256


def on_disk(name: str) -> str:
    """A tree's names are UTF-8, whatever this machine's locale makes of their bytes."""
    return os.fsdecode(name.encode())


def name_of(path: str | Path) -> str:
    """The reverse of `on_disk`."""
    return os.fsencode(path).decode(errors="surrogateescape")


def is_selected(path: str, include: Sequence[str], exclude: Sequence[str]) -> bool:
    """Patterns match the whole path, `*` crosses folders, and `dir/` means all below it."""

    def matches(patterns: Sequence[str]) -> bool:
        whole = (normalize("NFC", p + "*" if p.endswith("/") else p) for p in patterns)
        return any(fnmatchcase(normalize("NFC", path), pattern) for pattern in whole)

    return (not include or matches(include)) and not matches(exclude)


def is_litter(path: str) -> bool:
    return not _LITTER.isdisjoint(path.split("/"))


def list_folder(
    folder: Path, include: Sequence[str] = (), exclude: Sequence[str] = ()
) -> dict[str, Path]:
    """Each selected file's path in the tree, and the real file that holds its bytes."""
    try:
        folder = Path(os.path.realpath(folder, strict=True))
        walked = ((name_of(path.relative_to(folder)), path) for path in _walk(folder))
        selected = (entry for entry in walked if is_selected(entry[0], include, exclude))
        found = sorted(islice(selected, MOST_FILES + 1), key=lambda entry: entry[0].split("/"))
    except OSError as error:
        cause = f"cannot be read as a folder: {error.strerror}"
        hint = "Paths in a row are relative to the folder of its row.toml."
        raise BadInput(cause, place=error.filename or folder, hint=hint) from error
    if len(found) > MOST_FILES:
        hint = "Is it the right folder? `include` and `exclude` choose among weight files."
        raise BadInput(f"holds over {MOST_FILES:,} files", place=folder, hint=hint)
    files = {}
    for relative, path in found:
        try:
            files[check_relative(relative)] = _real_file(path, folder)
        except ValueError as error:
            hint = "Put a plain file in its place, or remove it."
            raise BadInput(str(error), place=path, hint=hint) from error
    return files


def _walk(folder: Path, depth: int = 0) -> Iterator[Path]:
    if depth > DEEPEST_FOLDER:
        cause = f"lies over {DEEPEST_FOLDER} folders deep"
        raise BadInput(cause, place=folder, hint="Move it up, or remove it.")
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.name in _LITTER:
                continue
            if entry.is_dir(follow_symlinks=False):
                yield from _walk(Path(entry.path), depth + 1)
            else:
                yield Path(entry.path)


def _real_file(path: Path, folder: Path) -> Path:
    if path.is_symlink():
        # A Hub cache keeps snapshots/COMMIT/NAME as links into the blobs/ beside snapshots/.
        caches = [p.parent for p in folder.parents if p.name == "snapshots"]
        target = Path(os.path.normpath(path.parent / os.readlink(path)))
        if not caches or target.parent != caches[0] / "blobs":
            raise ValueError("is a symbolic link")
        path = Path(os.path.realpath(target))
        # Newer caches link each repository's blobs on into one store for the whole cache.
        if path.parent != target.parent and not path.is_relative_to(caches[0].parent / "blobs"):
            raise ValueError("is a symbolic link that leaves the Hub cache")
    if not path.is_file():
        raise ValueError("is not a regular file")
    if not os.access(path, os.R_OK):
        raise ValueError("may not be read")
    return path


def pin_files(files: Mapping[str, Path]) -> list[PinnedFile]:
    with ThreadPoolExecutor() as workers:
        hashes = list(workers.map(sha256_file, files.values()))
    return [
        PinnedFile(path=path, size=source.stat().st_size, sha256=digest)
        for (path, source), digest in zip(files.items(), hashes, strict=True)
    ]


def checksum_listing(hashes: Mapping[str, str]) -> bytes:
    """What `sha256sum` prints for these paths, in sorted order."""
    return "".join(f"{hashes[path]}  {path}\n" for path in sorted(hashes)).encode()


def tree_sha256(files: Sequence[PinnedFile]) -> str:
    return sha256(checksum_listing({file.path: file.sha256 for file in files}))
