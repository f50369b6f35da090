"""Pools: items encrypted with age, beside a record that describes them without showing any."""

import math
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import Any, BinaryIO, Self, cast
from weakref import WeakValueDictionary

from pydantic import BaseModel, Field, model_validator

from sealrun.manifests import upgrade
from sealrun.manifests.errors import BadInput
from sealrun.manifests.evidence.scores import Basis, TaskPin
from sealrun.manifests.fields import Name, Sha256, StoredModel
from sealrun.manifests.inputs.age import decrypt, encrypted_pieces
from sealrun.manifests.inputs.items import Items, Line
from sealrun.manifests.io.digests import sha256, sha256_file, sha256_json
from sealrun.manifests.io.files import (
    LARGEST_FILE,
    MIB,
    write_file,
)
from sealrun.manifests.io.parsing import Model, load_json, validate

RECORD_FILE = "pool.json"
SEALED_FILE = "items.jsonl.age"
LONG_OVER_BYTES = 64 * 2**10
MOST_AT_ONCE = 1024
_RESTORE = "Restore the pool's folder from a copy, or seal the items again under a new name."


# So that an attempt and its scoring, or all the attempts of a campaign, share one copy, which goes
# with the last of them. By all that went into opening it.
_IN_USE: WeakValueDictionary[tuple[object, ...], Items] = WeakValueDictionary()


class SizeBucket(StoredModel):
    """Requests of more than half of `up_to` bytes."""

    up_to: int
    count: int


def size_bucket(size: int) -> int:
    return 1 << (size - 1).bit_length()


def rounded_up(size: int) -> int:
    """To two digits, so that the record does not give away one item's exact length."""
    step: int = 10 ** max(0, len(str(size)) - 2)
    return math.ceil(size / step) * step


class JudgeTerms(StoredModel):
    """What of a hosted row decides its answers."""

    url: str
    model: str
    extra: dict[str, Any]
    omit: list[str]
    mapping: dict[str, str]

    @property
    def sha256(self) -> str:
        return sha256_json(self.model_dump(mode="json"))


class PoolJudge(StoredModel):
    row: Name
    terms: JudgeTerms
    # In the trial at `seal`: its requests, their size in all, and the longest answer one allows.
    requests: int
    request_bytes: int
    most_tokens: int


class PoolRecord(upgrade.PoolFormat):
    name: str
    sealed_at: datetime
    task: TaskPin
    public: bool
    sha256: Sha256
    encrypted_sha256: Sha256
    items: int
    with_gold: int
    sizes: list[SizeBucket]
    longest: int
    # The very long items, counted from 1. They count towards no row's cost.
    long_positions: list[int] = Field(default_factory=list)
    # G: by how much rows in general do better on this draw's open split than on its sealed one.
    gap: float = Field(0, ge=-100, le=100)
    # How many of its items every row may have in flight.
    concurrency: int = Field(1, ge=1, le=MOST_AT_ONCE)
    # Whether each measurement on a node ends with a throughput pass.
    throughput: bool = False
    # Whether its task has a driver. Then `sizes` counts the requests of a trial run.
    driven: bool = False
    judge: PoolJudge | None = None
    # The keys by which scores are broken down, beside `family`.
    breakdowns: list[str] = Field(default_factory=list)
    # What its task says of the items.
    description: dict[str, Any] = Field(default_factory=dict)

    @model_validator(mode="before")
    @classmethod
    def _upgraded(cls, stored: Any) -> Any:
        return upgrade.pool(stored) if isinstance(stored, dict) else stored

    def described(self, model: type[Model]) -> Model:
        """The description, in the task's own class."""
        if model not in self._views:
            place = f"{RECORD_FILE} of the pool {self.name[:80]!r}"
            self._views[model] = validate(self.description, model, place=place, hint=_RESTORE)
        return cast(Model, self._views[model])

    @cached_property
    def _views(self) -> dict[type[BaseModel], BaseModel]:
        return {}

    @property
    def requests(self) -> int:
        """In a whole run. For a driver it is an estimate."""
        return sum(bucket.count for bucket in self.sizes) if self.driven else self.items

    @property
    def asked_as(self) -> tuple[str, int]:
        """As an attempt's `ran_on`."""
        return self.sha256, self.concurrency

    @property
    def basis(self) -> Basis:
        return Basis(
            common_items=self.items - len(self.long_positions),
            long_items=len(self.long_positions),
            long_positions_sha256=sha256_json(self.long_positions),
            gap=self.gap,
            concurrency=self.concurrency,
        )


@dataclass(frozen=True)
class Pool:
    folder: Path
    record: PoolRecord

    @classmethod
    def load(cls, folder: Path) -> Self:
        return cls(folder, load_json(folder / RECORD_FILE, PoolRecord, hint=_RESTORE))

    def plaintext(self, key_file: Path) -> bytes:
        """Decrypt the whole pool, in memory, and check it against its pin."""
        path = self.folder / SEALED_FILE
        with _opened(path) as encrypted:
            plaintext = decrypt(encrypted, key_file)
        if plaintext is None:
            if sha256_file(path) != self.record.encrypted_sha256:
                raise BadInput("is cut short or damaged", place=path, hint=_RESTORE)
            cause = f"is not the key of the pool {self.record.name!r}"
            hint = "Put back the key that the pool was sealed to, or add it as another line."
            raise BadInput(cause, place=key_file, hint=hint)
        if (sha256(plaintext), plaintext.count(b"\n")) != (self.record.sha256, self.record.items):
            raise BadInput(f"is not what {RECORD_FILE} pins", place=path, hint=_RESTORE)
        return plaintext

    def sealed_file(self, name: str, key_file: Path) -> bytes:
        """One that its task sealed beside the items, as NAME.age."""
        with _opened(path := self.folder / f"{name}.age") as encrypted:
            if (plaintext := decrypt(encrypted, key_file)) is None:
                raise BadInput("is damaged, or needs another key", place=path, hint=_RESTORE)
        return plaintext

    def open(self, key_file: Path, parse: Callable[[bytes], Items]) -> Items:
        # Files that cannot be read are left for `plaintext` to explain.
        paths = self.folder / SEALED_FILE, key_file
        files = [sha256_file(p) if p.is_file() and os.access(p, os.R_OK) else None for p in paths]
        key = self.record.sha256, self.record.items, *files
        if None in files or (items := _IN_USE.get(key)) is None:
            items = _IN_USE[key] = parse(self.plaintext(key_file))
        return items


@contextmanager
def _opened(path: Path) -> Iterator[BinaryIO]:
    try:
        file = path.open("rb")
    except OSError as error:
        raise BadInput(f"cannot be read: {error.strerror}", place=path, hint=_RESTORE) from error
    with file:
        if os.fstat(file.fileno()).st_size > LARGEST_FILE:
            raise BadInput(f"is larger than {LARGEST_FILE // MIB:,} MiB", place=path, hint=_RESTORE)
        yield file


def write_sealed(folder: Path, lines: Sequence[Line], recipient: Path) -> str:
    """Gives the encrypted file's hash."""
    size = sum(map(len, lines))
    # age adds 16 bytes to each 64 KiB, and a header.
    if size + size // 2**12 + 2**10 > LARGEST_FILE:
        cause = f"would be larger than {LARGEST_FILE // MIB:,} MiB"
        raise BadInput(cause, place=folder, hint="Seal the items as several pools.")
    with closing(encrypted_pieces(lines, recipient)) as pieces:
        write_file(folder / SEALED_FILE, pieces)
    return sha256_file(folder / SEALED_FILE)


def write_sealed_file(folder: Path, name: str, data: bytes, recipient: Path) -> None:
    """A pool keeps those that it has, since no two encryptions are alike."""
    if not ((path := folder / f"{name}.age").exists() and (folder / RECORD_FILE).exists()):
        with closing(encrypted_pieces([data], recipient)) as pieces:
            write_file(path, pieces)


def lines_of(plaintext: bytes) -> Iterator[memoryview]:
    view, start = memoryview(plaintext), 0
    while end := plaintext.find(b"\n", start) + 1:
        yield view[start:end]
        start = end
