"""The board: for each row and pool the one run that counts, ranked among its like."""

from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from itertools import count
from pathlib import Path
from typing import Any

from sealrun.manifests.differences import NotOnRecord, require_on_record, unrecorded
from sealrun.manifests.errors import BadEvidence, BadInput, SealrunError
from sealrun.manifests.evidence.excerpts import Excerpts
from sealrun.manifests.evidence.facts import Replaced, Withdrawn
from sealrun.manifests.evidence.ledger import Ledger
from sealrun.manifests.evidence.scores import Replacement
from sealrun.manifests.io.digests import sha256_file
from sealrun.manifests.progress import counted, warn
from sealrun.manifests.workspace import Workspace
from sealrun.orchestrator.render.equating import Families, anchor_runs, joined_pools
from sealrun.orchestrator.render.ranking import Entry, Ranking, RunKey
from sealrun.orchestrator.render.ranking_data import RankingData
from sealrun.orchestrator.render.report import Report, for_the_public, outline
from sealrun.orchestrator.render.summary import Summary, spreads_of, summary_of
from sealrun.orchestrator.results.kept_spreads import KeptSpreads
from sealrun.orchestrator.results.records import Rules, why_ungraded
from sealrun.orchestrator.results.runs import Run


class _Ungraded(SealrunError):
    """The board says so, and is whole without it."""

    exit_status = 0


@dataclass
class LeftOut:
    row: str
    attempt: int
    why: str
    exit_status: int


@dataclass
class Board:
    ledger_head: str
    key_id: str
    rankings: list[Ranking] = field(default_factory=list)
    left_out: list[LeftOut] = field(default_factory=list)
    # The latest first.
    withdrawn: list[Withdrawn] = field(default_factory=list)

    @property
    def exit_status(self) -> int:
        """A failed check of evidence comes before any other cause."""
        return min(filter(None, (one.exit_status for one in self.left_out)), default=0)

    def named(self) -> dict[str, Ranking]:
        """Each ranking by a name for its files."""
        found: dict[str, Ranking] = {}
        for ranking in self.rankings:
            stem = ranking.pool + ("-hosted" if ranking.sample.hosted else "")
            names = (f"{stem}-{n}" if n > 1 else stem for n in count(1))
            found[next(name for name in names if name not in found)] = ranking
        return found

    def site_files(self) -> dict[str, Ranking]:
        named = self.named().items()
        return {f"site/{stem}-results.json": r for stem, r in named if r.extras.has_site_file}

    def needs_task(self, ranking: Ranking) -> bool:
        """Whether its heading must name its task, to tell it from another."""
        tasks = (other.sample.task for other in self.rankings if other.title == ranking.title)
        return len({(task.name, task.version) for task in tasks}) > 1

    def placed(self, report: Report) -> Report:
        """With its ranks and siblings, if it is of a run that counts."""
        for ranking in self.rankings:
            for entry in ranking.entries:
                if entry.receipt_sha256 == report.run.verified.receipt_sha256:
                    found = ranking.placed(entry, report)
                    return replace(found, doubts=report.doubts, marks=report.marks)
        return report

    @property
    def signers(self) -> list[str]:
        """After `rekey`, there may be several."""
        return sorted({key for r in self.rankings for entry in r.entries for key in entry.signers})

    @cached_property
    def _data(self) -> dict[Ranking, RankingData]:
        return {ranking: RankingData(ranking) for ranking in self.rankings}

    def csv_rows(self) -> list[dict[str, Any]]:
        return [row for data in self._data.values() for row in data.csv_rows()]

    def data(self) -> dict[str, Any]:
        site_files = {ranking: name for name, ranking in self.site_files().items()}
        by_title = sorted(self._data.items(), key=lambda pair: pair[0].title)
        return {
            "version": 1,
            "ledger_head": self.ledger_head,
            "key_id": self.key_id,
            "rankings": [data.data() | {"site_file": site_files.get(r)} for r, data in by_title],
            "left_out": [{"row": o.row, "attempt": o.attempt, "why": o.why} for o in self.left_out],
            "withdrawn": [o.model_dump(mode="json", exclude={"undone"}) for o in self.withdrawn],
        }


SummaryOf = Callable[[str, int, Ledger], Summary | None]


def read_runs(
    workspace: Workspace, ledger: Ledger, summary_for: SummaryOf, pools: Collection[str] | None
) -> tuple[dict[RunKey, Entry], dict[RunKey, LeftOut]]:
    """The runs that count, on these pools or on all. Of a withdrawn row, only an anchor's."""
    runs, left_out, withdrawn = {}, {}, ledger.withdrawn()
    ahead = {folder.key[0]: folder for folder in unrecorded(workspace, ledger)}
    for row, folder in ahead.items():
        why = for_the_public(workspace, NotOnRecord(folder))
        left_out[row, "", 0] = LeftOut(*folder.key, why, 1)
    anchors = {key for fact in ledger.equatings().values() for p in anchor_runs(fact) for key in p}
    for key, attempt in counted("reading runs", sorted(ledger.counting_attempts().items())):
        row, pool, _ = key
        if (
            row in ahead
            or (pools and pool not in pools)
            or (row in withdrawn and key not in anchors)
        ):
            continue
        try:
            if summary := summary_for(row, attempt, ledger):
                runs[key] = Entry.of(summary)
        except SealrunError as error:
            why = for_the_public(workspace, error)
            left_out[key] = LeftOut(row, attempt, why, error.exit_status)
    return runs, left_out


def make_board(
    workspace: Workspace,
    summary_for: SummaryOf,
    only_pool: str | None = None,
    *,
    equated: bool = True,
) -> Board:
    ledger = workspace.read_ledger()
    pools = None if not only_pool else joined_pools(ledger, only_pool) if equated else {only_pool}
    runs, left_out = read_runs(workspace, ledger, summary_for, pools)
    rankings = _main_first(Families(runs, ledger, equated=equated).rankings(left_out))
    notes = sorted(ledger.withdrawn().values(), key=lambda note: note.at, reverse=True)
    if not only_pool:
        _warn(workspace, rankings)
    head, key_id = workspace.read_ledger().head, workspace.public_key.id
    return Board(head, key_id, rankings, list(left_out.values()), notes)


def _main_first(rankings: list[Ranking]) -> list[Ranking]:
    """Sealed before public, self-hosted before hosted, and then by the rows on their items."""
    rows = Counter(r.draws[0].pool_sha256 for r in rankings for _ in r.entries)

    def key(one: Ranking) -> tuple[bool, bool, int, str]:
        is_public = all(entry.pool_is_public for entry in one.entries)
        return is_public, bool(one.sample.hosted), -rows[one.draws[0].pool_sha256], one.title

    return sorted(rankings, key=key)


def _warn(workspace: Workspace, rankings: list[Ranking]) -> None:
    for draw in {draw.pool: draw for ranking in rankings for draw in ranking.draws}.values():
        again = f"sealrun equate {draw.pool} --to {draw.equated_to} --freeze"
        if draw.has_lapsed:
            warn(f"{draw.pool} ranks apart: its anchors no longer give its offsets. Run: {again}")
        elif gone := ", ".join(draw.withdrawn_anchors):
            warn(
                f"The offsets of {draw.pool} rest on withdrawn rows: {gone}. To drop them: {again}"
            )
    rows = {entry.score.row for ranking in rankings for entry in ranking.entries}
    if deleted := sorted(rows - {path.name for path in workspace.rows.glob("*")}):
        named = ", ".join(deleted[:5]) + (f" and {len(deleted) - 5:,} more" * (len(deleted) > 5))
        warn(
            f"Still on the board, though gone from rows/: {named}. "
            f'To take a row off: sealrun withdraw {deleted[0]} --why "..."'
        )


def unsigned_summaries(workspace: Workspace, rules: Rules, *, with_spreads: bool) -> SummaryOf:
    """Making them signs no score."""
    kept, excerpts = KeptSpreads(workspace), cache(Excerpts)

    def entry_of(row: str, attempt: int, ledger: Ledger) -> Entry | None:
        ledger = excerpts(ledger).of(row)
        run = Run.open(workspace, attempt_path(workspace, row, attempt), ledger)
        entry = entry_for(report := outline(run, rules, ledger, sign=False))
        return replace(entry, spreads=spreads_of(report, kept)) if entry and with_spreads else entry

    return entry_of


def board_of_pool(
    workspace: Workspace, rules: Rules, pool_sha256: str, *, equated: bool = True
) -> Board:
    """For its ranks, among the pools that it is equated with. Only equating needs spreads."""
    is_joined = equated and len(joined_pools(workspace.read_ledger(), pool_sha256)) > 1
    summaries = unsigned_summaries(workspace, rules, with_spreads=is_joined)
    return make_board(workspace, summaries, pool_sha256, equated=equated)


def entry_for(report: Report) -> Entry | None:
    if report.run.is_ungraded:
        raise _Ungraded(". ".join(why_ungraded(report.run)))
    if report.score is None:
        return None
    return Entry.of(summary_of(report, report.score))


def attempt_path(workspace: Workspace, row: str, attempt: int) -> Path:
    if not (path := workspace.attempt(row, attempt).path).is_dir():
        raise BadEvidence("is in the ledger, but is missing", place=path)
    return path


def rank_instead(workspace: Workspace, path: Path, why: str) -> Replacement:
    """Sign the note by which a later complete run takes the place of the row's first."""
    if not why.strip():
        raise BadInput("--why is empty", hint="Say why this run counts instead; it is published.")
    with workspace.locked_ledger() as ledger:
        run = Run.open(workspace, path, ledger)
        require_on_record(workspace, ledger, run.receipt.row)
        receipt = run.receipt
        if run.is_ungraded:
            cause, hint = why_ungraded(run)
            raise BadInput(cause, place=path, hint=hint)
        if not (run.is_complete and run.folder.path.is_relative_to(workspace.runs)):
            hint = f"`sealrun attempts {receipt.row}` lists the row's attempts."
            raise BadInput("is not a complete run of this workspace", place=path, hint=hint)
        counting = ledger.counting_attempts()[(receipt.row, *receipt.ran_on)]
        if counting == receipt.attempt:
            raise BadInput(
                "is the run that the board ranks already", place=path, hint="No note is needed."
            )
        note = Replacement(replaces=counting, why=why.encode(errors="replace").decode())
        file = workspace.add_later(run.folder, note)
        fact = Replaced(
            path=workspace.relative(file),
            sha256=sha256_file(file),
            row=receipt.row,
            attempt=receipt.attempt,
        )
        ledger.add(fact, workspace.signer)
    return note
