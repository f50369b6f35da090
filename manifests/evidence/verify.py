"""Checking one attempt's folder, offline.

To pass, all of this must hold:

1. The trusted key signed the receipt.
2. Every file that the receipt names is there, unchanged, and SHA256SUMS lists just those.
3. Private files may be absent, but one that is present is unchanged.
4. Every later record is signed and bound to this receipt.
5. There is no other file. A bundle holds just what was exported, and an attempt is no bundle.
6. The journal is one chain, in which every gate passed before any item was released.
7. The pre-registration and its amendments are signed, in order, and pin what ran.
8. If the attempt was to be timestamped, it and its pre-registration are.
9. A bundle holds every earlier attempt that the receipt names, or says that it cannot show it.

A step that had something to check says so in `Verified.checked`, and no other step does.
"""

import os
import re
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import TypeVar

from cryptography import x509
from pydantic import BaseModel

from sealrun.manifests.errors import BadEvidence, BadInput
from sealrun.manifests.evidence import steps
from sealrun.manifests.evidence.attempts import (
    LATER,
    MARKER_FILE,
    PRIVATE,
    RECEIPT_FILE,
    REGISTRATION,
    SUMS_FILE,
    AttemptFolder,
    names_below,
    number_and_kind,
)
from sealrun.manifests.evidence.earlier import earlier_numbers, unaccounted
from sealrun.manifests.evidence.journal import Journal
from sealrun.manifests.evidence.receipt import Confirmation, Receipt, Release
from sealrun.manifests.evidence.registration import Registration, stem_of
from sealrun.manifests.evidence.scores import Export, Replacement, Score
from sealrun.manifests.evidence.signing import PublicKey
from sealrun.manifests.evidence.stages import gates_before_items
from sealrun.manifests.evidence.timestamps import TOKEN_SUFFIX, Timestamp, check_timestamp
from sealrun.manifests.io.digests import sha256, sha256_file
from sealrun.manifests.io.trees import checksum_listing

_LATER_RECORDS = {
    model.record_name: model for model in (Confirmation, Timestamp, Score, Replacement, Export)
}

BUNDLE_SUMS = "BUNDLE.sha256"
RESTORE_ATTEMPT = "Do not rely on this attempt. If it is yours, restore the folder from a copy."
Record = TypeVar("Record", bound=BaseModel)


class NotVerified(BadEvidence):
    def __init__(self, folder: Path, problems: list[str], key_id: str) -> None:
        self.problems, self.key_id = problems, key_id
        super().__init__(
            "\n  ".join(["does not verify:", *problems]), place=folder, hint=RESTORE_ATTEMPT
        )


@dataclass
class Verified:
    receipt: Receipt
    receipt_sha256: str
    public_files: list[str] = field(default_factory=list)
    private_files: int = 0
    registrations: list[Registration] = field(default_factory=list)
    later: dict[str, BaseModel] = field(default_factory=dict)
    timestamped_at: datetime | None = None
    key_id: str = ""
    checked: list[str] = field(default_factory=list)

    def records(self, kind: type[Record]) -> dict[str, Record]:
        """The later records of one kind, by file name, the oldest first."""
        return {name: record for name, record in self.later.items() if isinstance(record, kind)}

    @property
    def is_bundle(self) -> bool:
        return bool(self.records(Export))

    @property
    def confirmations(self) -> list[Confirmation]:
        return list(self.records(Confirmation).values())

    @property
    def teardown(self) -> Release:
        """The last word on it."""
        return self.confirmations[-1].teardown if self.confirmations else self.receipt.teardown


def verify(
    folder: Path, key: PublicKey, roots: list[x509.Certificate], *, private: bool = True
) -> Verified:
    """`roots` are the timestamp authority's; without any, its signature goes unchecked."""
    if not folder.is_dir():
        hint = "Give an attempt's folder, such as runs/demo/001."
        raise BadInput("is not a folder", place=folder, hint=hint)
    return _Verifier(folder, key, roots).run(private)


class _Verifier:
    def __init__(self, folder: Path, key: PublicKey, roots: list[x509.Certificate]) -> None:
        self._folder, self._key, self._roots = folder, key, roots
        self._problems: list[str] = []
        self._checked: list[str] = []

    @contextmanager
    def _checking(self, name: str) -> Iterator[None]:
        """Notes a failure and goes on, so that one report names everything."""
        try:
            yield
        except FileNotFoundError:
            self._problems.append(f"{name}: is missing")
        except OSError as error:
            self._problems.append(f"{name}: cannot be read: {error.strerror}")
        except BadEvidence as error:
            self._problems.append(str(error).removeprefix(f"{self._folder}/"))

    def _file(self, name: str) -> Path:
        if re.search(r"^/|(^|/)\.\.(/|$)|[\0\ud800-\udc7f\udd00-\udfff]", name):
            raise BadEvidence("is not a path inside the attempt's folder", place=name)
        path = self._folder / name
        if not stat.S_ISREG(path.lstat().st_mode):
            raise BadEvidence("is not a regular file", place=name)
        return path

    def _unchanged(self, name: str, digest: str) -> None:
        with self._checking(name):
            if sha256_file(self._file(name)) != digest:
                raise BadEvidence("was changed", place=name)

    def run(self, private: bool) -> Verified:
        with self._checking(RECEIPT_FILE):  # 1
            envelope = self._file(RECEIPT_FILE).read_bytes()
            statement = self._key.open(envelope, Receipt, RECEIPT_FILE)
        if self._problems:
            raise NotVerified(self._folder, self._problems, self._key.id)
        verified = Verified(statement.predicate, sha256(envelope), key_id=statement.key_id)
        verified.checked = self._checked
        self._checked.append(
            "The trusted key signed the receipt."
            if statement.key_id == self._key.id
            else "A retired key in the trusted file signed the receipt."
        )
        listed = statement.subjects | {RECEIPT_FILE: verified.receipt_sha256}
        for name, digest in (listed | {SUMS_FILE: sha256(checksum_listing(listed))}).items():  # 2
            self._unchanged(name, digest)
        self._checked.append("Every public file that the receipt names is as it was signed.")
        for name, digest in verified.receipt.private.items() if private else ():  # 3
            if os.path.lexists(self._folder / name):
                self._unchanged(name, digest)
                verified.private_files += 1
        if present := verified.private_files:
            named = len(verified.receipt.private)
            self._checked.append(
                f"Private files that are here and unchanged: {present} of {named}."
            )
        covered = {*listed, SUMS_FILE} | self._later_records(verified, envelope)  # 4
        with self._checking("a folder"):  # 5
            if verified.is_bundle:
                self._as_exported(verified, covered)
            else:
                self._as_written(verified, covered)
        verified.public_files = sorted(covered)
        if not self._problems:
            with self._checking("the journal"):  # 6
                self._checked.append(_gates_came_first(Journal(self._folder)))
        with self._checking(REGISTRATION):  # 7
            self._registration(verified)
        if verified.receipt.timestamped and not AttemptFolder(self._folder).has_timestamp():  # 8
            self._problems.append("the receipt has no timestamp; `sealrun reap` asks for it again")
        is_accounted = verified.receipt.bundle_accounts_for_earlier_attempts
        if verified.is_bundle and is_accounted and not self._problems:  # 9
            self._hides_no_attempt(verified)
        if self._problems:
            raise NotVerified(self._folder, list(dict.fromkeys(self._problems)), self._key.id)
        return verified

    def _later_records(self, verified: Verified, receipt: bytes) -> set[str]:
        covered, last = set(), 0
        for path in AttemptFolder(self._folder).later_records():
            name = f"{LATER}/{path.name}"
            covered.add(name)
            with self._checking(name):
                before, (last, kind) = last, number_and_kind(path)
                if (model := _LATER_RECORDS.get(kind)) is None or not 0 < last <= before + 1:
                    raise BadEvidence("is out of sequence, or of an unknown kind", place=name)
                statement = self._key.open(self._file(name).read_bytes(), model, name)
                if statement.subjects.pop(RECEIPT_FILE, None) != verified.receipt_sha256:
                    raise BadEvidence("belongs to another receipt", place=name)
                covered |= set(statement.subjects)
                for beside, digest in statement.subjects.items():
                    self._unchanged(beside, digest)
                verified.later[name] = statement.predicate
                if isinstance(statement.predicate, Timestamp):
                    token = f"{LATER}/{path.stem}{TOKEN_SUFFIX}"
                    verified.timestamped_at = self._timestamp(token, receipt, "the receipt")
        if count := len(verified.later):
            self._checked.append(f"Later records that are signed for this receipt: {count}.")
        return covered

    def _timestamp(self, name: str, document: bytes, what: str) -> datetime:
        at = check_timestamp(self._file(name).read_bytes(), document, self._roots, name)
        if self._roots:
            when = f"{at:%Y-%m-%d %H:%M:%S} UTC"
            self._checked.append(f"The timestamp authority vouches that {what} existed at {when}.")
        return at

    def _nothing_else(self, names: Iterable[str], covered: set[str]) -> None:
        self._problems += [f"{n}: is named by no signed record" for n in names if n not in covered]

    def _as_written(self, verified: Verified, covered: set[str]) -> None:
        if marker := verified.receipt.marker_sha256:
            covered.add(MARKER_FILE)
            if os.path.lexists(self._folder / MARKER_FILE):
                self._unchanged(MARKER_FILE, marker)
            else:
                self._problems.append(
                    f"{MARKER_FILE}: is missing, and so is the export record of a bundle"
                )
        leftovers = AttemptFolder(self._folder).crash_leftovers()
        self._nothing_else(names_below(self._folder, without=PRIVATE), {*covered, *leftovers})
        but = f", but for what a crash left: {', '.join(leftovers)}" if leftovers else ""
        self._checked.append(f"There is no other public file{but}.")

    def _as_exported(self, verified: Verified, covered: set[str]) -> None:
        self._nothing_else(names_below(self._folder), covered)
        for parent, folders, files in os.walk(self._folder):
            if not (folders or files):
                self._problems.append(f"{os.path.relpath(parent, self._folder)}: was added")
        if self._problems:
            return
        # The export record signs this list, and so every file, the scores among them.
        export = next(iter(verified.records(Export)))
        hashes = {name: sha256_file(self._file(name)) for name in covered - {BUNDLE_SUMS, export}}
        if self._file(BUNDLE_SUMS).read_bytes() != checksum_listing(hashes):
            self._problems.append(f"{BUNDLE_SUMS}: lists other files than the bundle holds")
        self._checked.append("The bundle holds every file as it was exported, and no other.")

    def _hides_no_attempt(self, verified: Verified) -> None:
        not_shown = next(iter(verified.records(Export).values())).not_shown
        found = dict(not_shown)
        for name in verified.public_files:
            if other := re.fullmatch(rf"attempts/([0-9]{{3,12}})/{re.escape(RECEIPT_FILE)}", name):
                found[int(other[1])] = sha256_file(self._file(name))
        if problem := unaccounted(verified.receipt, found):
            self._problems.append(f"attempts: {problem}")
        if earlier := set(earlier_numbers(verified.receipt)):
            lacking = ", ".join(map(str, sorted(earlier.intersection(not_shown))))
            but = f", but says that it cannot show {lacking}" if lacking else ""
            self._checked.append(f"It holds the earlier attempts that the receipt names{but}.")

    def _registration(self, verified: Verified) -> None:
        receipt, registration = verified.receipt, None
        for number, digest in enumerate(receipt.preregistration):
            stem = f"{REGISTRATION}/{stem_of(number)}"
            envelope = self._file(f"{stem}.json").read_bytes()
            registration = self._key.open(envelope, Registration, f"{stem}.json").predicate
            if (sha256(envelope), registration.amendment) != (digest, number):
                raise BadEvidence("is not the document that the receipt names", place=stem)
            verified.registrations.append(registration)
            if registration.timestamped:
                self._timestamp(f"{stem}{TOKEN_SUFFIX}", envelope, f"{stem_of(number)}.json")
        is_free = receipt.mode in ("smoke", "shell", "throughput") and not receipt.stream
        if registration is None and is_free:
            return  # A draft, a shell and a throughput pass freeze no terms.
        if registration is None or registration.terms.pins != receipt.pins:
            raise BadEvidence("does not pin what the receipt says was run", place=REGISTRATION)
        self._checked.append(
            "The pre-registration and its amendments are signed, and pin what the receipt names."
            if registration.amendment
            else "The pre-registration is signed, and pins what the receipt names."
        )


def _gates_came_first(journal: Journal) -> str:
    began = min((entry.seq for entry in journal.entries_of(steps.STREAM)), default=None)
    gates = zip(journal.entries_of(steps.GATE), journal.all(steps.GATE), strict=True)
    passed = {gate.name for entry, gate in gates if entry.seq < (began or 0) and not gate.failed}
    if began and (skipped := set(gates_before_items(journal.config)) - passed):
        cause = f"shows items released before these gates passed: {', '.join(sorted(skipped))}"
        raise BadEvidence(cause, place=journal.path)
    if began is None:
        return "The journal is one chain, and shows no item released."
    waived = any("waived" in c.evidence for gate in journal.all(steps.GATE) for c in gate.checks)
    how = ", some only by a waiver" if waived else ""
    return f"In the journal, every gate passed before the first item was released{how}."
