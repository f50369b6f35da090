"""The signed records that follow a receipt on its way to a board. All of them are public."""

from collections.abc import Iterable
from datetime import datetime
from typing import Any, Literal, Self

from pydantic import ConfigDict, Field, TypeAdapter, model_validator

from sealrun.manifests import upgrade
from sealrun.manifests.evidence.hosted import Hosted
from sealrun.manifests.evidence.receipt import Counts
from sealrun.manifests.fields import Sha256, Signed, StoredModel, Usd
from sealrun.manifests.inputs.frozen import Bootstrap
from sealrun.manifests.inputs.prices import Price, Pricing, Rates

Interval = tuple[float, float]
Bounds = tuple[float | None, float | None]


class TaskPin(StoredModel):
    """The task that reads a pool's items and grades the answers."""

    name: str
    # It goes up when the task starts to grade otherwise.
    version: int = 1
    # For a task that is not sealrun's own: its distribution with the version, and its files' hash.
    package: str | None = None
    sha256: Sha256 | None = None


class Metric(StoredModel):
    """One figure of a run. A task describes it, and sealrun fills in the value and the interval."""

    # A task's author types these.
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    name: str = Field(pattern=r"^[a-z][a-z0-9_]{0,39}$")
    # None if it cannot be had, or could give away an item.
    value: float | None = None
    interval: Interval | None = None
    # A "share" runs from 0 to 1, and is shown as a percentage.
    unit: str = Field("", max_length=20)
    better: Literal["higher", "lower"]
    ranks: bool = False
    # The least and the most that it can be. No interval goes beyond them.
    bounds: Bounds = (None, None)
    # If one of these is in doubt, the metric decides no rank.
    rests_on: tuple[Literal["answers", "latency", "cost"], ...] = ("answers",)


def on_latency(metrics: Iterable[Metric]) -> list[str]:
    return [metric.name for metric in metrics if "latency" in metric.rests_on]


class Caps(StoredModel):
    """A task's limits on time and money. The headline first ranks the rows within both caps."""

    # A later answer counts as wrong.
    time_limit_s: float
    # They turn a latency on the node into what a user would wait for. The cap is on that p50.
    latency_factor: float
    latency_offset_s: float
    latency_s: float
    usd_per_1000: float


class Basis(StoredModel):
    """What the pool fixed when it was sealed."""

    common_items: int
    long_items: int
    long_positions_sha256: str
    gap: float
    concurrency: int = 1


class ScoringTerms(StoredModel):
    profile: str
    prices: str
    basis: Basis


_FIGURE = TypeAdapter(tuple[float | None, Interval | None])


class Group(StoredModel):
    """It has NAME and NAME_interval for each metric, null where they could single out an item."""

    model_config = ConfigDict(extra="allow")

    # A key that the task or the pool names, such as "tier".
    by: str
    name: str
    items: int

    def figure(self, metric: str) -> tuple[float | None, Interval | None]:
        """Of one of the score's `group_metrics`."""
        found = self.model_extra or {}
        return _FIGURE.validate_python((found.get(metric), found.get(f"{metric}_interval")))


class Percentiles(StoredModel):
    p50_s: float
    p95_s: float


class LatencyBin(StoredModel):
    from_s: float
    to_s: float
    items: int


class SizeBin(Percentiles):
    from_bytes: int
    to_bytes: int
    items: int


class Timing(StoredModel):
    """Without `Caps` there is no adjustment, time limit or cap."""

    raw: Percentiles
    adjusted: Percentiles | None
    raw_answered: Percentiles | None
    adjusted_answered: Percentiles | None
    largest_s: float
    over_limit: int | None
    times_cap: float | None
    distribution: list[LatencyBin]
    by_size: list[SizeBin]


class Generation(StoredModel):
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


class Usage(StoredModel):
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
    # In a driver's run the other counts are of requests, and a cost is per 1,000 of these.
    samples: int | None = None


class ModelShape(StoredModel):
    """From a config.json."""

    type: str = Field(pattern=r"^[\w.-]{1,64}$")
    experts: bool
    # In billions, and without the embeddings.
    active_b: float


class PinnedConfig(StoredModel):
    sha256: Sha256
    was_read: bool = False
    shape: ModelShape | None = None


PassedOver = Literal[
    "no-class",
    "other-pins",
    "other-card",
    "other-size",
    "unfinished",
    "unlike-the-run",
    "not-the-first",
]


class GpuTime(StoredModel):
    """A self-hosted run's cost by GPU time, beside that by list price."""

    # Every config.json of the weights, the largest model in them, and the profile's name for that.
    configs: dict[str, PinnedConfig]
    shape: ModelShape | None
    model: str | None
    # By attempt, the row's throughput passes: why each does not count, or None for one that does.
    passes: dict[int, PassedOver | None]
    # On one card, and within the profile's cap. None if the row has no GPU price.
    tokens_per_s: float | None
    rates: Rates | None
    usd_per_1000: Usd | None = None
    list_usd_per_1000: Usd | None = None
    list_set_aside: Literal["own-estimate", "smaller-model"] | None = None
    applies: bool = False

    @property
    def measured_in(self) -> int | None:
        return next((number for number, why in self.passes.items() if why is None), None)


class CostEstimate(StoredModel):
    """Estimated, not charged."""

    price: Price
    common: Usage
    all_items: Usage
    usd_per_1000: Usd | None
    usd_per_1000_all_items: Usd | None
    times_cap: float | None
    flags: list[str]
    # Only under a profile that has GPU time. `price` is the list's, whichever applies.
    gpu_time: GpuTime | None = None

    @property
    def by_gpu_time(self) -> bool:
        return bool(self.gpu_time and self.gpu_time.applies)

    @property
    def priced_by(self) -> str | None:
        if self.gpu_time and self.gpu_time.applies:
            return "measured-throughput" if self.gpu_time.measured_in else "class-throughput"
        if self.usd_per_1000 is None:
            return None
        return "tariff" if self.price.outcome == "tariff" else "list-price"


class ScorerPackage(StoredModel):
    """An installed package that a pool's own scorer imports. The hash is that of its files."""

    version: str
    sha256: Sha256


class LaterScorer(StoredModel):
    """It takes the place of the one that a pool was sealed with."""

    scorer: str
    scorer_sha256: Sha256 | None
    why: str
    at: datetime


class DrivenScore(StoredModel):
    """A driver made the requests. The score's `items` are samples, and its speed is per request."""

    requests: Counts
    # Refused and failed requests that name no sample. Each counts as a sample of its own.
    unattributed: int
    # By metric: the samples that it leaves out, for want of a grade.
    unscored: dict[str, int]
    # As many as the headline left out for the dummy model are taken to be the task's design.
    unscored_at_seal: int = 0
    # The metrics that rest on a number which only the system vouches for.
    self_reported: list[str]


class Score(upgrade.ScoreFormat, Signed):
    """Any other key is the task's."""

    model_config = ConfigDict(extra="allow")
    record_name = "score"

    sealrun: str
    row: str
    pool: str
    pool_sha256: str
    task: TaskPin
    # The headline comes first.
    metrics: list[Metric] = Field(min_length=1)
    # Those that `groups` has, without values.
    group_metrics: list[Metric]
    bootstrap: Bootstrap
    caps: Caps | None
    # The receipt's hash for each attempt of the run, the first one first.
    receipts: dict[int, str]
    complete: bool
    items: Counts
    # Of those with a result: the answers that the token limit ended, and the items that were, or
    # on a lost node may have been, sent more than once.
    cut_off: int = 0
    sent_again: int = 0
    driven: DrivenScore | None = None
    with_gold: int
    terms: ScoringTerms
    preregistered: bool
    groups: list[Group]
    latency: Timing | None
    estimate: CostEstimate
    notes: list[str]
    # The two documents that `terms` names, whole, so that the record explains itself.
    profile: dict[str, Any]
    prices: dict[str, Any]
    # Where the answers are text.
    generation: Generation | None = None
    hosted: Hosted | None = None
    # The row's [pricing], if an amendment changed it after the run began.
    later_pricing: Pricing | None = None
    later_scorer: LaterScorer | None = None
    # By row: the gaps whose median was frozen as G.
    field_gaps: dict[str, float] = Field(default_factory=dict)

    @model_validator(mode="before")
    @classmethod
    def _upgraded(cls, stored: Any) -> Any:
        return upgrade.score(stored) if isinstance(stored, dict) else stored

    @model_validator(mode="after")
    def _groups_hold_figures(self) -> Self:
        for group in self.groups:
            for metric in self.group_metrics:
                group.figure(metric.name)
        return self

    @property
    def headline(self) -> Metric:
        return self.metrics[0]

    def metric(self, name: str) -> Metric:
        return next(metric for metric in self.metrics if metric.name == name)

    @property
    def details(self) -> dict[str, Any]:
        """The keys that the task adds, as JSON."""
        return self.model_extra or {}

    def path_of(self, metric: str) -> str:
        """Where the signed file has its value."""
        names = [one.name for one in self.metrics]
        return metric if metric in self.details else f"metrics.{names.index(metric)}"

    @property
    def is_under_load(self) -> bool:
        """Then its latencies have no adjustment, limit or cap, and no metric rests on them."""
        return self.terms.basis.concurrency > 1

    @property
    def is_within_caps(self) -> bool:
        """An unknown cost or latency is not within a cap."""
        times = [self.estimate.times_cap]
        if not self.is_under_load:
            times.append(self.latency.times_cap if self.latency else None)
        return all(one is not None and one <= 1 for one in times)

    def group(self, by: str, name: str) -> Group | None:
        return next((group for group in self.groups if (group.by, group.name) == (by, name)), None)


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
