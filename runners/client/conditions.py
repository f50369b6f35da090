"""From what the agent read around the scored pass to its conditions, and the warnings they earn."""

import operator
from collections.abc import Sequence
from dataclasses import astuple

import numpy as np

from sealrun.manifests.evidence.node import Conditions
from sealrun.manifests.evidence.results import ItemResult
from sealrun.runners.agent.wire.node import GPU_SLACK_MIB, Gpu
from sealrun.runners.agent.wire.passes import CpuSeconds, PassAccount

BUSY_SHARE = 0.25
STOLEN_SHARE = 0.02
THROTTLED_SHARE = 0.01
# The kernel counts in ticks of 10 ms, so less than this says nothing.
_LEAST_CPU_S = 2.0
# Linux delays an acknowledgement by 40 ms, and up to one timer tick more.
_STEP_NS = range(38_000_000, 47_000_000)
_STEP_SHARE = 0.05
_FEWEST_SPANS = 20


def conditions_of(
    account: PassAccount, results: Sequence[ItemResult], *, is_under_load: bool = False
) -> Conditions | None:
    before, after = account.before, account.after
    if not (before and after):
        return None
    cpu = CpuSeconds(*map(operator.sub, astuple(after.cpu), astuple(before.cpu)))
    # A system that has died took its own count along.
    counted = cpu.all >= _LEAST_CPU_S and account.alive
    throttled = {
        reason: after.throttled[reason] - seconds
        for reason, seconds in before.throttled.items()
        if reason in after.throttled
    }
    counts, later = account.counts, [*after.gpus_meanwhile, after.gpus]
    found = Conditions(
        timer_floor_ns=_text(account.floor_ns),
        connection=_policy(counts),
        early_replies_checked=account.asked_for_unread,
        early_replies=counts.get("early_replies", 0),
        unasked_replies=counts.get("unasked_replies", 0),
        pause_p50_ns=_text(account.pause_p50_ns),
        pause_p99_ns=_text(account.pause_p99_ns),
        waits_for_items=account.waits,
        load_before=before.load,
        load_after=after.load,
        others_cpu_share=max(0, cpu.busy - cpu.ours) / cpu.all if counted else None,
        steal_share=cpu.steal / cpu.all if cpu.all >= _LEAST_CPU_S else None,
        gpu_throttled_s=throttled or None,
        agent_peak_bytes=account.peak_bytes,
        warnings={},
        gpu_other_processes=_other_processes(before.gpus, [c for cards in later for c in cards]),
    )
    # A model that writes 25 tokens a second has whole latencies in steps of 40 ms too.
    waits = (result.first_token_s or result.latency_s for result in results)
    spans = [round(seconds * 1e9) for seconds in waits if seconds]
    if is_under_load:
        # Our own load puts latencies in steps, and a full GPU runs at its power cap by design.
        spans, throttled = [], throttled | {"sw_power_cap": 0}
    warnings = _warnings(found, account.span_ns / 1e9, spans, throttled)
    grown = max(_unlisted_growth(before.gpus, cards) for cards in later)
    if others := found.gpu_other_processes:
        warnings["gpu-shared"] = f"processes on the GPU not known to be the system's: {others}"
    elif grown > GPU_SLACK_MIB and not is_under_load:  # A larger batch takes more memory too.
        warnings["gpu-shared"] = (
            f"{grown:,} MiB of GPU memory were taken during the pass, and the driver does not say "
            "by whom"
        )
    return found.model_copy(update={"warnings": warnings})


def _other_processes(before: list[Gpu], after: list[Gpu]) -> int | None:
    """None if the driver does not list even the system's own."""
    earlier = [user for card in before for user in card.users or []]
    later = [user for card in after for user in card.users or []]
    if any(user.whose == "sandbox" for user in earlier):
        own = {user.pid for user in earlier + later if user.whose == "sandbox"}
    else:
        # The ids are another namespace's, so those that were there already may be the system's.
        own = {user.pid for user in earlier if user.whose == "unknown"}
        own |= {user.pid for user in later if user.whose == "sandbox"}
    others = len({user.pid for user in earlier + later} - own)
    return others or (0 if earlier and later else None)


def _unlisted_growth(before: list[Gpu], after: list[Gpu]) -> int:
    """In MiB. In a container, the driver may hide all processes, or just those of strangers."""
    if any(user.used_mib is None for card in before + after for user in card.users or []):
        return 0
    earlier = {card.uuid: card.used_mib for card in before}
    grown = sum(
        card.used_mib - was
        for card in after
        if card.used_mib is not None and (was := earlier.get(card.uuid)) is not None
    )
    return grown - (_listed_mib(after) - _listed_mib(before)) if after else 0


def _listed_mib(cards: list[Gpu]) -> int:
    return sum(user.used_mib or 0 for card in cards for user in card.users or [])


def _text(nanoseconds: int | None) -> str | None:
    return None if nanoseconds is None else str(nanoseconds)


def _policy(counts: dict[str, int]) -> str:
    connections, requests = counts.get("connections", 0), counts.get("requests", 0)
    policy = "one for each request" if connections >= requests > 1 else "kept alive"
    return f"{policy}; made outside the span; no Nagle, and no delayed acknowledgements"


def _warnings(
    found: Conditions, seconds: float, spans: Sequence[int], throttled: dict[str, float]
) -> dict[str, str]:
    others, stolen = found.others_cpu_share or 0, found.steal_share or 0
    slowed = [why for why, took in throttled.items() if took > seconds * THROTTLED_SHARE]
    stepped = share_on_the_step(spans)
    warnings = {
        "node-busy": others > BUSY_SHARE and f"other work took {others:.0%} of the node's CPU time",
        "cpu-stolen": stolen > STOLEN_SHARE and f"the hypervisor took {stolen:.0%} of the CPU time",
        "gpu-throttled": bool(slowed)
        and f"the GPU's clocks were held down ({', '.join(slowed)}) for "
        f"{max(throttled.values()):.1f} s of {seconds:.1f}",
        "delayed-ack": stepped >= _STEP_SHARE
        and f"{stepped:.0%} of the latencies sit on a step of 40 ms, as from delayed "
        "acknowledgements between the system's own services; TCP_NODELAY fixes that",
        "out-of-turn": bool(count := found.early_replies + found.unasked_replies)
        and f"the system replied unasked, or before it had read the request, {count:,} times",
    }
    return {name: text for name, text in warnings.items() if text}


def share_on_the_step(spans: Sequence[int]) -> float:
    """Of the latencies, those in a narrow band 40 ms above zero or above the fastest ones."""
    if len(spans) < _FEWEST_SPANS:
        return 0
    shares = [0.0]
    for base in (0, round(np.percentile(spans, 2))):
        on_it = sum(span - base in _STEP_NS for span in spans)
        beside = sum(20_000_000 <= span - base < 65_000_000 for span in spans) - on_it
        if beside * 5 < on_it:
            shares.append(on_it / len(spans))
    return max(shares)
