"""An item of any task, and the items of a pool in memory."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, ClassVar, Literal, Self, cast, get_args, overload

from pydantic import BaseModel, ConfigDict, Field

from sealrun.manifests.fields import UserModel
from sealrun.manifests.inputs.item_format import HELD_AS_BYTES_OVER
from sealrun.manifests.io.json_text import STRICT_JSON, as_typed, canonical

Tier = Literal["easy", "standard", "judge", "hard"]
TIERS: tuple[Tier, ...] = get_args(Tier)
Split = Literal["open", "sealed"]
# A data set's own, such as "test", says nothing of secrecy.
SPLITS: dict[str, Split] = {
    "open": "open",
    "public": "open",
    "sealed": "sealed",
    "private": "sealed",
}
# Under this key a sealed line holds what all the items of its pool share.
POOL_KEY = "sealrun"
_LONGEST_LABEL = 40
Line = bytes | memoryview
Parser = Callable[[dict[str, Any]], "Item"]


class Item(UserModel):
    """One test item. A task's own class adds the fields that its files have.

    A column that is no field is the file's own bookkeeping: it is sealed along, never sent, and
    `seal --by` can group by it. Validators run again whenever the pool is opened.
    """

    model_config = ConfigDict(extra="allow")

    public_keys: ClassVar[tuple[str, ...]] = ()
    """The fields whose values may be published, as the names of groups. All others are secret."""
    gold_keys: ClassVar[tuple[str, ...]] = ()
    """The fields that, like `expected`, only the grader gets."""
    pool_options: ClassVar[Any] = None
    """The options that its pool was sealed with, in the class that the task names."""
    _shared: ClassVar[dict[str, Any]] = {}

    id: str = Field(min_length=1)
    expected: Any = None
    """The gold answer, or None if the item has none."""
    tier: Tier | None = None
    split: Split | None = None

    @property
    def secret_keys(self) -> tuple[str, ...]:
        """The keys that scores may not be grouped by."""
        public = ("tier", "split", *self.public_keys)
        return ("task_id", *(key for key in type(self).model_fields if key not in public))

    @property
    def unsent_keys(self) -> list[str]:
        """The file's keys that no system is shown. `seal` names them."""
        return list(self.model_extra or ())

    @property
    def texts(self) -> list[str]:
        """What nothing public may be named after."""
        return list(_strings(self.model_dump(include=set(self.secret_keys))))

    @property
    def size(self) -> int:
        """In bytes, of what a system is shown."""
        return len(as_typed(self.model_dump(mode="json", include={*self.shown_fields()})))

    def content(self) -> bytes:
        """What a system is shown, alike however it was saved. Exposure is tracked by this."""
        shown = set(self.shown_fields())
        # Under another label it is still the same item, and so it is under other field names.
        values = self.model_dump(mode="json", include=shown - set(self.public_keys) or shown)
        given = [value for value in values.values() if value is not None]
        # In the form that the task `questions` has, so that neither makes the other's items new.
        lists = [value for value in given if isinstance(value, list) and len(value) > 1]
        choices = lists[0] if len(lists) == 1 else None
        texts = (v if isinstance(v, str) else canonical(v) for v in given if v is not choices)
        return canonical([own_words(texts, choices), choices]).encode()

    def line(self) -> bytes:
        """As it is sealed."""
        record = self.model_dump(mode="json", by_alias=True, round_trip=True)
        return as_typed(self._shared | record, space=" ") + b"\n"

    def values_by_key(self) -> dict[str, Any]:
        """As `dict(item)`, which is several times slower."""
        return self.__dict__ | (self.__pydantic_extra__ or {})

    def without_gold(self) -> Self:
        """A copy with only what a system may be shown: no id, gold, tier, split or bookkeeping."""
        shown = {name: self.__dict__[name] for name in self.shown_fields()}
        copy = self.model_copy()
        object.__setattr__(copy, "__dict__", shown)
        object.__setattr__(copy, "__pydantic_extra__", {})
        object.__setattr__(copy, "__pydantic_private__", {})
        return copy

    @classmethod
    def shown_fields(cls) -> list[str]:
        return _shown_fields(cls)

    @classmethod
    def in_pool(cls, shared: dict[str, Any], options: BaseModel) -> type[Self]:
        """The class of one pool's items. Each line holds `shared`, so the pool's hash covers it."""
        kind: Any = type(cls.__name__, (cls,), {"__module__": cls.__module__})
        kind.pool_options, kind._shared = options, {POOL_KEY: shared}
        return cast(type[Self], kind)

    @classmethod
    def parser(cls, first: dict[str, Any], options: type[BaseModel] | None = None) -> Parser:
        """Reads the sealed lines of the pool that starts with this one."""
        kind = cls
        if options:
            kind = cls.in_pool(first[POOL_KEY], options.model_validate(first[POOL_KEY]["options"]))
        return lambda line: kind.model_validate({k: v for k, v in line.items() if k != POOL_KEY})


def own_words(texts: Iterable[str], choices: Sequence[object] | None) -> list[str]:
    """Those of an item's texts that tell it from others, in no order of the file's."""
    words = sorted({text for text in texts if text and text not in (choices or ())})
    # A short one, such as a subject, tells nothing of the item.
    return [text for text in words if len(text) > _LONGEST_LABEL] or words


@lru_cache
def _shown_fields(kind: type[Item]) -> list[str]:
    return [name for name in kind.model_fields if name not in (*Item.model_fields, *kind.gold_keys)]


def _strings(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list | tuple | set | frozenset):
        for part in value.values() if isinstance(value, dict) else value:
            yield from _strings(part)


def _decoded(line: Line) -> Any:
    return STRICT_JSON.decode(str(line, "utf-8"))


@dataclass(frozen=True, repr=False)
class Items(Sequence[Item]):
    """A long item stays its line, and is parsed for each use. So never copy these into a list."""

    ids: list[str]
    _held: list[Item | Line]
    _parse: Parser

    @classmethod
    def of(cls, items: Iterable[Item]) -> Self:
        ids, held, parse = list[str](), list[Item | Line](), None
        for item in items:
            line = item.line()
            parse = parse or item.parser(_decoded(line))
            ids.append(item.id)
            held.append(line if len(line) > HELD_AS_BYTES_OVER else item)
        return cls(ids, held, parse or Item.model_validate)

    @classmethod
    def of_lines(cls, lines: Iterable[Line], parser: Callable[[dict[str, Any]], Parser]) -> Self:
        ids, held, parse = list[str](), list[Item | Line](), None
        for line in lines:
            record = _decoded(line)
            parse = parse or parser(record)
            item = parse(record)
            ids.append(item.id)
            held.append(line if len(line) > HELD_AS_BYTES_OVER else item)
        return cls(ids, held, parse or Item.model_validate)

    def _item(self, held: Item | Line) -> Item:
        return self._parse(_decoded(held)) if isinstance(held, Line) else held

    def __len__(self) -> int:
        return len(self._held)

    def __iter__(self) -> Iterator[Item]:
        return map(self._item, self._held)

    @overload
    def __getitem__(self, index: int) -> Item: ...
    @overload
    def __getitem__(self, index: slice) -> "Items": ...
    def __getitem__(self, index: int | slice) -> "Item | Items":
        if isinstance(index, slice):
            return Items(self.ids[index], self._held[index], self._parse)
        return self._item(self._held[index])

    def at(self, positions: Sequence[int]) -> "Items":
        """Positions count from 1."""
        ids, held = [self.ids[n - 1] for n in positions], [self._held[n - 1] for n in positions]
        return Items(ids, held, self._parse)

    def lines(self) -> Iterator[Line]:
        return (held if isinstance(held, Line) else held.line() for held in self._held)
