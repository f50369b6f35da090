"""A driver's new queries to one party, as the requests of a pass."""

import sys
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from functools import partial

from sealrun.manifests.evidence.results import ItemResult, StoredQuery
from sealrun.orchestrator.contracts.protocol import AnyProtocol
from sealrun.orchestrator.contracts.recording import Query, Served
from sealrun.orchestrator.gates.clearance import Clearance
from sealrun.orchestrator.plan.tokens import TokenCounter
from sealrun.orchestrator.token_counts import own_counts
from sealrun.runners.agent.parsing import ParsedReply
from sealrun.runners.agent.timing.client import Exchange
from sealrun.runners.client.requests import Arriving, Sendable
from sealrun.runners.client.result_writer import ResultWriter

_LOOK_EVERY_S = 0.1


class Lane(Arriving):
    """Queries wait here from the driver's start. None is a request until `open` has a Clearance."""

    # Both are set by `open`.
    _request_of: Callable[[Query], Sendable]
    _when_idle: Callable[[], None]

    def __init__(self, first_position: int) -> None:
        self.positions = range(first_position, sys.maxsize)
        self.items: list[str] = []
        self._changed = threading.Condition()
        # By number. A request is dropped soon after its reply, since all would not fit in memory.
        self._queries: dict[int, tuple[Query, Future[Served]]] = {}
        self._requests: dict[int, Sendable] = {}
        self._answered: list[int] = []
        self._made, self._is_over = 0, False

    def add(self, query: Query, reply: Future[Served]) -> None:
        with self._changed:
            self._queries[len(self.items)] = query, reply
            self.items.append(query.item)
            self._changed.notify_all()

    def end(self) -> None:
        """Nobody waits for a reply any more."""
        with self._changed:
            self._is_over = True
            self._changed.notify_all()

    def open(
        self,
        clearance: Clearance,
        protocol: AnyProtocol,
        counter: TokenCounter | None,
        when_idle: Callable[[], None],
    ) -> ResultWriter:
        """`when_idle` is called often while nothing is in flight, and raises to end the pass."""
        if not isinstance(clearance, Clearance):
            raise TypeError("queries are released only against a Clearance")
        self._request_of = lambda query: clearance.allow(protocol.request(query.prompt))
        self._when_idle = when_idle
        return _QueryWriter(self, protocol, counter)

    def __len__(self) -> int:
        return self._made if self._is_over else len(self.items)

    def request(self, number: int) -> Sendable:
        if (request := self._requests.get(number)) is None:
            request = self._requests[number] = self._request_of(self._queries[number][0])
            self._made = max(self._made, number + 1)
        return request

    def await_more(self, sent: int) -> bool:
        while True:
            self._when_idle()
            with self._changed:
                if self._changed.wait_for(lambda: self._is_over or sent < len(self), _LOOK_EVERY_S):
                    return not self._is_over

    def query_at(self, position: int) -> Query:
        return self._queries[position - self.positions.start][0]

    def answer(self, results: Iterable[ItemResult]) -> None:
        """Only once they are on the disk, or a resume could ask for what the driver has had."""
        for number in self._answered:
            del self._requests[number]
        self._answered = []
        for result in results:
            self._answered.append(number := result.position - self.positions.start)
            self._queries.pop(number)[1].set_result(Served.of(result))


class _QueryWriter(ResultWriter):
    def __init__(self, lane: Lane, protocol: AnyProtocol, counter: TokenCounter | None) -> None:
        count = partial(_counted, lane, counter) if counter else None
        super().__init__(protocol.parser, lane.items, lane, lane.positions, count)
        self._lane = lane

    def _result(self, index: int, exchange: Exchange) -> ItemResult:
        result = super()._result(index, exchange)
        query = self._lane.query_at(result.position)
        tokens, _ = own_counts(query.prompt, result, "")
        keys = StoredQuery(
            party=query.party,
            key=query.key,
            loose_key=query.loose_key,
            tokens=tokens,
            has_limit=query.prompt.own_limit is not None,
        )
        return result.model_copy(update={"query": keys})


def _counted(
    lane: Lane, counter: TokenCounter, position: int, parsed: ParsedReply
) -> dict[str, int]:
    return counter.of_prompt(lambda: lane.query_at(position).prompt, parsed)
