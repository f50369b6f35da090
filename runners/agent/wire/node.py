"""Messages about the node and its GPUs, and about starting and removing a sandbox."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal, TypedDict

# A driver keeps a little memory of its own on a card that no program uses.
GPU_SLACK_MIB = 256


@dataclass(frozen=True)
class GpuUser:
    """A process that computes on a card. In a container its id may be the host's, and not ours."""

    pid: int | None
    used_mib: int | None
    whose: Literal["sandbox", "other", "unknown"] = "unknown"


@dataclass(frozen=True)
class Gpu:
    """None is a figure that the driver does not give."""

    index: int
    name: str
    uuid: str
    memory_mib: int | None
    used_mib: int | None
    driver: str
    power_limit_w: int | None
    # In a container the driver may list none, however many there are.
    users: list[GpuUser] | None = None
    compute_capability: str | None = None

    @property
    def is_busy(self) -> bool | None:
        if self.users or (self.used_mib is not None and self.used_mib > GPU_SLACK_MIB):
            return True
        return None if self.users is None and self.used_mib is None else False


@dataclass(frozen=True)
class GpuDevices:
    devices: list[str]
    groups: list[int]


@dataclass(frozen=True)
class DriverFiles:
    # By the name that the loader asks for.
    libraries: dict[str, str]
    nvidia_smi: str | None


@dataclass(frozen=True)
class Machine:
    system: str | None
    kernel: str
    architecture: str
    glibc: str
    cpu: str | None
    # The lowest limits in force. None is what could not be read.
    cpus: int | float | None
    memory_bytes: int | None
    swap_bytes: int | None
    gpus: list[Gpu]
    system_python: str | None
    agent_python: str
    agent_is_root: bool
    host_cpus: int
    host_memory_bytes: int
    cuda: str | None
    # Each version that has a program of its own, such as python3.12.
    pythons: list[str]


@dataclass(frozen=True)
class SystemTree:
    """What a row without an image sees of the node."""

    links: dict[str, str]
    mounts: list[str]
    certificates: dict[str, str]
    search_paths: dict[str, str]


@dataclass(frozen=True)
class Hello:
    hardware: Machine
    sha256: str
    has_sandbox: bool
    hasher: str
    uid: int
    gid: int
    # The options that the node's bwrap knows, if it has one.
    bubblewrap: list[str] | None
    system_tree: SystemTree
    free_bytes: int


@dataclass(frozen=True)
class Checkup:
    machine: Machine
    docker: str | None
    bubblewrap_problem: str | None
    can_hash: bool
    free_bytes: int
    dies_at_logout: bool
    # Why `work_dir` cannot serve: at all, or for one kind of sandbox.
    work_dir_problem: str | None
    work_dir_problem_for: dict[str, str]


class Confinement(TypedDict):
    uid: int
    gid: int
    groups: list[int]
    memory: int
    processes: int


@dataclass(frozen=True)
class Start:
    """How far a starting system has come."""

    state: Literal["ready", "dead", "starting"]
    # Of the last reply, if there was one.
    status: int | None
    # As last seen, such as "[::1]:8000".
    listening: list[str]


@dataclass(frozen=True)
class Ending:
    """How a sandbox ended."""

    # As in a shell: 128 and more for a signal. None while it runs, or if nobody knows.
    status: int | None
    # The kernel killed one of its processes for that, though others may still run.
    out_of_memory: bool
    killed_from_outside: bool


@dataclass(frozen=True)
class Stopped:
    launched: bool
    stopped: bool
    # The size of the archive of /out.
    out: int


@dataclass
class SearchReport:
    places: list[str] = field(default_factory=list)
    files: int = 0
    bytes: int = 0
    unreadable: int = 0
    complete: bool = True
    found: dict[str, int] = field(default_factory=dict)
    # Why it is not complete, besides what was unreadable. Always in our own words.
    gaps: list[str] = field(default_factory=list)
    # Of the first files that hold the canary. They are not for the receipt.
    paths: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Wiped:
    files_overwritten: int
    files_unlinked: int
