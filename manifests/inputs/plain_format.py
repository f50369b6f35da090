"""Reading the items of a task that has no reader of its own, by the fields of its class."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from sealrun.manifests.errors import BadInput
from sealrun.manifests.inputs.item_format import (
    LARGEST_REQUEST,
    Assumed,
    ItemFormat,
    RawItem,
    folded,
    taken,
)
from sealrun.manifests.inputs.items import POOL_KEY, SPLITS, TIERS, Item
from sealrun.manifests.io.files import MIB
from sealrun.manifests.io.json_text import as_typed
from sealrun.manifests.io.parsing import Model, did_you_mean, keys_of, validate
from sealrun.manifests.io.records import Record
from sealrun.manifests.io.tables import cell_value

_OTHER_NAMES_FOR_GOLD = ("label", "answer", "gold", "ground_truth", "answer_key", "target")
_WORDS: dict[str, Mapping[str, str]] = {"tier": {tier: tier for tier in TIERS}, "split": SPLITS}
_CORRECT_IT = "Correct that item, or name its column with --field OURS=THEIRS."


def validate_as_typed(record: Record, model: type[Model], *, place: object, hint: str) -> Model:
    """Cells and flags are all text, so a value that does not fit is read once more, as meant."""
    try:
        return model.model_validate(record)
    except ValidationError as error:
        problems = {str(one["loc"][0]): one["type"] for one in error.errors() if one["loc"]}
    meant = {k: _as_meant(v, problems[k]) if k in problems else v for k, v in record.items()}
    meant = {key: value for key, value in meant.items() if value is not None or key not in problems}
    return validate(meant, model, place=place, hint=hint)


def _as_meant(value: object, problem: str) -> object:
    if problem == "string_type" and isinstance(value, list):
        return [_as_meant(part, problem) for part in value]
    if problem == "string_type" and isinstance(value, int | float):
        return as_typed(value).decode()
    if not isinstance(value, str):
        return value
    if problem == "list_type" and not value.lstrip().startswith("["):
        return [value]
    return cell_value(value)


class PlainFormat(ItemFormat[Item]):
    needs_ids = False

    def __init__(self, kind: type[Item]) -> None:
        self._kind = kind
        self.columns = tuple(keys_of(kind))
        self.other_gold_keys = tuple(kind.model_fields[key].alias or key for key in kind.gold_keys)
        self.gold_key = kind.model_fields["expected"].alias or "expected"
        self.shown_keys = self.long_keys = tuple(
            kind.model_fields[name].alias or name for name in kind.shown_fields()
        )

    def restore(
        self, entries: Sequence[RawItem], path: Path, assumed: Assumed, *, from_table: bool
    ) -> None:
        for record in (entry.record for entry in entries):
            if record.pop(POOL_KEY, None) is not None:
                assumed["the options of an earlier seal are replaced by this one's"] += 1
            for key, known in _WORDS.items():
                if word := folded(record.pop(key, None) or ""):
                    record[key] = known.get(word)
                    if word not in known:
                        assumed[f"a {key} other than {', '.join(known)} is dropped"] += 1

    def gold(self, given: object, record: Record, place: str) -> object:
        return given

    def refuse_mistyped_keys(self, entry: RawItem) -> None:
        """Unknown keys are kept, so a typo in an optional one would lose it without a word."""
        absent = [key for key in self.columns if key not in entry.record and key != "id"]
        for key in (key for key in entry.record if key not in self.columns):
            near = [ours for ours in absent if did_you_mean(key, [ours], cutoff=0.8)]
            if key.lower() in _OTHER_NAMES_FOR_GOLD and self.gold_key in absent:
                near = [self.gold_key]
            if near:
                hint = f"If it is {near[0]!r}, give --field {near[0]}={key[:80]}. Else rename it."
                raise BadInput(f"{key[:80]!r} is not a known key", place=entry.place, hint=hint)

    def items(self, entries: dict[str, RawItem], assumed: Assumed) -> Iterator[Item]:
        checked = set[tuple[str, ...]]()
        for identifier, entry in taken(entries):
            if (keys := tuple(entry.record)) not in checked:
                self.refuse_mistyped_keys(entry)
                checked.add(keys)
            item = self._item(entry.record | {"id": identifier}, entry.place)
            if item.expected is None:
                assumed["it has no gold"] += 1
            yield item

    def _item(self, record: dict[str, Any], place: str) -> Item:
        if re.search(r"[\ud800-\udfff]", json.dumps(record, ensure_ascii=False)):
            raise BadInput("holds half of a surrogate pair", place=place, hint="Correct that item.")
        item = validate_as_typed(record, self._kind, place=place, hint=_CORRECT_IT)
        if item.size > LARGEST_REQUEST - MIB:
            cause = f"is larger than {LARGEST_REQUEST // MIB - 1} MiB"
            raise BadInput(cause, place=place, hint="Shorten it.")
        self._require_same_when_opened(item, place)
        return item

    def _require_same_when_opened(self, item: Item, place: str) -> None:
        """A validator that counts from 0, say, would shift the gold once more at each opening."""
        line = json.loads(item.line())
        try:
            opened = self._kind.parser(line)(line).__dict__
            changed = [key for key, value in item.__dict__.items() if opened.get(key) != value]
        except ValidationError as error:
            changed = [str(next(iter(error.errors()[0]["loc"]), "the item"))]
        if changed:
            raise BadInput(
                f"`{changed[0]}` would not be the same when the pool is opened",
                place=place,
                hint="Correct the task's item. Its validators must leave their own results "
                "unchanged, and each field must be read under the name that it is dumped by.",
            )
