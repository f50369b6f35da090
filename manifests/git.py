"""What git must be told about a workspace, so that clones and merges leave its evidence whole."""

import os
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from sealrun.manifests.io.files import write_file

COPY_FILE = ".sealrun-copy"
_RULES = {
    ".gitignore": (
        # A global ignore list, with *.lock or *.json in it, must not drop part of an attempt.
        "!/ledger.jsonl",
        "!/runs/**",
        "!/registrations/**",
        "!/fingerprints/**",
        "!/replies/**",
        "!/reaped/**",
        "!/prices/**",
        "!/pools/**",
        "!/keys/*.pub",
        "keys/*.key",
        "/runs/*/*/private/",
        "/runs/*/.opening-*/",
        "/runs/*/.lost-*/",
        ".*.partial",
        f"/{COPY_FILE}",
        # Every clone writes these for itself.
        "/reports/",
    ),
    # Files are named by the hash of their bytes, and two clones' ledgers merge line by line.
    ".gitattributes": ("* -text -ident", "/ledger.jsonl merge=union", "/.gitignore merge=union"),
}


def git(folder: Path, *arguments: str, given: bytes = b"") -> list[str]:
    """What it prints, split at NULs. Nothing without git, or outside a repository."""
    line = ["git", "--literal-pathspecs", "-C", str(folder), *arguments]
    with suppress(OSError):
        printed = subprocess.run(line, input=given, capture_output=True, check=False).stdout
        return [os.fsdecode(part) for part in printed.removesuffix(b"\n").split(b"\0") if part]
    return []


def lines_of(path: Path) -> list[bytes]:
    return path.read_bytes().splitlines() if path.exists() else []


def insert_lines(path: Path, new: Sequence[bytes], at: int | None = None) -> None:
    """At the end by default. Every line that is there stays as it is."""
    lines = path.read_bytes().splitlines(keepends=True) if path.exists() else []
    before, after = lines[:at], lines[len(lines[:at]) :]
    if before and not before[-1].endswith(b"\n"):
        before.append(b"\n")
    if new:
        write_file(path.resolve(), b"".join([*before, *(line + b"\n" for line in new), *after]))


def write_rules(root: Path) -> None:
    for name, rules in _RULES.items():
        path, ours = root / name, [rule.encode() for rule in rules]
        lines = lines_of(path)
        missing = [rule for rule in ours if rule not in lines]
        if includes := [rule for rule in missing if rule.startswith(b"!")]:
            # The last line that matches decides, so these go before the rules that exclude.
            earlier = [n for n, line in enumerate(lines, 1) if line in ours and line[:1] == b"!"]
            insert_lines(path, includes, max(earlier, default=None))
            missing = [r for r in (missing if earlier else ours) if not r.startswith(b"!")]
        insert_lines(path, missing)


def line_ends(data: bytes) -> str:
    """The mend for evidence that git has converted, or nothing."""
    if b"\r" not in data:
        return ""
    return (
        "Its line ends were converted, as git's core.autocrlf does. Run `sealrun init` in the "
        "original workspace, commit .gitattributes, and clone again."
    )


def came_from_a_remote(root: Path) -> bool:
    return bool(git(root, "rev-list", "--max-count=1", "--remotes", "--", "sealrun.toml"))
