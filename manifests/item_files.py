"""Reading item and gold files: JSON Lines or a JSON array, as editors and scripts save them."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from manifests.errors import BadInput
from manifests.files import read_text
from manifests.items import DEEPEST_NESTING, Item, nesting
from manifests.parsing import STRICT_JSON, bad_json, did_you_mean, validate

_MEND = "Correct that item; docs/pools.md describes the format."
# Files that were joined with `cat` keep each part's byte order mark.
_BETWEEN_VALUES = re.compile(r"[\s,\ufeff]*")
_OTHER_NAMES_FOR_GOLD = ("label", "answer", "gold", "ground_truth", "answer_key")

Record = dict[str, Any]


def read_items(files: Sequence[Path], gold_files: Sequence[Path] = ()) -> list[Item]:
    """Items in the files' order. A record with neither state nor question is a gold answer."""
    records: dict[str, tuple[str, Record]] = {}
    gold: dict[str, tuple[str, Record]] = {}
    for path in (*files, *gold_files):
        for place, record in _records(path):
            only_gold = "expected" in record and not {"state", "question"} & set(record)
            found = gold if only_gold or path in gold_files else records
            identifier = _take_id(record, place)
            if identifier in found:
                cause = f"the id {identifier!r} is already used at {found[identifier][0]}"
                raise BadInput(cause, place=place, mend="Give every item an id of its own.")
            found[identifier] = place, record
    if not records:
        raise BadInput("holds no items", place=", ".join(map(str, files)), mend=_MEND)
    _join_gold(records, gold)
    return [_item(identifier, record, place) for identifier, (place, record) in records.items()]


def _records(path: Path) -> Iterator[tuple[str, Record]]:
    text = read_text(path).rstrip()
    position, end = _skip(text, 0), len(text)
    if text.startswith("[", position):
        if not text.endswith("]"):
            raise bad_json(ValueError("the array is never closed"), path, text.count("\n") + 1)
        position, end = _skip(text, position + 1), end - 1
    line, counted = 1, 0
    while position < end:
        line, counted = line + text.count("\n", counted, position), position
        try:
            record, position = STRICT_JSON.raw_decode(text, position)
        except (ValueError, RecursionError) as error:
            raise bad_json(error, path, line) from error
        place = f"{path}, line {line}"
        if not isinstance(record, dict):
            raise BadInput("an item must be a JSON object", place=place, mend=_MEND)
        if nesting(record) > DEEPEST_NESTING:
            raise BadInput(f"is nested over {DEEPEST_NESTING} deep", place=place, mend=_MEND)
        yield place, record
        position = _skip(text, position)


def _skip(text: str, position: int) -> int:
    between = _BETWEEN_VALUES.match(text, position)
    return between.end() if between else position


def _take_id(record: Record, place: str) -> str:
    given = [record.pop(key) for key in ("id", "task_id") if key in record]
    if not given or any(isinstance(i, bool) or not isinstance(i, str | int) for i in given):
        raise BadInput("needs an `id` that is a string or a whole number", place=place, mend=_MEND)
    if len(set(map(str, given))) > 1:
        raise BadInput("`id` and `task_id` differ", place=place, mend="Keep one of them.")
    return str(given[0])


def _join_gold(records: dict[str, tuple[str, Record]], gold: dict[str, tuple[str, Record]]) -> None:
    for identifier, (place, answer) in gold.items():
        if identifier not in records:
            mend = "Use the gold file that belongs to these items."
            raise BadInput(f"no item has the id {identifier!r}", place=place, mend=mend)
        if "expected" not in answer:
            raise BadInput("a gold answer needs `expected`", place=place, mend=_MEND)
        item_place, record = records[identifier]
        own, joined = (_gold(r.get("expected"), record) for r in (record, answer))
        if own not in (None, joined):
            cause = f"the gold answer differs from the one at {item_place}"
            raise BadInput(cause, place=place, mend="Keep one of them.")
        record["expected"] = joined
        records[identifier] = f"{item_place} (gold at {place})", record


def _gold(expected: object, record: Record) -> object:
    """Spellings that can mean only one label are taken; the rest is left to be refused."""
    question = record.get("question")
    kind = question.get("type") if isinstance(question, dict) else None
    spelled = str(expected).strip().lower()
    if expected is None:
        return None
    if kind == "noul":
        return {"true": "yes", "yes": "yes", "false": "no", "no": "no"}.get(spelled, str(expected))
    if kind == "score" and re.fullmatch(r"[0-9](\.0+)?", spelled):
        return int(spelled[0])
    return str(expected)


def _item(identifier: str, record: Record, place: str) -> Item:
    _refuse_mistyped_keys(record, place)
    record = {**record, "id": identifier, "expected": _gold(record.get("expected"), record)}
    for key in ("tier", "split"):
        if isinstance(record.get(key), str):
            word = record[key].strip().lower()
            record[key] = "open" if (key, word) == ("split", "public") else word or None
    if isinstance(record.get("labels"), list):
        record["labels"] = [str(v) if type(v) is int else v for v in record["labels"]]
    item = validate(record, Item, place=place, mend=_MEND)
    try:
        item.line()
    except ValueError as error:
        cause = "holds half of a surrogate pair, or a number too large for JSON"
        raise BadInput(cause, place=place, mend=_MEND) from error
    return item


def _refuse_mistyped_keys(record: Record, place: str) -> None:
    """Unknown keys are kept, so a typo in an optional one would lose it without a word."""
    absent = [name for name in Item.model_fields if name not in record and name != "id"]
    for key in record.keys() - Item.model_fields.keys():
        hint = did_you_mean(key, absent, cutoff=0.8)
        if key in _OTHER_NAMES_FOR_GOLD and "expected" in absent:
            hint = " The gold answer goes under 'expected'."
        if hint:
            raise BadInput(f"{key!r} is not a known key.{hint}", place=place, mend="Rename it.")
