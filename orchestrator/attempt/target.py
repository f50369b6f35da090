"""A target is what gets asked. It has gates of its own, beside those that every target passes."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import ClassVar

from sealrun.manifests.evidence.attempts import AttemptFolder
from sealrun.manifests.evidence.journal import Journal
from sealrun.manifests.evidence.receipt import Check, GateName, Stream
from sealrun.manifests.evidence.steps import Data, Step
from sealrun.manifests.progress import Listener, StageStarted
from sealrun.manifests.workspace import Workspace
from sealrun.orchestrator.contracts.protocol import Protocol
from sealrun.orchestrator.gates.clearance import Passed, judge
from sealrun.orchestrator.plan.plan import Plan
from sealrun.runners.agent.timing.client import Exchange
from sealrun.runners.client.passes import Take
from sealrun.runners.client.requests import Sendable, Synthetic
from sealrun.runners.client.result_writer import ResultWriter


@dataclass(frozen=True)
class Attempt:
    """What every stage works with."""

    workspace: Workspace
    plan: Plan
    protocol: Protocol
    folder: AttemptFolder
    journal: Journal
    on_progress: Listener
    # It travels with the requests, and is searched for in the shred.
    canary: str

    def enter(self, stage: Step[Data], data: Data) -> None:
        self.journal.record(stage, data)
        self.on_progress(StageStarted(stage.name))


class Target(ABC):
    # All that must pass before the first item, in order.
    gates: ClassVar[tuple[GateName, ...]]
    # Whether the first items are asked again, to compare.
    repeats_items: ClassVar[bool] = True

    def __init__(self, attempt: Attempt, target_id: str) -> None:
        self.attempt, self.id = attempt, target_id

    def judge(self, gate: GateName, checks: Iterable[Check]) -> Passed:
        return judge(self.attempt.journal, self.id, gate, checks)

    @abstractmethod
    def start(self) -> list[Passed]:
        """Go through the stages and gates that come before the smoke gate."""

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
    def call(self, port: int, method: str, route: str, body: bytes) -> Exchange:
        """One untimed request."""

    @abstractmethod
    def hold_checks(self) -> list[Check]:
        """What must still hold just before the first item."""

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
