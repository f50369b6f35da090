"""Pools: items encrypted with age, beside a record that describes them without showing any."""

import math
import os
from collections import defaultdict
from collections.abc import Iterator, Sequence, Set
from contextlib import closing, contextmanager
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import BinaryIO, Literal, NamedTuple, Self
from weakref import WeakValueDictionary

from pydantic import Field

from sealrun.manifests.errors import BadInput
from sealrun.manifests.evidence.scores import Basis, TaskPin
from sealrun.manifests.fields import Sha256, StoredModel, now
from sealrun.manifests.inputs.age import decrypt, encrypted_pieces
from sealrun.manifests.inputs.groups import checked_breakdowns
from sealrun.manifests.inputs.items import Item, Items, Line
from sealrun.manifests.io.digests import new_sha256, sha256, sha256_file, sha256_json
from sealrun.manifests.io.files import (
    LARGEST_FILE,
    MIB,
    pretty_json,
    write_file,
)
from sealrun.manifests.io.parsing import load_json
from sealrun.manifests.progress import counted
from sealrun.tasks.jevbench.items import DecisionItem
from sealrun.tasks.jevbench.needs import Needs, rounded_up
from sealrun.tasks.questions.items import LINE_START, ChatItem
from sealrun.tasks.questions.scorers.own import store
from sealrun.tasks.questions.scorers.own.bundle import Bundle
from sealrun.tasks.questions.settings import PublicSettings

RECORD_FILE = "pool.json"
SEALED_FILE = "items.jsonl.age"
LONG_OVER_BYTES = 64 * 2**10
_RESTORE = "Restore the pool's folder from a copy, or seal the items again under a new name."


# So that an attempt and its scoring, or all the attempts of a campaign, share one copy, which goes
# with the last of them. By all that went into opening it.
_IN_USE: WeakValueDictionary[tuple[object, ...], Items] = WeakValueDictionary()


class _Outline(NamedTuple):
    """What the record needs of one item."""

    size: int
    labels: int
    has_gold: bool
    excluded: bool

    @classmethod
    def of(cls, item: Item) -> Self:
        labels, excluded = (
            (item.labels, item.excluded) if isinstance(item, DecisionItem) else ((), False)
        )
        return cls(item.size, len(labels), item.expected is not None, excluded)


class SizeBucket(StoredModel):
    """Requests of more than half of `up_to` bytes, and their mean number of labels."""

    up_to: int
    count: int
    labels: int


class PoolRecord(Needs):
    version: Literal[1] = 1
    name: str
    sealed_at: datetime
    public: bool
    sha256: Sha256
    encrypted_sha256: Sha256
    items: int
    with_gold: int
    # Those that are asked, but left out of right and wrong. Version 1 did not count them.
    excluded: int | None = None
    sizes: list[SizeBucket]
    longest: int
    # The very long items, counted from 1. They count towards no row's cost.
    long_positions: list[int] = Field(default_factory=list)
    # G: by how much rows in general do better on this draw's open split than on its sealed one.
    gap: float = Field(0, ge=-100, le=100)
    # The keys by which scores are broken down, beside `family`.
    breakdowns: list[str] = Field(default_factory=list)
    # None for a pool of System One items.
    chat: PublicSettings | None = None

    @property
    def task(self) -> TaskPin:
        return TaskPin(name="questions" if self.chat else "jevbench")

    @property
    def basis(self) -> Basis:
        return Basis(
            common_items=self.items - len(self.long_positions),
            long_items=len(self.long_positions),
            long_positions_sha256=sha256_json(self.long_positions),
            gap=self.gap,
        )


@dataclass(frozen=True)
class Pool:
    folder: Path
    record: PoolRecord

    @classmethod
    def load(cls, folder: Path) -> Self:
        return cls(folder, load_json(folder / RECORD_FILE, PoolRecord, hint=_RESTORE))

    @classmethod
    def seal(
        cls,
        folder: Path,
        items: Sequence[Item],
        recipient: Path,
        *,
        public: bool,
        long: int | Set[str] = LONG_OVER_BYTES,
        gap: float = 0,
        by: Sequence[str] = (),
        scorer: Bundle | None = None,
    ) -> Self:
        """`long` is the request size above which an item is very long, or those items' ids."""
        items = items if isinstance(items, Items) else Items.of(items)
        outlines = list(map(_Outline.of, counted("sizing items", items)))
        breakdowns = checked_breakdowns(items, by)
        long_positions = [
            position
            for position, (identifier, one) in enumerate(zip(items.ids, outlines, strict=True), 1)
            if (one.size > long if isinstance(long, int) else identifier in long)
        ]
        lines, digest = list(counted("hashing items", items.lines(), len(items))), new_sha256()
        for line in lines:
            digest.update(line)
        pin = digest.finalize().hex()
        if (folder / RECORD_FILE).exists():
            pool = cls.load(folder)
            sealed = pool.record.sha256, pool.record.public, pool.record.long_positions
            given = pin, public, long_positions, gap, breakdowns
            if (*sealed, pool.record.gap, pool.record.breakdowns) != given:
                hint = "A sealed pool never changes. Choose another name with --pool."
                raise BadInput("a different pool has this name", place=folder, hint=hint)
            pool.check_described(items)
            if scorer and not store.is_saved(folder, scorer.sha256):
                store.save(folder, scorer, recipient)
            return pool
        needs = _needs(items)
        _write_sealed(folder, lines, recipient)
        chat = items[0].sealrun if isinstance(items[0], ChatItem) else None
        record = PoolRecord(
            name=folder.name,
            sealed_at=now(),
            public=public,
            sha256=pin,
            encrypted_sha256=sha256_file(folder / SEALED_FILE),
            items=len(items),
            with_gold=sum(one.has_gold for one in outlines),
            excluded=sum(one.excluded for one in outlines),
            sizes=_histogram(outlines),
            longest=rounded_up(max(one.size for one in outlines)),
            long_positions=long_positions,
            gap=gap,
            breakdowns=breakdowns,
            chat=chat and chat.public,
            **dict(needs),
        )
        if scorer:
            store.save(folder, scorer, recipient)
        write_file(folder / RECORD_FILE, pretty_json(record))
        return cls(folder, record)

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

    def scorer(self, digest: str, key_file: Path) -> Bundle:
        """The one that it was sealed with, or a later one."""
        return store.load(self.folder, digest, key_file)

    def encrypt_scorer(self, key_file: Path, recipient: Path) -> None:
        """Format 2 kept it in the clear."""
        if self.record.chat and (digest := self.record.chat.scorer_sha256):
            store.encrypt_clear_file(self.folder, digest, key_file, recipient)

    def open(self, key_file: Path) -> Items:
        # Files that cannot be read are left for `plaintext` to explain.
        paths = self.folder / SEALED_FILE, key_file
        files = [sha256_file(p) if p.is_file() and os.access(p, os.R_OK) else None for p in paths]
        key = self.record.sha256, self.record.items, *files
        if None in files or (items := _IN_USE.get(key)) is None:
            items = _IN_USE[key] = items_of(self.plaintext(key_file))
        return items

    def check_described(self, items: Sequence[Item]) -> None:
        """The gates go by the record alone, so nothing may be sent that it does not list."""
        if "assets" not in self.record.forms and any(
            isinstance(item, DecisionItem) and item.assets
            for item in counted("checking items", items)
        ):
            cause = (
                f"its items have assets, which an earlier release left out of {RECORD_FILE} "
                "and never sent. Its earlier runs were made without them"
            )
            hint = (
                "Seal the items again under a new name, with the same options. If their file is "
                f"gone, `age -d -i keys/pool.key pools/{self.folder.name}/{SEALED_FILE}` prints it."
            )
            raise BadInput(cause, place=self.folder, hint=hint)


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


def _write_sealed(folder: Path, lines: Sequence[Line], recipient: Path) -> None:
    size = sum(map(len, lines))
    # age adds 16 bytes to each 64 KiB, and a header.
    if size + size // 2**12 + 2**10 > LARGEST_FILE:
        cause = f"would be larger than {LARGEST_FILE // MIB:,} MiB"
        raise BadInput(cause, place=folder, hint="Seal the items as several pools.")
    with closing(encrypted_pieces(lines, recipient)) as pieces:
        write_file(folder / SEALED_FILE, pieces)


def _lines(plaintext: bytes) -> Iterator[memoryview]:
    view, start = memoryview(plaintext), 0
    while end := plaintext.find(b"\n", start) + 1:
        yield view[start:end]
        start = end


def items_of(plaintext: bytes) -> Items:
    lines = counted("opening the pool", _lines(plaintext), plaintext.count(b"\n"))
    return Items.of_lines(lines, ChatItem if plaintext.startswith(LINE_START) else DecisionItem)


def _needs(items: Items) -> Needs:
    each = counted("describing items", items)
    if isinstance(items[0], DecisionItem):
        return Needs.of(item for item in each if isinstance(item, DecisionItem))
    forms = {form for item in each if isinstance(item, ChatItem) for form in item.forms}
    return Needs(
        types={"chat": len(items)},
        forms=sorted(forms),
        option_counts=[],
        level_counts=[],
        noul_sides=[],
        non_ascii_labels=False,
    )


def _histogram(outlines: Sequence[_Outline]) -> list[SizeBucket]:
    labels = defaultdict(list)
    for one in outlines:
        labels[2 ** (one.size - 1).bit_length()].append(one.labels)
    return [
        SizeBucket(up_to=up_to, count=len(counts), labels=math.ceil(sum(counts) / len(counts)))
        for up_to, counts in sorted(labels.items())
    ]
