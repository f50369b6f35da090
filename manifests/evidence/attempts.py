"""An attempt's folder: where each piece of evidence lies, and how the folder is closed."""

import fcntl
import os
import re
import secrets
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from sealrun.manifests import upgrade
from sealrun.manifests.evidence import steps
from sealrun.manifests.evidence.journal import CHECKPOINT_FILE, JOURNAL_FILE, Journal
from sealrun.manifests.evidence.receipt import Receipt, RunConfig
from sealrun.manifests.evidence.signing import PublicKey, Signer
from sealrun.manifests.fields import Signed
from sealrun.manifests.inputs.pools import RECORD_FILE, PoolRecord
from sealrun.manifests.inputs.row import Row
from sealrun.manifests.io.digests import sha256, sha256_file
from sealrun.manifests.io.files import is_partial, pretty_json, write_file, writing_to
from sealrun.manifests.io.parsing import load_json
from sealrun.manifests.io.trees import checksum_listing

RUNS = "runs"
RECEIPT_FILE = "receipt.json"
SUMS_FILE = "SHA256SUMS"
MARKER_FILE = "NOT-A-BUNDLE"
PRIVATE = "private"
RAW_FILE = f"{PRIVATE}/raw.jsonl"
LATER = "later"
REGISTRATION = "registration"
# What a full disk must still take: the results that are on their way, and then the receipt.
SPACE_FOR_RESULTS = 24 * 2**20
SPACE_FOR_RECEIPT = 2 * 2**20
_SPARE_FILE = "spare-space"
_ORIGIN_FILE = "origin"
_BATCHES_FILE = "replies-so-far"


def names_below(folder: Path | str, without: str = "") -> Iterator[str]:
    """Everything but folders. A link is listed, never followed."""
    for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
        if entry.name == without:
            continue
        if entry.is_dir(follow_symlinks=False):
            yield from (f"{entry.name}/{name}" for name in names_below(entry.path))
        else:
            yield entry.name


def number_and_kind(record: Path) -> tuple[int, str]:
    """Of a later record, by its name. Records of different clones may share a number."""
    found = re.fullmatch(r"([0-9]{3,9})(?:\.[0-9]{3})?-(.*)", record.stem)
    return (int(found[1]), found[2]) if found else (0, "")


@contextmanager
def claim(folder: Path) -> Iterator[bool]:
    """Whether we got the folder for ourselves."""
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            ours = True
        except BlockingIOError:
            ours = False
        yield ours
    finally:
        # A child that another thread is starting holds a copy, so closing may not unlock.
        fcntl.flock(descriptor, fcntl.LOCK_UN)
        os.close(descriptor)


@dataclass(frozen=True)
class AttemptFolder:
    path: Path

    @classmethod
    def at(cls, workspace: Path, row: str, number: int) -> Self:
        return cls(workspace.joinpath(RUNS, row, f"{number:03}"))

    @property
    def key(self) -> tuple[str, int]:
        return self.path.parent.name, int(self.path.name)

    @property
    def receipt_file(self) -> Path:
        return self.path / RECEIPT_FILE

    @property
    def private(self) -> Path:
        return self.path / PRIVATE

    @property
    def driver_log(self) -> Path:
        """It holds items and gold, so it is encrypted."""
        return self.private / "harness-log.tar.age"

    @property
    def raw_file(self) -> Path:
        return self.path / RAW_FILE

    @property
    def batches_file(self) -> Path:
        return self.path / _BATCHES_FILE

    @property
    def recipient_file(self) -> Path:
        """The pool key's public half, to which the batches are encrypted."""
        return self.private / "pool.pub"

    @property
    def pins(self) -> Path:
        return self.path / "pins"

    @property
    def code(self) -> Path:
        """The row's code as it was pinned. It may be a stranger's, so it is not published."""
        return self.private / "code"

    @property
    def access_file(self) -> Path:
        """What it takes to reach the node. It is no evidence, and goes when the node has gone."""
        return self.private / "access.json"

    @property
    def live(self) -> Path:
        """Through which other commands see and stop the attempt. It goes when that is closed."""
        return self.private / "live"

    def make_private(self, *, is_original: bool) -> None:
        self.private.mkdir(mode=0o700, exist_ok=True)
        # It stays out of git even where the attempt is copied to.
        write_file(self.private / ".gitignore", b"*\n")
        write_file(self.private / _ORIGIN_FILE, self._inode() if is_original else b"")

    def _inode(self) -> bytes:
        return b"%d\n" % self.path.stat().st_ino

    def is_original(self) -> bool:
        """False in a clone or a copy."""
        try:
            return (self.private / _ORIGIN_FILE).read_bytes() == self._inode()
        except FileNotFoundError:
            return upgrade.is_original(self.private)

    def reserve_space(self, size: int) -> None:
        """Disk space that is set aside, and given up bit by bit as the attempt ends."""
        path = self.private / _SPARE_FILE
        if not size:
            path.unlink(missing_ok=True)
            return
        with writing_to(path), path.open("ab") as file:
            file.truncate(size)
            os.posix_fallocate(file.fileno(), 0, size)

    def sibling(self, number: int) -> "AttemptFolder":
        return AttemptFolder(self.path.with_name(f"{number:03}"))

    def receipt(self, key: PublicKey) -> Receipt:
        return key.open(self.receipt_file.read_bytes(), Receipt, self.receipt_file).predicate

    def row(self) -> Row:
        return load_json(self.pins / "row.json", Row, hint="Run `sealrun verify` on the attempt.")

    def claimed(self) -> AbstractContextManager[bool]:
        """A controller holds the folder for as long as it lives."""
        return claim(self.path)

    def is_live(self) -> bool:
        with self.claimed() as ours:
            return not ours

    def pool(self) -> PoolRecord:
        return load_json(self.pins / RECORD_FILE, PoolRecord, hint="Run `sealrun verify` on it.")

    def public_hashes(self) -> dict[str, str]:
        return {name: sha256_file(self.path / name) for name in names_below(self.path, PRIVATE)}

    def changed_files(self, config: RunConfig) -> list[str]:
        """Of those with which the folder was made."""
        return [
            name
            for name, digest in upgrade.first_files(config).items()
            if not (self.path / name).is_file() or sha256_file(self.path / name) != digest
        ]

    def close(self, journal: Journal, signer: Signer) -> Receipt:
        """Sign what the journal says. The receipt comes last: once it exists, all is there."""
        shutil.rmtree(self.live, ignore_errors=True)
        gates = {f"gates/{gate.name}.json": gate for gate in journal.all(steps.GATE)}
        made, private = journal.config.files, {}
        self.recipient_file.unlink(missing_ok=True)
        unsigned = self.path / CHECKPOINT_FILE, self.access_file, self.private / _ORIGIN_FILE
        for name in list(names_below(self.path)):
            path = self.path / name
            if is_partial(path) or name in (SUMS_FILE, MARKER_FILE, _BATCHES_FILE):
                path.unlink()
            elif path.is_relative_to(self.private):
                if path not in unsigned and self.code not in path.parents:
                    private[name] = sha256_file(path)
            elif made and name not in (*made, JOURNAL_FILE, *gates):
                os.renames(path, self.private / "stray" / name)  # Not ours, so not signed.
        for name, gate in gates.items():
            write_file(self.path / name, pretty_json(gate))
        public, marker = self.public_hashes(), f"{secrets.token_hex(16)}\n".encode()
        receipt = journal.receipt(private, sha256(marker))
        envelope = signer.envelope(public, receipt)
        sums = public | {RECEIPT_FILE: sha256(envelope)}
        write_file(self.path / MARKER_FILE, marker)
        write_file(self.path / SUMS_FILE, checksum_listing(sums))
        write_file(self.receipt_file, envelope)
        (self.path / CHECKPOINT_FILE).unlink(missing_ok=True)
        return receipt

    def crash_leftovers(self) -> list[str]:
        """What a kill within `add_later` leaves: half a file, or a token without its record."""
        return [
            f"{LATER}/{path.name}"
            for path in self._later_files()
            if is_partial(path)
            or (path.name.endswith("-timestamp.tsr") and not path.with_suffix(".json").exists())
        ]

    def later_records(self) -> list[Path]:
        return [path for path in self._later_files() if path.name.endswith(".json")]

    def _later_files(self) -> list[Path]:
        """Not by a glob, which is slow for an audit that lists thousands of folders."""
        later = self.path / LATER
        try:
            return [later / name for name in sorted(os.listdir(later))]
        except (FileNotFoundError, NotADirectoryError, PermissionError):
            return []

    def has_timestamp(self) -> bool:
        return any(path.stem.endswith("-timestamp") for path in self.later_records())

    def add_later(
        self,
        record: Signed,
        signer: Signer,
        beside: Mapping[str, bytes] | None = None,
        covering: Iterable[str] = (),
        clone: int | None = None,
    ) -> Path:
        """Sign a record that is bound to the receipt, with files that share its stem.

        `covering` names files that are already in the folder, for the record to vouch for.
        `clone` sets its name apart from that of a record which another clone adds meanwhile.
        """
        for name in self.crash_leftovers():
            (self.path / name).unlink()
        number = 1 + max((number_and_kind(path)[0] for path in self.later_records()), default=0)
        apart = "" if clone is None else f".{clone:03}"
        stem = f"{LATER}/{number:03}{apart}-{record.record_name}"
        subjects = {name: sha256_file(self.path / name) for name in (RECEIPT_FILE, *covering)}
        for suffix, data in (beside or {}).items():
            write_file(self.path / f"{stem}{suffix}", data)
            subjects[f"{stem}{suffix}"] = sha256(data)
        write_file(self.path / f"{stem}.json", signer.envelope(subjects, record))
        return self.path / f"{stem}.json"
