"""A workspace: the folder with sealrun.toml, and where things lie in it."""

import os
import secrets
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Self

from cryptography import x509

from sealrun.manifests import git
from sealrun.manifests.clone_state import CloneState
from sealrun.manifests.errors import BadEvidence, BadInput, SealrunError
from sealrun.manifests.evidence.attempts import RUNS, AttemptFolder
from sealrun.manifests.evidence.excerpts import Skimmed
from sealrun.manifests.evidence.facts import Revealed
from sealrun.manifests.evidence.ledger import LEDGER_FILE, Ledger
from sealrun.manifests.evidence.signing import PublicKey, Signer
from sealrun.manifests.evidence.timestamps import load_certificates
from sealrun.manifests.fields import Signed, check_name
from sealrun.manifests.inputs.pools import RECORD_FILE, Pool
from sealrun.manifests.inputs.settings import AnyNodeSettings, LocalSettings, Settings
from sealrun.manifests.io.digests import sha256_file
from sealrun.manifests.io.files import locked, read_text, write_file
from sealrun.manifests.io.parsing import did_you_mean, load_toml

SETTINGS_FILE = "sealrun.toml"
FIRST_COPYS_NUMBERS = 100_000
PULL_OR_ADOPT = (
    "Pull its receipt from the clone that made it. If that is gone for good, "
    "`sealrun reap --adopt` closes it here once its lease is over."
)


def usable_name(name: str, what: str) -> str:
    try:
        return check_name(name)
    except ValueError as error:
        raise BadInput(str(error), hint=f"Give the {what}'s name, not a path.") from error


class Workspace:
    # Whether pinning may write into a row's folder.
    owns_its_rows = True

    def __init__(self, root: Path, *, resolve: bool = True) -> None:
        self.root = root.resolve() if resolve else root
        self.signing_key = self.root / "keys" / "signing.key"
        self.signing_pub = self.root / "keys" / "signing.pub"
        self.pool_key = self.root / "keys" / "pool.key"
        self.pool_pub = self.root / "keys" / "pool.pub"
        self.rows = self.root / "rows"
        self.pools = self.root / "pools"
        self.runs = self.root / RUNS
        self.registrations = self.root / "registrations"
        self.replies = self.root / "replies"
        self.reaped = self.root / "reaped"
        self.fingerprints = self.root / "fingerprints"
        self.prices = self.root / "prices"
        self.reports = self.root / "reports"
        self.exports = self.root / "exports"
        self._last_read: Ledger | None = None

    @classmethod
    def find(cls, given: str | Path | None = None) -> Self:
        """The given folder, or else the nearest one upward with a sealrun.toml."""
        start = Path.cwd() if given is None else Path(given)
        for folder in [start, *start.parents] if given is None else [start]:
            if (folder / SETTINGS_FILE).is_file():
                return cls(folder)
        cause = f"has no {SETTINGS_FILE}" + (", nor has a folder above it" if given is None else "")
        raise BadInput(cause, place=start, hint="Run `sealrun init`, or give --workspace.")

    @contextmanager
    def anchored(self) -> Iterator["Workspace"]:
        """The same workspace, by a path that follows its folder if that is renamed."""
        descriptor = os.open(self.root, os.O_RDONLY | os.O_DIRECTORY)
        try:
            anchored = type(self)(Path(f"/proc/{os.getpid()}/fd/{descriptor}"), resolve=False)
            anchored.settings, anchored.public_key = self.settings, self.public_key
            anchored.signer, anchored._last_read = self.signer, self._last_read
            yield anchored
        finally:
            os.close(descriptor)

    @cached_property
    def settings(self) -> Settings:
        hint = "Correct the file; docs/nodes.md lists every key."
        return load_toml(self.root / SETTINGS_FILE, Settings, hint=hint)

    @cached_property
    def public_key(self) -> PublicKey:
        return PublicKey.load(self.signing_pub)

    @cached_property
    def signer(self) -> Signer:
        signer = Signer.load(self.signing_key)
        if signer.public.id != self.public_key.id:
            hint = "Restore both from the same backup, or replace the key with `sealrun rekey`."
            raise BadInput("does not belong to signing.pub", place=self.signing_key, hint=hint)
        return replace(signer, retired=self.public_key.retired)

    @property
    def id(self) -> str:
        """Part of every tag, so that `reap` can tell our machines from other people's."""
        if self.settings.id is None:
            hint = 'Add a first line id = "<8 random hex digits>".'
            raise BadInput("has no `id`", place=self.root / SETTINGS_FILE, hint=hint)
        return self.settings.id

    def timestamp_roots(self) -> list[x509.Certificate]:
        timestamps = self.settings.timestamps
        return load_certificates(self.root / timestamps.certificate) if timestamps else []

    @property
    def nodes(self) -> dict[str, AnyNodeSettings]:
        return {"local": LocalSettings(), **self.settings.nodes}

    def node(self, name: str) -> AnyNodeSettings:
        if name not in self.nodes:
            raise BadInput(
                f"names no node {name!r}.{did_you_mean(name, self.nodes)}",
                place=self.root / SETTINGS_FILE,
                hint=f"Add [nodes.{name}], or choose from: {', '.join(self.nodes)}.",
            )
        return self.nodes[name]

    def pool(self, name: str) -> Pool:
        if not (self.pools / usable_name(name, "pool") / RECORD_FILE).exists():
            known = sorted(path.parent.name for path in self.pools.glob(f"*/{RECORD_FILE}"))
            raise BadInput(
                f"holds no pool {name!r}.{did_you_mean(name, known)}",
                place=self.pools,
                hint=f"Run `sealrun seal FILE --pool {name}`, or choose from: {', '.join(known)}.",
            )
        return self._public_if_revealed(Pool.load(self.pools / name))

    def _public_if_revealed(self, pool: Pool) -> Pool:
        with suppress(SealrunError):  # Whoever needs the ledger says what is wrong with it.
            if pool.record.sha256 in {f.pool_sha256 for f in self.read_ledger().facts(Revealed)}:
                return replace(pool, record=pool.record.replace(public=True))
        return pool

    def pool_with_hash(self, name: str, sha256: str, concurrency: int | None = None) -> Pool:
        """The pool that an attempt ran on, even if it has been renamed. The hash is its items'."""
        for path in [self.pools / name / RECORD_FILE, *sorted(self.pools.glob(f"*/{RECORD_FILE}"))]:
            is_alike = path.exists() and (pool := Pool.load(path.parent)).record.sha256 == sha256
            if is_alike and concurrency in (None, pool.record.concurrency):
                return self._public_if_revealed(pool)
        option = f", with --concurrency {concurrency}" if concurrency else ""
        hint = f"Restore it, or seal the same items again{option}."
        raise BadInput(f"no longer holds the pool {name!r} ({sha256})", place=self.pools, hint=hint)

    def attempt(self, row: str, number: int) -> AttemptFolder:
        return AttemptFolder.at(self.root, row, number)

    def attempts(self, row: str | None = None) -> list[AttemptFolder]:
        paths = self.runs.glob(f"{usable_name(row, 'row') if row else '*'}/*")
        numbered = [p for p in paths if p.name.isascii() and p.name.isdigit() and p.is_dir()]
        return sorted(map(AttemptFolder, numbered), key=lambda folder: folder.key)

    def state(self) -> CloneState:
        return CloneState(self.root, self.signing_pub, self.public_key)

    def made_here(self, folder: AttemptFolder) -> bool:
        """Another clone's attempt may have gone on since its files were copied to this one."""
        return folder.is_original() or self.state().has_attempt(*folder.key)

    def copy_number(self) -> int:
        """0 in the workspace's first folder, and a number of its own in each clone of it.

        Clones cannot ask each other, so each names its attempts from its own number.
        """
        if not (path := self.root / git.COPY_FILE).exists():
            folders = self.attempts()
            is_first = any(f.key[1] < FIRST_COPYS_NUMBERS and self.made_here(f) for f in folders)
            is_clone = not is_first and (folders or git.came_from_a_remote(self.root))
            write_file(path, b"%d\n" % (100 + secrets.randbelow(900) if is_clone else 0))
        text = read_text(path).strip()
        if not (text.isascii() and text.isdigit() and len(text) <= 3):
            raise BadInput("is not a number from 0 to 999", place=path, hint="Delete it.")
        return int(text)

    def add_later(
        self, folder: AttemptFolder, record: Signed, beside: Mapping[str, bytes] | None = None
    ) -> Path:
        clone = None
        if folder.path.is_relative_to(self.runs):
            maker = folder.key[1] // 1000 if folder.key[1] >= FIRST_COPYS_NUMBERS else 0
            clone = None if (ours := self.copy_number()) == maker else ours
        return folder.add_later(record, self.signer, beside, clone=clone)

    def read_ledger(self) -> Ledger:
        path, key = self.root / LEDGER_FILE, self.public_key
        ledger = self._last_read = Ledger(path, key, self._last_read, self.state())
        return ledger

    def skim_ledger(self) -> None:
        """Spares the next reading most signatures. If anything is wrong, that one says what."""
        with suppress(BadEvidence):
            self._last_read = Skimmed(self.root / LEDGER_FILE, self.public_key)

    def locked(self) -> AbstractContextManager[None]:
        """Keep other commands from writing. Not re-entrant."""
        return locked(self.root)

    @contextmanager
    def locked_ledger(self, *, even_if_rolled_back: bool = False) -> Iterator[Ledger]:
        """A ledger that has lost lines takes no new ones, but for those of a teardown."""
        with self.locked():
            ledger = self.read_ledger()
            if not even_if_rolled_back:
                ledger.require_whole()
            yield ledger

    def relative(self, path: Path) -> str:
        return path.relative_to(self.root).as_posix()

    def path_and_hash(self, path: Path) -> dict[str, str]:
        """What a `FileFact` says of it."""
        return {"path": self.relative(path), "sha256": sha256_file(path)}


class ThrowawayWorkspace(Workspace):
    """It writes only below its root, and its rows are links to other people's folders."""

    owns_its_rows = False

    def state(self) -> CloneState:
        return CloneState(self.root, self.signing_pub, self.public_key, str(self.root / "state"))
