"""A target is what gets asked: a sandbox on a node, or a hosted API."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from decimal import Decimal
from typing import Any, NamedTuple

from sealrun.manifests.errors import LeaseEnded
from sealrun.manifests.evidence.receipt import Check, Stream
from sealrun.manifests.evidence.steps import Nothing, Step
from sealrun.orchestrator.contracts.protocol import Call, Sample
from sealrun.runners import stopping
from sealrun.runners.agent.timing.client import Exchange
from sealrun.runners.client.passes import Take
from sealrun.runners.client.requests import Sendable
from sealrun.runners.client.result_writer import ResultWriter


class Work(NamedTuple):
    """What is done in one stage. That of a gate returns its checks."""

    run: Callable[[], Iterable[Check] | None]
    # Gives the data with which the stage is entered in the journal.
    prepare: Callable[[], object] = Nothing
    # Of a gate that tries another target than the attempt's.
    target_id: str | None = None


class ScoredPass(NamedTuple):
    """How the items are to be asked."""

    timeout_s: float
    at_once: int
    # The system's time for each item at that load, with a margin.
    item_s: float
    # A request that the system has answered, and its reply.
    control: Sample
    # Whether the row is known to fail some items. Then only a failed control ends the pass.
    goes_on: bool
    # Of the first requests: how many are no neighbours in the pool, and how many are asked alone.
    scattered: int
    alone: int


class Target(ABC):
    # A Clearance holds for this one alone.
    id: str

    # Both are made when asked for. Kept, their bound methods would keep the items in memory.

    def work(self) -> Mapping[Step[Any], Work]:
        """Its part of the stages, by their steps. It comes after what is done for every target."""
        return {}

    @property
    def call(self) -> Call | None:
        """One untimed request to any port, where the system has others than that of the items."""
        return None

    @property
    @abstractmethod
    def seconds_left(self) -> float: ...

    def check_time(self) -> None:
        """Ends a wait once a stop was asked for, or the lease is over."""
        stopping.check()
        if self.seconds_left <= 0:
            raise LeaseEnded("the lease ran out", hint="Give a longer --lease.")

    @abstractmethod
    def costs(self, seconds: float, request_bytes: int) -> tuple[Decimal, Decimal]:
        """What is spent so far, and what a run of this length and size would add."""

    @abstractmethod
    def ask(
        self, requests: Sequence[Sendable], at_once: int = 1, within_s: float = math.inf
    ) -> list[Exchange]:
        """Outside the scored pass. Those that have no reply in time count as not sent."""

    @contextmanager
    def metering(self) -> Iterator[list[tuple[int, int]]]:
        """Afterwards the list has times on the clock of `sent_ns`, each with a count of mJ."""
        yield []

    @abstractmethod
    def window(self, at_once: int) -> int:
        """The most items that may be on their way. A lost target takes them along."""

    @abstractmethod
    def open_stream(self, scored: ScoredPass) -> None:
        """Nothing is sent yet."""

    @abstractmethod
    def stream(self, requests: Sequence[Sendable], limit: int, take: Take) -> BaseException | None:
        """What ended it early, to be raised once that is on record."""

    @abstractmethod
    def close_stream(self, writer: ResultWriter) -> Stream: ...

    @abstractmethod
    def disconnect(self) -> None: ...
