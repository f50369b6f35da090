"""The public site: one folder that can be uploaded anywhere."""

import gc
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from cryptography.hazmat.primitives.serialization import Encoding

from sealrun.manifests.errors import BadInput, SealrunError
from sealrun.manifests.evidence.ledger import Ledger
from sealrun.manifests.evidence.receipt import Receipt
from sealrun.manifests.inputs.pools import RECORD_FILE, Pool
from sealrun.manifests.io.digests import sha256
from sealrun.manifests.io.files import locked, pretty_json, read_bytes
from sealrun.manifests.io.markup import page_bytes
from sealrun.manifests.progress import counted, warn
from sealrun.manifests.workspace import Workspace
from sealrun.orchestrator.render import changes as publications
from sealrun.orchestrator.render.board import Board, make_board
from sealrun.orchestrator.render.changes import Changes
from sealrun.orchestrator.render.files import Files, board_files, site_files
from sealrun.orchestrator.render.links import EVALS, PUBLIC_FILES, Links
from sealrun.orchestrator.render.publish import ledger_to_publish, outside_the_evidence
from sealrun.orchestrator.render.queue import Waiting
from sealrun.orchestrator.render.site_folder import SiteFolder
from sealrun.orchestrator.render.site_rows import Placing, ReadRow, RowMaker, WrittenRow
from sealrun.orchestrator.render.summary import Summary
from sealrun.orchestrator.render.templating import render
from sealrun.orchestrator.render.workers import FEWEST_JOBS, Workers, meanwhile
from sealrun.orchestrator.results.records import Rules

_NOT_FOR_A_SITE = """.git keys pools rows submissions registrations replies spreads prices reaped
    fingerprints reports exports"""
_SELDOM = 100_000, 10**9
Queue = Callable[[], Sequence[Waiting]]


@dataclass(frozen=True)
class Site:
    folder: Path
    board: Board
    changes: Changes | None
    # Whether the board differs from the one that was last published.
    is_news: bool
    # How many rows had their pages and bundles written anew.
    written: int


def write_site(
    workspace: Workspace, out: Path | None, queue_of: Queue, *, record: bool = True
) -> Site:
    path = outside_the_evidence(workspace, out or workspace.root / "site")
    ours = [workspace.root / name for name in _NOT_FOR_A_SITE.split()]
    if workspace.root.is_relative_to(path) or any(map(path.is_relative_to, ours)):
        cause = "is, holds or lies in a folder that the workspace needs for itself"
        raise BadInput(cause, place=path, hint="Give another folder with --out.")
    _ = workspace.signer
    path.mkdir(parents=True, exist_ok=True)
    is_long, owner = len([*workspace.runs.glob("*")]) >= FEWEST_JOBS, workspace.public_key.every[-1]
    with locked(path), _seldom_collecting():
        with meanwhile(lambda: SiteFolder(path, owner.id), is_long=is_long) as opened:
            workspace.skim_ledger()
            ledger_to_publish(workspace)
            folder = opened()
        with meanwhile(queue_of, is_long=is_long) as queue:
            return _fill(workspace, folder, queue, record=record)


def _fill(workspace: Workspace, folder: SiteFolder, queue_of: Queue, *, record: bool) -> Site:
    site = Links.of(workspace.settings, "", is_public=True)
    pools = sorted(path.parent for path in workspace.pools.glob(f"*/{RECORD_FILE}"))
    records = {path.name: Pool.load(path) for path in pools}
    maker = RowMaker(workspace, Rules.given(workspace), folder, site.from_a_row)
    with closing(Workers(maker.read, maker.write)) as workers:
        rows = _Rows(maker, workers)
        board = make_board(workspace, rows.summary)
        count = rows.write(board)
    kept = {name for row in rows.written.values() for name in row.files}
    withdrawn = rows.written.keys() & {note.row for note in board.withdrawn}
    last = {row: max(rows.written[row].words) for row in withdrawn}
    with meanwhile(lambda: site_files(board, rows.about), is_long=maker.has_many) as tasks_files:
        queue = queue_of()  # If it fails, nothing is on record as published.
        changes, is_news = publications.publish(workspace, board, record=record)
        files = board_files(board, site, changes, queue, last)
        files |= _guides(workspace, board, site, records, queue)
        files |= _beside_the_board(workspace, records, kept) | tasks_files()
    folder.write(files)
    folder.keep_only(kept | files.keys())
    return Site(folder.path, board, changes, is_news, count)


@contextmanager
def _seldom_collecting() -> Iterator[None]:
    """Python would search a thousand rows for garbage again and again. Once is enough."""
    if (usual := gc.get_threshold())[:2] == _SELDOM:  # Another thread's build will put it back.
        yield
        return
    gc.set_threshold(*_SELDOM)
    try:
        yield
    finally:
        gc.freeze()  # These two make all of it old, without a search.
        gc.unfreeze()
        gc.set_threshold(*usual)


class _Rows:
    def __init__(self, maker: RowMaker, workers: Workers) -> None:
        self._maker, self._workers = maker, workers
        self._read = maker.already_read()
        self.written: dict[str, WrittenRow] = {}
        jobs = {row: (row,) for row in maker.attempts if row not in self._read}
        for row, data in counted("reading runs", workers.run(maker.read, jobs), len(jobs)):
            self._read[row] = ReadRow.model_validate_json(data)
        self._read = dict(sorted(self._read.items()))
        for read in self._read.values():
            for message in read.warnings:
                warn(message)

    def summary(self, row: str, attempt: int, _: Ledger) -> Summary | None:
        """None, too, for a run that has ended since the rows were read. The next build has it."""
        read = self._read.get(row) or ReadRow(state="")
        if failure := read.failures.get(attempt):
            error = SealrunError(failure[0])
            vars(error).update(exit_status=failure[1])
            raise error
        run = read.runs.get(attempt)
        return replace(run.summary, spreads=self._maker.spreads(run)) if run else None

    def write(self, board: Board) -> int:
        """A run that is withdrawn, or an anchor's second, keeps its page."""
        placed = {
            entry.receipt_sha256: Placing(
                doubts=entry.doubts, siblings=entry.siblings, equated=ranking.equated(entry)
            )
            for ranking in board.rankings
            for entry in ranking.entries
        }
        left_out, jobs = {one.row: one.attempt for one in board.left_out}, {}
        for row, read in self._read.items():
            if row not in left_out:
                for why, _ in read.failures.values():
                    warn(f"A run of {row}, which is in no ranking, has no page: {why}")
            elif left_out[row] not in {*read.failures, *read.runs}:
                continue  # It has an attempt that the ledger lacks.
            placings = {
                attempt: placed.get(run.summary.receipt_sha256)
                or Placing(doubts=run.summary.doubts)
                for attempt, run in read.runs.items()
            }
            if found := self._maker.already_written(row, read.state, placings):
                self.written[row] = found
            elif placings:
                jobs[row] = row, read.state, placings
        results = self._workers.run(self._maker.write, jobs)
        for row, data in counted("writing pages", results, len(jobs)):
            self.written[row] = WrittenRow.model_validate_json(data)
        return len(jobs)

    def about(self, entry: Summary) -> tuple[Receipt, dict[str, list[str]]]:
        row, attempt = entry.score.row, entry.attempt
        receipt = Receipt.model_validate_json(self._read[row].runs[attempt].receipt)
        return receipt, self.written[row].words[attempt]


def _beside_the_board(workspace: Workspace, pools: dict[str, Pool], kept: set[str]) -> Files:
    records = sorted(name.removeprefix(EVALS) for name in kept if name.startswith(EVALS))
    files = {
        ".nojekyll": b"",
        PUBLIC_FILES["key"]: workspace.public_key.pem(),
        PUBLIC_FILES["evals"]: pretty_json({"records": records}),
    }
    for name, pool in pools.items():
        files[Links.pool_file(name)] = read_bytes(pool.folder / RECORD_FILE)
    if roots := workspace.timestamp_roots():
        files["authority.pem"] = b"".join(root.public_bytes(Encoding.PEM) for root in roots)
    return files


def _guides(
    workspace: Workspace,
    board: Board,
    site: Links,
    pools: dict[str, Pool],
    queue: Sequence[Waiting],
) -> Files:
    # A submission's name may be any text, and need not be its own.
    replies = {w.reply: f"queue/{sha256(page_bytes(w.reply))[:16]}.md" for w in queue if w.reply}
    files = {name: page_bytes(reply) for reply, name in replies.items()}
    files[PUBLIC_FILES["head"]] = f"{board.ledger_head}\n".encode()
    files["queue.json"] = pretty_json({"queue": [one.data() for one in queue]})
    values = {"site": site, "board": board, "queue": queue, "replies": replies, "pools": pools}
    values |= {
        "intake": workspace.settings.intake,
        "has_authority": bool(workspace.settings.timestamps),
    }
    for page in map(PUBLIC_FILES.__getitem__, ("submit", "verify", "queue")):
        files[page] = page_bytes(render(page, here=page, **values))
    return files
