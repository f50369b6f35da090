"""An item's messages and choices, from the shapes in which benchmarks are published."""

import re
from collections.abc import Sequence
from typing import Any

from sealrun.manifests.errors import BadInput
from sealrun.manifests.inputs.fields import shuffled
from sealrun.manifests.inputs.item_format import Assumed, RawItem, packed, unpacked
from sealrun.manifests.io.json_text import is_too_deep
from sealrun.manifests.io.records import Record
from sealrun.manifests.io.tables import cell_value
from sealrun.tasks.questions import keys
from sealrun.tasks.questions.items import LETTERS
from sealrun.tasks.questions.targets.gold import text_of

CORRECT_IT = "Correct that item; docs/questions.md describes the format."
_TOTAL = re.compile(r"(?:(?:grand |sub)?totals?|sum|summe|gesamt|average|mean|合计|合計):?", re.I)


def read_cells(records: Sequence[Record], assumed: Assumed) -> None:
    for record in records:
        given = unpacked(record.get("input"))
        value = cell_value(given) if isinstance(given, str) else None
        if (
            isinstance(value, list)
            and value
            and all(type(m) is dict and "role" in m for m in value)
        ):
            # Pickling recurses. What is that deep is refused later.
            record["input"] = value if is_too_deep(value) else packed(value)
        value = cell_value(target) if isinstance(target := record.get("target"), str) else None
        # [1, 2] is more likely one answer than two.
        if isinstance(value, list) and value and all(isinstance(one, str) for one in value):
            record["target"] = value
            assumed["a target that is a list of texts in its cell is several targets"] += 1


def refuse_a_total(entries: Sequence[RawItem]) -> None:
    for last in entries[-1:]:
        first = next((cell for cell in last.record.values() if isinstance(cell, str)), "")
        if len(entries) > 1 and _TOTAL.fullmatch(first.strip()):
            raise BadInput("is a row of totals, not an item", place=last.place, hint="Remove it.")


def messages(entry: RawItem) -> list[Any]:
    given = unpacked(entry.record.get("input"))
    if given is None or given == [] or (isinstance(given, str) and not given.strip()):
        has = ", ".join(repr(key[:40]) for key in list(entry.record)[:12] if key != "input")
        hint = f"Fill it in, or name its column with --field input=COLUMN. The item has: {has}."
        if "input" in keys.usual_fields(entry.record):
            hint += f" Try: {keys.flags_for(entry.record)}"
        elif "turns" in entry.record:
            hint += f" {keys.NEEDS_A_HARNESS}"
        raise BadInput("has no `input`", place=entry.place, hint=hint)
    if isinstance(given, str):
        return [{"role": "user", "content": given}]
    if not isinstance(given, list) or not all(isinstance(message, dict) for message in given):
        cause = "`input` must be a text, or a list of messages with `role` and `content`"
        hint = keys.NEEDS_A_HARNESS if isinstance(given, list) else CORRECT_IT
        raise BadInput(cause, place=entry.place, hint=hint)
    return [_message(message, entry.place) for message in given]


def _message(given: Record, place: str) -> Record:
    """Less Inspect's bookkeeping, and the nulls with which a data frame pads."""
    left_out = ("id", "source", "metadata", "model")
    message = {k: v for k, v in given.items() if v is not None and k not in left_out}
    if message.get("role") == "tool" or message.get("tool_calls"):
        cause = "a message has a tool's role or call"
        raise BadInput(cause, place=place, hint=keys.NEEDS_A_HARNESS)
    if isinstance(parts := message.get("content"), list):
        if not all(isinstance(part, dict) and isinstance(part.get("text"), str) for part in parts):
            cause = "a message has a part that is not text"
            raise BadInput(cause, place=place, hint=keys.NEEDS_A_HARNESS)
        message["content"] = "\n".join(part["text"] for part in parts)
    return message


def read_marks(records: Sequence[Record], assumed: Assumed, *, are_indices: bool) -> None:
    """Where a 1 marks each right choice and a 0 each other, as in BIG-bench and TruthfulQA."""
    found = [(record, _marked_choices(record)) for record in records]
    are_indices |= any(not marked and r.get("target") is not None for r, marked in found)
    for record, marked in found:
        # Only these two lists can be either.
        if marked and not (are_indices and str(record.get("target")) in ("[0, 1]", "[1, 0]")):
            record |= marked
            assumed["a 1 marks a right choice, and the choices are shuffled"] += 1


def _marked_choices(record: Record) -> Record:
    given, marks = record.get("choices"), record.get("target")
    if isinstance(given, dict) and given.keys() == {"choices", "labels"}:
        given, marks = given["choices"], given["labels"]
    elif isinstance(given, dict) and marks is None:
        marks, given = [*given.values()], [*given]
    if not (isinstance(given, list) and isinstance(marks, list) and len(given) == len(marks) > 1):
        return {}
    is_a_mask = all(mark in (0, 1) for mark in marks)
    return shuffled(list(zip(given, map(bool, marks), strict=True))) if is_a_mask else {}


def choices(given: Any, place: str) -> tuple[Any, list[str]]:
    """Their texts, and the file's own labels for them. What has no known shape is refused later."""
    labels = []
    if isinstance(given, dict):
        if given.keys() == {"text", "label"} and all(isinstance(v, list) for v in given.values()):
            labels, given = given["label"], given["text"]
        elif all(len(key) <= 2 for key in given):
            given = {key: text for key, text in given.items() if text is not None}
            labels, given = list(given), list(given.values())
    elif isinstance(given, list) and all(isinstance(c, dict) and "text" in c for c in given):
        labels, given = [c.get("label") for c in given], [c["text"] for c in given]
    if isinstance(given, str) and given.strip():
        hint = 'Write them as ["one", "two"], or as columns with --field choices=A,B,C,D.'
        hint += " If it lists them itself, drop --field choices, and show it with --template."
        raise BadInput("its choices are one text, not a list", place=place, hint=hint)
    if not isinstance(given, list) or any(isinstance(one, dict | list) for one in given):
        return given or None, []
    texts = ["" if one is None else text_of(one) for one in given]
    while texts and not texts[-1].strip():  # Tables pad the items that have fewer.
        texts.pop()
    own = [re.match(rf"\(?{n}[).:]\s*(?=\S)", t) for n, t in zip(LETTERS, texts, strict=False)]
    if len(own) == len(texts) and all(own):
        texts = [letter.string[letter.end() :] for letter in own if letter]
    return texts or None, [text_of(label).strip() for label in labels[: len(texts)]]
