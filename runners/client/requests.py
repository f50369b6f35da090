"""Requests, and which of them may be sent."""

from abc import ABC, abstractmethod
from collections import OrderedDict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar, overload

from sealrun.runners.agent.common import Json
from sealrun.runners.agent.parsing import ParsedReply, ResponseParser
from sealrun.runners.agent.timing.client import Exchange

# More than can wait on a node, so that a request is seldom made twice.
_MOST_BYTES_KEPT = 2**25


@dataclass(frozen=True)
class Request:
    """What a protocol makes of an item. As it is, nothing will send it."""

    body: bytes
    # What the protocol's parser needs to know about it.
    shape: Json

    def parsed(self, parser: ResponseParser, exchange: Exchange) -> ParsedReply:
        if exchange.error:
            return parser.without_reply(exchange.error)
        return parser.parse(exchange.status, exchange.body, self.shape)


class Sendable(Request, ABC):
    """Either made up, or released by a Clearance."""

    @abstractmethod
    def may_go_to(self, target_id: str) -> bool: ...


class Synthetic(Sendable):
    def may_go_to(self, target_id: str) -> bool:
        return True


Source = TypeVar("Source")
Made = TypeVar("Made", bound=Request, covariant=True)


class MadeOnDemand(Sequence[Made], Generic[Source, Made]):
    """All of a pool's requests at once would take as much memory again as the pool."""

    def __init__(self, sources: Sequence[Source], make: Callable[[Source], Made]) -> None:
        self.__sources, self._make = sources, make
        self._recent: OrderedDict[int, Made] = OrderedDict()
        self._bytes = 0

    def __len__(self) -> int:
        return len(self.__sources)

    @overload
    def __getitem__(self, index: int) -> Made: ...
    @overload
    def __getitem__(self, index: slice) -> list[Made]: ...
    def __getitem__(self, index: int | slice) -> Made | list[Made]:
        if isinstance(index, slice):
            return [self[number] for number in range(len(self))[index]]
        if (request := self._recent.get(index)) is None:
            request = self._recent[index] = self._make(self.__sources[index])
            self._bytes += len(request.body)
            while self._bytes > _MOST_BYTES_KEPT:
                self._bytes -= len(self._recent.popitem(last=False)[1].body)
        return request


class Arriving(Sequence[Sendable], ABC):
    """Requests that are made while others are being answered, so its length grows."""

    @abstractmethod
    def request(self, number: int) -> Sendable: ...

    @abstractmethod
    def await_more(self, sent: int) -> bool:
        """With nothing in flight. False once there will be no more."""

    @overload
    def __getitem__(self, index: int) -> Sendable: ...
    @overload
    def __getitem__(self, index: slice) -> list[Sendable]: ...
    def __getitem__(self, index: int | slice) -> Sendable | list[Sendable]:
        if isinstance(index, slice):
            return [self.request(number) for number in range(len(self))[index]]
        return self.request(index)


def has_more(requests: Sequence[Sendable], sent: int) -> bool:
    """With nothing in flight, since it may wait for them."""
    return requests.await_more(sent) if isinstance(requests, Arriving) else sent < len(requests)


def require_cleared(requests: Iterable[Sendable], target_id: str) -> None:
    if not all(isinstance(r, Sendable) and r.may_go_to(target_id) for r in requests):
        raise TypeError("these requests are not cleared for this target")
