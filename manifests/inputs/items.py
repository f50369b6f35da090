"""An item of any task, and the items of a pool in memory."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, Self, get_args, overload

from pydantic import ConfigDict, Field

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
        return len(as_typed(self._shown()))

    def content(self) -> bytes:
        """What a system is shown, alike however it was saved. Exposure is tracked by this."""
        return canonical(self._shown()).encode()

    def line(self) -> bytes:
        """As it is sealed."""
        record = self.model_dump(mode="json", by_alias=True, round_trip=True)
        return as_typed(record, space=" ") + b"\n"

    @classmethod
    def parser(cls, first: dict[str, Any]) -> Parser:
        """Reads the sealed lines of the pool that starts with this one."""
        return cls.model_validate

    def _shown(self) -> object:
        own = type(self).model_fields.keys() - Item.model_fields.keys() - set(self.public_keys)
        return self.model_dump(mode="json", include=own)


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
    def of_lines(cls, lines: Iterable[Line], kind: type[Item]) -> Self:
        ids, held, parse = list[str](), list[Item | Line](), None
        for line in lines:
            record = _decoded(line)
            parse = parse or kind.parser(record)
            item = parse(record)
            ids.append(item.id)
            held.append(line if len(line) > HELD_AS_BYTES_OVER else item)
        return cls(ids, held, parse or kind.model_validate)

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
