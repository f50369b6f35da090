"""A row with all that it names, resolved and hashed: the system that an attempt runs."""

import os
import shutil
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Self

from packaging.utils import canonicalize_name

from sealrun.manifests.errors import BadInput, SealrunError, StillNeeded
from sealrun.manifests.evidence.attempts import AttemptFolder
from sealrun.manifests.evidence.receipt import Pins, Receipt, SnapshotPin
from sealrun.manifests.evidence.registration import Terms, what_runs
from sealrun.manifests.inputs.locks import PACKAGES_FILE, Lock, packages_text, read_packages
from sealrun.manifests.inputs.model_manifest import (
    MANIFEST_FILE,
    ModelManifest,
    loose_image,
)
from sealrun.manifests.inputs.pools import PoolRecord
from sealrun.manifests.inputs.row import ROW_FILE, Row
from sealrun.manifests.io.digests import sha256, sha256_file
from sealrun.manifests.io.files import pretty_json, whole_lines, write_file
from sealrun.manifests.io.trees import (
    PinnedFile,
    checksum_listing,
    list_folder,
    on_disk,
    pin_files,
    tree_sha256,
)
from sealrun.manifests.logs import log
from sealrun.manifests.workspace import Workspace
from sealrun.orchestrator.gates import gpu, inventory, isolation, timing
from sealrun.orchestrator.gates.checks import Rules
from sealrun.orchestrator.plan import services
from sealrun.orchestrator.plan.bundled import BUILTIN, builtin_files
from sealrun.orchestrator.plan.identity import Pinned, identity, text_hashes
from sealrun.orchestrator.plan.pin import Warn, pin, pin_row
from sealrun.orchestrator.plan.rows import load_row
from sealrun.orchestrator.prompting import protocol_of
from sealrun.orchestrator.results.terms import scoring_terms, store_scoring
from sealrun.orchestrator.weights import weight_files

_LOCK_FILE = "requirements.lock"
FIRST_PARTY = "first-party"
_CODE_FILE = "code.sha256"
_LARGEST_CODE = 2**28


def _code_files(folder: Path, code: str | None) -> dict[str, Path]:
    if code is None:
        return {}
    if code.startswith(BUILTIN):
        return builtin_files(code, folder / ROW_FILE)
    if folder.resolve().is_relative_to(os.path.realpath(folder / code)):
        cause = "`code` holds the row itself, which the system must not see"
        hint = 'Move the code into a folder beside row.toml, and set code = "server".'
        raise BadInput(cause, place=folder / ROW_FILE, hint=hint)
    files = list_folder(folder / code)
    if sum(file.stat().st_size for file in files.values()) > _LARGEST_CODE:
        hint = "Every attempt stores its code. Declare large files as [[weights]]."
        raise BadInput("is larger than 256 MiB", place=folder / code, hint=hint)
    return files


def _locked(lock: Lock | None) -> list[str]:
    needs = (package.requirement for package in lock.packages) if lock else ()
    return sorted({f"{canonicalize_name(need.name)}{need.specifier}" for need in needs})


def pinned_by(workspace: Workspace, folder: AttemptFolder) -> Pinned | None:
    """What an attempt ran. None if its pins cannot be read, or were changed."""
    with suppress(SealrunError, OSError):
        packages = read_packages(folder.pins / PACKAGES_FILE)
        if (file := folder.receipt_file).exists():
            signed = workspace.public_key.open(file.read_bytes(), Receipt, file)
            found = {f"pins/{path.name}": sha256_file(path) for path in folder.pins.iterdir()}
            if any(found.get(n) != d for n, d in signed.subjects.items() if n.startswith("pins/")):
                return None
            packages = signed.predicate.build.packages if signed.predicate.build else None
        row, listing = folder.row(), whole_lines(folder.pins / _CODE_FILE)
        code = {line[66:].decode(): line[:64].decode() for line in listing}
        if row.environment:
            packages = _locked(Lock.load(folder.pins / _LOCK_FILE))
        texts = text_hashes(list_folder(folder.code), code) if folder.code.is_dir() else None
        manifest = ModelManifest.load(folder.pins / MANIFEST_FILE, row)
        return Pinned(row, manifest, code, packages, texts)
    return None


@dataclass(frozen=True)
class System:
    workspace: Workspace
    name: str
    folder: Path
    # With the image that the manifest resolved, so that nothing later can use a tag.
    row: Row
    manifest: ModelManifest
    code: Mapping[str, Path]
    lock: Lock | None
    first_party: Mapping[str, bytes]
    packages: list[str] | None
    # False only when a first build is reproduced: its list guides us, but was no pin.
    packages_are_pinned: bool = True

    @classmethod
    def load(
        cls, workspace: Workspace, name: str, *, may_pin: bool, warn: Warn = log.warning
    ) -> Self:
        row, folder = load_row(workspace, name), workspace.rows / name
        code = _code_files(folder, row.code)
        lock = Lock.load(folder / row.environment.lock) if row.environment else None
        if (folder / MANIFEST_FILE).exists():
            manifest = ModelManifest.load(folder / MANIFEST_FILE, row)
        elif not workspace.owns_its_rows:
            manifest = pin_row(folder, row, warn=warn)
        elif may_pin:
            manifest = pin(workspace, name, warn)
        elif any(w.repo for w in row.weights) or (row.build and row.build.git) or loose_image(row):
            hint = f"Run `sealrun pin {name}`; `measure` does so by itself."
            raise StillNeeded("the row is not pinned yet", hint=hint)
        else:
            manifest = pin_row(folder, row, warn=warn)
        if manifest.image:
            row = row.with_image(manifest.image.resolved)
        first_party = services.first_party_files(row, folder)
        packages = read_packages(folder / PACKAGES_FILE) if row.build else None
        return cls(workspace, name, folder, row, manifest, code, lock, first_party, packages)

    @classmethod
    def stored_with(cls, attempt: AttemptFolder, workspace: Workspace, name: str) -> Self:
        """The system as that attempt pinned it, whatever the row says now."""
        row, folder = attempt.row(), workspace.rows / name
        manifest = ModelManifest.load(attempt.pins / MANIFEST_FILE, row)
        lock = Lock.load(attempt.pins / _LOCK_FILE) if row.environment else None
        stored = attempt.code.is_dir()
        code = list_folder(attempt.code) if stored else _code_files(folder, row.code)
        ours = attempt.private / FIRST_PARTY
        first_party = (
            {path: file.read_bytes() for path, file in list_folder(ours).items()}
            if ours.is_dir()
            else services.first_party_files(row, folder)
        )
        receipt = attempt.receipt(workspace.public_key)
        pinned = read_packages(attempt.pins / PACKAGES_FILE)
        packages = pinned or (receipt.build.packages if receipt.build else None)
        return cls(
            workspace, name, folder, row, manifest, code, lock, first_party, packages, bool(pinned)
        )

    def store(self, attempt: AttemptFolder, pool: PoolRecord) -> None:
        write_file(attempt.pins / "row.json", pretty_json(self.row.published()))
        write_file(attempt.pins / MANIFEST_FILE, pretty_json(self.manifest.published()))
        store_scoring(self.workspace, pool, attempt)
        if self.lock:
            write_file(attempt.pins / _LOCK_FILE, self.lock.text.encode())
        if self.row.code:
            write_file(attempt.pins / _CODE_FILE, checksum_listing(self.code_hashes))
        if self.packages and self.packages_are_pinned:
            write_file(attempt.pins / PACKAGES_FILE, packages_text(self.packages))
        for path, data in self.first_party.items():
            write_file(attempt.private / FIRST_PARTY / path, data)
        for path, file in self.code.items():
            copy = attempt.code / on_disk(path)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(file, copy)

    @cached_property
    def code_pins(self) -> list[PinnedFile]:
        return pin_files(self.code)

    @cached_property
    def first_party_pins(self) -> list[PinnedFile]:
        files = sorted(self.first_party.items())
        return [PinnedFile(path=path, size=len(data), sha256=sha256(data)) for path, data in files]

    @property
    def code_hashes(self) -> dict[str, str]:
        return {file.path: file.sha256 for file in self.code_pins}

    @cached_property
    def pinned(self) -> Pinned:
        packages, hashes = _locked(self.lock) or self.packages, self.code_hashes
        return Pinned(self.row, self.manifest, hashes, packages, text_hashes(self.code, hashes))

    def weight_folders(self) -> dict[str, dict[str, Path]]:
        return {
            weights.name: weight_files(self.folder, weights, {file.path for file in snapshot.files})
            for weights, snapshot in zip(self.row.weights, self.manifest.snapshots, strict=True)
            if weights.repo is None
        }

    @property
    def known_packages(self) -> list[str]:
        """Each as `name==version`. A build has none until it has run once."""
        return _locked(self.lock) or self.packages or []

    def pins(self, pool: PoolRecord) -> Pins:
        row, snapshots = self.row, self.manifest.snapshots
        code = tree_sha256(self.code_pins) if row.code else None
        environment = sha256(self.lock.text.encode()) if self.lock else None
        commit = self.manifest.package.commit if self.manifest.package else None
        packages = self.packages if self.packages_are_pinned else None
        return Pins(
            row=sha256(pretty_json(self.row.published())),
            manifest=sha256(pretty_json(self.manifest.published())),
            code=code,
            environment=environment,
            image=row.image,
            first_party=tree_sha256(self.first_party_pins) if self.first_party else None,
            source_commit=commit,
            packages=sha256(packages_text(packages)) if packages else None,
            pool=pool.sha256,
            weights=[
                SnapshotPin(
                    name=snapshot.name,
                    repo=snapshot.repo,
                    commit=snapshot.commit,
                    files=snapshot.total_files,
                    bytes=snapshot.total_bytes,
                    sha256=tree_sha256(snapshot.files),
                )
                for snapshot in snapshots
            ],
            system=identity(self.row, self.manifest, code, environment),
        )

    def terms(self, pool: PoolRecord) -> Terms:
        rules = rules_of(self.row, pool if pool.driven else None)
        return Terms(
            row=self.row.published(),
            pins=self.pins(pool),
            code_files=self.code_hashes,
            scoring=scoring_terms(self.workspace, pool),
            checks={name: description for name, (description, _) in rules.items()},
            rules={name: rule for name, (_, rule) in rules.items()},
        )

    @property
    def has_builtin_code(self) -> bool:
        return (self.row.code or "").startswith(BUILTIN)

    def without_our_files(self, pins: Pins) -> Pins:
        """The pins that an upgrade of sealrun leaves alone."""
        code = None if self.has_builtin_code else pins.code
        return pins.replace(first_party=None, code=code, system="")

    def _runs_as_in(self, receipt: Receipt) -> bool:
        then = self.workspace.attempt(receipt.row, receipt.attempt).row()
        return what_runs(then.published()) == what_runs(self.row.published())

    def comparable_pins(self, receipt: Receipt, pool: PoolRecord) -> Pins:
        """With that attempt's hash of the row, if only words or prices have changed since."""
        pins = self.pins(pool)
        if pins.row != receipt.pins.row and self._runs_as_in(receipt):
            return pins.replace(row=receipt.pins.row)
        return pins

    def ran_in(self, receipt: Receipt, pool: PoolRecord) -> bool:
        """Whether that attempt ran this system on this pool, under whichever release."""
        ours, theirs = self.comparable_pins(receipt, pool), receipt.pins_as_built
        return self.without_our_files(ours) == self.without_our_files(theirs)

    def as_before_upgrade(self, receipt: Receipt) -> Self:
        """With our own files as that attempt had them, so that its run goes on unchanged."""
        attempt = self.workspace.attempt(receipt.row, receipt.attempt)
        if not self._runs_as_in(receipt):
            return self
        stored = self.stored_with(attempt, self.workspace, self.name)
        code = stored.code if self.has_builtin_code else self.code
        return replace(self, code=code, first_party=stored.first_party)


def rules_of(row: Row, driven: PoolRecord | None = None) -> Rules:
    sandboxed = inventory.rules(row) | gpu.rules(row) | isolation.RULES if row.serve else {}
    return sandboxed | protocol_of(row, driven).gates.smoke_rules() | timing.rules(row)
