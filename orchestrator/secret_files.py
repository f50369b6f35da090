"""Keeping the files that `seal` read out of git, and finding secrets that git has taken already."""

import os
import re
import shlex
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from sealrun.manifests.errors import BadInput
from sealrun.manifests.evidence.ledger import LEDGER_FILE
from sealrun.manifests.git import (
    FIRST_SECRET,
    LAST_SECRET,
    add_lines,
    git,
    lines_of,
    secret_lines,
    write_rules,
)
from sealrun.manifests.inputs.items import Items
from sealrun.manifests.inputs.pools import RECORD_FILE
from sealrun.manifests.workspace import SETTINGS_FILE, Workspace
from sealrun.orchestrator.pools import open_pool

_MOST_NAMED = 5
# A smaller file, such as an empty __init__.py, may be anybody's.
_SMALLEST_SECRET = 32
# Text that every file format spells alike, and that is too long to be met by chance.
_PASSAGE = re.compile(r" [\w ]{32,80}")
_SAMPLE, _ENOUGH_PASSAGES = 200, 3


@dataclass(frozen=True)
class Leak:
    # From the repository's top.
    paths: list[str]
    # False if only past commits hold them.
    is_current: bool

    @property
    def _named(self) -> str:
        return shlex.join(self.paths[:_MOST_NAMED]) + (" ..." if self.paths[_MOST_NAMED:] else "")

    @property
    def detail(self) -> str:
        where = "git tracks, or would add," if self.is_current else "git's history holds"
        return f"{where} these secret files: {self._named}"

    @property
    def hint(self) -> str:
        past = "Whoever can read a commit that has them knows them: rewrite it, or retire them."
        now = f"Move them out of the repository, or run `git rm --cached -- {self._named}`."
        return f"{now} {past}" if self.is_current else past


def _top(workspace: Workspace) -> Path:
    """The workspace may lie deep in a repository, or in none yet."""
    return Path(*git(workspace.root, "rev-parse", "--show-toplevel") or [str(workspace.root)])


def _pattern(path: Path, base: Path) -> bytes:
    escaped = re.sub(rb"[\\*?[ ]", rb"\\\g<0>", os.fsencode(path.relative_to(base)))
    return b"/" + re.sub(rb"[\r\n]", b"?", escaped)


def _listed(ignore_file: Path) -> Iterator[Path]:
    for line in secret_lines(lines_of(ignore_file)):
        yield ignore_file.parent / os.fsdecode(re.sub(rb"\\(.)", rb"\1", line[1:]))


def _ignore(ignore_file: Path, base: Path, paths: Iterable[Path]) -> None:
    there = set(lines_of(ignore_file))
    if new := sorted({_pattern(path, base) for path in paths} - there):
        add_lines(ignore_file, [FIRST_SECRET, *new, LAST_SECRET])


def _blobs(top: Path, paths: Sequence[Path]) -> list[str]:
    """What git calls their contents, under any name."""
    # A command line holds only so many.
    batches = (map(str, paths[n : n + 400]) for n in range(0, len(paths), 400))
    printed = ("".join(git(top, "hash-object", "--no-filters", "--", *some)) for some in batches)
    return " ".join(printed).split()


def keep_out_of_git(
    workspace: Workspace,
    pool: str,
    files: Iterable[Path],
    warn: Callable[[str], None],
    folder: Path | None = None,
) -> list[str]:
    """Returns those that git has already. Another repository's files are not ours to hide.

    A `folder` that holds the files is ignored as a whole, with whatever is put there later.
    """
    root, top = workspace.root, _top(workspace)
    # A glob such as *.jsonl also names the ledger.
    read = {file.resolve() for file in files if file.is_file()}
    read -= {root / LEDGER_FILE, root / SETTINGS_FILE}
    sizes = {path: size for path in read if (size := path.stat().st_size) >= _SMALLEST_SECRET}
    blobs = dict(zip(_blobs(top, list(sizes)), sizes.values(), strict=False))
    workspace.state().add_files(pool, blobs)
    if paths := {
        path for path in ({folder.resolve()} if folder else read) if path.is_relative_to(top)
    }:
        inside = {path for path in paths if path.is_relative_to(root)}
        with workspace.locked():
            write_rules(root)
            _ignore(root / ".gitignore", root, inside)
            _ignore(top / ".gitignore", top, paths - inside)
            # Here too, since `git reset --hard` and `git stash` take lines out of .gitignore.
            for exclude_file in git(top, "rev-parse", "--git-path", "info/exclude"):
                _ignore(top / exclude_file, top, paths)
            # Format 2's `!/pools/**` outranks that file.
            for path in (path for path in paths if path.is_relative_to(workspace.pools)):
                _ignore(beside := path.with_name(".gitignore"), path.parent, [path, beside])
    for leak in (found := _in_git(top, paths, blobs)):
        warn(f"{leak.detail}. {leak.hint}")
    return [path for leak in found for path in leak.paths]


def leaks(workspace: Workspace) -> list[Leak]:
    """Of what `seal` read, of the keys and replies, and of any file that quotes a sealed pool."""
    root, top = workspace.root, _top(workspace)
    paths = {path for folder in {root, top} for path in _listed(folder / ".gitignore")}
    paths |= {workspace.signing_key, workspace.pool_key}
    paths |= {folder.private for folder in workspace.attempts()}
    blobs: dict[str, int] = {}
    for record in workspace.pools.glob(f"*/{RECORD_FILE}"):
        with suppress(BadInput):  # `doctor` says elsewhere why a pool does not open.
            if not (pool := workspace.pool(record.parent.name)).record.public:
                blobs |= workspace.state().files_of(pool.record.name)
                paths |= _quoting(top, open_pool(workspace, pool))
    return _in_git(top, paths, blobs)


def _quoting(top: Path, items: Items) -> set[Path]:
    """Finds renamed copies, and the files of pools that were sealed before they were ignored."""
    sample = [items[n] for n in range(0, len(items), len(items) // _SAMPLE + 1)]
    each = [{*_PASSAGE.findall(item.content().decode(errors="replace"))} for item in sample]
    # What items share, such as their instructions, may stand in a row's prompt too.
    counts = Counter(passage for passages in each for passage in passages)
    chosen = [
        max((passage for passage in passages if counts[passage] == 1), key=len, default="")
        for item, passages in zip(sample, each, strict=True)
        if item.split != "open"
    ]
    if not (patterns := "\n".join(filter(None, chosen)).encode()):
        return set()
    # Each match is printed as its file, a NUL, its text and a line end.
    found = "\0".join(git(top, "grep", "--untracked", "-IFoz", "-f", "-", given=patterns))
    hits = Counter(line.partition("\0")[0] for line in set(found.split("\n")))
    return {top / path for path, count in hits.items() if count >= _ENOUGH_PASSAGES}


def _is_a_plain_file(path: Path) -> bool:
    return path.is_file() and not path.is_symlink()


def _in_git(top: Path, paths: set[Path], blobs: Mapping[str, int]) -> list[Leak]:
    """By their names, and by their contents, of which `blobs` also has the sizes."""
    taken = "ls-files", "-z", "--cached", "--others", "--exclude-standard"
    # Also on merged branches and in the stash, which `git log` would pass over.
    log = "log", "--all", "--full-history", "-m", "--root", "-z", "--format=", "--name-only"
    current, ever = set[str](), set[str]()
    if names := [f":(literal){p.relative_to(top)}" for p in paths if p.is_relative_to(top)]:
        current, ever = {*git(top, *taken, "--", *names)}, {*git(top, *log, "--", *names)}
    if sizes := set(blobs.values()):
        files = [name for name in git(top, *taken) if _is_a_plain_file(top / name)]
        alike = [name for name in files if (top / name).stat().st_size in sizes]
        named = zip(alike, _blobs(top, [top / name for name in alike]), strict=False)
        current |= {name for name, blob in named if blob in blobs}
        stored = git(top, "cat-file", "--batch-check", given="\n".join(blobs).encode())
        if there := re.findall(r"^(\w+) blob ", "".join(stored), re.M):
            ever |= {*git(top, *log, *(f"--find-object={blob}" for blob in there))}
    found = (current, True), (ever - current, False)
    return [Leak(sorted(names), is_current) for names, is_current in found if names]
