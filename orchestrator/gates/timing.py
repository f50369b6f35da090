"""The time gate: will the whole run fit in the lease and the budget?"""

import math
import statistics
from collections.abc import Container
from dataclasses import dataclass, field
from decimal import Decimal
from functools import partial
from typing import Any

from sealrun.manifests.evidence.receipt import Check
from sealrun.manifests.fields import LONGEST_DURATION_S
from sealrun.manifests.inputs.pools import PoolRecord, SizeBucket
from sealrun.manifests.inputs.row import Row
from sealrun.orchestrator.contracts.protocol import AnyProtocol, Sample, sample
from sealrun.orchestrator.contracts.target import Target
from sealrun.orchestrator.gates.checks import Fix, Rules, as_refusal, check, rule, toml
from sealrun.runners.agent.parsing import BROKE_OFF
from sealrun.runners.client.requests import Synthetic

# Of a run's items and of its time, for the determinism check.
REPEATED_SHARE = 0.1
_REPEATED_ITEMS = 50
LONGER_LEASE = "Raise `lease` under [limits] in the row (or give --lease), or use a faster node."
_BETWEEN_REQUESTS_S = 0.001
_FAR_LONGER = 4
# The first may still meet the rest of the load.
_TRIES_ALONE = 2


def most_repeated(items: int, at_once: int) -> int:
    return max(1, min(max(_REPEATED_ITEMS, at_once), int(items * REPEATED_SHARE)))


def throughput_seconds(request_s: float) -> float:
    """For a throughput pass, from one request's time. An engine that batches takes about this."""
    return 10 + 60 * request_s


def rules(row: Row) -> Rules:
    margin, limit = row.limits.time_margin, row.limits.median_latency
    rules = {
        "answers-timed-requests": rule("each timed synthetic request is answered or refused"),
        "fits-lease": rule(
            f"the projected run, times {margin}, and the shred fit in what is left of the lease",
            margin=margin,
        ),
        "fits-budget": rule("that time, and the release, fit in what is left of the budget"),
    }
    if limit:
        rules["latency-limit"] = rule(f"the projected median is at most {limit} s", seconds=limit)
    return rules


@dataclass
class Projection:
    """For each size that was timed, how many items have it and what one takes."""

    items_left: int
    pool_items: int
    timed: list[tuple[SizeBucket, float]] = field(default_factory=list)
    unanswered: list[Sample] = field(default_factory=list)
    # The longest for which it may reason before it sends anything.
    silent_s: float = 0
    # How many it served at once, and how many times as fast that was as one after another.
    at_once: int = 1
    speedup: float = 1
    # What the very long inputs take more than others. Reading them gains nothing from batching.
    reading_s: float = 0
    # The least time between two requests, at an API that is paced.
    pace_s: float = 0
    # So many of the first items are asked one at a time.
    alone: int = 0

    @property
    def _serial_s(self) -> float:
        return sum(bucket.count * took for bucket, took in self.timed)

    @property
    def item_s(self) -> float:
        """What each item adds to the run."""
        whole = (self._serial_s - self.reading_s) / self.speedup + self.reading_s
        whole += _BETWEEN_REQUESTS_S * sum(bucket.count for bucket, _ in self.timed)
        return max(whole / self.pool_items, self.pace_s)

    def seconds(self, items: int | None = None) -> float:
        seconds = self.item_s * (self.items_left if items is None else items)
        if self.at_once == 1:
            return seconds
        # The last items leave most places empty.
        return seconds + self.alone * self._serial_s / self.pool_items + self.timed[0][1]

    def with_repeats(self) -> float:
        return self.seconds(self.items_left + most_repeated(self.pool_items, self.at_once))

    @property
    def request_bytes(self) -> int:
        """Of all the items that are left, roughly."""
        whole = sum(bucket.count * bucket.up_to * 3 // 4 for bucket, _ in self.timed)
        return whole * self.items_left // self.pool_items

    @property
    def median(self) -> float:
        return statistics.median(took for bucket, took in self.timed for _ in range(bucket.count))


def project(target: Target, protocol: AnyProtocol, pool: PoolRecord, items_left: int) -> Projection:
    target.ask(protocol.gates.warm_up())
    projection, usual_s = Projection(items_left, pool.requests), 0.0
    # A driver may have far more left to ask than its trial suggests.
    most = pool.requests if pool.driven else items_left
    at_once = min(pool.concurrency, protocol.row.limits.concurrency or pool.concurrency, most)
    waived = protocol.row.waivers.of_checks
    if (api := protocol.row.api) and api.requests_per_minute:
        # A burst of short requests would take long, and show nothing but that pace.
        projection.pace_s = 60 / api.requests_per_minute
        projection.at_once = projection.speedup = max(1, at_once)
    for bucket in sorted(pool.sizes, key=lambda bucket: (-bucket.count, bucket.up_to)):
        if "survives-long-input" in waived and projection.timed:
            usual, took = projection.timed[0]
            if bucket.up_to > usual.up_to:  # It might take the system down.
                by_size = min(
                    took * bucket.up_to / usual.up_to, protocol.row.limits.request_timeout
                )
                projection.timed.append((bucket, max(took, by_size)))
                continue
        count = 4 if bucket.count * 20 >= pool.requests else 1
        size = min(pool.longest, bucket.up_to * 3 // 4)
        samples = sample(target.ask, protocol.gates.timed_requests(bucket, size, count))
        # With a waiver, the system is known to fail some.
        projection.unanswered += [] if waived else _unserved(samples, protocol)
        took, sample_s = protocol.gates.item_seconds(samples), _mean_seconds(samples)
        if at_once > projection.at_once and not (projection.timed or projection.unanswered):
            # Those that were sent already would be in its cache.
            fresh = protocol.gates.timed_requests(bucket, size, count + at_once)[count:]
            _try_load(projection, target, protocol, fresh, usual_s := sample_s)
        elif usual_s and bucket.up_to > _FAR_LONGER * projection.timed[0][0].up_to:
            projection.reading_s += bucket.count * min(took, max(0, sample_s - usual_s))
        projection.timed.append((bucket, took))
        projection.silent_s = max(projection.silent_s, protocol.gates.silent_seconds(samples))
        if projection.unanswered or projection.seconds() > target.seconds_left:
            break  # More timing would cost money and change nothing.
    # Requests that share a system each take that much longer.
    projection.silent_s *= max(1, projection.at_once / projection.speedup)
    return projection


def _unserved(
    samples: list[Sample], protocol: AnyProtocol, errors: Container[str | None] = ()
) -> list[Sample]:
    """`errors` are those with which even a 200 is among them."""
    return [
        one
        for one in samples
        if not (parsed := one.parsed(protocol.parser)).is_served
        and (one.exchange.status != 200 or parsed.error in errors)
    ]


def _mean_seconds(samples: list[Sample]) -> float:
    return statistics.fmean((one.exchange.latency_ns or 0) / 1e9 for one in samples)


def _try_load(
    projection: Projection,
    target: Target,
    protocol: AnyProtocol,
    requests: list[Synthetic],
    alone_s: float,
) -> None:
    """Sends them all at once, and then fewer, until the system fails none for the load."""
    while len(requests) > 1:
        samples = sample(partial(target.ask, at_once=len(requests)), requests)
        failed = _unserved(samples, protocol, BROKE_OFF)
        alone = sample(target.ask, [failed[0].request] * _TRIES_ALONE) if failed else []
        if _unserved(alone[-1:], protocol, BROKE_OFF):
            if not protocol.row.waivers.of_checks:
                projection.at_once, projection.unanswered = len(requests), failed
                return
        elif failed:
            served = len(requests) - len(failed)
            requests = requests[: min(served or len(requests) // 2, len(requests) * 3 // 4)]
            continue
        timed = [one.exchange for one in samples if one.exchange.sent_ns]
        span_ns = max(e.ended_ns for e in timed) - min(e.sent_ns for e in timed)
        projection.at_once = len(requests)
        projection.speedup = min(
            len(requests), max(0.1, len(timed) * alone_s * 1e9 / max(1, span_ns))
        )
        return


def time_checks(
    projection: Projection,
    row: Row,
    *,
    seconds: tuple[float, float],
    usd: tuple[Decimal, Decimal],
) -> list[Check]:
    """`seconds` and `usd` each say what is needed, and what is left."""
    (needed, seconds_left), (price, usd_left) = seconds, usd
    unanswered = projection.unanswered
    time = f"needs about {needed:,.1f} s with its margin; {max(0, seconds_left):,.0f} s are left"
    money = f"needs at most USD {price:.2f} with the teardown; USD {usd_left:.2f} are left"
    problem = f"{len(unanswered)} got neither an answer nor a refusal"
    hint = "Read the system's log. If that is a refusal, declare it under [[refusals]]."
    load: dict[str, Any] = {}
    lines = ""
    for first in unanswered[:1]:
        lines = as_refusal(first.exchange.status, first.request.body, first.exchange.body)
    if projection.at_once > 1:
        load = {"at_once": projection.at_once, "speedup": projection.speedup}
        problem += f", after {projection.at_once} were sent at once"
        hint += " If the load broke it, set a lower `concurrency` under [limits]."
        lines = toml("[limits]", concurrency=1)
        time = f"at {projection.at_once} at once it {time}"
    checks = [
        check(
            "answers-timed-requests",
            [problem] if unanswered else [],
            f"{len(projection.timed)} sizes were timed"
            + ("; failures are waived" if row.waivers.of_checks else ""),
            Fix(hint, lines),
            **({"exchange": unanswered[0].shown()} if unanswered else {}),
        ),
        check(
            "fits-lease",
            [time] if needed > seconds_left else [],
            time,
            Fix(LONGER_LEASE, _lease_for(projection, needed, row.limits.lease - seconds_left)),
            projected_seconds=projection.seconds(),
            silent_seconds=projection.silent_s,
            sizes=[dict(bucket) | {"seconds": took} for bucket, took in projection.timed],
            **load,
        ),
        check("fits-budget", [money] if price > usd_left else [], money, "Raise the budget."),
    ]
    if limit := row.limits.median_latency:
        latency = f"the projected median is {projection.median:.3f} s; the limit is {limit:g} s"
        latency = f"for one item at a time, {latency}" if projection.at_once > 1 else latency
        hint = "Use a faster node, or raise `median_latency` under [limits]."
        problems = [latency] if projection.median > limit else []
        fix = Fix(hint, toml("[limits]", median_latency=f"{math.ceil(projection.median * 1500)}ms"))
        checks.append(check("latency-limit", problems, latency, fix))
    return checks


def _lease_for(projection: Projection, needed: float, used: float) -> str:
    """With room to spare. The timing stops at the first size that does not fit."""
    share = sum(bucket.count for bucket, _ in projection.timed) / max(1, projection.pool_items)
    minutes = math.ceil(1.25 * (max(0, used) + needed / (min(1, share) or 1)) / 60)
    return toml("[limits]", lease=f"{minutes}m") if minutes * 60 <= LONGEST_DURATION_S else ""
