"""The receipt of an attempt, and its parts. Nothing here may hold an item or a secret."""

from collections.abc import Container
from datetime import datetime
from decimal import Decimal
from typing import Any, Literal, Self

from pydantic import ConfigDict, Field

from sealrun.manifests import upgrade
from sealrun.manifests.errors import Fault
from sealrun.manifests.evidence.hosted import Hosted, Judge
from sealrun.manifests.evidence.node import (
    Built,
    Conditions,
    HostKey,
    Launch,
    NodeHardware,
    Shred,
    Staging,
    Triage,
)
from sealrun.manifests.evidence.rentals import Offer, ResourceStatus
from sealrun.manifests.evidence.throughput import Throughput
from sealrun.manifests.fields import Name, Signed, StoredModel, Usd
from sealrun.manifests.inputs.kinds import SandboxChoice

Mode = Literal["measure", "smoke", "probe", "shell", "throughput"]
Status = Literal["complete", "passed", "refused", "failed", "interrupted"]
GateName = Literal["judge", "inventory", "isolation", "smoke", "probe", "time-gate", "hold"]
TeardownStatus = Literal["confirmed", "unconfirmed", "kept"]


class SnapshotPin(StoredModel):
    name: str
    repo: str | None
    commit: str | None
    files: int
    bytes: int
    sha256: str


class Pins(StoredModel):
    row: str
    manifest: str
    code: str | None
    environment: str | None
    image: str | None
    # Our own files in the sandbox: the shim and its configuration, the supervisor.
    first_party: str | None
    source_commit: str | None
    # The list that the row's first build gave, once there is one.
    packages: str | None
    pool: str
    weights: list[SnapshotPin]
    # Of all its weight files; without any, of its source commit or code.
    system: str


class Links(StoredModel):
    """Earlier attempts of the same row that this one follows from."""

    retry_of: int | None = None
    resumes: int | None = None
    reproduces: int | None = None
    # The run whose place on the board this one takes once it is complete.
    replaces: int | None = None
    node_kept_by: int | None = None
    changed: list[str] = Field(default_factory=list)


class Rental(StoredModel):
    """The terms on which a node is held. Attempts that share a kept node share them."""

    node: str
    kind: str
    account: str
    tag: str
    offer: Offer | None
    started_at: datetime
    lease_ends_at: datetime
    worst_case_usd: Usd
    # The price of one billing step, where a step that was begun is billed in full.
    step_usd: Usd | None = None


class EarlierAttempt(StoredModel):
    attempt: int
    mode: Mode
    status: Status | None
    tag: str
    usd: Usd
    receipt_sha256: str | None


class OlderAttempts(StoredModel):
    """Closed attempts that are named together, so that a receipt does not grow with their count."""

    # The first and the last of each unbroken series of numbers.
    numbers: list[tuple[int, int]]
    usd: Usd
    # Of that, what was spent on this attempt's rental.
    rental_usd: Usd
    # Of their receipts' hashes in the order of their numbers, each with a line end.
    sha256: str


_RESTS_ON_THE_TASK = (
    "The task's own code decides what is sent, so it rests on the task that no gold answer or "
    "item id reaches the system."
)


class Driven(StoredModel):
    """The pool's driver makes the requests, and the attempt's counts of items are of those."""

    # As many as the trial at `seal` made, and as many as earlier attempts of the run recorded.
    requests: int
    recorded: int = 0
    not_promised: list[str] = Field(default_factory=lambda: [_RESTS_ON_THE_TASK])


class RunConfig(upgrade.ReceiptFormat):
    """Everything that was settled before the attempt began."""

    sealrun: str
    controller: str
    row: Name
    attempt: int
    mode: Mode
    pool: str
    pool_is_public: bool
    pool_items: int
    first_position: int
    # Asked first: earlier positions that counted as failed, without a result of the system's own.
    asked_again: list[int] = Field(default_factory=list)
    # The pool's term: the system may see so many items at once.
    concurrency: int = 1
    # How many positions from the first on have a result of an earlier attempt. They are not named,
    # since a system chooses the order of its answers, and could spell out an item with it.
    measured_ahead: int = 0
    driven: Driven | None = None
    # Whether a throughput pass is to follow the gates, and the items if there are any.
    with_throughput: bool = False
    pins: Pins
    sandbox: SandboxChoice
    rental: Rental
    budget_usd: Usd
    # The hash of the pool whose campaign made this attempt, and pays for it.
    campaign: str | None
    # Whether its journal was pushed to the workspace's remote ahead of each step that has a cost.
    unattended: bool = False
    keep_s: float | None
    # Empty for a draft and a shell.
    preregistration: list[str]
    timestamped: bool
    expected_refusals: list[int] | None
    mapping: dict[str, str]
    waivers: dict[str, str]
    deviations: list[str]
    again: str | None
    links: Links
    # With `older_attempts`, every earlier attempt of the row.
    earlier_attempts: list[EarlierAttempt]
    older_attempts: OlderAttempts | None = None
    hosted: Hosted | None = None
    judge: Judge | None = None
    # The public files with which the attempt's folder was made, by hash.
    files: dict[str, str] = Field(default_factory=dict)

    @property
    def items_to_ask(self) -> int:
        if self.mode == "throughput":
            return 0
        if self.driven:  # An estimate.
            return max(1, self.driven.requests - self.driven.recorded)
        later = self.pool_items + 1 - self.first_position - self.measured_ahead
        return len(self.asked_again) + later

    @property
    def ran_on(self) -> tuple[str, int]:
        """The same items may be sealed with several concurrencies, and have one hash."""
        return self.pins.pool, self.concurrency

    def positions(self, measured: Container[int] = ()) -> list[int]:
        """Those that the attempt is to ask, in order. `measured` has those that it is to skip."""
        later = range(self.first_position, self.pool_items + 1)
        return [*self.asked_again, *(position for position in later if position not in measured)]

    def furthest_of(self, items: int) -> int:
        """None of the first so many that it asks has a higher position."""
        if self.driven:  # Any item may be in any request.
            return self.pool_items if items or self.driven.recorded else 0
        return self.first_position - 1 + max(0, items - len(self.asked_again)) + self.measured_ahead


class Check(StoredModel):
    name: str
    passed: bool
    detail: str
    mend: str = ""
    # For people to read. Its keys depend on the check.
    evidence: dict[str, Any] = Field(default_factory=dict)


class Gate(StoredModel):
    name: GateName
    checks: list[Check] = Field(min_length=1)

    @property
    def failed(self) -> list[Check]:
        return [check for check in self.checks if not check.passed]


class Outcome(StoredModel):
    status: Status
    fault: Fault | None = None
    reason: str = ""
    # Not for every fault of the infrastructure: the controller and the Hub have theirs too.
    node_at_fault: bool = False


class Counts(StoredModel):
    total: int
    released: int = 0
    answered: int = 0
    refused: int = 0
    failed: int = 0

    @property
    def results(self) -> int:
        return self.answered + self.refused + self.failed


class Latency(StoredModel):
    p50_ns: str
    p95_ns: str
    p99_ns: str
    max_ns: str
    mean_ns: str


class Refusals(StoredModel):
    """Positions count from 1. Only those that the attempt reached are compared.

    A position is named only if it was pre-registered or is a very long item. Otherwise a system
    could spell out an item by what it refuses.
    """

    actual: list[int]
    unexpected: list[int] | None
    missing: list[int] | None


class Findings(StoredModel):
    """What a protocol or a task found out, in a shape of its own. The core only carries it."""

    model_config = ConfigDict(extra="allow")

    @classmethod
    def of(cls, found: StoredModel) -> Self:
        return cls.model_validate(found.model_dump(mode="json"))


class Habits(StoredModel):
    """Of a chat model, as the smoke gate found them."""

    max_tokens: int
    # Whether the server counts an item's input against that limit, and if so, whether it takes a
    # request without one.
    shares_context: bool = False
    takes_no_limit: bool = False
    # Of an answer to a plain question.
    likely_tokens: int | None = None
    reasoning: Literal["none", "marked", "opened-by-template", "unknown"] = "unknown"
    # The tag that ends a thought, where the template opens it, or sealrun does not know it.
    reasoning_end: str | None = None


class GenerationCounts(StoredModel):
    """Of a chat run's replies."""

    # Answered, but ended by `max_tokens`; refused for their length; failed for their stream.
    cut_off: int
    too_long: int
    broken: int
    # As the engine reports them. None if it gave no such count, so that nothing is known.
    cached_tokens: int | None
    # Whether it reported any above zero.
    cached_tokens_reported: bool


class DriverEnd(StoredModel):
    # None if it was stopped.
    ended: Literal["graded", "failed"] | None
    # Whether it was told of a failure of the system's, in this attempt or in its replay.
    met_a_failure: bool = False
    # Recorded replies that it did not ask for again. A task that is repeatable leaves none.
    unused: int = 0
    # How many requests the judge answered in this attempt.
    judged: int = 0


class Stream(StoredModel):
    items: Counts
    # False when the node was lost, so that `released` is the most that can have left.
    exact: bool
    stopped_by: str | None
    # All before it have a result.
    next_position: int
    # How many were allowed in flight: the pool's concurrency, or fewer if the system took no more.
    at_once: int = 1
    # How many were seen in flight. None if the node was lost.
    most_at_once: int | None = None
    # Items that the system may have seen, and that have no result. They are asked again.
    unmeasured: int = 0
    # Such items that are among the failed; see `upgrade.may_have_unmeasured`.
    lost: int = 0
    # Among the failed. None if they were not counted.
    timeouts: int | None = None
    rescaled: int
    sent_sha256: str | None
    received_sha256: str | None
    connections: int | None
    conditions: Conditions | None
    seconds: float | None
    projected_seconds: float | None
    latency: Latency | None
    latency_answered: Latency | None
    refusals: Refusals
    unnamed_refusals: int = 0
    generation: GenerationCounts | None = None
    driven: DriverEnd | None = None


class Exposure(StoredModel):
    """What the workspace's ledger showed just before the first item left."""

    # The pool's items outside the open split; all of them, if it has no others.
    sealed_items: int
    # Of those, how many this system had been sent before, and how many a revealed pool holds.
    seen: int
    revealed: int
    # Earlier runs of which it could not be told whether they add to `seen`.
    unknown: int
    identities: list[str]
    # The rows of which this one is a declared variant, each with the parts in which it differs.
    siblings: dict[str, list[str]] = Field(default_factory=dict)
    seen_by_siblings: int = 0


class Determinism(StoredModel):
    asked: int
    compared: int
    bit_identical: int
    flipped: int
    largest_difference: float


class Release(StoredModel):
    status: TeardownStatus
    at: datetime
    detail: str
    resources: list[ResourceStatus] = Field(default_factory=list)
    kept_until: datetime | None = None
    charged_usd: Usd | None = None


class Cost(StoredModel):
    """Time held times the hourly price. The provider's own figure is in the release."""

    usd_per_hour: Usd = Decimal(0)
    seconds: float = 0
    usd: Usd = Decimal(0)
    rental_usd: Usd = Decimal(0)
    row_usd: Usd = Decimal(0)
    # By the judge's tariff. It is part of `usd` and `row_usd`.
    judge_usd: Usd = Decimal(0)


class StageTime(StoredModel):
    stage: str
    started_at: datetime
    seconds: float


class Receipt(RunConfig, Outcome, Signed):
    record_name = "receipt"

    failed_checks: list[str]
    started_at: datetime
    ended_at: datetime
    stages: list[StageTime]
    host_key: HostKey | None
    hardware: NodeHardware | None
    staging: Staging | None
    build: Built | None
    triage: dict[str, Triage] | None
    author_code_ran: bool
    launch: Launch | None
    gates: list[Gate]
    convention: Findings | None
    habits: Habits | None = None
    items: Counts
    stream: Stream | None
    reconciliation: Findings | None
    determinism: Determinism | None
    throughput: Throughput | None = None
    shred: Shred
    teardown: Release
    cost: Cost
    reaped: bool
    private: dict[str, str]
    exposure: Exposure | None = None
    # Of a file that bundles leave out, so that a bundle cannot be stripped down to an attempt.
    marker_sha256: str | None = None

    @property
    def pins_as_built(self) -> Pins:
        """A row's first build runs before its package list can be a pin."""
        built = self.build.packages_sha256 if self.build and self.build.packages else None
        return self.pins.model_copy(update={"packages": self.pins.packages or built})

    @property
    def unused_replies(self) -> int:
        """Recorded ones that a driver did not take."""
        return self.stream.driven.unused if self.stream and self.stream.driven else 0


class Confirmation(Signed):
    """A teardown that came after the receipt, or for a rental known only by its tag."""

    record_name = "confirmation"

    version: Literal[1] = 1
    tag: str
    node: str
    account: str
    shred: Shred
    teardown: Release
    further_usd: Usd | None
