"""An append-only file of JSON lines, each naming the hash of the one before it."""

import json
from collections.abc import Callable
from datetime import datetime
from pathlib import Path
from typing import Any, TypeVar

from pydantic import Field, ValidationError
from pydantic_core import to_jsonable_python

from sealrun.manifests import upgrade
from sealrun.manifests.errors import BadEvidence
from sealrun.manifests.evidence.signing import PublicKey, Signer
from sealrun.manifests.fields import now
from sealrun.manifests.git import line_ends
from sealrun.manifests.io.digests import sha256
from sealrun.manifests.io.files import append_lines, whole_lines

GENESIS = "0" * 64
_LINE_TYPE = "application/vnd.sealrun.chain-entry+json"
_SIGNATURE = b',"signature":"'

_CONFLICT_MARKS = (b"<<<<<<<", b"=======", b">>>>>>>", b"|||||||")

Model = TypeVar("Model")


class ChainEntry(upgrade.EntryFormat):
    seq: int
    previous: str
    # In a ledger, after a merge: the ends of the other branches.
    merged: list[str] = Field(default_factory=list)
    at: datetime
    step: str
    data: dict[str, Any]


class Chain:
    def __init__(
        self, path: Path, key: PublicKey | None = None, earlier: "Chain | None" = None
    ) -> None:
        """Read and check the whole file. With a key, every line must carry its signature.

        What an `earlier` reading under the same key has checked is only compared, byte for byte.
        """
        self.path = path
        self.entries: list[ChainEntry] = []
        self.hashes = [GENESIS]
        self._key = key
        self._lines: list[bytes] = []
        self._unwritten: list[bytes] = []
        # By an entry's hash: its number, and how many keys ago its signer was replaced.
        self._known = {GENESIS: (0, len(key.retired) if key else 0)}
        lines = self._on_disk()
        if earlier and lines[: (count := len(earlier.entries))] == earlier._lines[:count]:
            self._lines, self.hashes = lines[:count], earlier.hashes[: count + 1]
            self.entries = earlier.entries[:count]
            self._known = {digest: earlier._known[digest] for digest in self.hashes}
        for line in lines[len(self.entries) :]:
            self._take(line)

    @property
    def ends(self) -> list[str]:
        """What the next entry must follow."""
        return self.hashes[-1:]

    def _may_follow(self, parents: list[str]) -> bool:
        return parents == self.ends

    @property
    def head(self) -> str:
        return ",".join(self.ends)

    def now(self) -> datetime:
        return now()

    def read(self, entry: ChainEntry, validate: Callable[[object], Model]) -> Model:
        """An unbroken chain does not show that its entries hold what their steps should."""
        try:
            return validate(entry.data)
        except ValidationError as error:
            cause = f"holds an entry of the step {entry.step[:40]!r} that cannot be read"
            raise BadEvidence(cause, place=self.path, hint="Restore it from a copy.") from error

    def catch_up(self) -> None:
        """Take in lines that this object has not seen: another process's, or an interrupted own."""
        del self.hashes[len(self.entries) + 1 :], self._lines[len(self.entries) :]
        for line in self._on_disk()[len(self.entries) :]:
            self._take(line)

    def _on_disk(self) -> list[bytes]:
        try:
            return whole_lines(self.path)
        except OSError as error:
            raise BadEvidence(f"cannot be read: {error.strerror}", place=self.path) from error

    def _take(self, line: bytes) -> ChainEntry:
        place = f"{self.path}, line {len(self.entries) + 1}"
        hint = line_ends(line) or "Restore the file from a copy."
        if line.startswith(_CONFLICT_MARKS):
            hint = "Keep both sides of the merge, and delete only git's marker lines."
        try:
            entry = ChainEntry.model_validate(json.loads(line))
            to_jsonable_python(entry.data)  # What could not have been written is not read.
        except (ValueError, ValidationError, RecursionError) as error:
            raise BadEvidence("is not a readable entry", place=place, hint=hint) from error
        parents = [entry.previous, *entry.merged]
        if not self._may_follow(parents) or entry.seq != self._number_after(parents):
            cause = "does not follow the line before it: one was changed, dropped or moved"
            raise BadEvidence(cause, place=place, hint=hint)
        key_age = self._key_age(line, self._key, parents) if self._key else 0
        if key_age is None:
            assert self._key
            raise BadEvidence(f"is not signed by {self._key.id}", place=place, hint=hint)
        self._known[sha256(line)] = entry.seq, key_age
        self._lines.append(line)
        self.hashes.append(sha256(line))
        self.entries.append(entry)
        return entry

    def _number_after(self, parents: list[str]) -> int:
        return 1 + max(self._known[parent][0] for parent in parents)

    def _key_age(self, line: bytes, key: PublicKey, parents: list[str]) -> int | None:
        """Once a line is signed by a newer key, none that follows it may use an older one."""
        body, _, signature = line.rpartition(_SIGNATURE)
        oldest = min(self._known[parent][1] for parent in parents)
        for age in reversed(range(oldest + 1) if signature.endswith(b'"}') else ()):
            if key.every[age].signed(_LINE_TYPE, body + b"}", signature[:-2].decode()):
                return age
        return None

    def append(self, step: str, data: object, signer: Signer | None = None) -> ChainEntry:
        """Add an entry and wait for the disk. If that fails, the next append writes it too."""
        previous, *merged = ends = self.ends
        entry = {
            "version": upgrade.ENTRY_VERSION,
            "seq": self._number_after(ends),
            "previous": previous,
            **({"merged": merged} if merged else {}),
            "at": self.now(),
            "step": step,
            "data": data,
        }
        line = json.dumps(to_jsonable_python(entry), separators=(",", ":")).encode()
        if signer:
            line = line[:-1] + _SIGNATURE + signer.sign(_LINE_TYPE, line).encode() + b'"}'
        try:
            self._write([*self._unwritten, line])
        except OSError:
            self._unwritten.append(line)
            self._take(line)
            raise
        return self._take(line)

    def _write(self, lines: list[bytes]) -> None:
        if self._unwritten:
            # A failed write may have got some of its lines out.
            on_disk = len(self._on_disk()) - (len(self.entries) - len(self._unwritten))
            lines = lines[on_disk:]
        append_lines(self.path, b"".join(line + b"\n" for line in lines))
        self._unwritten = []
