"""Which reply a driver's query gets. This does no I/O.

1. A recorded reply is given once, to the query that it was the reply to. Equal queries get theirs
   in the order in which they were first asked.
2. Failing that, a query gets the reply to one that differs only in what tools printed.
3. A query that has failed or was refused gets that same reply for ever, so a retry gains nothing.
4. A reply that the program did not wait for is kept for its next try.
5. Any other query is new.
"""

import threading
from collections import defaultdict
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from dataclasses import dataclass
from typing import NamedTuple

from sealrun.manifests.evidence.results import ItemResult, Party
from sealrun.orchestrator.contracts.prompt import Prompt


@dataclass(frozen=True, repr=False)
class Query:
    """One request of a driver's. Only its prompt ever leaves the controller."""

    party: Party
    # The id of its item, or "" if the program does not say.
    item: str
    # Hashes, alike in every run of the program. The loose one leaves out what tools printed.
    key: str
    loose_key: str
    prompt: Prompt


class Served(NamedTuple):
    """The end of a query, as the program is told it."""

    # None if no reply came. Then `body` says why.
    status: int | None
    body: bytes
    # False for a failure, and for a refusal with a status of its own.
    is_answer: bool = True

    @classmethod
    def of(cls, result: ItemResult) -> "Served":
        text = result.reply if result.status_code else result.error
        is_answer = result.status_code == 200 and result.outcome != "failed"
        return cls(result.status_code, (text or "").encode(errors="surrogateescape"), is_answer)


class Recording:
    """Safe to use from several threads."""

    def __init__(
        self, results: Iterable[ItemResult], ask: Callable[[Query, Future[Served]], None]
    ) -> None:
        """`ask` gets each new query, and settles its future then or later. It must not wait."""
        self._ask, self._lock = ask, threading.Lock()
        self._unused = defaultdict[str, list[tuple[str, Future[Served]]]](list)
        self._final: dict[str, Future[Served]] = {}
        # Of the system's.
        self.has_given_a_failure = False
        for result in sorted(results, key=lambda result: result.position):
            assert result.query
            reply = Future[Served]()
            reply.set_result(Served.of(result))
            self._unused[result.query.loose_key].append((result.query.key, reply))

    @property
    def unused(self) -> int:
        """How many replies the program has not taken."""
        with self._lock:
            return sum(map(len, self._unused.values()))

    def reply_to(self, query: Query) -> Future[Served]:
        with self._lock:
            alike = self._unused.get(query.loose_key)
            if alike:
                place = next((n for n, (key, _) in enumerate(alike) if key == query.key), 0)
                reply = alike.pop(place)[1]
            elif final := self._final.get(query.loose_key):
                return final
            else:
                reply = Future()
        # Before any that the program adds, so its retry cannot overtake this.
        reply.add_done_callback(lambda done: self._note(query, done))
        if not (reply.done() or reply.running()):
            reply.set_running_or_notify_cancel()
            self._ask(query, reply)
        return reply

    def _note(self, query: Query, reply: Future[Served]) -> None:
        if not reply.result().is_answer:
            with self._lock:
                self._final[query.loose_key] = reply
                self.has_given_a_failure |= query.party == "system"

    def give_back(self, query: Query, reply: Future[Served]) -> None:
        """For a reply that never reached the program."""
        with self._lock:
            if self._final.get(query.loose_key) is not reply:
                self._unused[query.loose_key].insert(0, (query.key, reply))
