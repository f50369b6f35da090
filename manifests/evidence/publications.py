"""What the board showed each time that it was published, as the ledger keeps it."""

from datetime import datetime
from typing import NamedTuple

from sealrun.manifests.evidence.facts import Fact
from sealrun.manifests.evidence.ledger import Ledger
from sealrun.manifests.fields import StoredModel


class Shown(NamedTuple):
    """A row's figures. Its rank follows from them, so one new row makes one new entry."""

    value: float | None
    is_ranked: bool
    usd_per_1000: str | None
    # The start of a hash of all its metrics.
    figures: str


class ShownRanking(StoredModel):
    pools: list[str]
    better: str
    # In the ledger, only those that changed, and None for one that has gone.
    rows: dict[str, Shown | None]

    def ranks(self) -> dict[str, int]:
        sign, ranked = 1 if self.better == "lower" else -1, self.rows.items()
        keys = {row: sign * (one.value or 0) for row, one in ranked if one and one.is_ranked}
        first = {key: n for n, key in reversed(list(enumerate(sorted(keys.values()), 1)))}
        return {row: first[key] for row, key in keys.items()}


# By the name of each ranking's files.
Snapshot = dict[str, ShownRanking]


class Published(Fact):
    step = "published"
    # The line of the publication that this one changes. Two clones may name the same.
    after: str | None
    rankings: Snapshot


class Publication(NamedTuple):
    line: str
    at: datetime
    board: Snapshot

    def fact_for(self, board: Snapshot) -> Published:
        changed = {}
        for name, ranking in board.items():
            before = self.board[name].rows if name in self.board else {}
            rows = {row: one for row, one in ranking.rows.items() if before.get(row) != one}
            gone = dict.fromkeys(sorted(before.keys() - ranking.rows.keys()))
            changed[name] = ranking.replace(rows=rows | gone)
        return Published(after=self.line, rankings=changed)


def last_publications(ledger: Ledger) -> list[Publication]:
    """The last one, after the one that it changes. Fewer, if there have not been two."""
    facts = {line: (at, fact) for line, at, fact in ledger.dated(Published)}
    lines = list(facts)[-1:]
    while lines and (after := facts[lines[-1]][1].after) in facts:
        lines.append(str(after))
    found, rows = [], dict[str, dict[str, Shown | None]]()
    for line in reversed(lines):
        at, fact = facts[line]
        rows = {name: rows.get(name, {}) | one.rows for name, one in fact.rankings.items()}
        if line in lines[:2]:
            board = {
                name: one.replace(rows={row: shown for row, shown in rows[name].items() if shown})
                for name, one in fact.rankings.items()
            }
            found.append(Publication(line, at, board))
    return found
