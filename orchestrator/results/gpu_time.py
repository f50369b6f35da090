"""Pricing a self-hosted run by GPU time: its model's class, and which throughput counts.

Nothing here goes by a size or a rate that the row or its server states.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Self

from sealrun.manifests.errors import BadEvidence, SealrunError
from sealrun.manifests.evidence.facts import Opened
from sealrun.manifests.evidence.ledger import Ledger
from sealrun.manifests.evidence.registration import what_runs
from sealrun.manifests.evidence.scores import (
    GpuTime,
    ModelShape,
    PassedOver,
    PinnedConfig,
    Score,
    Usage,
)
from sealrun.manifests.evidence.throughput import Throughput
from sealrun.manifests.inputs.gpu_time import GpuTimeRules
from sealrun.manifests.inputs.prices import Price, Rates
from sealrun.manifests.inputs.row import Row
from sealrun.orchestrator.results.chains import VerifiedAttempt, verified_attempt
from sealrun.orchestrator.results.cost import tokens_of, usage_of, usd_per_1000
from sealrun.orchestrator.results.runs import BaseRun, Run
from sealrun.orchestrator.weights import pinned_file, shape_of

_LARGEST_CONFIG = 2**24
# Any other end is our limit or our fault, and says nothing of the system's.
_FINISHED = ("plateau", "top", "failures")
# How much longer than the made-up requests, at the same load, the pool's items may take.
_SLOWER_TIMES, _SLOWER_S = 2, 0.02
# By how many times requests that follow another pool may differ in size from the items.
_SIZE_TIMES = 2
# These say where and on what a row is measured, which a pass on the profile's card may change.
_NOT_THE_SYSTEM = ("hardware", "limits", "waivers", "expected_refusals", "require_smoke")


@dataclass(frozen=True)
class GpuEvidence:
    """What a run's GPU time rests on, beside its own results."""

    # By "WEIGHTS/PATH".
    configs: Mapping[str, PinnedConfig] = field(default_factory=dict)
    # The numbers of the row's attempts that have a throughput pass, and those attempts.
    numbers: tuple[int, ...] = ()
    passes: Sequence[VerifiedAttempt] = field(default=(), compare=False)

    @classmethod
    def of(cls, configs: Mapping[str, PinnedConfig], attempts: Iterable[VerifiedAttempt]) -> Self:
        passes = {one.receipt.attempt: one for one in attempts if one.receipt.throughput}
        return cls(configs, tuple(sorted(passes)), [passes[number] for number in sorted(passes)])

    @classmethod
    def gathered(cls, run: Run, ledger: Ledger) -> Self:
        workspace, attempts = run.workspace, list(run.attempts)
        own, lost = {receipt.attempt for receipt in run.receipts}, ledger.lost_attempts()
        modes = {fact.key: fact.mode for fact in ledger.facts(Opened)}
        for row, number in ledger.closed():
            if row == run.receipt.row and number not in own and (row, number) not in lost:
                folder = workspace.attempt(row, number)
                try:
                    if folder.receipt(workspace.public_key).throughput:
                        attempts.append(verified_attempt(workspace, ledger, folder.path))
                except (SealrunError, OSError) as error:
                    # Or a later pass would move up. The report names the others that it lacks.
                    if modes.get(folder.key) == "throughput":
                        cause = "is missing or damaged, and its throughput may price the row"
                        hint = 'Restore it. If it is gone: sealrun reap --lost "REASON"'
                        raise BadEvidence(cause, place=folder.path, hint=hint) from error
        return cls.of(_read_configs(run), attempts)

    def gave(self, found: GpuTime | None) -> bool:
        known = (found.configs, tuple(found.passes)) if found else ({}, ())
        return known == (self.configs, self.numbers)


def pinned_configs(run: BaseRun, known: Mapping[str, PinnedConfig]) -> dict[str, PinnedConfig]:
    """Every config.json that the run pinned. One that is not `known` by its hash is unread."""
    by_hash = {config.sha256: config for config in known.values() if config.was_read}
    return {
        f"{snapshot.name}/{file.path}": by_hash.get(file.sha256, PinnedConfig(sha256=file.sha256))
        for snapshot in run.manifest.snapshots
        for file in snapshot.files
        if file.path.rpartition("/")[2] == "config.json" and file.size <= _LARGEST_CONFIG
    }


def _read_configs(run: Run) -> dict[str, PinnedConfig]:
    """A signed score saves reading them again, for which the weights must be at hand."""
    signed = (score.estimate.gpu_time for score in run.verified.records(Score).values())
    known = {n: c for found in signed if found for n, c in found.configs.items() if c.was_read}
    configs, folder = pinned_configs(run, known), run.workspace.rows / run.receipt.row
    with suppress(SealrunError, OSError):
        for name, config in configs.items():
            if not config.was_read:
                path = pinned_file(run.row, run.manifest, folder, name)
                configs[name] = config.replace(was_read=True, shape=shape_of(path.read_bytes()))
    return configs


def model_of(rules: GpuTimeRules, shape: ModelShape, gb: float) -> str | None:
    """The smallest of its kind that has room for its parameters, and for all the pinned bytes."""
    kinds = (model.type for model in rules.models.values() if shape.type.startswith(model.type))
    kind = max(kinds, key=len, default=None), shape.experts
    fitting = [
        (model.active_b, name)
        for name, model in rules.models.items()
        if (model.type, model.experts) == kind
        and shape.active_b <= model.active_b
        and gb <= model.most_gb
    ]
    return min(fitting)[1] if fitting else None


def _as_served(row: Row) -> tuple[dict[str, object], int | None]:
    keys = what_runs(row.published()).items()
    return {key: value for key, value in keys if key not in _NOT_THE_SYSTEM}, row.limits.concurrency


def _is_same_system(run: BaseRun, other: VerifiedAttempt) -> bool:
    ours = run.receipt.pins_as_built
    theirs = other.receipt.pins_as_built.replace(row=ours.row, pool=ours.pool)
    return theirs == ours and _as_served(other.folder.row()) == _as_served(run.row)


def _was_quicker_than_the_run(run: BaseRun, found: Throughput, size_ratio: float) -> bool:
    """A system can tell made-up requests from items, and spend less on them."""
    # A resume may have asked only the slow items that were in flight.
    receipt = max(run.receipts, key=lambda one: one.items.answered)
    given = receipt.launch.gpus if receipt.launch else ()
    cards = [c.name for c in (receipt.hardware.gpus if receipt.hardware else ()) if c.uuid in given]
    timed = [one for one in found.steps if one.latency_p50_ns]
    step = next((one for one in timed if one.at_once >= run.at_once), timed[-1])
    latency = receipt.stream and receipt.stream.latency_answered
    if not (cards == found.gpus and step.latency_p50_ns and latency):
        return False
    # Past the last step, more load only lengthens the queue.
    longer = max(1.0, size_ratio) * max(1.0, run.at_once / step.at_once)
    expected_s = int(step.latency_p50_ns) / 1e9 * longer
    return int(latency.p50_ns) / 1e9 > _SLOWER_TIMES * expected_s + _SLOWER_S


def _measured(
    rules: GpuTimeRules, run: BaseRun, attempt: VerifiedAttempt, item_bytes: float, tokens: float
) -> float | PassedOver:
    """Tokens a second on one card, or why the pass does not count."""
    found = attempt.receipt.throughput
    if not _is_same_system(run, attempt):
        return "other-pins"
    if not (found and found.gpus and set(found.gpus) <= set(rules.cards)):
        return "other-card"
    # A step without any answer met a dead system, which may be the node's doing.
    is_finished = found.stopped_by in _FINISHED and all(step.answered for step in found.steps)
    if attempt.receipt.fault or not (is_finished and (request := found.request)):
        return "unfinished"
    size_ratio = item_bytes / request.bytes
    is_alike = 1 / _SIZE_TIMES <= size_ratio <= _SIZE_TIMES
    if not is_alike and attempt.receipt.pins.pool != run.receipt.pins.pool:
        return "other-size"
    if _was_quicker_than_the_run(run, found, size_ratio):
        return "unlike-the-run"
    # We counted the requests. Each is worth what the run is charged for as many bytes, so the
    # system's own counts cancel out of the cost. What it reported in the pass can only lower that.
    each = tokens / size_ratio
    if request.reported_input_tokens:
        each = min(each, request.reported_input_tokens + (request.reported_output_tokens or 0))
    return found.requests_per_s * each / len(found.gpus)


def gpu_time_of(rules: GpuTimeRules, run: BaseRun, evidence: GpuEvidence, price: Price) -> GpuTime:
    configs, long = evidence.configs.values(), set(run.pool.long_positions)
    shapes = [config.shape for config in configs if config.shape]
    shape = max(shapes, key=lambda one: one.active_b, default=None)
    model, is_read = None, all(config.was_read for config in configs)
    if shape and is_read:
        model = model_of(rules, shape, sum(pin.bytes for pin in run.receipt.pins.weights) / 1e9)
    # Where the files say nothing, the price table must have decided on the row's base model.
    name = shape.type if shape else price.base_model if price.outcome != "unknown" else ""
    is_of_a_family = is_read and any(family in name.lower() for family in rules.families)

    pairs = zip(run.results, tokens_of(run.results, long), strict=True)
    common = [(result, tokens) for result, tokens in pairs if result.position not in long]
    served = [(r.request_bytes, t.input + t.output) for r, t in common if t.input]
    item_bytes, tokens = (sum(one[n] for one in served) / max(1, len(served)) for n in (0, 1))

    passes: dict[int, PassedOver | None] = {}
    speed = rules.tokens_per_s_of(model) if model else None
    for number, attempt in zip(evidence.numbers, evidence.passes, strict=True):
        if not ((model or is_of_a_family) and item_bytes):
            passes[number] = "no-class"
        elif None in passes.values():
            passes[number] = "not-the-first"
        elif isinstance(found := _measured(rules, run, attempt, item_bytes, tokens), str):
            passes[number] = found
        else:
            passes[number], speed = None, found
    speed = speed and min(speed, rules.most_tokens_per_s)
    usd = rules.usd_per_million(speed) if speed else None
    record = GpuTime(
        configs=dict(evidence.configs),
        shape=shape,
        model=model,
        passes=passes,
        tokens_per_s=speed,
        rates=Rates(input=usd, output=usd) if usd else None,
    )
    usage = usage_of([tokens for _, tokens in common], run.samples)
    return against_list_price(record, price, usage)


def against_list_price(found: GpuTime, price: Price, usage: Usage) -> GpuTime:
    """The lower of the two applies, unless the list price is only the author's word."""
    usd, listed = usd_per_1000(usage, found.rates), usd_per_1000(usage, price.rates)
    set_aside = None
    if usd is not None and listed is not None:
        named = re.findall(r"(\d+(?:\.\d+)?)b\b", (price.priced_as or "").lower())
        if price.is_own_estimate:
            set_aside = "own-estimate"
        elif named and found.shape and float(named[-1]) < found.shape.active_b:
            set_aside = "smaller-model"
    return found.replace(
        usd_per_1000=usd,
        list_usd_per_1000=listed,
        list_set_aside=set_aside,
        applies=usd is not None and (listed is None or bool(set_aside) or usd < listed),
    )
