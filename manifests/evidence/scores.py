"""The signed records that follow a receipt on its way to a board. All of them are public."""

from datetime import datetime
from typing import Any, Literal

from pydantic import Field

from sealrun.manifests.evidence.hosted import Hosted
from sealrun.manifests.evidence.receipt import Counts
from sealrun.manifests.fields import Recorded, Sha256, Signed, Usd
from sealrun.manifests.inputs.prices import Price, Pricing

Interval = tuple[float, float]


class Basis(Recorded):
    """What the pool fixed when it was sealed."""

    common_items: int
    long_items: int
    long_positions_sha256: str
    gap: float


class ScoringTerms(Recorded):
    profile: str
    prices: str
    basis: Basis


class Group(Recorded):
    """The figures are null where they could single out an item."""

    # "type", "tier", "split", "split and type", "family", or a key that the pool names.
    by: str
    name: str
    items: int
    accuracy: float | None = None
    accuracy_interval: Interval | None = None
    competence: float | None = None
    competence_interval: Interval | None = None


class ReliabilityBin(Recorded):
    items: int
    stated: float
    observed: float


class TypeCalibration(Recorded):
    answers: int
    part: float | None = None
    ece: float | None = None
    nrps: float | None = None
    late_share: float | None = None
    reliability: list[ReliabilityBin]


class Percentiles(Recorded):
    p50_s: float
    p95_s: float


class LatencyBin(Recorded):
    from_s: float
    to_s: float
    items: int


class SizeBin(Percentiles):
    from_bytes: int
    to_bytes: int
    items: int


class Timing(Recorded):
    """Without axes there is no adjustment, time limit or cap."""

    raw: Percentiles
    adjusted: Percentiles | None
    raw_answered: Percentiles | None
    adjusted_answered: Percentiles | None
    largest_s: float
    over_limit: int | None
    times_cap: float | None
    distribution: list[LatencyBin]
    by_size: list[SizeBin]


class Generation(Recorded):
    first_token: Percentiles | None
    # Output tokens over the whole latency, and those after the first over the time after it.
    tokens_per_s: float | None
    tokens_per_s_after_first: float | None
    cut_off: int
    too_long: int
    broken: int
    # None if no reply said how many prompt tokens were cached.
    cached_tokens: int | None
    cached_items: int


class Usage(Recorded):
    """The counts are as reported. What is priced beyond them is in the `imputed` pair."""

    items: int
    input_tokens: int
    output_tokens: int
    not_served: int
    missing: int
    implausible: int
    imputed_input_tokens: int
    imputed_output_tokens: int
    usable: bool
    # Items that are priced by our own count: without reported usage, and with too little.
    estimated: int = 0
    under_reported: int = 0
    # A pinned tokenizer's count for the items that did report, beside what they reported.
    counted_input_tokens: int | None = None


class CostEstimate(Recorded):
    """Estimated, not charged."""

    price: Price
    common: Usage
    all_items: Usage
    usd_per_1000: Usd | None
    usd_per_1000_all_items: Usd | None
    times_cap: float | None
    flags: list[str]


class ScorerPackage(Recorded):
    """An installed package that a pool's own scorer imports. The hash is that of its files."""

    version: str
    sha256: Sha256


class LaterScorer(Recorded):
    """It takes the place of the one that a pool was sealed with."""

    scorer: str
    scorer_sha256: Sha256 | None
    why: str
    at: datetime


class Score(Signed):
    record_name = "score"

    # Version 1 priced what the system reported, with no floor, and had other built-in scorers.
    version: Literal[1, 3] = 3
    sealrun: str
    row: str
    pool: str
    pool_sha256: str
    # The receipt's hash for each attempt of the run, the first one first.
    receipts: dict[int, str]
    complete: bool
    items: Counts
    # Of those with a result: the answers that the token limit ended, and the items that were, or
    # on a lost node may have been, sent more than once.
    cut_off: int = 0
    sent_again: int = 0
    # Of the answered chat items with gold: those that count as wrong since no answer could be read.
    unreadable: int | None = None
    with_gold: int
    terms: ScoringTerms
    preregistered: bool
    intelligence: float | None
    calibration: float | None
    speed: float | None
    cost: float | None
    composite: float | None
    composites: dict[str, float | None]
    accuracy: float | None
    intervals: dict[str, Interval]
    groups: list[Group]
    calibration_by_type: dict[str, TypeCalibration]
    latency: Timing | None
    estimate: CostEstimate
    notes: list[str]
    # The two documents that `terms` names, whole, so that the record explains itself.
    profile: dict[str, Any]
    prices: dict[str, Any]
    capability: float | None = None
    # Only a protocol without JevBench's axes has this.
    generation: Generation | None = None
    hosted: Hosted | None = None
    # The row's [pricing], if an amendment changed it after the run began.
    later_pricing: Pricing | None = None
    later_scorer: LaterScorer | None = None
    # By row: the gaps whose median was frozen as G.
    field_gaps: dict[str, float] = Field(default_factory=dict)

    @property
    def has_axes(self) -> bool:
        return self.generation is None

    @property
    def is_within_caps(self) -> bool:
        """An unknown cost or latency is not within a cap."""
        times = self.estimate.times_cap, self.latency.times_cap if self.latency else None
        return all(one is not None and one <= 1 for one in times)

    def group(self, by: str, name: str) -> Group | None:
        return next((group for group in self.groups if (group.by, group.name) == (by, name)), None)

    @property
    def gap(self) -> float | None:
        """By how much it does better on the open split than on the sealed one."""
        found = [self.group("split", name) for name in ("open", "sealed")]
        known = [group.competence for group in found if group and group.competence is not None]
        return known[0] - known[1] if len(known) == len(found) else None


class Replacement(Signed):
    """Says that the board ranks this run, and not the one that it ranked before."""

    record_name = "replacement"

    version: Literal[1] = 1
    replaces: int
    why: str


class Export(Signed):
    """Exists only in a bundle. Its subjects are the files that the bundle adds to the attempt."""

    record_name = "export"

    version: Literal[1] = 1
    row: str
    attempt: int
    ledger_head: str
    # The attempts that the report says it cannot show, each with its receipt's hash, if known.
    not_shown: dict[int, str | None] = Field(default_factory=dict)
