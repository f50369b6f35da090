"""A target is what gets asked: a sandbox on a node, or a hosted API."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from decimal import Decimal
from typing import Any, NamedTuple

from sealrun.manifests.evidence.receipt import Check, Stream
from sealrun.manifests.evidence.steps import Nothing, Step
from sealrun.orchestrator.contracts.protocol import Call
from sealrun.runners.agent.timing.client import Exchange
from sealrun.runners.client.passes import Take
from sealrun.runners.client.requests import Sendable, Synthetic
from sealrun.runners.client.result_writer import ResultWriter


class Work(NamedTuple):
    """What is done in one stage. That of a gate returns its checks."""

    run: Callable[[], Iterable[Check] | None]
    # Gives the data with which the stage is entered in the journal.
    prepare: Callable[[], object] = Nothing


class Target(ABC):
    # A Clearance holds for this one alone.
    id: str
    # The most items that may be on their way at once. A lost target takes them along.
    window: int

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

    @abstractmethod
    def costs(self, seconds: float, request_bytes: int) -> tuple[Decimal, Decimal]:
        """What is spent so far, and what a run of this length and size would add."""

    @abstractmethod
    def ask(self, requests: Sequence[Sendable]) -> list[Exchange]:
        """Outside the scored pass."""

    @abstractmethod
    def open_stream(self, timeout_s: float, control: Synthetic | None) -> None:
        """Nothing is sent yet. While it answers the `control`, no failures end the pass."""

    @abstractmethod
    def stream(self, requests: Sequence[Sendable], limit: int, take: Take) -> BaseException | None:
        """What ended it early, to be raised once that is on record."""

    @abstractmethod
    def close_stream(self, writer: ResultWriter) -> Stream: ...

    @abstractmethod
    def disconnect(self) -> None: ...
