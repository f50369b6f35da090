"""The steady part of a closed loop, without its ramp up and its drain."""

import math
from bisect import bisect_left
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, NamedTuple

from sealrun.manifests.evidence.throughput import TokenBasis

# One round of requests fills the server, and the last drains it.
UNSTEADY_ROUNDS = 2
# The node's clock, and its cards' energy counters in millijoules.
EnergyReading = tuple[int, int]


class Reply(NamedTuple):
    sent_ns: int
    ended_ns: int
    outcome: Literal["answered", "refused", "failed"]
    request_bytes: int
    # Input and output, by everyone who counted them. There is always an estimate.
    tokens: Mapping[TokenBasis, tuple[int, int]]

    @property
    def latency_ns(self) -> int:
        return max(1, self.ended_ns - self.sent_ns)

    @property
    def length(self) -> int:
        return self.tokens["estimated"][1]


@dataclass(frozen=True)
class Burst:
    """One list of requests, asked with `at_once` in flight."""

    at_once: int
    asked: int
    # Of those that were sent, in that order.
    replies: Sequence[Reply]
    energy: Sequence[EnergyReading] = ()

    @cached_property
    def answered(self) -> list[Reply]:
        return [reply for reply in self.replies if reply.outcome == "answered"]

    @property
    def is_failing(self) -> bool:
        """A system that fails some items at any load still has a throughput."""
        return len(self.replies) < self.asked or 3 * len(self.answered) < self.asked

    @cached_property
    def window(self) -> tuple[int, int]:
        """From when a whole round has ended until the last round begins."""
        answered = self.answered
        first, last = 2 * self.at_once - 1, len(answered) - self.at_once
        return (answered[first].sent_ns, answered[last].sent_ns) if first < last else (0, 0)

    @cached_property
    def credited(self) -> list[tuple[Reply, float]]:
        """Each answer counts by the share of its time that lies in the window.

        A server ends its requests in batches, so a count of endings is off by up to a batch.
        """
        start, end = self.window
        inside = ((r, min(end, r.ended_ns) - max(start, r.sent_ns)) for r in self.answered)
        return [(reply, span / reply.latency_ns) for reply, span in inside if span > 0]

    @property
    def joules(self) -> float | None:
        """In the window. A counter that stands still or starts again says nothing."""
        times, counts = [at for at, _ in self.energy], [count for _, count in self.energy]
        start, end = self.window
        if not (times and times[0] < start < end <= times[-1] and counts == sorted(counts)):
            return None

        def counter(at: int) -> float:
            n = bisect_left(times, at)
            share = (at - times[n - 1]) / (times[n] - times[n - 1])
            return counts[n - 1] + share * (counts[n] - counts[n - 1])

        return (counter(end) - counter(start)) / 1000 or None


@dataclass
class Level:
    """All that was asked at one load."""

    at_once: int
    bursts: list[Burst] = field(default_factory=list)

    @property
    def is_sound(self) -> bool:
        return not self.bursts[0].is_failing and bool(self.bursts[0].credited)

    @property
    def measured(self) -> list[Burst]:
        """A crash in a later burst takes nothing from what the first ones showed."""
        return [burst for burst in self.bursts if not burst.is_failing] or self.bursts

    @property
    def credited(self) -> Iterator[tuple[Reply, float]]:
        return (pair for burst in self.measured for pair in burst.credited)

    @property
    def seconds(self) -> float:
        return sum(end - start for start, end in (burst.window for burst in self.measured)) / 1e9

    @property
    def in_flight(self) -> float:
        """On average. It is below `at_once` by the time that we took between requests."""
        busy_ns = sum(
            max(0, min(burst.window[1], reply.ended_ns) - max(burst.window[0], reply.sent_ns))
            for burst in self.measured
            for reply in burst.replies
        )
        return busy_ns / 1e9 / self.seconds if self.seconds else 0

    def total(self, of: Callable[[Reply], float] = lambda _: 1) -> float:
        return math.fsum(share * of(reply) for reply, share in self.credited)

    def per_second(self, of: Callable[[Reply], float] = lambda _: 1) -> float:
        return self.total(of) / self.seconds if self.seconds else 0
