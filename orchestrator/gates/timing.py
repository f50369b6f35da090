"""The time gate: will the whole run fit in the lease and the budget?"""

import statistics
from collections.abc import Callable
from dataclasses import dataclass, field
from decimal import Decimal

from sealrun.manifests.evidence.receipt import Check
from sealrun.manifests.inputs.pools import PoolRecord, SizeBucket
from sealrun.manifests.inputs.row import Row
from sealrun.orchestrator.contracts.protocol import AnyProtocol, Ask, Sample, sample
from sealrun.orchestrator.gates.checks import Rules, check, rule

REPEATED_ITEMS = 50
LONGER_LEASE = "Raise `lease` under [limits] in the row (or give --lease), or use a faster node."
_BETWEEN_REQUESTS_S = 0.001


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

    def seconds(self, items: int | None = None) -> float:
        whole = sum(bucket.count * (took + _BETWEEN_REQUESTS_S) for bucket, took in self.timed)
        return whole * (self.items_left if items is None else items) / self.pool_items

    def with_repeats(self) -> float:
        return self.seconds(self.items_left + min(REPEATED_ITEMS, self.pool_items))

    @property
    def request_bytes(self) -> int:
        """Of all the items that are left, roughly."""
        whole = sum(bucket.count * bucket.up_to * 3 // 4 for bucket, _ in self.timed)
        return whole * self.items_left // self.pool_items

    @property
    def median(self) -> float:
        return statistics.median(took for bucket, took in self.timed for _ in range(bucket.count))


def project(
    ask: Ask,
    protocol: AnyProtocol,
    pool: PoolRecord,
    items_left: int,
    seconds_left: Callable[[], float],
) -> Projection:
    ask(protocol.gates.warm_up())
    projection = Projection(items_left, pool.items)
    waived = protocol.row.waivers.of_checks
    for bucket in sorted(pool.sizes, key=lambda bucket: (-bucket.count, bucket.up_to)):
        if "survives-long-input" in waived and projection.timed:
            usual, took = projection.timed[0]
            if bucket.up_to > usual.up_to:  # It might take the system down.
                by_size = min(
                    took * bucket.up_to / usual.up_to, protocol.row.limits.request_timeout
                )
                projection.timed.append((bucket, max(took, by_size)))
                continue
        count = 4 if bucket.count * 20 >= pool.items else 1
        size = min(pool.longest, bucket.up_to * 3 // 4)
        samples = sample(ask, protocol.gates.timed_requests(bucket, size, count))
        # With a waiver, the system is known to fail some.
        projection.unanswered += [
            one
            for one in (() if waived else samples)
            if one.exchange.status != 200 and not one.parsed(protocol.parser).is_served
        ]
        projection.timed.append((bucket, protocol.gates.item_seconds(samples)))
        projection.silent_s = max(projection.silent_s, protocol.gates.silent_seconds(samples))
        if projection.unanswered or projection.seconds() > seconds_left():
            break  # More timing would cost money and change nothing.
    return projection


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
    checks = [
        check(
            "answers-timed-requests",
            [f"{len(unanswered)} got neither an answer nor a refusal"] if unanswered else [],
            f"{len(projection.timed)} sizes were timed"
            + ("; failures are waived" if row.waivers.of_checks else ""),
            "Read the system's log. If that is a refusal, declare it under [[refusals]].",
            **({"exchange": unanswered[0].shown()} if unanswered else {}),
        ),
        check(
            "fits-lease",
            [time] if needed > seconds_left else [],
            time,
            LONGER_LEASE,
            projected_seconds=projection.seconds(),
            silent_seconds=projection.silent_s,
            sizes=[dict(bucket) | {"seconds": took} for bucket, took in projection.timed],
        ),
        check("fits-budget", [money] if price > usd_left else [], money, "Raise the budget."),
    ]
    if limit := row.limits.median_latency:
        latency = f"the projected median is {projection.median:.3f} s; the limit is {limit:g} s"
        hint = "Use a faster node, or raise `median_latency` under [limits]."
        problems = [latency] if projection.median > limit else []
        checks.append(check("latency-limit", problems, latency, hint))
    return checks
