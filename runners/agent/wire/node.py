"""What the agent says of the node and its GPUs."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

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
