"""What git must be told about a workspace, so that clones and merges leave its evidence whole."""

import os
import subprocess
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import takewhile
from pathlib import Path

from sealrun.manifests.io.files import write_file

COPY_FILE = ".sealrun-copy"
FIRST_SECRET = b"# Read by `sealrun seal`, and secret:"
LAST_SECRET = b"# End of what `sealrun seal` read."
_EVIDENCE = ("runs", "registrations", "fingerprints", "replies", "reaped", "prices")
_RULES = {
    ".gitignore": (
        # A user's own list, with runs/ or *.json in it, must not drop part of an attempt.
        "!/ledger.jsonl",
        *(f"!/{folder}/{below}" for folder in _EVIDENCE for below in ("", "**")),
        # These two folders may hold secrets of the user's too.
        "!/pools/*/pool.json",
        "!/pools/*/*.age",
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
    line = ["git", "-C", str(folder), *arguments]
    with suppress(OSError):
        printed = subprocess.run(line, input=given, capture_output=True, check=False).stdout
        return [os.fsdecode(part) for part in printed.removesuffix(b"\n").split(b"\0") if part]
    return []


def lines_of(path: Path) -> list[bytes]:
    return path.read_bytes().splitlines() if path.exists() else []


def add_lines(path: Path, new: Sequence[bytes]) -> None:
    """Every line that is there stays as it is."""
    if new:
        old = path.read_bytes() if path.exists() else b""
        old += b"\n" if old and not old.endswith(b"\n") else b""
        write_file(path.resolve(), old + b"".join(line + b"\n" for line in new))


def secret_lines(lines: Iterable[bytes]) -> Iterator[bytes]:
    rest = iter(lines)
    while FIRST_SECRET in rest:
        yield from (line for line in takewhile(LAST_SECRET.__ne__, rest) if line.startswith(b"/"))


def ignored_evidence(root: Path) -> list[str]:
    """Kinds of file that git would leave out. None, if it is to have nothing of the workspace."""
    names = "a/001/journal.jsonl", "a/001/receipt.json", "a/001.jsonl.gz.age", "a/001/a.md"
    tried = ["sealrun.toml", "ledger.jsonl", *(f"{top}/{n}" for top in _EVIDENCE for n in names)]
    ask = ["check-ignore", "--no-index", "--stdin", "-z"]
    found = git(root, *ask, given="\0".join(tried).encode())
    return [] if "sealrun.toml" in found else sorted({path.partition("/")[0] for path in found})


def write_rules(root: Path) -> None:
    for name, rules in _RULES.items():
        lines, ours = lines_of(root / name), [rule.encode() for rule in rules]
        new = [rule for rule in ours if rule not in lines]
        if name == ".gitignore" and (any(r[:1] == b"!" for r in new) or ignored_evidence(root)):
            # The last line that matches decides, so all that must stay out is said again.
            secret = list(dict.fromkeys(secret_lines(lines)))
            new = [*ours, *([FIRST_SECRET, *secret, LAST_SECRET] if secret else ())]
        add_lines(root / name, [] if lines[-len(new) :] == new else new)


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
