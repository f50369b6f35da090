"""From a file's records to System One items."""

import base64
import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from sealrun.manifests.errors import BadInput
from sealrun.manifests.inputs.item_format import (
    LARGEST_REQUEST,
    Assumed,
    ItemFormat,
    RawItem,
    folded,
    respelled,
    taken,
)
from sealrun.manifests.inputs.items import TIERS, Item
from sealrun.manifests.inputs.pools import RECORD_FILE, SEALED_FILE, PoolRecord
from sealrun.manifests.io.files import MIB
from sealrun.manifests.io.parsing import did_you_mean, validate
from sealrun.manifests.io.records import Record
from sealrun.manifests.progress import counted
from sealrun.protocols.systemone.needs import DecisionNeeds
from sealrun.protocols.systemone.prompts import Decision, Question
from sealrun.tasks.jevbench import frames
from sealrun.tasks.jevbench.items import DecisionItem

_CORRECT_IT = "Correct that item; docs/jevbench.md describes the format."
_OTHER_NAMES_FOR_GOLD = ("label", "answer", "gold", "ground_truth", "answer_key")
_BOOLEAN_WORDS = {"true": "yes", "false": "no"}
_NOUL_WORDS = _BOOLEAN_WORDS | {"yes": "yes", "no": "no", "1": "yes", "0": "no"}
_SPLITS = {"public": "open", "private": "sealed"}
_ASSET_FORM = (
    'Write "assets": {"photo": {"type": "image", "format": "png", "data_base64": "..."}}. '
    "A path or an address cannot be sealed. If it is only bookkeeping, rename the key."
)


class SystemOneFormat(ItemFormat[DecisionItem]):
    columns = (
        *DecisionItem.model_fields,
        "assets",
        *(f"question.{key}" for key in Question.model_fields),
    )
    shown_keys = ("state", "question", "question.type")
    long_keys = ("state",)

    def likeness(self, first: Record) -> int:
        return 1

    def hint_for_no_id(self, record: Record) -> str:
        return "" if "state" in record else " For chat items, give --field input=COLUMN."

    def save(
        self, folder: Path, recipient: Path, items: Sequence[DecisionItem], record: PoolRecord
    ) -> None:
        require_described(folder, record, items)

    def restore(
        self, entries: Sequence[RawItem], path: Path, assumed: Assumed, *, from_table: bool
    ) -> None:
        frames.restore(entries, assumed, from_table=from_table)
        for entry in entries:
            for key in ("tier", "split"):
                if isinstance(entry.record.get(key), str):
                    entry.record[key] = entry.record[key].strip().lower() or None
        _tier_from_the_name([entry.record for entry in entries], path, assumed)

    def gold(self, given: object, record: Record, place: str) -> object:
        """Spellings that can mean only one label are taken; the rest is left to be refused."""
        question = record.get("question")
        if given is None or not isinstance(question, dict):
            return given
        kind, criteria, spelled = question.get("type"), question.get("criteria"), respelled(given)
        if kind == "choice" and isinstance(criteria, dict):
            if (option := _option_meant(given, list(criteria), place)) is not None:
                return option
        elif kind == "noul" and spelled in _NOUL_WORDS:
            return _NOUL_WORDS[spelled]
        elif kind == "score" and re.fullmatch("[0-9]", spelled):
            return int(spelled)
        return str(given) if spelled else None

    def refuse_mistyped_keys(self, entry: RawItem) -> None:
        """Unknown keys are kept, so a typo in an optional one would lose it without a word."""
        record = entry.record
        absent = [name for name in DecisionItem.model_fields if name not in record and name != "id"]
        for key in (key for key in record if key not in DecisionItem.model_fields):
            hint = did_you_mean(key, absent, cutoff=0.8)
            if key.lower() in _OTHER_NAMES_FOR_GOLD and "expected" in absent:
                hint = " The gold answer goes under 'expected'."
            if folded(key) == "assets" and "assets" not in record:
                hint = " Did you mean 'assets'?"
            if hint:
                cause = f"{key[:80]!r} is not a known key.{hint}"
                hint = f"Rename it, or give --field OURS={key[:80]}."
                raise BadInput(cause, place=entry.place, hint=hint)

    def items(self, entries: dict[str, RawItem], assumed: Assumed) -> Iterator[DecisionItem]:
        return (self._item(*pair, assumed) for pair in taken(entries))

    def _item(self, identifier: str, entry: RawItem, assumed: Assumed) -> DecisionItem:
        self.refuse_mistyped_keys(entry)
        place, expected = entry.place, entry.record.get("expected")
        record = entry.record | {"id": identifier}
        record["expected"] = self.gold(expected, record, place)
        if isinstance(split := record.get("split"), str):
            record["split"] = _SPLITS.get(split, split)
        if isinstance(record.get("labels"), list):
            record["labels"] = [str(v) if type(v) is int else v for v in record["labels"]]
        elif record.get("labels") is None and isinstance(record.get("question"), dict):
            question = validate(record["question"], Question, place=place, hint=_CORRECT_IT)
            if question.type == "choice" and None in question.criteria.values():
                cause = "needs `labels`: an option with a null description may be mere padding"
                raise BadInput(cause, place=place, hint="List the item's options under `labels`.")
            record["labels"] = question.labels
        # Unlike the text that is sent, these are printed and stored as UTF-8.
        names = {key: value for key, value in record.items() if key not in ("state", "question")}
        if re.search(r"[\ud800-\udfff]", json.dumps(names, ensure_ascii=False)):
            cause = "holds half of a surrogate pair in an id, a label or other bookkeeping"
            raise BadInput(cause, place=place, hint=_CORRECT_IT)
        item = validate(record, DecisionItem, place=place, hint=_CORRECT_IT)
        if item.assets:
            _check_assets(item, place)
        said = {
            "with no tier, it is standard": item.tier is None,
            "with no split, it is sealed": item.split is None,
            "the split private is sealed": split == "private",
            "the split public is open": split == "public",
            "with no gold, it counts only for speed and cost": item.expected is None,
            "with provenance.exclude_reason, it counts only for speed and cost": item.excluded,
        }
        assumed.update(text for text, holds in said.items() if holds)
        return item


def _tier_from_the_name(records: Sequence[Record], path: Path, assumed: Assumed) -> None:
    """JevBench keeps each tier in a file of that name."""
    named = set(re.findall("[a-z]+", path.name.lower())) & set(TIERS)
    # Standard is what no tier means anyway, and writing it in would change the pool's hash.
    if len(named) != 1 or (tier := named.pop()) == "standard":
        return
    if all(record.get("tier") in (None, tier) for record in records):
        for record in records:
            if record.get("tier") is None:
                record["tier"] = tier
                assumed[f"the tier is {tier}, from the name {path.name}"] += 1


def _option_meant(given: object, options: list[str], place: str) -> str | None:
    if isinstance(given, str) and given in options:
        return given
    word = folded(given)
    exact = {word, _BOOLEAN_WORDS[word]} if isinstance(given, bool) else {word}
    loose = {respelled(given), _BOOLEAN_WORDS.get(word)}
    fitting = [option for option in options if folded(option) in exact]
    fitting = fitting or [option for option in options if respelled(option) in loose]
    if len(fitting) > 1:
        cause = f"the gold answer could mean {fitting[0][:80]!r} or {fitting[1][:80]!r}"
        raise BadInput(cause, place=place, hint="Spell it exactly as the option is.")
    return fitting[0] if fitting else None


def _check_assets(item: DecisionItem, place: str) -> None:
    if not isinstance(item.assets, dict):
        raise BadInput("`assets` must map names to images", place=place, hint=_ASSET_FORM)
    for name, asset in item.assets.items():
        given = asset if isinstance(asset, dict) else {}
        for key in ("data_base64", "format"):
            if not (isinstance(given.get(key), str) and given[key].strip()):
                cause = f"the asset {name[:80]!r} has no `{key}`"
                raise BadInput(cause, place=place, hint=_ASSET_FORM)
        try:
            base64.b64decode("".join(given["data_base64"].split()), validate=True)
        except ValueError as error:
            cause = f"`data_base64` of the asset {name[:80]!r} is not base64"
            hint = "Give the image file's bytes in base64, with no `data:` prefix."
            raise BadInput(cause, place=place, hint=hint) from error
        # They are sent whole, so a caption or a source in one could give the answer away.
        known = ("type", "format", "data_base64")
        if other := [key for key in given if key not in known and given[key] is not None]:
            cause = f"the asset {name[:80]!r} has {other[0][:80]!r}, which the system would see"
            raise BadInput(cause, place=place, hint="Move it to `provenance`.")
    if len(Decision(item.state, item.question, item.assets).body("")) > LARGEST_REQUEST:
        cause = f"its request, with the assets, is larger than {LARGEST_REQUEST // MIB} MiB"
        raise BadInput(cause, place=place, hint="Scale its images down.")


def require_described(folder: Path, record: PoolRecord, items: Sequence[Item]) -> None:
    """The gates go by the record alone, so nothing may be sent that it does not list."""
    if not record.is_from_before_tasks or "assets" in record.described(DecisionNeeds).forms:
        return
    if any(
        isinstance(one, DecisionItem) and one.assets for one in counted("checking items", items)
    ):
        cause = (
            f"its items have assets, which an earlier release left out of {RECORD_FILE} "
            "and never sent. Its earlier runs were made without them"
        )
        hint = (
            "Seal the items again under a new name, with the same options. If their file is "
            f"gone, `age -d -i keys/pool.key pools/{folder.name}/{SEALED_FILE}` prints it."
        )
        raise BadInput(cause, place=folder, hint=hint)
