"""The workspace's signed chain: every attempt, registration, exposure and later record, in order.

It is what makes a dropped attempt noticeable, and what spending is booked against. Clones of a
workspace each add lines, and git's union merge keeps them all, so the chain may branch. The next
line joins the branches again.
"""

import math
from collections import defaultdict
from collections.abc import Iterable
from datetime import datetime
from decimal import Decimal
from itertools import combinations
from pathlib import Path
from typing import Any, TypeVar

from sealrun.manifests.clone_state import CloneState
from sealrun.manifests.errors import BadEvidence
from sealrun.manifests.evidence.attempts import AttemptFolder
from sealrun.manifests.evidence.chain import GENESIS, Chain, ChainEntry
from sealrun.manifests.evidence.facts import (
    AboutAttempt,
    Closed,
    Confirmed,
    EquatingFrozen,
    Exposed,
    Fact,
    FileFact,
    Fingerprinted,
    KeptReplies,
    Lost,
    Opened,
    PricesFrozen,
    Registered,
    Replaced,
    ScorerAmended,
    Withdrawn,
)
from sealrun.manifests.evidence.journal import JOURNAL_FILE
from sealrun.manifests.evidence.scores import LaterScorer
from sealrun.manifests.evidence.signing import PublicKey, Signer
from sealrun.manifests.io.digests import sha256

LEDGER_FILE = "ledger.jsonl"
RESTORE_LEDGER = (
    "Restore ledger.jsonl from git or a backup. Without a copy, `sealrun reap --reenter` enters "
    "signed attempts again, on record."
)


Kind = TypeVar("Kind", bound=Fact)


class RolledBack(BadEvidence):
    """The ledger lacks lines that this clone once had."""


class _Order:
    def __init__(self, hashes: list[str], entries: list[ChainEntry]) -> None:
        self.hashes = hashes.copy()
        lines, times = list(zip(hashes[1:], entries, strict=True)), {GENESIS: 0.0}
        for digest, entry in lines:
            parents = (times[parent] for parent in (entry.previous, *entry.merged))
            times[digest] = max(entry.at.timestamp(), *parents)
        self.lines = sorted(lines, key=lambda line: (times[line[0]], line[1].seq, line[0]))
        self.by_step: dict[str, list[tuple[str, ChainEntry]]] = defaultdict(list)
        for line in self.lines:
            self.by_step[line[1].step].append(line)


class Ledger(Chain):
    def __init__(
        self,
        path: Path,
        key: PublicKey,
        earlier: "Ledger | None" = None,
        state: CloneState | None = None,
    ) -> None:
        # Read first and written last, so that it is never ahead of a ledger that is whole.
        self._state, had = state, state.ledger_lines() if state else []
        super().__init__(path, key, earlier)
        # By the hash of their line. A campaign asks for the same thousands again and again.
        self._facts: dict[str, Any] = earlier._facts if earlier else {}
        self._order: _Order = earlier._order if earlier else _Order([GENESIS], [])
        here, on_record = set(self._lines), {h for fact in self.facts(Lost) for h in fact.lines}
        # The lines that this clone once had, and has no more.
        self.forgotten = [one for one in had if one not in here and sha256(one) not in on_record]
        if state and (new := here.difference(had)):
            state.add_ledger_lines(line for line in self._lines if line in new)

    def _write(self, lines: list[bytes]) -> None:
        super()._write(lines)
        if self._state:
            self._state.add_ledger_lines(lines)

    def require_whole(self) -> None:
        if self.forgotten:
            raise RolledBack(
                f"has lost {len(self.forgotten):,} of the lines that this clone had, "
                "as after `git reset` or a checkout of an older commit",
                place=self.path.resolve(),
                hint="Bring them back with git: pull, go back to the branch, or see `git reflog`. "
                "If only the ledger was changed, run `sealrun reap --reenter`. If the evidence is "
                'gone for good, put that on record with `sealrun reap --lost "REASON"`.',
            )

    def take_back_forgotten(self) -> tuple[list[bytes], list[bytes]]:
        """In memory. Returns the lines that were taken, and those that do not verify here."""
        taken, refused = [], []
        for line in self.forgotten:
            try:
                self._take(line)
                taken.append(line)
            except BadEvidence:
                refused.append(line)
        return taken, refused

    def write_back(self, taken: list[bytes]) -> None:
        super()._write(taken)

    def _on_disk(self) -> list[bytes]:
        """Merges that cross can bring a line in twice."""
        return list(dict.fromkeys(super()._on_disk()))

    def _may_follow(self, parents: list[str]) -> bool:
        return all(parent in self._known for parent in parents)

    @property
    def ends(self) -> list[str]:
        followed = {parent for entry in self.entries for parent in (entry.previous, *entry.merged)}
        return sorted(set(self.hashes) - followed)

    def in_order(self) -> list[tuple[str, ChainEntry]]:
        """Hashes and entries by time, the same in every clone. None precedes what it follows."""
        return self._current_order().lines

    def _current_order(self) -> _Order:
        if self._order.hashes != self.hashes:
            self._order = _Order(self.hashes, self.entries)
        return self._order

    def add(self, fact: Fact, signer: Signer) -> None:
        self.append(fact.step, fact, signer)

    def dated(self, kind: type[Kind]) -> list[tuple[str, datetime, Kind]]:
        """Each fact of a kind, after the hash and the time of its line."""
        found = self._current_order().by_step.get(kind.step, [])
        for digest, entry in found:
            if digest not in self._facts:
                self._facts[digest] = self.read(entry, kind.model_validate)
        dated = [(digest, entry.at, self._facts[digest]) for digest, entry in found]
        if issubclass(kind, FileFact) and (lost := {h for f in self.facts(Lost) for h in f.files}):
            # A merge can bring back what was recorded as lost.
            root = self.path.parent
            return [one for one in dated if one[2].sha256 not in lost or one[2].is_intact(root)]
        return dated

    def _still_lost(self, fact: Lost) -> set[tuple[str, int]]:
        folders = (AttemptFolder.at(self.path.parent, *key) for key in fact.attempts)
        return {folder.key for folder in folders if not (folder.path / JOURNAL_FILE).exists()}

    def lost_attempts(self) -> dict[tuple[str, int], str]:
        """With the reason that was given."""
        return {key: fact.why for fact in self.facts(Lost) for key in self._still_lost(fact)}

    def later_scorer(self, pool_sha256: str) -> LaterScorer | None:
        amended = [fact.to for fact in self.facts(ScorerAmended) if fact.pool_sha256 == pool_sha256]
        return amended[-1] if amended else None

    def withdrawn(self) -> dict[str, Withdrawn]:
        """By row, the notes that are in force."""
        last = {fact.row: fact for fact in self.facts(Withdrawn)}
        return {row: fact for row, fact in last.items() if not fact.undone}

    def equatings(self) -> dict[tuple[str, int], EquatingFrozen]:
        """By the hash and concurrency of the pool that is equated, those that are in force."""
        last = {(fact.pool_sha256, fact.concurrency): fact for fact in self.facts(EquatingFrozen)}
        return {pool: fact for pool, fact in last.items() if not fact.undone}

    def lost_replies(self) -> set[tuple[str, int]]:
        return {key for fact in self.facts(Lost) for key in fact.replies}

    def kept_replies(self) -> dict[tuple[str, int], list[KeptReplies]]:
        """The newest first."""
        found = defaultdict(list)
        for fact in reversed(self.facts(KeptReplies)):
            found[fact.row, fact.attempt].append(fact)
        return dict(found)

    def facts(self, kind: type[Kind]) -> list[Kind]:
        return [fact for _, _, fact in self.dated(kind)]

    def attempts(self, kind: type[AboutAttempt]) -> set[tuple[str, int]]:
        """Those of which there is a fact of this kind."""
        return {fact.key for fact in self.facts(kind)}

    def known_to(self, digest: str) -> set[str]:
        """The hashes of the lines that the clone held when it wrote this one."""
        known = {digest}
        for own, entry in reversed(self.in_order()):
            if own in known:
                known.update((entry.previous, *entry.merged))
        return known

    def unaware_pairs(self) -> list[tuple[Exposed, Exposed]]:
        """Where two clones showed one pool to one row or system, neither knowing of the other."""
        if len({entry.previous for entry in self.entries}) == len(self.entries):
            return []
        exposures = [(digest, fact) for digest, _, fact in self.dated(Exposed)]
        return [
            (first, second)
            for (one, first), (other, second) in combinations(exposures, 2)
            if first.pool_sha256 == second.pool_sha256
            and (first.row == second.row or {*first.identities} & {*second.identities})
            and one not in self.known_to(other)
        ]

    def unaware_of(self, ours: Exposed) -> list[Exposed]:
        """What other clones showed the same row or system, neither knowing of the other."""
        exposures = [(digest, fact) for digest, _, fact in self.dated(Exposed)]
        own = next(digest for digest, fact in exposures if fact == ours)
        known = self.known_to(own)
        return [
            fact
            for digest, fact in exposures
            if digest not in known
            and (fact.row == ours.row or {*fact.identities} & {*ours.identities})
            and own not in self.known_to(digest)
        ]

    def files(self) -> list[FileFact]:
        """Without the replies, of which any one copy will do."""
        kinds = (FileFact, Registered, PricesFrozen, Fingerprinted, Replaced, Confirmed)
        return [fact for kind in kinds for fact in self.facts(kind)]

    def closed(self) -> dict[tuple[str, int], Closed]:
        return {fact.key: fact for fact in self.facts(Closed)}

    def counting_attempts(self) -> dict[tuple[str, str, int], int]:
        """The first complete run, unless replaced; else the last partial one. They are by row, pool
        hash and concurrency, since runs with another concurrency rank apart.

        Only the ledger decides, so removing or damaging a run never lets a later one move up.
        Once its loss is on record, a run that ends after that counts.
        """
        keys = {one.key: (one.row, one.pool_sha256, one.concurrency) for one in self.facts(Exposed)}
        closed = self.closed()
        facts: dict[str, Closed | Replaced | Lost] = {h: fact for h, _, fact in self.dated(Closed)}
        facts |= {line: fact for line, _, fact in self.dated(Replaced)}
        facts |= {line: fact for line, _, fact in self.dated(Lost)}
        counting: dict[tuple[str, str, int], int] = {}
        for fact in (facts[digest] for digest, _ in self.in_order() if digest in facts):
            if isinstance(fact, Lost):
                lost = self._still_lost(fact)
                counting = {key: n for key, n in counting.items() if (key[0], n) not in lost}
                continue
            if (place := keys.get((fact.row, fact.attempt))) is None:
                continue
            before = closed.get((fact.row, counting.get(place, 0)))
            if (
                isinstance(fact, Replaced)
                or not (before and before.status == "complete")
                or (fact.status == "complete" and fact.replaces == before.attempt)
            ):
                counting[place] = fact.attempt
        return counting

    def in_opening_order(self, folders: Iterable[AttemptFolder]) -> list[AttemptFolder]:
        """Clones number their attempts apart, so only the ledger says which came last."""
        order = {fact.key: place for place, fact in enumerate(self.facts(Opened))}
        return sorted(folders, key=lambda folder: order.get(folder.key, len(order)))

    def holders(self) -> dict[str, Opened]:
        """For each rental that is not confirmed gone, the last attempt that held it."""
        closed, confirmed = self.closed(), {fact.tag for fact in self.facts(Confirmed)}
        last = {fact.tag: fact for fact in self.facts(Opened)}
        return {
            tag: fact
            for tag, fact in last.items()
            if tag not in confirmed
            and (fact.key not in closed or closed[fact.key].teardown != "confirmed")
        }

    def lost_rentals(self) -> list[Opened]:
        """The holders whose attempt is on record as lost."""
        lost = self.lost_attempts()
        return [one for one in self.holders().values() if one.key in lost] if lost else []

    def committed_usd(self, campaign: str | None = None) -> Decimal:
        return sum(self.committed_by_row(campaign).values(), Decimal(0))

    def committed_by_row(self, campaign: str | None) -> dict[str, Decimal]:
        """What was spent, with each open rental counted at its worst case."""
        spent: dict[str, Decimal] = defaultdict(Decimal)
        for closed in self.facts(Closed):
            spent[closed.tag] += closed.usd - closed.judge_usd
        for confirmed in self.facts(Confirmed):
            spent[confirmed.tag] += confirmed.further_usd or 0
        for closed in self.facts(Closed):
            spent[closed.tag] = max(spent[closed.tag], closed.charged_usd or Decimal(0))
        for opened in self.facts(Opened):
            if step := opened.step_usd:
                spent[opened.tag] = math.ceil(spent[opened.tag] / step) * step
        ended = self.closed()
        for one in (
            *self.holders().values(),
            *(f for f in self.facts(Opened) if f.key not in ended),
        ):
            spent[one.tag] = max(spent[one.tag], one.worst_case_usd)
        for opened in self.facts(Opened):
            spent[opened.tag] += (ended.get(opened.key) or opened).judge_usd
        rows = {f.tag: f.row for f in self.facts(Opened) if campaign in (None, f.campaign)}
        by_row: dict[str, Decimal] = defaultdict(Decimal)
        for tag, row in rows.items():
            by_row[row] += spent[tag]
        return by_row
