"""The parts of a receipt about the node: what it was and held, how the system ran, the shred."""

from datetime import datetime
from typing import Literal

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
    # As the driver gives it.
    compute_capability: str | None = None


class Allocation(StoredModel):
    """What a cluster granted."""

    lease_ends_at: datetime
    queued_s: float
    partition: str
    node: str
    oversubscribe: str
    time_left_s: int
    gpus: int
    # Slurm shows it from 26.05 on.
    exclusive: str | None = None


class NodeHardware(StoredModel):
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


class StagedImage(StoredModel):
    source: str
    engine: str | None = None
    id: str | None = None
    # Only where sealrun unpacked it. The layers' hashes were taken on the node as it did.
    platform: str | None = None
    layers: list[str] | None = None
    # The node's own files that were mounted into it.
    driver_files: list[str] = Field(default_factory=list)


class Staging(StoredModel):
    image: StagedImage
    wheels: dict[str, str] = Field(default_factory=dict)
    files_already_there: int = 0
    bytes_from_controller: int = 0
    bytes_downloaded_by_node: int = 0
    downloads_resumed: int = 0
    bytes_from_cache: int = 0
    # The hashes of the row's files that were in the node's `cache_dir` when staging ended.
    cached: dict[str, str] = Field(default_factory=dict)


class Contents(StoredModel):
    files: int
    bytes: int
    sha256: str


class Traffic(StoredModel):
    """Connections, by HOST:PORT."""

    reached: dict[str, int]
    refused: dict[str, int]


class Built(StoredModel):
    python: str | None
    install: list[str]
    git: str | None
    ref: str | None
    commit: str | None
    packages: list[str]
    packages_sha256: str
    inventory: Contents
    reused: bool
    traffic: Traffic | None
    network_fenced: Literal[True]


class Triage(StoredModel):
    """The files of one snapshot that a loader might execute."""

    python: list[str]
    auto_map: list[str]
    pickles: list[str]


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


class Traces(StoredModel):
    places: list[str]
    files: int
    bytes: int
    unreadable: int
    complete: bool
    # By the place searched, because the name of a file may come from the system.
    found: dict[str, int]
    # Why it is not complete, besides what was unreadable.
    gaps: list[str] = Field(default_factory=list)


class CacheKept(StoredModel):
    """All that the node's `cache_dir` held, from any attempt. None if it could not be listed."""

    files: int | None = None
    bytes: int | None = None


class Shred(StoredModel):
    done: bool
    detail: str
    sandbox_stopped: bool | None = None
    files_overwritten: int = 0
    files_unlinked: int = 0
    gpu_free: bool | None = None
    traces: Traces | None = None
    cache: CacheKept | None = None
