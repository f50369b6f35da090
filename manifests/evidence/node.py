"""The parts of a receipt that say what the node was, and how the system ran on it."""

from datetime import datetime

from pydantic import Field

from sealrun.manifests.fields import StoredModel
from sealrun.manifests.inputs.kinds import SandboxKind


class HostKey(StoredModel):
    fingerprint: str
    pinned_by: str


class Card(StoredModel):
    index: int
    name: str
    uuid: str
    memory_mib: int | None
    used_mib: int | None
    driver: str
    power_limit_w: int | None


class Allocation(StoredModel):
    """What a cluster granted."""

    lease_ends_at: datetime
    queued_s: float
    partition: str
    node: str
    oversubscribe: str
    time_left_s: int
    gpus: int


class Hardware(StoredModel):
    system: str | None
    kernel: str
    architecture: str
    glibc: str
    cpu: str | None
    # The lowest limits in force. None is what could not be read.
    cpus: int | float | None
    memory_bytes: int | None
    swap_bytes: int | None
    gpus: list[Card]
    system_python: str | None
    agent_python: str
    agent_is_root: bool
    agent_sha256: str
    allocation: Allocation | None = None
    # The whole machine's, whatever share of it we had.
    host_cpus: int | None = None
    host_memory_bytes: int | None = None
    # The newest that the driver supports.
    cuda: str | None = None


class StartedService(StoredModel):
    name: str
    command: list[str]
    port: int
    ready: str | None


class Limit(StoredModel):
    asked: int
    found: int | None
    enforced: bool


class GpuUse(StoredModel):
    """What the system had of one card at the hold. None is what the driver did not say."""

    uuid: str
    used: bool | None
    memory_mib: int | None


class Launch(StoredModel):
    sandbox: SandboxKind
    services: list[StartedService]
    # The ids of the cards that the sandbox was given.
    gpus: list[str]
    limits: dict[str, Limit]
    # Empty before the hold.
    gpu_use: list[GpuUse] = Field(default_factory=list)


class Conditions(StoredModel):
    """What a sceptic needs to judge the latencies. None is what could not be read."""

    timer_floor_ns: str | None
    connection: str
    early_replies_checked: bool
    early_replies: int
    unasked_replies: int
    # From the last byte of a reply to the first of the next request.
    pause_p50_ns: str | None
    pause_p99_ns: str | None
    waits_for_items: int
    load_before: float
    load_after: float
    # Of all the node's CPU time during the pass: what was neither the system's nor the agent's.
    others_cpu_share: float | None
    steal_share: float | None
    gpu_throttled_s: dict[str, float] | None
    agent_peak_bytes: int | None
    warnings: dict[str, str]
    # Processes on the system's cards that were not known to be its own.
    gpu_other_processes: int | None = None
