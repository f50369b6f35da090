"""What the agent sees of a sandbox, for the isolation gate."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Mount:
    point: str
    type: str
    writable: bool
    size: int | None
    source: str = ""

    @property
    def is_sysbox(self) -> bool:
        """Sysbox serves some kernel files through FUSE, to the containers within its own too."""
        kernel_file = self.point.startswith(("/proc/", "/sys/"))
        return kernel_file and (self.type, self.source) == ("fuse", "sysboxfs")


@dataclass(frozen=True)
class ProcessLimits:
    memory: int | None
    swap: int | None
    processes: int | None
    user_processes: int | None
    core_bytes: int | None


@dataclass(frozen=True)
class Processes:
    count: int
    uids: list[int]
    gids: list[int]
    with_capabilities: int
    may_gain_privileges: int
    shared_namespaces: list[str]
    mounts: list[Mount]
    # By mount point: whether it is the very folder that was hashed.
    pinned_mounts: dict[str, bool]
    environments_read: int
    variables: list[str]
    limits: ProcessLimits
    first_pid: int = 0


@dataclass(frozen=True)
class Interface:
    name: str
    up: bool
    loopback: bool


@dataclass(frozen=True)
class Network:
    links: list[Interface]
    outer_addresses: int
    routes_out: int

    @property
    def links_out(self) -> list[str]:
        """Tunnel devices that are down are harmless, and every namespace has some."""
        return [link.name for link in self.links if link.up and not link.loopback]

    @property
    def is_closed(self) -> bool:
        return not (self.links_out or self.outer_addresses or self.routes_out)


@dataclass(frozen=True)
class Reach:
    """Whether a listener of ours, outside the sandbox, was reached."""

    from_outside: bool
    from_inside: bool


@dataclass(frozen=True)
class Observation:
    """All that the isolation gate checks."""

    sandbox_id: str | None
    processes: Processes
    network: Network
    probed_its_network: bool
    # By protocol. It is tried only where no packet can leave the node.
    escape: dict[str, Reach] | None
    swap_bytes: int | None
