"""Writing reports, the board and bundles. Nothing here writes into an attempt's folder."""

import os
import secrets
import shutil
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from urllib.parse import quote

from sealrun.manifests.errors import BadEvidence, BadInput, SealrunError
from sealrun.manifests.evidence.attempts import (
    LATER,
    MARKER_FILE,
    PRIVATE,
    RECEIPT_FILE,
    AttemptFolder,
)
from sealrun.manifests.evidence.ledger import Ledger, RolledBack
from sealrun.manifests.evidence.scores import Export
from sealrun.manifests.evidence.verify import BUNDLE_SUMS, verify
from sealrun.manifests.inputs.row import ROW_FILE
from sealrun.manifests.io.digests import sha256
from sealrun.manifests.io.files import pretty_json, read_bytes, write_file
from sealrun.manifests.io.trees import checksum_listing
from sealrun.manifests.progress import counted, warn
from sealrun.manifests.replies import keep_older_replies
from sealrun.manifests.workspace import Workspace
from sealrun.orchestrator.contracts.board import RankedRow
from sealrun.orchestrator.render import stale
from sealrun.orchestrator.render.board import (
    Board,
    attempt_path,
    board_of_pool,
    entry_for,
    make_board,
)
from sealrun.orchestrator.render.disclosure import PARTS, disclosure
from sealrun.orchestrator.render.files import Files, Locate, board_files, place_of, report_files
from sealrun.orchestrator.render.ranking import Entry, Ranking, views_of
from sealrun.orchestrator.render.report import Report, filled_in, outline
from sealrun.orchestrator.results.chains import VerifiedAttempt
from sealrun.orchestrator.results.grading import graded
from sealrun.orchestrator.results.records import Rules
from sealrun.orchestrator.results.runs import Run
from sealrun.orchestrator.rows import read_row
from sealrun.orchestrator.tasks import json_from, running


def _outside_the_evidence(workspace: Workspace, folder: Path) -> Path:
    resolved = folder.resolve()
    in_attempt = any((above / RECEIPT_FILE).exists() for above in (resolved, *resolved.parents))
    if in_attempt or resolved.is_relative_to(workspace.runs):
        cause = "lies among the evidence, where any further file would fail `verify`"
        raise BadInput(cause, place=folder, hint="Give another folder with --out.")
    return resolved


def _write(folder: Path, files: Files) -> None:
    for name, data in counted("writing files", files.items()):
        write_file(folder / name, data)


def _ledger_to_publish(workspace: Workspace) -> Ledger:
    with workspace.locked_ledger() as ledger:
        keep_older_replies(workspace, ledger)
    return ledger


def _report_of(workspace: Workspace, path: Path, rules: Rules | None) -> Report:
    ledger, rules = _ledger_to_publish(workspace), rules or Rules.given(workspace)
    report = outline(run := Run.open(workspace, path, ledger), rules, ledger)
    _warn_of_unsigned_words(report)
    if run.is_complete:
        report = board_of_pool(workspace, rules, run.receipt.pins.pool).placed(report)
    return filled_in(report, ledger)


def _warn_of_unsigned_words(report: Report) -> None:
    name = report.run.receipt.row
    with suppress(SealrunError):
        row = read_row(report.run.workspace.rows / name / ROW_FILE)
        known = {*report.run.row.deviations, *report.amended.row.deviations}
        if not known.issuperset(row.deviations):
            warn(
                f"{name} has a deviation that is on no record of this run, and so not in its "
                f'disclosure. If it holds for the run: sealrun amend {name} --why "..."'
            )


def _place_of(report: Report) -> str:
    return place_of(report.run.receipt.row, report.run.receipt.attempt)


def _is_an_amendment(file: str) -> bool:
    """Any other file of evidence lies in an attempt's folder."""
    return file.startswith("registrations/")


def _marked_files(report: Report, locate: Locate, *, beside_siblings: bool = False) -> Files:
    files = report_files(report, locate, beside_siblings=beside_siblings)
    signed = report.run.verified
    return stale.marked(files, signed.key_id, signed.receipt_sha256, ranked=bool(report.standing))


def _write_report(report: Report, folder: Path, *, beside_siblings: bool = False) -> None:
    attempts = report.attempts.items()
    paths = {n: one.folder.path for n, one in attempts if isinstance(one, VerifiedAttempt)}

    def locate(attempt: int, file: str) -> str:
        start = report.run.workspace.root if _is_an_amendment(file) else paths[attempt]
        return quote(os.fsencode(os.path.relpath(start / file, folder)))

    _write(folder, _marked_files(report, locate, beside_siblings=beside_siblings))


def write_report(
    workspace: Workspace, path: Path, rules: Rules | None = None, out: Path | None = None
) -> tuple[Report, Path]:
    given = out and _outside_the_evidence(workspace, out)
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
    _write_report(report, folder, beside_siblings=not given and all(map(Path.is_dir, places)))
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
        self._folder = _outside_the_evidence(workspace, out or workspace.reports)
        self._prepared: dict[tuple[str, int], Entry | None] = {}
        self._outlines: dict[str, Report] = {}
        # Held, so that every run of a pool shares one copy of its items.
        self._items: dict[str, object] = {}

    def prepare(self, row: str, attempt: int, ledger: Ledger | None = None) -> Entry | None:
        """May be called ahead, for a run that has ended for good."""
        if (row, attempt) not in self._prepared:
            workspace, ledger = self._workspace, ledger or self._workspace.read_ledger()
            run = Run.open(workspace, attempt_path(workspace, row, attempt), ledger)
            report = outline(run, self._rules, ledger)
            _warn_of_unsigned_words(report)
            entry = self._prepared[row, attempt] = entry_for(report)
            # Without the run's items and results.
            self._outlines[run.verified.receipt_sha256] = replace(report, run=replace(run))
            if entry and report.method and run.is_complete:
                with suppress(BadInput):  # Without its replies, its ties are unknown.
                    found = graded(run, report.method)
                    names = {view.metric.name for view in views_of(entry.score)}
                    entry.spreads = {name: found.spread(name) for name in names}
                    self._items[run.receipt.pins.pool] = run.items
        return self._prepared[row, attempt]

    def finish(self) -> tuple[Board, Path]:
        _ledger_to_publish(self._workspace)
        board = make_board(self._workspace, self.prepare)
        ledger, files = self._workspace.read_ledger(), board_files(board)
        site_files = {ranking: name for name, ranking in board.site_files().items()}
        elsewhere = stale.remove_pages(self._workspace, ledger, board, self._folder)
        stale.remove_board_files(ledger, self._folder, keep={*files, *site_files.values()})
        for ranking in board.rankings:
            rows = []
            for entry in counted("writing reports", ranking.entries):
                report = filled_in(
                    ranking.placed(entry, self._outlines[entry.receipt_sha256]), ledger
                )
                _write_report(report, self._folder / _place_of(report), beside_siblings=True)
                for folder in elsewhere.get(report.run.verified.receipt_sha256, ()):
                    _write_report(report, folder)
                if ranking in site_files:
                    rows.append(_ranked_row(ranking, entry, report))
            if ranking in site_files:
                with running(task := ranking.sample.task.name):
                    content = json_from(task, "site_file", ranking.extras.site_file(rows))
                files[site_files[ranking]] = pretty_json(content)
        _write(self._folder, stale.marked(files, board.key_id))
        return board, self._folder


def _ranked_row(ranking: Ranking, entry: Entry, report: Report) -> RankedRow:
    said = disclosure(report)
    paragraphs = {
        "warnings": said.warnings,
        "cost": said.paragraphs("cost"),
        "conditions": said.paragraphs("timing", "place"),
        "system": said.paragraphs(*PARTS["Model and serving disclosure"]),
    }
    return RankedRow(
        title=report.title,
        row=report.amended.row,
        receipt=report.run.receipt,
        score=entry.score,
        hardware=entry.hardware,
        ranks=entry.ranks,
        doubts={view.name: entry.doubts_about(view) for view in ranking.views},
        disclosure=paragraphs,
    )


def export(
    workspace: Workspace, path: Path, rules: Rules | None = None, out: Path | None = None
) -> Path:
    """The attempt's public files, its report and the row's other attempts, all under a signature.

    Files are taken by the names that were verified, so nothing else can come along.
    """
    report = _report_of(workspace, path, rules)
    receipt = report.run.receipt
    if report.run.verified.is_bundle:
        raise BadInput("is a bundle already", place=path, hint="Give the attempt under runs/.")
    target = (out or workspace.exports / f"{receipt.row}-{receipt.attempt:03}").resolve()
    _outside_the_evidence(workspace, target.parent)
    _require_replaceable(workspace, target)

    def locate(attempt: int, file: str) -> str:
        own = attempt == receipt.attempt or _is_an_amendment(file)
        return file if own else f"attempts/{attempt:03}/{file}"

    files = _marked_files(report, lambda attempt, file: quote(locate(attempt, file)))
    for number, attempt in report.attempts.items():
        if isinstance(attempt, VerifiedAttempt):
            for name in attempt.verified.public_files:
                files[locate(number, name)] = (attempt.folder.path / name).read_bytes()
    for document in report.amended.documents:
        files |= {workspace.relative(file): read_bytes(file) for file in document.files()}
    files.pop(MARKER_FILE, None)
    files[".gitattributes"] = b"* -text\n"
    files[BUNDLE_SUMS] = checksum_listing({name: sha256(data) for name, data in files.items()})
    ledger = workspace.read_ledger()
    hashes = {
        n: end.receipt_sha256 for (row, n), end in ledger.closed().items() if row == receipt.row
    }
    not_shown = {n: hashes.get(n) for n, one in report.attempts.items() if isinstance(one, str)}
    record = Export(
        row=receipt.row, attempt=receipt.attempt, ledger_head=ledger.head, not_shown=not_shown
    )
    draft = target.with_name(f".{secrets.token_hex(6)}.partial")
    try:
        _write(draft, files)
        added = files.keys() - set(report.run.verified.public_files)
        AttemptFolder(draft).add_later(record, workspace.signer, covering=added)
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
