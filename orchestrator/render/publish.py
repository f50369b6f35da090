"""Writing reports, the board and bundles. Nothing here writes into an attempt's folder."""

import secrets
import shutil
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

from sealrun.manifests.errors import BadEvidence, BadInput, SealrunError
from sealrun.manifests.evidence.attempts import (
    LATER,
    PRIVATE,
    RECEIPT_FILE,
)
from sealrun.manifests.evidence.excerpts import Excerpts
from sealrun.manifests.evidence.ledger import Ledger, RolledBack
from sealrun.manifests.evidence.verify import verify
from sealrun.manifests.inputs.row import ROW_FILE
from sealrun.manifests.io.files import read_text, write_file
from sealrun.manifests.progress import counted, warn
from sealrun.manifests.replies import keep_older_replies
from sealrun.manifests.workspace import Workspace
from sealrun.orchestrator.render import stale
from sealrun.orchestrator.render.board import (
    Board,
    attempt_path,
    board_of_pool,
    entry_for,
    make_board,
)
from sealrun.orchestrator.render.bundle import EVIDENCE, bundle_files, cited_files, locator
from sealrun.orchestrator.render.changes import since_published
from sealrun.orchestrator.render.files import Files, Pages, board_files, site_file_words, site_files
from sealrun.orchestrator.render.links import Links, place_of
from sealrun.orchestrator.render.ranking import Entry
from sealrun.orchestrator.render.report import Report, filled_in, outline
from sealrun.orchestrator.render.summary import spreads_of
from sealrun.orchestrator.results.kept_spreads import KeptSpreads
from sealrun.orchestrator.results.records import Rules
from sealrun.orchestrator.results.runs import Run
from sealrun.orchestrator.rows import read_row


def outside_the_evidence(workspace: Workspace, folder: Path) -> Path:
    resolved = folder.resolve()
    in_attempt = any((above / RECEIPT_FILE).exists() for above in (resolved, *resolved.parents))
    if in_attempt or resolved.is_relative_to(workspace.runs):
        cause = "lies among the evidence, where any further file would fail `verify`"
        raise BadInput(cause, place=folder, hint="Give another folder with --out.")
    return resolved


def _write(folder: Path, files: Files, *, sync: bool = False) -> None:
    """Pages can be made again, so they need not wait for the disk."""
    for name, data in counted("writing files", files.items()):
        write_file(folder / name, data, sync=sync)


def ledger_to_publish(workspace: Workspace) -> Ledger:
    with workspace.locked_ledger() as ledger:
        keep_older_replies(workspace, ledger)
    return ledger


def _report_of(workspace: Workspace, path: Path, rules: Rules | None) -> Report:
    ledger, rules = ledger_to_publish(workspace), rules or Rules.given(workspace)
    report = outline(run := Run.open(workspace, path, ledger), rules, ledger)
    warn_of_unsigned_words(report)
    if run.is_complete:
        report = board_of_pool(workspace, rules, run.receipt.pins.pool).placed(report)
    return filled_in(report, ledger)


def warn_of_unsigned_words(report: Report) -> None:
    name = report.run.receipt.row
    with suppress(SealrunError):
        if "deviations" not in read_text(path := report.run.workspace.rows / name / ROW_FILE):
            return
        row = read_row(path)
        known = {*report.run.row.deviations, *report.amended.row.deviations}
        if not known.issuperset(row.deviations):
            warn(
                f"{name} has a deviation that is on no record of this run, and so not in its "
                f'disclosure. If it holds for the run: sealrun amend {name} --why "..."'
            )


def _place_of(report: Report) -> str:
    return place_of(report.run.receipt.row, report.run.receipt.attempt)


def _marked(report: Report, files: Files) -> Files:
    signed = report.run.verified
    return stale.marked(files, signed.key_id, signed.receipt_sha256, ranked=bool(report.standing))


def _write_report(pages: Pages, folder: Path, site: Links, *, beside_siblings: bool) -> None:
    report = pages.report
    files = pages.files(locator(report, EVIDENCE), site, beside_siblings=beside_siblings)
    _write(folder, _marked(report, files) | cited_files(report))


def write_report(
    workspace: Workspace, path: Path, rules: Rules | None = None, out: Path | None = None
) -> tuple[Report, Path]:
    given = out and outside_the_evidence(workspace, out)
    try:
        report = _report_of(workspace, path, rules)
    except BadEvidence as error:
        if not isinstance(error, RolledBack):
            stale.remove_pages_of(workspace, path, given)
        raise
    folder = given or workspace.reports / _place_of(report)
    if given:
        stale.remember(workspace, given)
    places = (workspace.reports / place_of(*sibling) for sibling in report.siblings.items())
    site = Links.of(workspace.settings)
    if beside := not given and (workspace.reports / "board.html").exists():
        site = site.from_a_row
    beside = beside and all(map(Path.is_dir, places))
    _write_report(Pages(report), folder, site, beside_siblings=beside)
    return report, folder


def write_board(
    workspace: Workspace, rules: Rules | None = None, out: Path | None = None
) -> tuple[Board, Path]:
    return BoardWriter(workspace, rules, out).finish()


class BoardWriter:
    """Writes the board, and the report of every row on it."""

    def __init__(
        self, workspace: Workspace, rules: Rules | None = None, out: Path | None = None
    ) -> None:
        self._workspace, self._rules = workspace, rules or Rules.given(workspace)
        self._folder = outside_the_evidence(workspace, out or workspace.reports)
        self._prepared: dict[tuple[str, int], Entry | None] = {}
        self._outlines: dict[str, Report] = {}
        self._spreads, self._excerpts = KeptSpreads(workspace), lru_cache(1)(Excerpts)
        # Held, so that every run of a pool shares one copy of its items.
        self._items: dict[str, object] = {}

    def prepare(self, row: str, attempt: int, ledger: Ledger | None = None) -> Entry | None:
        """May be called ahead, for a run that has ended for good."""
        if (row, attempt) not in self._prepared:
            workspace = self._workspace
            ledger = self._excerpts(ledger).of(row) if ledger else workspace.read_ledger()
            run = Run.open(workspace, attempt_path(workspace, row, attempt), ledger)
            report = outline(run, self._rules, ledger)
            warn_of_unsigned_words(report)
            entry = self._prepared[row, attempt] = entry_for(report)
            # Without the run's items and results.
            self._outlines[run.verified.receipt_sha256] = replace(report, run=replace(run))
            if entry:
                entry.spreads = spreads_of(report, self._spreads)
                self._items |= {run.receipt.pins.pool: run.items} if run.graded else {}
        return self._prepared[row, attempt]

    def finish(self) -> tuple[Board, Path]:
        ledger_to_publish(self._workspace)
        board = make_board(self._workspace, self.prepare)
        ledger, site = self._workspace.read_ledger(), Links.of(self._workspace.settings)
        files = board_files(board, replace(site, root=""), since_published(board, ledger))
        elsewhere = stale.remove_pages(self._workspace, ledger, board, self._folder)
        stale.remove_board_files(ledger, self._folder, keep={*files, *board.site_files()})
        about, excerpts = {}, Excerpts(ledger)
        for ranking in board.rankings:
            for entry in counted("writing reports", ranking.entries):
                placed = ranking.placed(entry, self._outlines[entry.receipt_sha256])
                pages = Pages(report := filled_in(placed, excerpts.of(entry.score.row)))
                folder = self._folder / _place_of(report)
                _write_report(pages, folder, site.from_a_row, beside_siblings=True)
                for folder in elsewhere.get(entry.receipt_sha256, ()):
                    _write_report(pages, folder, site, beside_siblings=False)
                about[entry.receipt_sha256] = report.run.receipt, site_file_words(pages.disclosure)
        files |= site_files(board, lambda entry: about[entry.receipt_sha256])
        _write(self._folder, stale.marked(files, board.key_id))
        return board, self._folder


def export(
    workspace: Workspace, path: Path, rules: Rules | None = None, out: Path | None = None
) -> Path:
    report = _report_of(workspace, path, rules)
    receipt = report.run.receipt
    if report.run.verified.is_bundle:
        raise BadInput("is a bundle already", place=path, hint="Give the attempt under runs/.")
    target = (out or workspace.exports / f"{receipt.row}-{receipt.attempt:03}").resolve()
    outside_the_evidence(workspace, target.parent)
    _require_replaceable(workspace, target)
    pages = _marked(report, Pages(report).files(locator(report), Links.of(workspace.settings)))
    files = bundle_files(report, pages, ledger := workspace.read_ledger(), ledger.head)
    draft = target.with_name(f".{secrets.token_hex(6)}.partial")
    try:
        _write(draft, files, sync=True)
        verify(draft, workspace.public_key, workspace.timestamp_roots())
        if target.exists():
            shutil.rmtree(target)
        draft.rename(target)
    finally:
        shutil.rmtree(draft, ignore_errors=True)
    return target


def _require_replaceable(workspace: Workspace, target: Path) -> None:
    """Only an empty folder, or an earlier bundle to which nobody has added anything."""
    if not target.exists() or (target.is_dir() and not any(target.iterdir())):
        return
    with suppress(SealrunError):
        is_bundle = any(target.glob(f"{LATER}/*-export.json")) and not (target / PRIVATE).exists()
        if is_bundle and verify(target, workspace.public_key, workspace.timestamp_roots()):
            return
    cause = "holds something other than an unchanged bundle"
    raise BadInput(cause, place=target, hint="Move it away, or give another folder with --out.")
