"""Every step that a journal can hold: its stored name, and the type of its data."""

from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import Generic, Literal, TypeVar

from pydantic import TypeAdapter

from sealrun.manifests.evidence import node, receipt
from sealrun.manifests.evidence.rentals import Offer, Resource, ResourceKind
from sealrun.manifests.evidence.throughput import Throughput
from sealrun.manifests.fields import StoredModel, Usd

Data = TypeVar("Data")


@dataclass(frozen=True)
class Step(Generic[Data]):
    name: str
    data_type: type[Data]

    @cached_property
    def adapter(self) -> TypeAdapter[Data]:
        return TypeAdapter(self.data_type)


class Nothing(StoredModel):
    pass


class Creating(StoredModel):
    kind: ResourceKind


class Installing(StoredModel):
    folder: str


class TakenOver(Installing):
    since: datetime


class Starting(StoredModel):
    runs_author_code: bool


class Streaming(StoredModel):
    # The most items that may wait on the node.
    window: int
    at_once: int = 1
    projected_seconds: float
    # Whether the answers are generated text; see `upgrade.generates`.
    generates: bool | None = None


class Diagnosis(StoredModel):
    """Of a failure before any item, for its author. A clone has no private folder to look in."""

    hint: str = ""
    # The last lines of the system's output or the build's, where they may explain it.
    log: str | None = None


class Spent(StoredModel):
    """At a hosted API, so far."""

    # "gates" is all but the items' last tries, and "judge" all but the judge's stored answers.
    on: Literal["gates", "items", "judge", "judged"]
    usd: Usd


# The stages, which stages.py puts in order.
PLAN = Step("plan", receipt.RunConfig)
JUDGE = Step("judge", Nothing)
RENT = Step("rent", Nothing)
STAGING = Step("stage", Nothing)
INVENTORY = Step("inventory", Nothing)
LAUNCH = Step("launch", Starting)
ISOLATION = Step("isolation", Nothing)
SMOKE = Step("smoke", Nothing)
PROBE = Step("probe", Nothing)
SHELL = Step("shell", Nothing)
TIME_GATE = Step("time-gate", Nothing)
HOLD = Step("hold", Nothing)
STREAM = Step("stream", Streaming)
DETERMINISM = Step("determinism", Nothing)
THROUGHPUT = Step("throughput", Nothing)
SHRED = Step("shred", Nothing)
RELEASE = Step("release", Nothing)
RECEIPT = Step("receipt", Nothing)

# What is about to be done within a stage.
OFFER = Step("offer", Offer)
CREATE = Step("create", Creating)
INSTALL = Step("install", Installing)
BUILD = Step("build", Starting)
REAP = Step("reap", Nothing)

# What was observed.
CREATED = Step("created", Resource)
NOT_CREATED = Step("not-created", Creating)
TAKEN_OVER = Step("taken-over", TakenOver)
GRANTED = Step("granted", node.Allocation)
HOST_KEY = Step("host-key", node.HostKey)
READY = Step("ready", node.NodeHardware)
STAGED = Step("staged", node.Staging)
BUILT = Step("built", node.Built)
TRIAGED = Step("triaged", dict[str, node.Triage])
LAUNCHED = Step("launched", node.Launch)
GATE = Step("gate", receipt.Gate)
PROBED = Step("probed", receipt.Findings)
LEARNED = Step("learned", receipt.Habits)
EXPOSED = Step("exposed", receipt.Exposure)
STREAMED = Step("streamed", receipt.Stream)
SPENT = Step("spent", Spent)
RECONCILED = Step("reconciled", receipt.Findings)
REPEATED = Step("repeated", receipt.Determinism)
LOADED = Step("loaded", Throughput)
DIAGNOSED = Step("diagnosed", Diagnosis)
ENDED = Step("ended", receipt.Outcome)
SHREDDED = Step("shredded", node.Shred)
RELEASED = Step("released", receipt.Release)
