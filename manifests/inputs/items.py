"""An item of any protocol, and the items of a pool in memory.

Each item has `id`, `tier`, `split`, `expected`, `size`, `texts`, `secret_keys`, `unsent_keys`,
`content()` and `line()`. Only its own protocol knows more of it.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Self, overload

from sealrun.manifests.inputs.item_format import HELD_AS_BYTES_OVER
from sealrun.manifests.io.json_text import STRICT_JSON
from sealrun.tasks.jevbench.items import Item
from sealrun.tasks.questions.items import ChatItem
from sealrun.tasks.questions.settings import ChatSettings

AnyItem = Item | ChatItem
Line = bytes | memoryview


def _parsed(line: Line, settings: ChatSettings | None) -> AnyItem:
    value = STRICT_JSON.decode(str(line, "utf-8"))
    if settings is None:
        return Item.model_validate(value)
    return ChatItem.model_validate(value | {"sealrun": settings})


@dataclass(frozen=True, repr=False)
class Items(Sequence[AnyItem]):
    """A long item stays its line, and is parsed for each use. So never copy these into a list."""

    ids: list[str]
    _held: list[AnyItem | Line]
    # What all the items of a chat pool share.
    _settings: ChatSettings | None

    @classmethod
    def of(cls, items: Iterable[AnyItem]) -> Self:
        return cls._holding((item, item.line()) for item in items)

    @classmethod
    def of_lines(cls, lines: Iterable[Line], settings: ChatSettings | None) -> Self:
        return cls._holding((_parsed(line, settings), line) for line in lines)

    @classmethod
    def _holding(cls, pairs: Iterable[tuple[AnyItem, Line]]) -> Self:
        ids, held, settings = [], list[AnyItem | Line](), None
        for item, line in pairs:
            ids.append(item.id)
            held.append(line if len(line) > HELD_AS_BYTES_OVER else item)
            settings = item.sealrun if isinstance(item, ChatItem) else None
        return cls(ids, held, settings)

    def _item(self, held: AnyItem | Line) -> AnyItem:
        return _parsed(held, self._settings) if isinstance(held, Line) else held

    def __len__(self) -> int:
        return len(self._held)

    def __iter__(self) -> Iterator[AnyItem]:
        return map(self._item, self._held)

    @overload
    def __getitem__(self, index: int) -> AnyItem: ...
    @overload
    def __getitem__(self, index: slice) -> "Items": ...
    def __getitem__(self, index: int | slice) -> "AnyItem | Items":
        if isinstance(index, slice):
            return Items(self.ids[index], self._held[index], self._settings)
        return self._item(self._held[index])

    def at(self, positions: Sequence[int]) -> "Items":
        """Positions count from 1."""
        ids, held = [self.ids[n - 1] for n in positions], [self._held[n - 1] for n in positions]
        return Items(ids, held, self._settings)

    def lines(self) -> Iterator[Line]:
        return (held if isinstance(held, Line) else held.line() for held in self._held)
