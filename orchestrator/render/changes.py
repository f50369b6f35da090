"""What changed on the board since it was last published."""

from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import Any

from sealrun.manifests.evidence.ledger import Ledger
from sealrun.manifests.evidence.publications import (
    Publication,
    Published,
    Shown,
    ShownRanking,
    Snapshot,
    last_publications,
)
from sealrun.manifests.io.digests import sha256
from sealrun.manifests.workspace import Workspace
from sealrun.orchestrator.render.board import Board
from sealrun.orchestrator.render.ranking import Entry, Ranking
from sealrun.orchestrator.render.templating import lines, render


@dataclass(frozen=True)
class Change:
    ranking: str
    entry: Entry
    # None if the row is new, or comes from a draw that is newly equated.
    before: Shown | None
    now: Shown
    rank_before: int | None
    has_moved: bool
    is_new: bool

    @property
    def places(self) -> int:
        """Upwards."""
        return self.rank_before - self.entry.rank if self.rank_before and self.entry.rank else 0

    @property
    def has_other_figures(self) -> bool:
        return bool(self.before and self.before._replace(is_ranked=self.now.is_ranked) != self.now)

    def data(self, *keys: str) -> dict[str, Any]:
        known = {"ranking": self.ranking, "row": self.entry.score.row, "rank": self.entry.rank}
        known |= {"rank_before": self.rank_before, "places": self.places, **self.now._asdict()}
        if self.before:
            known |= {f"{key}_before": value for key, value in self.before._asdict().items()}
        return {key: known[key] for key in ("ranking", "row", *keys)}


class Changes:
    def __init__(self, board: Board, now: Snapshot, earlier: Publication) -> None:
        self.since: datetime = earlier.at
        self.rankings, before = board.named(), earlier.board
        self._by_receipt: dict[str, Change] = {}
        # Those that their own figures moved past others, and that were not just pushed along.
        self.reordered: list[Change] = []
        # As in board.json.
        self.equated: list[dict[str, str]] = []
        was, stays = ({p for one in s.values() for p in one.pools[1:]} for s in (before, now))
        self.apart = sorted((was - stays) & {one.pools[0] for one in now.values()})
        for name, ranking in self.rankings.items():
            old = before.get(name) or now[name].replace(pools=now[name].pools[:1], rows={})
            joined = [pool for pool in now[name].pools if pool not in old.pools]
            self.equated += [{"ranking": name, "pool": p, "to": ranking.pool} for p in joined]
            # Rows that were on the board under another heading are not new.
            related = (one for one in before.values() if {*one.pools} & {*now[name].pools})
            known = {row for one in related for row in one.rows}
            # Both from rounded figures, or two that differ in a last digit would always move.
            ranks, ranks_now, passed = old.ranks(), now[name].ranks(), _passed(old, now[name])
            for entry in ranking.entries:
                shown = now[name].rows[row := entry.score.row]
                assert shown
                earlier_shown, rank = old.rows.get(row), ranks.get(row)
                has_moved = bool(earlier_shown) and rank != ranks_now.get(row)
                found = Change(name, entry, earlier_shown, shown, rank, has_moved, row not in known)
                if has_moved and row in passed:
                    self.reordered.append(found)
                if found.is_new or found.has_moved or found.has_other_figures:
                    self._by_receipt[entry.receipt_sha256] = found
        changed = self._by_receipt.values()
        self.new = [one for one in changed if one.is_new]
        self.moved = sorted((c for c in changed if c.has_moved), key=lambda c: -abs(c.places))
        self.reordered.sort(key=lambda one: -abs(one.places))
        self.figures = [one for one in changed if one.has_other_figures]
        here = {(p, row) for one in now.values() for p in one.pools for row in one.rows}
        gone = {
            row
            for one in before.values()
            for row in one.rows
            if not any((pool, row) in here for pool in one.pools)
        }
        self.withdrawn = [note for note in board.withdrawn if note.row in gone]
        self.removed = sorted(gone - {note.row for note in self.withdrawn})

    def of(self, entry: Entry) -> Change | None:
        return self._by_receipt.get(entry.receipt_sha256)

    @property
    def is_empty(self) -> bool:
        return not (
            self._by_receipt or self.equated or self.apart or self.withdrawn or self.removed
        )

    @cached_property
    def lines(self) -> list[str]:
        return lines(render("changes.lines", changes=self))

    def data(self) -> dict[str, Any]:
        figures = "value", "value_before", "usd_per_1000", "usd_per_1000_before"
        return {
            "since": self.since.isoformat(timespec="seconds"),
            "new": [one.data("rank", "value") for one in self.new],
            "moved": [one.data("rank", "rank_before", "places") for one in self.moved],
            "figures": [one.data(*figures) for one in self.figures],
            "withdrawn": [
                n.model_dump(include={"row", "why", "superseded_by"}) for n in self.withdrawn
            ],
            "removed": self.removed,
            "equated": self.equated,
            "apart": self.apart,
        }


def _passed(before: ShownRanking, now: ShownRanking) -> set[str]:
    """The rows with a new figure, and by it another rank among the rows that were on both."""
    both = {row: (one, new) for row, one in before.rows.items() if (new := now.rows.get(row))}
    first, second = (
        one.model_copy(update={"rows": {row: one.rows[row] for row in both}}).ranks()
        for one in (before, now)
    )
    return {
        row
        for row, (old, new) in both.items()
        if old
        and (old.value, old.is_ranked) != (new.value, new.is_ranked)
        and first.get(row) != second.get(row)
    }


def _rounded(value: float | None) -> float | None:
    """Another machine may work out other last digits."""
    return None if value is None else float(f"{value:.12g}")


def _shown(ranking: Ranking, entry: Entry) -> Shown:
    score, usd = entry.score, entry.score.estimate.usd_per_1000
    figures = sha256(repr([_rounded(one.value) for one in score.metrics]).encode())[:6]
    value = _rounded(score.metric(ranking.main.metric.name).value)
    return Shown(value, entry.rank is not None, None if usd is None else str(usd), figures)


def _snapshot(board: Board) -> Snapshot:
    return {
        name: ShownRanking(
            pools=[draw.pool for draw in ranking.draws],
            better=ranking.main.metric.better,
            rows={entry.score.row: _shown(ranking, entry) for entry in ranking.entries},
        )
        for name, ranking in board.named().items()
    }


def since_published(board: Board, ledger: Ledger) -> Changes | None:
    """None before the first publication."""
    found = last_publications(ledger)
    return Changes(board, _snapshot(board), found[-1]) if found else None


def publish(workspace: Workspace, board: Board, *, record: bool) -> tuple[Changes | None, bool]:
    """The changes for the site to show, and whether they are news. If not, they are the last ones.

    With `record`, news goes into the ledger, and the board gets the new head.
    """
    now = _snapshot(board)
    with workspace.locked_ledger() as ledger:
        found = last_publications(ledger)
        if is_news := now != (found[-1].board if found else {}):
            if record:
                fact = found[-1].fact_for(now) if found else Published(after=None, rankings=now)
                ledger.add(fact, workspace.signer)
                board.ledger_head = ledger.head
        else:
            found = found[:-1]
    return Changes(board, now, found[-1]) if found else None, is_news
