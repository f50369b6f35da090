"""What became of each item of a run, by the word of the tap and of the witness."""

import json
import random
from collections import Counter
from contextlib import suppress

BROKEN = (
    "items asked again after their answer",
    "results of items that were never asked",
    "replies filed under another item",
    "replies with more in flight than the pool allows",
    "failures that were not the system's own",
)


def concurrency_of(seed):
    """Drawn apart, so that a seed's faults do not depend on it."""
    return random.Random(f"concurrency {seed}").choice((1, 1, 2, 5, 16, 64, 256))


def _witness(line):
    with suppress(TypeError, ValueError, KeyError):
        return json.loads(line["reply"])["witness"]


def findings(attempts, sent, concurrency, own_failures, *, most_lost=0, retries=False):
    """`sent` has the positions that left the controller in each attempt's scored pass.

    `most_lost` is what the system's crash or hang may cost, beside the items that it always fails.
    With `retries`, a reply may be to an item's second sending.
    """
    found, answered, failed = Counter(dict.fromkeys(BROKEN, 0)), set(), 0
    for attempt, positions in zip(attempts, sent, strict=True):
        found[BROKEN[0]] += len(answered & positions)
        for line in attempt.raw:
            position, seen = line["position"], _witness(line)
            found[BROKEN[1]] += position not in positions
            if seen:
                is_second = line["ok"] and seen["times"] > 1 and not retries
                found[BROKEN[0]] += position in answered or is_second
                found[BROKEN[2]] += seen["item"] != position
                found[BROKEN[3]] += seen["in_flight"] > concurrency
                found["replies beside others in flight"] += seen["in_flight"] > 1
                answered |= {position} if line["ok"] else set()
        failed += attempt.receipt["items"]["failed"]
    results = {line["position"] for attempt in attempts for line in attempt.raw}
    found[BROKEN[4]] = max(0, failed - len(own_failures & results) - most_lost)
    if attempts and (receipt := attempts[-1].receipt)["status"] == "complete":
        found[BROKEN[1]] += receipt["items"]["total"] - len(results)
    return found
