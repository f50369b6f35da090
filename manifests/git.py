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
_ATTEMPTS = [f"*/{'[0-9]' * digits}/{below}" for digits in (3, 6) for below in ("", "**")]
# By folder: what is ours in it, and names to try. The rest may be secrets of the user's.
_EVIDENCE = {
    "runs": (["*/", *_ATTEMPTS], "a/001/", "SHA256SUMS a.jsonl a.json pins/a.lock later/a.tsr"),
    "registrations": (["**"], "a/a/", "a.json a.md a.sha256"),
    "fingerprints": (["*.age"], "", "a.age"),
    "replies": (["*/", "*/*.age"], "a/", "a.jsonl.gz.age"),
    "spreads": (["*/", "*/*.bin"], "a/", "a.bin"),
    "reaped": (["*.json"], "", "a.json"),
    "prices": (["*.json"], "", "a.json"),
    "keys": (["signing.pub", "pool.pub"], "", "signing.pub pool.pub"),
    # A user may mean to keep these out altogether.
    "pools": (["*/pool.json", "*/*.age"], "", ""),
}
_RULES = {
    ".gitignore": (
        # A user's own list, with *.lock or *.json in it, must not drop part of an attempt.
        "!/ledger.jsonl",
        *(f"!/{top}/{shape}" for top, (shapes, *_) in _EVIDENCE.items() for shape in shapes),
        "keys/*.key",
        "/runs/*/*/private/",
        "/runs/*/.opening-*/",
        "/runs/*/.lost-*/",
        ".*.partial",
        f"/{COPY_FILE}",
        # Every clone writes these for itself.
        "/reports/",
        "/site/",
    ),
    # Files are named by the hash of their bytes, and two clones' ledgers merge line by line.
    ".gitattributes": ("* -text -ident", "/ledger.jsonl merge=union", "/.gitignore merge=union"),
}

# As git takes paths.
EVIDENCE = [
    *_RULES,
    "ledger.jsonl",
    *(
        f":(glob){top}/{shape}"
        for top, (shapes, *_) in _EVIDENCE.items()
        for shape in shapes
        if not shape.endswith("/")
    ),
]
_TIMEOUT_S = 120


class Failed(Exception):
    """With git's own words."""


def run(folder: Path, *arguments: str, given: bytes = b"") -> bytes:
    """It asks for no password, and Ctrl-C does not cut it off half-way."""
    try:
        done = subprocess.run(
            ["git", "-C", str(folder), *arguments],
            input=given,
            capture_output=True,
            check=False,
            env=os.environ | {"GIT_TERMINAL_PROMPT": "0"},
            timeout=_TIMEOUT_S,
            start_new_session=True,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise Failed(str(error)) from error
    if done.returncode:
        raise Failed(" ".join((done.stderr or done.stdout).decode(errors="replace").split()))
    return done.stdout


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


def _ignored(root: Path, paths: Iterable[str]) -> dict[str, str]:
    """With the file that says so. Nothing, if git is to have none of the workspace."""
    given = "\0".join(["sealrun.toml", *paths]).encode()
    parts = git(root, "check-ignore", "--no-index", "--stdin", "-vz", given=given)
    matches = zip(parts[::4], parts[2::4], parts[3::4], strict=False)
    found = {path: source for source, pattern, path in matches if not pattern.startswith("!")}
    return {} if "sealrun.toml" in found else found


def ignored_evidence(root: Path) -> dict[str, str]:
    """Where git would leave some out, and by which file's rule."""
    tried = (f"{top}/{at}{n}" for top, (_, at, names) in _EVIDENCE.items() for n in names.split())
    found = _ignored(root, ["ledger.jsonl", *tried])
    return {path.partition("/")[0]: source for path, source in found.items()}


def write_rules(root: Path) -> None:
    # No rule of ours overrules a .gitignore further down.
    hidden = [top for top, by in ignored_evidence(root).items() if f"/{top}/" not in f"/{by}"]
    for name, rules in _RULES.items():
        lines, ours = lines_of(root / name), [rule.encode() for rule in rules]
        new = [rule for rule in ours if rule not in lines]
        if name == ".gitignore" and (hidden or any(rule.startswith(b"!") for rule in new)):
            # Git does not look into an ignored folder, so its contents are ignored instead.
            folders = _ignored(root, [f"{top}/" for top in hidden if top in _EVIDENCE])
            opened = [line.encode() for top in folders for line in (f"!/{top}", f"/{top}**")]
            # The last line that matches decides, so all that must stay out is said again.
            secret = list(dict.fromkeys(secret_lines(lines)))
            new = [*opened, *ours, *([FIRST_SECRET, *secret, LAST_SECRET] if secret else ())]
        add_lines(root / name, [] if lines[-len(new) :] == new else new)


def line_ends(data: bytes) -> str:
    """The hint for evidence that git has converted, or nothing."""
    if b"\r" not in data:
        return ""
    return (
        "Its line ends were converted, as git's core.autocrlf does. Run `sealrun init` in the "
        "original workspace, commit .gitattributes, and clone again."
    )


def came_from_a_remote(root: Path) -> bool:
    return bool(git(root, "rev-list", "--max-count=1", "--remotes", "--", "sealrun.toml"))
