"""From tokens to the estimated cost of 1,000 items."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from math import ceil, nan
from typing import Literal

from sealrun.manifests.evidence.results import ItemResult, OwnCount, may_be_billed
from sealrun.manifests.evidence.scores import Caps, CostEstimate, GpuTime, Usage
from sealrun.manifests.inputs.prices import Price, Rates, written_tokens
from sealrun.orchestrator.token_counts import fewest_tokens

_MOST_TOKENS = 2**24

TokenSource = Literal[
    "reported", "under_reported", "not_served", "missing", "implausible", "estimated"
]
_KNOWN = ("reported", "under_reported", "estimated")


@dataclass(frozen=True)
class Tokens:
    """What an item is priced at."""

    source: TokenSource
    input: int = 0
    output: int = 0
    # What the system said of the two, where that is part of the price.
    reported: tuple[int, int] = (0, 0)
    # The controller's own count of a reported input.
    counted: int | None = None


def _at_least(tokens: int, own: OwnCount) -> int:
    """A count that cannot be right is replaced by a likely one, so that it gains nothing."""
    return tokens if tokens >= own.least else max(own)


def _floored(tokens: Tokens, result: ItemResult) -> Tokens:
    if result.own_counts is None or tokens.source == "not_served":
        return tokens
    read, written = map(_at_least, (tokens.input, tokens.output), result.own_counts)
    was_raised = tokens.source == "reported" and (read, written) != tokens.reported
    source = "under_reported" if was_raised else tokens.source
    return replace(tokens, source=source, input=read, output=written)


def _as_reported(result: ItemResult) -> Tokens:
    has_floor = result.own_counts is not None
    if result.usage is None and result.status_code == 200 and result.counted_tokens:
        return Tokens("estimated", result.counted_tokens, result.counted_output_tokens or 0)
    if result.usage is None:
        billed = may_be_billed(result.status_code, result.ending)
        return Tokens("missing" if billed else "not_served")
    read = result.usage["input_tokens"]
    written = written_tokens(result.usage) if has_floor else result.usage["output_tokens"]
    is_too_few = read < fewest_tokens(result.request_bytes) and not has_floor
    if is_too_few or max(read, written) > _MOST_TOKENS:
        return Tokens("implausible")
    return Tokens("reported", read, written, (read, written), result.counted_tokens)


def tokens_of(results: Sequence[ItemResult], long_positions: Collection[int]) -> list[Tokens]:
    """A reply without a count is given one, at the common items' tokens per byte.

    Where too few have one to go by, the rest are priced by our own count.
    """
    tokens = [_floored(_as_reported(result), result) for result in results]
    common = [
        pair for pair in zip(results, tokens, strict=True) if pair[0].position not in long_positions
    ]
    known = [(result.request_bytes, one) for result, one in common if one.source in _KNOWN]
    is_enough = len(known) > sum(one.source in ("missing", "implausible") for _, one in common)
    per_byte = sum(one.input for _, one in known) / max(1, sum(size for size, _ in known))
    output = ceil(sum(one.output for _, one in known) / max(1, len(known)))

    def filled_in(result: ItemResult, one: Tokens) -> Tokens:
        if one.source not in ("missing", "implausible"):
            return one
        if result.own_counts and not is_enough:
            return Tokens("estimated", max(result.own_counts[0]), max(result.own_counts[1]))
        return _floored(Tokens(one.source, ceil(per_byte * result.request_bytes), output), result)

    return list(map(filled_in, results, tokens))


def priced_tokens(
    results: Sequence[ItemResult], long_positions: Collection[int]
) -> list[tuple[TokenSource, int, int]]:
    return [(one.source, one.input, one.output) for one in tokens_of(results, long_positions)]


def usage_of(tokens: Sequence[Tokens], samples: int | None = None) -> Usage:
    sources = Counter(str(one.source) for one in tokens)
    read, written = (sum(one.reported[side] for one in tokens) for side in (0, 1))
    return Usage(
        items=len(tokens),
        input_tokens=read,
        output_tokens=written,
        not_served=sources["not_served"],
        missing=sources["missing"],
        implausible=sources["implausible"],
        imputed_input_tokens=sum(one.input for one in tokens) - read,
        imputed_output_tokens=sum(one.output for one in tokens) - written,
        usable=sum(sources[name] for name in _KNOWN) > sources["missing"] + sources["implausible"],
        estimated=sources["estimated"],
        under_reported=sources["under_reported"],
        counted_input_tokens=sum(one.counted or one.reported[0] for one in tokens)
        if any(one.counted for one in tokens)
        else None,
        samples=samples,
    )


def usd_per_1000(usage: Usage, rates: Rates | None) -> Decimal | None:
    if rates is None or not usage.usable:
        return None
    millionths = (usage.input_tokens + usage.imputed_input_tokens) * rates.input
    millionths += (usage.output_tokens + usage.imputed_output_tokens) * rates.output
    return Decimal(f"{millionths / 1000 / (usage.samples or usage.items):.16g}").normalize()


def rates_applied(price: Price, gpu_time: GpuTime | None) -> Rates | None:
    return gpu_time.rates if gpu_time and gpu_time.applies else price.rates


def usd_per_item(
    results: Sequence[ItemResult], long_positions: Collection[int], price: Price
) -> list[float]:
    """0 for a very long item, and all NaN if the run has no cost."""
    tokens = tokens_of(results, long_positions)
    pairs = [(t, r.position not in long_positions) for t, r in zip(tokens, results, strict=True)]
    if not (rates := price.rates) or not usage_of([t for t, counts in pairs if counts]).usable:
        return [nan] * len(results)
    return [float(t.input * rates.input + t.output * rates.output) / 1e6 * n for t, n in pairs]


def estimate_cost(
    results: Sequence[ItemResult],
    long_positions: Collection[int],
    price: Price,
    caps: Caps | None,
    gpu_time: GpuTime | None = None,
    samples: int | None = None,
) -> CostEstimate:
    tokens = tokens_of(results, long_positions)
    common = [
        (result, counted)
        for result, counted in zip(results, tokens, strict=True)
        if result.position not in long_positions
    ]
    usage, whole = usage_of([counted for _, counted in common], samples), usage_of(tokens, samples)
    usd = usd_per_1000(usage, rates := rates_applied(price, gpu_time))
    if gpu_time and gpu_time.applies:
        price = price.replace(warning=None)  # The row is priced, whatever the table lacks.
    return CostEstimate(
        price=price,
        common=usage,
        all_items=whole,
        usd_per_1000=usd,
        usd_per_1000_all_items=None if usd is None else usd_per_1000(whole, rates),
        times_cap=None if usd is None or caps is None else float(usd) / caps.usd_per_1000,
        gpu_time=gpu_time,
        flags=_flags(
            usage, [(r.request_bytes, t.input) for r, t in common if t.source == "reported"]
        ),
    )


def _flags(usage: Usage, sizes_and_counts: Sequence[tuple[int, int]]) -> list[str]:
    noun = "requests" if usage.samples else "items"
    common = noun if usage.samples else "common items"
    flags = [
        f"Token usage is {word} for {count:,} of {usage.items:,} {common}."
        for word, count in (("missing", usage.missing), ("implausible", usage.implausible))
        if count
    ]
    if not usage.usable:
        flags.append(f"Too few {common} have a credible token count to estimate a cost.")
    elif flags:
        flags.append(f"Those {noun} are priced at the other {noun}' tokens per byte.")
    if usage.estimated:
        flags.append(
            f"For {usage.estimated:,} of {usage.items:,} {common} the system reported no "
            "usage. Their tokens are an estimate: our own count of what was sent and received."
        )
    if usage.under_reported:
        flags.append(
            f"For {usage.under_reported:,} of {usage.items:,} {common} the system reported "
            "fewer tokens than were sent or received. They are priced by our own count."
        )
    sizes = [size for size, _ in sizes_and_counts]
    if len({count for _, count in sizes_and_counts}) == 1 and max(sizes) > 1.25 * min(sizes):
        flags.append("The same input count is reported whatever the size of the request.")
    return flags
