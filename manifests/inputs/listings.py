"""An author's own list of hashes, and holding a snapshot's files against it."""

import os
import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from sealrun.manifests.errors import BadInput
from sealrun.manifests.inputs.row import WeightSource
from sealrun.manifests.io.trees import PinnedFile, is_litter, is_selected

_MOST_NAMED = 10
_SHA256SUM_LINE = re.compile(r"(?P<hash>[0-9a-fA-F]{32,128})[ \t]+\*?(?P<path>.+)")
# As `sha256sum --tag`, BSD's `sha256` and `openssl dgst` print it.
_TAGGED_LINE = re.compile(r"SHA(2-)?256 ?\((?P<path>.+)\) ?= ?(?P<hash>[0-9a-fA-F]{64})")
_HINT = "Give what `sha256sum` prints, or the model.sig that `model_signing sign` writes."


@dataclass(frozen=True)
class Listing:
    path: Path
    format: Literal["sha256sum", "openssf"]
    hashes: dict[str, str]
    # Files and folders that its author left out on purpose.
    ignored: Sequence[str] = ()
    signature: Literal["none", "verified", "not verified"] = "none"


@dataclass(frozen=True)
class Agreement:
    """How a snapshot stands to a listing with which none of its files is at odds."""

    matched: int
    unlisted: list[str]
    left_out: list[str]


def read_checksums(text: str, path: Path) -> Listing:
    entries = []
    for number, line in enumerate(text.split("\n"), 1):
        place, line = f"{path}, line {number}", line.lstrip("\ufeff").strip()
        if not line or line.startswith("#"):
            continue
        # sha256sum starts a line with a backslash if it has doubled those in the name.
        plain = line[1:].replace("\\\\", "\\") if line.startswith("\\") else line
        match = _SHA256SUM_LINE.fullmatch(plain) or _TAGGED_LINE.fullmatch(plain)
        if not match:
            raise BadInput("is not a SHA-256 hash and a file's name", place=place, hint=_HINT)
        if (digits := len(match["hash"])) != 64:
            cause = f"the hash has {digits} digits, where SHA-256 has 64"
            raise BadInput(cause, place=place, hint=_HINT)
        entries.append((place, match["path"], match["hash"]))
    return Listing(path, "sha256sum", hashes_by_path(entries, path))


def hashes_by_path(entries: Iterable[tuple[str, str, str]], path: Path) -> dict[str, str]:
    """From each entry's place, file name and hash."""
    hashes: dict[str, str] = {}
    for place, name, digest in entries:
        if hashes.setdefault(_comparable(name), digest.lower()) != digest.lower():
            cause = f"{name[:200]!r} is listed twice, with different hashes"
            raise BadInput(cause, place=place, hint="Remove the one that is out of date.")
    if not hashes:
        raise BadInput("lists no files", place=path, hint=_HINT)
    return hashes


def _comparable(path: str) -> str:
    """Windows spells separators, and macOS accents, in its own way."""
    parts = unicodedata.normalize("NFC", path).replace("\\", "/").split("/")
    return "/".join(part for part in parts if part not in ("", "."))


def _rooted(hashes: dict[str, str], present: set[str]) -> dict[str, str]:
    """A listing may have been made from a folder further up, as by `sha256sum model/*`."""
    common = os.path.commonpath([os.path.dirname(path) for path in hashes]) + "/"
    starts = [0, *(slash.end() for slash in re.finditer("/", common[:4096]))]
    start = max(starts, key=lambda start: sum(path[start:] in present for path in hashes))
    return {path[start:]: digest for path, digest in hashes.items()}


def check_against(
    listing: Listing,
    weights: WeightSource,
    files: Sequence[PinnedFile],
    *,
    own_sha256: str | None = None,
    allow_unlisted: bool = False,
) -> Agreement:
    """`own_sha256` is the listing's hash: it may lie among the files, but cannot list itself."""
    present = {_comparable(file.path) for file in files}
    listed = _rooted(listing.hashes, present)
    found: dict[str, list[str]] = {"missing": [], "changed": [], "not listed": []}
    unlisted, left_out = list[str](), list[str]()
    for file in files:
        path = _comparable(file.path)
        if listed.get(path) == file.sha256:
            continue
        ignored = any(f"{path}/".startswith(f"{_comparable(i)}/") for i in listing.ignored)
        if file.sha256 == own_sha256 or (path not in listed and (ignored or allow_unlisted)):
            unlisted.append(file.path)
        else:
            found["changed" if path in listed else "not listed"].append(file.path)
    for path in sorted(listed.keys() - present):
        wanted = is_selected(path, weights.include, weights.exclude) and not is_litter(path)
        (found["missing"] if wanted and path != listing.path.name else left_out).append(path)
    problems = [f"{how}: {some(paths)}" for how, paths in found.items() if paths]
    if not problems and len(unlisted) == len(files):
        problems = ["it lists none of the files that the row selects"]
    if problems:
        hint = "Check that it belongs to these weights, and to this revision of them."
        if found["missing"] or found["not listed"]:
            hint += " `exclude` in the row leaves files out on both sides."
        if found["not listed"]:
            hint += " --allow-unlisted pins the unlisted ones as they are."
        cause = "\n  ".join([f"does not describe the weights {weights.name!r}:", *problems])
        raise BadInput(cause, place=listing.path, hint=hint)
    return Agreement(len(files) - len(unlisted), unlisted, left_out)


def some(paths: Sequence[str]) -> str:
    more = f" and {len(paths) - _MOST_NAMED:,} more" if len(paths) > _MOST_NAMED else ""
    return ", ".join(path[:200] for path in paths[:_MOST_NAMED]) + more
