"""Reading a long ledger quickly: as a whole, and as far as it bears on one row."""

import copy
from collections import defaultdict
from pathlib import Path
from typing import Any

from sealrun.manifests.errors import BadEvidence
from sealrun.manifests.evidence.chain import Chain, ChainEntry
from sealrun.manifests.evidence.facts import Exposed
from sealrun.manifests.evidence.ledger import Ledger
from sealrun.manifests.evidence.publications import Published
from sealrun.manifests.evidence.signing import PublicKey


class Skimmed(Ledger):
    """Checks every hash, but only the signatures of the last lines. Those sign the hashes of all
    before them, and no line is signed before the rest has been checked."""

    def __init__(self, path: Path, key: PublicKey) -> None:
        super().__init__(path, key)
        lines = dict(zip(self.hashes[1:], self._lines, strict=True))
        ages = {Chain._key_age(self, lines.get(end, b""), key, [end]) for end in self.ends}
        if ages != {0}:
            raise BadEvidence("does not end with lines of the trusted key", place=path)

    def _key_age(self, line: bytes, key: PublicKey, parents: list[str]) -> int:
        return 0


def _row_of(entry: ChainEntry) -> str | None:
    """None for a line that may bear on any row."""
    top, _, rest = str(entry.data.get("path")).partition("/")
    row = entry.data.get("row") or (rest.partition("/")[0] if top == "runs" else None)
    return row if isinstance(row, str) else None


class Excerpt(Ledger):
    """For reading. `own` are the hashes of the row's lines, and `digests` those of all it has."""

    def __init__(self, whole: Ledger, own: list[int], others: list[int]) -> None:
        self._part = copy.copy(whole._current_order())
        vars(self).update(vars(whole))
        lines = [self._part.lines[place] for place in sorted({*own, *others})]
        self._part.by_step = defaultdict(list)
        for line in lines:
            self._part.by_step[line[1].step].append(line)
        self.digests = [digest for digest, _ in lines]
        self.own = [self._part.lines[place][0] for place in own]

    def _current_order(self) -> Any:
        return self._part

    def unaware_of(self, ours: Exposed) -> list[Exposed]:
        return super().unaware_of(ours) if self.facts(Exposed) != [ours] else []


class Excerpts:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger, self._lines = ledger, ledger.in_order()
        self._by_row: dict[str | None, list[int]] = defaultdict(list)
        self._by_identity: dict[str, list[int]] = defaultdict(list)
        for place, (_, entry) in enumerate(self._lines):
            if entry.step != Published.step:
                self._by_row[_row_of(entry)].append(place)
            for identity in self._identities(place):
                self._by_identity[identity].append(place)

    def _identities(self, place: int) -> list[str]:
        entry = self._lines[place][1]
        return entry.data.get("identities", []) if entry.step == Exposed.step else []

    def of(self, row: str) -> Excerpt:
        """With the exposures of any row that may be the same system."""
        own = self._by_row[row]
        alike = [
            n for place in own for one in self._identities(place) for n in self._by_identity[one]
        ]
        return Excerpt(self._ledger, own, [*self._by_row[None], *alike])
