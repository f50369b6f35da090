"""Undoing what tables and data frames do to an item's nested values."""

import re
from collections.abc import Sequence

from sealrun.manifests.errors import BadInput
from sealrun.manifests.inputs.item_format import Assumed, RawItem, packed, unpacked
from sealrun.manifests.io.json_text import is_too_deep
from sealrun.manifests.io.parsing import TOO_DEEP
from sealrun.manifests.io.records import CORRECT_IT, LONGEST_ITEM, Record
from sealrun.manifests.io.tables import cell_value
from sealrun.manifests.progress import counted

_NESTED = ("question", "labels", "assets", "question.criteria")
_NUMPY = re.compile(r"""\['[^']*'\s+'|\[\{'[^\n]*\}\n \{'|(\[\{?|\{)'.*': array\(""")
_AS_TEXT = (
    "Seal the file that this one was made from, or keep `state`, `question` and `labels` "
    "as JSON text (json.dumps) on their way through the table."
)


def restore(entries: Sequence[RawItem], assumed: Assumed, *, from_table: bool) -> None:
    in_cells = [e for e in entries if from_table or isinstance(e.record.get("question"), str)]
    for entry in counted("reading cells", in_cells):
        _read_cells(entry)
    _read_states(in_cells, assumed)
    # `datasets` keeps a column of mixed types as JSON.
    golds = [e.record for e in in_cells if isinstance(e.record.get("expected"), str)]
    if all(re.fullmatch(r'".*"|[0-9]|true|false', record["expected"]) for record in golds):
        for record in golds:
            record["expected"] = cell_value(record["expected"])
    for entry in counted("restoring items", entries):
        _nest(entry)
    for entry in in_cells:
        if is_too_deep({key: unpacked(value) for key, value in entry.record.items()}):
            raise BadInput(TOO_DEEP, place=entry.place, hint=CORRECT_IT)
    # Arrow gives every object in a column the keys of all, in one order. One such item shows it.
    if any(_padding(entry.record) for entry in entries):
        for entry in entries:
            _unpad(entry, assumed)
        return
    states = (unpacked(entry.record.get("state")) for entry in entries)
    shapes = [(hash(tuple(s)), None in s.values()) for s in states if isinstance(s, dict)]
    if len(shapes) > 1 and len({keys for keys, _ in shapes}) == 1:
        said = "a null in a state is meant, not a data frame's padding, and is sent"
        assumed.update(said for _, has_null in shapes if has_null)
    for entry in entries:
        if "assets" in entry.record:
            entry.record["assets"] = _without_nulls(entry.record["assets"])


def _read_cells(entry: RawItem) -> None:
    record = entry.record
    cells = map(unpacked, record.values())
    if sum(len(cell) for cell in cells if isinstance(cell, str)) > LONGEST_ITEM:
        cause = f"one item is longer than {LONGEST_ITEM:,} characters"
        raise BadInput(cause, place=entry.place, hint="Shorten it, or scale its images down.")
    for key in (*_NESTED, "provenance"):
        if isinstance(cell := record.get(key), str):
            if key == "labels":  # numpy prints no commas. They are checked against the question.
                cell = re.sub(r"""(?<=['"])\s+(?=['"])""", ", ", cell)
            record[key] = None if cell.strip() in ("", "null") else cell_value(cell)
            if key in _NESTED and isinstance(record[key], str):
                cause = f"`{key}` is text, where an object or an array is needed"
                hint = (
                    "Write it as JSON. From pandas: column.map(json.dumps), on lists, not arrays."
                )
                raise BadInput(cause, place=entry.place, hint=hint)


def _read_states(entries: Sequence[RawItem], assumed: Assumed) -> None:
    """Quotes around a state are its own, unless every state of the file is JSON."""
    entries = [entry for entry in entries if isinstance(unpacked(entry.record.get("state")), str)]
    for entry in entries:
        if _NUMPY.match(unpacked(entry.record["state"])):
            raise BadInput("its state is as numpy prints it", place=entry.place, hint=_AS_TEXT)
    texts = (unpacked(entry.record["state"]) for entry in entries)
    all_json = all(cell_value(text) != text for text in texts)
    for entry in counted("reading states", entries):
        value = cell_value(unpacked(entry.record["state"]))
        if all_json or isinstance(value, dict | list):
            if is_too_deep(value):
                raise BadInput(TOO_DEEP, place=entry.place, hint=CORRECT_IT)
            entry.record["state"] = packed(value)
            assumed["a state that is written as JSON in its cell is that value, not text"] += 1


def _nest(entry: RawItem) -> None:
    """Columns such as question.type, as pandas.json_normalize makes them."""
    record = entry.record
    if record.get("state") is None and any(key.startswith("state.") for key in record):
        raise BadInput("its state is spread over columns", place=entry.place, hint=_AS_TEXT)
    for key in [key for key in record if key.startswith(("question.", "provenance."))]:
        outer, _, inner = key.partition(".")
        value = record.pop(key)
        is_option = outer == "question" and inner.startswith("criteria.")
        if value is None and not is_option:
            continue
        table = _object_at(record, outer)
        if table is not None and is_option:
            table, inner = _object_at(table, "criteria"), inner.removeprefix("criteria.")
        if table is not None:
            table[inner] = value
        elif value is not None:
            cause = f"has both {key[:80]!r} and the value that it is part of"
            raise BadInput(cause, place=entry.place, hint="Keep one of them.")


def _object_at(record: Record, key: str) -> Record | None:
    if record.get(key) is None:
        record[key] = {}
    return record[key] if isinstance(record[key], dict) else None


def _padding(record: Record) -> list[str]:
    """The null keys of the criteria that are no label of this item."""
    question, labels = record.get("question"), record.get("labels")
    if not isinstance(question, dict) or not isinstance(question.get("criteria"), dict):
        return []
    if question.get("type") == "noul":
        labels = ["true", "false"]
    if not isinstance(labels, list):
        return []
    own = set(map(str, labels))
    return [key for key, text in question["criteria"].items() if text is None and key not in own]


def _unpad(entry: RawItem, assumed: Assumed) -> None:
    record = entry.record
    question = record.get("question")
    if not isinstance(question, dict):
        return
    if isinstance(question.get("criteria"), dict):
        padding = set(_padding(record))
        criteria = {key: text for key, text in question["criteria"].items() if key not in padding}
        if question.get("type") == "noul":
            sides = sorted(criteria, reverse=True)
            criteria = {key: criteria[key] for key in sides if criteria[key] is not None}
        elif isinstance(record.get("labels"), list):
            order = [label for label in map(str, record["labels"]) if label in criteria]
            criteria = dict.fromkeys(order) | criteria
            assumed["a data frame padded the options and lost their order: it is `labels`'"] += 1
        question["criteria"] = criteria or None
    texts = question.get("criteria")
    shown = [unpacked(record.get("state")), question.get("instructions")]
    shown.append(list(texts.values()) if isinstance(texts, dict) else texts)
    if shown != _without_nulls(shown):
        cause = (
            "a data frame padded this file with nulls, and this item's cannot be told from those"
        )
        raise BadInput(cause, place=entry.place, hint=_AS_TEXT)
    for key in record.keys() - {"state", "question"}:
        record[key] = _without_nulls(record[key])


def _without_nulls(value: object) -> object:
    if isinstance(value, dict):
        return {key: _without_nulls(inner) for key, inner in value.items() if inner is not None}
    return [_without_nulls(inner) for inner in value] if isinstance(value, list) else value
