"""Messages about a pass over a list of requests, and the node's conditions around it."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple, TypedDict

from sealrun.runners.agent.common import Json
from sealrun.runners.agent.wire.node import Gpu


@dataclass(frozen=True)
class CpuSeconds:
    """Since boot, summed over the node's cores."""

    all: float
    busy: float
    steal: float
    ours: float


@dataclass(frozen=True)
class ConditionsReading:
    cpu: CpuSeconds
    load: float
    throttled: dict[str, float]
    gpus: list[Gpu] = field(default_factory=list)
    # The cards at each moment since the last reading when something new was on them.
    gpus_meanwhile: list[list[Gpu]] = field(default_factory=list)


class ParserSettings(TypedDict):
    module: str
    name: str
    settings: Json


class StopSettings(TypedDict):
    parser: ParserSettings
    # A synthetic request that the system has answered, its shape, and whether it did so validly.
    control: str
    control_shape: Json
    control_was_valid: bool
    # The server's time for each item, under load and with a margin.
    item_s: float
    # Whether the row is known to fail some items. Then only a failed control ends the pass.
    goes_on: bool
    # Of the first requests: how many are no neighbours in the pool, and how many are asked alone.
    scattered: int
    alone: int


class Batch(TypedDict):
    """Requests from number `first` on. Their bodies follow in the frame's blob."""

    first: int
    shapes: list[Json]
    sizes: list[int]


# For the first pieces of a streamed body: the bytes that were there, and the time since the start.
Arrivals = tuple[tuple[int, int], ...]


class ReplyHead(NamedTuple):
    status: int | None
    size: int
    span_ns: int | None
    error: str | None
    held_ns: int = 0
    arrivals: Arrivals = ()
    sent_ns: int = 0
    tries: int = 1
    unpacked_size: int = 0
    # The request's, where replies may overtake each other.
    number: int | None = None


@dataclass(frozen=True)
class Replies:
    results: list[ReplyHead]
    # Why the pass stopped, if these are its last.
    stopped: str | None


@dataclass(frozen=True)
class PassAccount:
    received: int
    started: int
    stopped_by: str | None
    sha256: str
    span_ns: int
    waits: int
    pause_p50_ns: int | None
    pause_p99_ns: int | None
    counts: dict[str, int] = field(default_factory=dict)
    # Of those that were started. None where at most the last one has no result.
    finished: int | None = None
    most_at_once: int = 1
    # The rest is read only for a pass that was watched.
    floor_ns: int | None = None
    before: ConditionsReading | None = None
    after: ConditionsReading | None = None
    alive: bool = False
    asked_for_unread: bool = False
    peak_bytes: int | None = None
