"""From a file's records to chat items."""

import json
import re
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

from pydantic import Field

from sealrun.manifests.errors import BadInput
from sealrun.manifests.fields import UserModel
from sealrun.manifests.inputs.fields import Fields
from sealrun.manifests.inputs.item_format import (
    LARGEST_REQUEST,
    Assumed,
    ItemFormat,
    RawItem,
    packed,
    taken,
    unpacked,
    value_at,
)
from sealrun.manifests.inputs.pools import PoolRecord
from sealrun.manifests.io.files import MIB
from sealrun.manifests.io.parsing import did_you_mean, validate
from sealrun.manifests.io.records import Record, is_whole_frame
from sealrun.manifests.io.tables import cell_value
from sealrun.manifests.progress import counted
from sealrun.tasks.questions import keys, shapes, targets
from sealrun.tasks.questions.items import LETTERS, ChatItem
from sealrun.tasks.questions.scorers import Scorer
from sealrun.tasks.questions.scorers.choice import options_in
from sealrun.tasks.questions.scorers.own import store
from sealrun.tasks.questions.settings import ChatSettings
from sealrun.tasks.questions.shapes import CORRECT_IT
from sealrun.tasks.questions.targets.gold import Gold, checked_hints, refuse, text_of
from sealrun.tasks.questions.template import as_meant, keys_in, renamed

_SURROGATE = re.compile(r"[\ud800-\udfff]")


class Options(UserModel):
    """Those of `seal`. ChatSettings has the ranges."""

    scorer: str | None = None
    scorer_files: list[Path] = Field(default_factory=list)
    system: str | None = None
    max_tokens: int | None = None
    temperature: float | None = None
    top_p: float | None = None
    seed: int | None = None
    stop: list[str] | None = None
    template: str | None = None
    unused: list[str] = Field(default_factory=list)
    targets: list[str] = Field(default_factory=list)


class ChatFormat(ItemFormat[ChatItem]):
    columns: tuple[str, ...] = ("input", "target", "ideal", "choices", "metadata")
    shown_keys: tuple[str, ...] = ("input",)
    gold_key = "target"
    long_keys = ("input",)
    aliases = (("ideal", "target"),)
    needs_ids = False
    usual_names = tuple(name for names in keys.USUAL_NAMES.values() for name in names)

    def __init__(self, options: Options, fields: Fields) -> None:
        ours, scorer, files = fields.our_names, options.scorer or "", options.scorer_files
        self._scorer = Scorer.given(scorer, files) if scorer or files else None
        self._hints = checked_hints(options.targets)
        self._unused = {ours.get(key.lower(), key) for key in options.unused}
        self._settings = options.model_dump(
            include=set(ChatSettings.model_fields), exclude_none=True
        )
        self._settings["system_prompt"] = options.system or None
        self._sealed: ChatSettings | None = None
        self._keys: list[str] = []
        if typed := self._settings.get("template"):
            self._settings["template"] = renamed(as_meant(typed), ours)
            self._keys = keys_in(self._settings["template"])
            self.shown_keys = ("input", *(key.partition(".")[0] for key in self._keys))
        if {"target", "ideal"} & set(self.shown_keys):
            raise BadInput("--template would show the target", hint="Take that key out of it.")
        self.columns = (*self.columns, *sorted(self._unused), *self.shown_keys)

    def likeness(self, first: Record) -> int:
        if "state" in first or "input" in first:
            return 0 if "state" in first else 2
        is_a_decision = "labels" in first or value_at(first, "question.type") is not None
        is_asked = "input" in keys.usual_fields(first) or "turns" in first
        return 2 if is_asked and not (is_a_decision or is_whole_frame(first)) else 0

    @property
    def other_files(self) -> Sequence[Path]:
        return self._scorer.paths if self._scorer else ()

    @property
    def told(self) -> dict[str, Any]:
        assert self._sealed
        settings = {"chat": self._sealed.public.model_dump(mode="json")}
        return settings | (self._scorer.told if self._scorer else {})

    def save(
        self, folder: Path, recipient: Path, items: Sequence[ChatItem], record: PoolRecord
    ) -> None:
        bundle = self._scorer.bundle if self._scorer else None
        if bundle and not store.is_saved(folder, bundle.sha256):
            store.save(folder, bundle, recipient)

    def restore(
        self, entries: Sequence[RawItem], path: Path, assumed: Assumed, *, from_table: bool
    ) -> None:
        records = [entry.record for entry in entries]
        for record in records:
            if record.pop("sealrun", None) is not None:
                assumed["the settings of an earlier seal are replaced by this one's"] += 1
            for key in ("choices", "metadata"):
                if isinstance(record.get(key), str):
                    record[key] = cell_value(record[key])
            # ARC's, with the options inside it.
            if isinstance(asked := unpacked(record.get("input")), dict) and "stem" in asked:
                record["input"] = asked["stem"]
                record |= {k: v for k, v in asked.items() if k != "stem" and k not in record}
        shapes.read_marks(records, assumed, are_indices="from-0" in self._hints)
        if from_table:
            shapes.read_cells(records, assumed)
            shapes.refuse_a_total(entries)

    def gold(self, given: object, record: Record, place: str) -> list[object] | None:
        listed = given if isinstance(given, list) else [given]
        if any(isinstance(one, dict | list) for one in listed):
            cause = "`target` must be a text, a number, or a list of those"
            inner = ", ".join(key[:40] for key in given) if isinstance(given, dict) else "none"
            hint = f"Name the part that holds it, as --field target=KEY.PART. Its parts: {inner}."
            raise BadInput(cause, place=place, hint=hint)
        return [one for one in listed if one is not None and str(one).strip()] or None

    def refuse_mistyped_keys(self, entry: RawItem) -> None:
        """Unknown keys are kept, so a typo in an optional one would lose it without a word."""
        if self._scorer == Scorer("none"):
            return
        named = {*self._unused, *self._keys}
        record = {key: value for key, value in entry.record.items() if key not in named}
        absent = [key for key in ("target", "choices") if key not in entry.record]
        for key in record if absent else ():
            if near := [ours for ours in absent if did_you_mean(key, [ours], cutoff=0.8)]:
                hint = f"If it is the {near[0]}, give --field {near[0]}={key[:80]}."
                raise BadInput(f"{key[:80]!r} is not a known key", place=entry.place, hint=hint)
        if "target" in absent and (other := keys.usual_fields(record).get("target")):
            hint = f"If it is the target, give {keys.flags_for(record)}."
            raise BadInput(f"{other[:80]!r} is not a known key", place=entry.place, hint=hint)

    def items(self, entries: dict[str, RawItem], assumed: Assumed) -> Iterator[ChatItem]:
        first, golds = next(iter(entries.values())), self._golds(entries)
        with_gold = [gold for gold in golds.values() if gold.targets]
        scorer = self._scorer or Scorer(targets.scorer_for(with_gold))
        if self._scorer is None:
            if not with_gold:
                keys.refuse_unused_gold(first.record, first.place, self._unused)
            assumed[f"with no --scorer, it is {scorer.name}"] = len(entries)
        if scorer.name != "none" and not with_gold:
            hint = "Name their column with --field target=COLUMN, or give --scorer none."
            raise BadInput("no item has a target", place=first.place, hint=hint)
        if scorer.name == "choice":
            self._require_options(with_gold)
        elif "all" in self._hints:
            raise BadInput("--targets all is for the scorer choice", hint="Give --scorer choice.")
        if settle := targets.SETTLE.get(scorer.name):
            settle(with_gold, self._hints, assumed)
        scorer.try_out(list(map(text_of, gold.targets)) for gold in with_gold)
        settings = self._sealed = self._settings_for(scorer)
        for identifier, entry in taken(entries):
            yield self._item(golds[identifier], entry, settings, assumed)

    def _settings_for(self, scorer: Scorer) -> ChatSettings:
        given = self._settings | {"scorer": scorer.name, "scorer_sha256": scorer.sha256}
        given["select_all"] = "all" in self._hints or None
        if _SURROGATE.search(json.dumps(given, ensure_ascii=False)):
            raise BadInput("an option is not UTF-8", hint="Type it again.")
        return validate(given, ChatSettings, place="the options", hint="See docs/questions.md.")

    def _golds(self, entries: dict[str, RawItem]) -> dict[str, Gold]:
        """Leaves each input as messages, and its choices as texts."""
        self._require_template_keys([entry.record for entry in entries.values()])
        given = {n: self.gold(e.record.get("target"), {}, e.place) for n, e in entries.items()}
        lists_choices = self._scorer.name == "choice" if self._scorer else any(given.values())
        used = ["target", *(self._keys or ["input"]), *(["choices"] if lists_choices else [])]
        unsent, golds = keys.UnsentKeys(used, self._unused), {}
        settings = self._settings_for(Scorer("none"))
        for identifier, entry in counted("reading targets", entries.items()):
            record, place = entry.record, entry.place
            has_input = not self._keys or unpacked(record.get("input")) not in (None, "", [])
            record["input"] = packed(shapes.messages(entry) if has_input else [])
            self.refuse_mistyped_keys(entry)
            if "choices" in self._unused and "choices" in record:
                record[keys.UNUSED_CHOICES] = record.pop("choices")
            record["choices"], labels = shapes.choices(record.get("choices"), place)
            item = self._validated(identifier, entry, settings, [])
            unsent.see(item, place)
            options = dict(zip(LETTERS, item.choices or (), strict=False))
            golds[identifier] = Gold(
                identifier,
                place,
                given[identifier] or [],
                options or options_in(item.question),
                has_choices=bool(options),
                labels=labels,
                separator=entry.separator,
            )
        unsent.refuse_missed()
        return golds

    def _require_template_keys(self, records: Collection[Record]) -> None:
        for key in self._keys:
            if all(value_at(record, key) is None for record in records):
                hint = did_you_mean(key, {name for record in records for name in record})
                cause = f"--template names {{{key[:80]}}}, which no item has.{hint}"
                raise BadInput(cause, hint="Correct it. Braces that are text can be doubled.")

    def _require_options(self, golds: Sequence[Gold]) -> None:
        # Among items that list theirs, one may have lost all but its first.
        fewest = 1 if 2 * sum(len(gold.options) > 1 for gold in golds) > len(golds) else 2
        odd = [gold for gold in golds if len(gold.options) < fewest]
        if odd and not any(map(keys.is_an_option, (*self._unused, *self._keys))):
            hint = (
                "Name them with --field choices=KEY, or list them in the prompt as A), B) and so "
                "on. If there are none, give --scorer exact, or --unused choices."
            )
            refuse(odd, "it is scored as a choice, but has no options to choose from", hint)
        for gold in odd:
            gold.options = dict.fromkeys(LETTERS, "")

    @staticmethod
    def _validated(
        identifier: str, entry: RawItem, settings: ChatSettings, gold: list[str]
    ) -> ChatItem:
        record = {key: unpacked(value) for key, value in entry.record.items()}
        if _SURROGATE.search(json.dumps([identifier, record], ensure_ascii=False)):
            raise BadInput("holds half of a surrogate pair", place=entry.place, hint=CORRECT_IT)
        record |= {"id": identifier, "sealrun": settings, "target": gold}
        return validate(record, ChatItem, place=entry.place, hint=CORRECT_IT)

    def _item(
        self, gold: Gold, entry: RawItem, settings: ChatSettings, assumed: Assumed
    ) -> ChatItem:
        place = entry.place
        item = self._validated(gold.id, entry, settings, list(map(text_of, gold.targets)))
        if self._keys and item.input and item.input[-1].role != "user":
            raise BadInput("its last message is not the user's", place=place, hint=CORRECT_IT)
        if settings.scorer == "choice" and not item.question:
            raise BadInput("has no user message to ask in", place=place, hint=CORRECT_IT)
        empty = [key for key in self._keys if not item.shown(key).strip()]
        if empty and empty == self._keys:
            raise BadInput("has none of the template's keys", place=place, hint=CORRECT_IT)
        assumed.update(f"with no {key[:80]}, the template has nothing there" for key in empty)
        if item.size > LARGEST_REQUEST - MIB:
            cause = f"its messages are larger than {LARGEST_REQUEST // MIB - 1} MiB"
            raise BadInput(cause, place=place, hint="Shorten it.")
        if not item.target and settings.scorer != "none":
            assumed["with no target, it counts only for speed and cost"] += 1
        return item
