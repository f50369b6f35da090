"""Reading item and gold files into items of any class."""

import itertools
import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from sealrun.manifests.errors import BadInput
from sealrun.manifests.inputs.fields import Fields
from sealrun.manifests.inputs.item_format import (
    Assumed,
    Ids,
    ItemFormat,
    RawItem,
    packed,
    respelled,
)
from sealrun.manifests.inputs.items import Items
from sealrun.manifests.io.parsing import did_you_mean
from sealrun.manifests.io.records import CORRECT_IT, TO_JSON, Record, is_whole_frame, read_records
from sealrun.manifests.progress import counted

MOST_ITEMS = 250_000
_ID_KEYS = ("id", "task_id")
_INDEX_COLUMN = re.compile(r"Unnamed: [0-9.]+|__index_level_[0-9]+__")
_INDEX_IN_A_TABLE = ("index", "level_0")


def read_items(
    formats: Mapping[str, ItemFormat[Any]],
    files: Sequence[Path],
    gold_files: Sequence[Path],
    fields: Fields,
    assumed: Assumed,
    columns: Sequence[str],
    skip: Collection[str],
) -> tuple[str, Items]:
    """The name of the format that the first record is most like, and the items in order."""
    reader = _Reader(formats, fields, assumed, columns)
    items = reader.read(files, gold_files, skip)
    return reader.chosen, items


class _Reader:
    def __init__(
        self,
        formats: Mapping[str, ItemFormat[Any]],
        fields: Fields,
        assumed: Assumed,
        columns: Sequence[str],
    ) -> None:
        self._formats, self.chosen = formats, next(iter(formats))
        self._fields, self._columns, self._assumed = fields, columns, assumed
        self._items: dict[str, RawItem] = {}
        self._gold: dict[str, RawItem] = {}

    @property
    def _kind(self) -> ItemFormat[Any]:
        return self._formats[self.chosen]

    def read(
        self, files: Sequence[Path], gold_files: Sequence[Path], skip: Collection[str]
    ) -> Items:
        for path in (*files, *gold_files):
            self._read_file(path, is_gold=path in gold_files)
        place = ", ".join(map(str, (*files, *gold_files)[:3]))
        self._fields.require_all_found(place)
        if not self._items:
            hint = "Give the file with the items themselves too."
            raise BadInput("holds no items, only gold", place=place, hint=hint)
        self._join_gold(self._kind)
        for identifier in sorted(set(skip)):
            if self._items.pop(identifier, None) is None or not self._items:
                cause = "no item has that id" if self._items else "leaves no item"
                raise BadInput(f"--skip {identifier[:80]}: {cause}", hint="Correct it, or drop it.")
            self._assumed["it is left out, by --skip"] += 1
        items = self._kind.items(self._items, self._assumed)
        return Items.of(counted("checking items", items, len(self._items)))

    def _read_file(self, path: Path, *, is_gold: bool) -> None:
        is_first = not (self._items or self._gold)
        possible = self._formats.values() if is_first else [self._kind]
        known = [*_ID_KEYS, *(name for one in possible for name in one.columns)]
        usual = [name for one in self._formats.values() for name in one.usual_names]
        records, separator = read_records(
            path, [*known, *self._fields.names], usual, () if is_gold else self._columns
        )
        from_table = bool(separator)
        if is_first and (first := next(records, None)):
            records = itertools.chain([first], records)
            record = self._fields.applied(first[1])
            self.chosen = max(self._formats, key=lambda name: self._formats[name].likeness(record))
        kind, items, empty = self._kind, [], True
        for place, given in counted("reading items", records):
            record, empty = self._renamed(given, from_table=from_table), False
            by_place = not (kind.needs_ids or is_gold) and all(
                record.get(k) is None for k in _ID_KEYS
            )
            if by_place and not is_whole_frame(record):
                record["id"] = len(self._items) + 1
                self._assumed["with no id, it is known by its place, from 1"] += 1
            identifier = _take_id(record, place, kind)
            identifier = identifier.strip() if from_table else identifier
            shows = any(record.get(key) is not None for key in kind.shown_keys)
            only_gold = is_gold or (
                not (shows or by_place) and (kind.gold_key in record or identifier in self._items)
            )
            found = self._gold if only_gold else self._items
            _refuse_twice(identifier, place, found)
            if len(found) == MOST_ITEMS:
                cause = f"is past the {MOST_ITEMS:,} items that a pool can hold"
                raise BadInput(cause, place=place, hint="Seal the items as several pools.")
            record |= {key: packed(record[key]) for key in kind.long_keys if key in record}
            found[identifier] = RawItem(place, record, separator)
            if not only_gold:
                items.append(found[identifier])
        if empty:
            cause = f"holds no {'gold answers' if is_gold else 'items'}"
            raise BadInput(cause, place=path, hint="Export it again, or leave it out.")
        kind.restore(items, path, self._assumed, from_table=from_table)

    def _renamed(self, record: Record, *, from_table: bool) -> Record:
        """Less a data frame's index."""
        renamed = {
            key: value
            for key, value in self._fields.applied(record).items()
            if not (_INDEX_COLUMN.fullmatch(key) or (from_table and key in _INDEX_IN_A_TABLE))
        }
        for alias, ours in self._kind.aliases:
            if alias in renamed and renamed.get(ours) is None:
                renamed[ours] = renamed.pop(alias)
        return renamed

    def _join_gold(self, kind: ItemFormat[Any]) -> None:
        ids, key = Ids(self._items), kind.gold_key
        joined_from: dict[str, RawItem] = {}
        for given, answer in self._gold.items():
            place = answer.place
            if (identifier := ids.find(given)) is None:
                hint = "Use the gold file that belongs to these items."
                raise BadInput(f"no item has the id {given[:80]!r}", place=place, hint=hint)
            _refuse_twice(identifier, place, joined_from)
            joined_from[identifier] = answer
            if key not in answer.record:
                kind.refuse_mistyped_keys(answer)
                hint = f"Name it so, or give --field {key}=COLUMN."
                raise BadInput(f"a gold answer needs `{key}`", place=place, hint=hint)
            item = self._items[identifier]
            self._join_other_keys(item, answer)
            own = kind.gold(item.record.get(key), item.record, item.place)
            joined = kind.gold(answer.record[key], item.record, place)
            if joined is None:
                continue
            if own not in (None, joined):
                cause = f"the gold answer differs from the one at {item.place}"
                raise BadInput(cause, place=place, hint="Keep one of them.")
            item.record[key], item.separator = joined, answer.separator
            item.place += f" (gold at {place})"

    def _join_other_keys(self, item: RawItem, answer: RawItem) -> None:
        for key, value in answer.record.items():
            if key == self._kind.gold_key or value is None:
                continue
            if key in self._kind.other_gold_keys:
                if (own := item.record.get(key)) is not None and respelled(own) != respelled(value):
                    cause = f"`{key}` differs from the one at {item.place}"
                    raise BadInput(cause, place=answer.place, hint="Keep one of them.")
                item.record[key] = value
            elif key not in item.record:
                self._assumed[f"{key[:80]!r} is ignored in a file of gold"] += 1


def _refuse_twice(identifier: str, place: str, found: Mapping[str, RawItem]) -> None:
    if identifier in found:
        cause = f"the id {identifier[:80]!r} is already used at {found[identifier].place}"
        raise BadInput(cause, place=place, hint="Give every item an id of its own.")


def _take_id(record: Record, place: str, kind: ItemFormat[Any]) -> str:
    if is_whole_frame(record):
        cause = "holds a whole data frame in one object"
        hint = f"Save one item a line. From pandas: frame.{TO_JSON}"
        raise BadInput(cause, place=place, hint=hint)
    given = [value for key in _ID_KEYS if (value := record.pop(key, None)) is not None]
    if not given:
        hint = "Give each item an id, or name their column with --field id=COLUMN."
        hint += kind.hint_for_no_id(record)
        raise BadInput(f"has no `id`.{_why_no_id(record)}", place=place, hint=hint)
    # A column of whole numbers that has a gap is saved as floats.
    given = [int(i) if isinstance(i, float) and i % 1 == 0 and abs(i) < 2**53 else i for i in given]
    if any(isinstance(i, bool) or not isinstance(i, str | int) for i in given):
        cause = "needs an `id` that is a string or a whole number"
        raise BadInput(cause, place=place, hint=CORRECT_IT)
    if len(set(map(str, given))) > 1:
        raise BadInput("`id` and `task_id` differ", place=place, hint="Keep one of them.")
    return str(given[0])


def _why_no_id(record: Record) -> str:
    for key, value in record.items():
        if hint := did_you_mean(key, _ID_KEYS, cutoff=0.8):
            return f" {key[:80]!r} is not a known key.{hint}"
        if isinstance(value, list) and dict in map(type, value[:1]):
            return f" If {key[:80]!r} holds the items, save that array by itself."
    return ""
