"""How long a measurement is likely to hold its node, and what that is likely to cost.

Each phase is taken from the row's earlier attempts on that node, else from other rows', else from
an assumption. Nothing depends on the result: the worst case is what is booked.
"""

import math
import statistics
from collections.abc import Iterable
from contextlib import suppress
from typing import Literal

from sealrun.manifests.errors import SealrunError
from sealrun.manifests.evidence.facts import Opened
from sealrun.manifests.evidence.journal import cost_of
from sealrun.manifests.evidence.receipt import Receipt
from sealrun.manifests.evidence.stages import Phase, seconds_by_phase
from sealrun.manifests.fields import StoredModel, Usd
from sealrun.manifests.inputs.pools import PoolRecord
from sealrun.manifests.inputs.row import Row
from sealrun.manifests.workspace import Workspace
from sealrun.orchestrator.gates.timing import most_repeated, throughput_seconds
from sealrun.orchestrator.plan.placement import Placement
from sealrun.orchestrator.prompting import protocol_named
from sealrun.orchestrator.tasks import task_of
from sealrun.runners.nodes.base import Node

_RECEIPTS_READ = 20
# Below this, a stage's time says nothing of the link.
_TELLING_BYTES = 10**8
_BOOT_S, _RELEASE_S, _OWN_NODE_S = 120, 30, 2
_DOWNLOAD_MBPS = 1000
_ENGINE_START_S, _LOADED_BYTES_PER_S = 60, 5e8
_GATE_REQUESTS = 40


class Part(StoredModel):
    seconds: float
    source: Literal["this row", "this node", "the offer", "assumed"]


class Estimate(StoredModel):
    minutes: float
    # None where nothing is rented.
    usd: Usd | None
    phases: dict[Phase, Part]


def estimate(
    workspace: Workspace,
    name: str,
    row: Row,
    pool: PoolRecord,
    node: Node,
    placement: Placement,
    weight_bytes: int,
) -> Estimate:
    on_node = [one for one in _recent(workspace, name) if one.rental.node == node.name]
    fresh = [one for one in on_node if not (one.staging and one.staging.files_already_there)]
    ours = [one for one in on_node if one.row == name and _weight_bytes(one) == weight_bytes]
    offer, items = placement.rental.offer, pool.requests
    items += 0 if pool.driven else most_repeated(items, pool.concurrency)
    item_s = protocol_named(task_of(pool.task).protocol).usual_seconds
    megabits, offered = weight_bytes * 8 / 1e6, offer and offer.download_mbps
    start_s = (
        _ENGINE_START_S if row.hardware.needs.gpus else 5
    ) + weight_bytes / _LOADED_BYTES_PER_S
    phases: dict[Phase, Part] = {
        "boot": _seen("this node", _times(fresh, "boot"))
        or _assumed(_BOOT_S if node.on_demand else _OWN_NODE_S),
        "files": _seen("this row", _times([one for one in ours if one in fresh], "files"))
        or _seen("this node", [weight_bytes / rate for rate in _download_rates(fresh)])
        or _seen("the offer", [megabits / offered] if offered else [])
        or _assumed(megabits / _DOWNLOAD_MBPS),
        "start": _seen("this row", _times(ours, "start")) or _assumed(start_s),
        "gates": _seen("this row", _times(ours, "gates")) or _assumed(_GATE_REQUESTS * item_s),
        "answers": _seen("this row", [items * s for s in _item_seconds(ours, pool)])
        or _assumed(items * item_s / _batching_gain(pool.concurrency, pool.items)),
        "teardown": _seen("this node", _times(on_node, "teardown"))
        or _assumed(_RELEASE_S if node.on_demand else _OWN_NODE_S),
    }
    if pool.throughput:
        passes = [one for one in ours if one.throughput and one.throughput.plateau]
        took = _seen("this row", _times(passes, "throughput"))
        phases["throughput"] = took or _assumed(throughput_seconds(item_s))
        phases["teardown"] = phases.pop("teardown")
    if placement.kept_by:
        del phases["boot"], phases["files"]
    seconds = billed_s = sum(part.seconds for part in phases.values())
    if node.billed_step_s:
        billed_s = math.ceil(seconds / node.billed_step_s) * node.billed_step_s
    usd = cost_of(offer.usd_per_hour, billed_s) if offer else None
    return Estimate(minutes=seconds / 60, usd=usd, phases=phases)


def _seen(
    source: Literal["this row", "this node", "the offer"], seconds: list[float]
) -> Part | None:
    return Part(seconds=statistics.median(seconds), source=source) if seconds else None


def _assumed(seconds: float) -> Part:
    return Part(seconds=seconds, source="assumed")


def _recent(workspace: Workspace, row: str) -> list[Receipt]:
    """Of attempts that passed their gates, since the others broke off somewhere."""
    opened = workspace.read_ledger().facts(Opened)
    own = [fact for fact in opened if fact.row == row]
    receipts = []
    for key in {fact.key for fact in (*opened[-_RECEIPTS_READ:], *own[-_RECEIPTS_READ:])}:
        with suppress(SealrunError, OSError):
            receipts.append(workspace.attempt(*key).receipt(workspace.public_key))
    return [one for one in receipts if one.status in ("passed", "complete") and not one.reaped]


def _weight_bytes(receipt: Receipt) -> int:
    return sum(weights.bytes for weights in receipt.pins.weights)


def _times(receipts: Iterable[Receipt], phase: Phase) -> list[float]:
    return [found[phase] for found in map(seconds_by_phase, receipts) if phase in found]


def _download_rates(receipts: Iterable[Receipt]) -> list[float]:
    return [
        size / seconds
        for one in receipts
        if (size := _weight_bytes(one)) >= _TELLING_BYTES
        and not (one.staging and one.staging.bytes_from_cache)
        for seconds in _times([one], "files")
    ]


def _batching_gain(concurrency: int, items: int) -> float:
    """An assumption, until the row has run with as many at once."""
    return math.sqrt(min(concurrency, items))


def _item_seconds(receipts: list[Receipt], pool: PoolRecord) -> list[float]:
    """From scored passes, or else as the time gate projected it. The most alike come first."""
    receipts = [one for one in receipts if one.items_to_ask]
    receipts = [one for one in receipts if one.pins.pool == pool.sha256] or receipts
    receipts = [one for one in receipts if one.concurrency == pool.concurrency] or receipts
    measured = [
        (one, stream.seconds / stream.items.released)
        for one in receipts
        if (stream := one.stream) and stream.items.released and stream.seconds
    ]
    projected = [
        (one, seconds / one.items_to_ask)
        for one in receipts
        for gate in one.gates
        for check in gate.checks
        if isinstance(seconds := check.evidence.get("projected_seconds"), float)
    ]
    gain = _batching_gain(pool.concurrency, pool.items)
    return [
        seconds * _batching_gain(one.concurrency, one.pool_items) / gain
        for one, seconds in measured or projected
    ]
