"""Removing what an earlier `report` wrote, where it would state a rank that no longer holds.

Our pages and pictures end with a mark, which also holds the name that we gave the file. So a
user's own files, copies and bundles are left alone.
"""

import json
import os
import re
from collections import defaultdict
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import quote

from sealrun.manifests import upgrade
from sealrun.manifests.errors import SealrunError
from sealrun.manifests.evidence.attempts import RECEIPT_FILE
from sealrun.manifests.evidence.facts import Exposed
from sealrun.manifests.evidence.ledger import Ledger
from sealrun.manifests.io.digests import sha256
from sealrun.manifests.io.files import append_lines, read_bytes, whole_lines
from sealrun.manifests.workspace import Workspace
from sealrun.orchestrator.render.board import Board
from sealrun.orchestrator.render.bundle import EVIDENCE
from sealrun.orchestrator.render.files import Files
from sealrun.orchestrator.render.links import place_of

# In reports/: the folders that were given with --out for a single attempt's report.
_GIVEN_FOLDERS = ".given-folders"
_PAGES = ("report.html", "report.md", "disclosure.md")
# By suffix: a last line that no reader sees.
_MARK_LINES = {".html": "\n<!-- {} -->\n", ".svg": "\n<!-- {} -->\n", ".md": "\n[sealrun]: #{}\n"}
_MARK = re.compile(r"sealrun:(?P<name>\w+):(?P<of>\w+):(?P<ranked>[01]):\S+( -->)?\s*")
_LINK = re.compile(rf'href="({EVIDENCE}[^"]+)"')
_BOARD = "board"


def _name_hash(name: str) -> str:
    """A name itself could end a comment."""
    return sha256(name.encode())[:12]


def marked(files: Files, key_id: str, receipt: str = _BOARD, *, ranked: bool = True) -> Files:
    """The files of the report of one receipt, or else of the board."""

    def mark(name: str) -> bytes:
        line = _MARK_LINES.get(Path(name).suffix, "")
        return line.format(f"sealrun:{_name_hash(name)}:{receipt}:{ranked:d}:{key_id}").encode()

    return {name: data + mark(name) for name, data in files.items()}


def _mark_in(name: str, text: str) -> tuple[str, bool] | None:
    """Whose file it is, and whether it states a rank."""
    found = _MARK.fullmatch(text, max(0, text.rfind("sealrun:")))
    if found and found["name"] == _name_hash(name):
        return found["of"], found["ranked"] == "1"
    return None


def _text(path: Path) -> str:
    with suppress(SealrunError, OSError):
        if path.is_file() and not path.is_symlink():
            return read_bytes(path).decode(errors="replace")
    return ""


def _json(text: str) -> dict[str, Any]:
    with suppress(ValueError, RecursionError):
        if isinstance(found := json.loads(text), dict):
            return found
    return {}


def _remove_if_empty(*folders: Path) -> None:
    for folder in folders:
        with suppress(OSError):
            folder.rmdir()


class _Page:
    """What a folder holds of the report of one of this workspace's runs."""

    def __init__(self, workspace: Workspace, receipts: Collection[str], folder: Path) -> None:
        self.folder, self.receipt, self.states_a_rank = folder, "", False
        self._names: list[str] = []
        if os.path.lexists(folder / RECEIPT_FILE):
            return  # A bundle is signed as it is.
        texts = {name: _text(folder / name) for name in ("report.json", *_PAGES)}
        found: dict[str, tuple[str, bool]] = {}
        data = _json(texts["report.json"])
        if {"receipt_sha256", "key_id", "claims"} <= data.keys():
            found["report.json"] = str(data["receipt_sha256"]), bool(data.get("ranks"))
        for name in _PAGES:
            if said := _mark_in(name, texts[name]) or upgrade.unmarked_page(name, texts[name]):
                found[name] = said
        if not found:
            return
        receipt, keys = [*found.values()][-1][0], workspace.public_key.every
        if receipt in receipts or any(key.id in texts[name] for key in keys for name in found):
            self._names, self.receipt = list(found), receipt
            self.states_a_rank = any(ranked for _, ranked in found.values())

    def _cited(self) -> list[str]:
        """The copies of evidence that the page links to."""
        links = set(_LINK.findall(_text(self.folder / "report.html")))
        copies = (path for path in (self.folder / EVIDENCE).rglob("*") if path.is_file())
        names = (path.relative_to(self.folder).as_posix() for path in copies)
        return [name for name in names if quote(name) in links]

    def remove(self) -> None:
        if not self._names:
            return
        for path in (self.folder / "pictures").glob("*.svg"):
            mark = _mark_in(f"pictures/{path.name}", text := _text(path))
            if mark[0] != _BOARD if mark else upgrade.is_report_picture(path.name, text):
                path.unlink(missing_ok=True)
        for name in [*self._cited(), *self._names]:
            (self.folder / name).unlink(missing_ok=True)
            _remove_if_empty(*(self.folder / above for above in Path(name).parents[:-1]))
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
    counting = {
        entry.receipt_sha256: folder / place_of(entry.score.row, entry.attempt)
        for ranking in board.rankings
        for entry in ranking.entries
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
    # A site file has its task's shape, with no room for a mark. The last board names it.
    pools, site_files = {fact.pool for fact in ledger.facts(Exposed)}, set()
    with suppress(LookupError, TypeError, AttributeError):
        for ranking in _json(_text(folder / "board.json"))["rankings"]:
            pools.add(str(ranking["pool"]))  # The ledger may lack some.
            site_files.add(ranking.get("site_file"))
    for path in [*folder.glob("site/*.json"), *folder.glob("pictures/*.svg")]:
        if (name := path.relative_to(folder).as_posix()) in keep:
            continue
        text = _text(path)
        is_ours = (name in site_files and _json(text)) or _mark_in(name, text) == (_BOARD, True)
        if is_ours or upgrade.is_board_file(path.name, text, pools):
            path.unlink(missing_ok=True)
            _remove_if_empty(path.parent)
