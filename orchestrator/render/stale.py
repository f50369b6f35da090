"""Removing what an earlier `report` wrote, where it would state a rank that no longer holds.

A file is known for ours by its place and its content together. So the files of earlier releases
are found too, and a user's own files, copies and bundles are left alone.
"""

import json
import os
import re
from collections import defaultdict
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from sealrun.manifests.errors import SealrunError
from sealrun.manifests.evidence.attempts import RECEIPT_FILE
from sealrun.manifests.evidence.facts import Exposed
from sealrun.manifests.evidence.ledger import Ledger
from sealrun.manifests.io.files import append_lines, read_bytes, whole_lines
from sealrun.manifests.workspace import Workspace
from sealrun.orchestrator.render.board import Board
from sealrun.orchestrator.render.render import place_of

# In reports/: the folders that were given with --out for a single attempt's report.
_GIVEN_FOLDERS = ".given-folders"
# Each file of a run's report, and how it names its receipt.
_PAGE_FILES = {
    "report.json": r'"receipt_sha256": "(\w{64})",\s+"key_id"',
    "report.html": r"<p>The receipt has the hash (\w{64}), and is signed by",
    "report.md": r"Its receipt has the hash `(\w{64})`, and is signed by",
    "disclosure.md": r"the receipt's hash is `(\w{64})`",
}
_RANK = re.compile(r', rank \d+ of \d+|"ranks": \{\s*"')
_PAGE_PICTURE = re.compile(
    r"(timeline-\d+|latency(-by-size)?|reliability-(choice|noul|score))\.svg"
)
_OUR_SVG = '<svg xmlns="http://www.w3.org/2000/svg" class="plot" role="img"'
_SITE_KEYS = ["benchmark", "G_med", "headline", "board", "systems"]


def _text(path: Path) -> str:
    with suppress(SealrunError, OSError):
        if path.is_file() and not path.is_symlink():
            return read_bytes(path).decode(errors="replace")
    return ""


def _remove_if_empty(*folders: Path) -> None:
    for folder in folders:
        with suppress(OSError):
            folder.rmdir()


class _Page:
    """What a folder holds of the report of one of this workspace's runs."""

    def __init__(self, workspace: Workspace, receipts: Collection[str], folder: Path) -> None:
        self.folder, self.receipt = folder, ""
        self._texts: dict[str, str] = {}
        if os.path.lexists(folder / RECEIPT_FILE):
            return  # A bundle is signed as it is.
        found = {}
        for name, pattern in _PAGE_FILES.items():
            if named := re.search(pattern, text := _text(folder / name)):
                found[name], receipt = text, named[1]
        keys = [key.id for key in workspace.public_key.every]
        if found and (receipt in receipts or any(k in t for k in keys for t in found.values())):
            self._texts, self.receipt = found, receipt

    @property
    def states_a_rank(self) -> bool:
        return any(map(_RANK.search, self._texts.values()))

    def remove(self) -> None:
        if not self._texts:
            return
        for path in (self.folder / "pictures").glob("*.svg"):
            if _PAGE_PICTURE.fullmatch(path.name) and _text(path).startswith(_OUR_SVG):
                path.unlink(missing_ok=True)
        for name in self._texts:
            (self.folder / name).unlink(missing_ok=True)
        _remove_if_empty(self.folder / "pictures")


def _given_folders(workspace: Workspace) -> list[Path]:
    lines = whole_lines(workspace.reports / _GIVEN_FOLDERS)
    return [Path(os.fsdecode(line)) for line in lines]


def remember(workspace: Workspace, folder: Path) -> None:
    """Nothing else tells a page that we wrote at some depth from a copy that the user keeps."""
    if folder not in _given_folders(workspace):
        with suppress(OSError):  # With --out, the workspace may be read-only.
            workspace.reports.mkdir(exist_ok=True)
            append_lines(workspace.reports / _GIVEN_FOLDERS, os.fsencode(folder) + b"\n")


def remove_pages(
    workspace: Workspace, ledger: Ledger, board: Board, folder: Path
) -> dict[str, list[Path]]:
    """Below the board's folder: those that state a rank, or are of a run that was left out.

    Gives, by receipt, the other folders that hold a run of the board. Those are to be written anew.
    """
    runs = (entry.report.run for ranking in board.rankings for entry in ranking.entries)
    counting = {
        run.verified.receipt_sha256: folder / place_of(run.receipt.row, run.receipt.attempt)
        for run in runs
    }
    receipts = {closed.receipt_sha256: key for key, closed in ledger.closed().items()}
    left_out = {(one.row, one.attempt) for one in board.left_out}
    usual = {p for p in folder.glob("*/[0-9][0-9][0-9]*") if p.name.isdigit() and p == p.resolve()}
    given = {path for path in _given_folders(workspace) if path.is_relative_to(folder)}
    elsewhere = defaultdict(list)
    for path in sorted({folder, *usual, *given} - {*counting.values()}):
        page = _Page(workspace, receipts, path)
        key = receipts.get(page.receipt)
        if key and path not in {folder, folder / place_of(*key), *given}:
            continue  # The user's copy.
        if page.receipt in counting:
            elsewhere[page.receipt].append(path)
        elif page.states_a_rank or key in left_out:
            page.remove()
            if path in usual:
                _remove_if_empty(path, path.parent)
    return elsewhere


def remove_pages_of(workspace: Workspace, attempt: Path, given: Path | None) -> None:
    """An attempt no longer verifies, so the page that `report` would have replaced must go."""
    attempt = attempt.resolve()
    if attempt.parent.parent != workspace.runs:
        return
    place = attempt.relative_to(workspace.runs)
    with suppress(SealrunError):
        closed = workspace.read_ledger().closed()
        receipts = {end.receipt_sha256: place_of(*key) for key, end in closed.items()}
        page = _Page(workspace, receipts, given or workspace.reports / place)
        if receipts.get(page.receipt, str(place)) == str(place):
            page.remove()


def remove_board_files(ledger: Ledger, folder: Path, keep: Collection[str]) -> None:
    """The site files and pictures of rankings that are gone, or go by another name now."""
    pools = {fact.pool for fact in ledger.facts(Exposed)}
    with suppress(ValueError, LookupError, TypeError, RecursionError):  # The ledger may lack some.
        pools.update(str(r["pool"]) for r in json.loads(_text(folder / "board.json"))["rankings"])
    stem = rf"({'|'.join(map(re.escape, pools))})(-hosted)?(-\d\d?)?"
    for path in [*folder.glob("site/*.json"), *folder.glob("pictures/*.svg")]:
        if path.relative_to(folder).as_posix() in keep:
            continue
        is_picture = re.fullmatch(rf"{stem}-(cost|latency)\.svg", path.name)
        if (is_picture and _text(path).startswith(_OUR_SVG)) or (
            re.fullmatch(rf"{stem}-results\.json", path.name) and _is_a_site_file(path)
        ):
            path.unlink(missing_ok=True)
            _remove_if_empty(path.parent)


def _is_a_site_file(path: Path) -> bool:
    with suppress(ValueError, TypeError, RecursionError):
        return list(json.loads(_text(path))) == _SITE_KEYS
    return False
