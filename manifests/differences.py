"""The one comparison of the ledger with the disk.

`audit` reports what it finds, `reap` repairs what it can, and other commands refuse to go on.
Each names the kinds that concern it, and only those are looked for.
"""

from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property
from pathlib import Path

from sealrun.manifests.errors import BadEvidence, BadInput, SealrunError
from sealrun.manifests.evidence import steps
from sealrun.manifests.evidence.attempts import RAW_FILE, AttemptFolder
from sealrun.manifests.evidence.facts import (
    Closed,
    Exposed,
    FileFact,
    Opened,
    Registered,
    Revealed,
    opening_of,
)
from sealrun.manifests.evidence.journal import JOURNAL_FILE, Journal
from sealrun.manifests.evidence.ledger import RESTORE_LEDGER, Ledger
from sealrun.manifests.evidence.receipt import Receipt
from sealrun.manifests.evidence.registration import Registration
from sealrun.manifests.evidence.verify import RESTORE_ATTEMPT, Verified
from sealrun.manifests.inputs.pools import Pool
from sealrun.manifests.io.digests import has_sha256, sha256_file
from sealrun.manifests.workspace import Workspace


class Mismatch(Enum):
    # An attempt of which the disk has more than the ledger.
    NOT_OPENED = auto()
    NOT_EXPOSED = auto()
    NOT_CLOSED = auto()
    MISPLACED = auto()
    # An attempt of which the ledger has more, and whose loss is not on record.
    FOLDER_MISSING = auto()
    INCOMPLETE = auto()
    OTHER_RECEIPT = auto()
    # A signed file that no receipt covers.
    FILE_NOT_ENTERED = auto()
    FILE_MISSING = auto()
    FILE_CHANGED = auto()
    # A closed attempt's replies, of which the ledger names no intact copy.
    REPLIES_NOT_COPIED = auto()
    COPY_DAMAGED = auto()
    REPLIES_MISSING = auto()
    # A pool that is marked as revealed.
    REVEAL_NOT_ENTERED = auto()


# In a revealed pool's folder. Without it, a ledger that lost its last line would look whole.
REVEALED_FILE = "REVEALED"
REVEAL_AGAIN = "Restore ledger.jsonl from git or a backup, or run `sealrun reveal` again."

_UNRECORDED = Mismatch.NOT_OPENED, Mismatch.NOT_EXPOSED, Mismatch.NOT_CLOSED
_NOT_ENTERED = "is not in the ledger"
_NOT_CLOSED = "was never closed in the ledger"
_OTHER_RECEIPT = "lacks the receipt that the ledger names"
_DAMAGED = "is missing or was changed"


@dataclass(frozen=True)
class Difference:
    kind: Mismatch
    # The attempt's folder, or the file.
    path: Path
    # What is wrong with that path.
    cause: str
    # Of a file, as the ledger has it.
    sha256: str = ""

    @property
    def folder(self) -> AttemptFolder:
        return AttemptFolder(self.path)


def differences(
    workspace: Workspace,
    ledger: Ledger,
    *kinds: Mismatch,
    listed: list[AttemptFolder] | None = None,
) -> list[Difference]:
    """`listed` are the attempts on the disk, if the caller has them already.

    A running attempt is a step ahead of the ledger at times, so a caller may have to pass it over.
    """
    found = _Comparison(workspace, ledger, kinds, listed).run()
    return [difference for difference in found if difference.kind in kinds]


class _Comparison:
    def __init__(
        self,
        workspace: Workspace,
        ledger: Ledger,
        kinds: Collection[Mismatch],
        listed: list[AttemptFolder] | None,
    ) -> None:
        self._workspace, self._ledger, self._kinds, self._listed = workspace, ledger, kinds, listed

    def _wants(self, *kinds: Mismatch) -> bool:
        return any(kind in self._kinds for kind in kinds)

    @cached_property
    def _opened(self) -> dict[tuple[str, int], Opened]:
        return {fact.key: fact for fact in self._ledger.facts(Opened)}

    @cached_property
    def _exposed(self) -> set[tuple[str, int]]:
        return self._ledger.attempts(Exposed)

    @cached_property
    def _closed(self) -> dict[tuple[str, int], Closed]:
        return self._ledger.closed()

    @cached_property
    def _folders(self) -> list[AttemptFolder]:
        return self._workspace.attempts() if self._listed is None else self._listed

    def run(self) -> Iterator[Difference]:
        if self._wants(Mismatch.FOLDER_MISSING, Mismatch.INCOMPLETE):
            yield from self._entered_attempts()
        if self._wants(*_UNRECORDED, Mismatch.MISPLACED, Mismatch.OTHER_RECEIPT):
            for folder in self._folders:
                yield from self._folder(folder)
        if self._wants(Mismatch.FILE_MISSING, Mismatch.FILE_CHANGED):
            yield from self._entered_files()
        if self._wants(Mismatch.FILE_NOT_ENTERED):
            yield from self._files_on_disk()
        if self._wants(
            Mismatch.REPLIES_NOT_COPIED, Mismatch.COPY_DAMAGED, Mismatch.REPLIES_MISSING
        ):
            yield from self._replies()
        if self._wants(Mismatch.REVEAL_NOT_ENTERED):
            yield from self._reveals()

    def _entered_attempts(self) -> Iterator[Difference]:
        lost, on_disk = self._ledger.lost_attempts(), {folder.key for folder in self._folders}
        attempt = self._workspace.attempt
        for key in (key for key in self._opened if key not in lost):
            if key not in on_disk:
                cause = "is in the ledger, but is missing"
                yield Difference(Mismatch.FOLDER_MISSING, attempt(*key).path, cause)
            elif self._wants(Mismatch.INCOMPLETE) and not self._is_whole(attempt(*key)):
                yield Difference(
                    Mismatch.INCOMPLETE, attempt(*key).path, "has lost some of its files"
                )

    def _is_whole(self, folder: AttemptFolder) -> bool:
        """A reset to the middle of a run leaves its receipt beside a shorter journal."""
        if folder.key not in self._closed:
            return (folder.path / JOURNAL_FILE).exists()
        with suppress(FileNotFoundError, BadEvidence):
            envelope = folder.receipt_file.read_bytes()
            named = self._workspace.public_key.open(envelope, Receipt, folder.path).subjects
            return all(sha256_file(folder.path / name) == digest for name, digest in named.items())
        return False

    def _folder(self, folder: AttemptFolder) -> Iterator[Difference]:
        key, path = folder.key, folder.path
        if key not in self._opened:
            yield Difference(Mismatch.NOT_OPENED, path, _NOT_ENTERED)
        elif self._wants(Mismatch.MISPLACED) and folder != self._workspace.attempt(*key):
            yield Difference(Mismatch.MISPLACED, path, _NOT_ENTERED)
        elif closed := self._closed.get(key):
            if self._wants(Mismatch.OTHER_RECEIPT) and not has_sha256(
                folder.receipt_file, closed.receipt_sha256
            ):
                yield Difference(Mismatch.OTHER_RECEIPT, path, _OTHER_RECEIPT)
        elif folder.receipt_file.exists():
            yield Difference(Mismatch.NOT_CLOSED, path, _NOT_CLOSED)
        elif (
            self._wants(Mismatch.NOT_EXPOSED)
            and key not in self._exposed
            and not folder.is_live()
            and Journal(path).has(steps.STREAM)
        ):
            yield Difference(Mismatch.NOT_EXPOSED, path, "released items, which the ledger lacks")

    @cached_property
    def _files(self) -> list[tuple[Path, FileFact]]:
        return [(self._workspace.root / fact.path, fact) for fact in self._ledger.files()]

    def _entered_files(self) -> Iterator[Difference]:
        hashed = {fact.path: fact for _, fact in self._files if self._wants(Mismatch.FILE_CHANGED)}
        for path, fact in self._files:
            is_hashed = hashed.get(fact.path) is fact  # Only the last entry of a path holds.
            if is_hashed and has_sha256(path, fact.sha256):
                if isinstance(fact, Registered):
                    yield from self._beside_registration(path)
            elif not path.exists():
                yield Difference(Mismatch.FILE_MISSING, path, "is missing", fact.sha256)
            elif is_hashed:
                yield Difference(Mismatch.FILE_CHANGED, path, "was changed", fact.sha256)

    def _beside_registration(self, path: Path) -> Iterator[Difference]:
        signed = self._workspace.public_key.open(path.read_bytes(), Registration, path)
        for name, digest in signed.subjects.items():
            if not has_sha256(beside := path.with_name(name), digest):
                yield Difference(Mismatch.FILE_CHANGED, beside, _DAMAGED, digest)

    def _reveals(self) -> Iterator[Difference]:
        revealed = {fact.pool_sha256 for fact in self._ledger.facts(Revealed)}
        for marker in self._workspace.pools.glob(f"*/{REVEALED_FILE}"):
            cause = "was revealed, which the ledger lacks"
            try:
                if Pool.load(marker.parent).record.sha256 in revealed:
                    continue
            except BadInput as error:
                cause = f"was revealed, and cannot be looked up in the ledger ({error})"
            yield Difference(Mismatch.REVEAL_NOT_ENTERED, marker.parent, cause)

    def _files_on_disk(self) -> Iterator[Difference]:
        workspace = self._workspace
        paths = {*workspace.registrations.glob("*/*/*.json"), *workspace.reaped.glob("*.json")}
        paths.update(path for folder in self._folders for path in folder.later_records())
        for path in sorted(paths - {path for path, _ in self._files}):
            yield Difference(Mismatch.FILE_NOT_ENTERED, path, _NOT_ENTERED)

    def _replies(self) -> Iterator[Difference]:
        workspace, kept = self._workspace, self._ledger.kept_replies()
        reads_copies = self._wants(Mismatch.COPY_DAMAGED, Mismatch.REPLIES_MISSING)
        for key, closed in self._closed.items():
            copies = kept.get(key, [])
            if not closed.streamed or any(
                not reads_copies or copy.is_intact(workspace.root) for copy in copies
            ):
                continue
            folder, digest = workspace.attempt(*key), None
            with suppress(SealrunError, OSError):  # Another kind says what is wrong with it.
                digest = folder.receipt(workspace.public_key).private.get(RAW_FILE)
            if not digest:
                continue
            damaged = [f"{copy.path} {_DAMAGED}" for copy in copies[:1]]
            if not has_sha256(folder.raw_file, digest):
                cause = "; ".join(["its replies are not here", *damaged])
                yield Difference(Mismatch.REPLIES_MISSING, folder.path, cause)
            elif damaged:
                yield Difference(Mismatch.COPY_DAMAGED, folder.path, damaged[0])
            else:
                cause = "its replies are in this clone alone"
                yield Difference(Mismatch.REPLIES_NOT_COPIED, folder.path, cause)


class NotOnRecord(BadEvidence):
    def __init__(self, folder: AttemptFolder) -> None:
        hint = f"After a crash, run `sealrun reap`. Otherwise: {RESTORE_LEDGER}"
        super().__init__("is on the disk, but not in the ledger", place=folder.path, hint=hint)


def unrecorded(workspace: Workspace, ledger: Ledger, row: str | None = None) -> list[AttemptFolder]:
    """Attempts that are not running, and whose start, exposure or end the ledger lacks."""
    ledger.require_whole()
    ahead = differences(workspace, ledger, *_UNRECORDED, listed=workspace.attempts(row))
    found = [one.folder for one in ahead if not one.folder.is_live()]
    # One of them may have ended since the ledger was read.
    if found and (fresh := workspace.read_ledger()).head != ledger.head:
        return unrecorded(workspace, fresh, row)
    return found


def require_on_record(workspace: Workspace, ledger: Ledger, row: str) -> None:
    if found := unrecorded(workspace, ledger, row):
        raise NotOnRecord(found[0])


def require_as_entered(workspace: Workspace, ledger: Ledger, attempt: Verified) -> None:
    """An attempt in the workspace's own runs/ must be all that the ledger says it is."""
    folder = workspace.attempt(attempt.receipt.row, attempt.receipt.attempt)
    if (closed := ledger.closed().get(folder.key)) is None:
        raise BadEvidence(_NOT_CLOSED, place=folder.path, hint="Run `sealrun reap`.")
    if closed.receipt_sha256 != attempt.receipt_sha256:
        raise BadEvidence(_OTHER_RECEIPT, place=folder.path, hint=RESTORE_ATTEMPT)
    below = f"{workspace.relative(folder.path)}/"
    names = {f.path.removeprefix(below) for f in ledger.files() if f.path.startswith(below)}
    if dropped := sorted(names - attempt.later.keys()):
        cause = f"has lost {', '.join(dropped)}, which the ledger names"
        raise BadEvidence(cause, place=folder.path, hint=RESTORE_ATTEMPT)


def require_as_opened(ledger: Ledger, journal: Journal) -> None:
    ours = opening_of(journal)
    plans = [fact.plan_sha256 for fact in ledger.facts(Opened) if fact.key == ours.key]
    if plans != [ours.plan_sha256]:
        cause = "is not the attempt that the ledger names" if plans else _NOT_ENTERED
        raise BadEvidence(f"it {cause}", hint=RESTORE_LEDGER)


def lacks_checkpoint(ledger: Ledger, journal: Journal) -> bool:
    """The results are bound before the exposure is entered."""
    key = journal.config.row, journal.config.attempt
    return journal.is_signed and journal.results is None and key in ledger.attempts(Exposed)


def require_reveals_on_record(workspace: Workspace, ledger: Ledger) -> None:
    for found in differences(workspace, ledger, Mismatch.REVEAL_NOT_ENTERED):
        raise BadEvidence(found.cause, place=found.path, hint=REVEAL_AGAIN)
