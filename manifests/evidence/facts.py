"""What a line of the ledger can say."""

from datetime import datetime
from decimal import Decimal
from pathlib import Path
from typing import ClassVar, Literal

from pydantic import Field

from sealrun.manifests.evidence.journal import Journal
from sealrun.manifests.evidence.receipt import Mode, RunConfig, Status, TeardownStatus
from sealrun.manifests.evidence.scores import Interval, LaterScorer, ScorerPackage
from sealrun.manifests.fields import Name, StoredModel, Usd
from sealrun.manifests.io.digests import has_sha256
from sealrun.manifests.io.trees import RelativePath


class Fact(StoredModel):
    step: ClassVar[str]


class AboutAttempt(Fact):
    row: Name
    attempt: int

    @property
    def key(self) -> tuple[str, int]:
        return self.row, self.attempt


class Opened(AboutAttempt):
    step = "opened"
    mode: Mode
    tag: str
    worst_case_usd: Usd
    step_usd: Usd | None
    campaign: str | None
    plan_sha256: str
    # So that its machine can be released if its folder is lost. None if not known.
    node: str | None = None
    account: str | None = None
    # Booked beside the worst case.
    judge_usd: Usd = Decimal(0)


class Reentered(AboutAttempt):
    """The ledger had lost this attempt, and `reap --reenter` put it back from its receipt."""

    step = "reentered"


class ExposedJudge(StoredModel):
    row: str
    provider: str
    identities: list[str]


class Exposed(AboutAttempt):
    """Entered before the first item leaves."""

    step = "exposed"
    pool: str
    pool_sha256: str
    public: bool
    system: str
    weights: list[str]
    node: str
    provider: str
    again: str | None
    # Two exposures are of one system if they share any of these.
    identities: list[str] = Field(default_factory=list)
    concurrency: int = 1
    # Its provider gets the items too, and their gold.
    judge: ExposedJudge | None = None


class Closed(AboutAttempt):
    step = "closed"
    tag: str
    receipt_sha256: str
    status: Status
    teardown: TeardownStatus
    kept_until: datetime | None
    streamed: bool
    # No item past this position left. None if not known.
    reached: int | None = None
    # As in its receipt's links.
    replaces: int | None = None
    usd: Usd
    charged_usd: Usd | None
    # The part of `usd` that is not the rental's.
    judge_usd: Usd = Decimal(0)
    left_trace: bool | None = None
    # The rented one, so that later plans can avoid it if it failed.
    machine: str | None = None
    node_at_fault: bool = False


class TraceCleared(AboutAttempt):
    """What the attempt left on its node's disk is gone. `declared` is the operator's word."""

    step = "trace-cleared"
    how: Literal["searched", "released", "declared"]
    detail: str


class Lost(Fact):
    """Evidence that is gone for good. The lines about it stay, and so do its exposures."""

    step = "lost"
    why: str
    attempts: list[tuple[Name, int]]
    # By their hashes. From now on the ledger reads as if they had not been entered.
    files: list[str]
    # Attempts that are there, but without their replies.
    replies: list[tuple[Name, int]]
    # The hashes of ledger lines that could not be put back.
    lines: list[str]

    @property
    def in_words(self) -> str:
        parts = [f"attempt {number} of {row}" for row, number in self.attempts]
        parts += [f"the replies of attempt {number} of {row}" for row, number in self.replies]
        counts = {"signed files": len(self.files), "ledger lines": len(self.lines)}
        return ", ".join(parts + [f"{what} ({count})" for what, count in counts.items() if count])


class Sealed(Fact):
    """A pool's record, as it was sealed or first used."""

    step = "sealed"
    pool: str
    pool_sha256: str
    record_sha256: str
    public: bool


class Revealed(Fact):
    step = "revealed"
    pool: str
    pool_sha256: str


class GapFrozen(Fact):
    """From now on, the pool's G is the median of these rows' gaps."""

    step = "gap-frozen"
    pool: str
    pool_sha256: str
    gaps: dict[str, float] = Field(min_length=1)


class Anchor(StoredModel):
    """A system that ran on both draws: its row and attempt on each."""

    row: Name
    attempt: int
    reference_row: Name
    reference_attempt: int


class Offset(StoredModel):
    """What is added to a draw's figures of one metric."""

    value: float
    interval: Interval | None
    # The rows of the anchors that have the metric, beyond doubt, on both draws.
    anchors: list[Name]


class EquatingFrozen(Fact):
    """From now on, the pool's rows rank among the reference's, with these offsets."""

    step = "equating-frozen"
    pool: str
    pool_sha256: str
    reference: str
    reference_sha256: str
    concurrency: int
    anchors: list[Anchor]
    # By metric.
    offsets: dict[str, Offset]
    # Of the pool and of the reference, if they had been amended.
    later_scorers: list[LaterScorer | None]
    # Then it takes the pool's equating back.
    undone: bool = False


class Withdrawn(Fact):
    """From now on, the row is in no ranking."""

    step = "withdrawn"
    row: Name
    why: str
    at: datetime
    superseded_by: Name | None = None
    # Then it takes the row's withdrawal back.
    undone: bool = False


class ScorerAmended(Fact):
    step = "scorer-amended"
    pool: str
    pool_sha256: str
    to: LaterScorer


class PackagesPinned(Fact):
    """Those of a scorer of format 2, as they were when it first ran in its sandbox."""

    step = "packages-pinned"
    scorer_sha256: str
    packages: dict[str, ScorerPackage]


class NotStarted(Fact):
    """A campaign could not plan a submitted row. The queue shows why."""

    step = "not-started"
    row: str
    reason: str
    needs_a_person: bool
    # It holds until the row's file changes, or it has more attempts.
    row_sha256: str
    attempts: int


class KeyReplaced(Fact):
    step = "key-replaced"
    key_id: str
    retired: list[str]
    why: str
    # The old key's signature of the new one. None if the old key was lost.
    endorsement: str | None


class FileFact(Fact):
    """A signed file written outside any attempt's receipt. The path is below the workspace."""

    step = "filed"
    path: RelativePath
    sha256: str

    def is_intact(self, workspace: Path) -> bool:
        return has_sha256(workspace / self.path, self.sha256)


class Registered(FileFact):
    step = "registered"
    row: str


class PricesFrozen(FileFact):
    step = "prices-frozen"


class Fingerprinted(FileFact):
    """The hashes of a pool's items, encrypted to the pool key."""

    step = "fingerprinted"
    pool_sha256: str


class KeptReplies(FileFact):
    """An attempt's raw.jsonl, compressed and encrypted to the pool key."""

    step = "kept-replies"
    row: str
    attempt: int
    raw_sha256: str


class Replaced(FileFact):
    """The board ranks this attempt for its row and pool."""

    step = "replaced"
    row: str
    attempt: int


class Confirmed(FileFact):
    step = "confirmed"
    tag: str
    further_usd: Usd | None


def opening_of(journal: Journal) -> Opened:
    config = journal.config
    return Opened(
        row=config.row,
        attempt=config.attempt,
        mode=config.mode,
        tag=config.rental.tag,
        worst_case_usd=config.rental.worst_case_usd,
        step_usd=config.rental.step_usd,
        campaign=config.campaign,
        plan_sha256=journal.hashes[1],
        node=config.rental.node,
        account=config.rental.account,
        judge_usd=config.judge.booked_usd if config.judge else Decimal(0),
    )


def exposure_of(config: RunConfig, identities: list[str]) -> Exposed:
    judge = config.judge and ExposedJudge(
        row=config.judge.row,
        provider=config.judge.hosted.provider,
        identities=config.judge.identities,
    )
    return Exposed(
        row=config.row,
        attempt=config.attempt,
        pool=config.pool,
        pool_sha256=config.pins.pool,
        public=config.pool_is_public,
        system=config.pins.system,
        weights=[snapshot.sha256 for snapshot in config.pins.weights],
        node=config.rental.node,
        provider=config.rental.kind,
        again=config.again,
        identities=identities,
        concurrency=config.concurrency,
        judge=judge,
    )
