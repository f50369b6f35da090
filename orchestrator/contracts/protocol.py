"""A wire protocol: how a prompt is sent, how a reply is read, and how the gates try a system."""

import statistics
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Generic, TypeVar

from sealrun.manifests.evidence.journal import Journal
from sealrun.manifests.evidence.node import StartedService
from sealrun.manifests.evidence.receipt import Check, Habits
from sealrun.manifests.evidence.results import ItemResult
from sealrun.manifests.inputs.pools import SizeBucket
from sealrun.manifests.inputs.row import Row, RowTables
from sealrun.orchestrator.contracts.prompt import Prompt
from sealrun.orchestrator.gates.checks import Rules
from sealrun.runners.agent.common import Json
from sealrun.runners.agent.parsing import ParsedReply, ResponseParser
from sealrun.runners.agent.timing.client import Exchange
from sealrun.runners.client.requests import Request, Synthetic

Ask = Callable[[Sequence[Synthetic]], list[Exchange]]
# Port, method, route and body: one untimed request to any port of a sandbox.
Call = Callable[[int, str, str, bytes], Exchange]
_SHOWN_BYTES = 700


@dataclass(frozen=True)
class Sample:
    """A synthetic request and what came back. Both may be published."""

    request: Synthetic
    exchange: Exchange

    def parsed(self, parser: ResponseParser) -> ParsedReply:
        return self.request.parsed(parser, self.exchange)

    def shown(self) -> Json:
        return {
            "request": excerpt(self.request.body),
            "status": self.exchange.status,
            "reply": excerpt(self.exchange.body) if self.exchange.status else self.exchange.error,
        }


@dataclass(frozen=True)
class LoadRequest:
    """A synthetic request of a throughput pass, and the text that a tokenizer should count."""

    request: Synthetic
    text: str


def excerpt(body: bytes) -> str:
    more = f" ... ({len(body):,} bytes)" if len(body) > _SHOWN_BYTES else ""
    return body[:_SHOWN_BYTES].decode(errors="replace") + more


def sample(ask: Ask, requests: Sequence[Synthetic]) -> list[Sample]:
    return [Sample(*pair) for pair in zip(requests, ask(requests), strict=True)]


@dataclass(frozen=True)
class PoolOutline:
    """All that a protocol knows of a pool. It is public. Without a pool, it is empty."""

    sizes: Sequence[SizeBucket] = ()
    longest: int = 0
    # What `Prompt.needs_of` gave when it was sealed.
    needs: Json = field(default_factory=dict)


P = TypeVar("P", bound=Prompt)


class Protocol(ABC, Generic[P]):
    """A wire protocol, as one row speaks it for one pool."""

    title: ClassVar[str]
    """As messages name it."""
    how_to_speak: ClassVar[str]
    """The hint for a row that speaks another."""
    usual_seconds: ClassVar[float]
    """For an item, by which a plan goes until the row has run."""
    takes: ClassVar[type[Prompt]]
    tables: ClassVar[type[RowTables]]

    def __init__(self, row: Row, pool: PoolOutline | None = None) -> None:
        self.row, self.pool = row, pool or PoolOutline()
        # Set by the smoke gate, or from the record of it.
        self.habits: Habits | None = None
        # Whether a request without a limit of tokens gets one. A judge's does not.
        self.adds_a_limit = True

    @property
    @abstractmethod
    def route(self) -> str: ...

    @property
    def path(self) -> str:
        """As a request's first line has it."""
        return self.row.api.path(self.route) if self.row.api else self.route

    @abstractmethod
    def request(self, prompt: P) -> Request: ...

    @property
    @abstractmethod
    def parser(self) -> ResponseParser: ...

    def answer(self, result: ItemResult) -> str:
        """The text of a stored, answered result's final answer, without any reasoning."""
        return ""

    def unfit_for(self, wanted: "type[Protocol[Any]]") -> tuple[str, str] | None:
        """Why the row cannot be asked a pool whose prompts are for that protocol, and the fix."""
        if wanted.takes is self.takes:
            return None
        return f"holds {wanted.title} items, and the row speaks {self.title}", wanted.how_to_speak

    def most_tokens(self) -> int:
        """Of one answer, if answers are generated."""
        return 0

    def tokens_when_cut_off(self, written: str) -> int:
        """What an answer that was cut off after this text must have used, or 0 if that is open."""
        return self.most_tokens()

    @property
    @abstractmethod
    def gates(self) -> "ProtocolGates[Any]": ...

    @property
    def serving(self) -> "Serving":
        return Serving(self.row)


AnyProtocol = Protocol[Any]
Tried = TypeVar("Tried", bound=AnyProtocol)


class ProtocolGates(ABC, Generic[Tried]):
    """How the gates try a system. No request is an item's, so each may be sent before they pass."""

    def __init__(self, protocol: Tried) -> None:
        self.protocol, self.row, self.pool = protocol, protocol.row, protocol.pool

    @abstractmethod
    def synthetic(self, text: str, number: int = 0) -> Synthetic:
        """A plain request that holds this text. `number` goes round the pool's types."""

    @abstractmethod
    def warm_up(self) -> list[Synthetic]: ...

    @abstractmethod
    def timed_requests(self, bucket: SizeBucket, size: int, count: int) -> list[Synthetic]:
        """Requests of this size, shaped like the bucket's items."""

    @abstractmethod
    def load_requests(self, size: int, count: int) -> list[LoadRequest]:
        """Of about this size. None begins as any other does, in this attempt or any other."""

    def likely_tokens(self) -> int:
        habits = self.protocol.habits
        return (habits and habits.likely_tokens) or self.protocol.most_tokens()

    def item_seconds(self, samples: Sequence[Sample]) -> float:
        """What to allow for an item that is like these timed requests."""
        return statistics.fmean((one.exchange.latency_ns or 0) / 1e9 for one in samples)

    def silent_seconds(self, samples: Sequence[Sample]) -> float:
        """For how long a system like this may reason before it sends anything."""
        return 0

    def unreadable(self, answered: Sample) -> str:
        """Why a driver could not use this answer, if it could not."""
        return ""

    @abstractmethod
    def smoke_rules(self) -> Rules: ...

    @abstractmethod
    def smoke_checks(self, ask: Ask, call: Call | None) -> list[Check]: ...

    @abstractmethod
    def probe(self, ask: Ask, journal: Journal) -> list[Check]:
        """Finds out, and journals, how the system departs from the protocol."""


@dataclass(frozen=True)
class Serving:
    """What runs for a row: its own server, unless a subclass puts one of ours in front."""

    row: Row

    def services(self) -> list[StartedService]:
        """In the order in which they start, after the row's [[services]]."""
        return [StartedService(name="serve", **dict(self.row.server))]

    def files(self, row_folder: Path) -> dict[str, bytes]:
        """Ours, which those services need. They are mounted read-only at /sealrun."""
        return {}

    def deviations(self) -> list[str]:
        omitted = self.row.api.omit if self.row.api else ()
        return [f"The API is sent no `{name}`, so its own default holds." for name in omitted]

    @contextmanager
    def around_scored_pass(
        self, call: Call | None, journal: Journal, raw_file: Path
    ) -> Iterator[None]:
        yield
