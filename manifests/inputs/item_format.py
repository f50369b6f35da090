"""What the reader of item files needs to know about one class of item."""

import pickle
import re
import unicodedata
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from sealrun.manifests.io.records import Record
from sealrun.manifests.io.tables import cell_value

if TYPE_CHECKING:
    from sealrun.manifests.inputs.pools import PoolRecord

OneItem = TypeVar("OneItem")
# What was assumed in reading, and of how many items.
Assumed = Counter[str]
# Parsed, a text with one emoji takes four times its bytes, and an object of small values ten.
HELD_AS_BYTES_OVER = 2**12
LARGEST_REQUEST = 16 * 2**20


@dataclass(frozen=True, repr=False)
class _Packed:
    # Never stored, and never from outside.
    pickled: bytes


def packed(value: object) -> object:
    """A long value waits like this while the rest of its file is read."""
    pickled = pickle.dumps(value)
    return _Packed(pickled) if len(pickled) > HELD_AS_BYTES_OVER else value


def unpacked(value: object) -> Any:
    return pickle.loads(value.pickled) if isinstance(value, _Packed) else value


@dataclass
class RawItem:
    """One record on its way to becoming an item."""

    place: str
    record: Record
    # That of the table with its gold. Empty for JSON and Parquet.
    separator: str = ""


def taken(entries: dict[str, RawItem]) -> Iterator[tuple[str, RawItem]]:
    """Each is unpacked and taken out, so that no item is held twice."""
    for identifier in list(entries):
        entry = entries.pop(identifier)
        yield identifier, RawItem(entry.place, {k: unpacked(v) for k, v in entry.record.items()})


class ItemFormat(ABC, Generic[OneItem]):
    columns: tuple[str, ...]
    # A record with none of these is a gold answer.
    shown_keys: tuple[str, ...]
    gold_key = "expected"
    # What else a file of gold may give.
    other_gold_keys: tuple[str, ...] = ()
    # Those that may be long, and so arrive `packed`.
    long_keys: tuple[str, ...]
    # Other people's names for ours.
    aliases: tuple[tuple[str, str], ...] = ()
    # Otherwise an item without one is known by its place, counted from 1 over all the files.
    needs_ids = True
    # A table's header is found by these, if it has none of the `columns`.
    usual_names: tuple[str, ...] = ()

    def likeness(self, first: Record) -> int:
        """Without --task, a file goes to that of sealrun's own tasks which says most."""
        return 0

    def hint_for_no_id(self, record: Record) -> str:
        return ""

    @property
    def other_files(self) -> Sequence[Path]:
        """Those that the options name. They are kept out of git, as the items are."""
        return ()

    @property
    def told(self) -> dict[str, Any]:
        """What `seal` adds to its result. It is not stored."""
        return {}

    def save(
        self, folder: Path, recipient: Path, items: Sequence[OneItem], record: "PoolRecord"
    ) -> None:
        """Adds what the pool's folder needs besides the items. It may have been sealed before."""

    @abstractmethod
    def restore(
        self, entries: Sequence[RawItem], path: Path, assumed: Assumed, *, from_table: bool
    ) -> None:
        """Undoes what saving did to one file's items, and adds what only the file tells."""

    @abstractmethod
    def gold(self, given: object, record: Record, place: str) -> object:
        """The one spelling of a gold answer to this record."""

    @abstractmethod
    def refuse_mistyped_keys(self, entry: RawItem) -> None: ...

    @abstractmethod
    def items(self, entries: dict[str, RawItem], assumed: Assumed) -> Iterator[OneItem]:
        """`entries` are by id, and are used up."""


def value_at(record: Record, path: str) -> Any:
    """A key's value, or an inner one, as in `question.stem` or `turns.0`. None if it is absent."""
    if path in record:
        return unpacked(record[path])
    outer, _, inner = path.partition(".")
    value = unpacked(record.get(outer))
    value = cell_value(value) if isinstance(value, str) else value
    if isinstance(value, list):
        value = {str(number): part for number, part in enumerate(value)}
    return value_at(value, inner) if isinstance(value, dict) else None


def folded(value: object) -> str:
    return unicodedata.normalize("NFC", str(value)).strip().casefold()


def respelled(value: object) -> str:
    """Alike for all that a spreadsheet makes of one value, such as 007, 7.0 and "7,00"."""
    text = folded(value)
    # A comma before three digits may part thousands.
    if re.fullmatch(r"[+-]?[0-9]{1,14}(\.[0-9]{1,14}|,[0-9]{1,2})?", text):
        return f"{Decimal(text.replace(',', '.')).normalize():f}"
    return text


class Ids:
    """Finds the item that another file means by an id."""

    def __init__(self, ids: Iterable[str]) -> None:
        self._exact = set(ids)
        self._loose: dict[str, str | None] = {}
        for identifier in self._exact:
            key = self._key(identifier)
            self._loose[key] = None if key in self._loose else identifier

    @staticmethod
    def _key(identifier: str) -> str:
        """Letter case stays, and 1.10 is not 1.1: those may be ids of another draw."""
        text = unicodedata.normalize("NFC", identifier).strip()
        whole = re.fullmatch(r"([0-9]{1,15})([.,]00?)?", text)
        return str(int(whole[1])) if whole else text

    def find(self, given: str) -> str | None:
        return given if given in self._exact else self._loose.get(self._key(given))
