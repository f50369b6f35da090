"""Messages about checking a node, and about starting and removing a sandbox."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal, TypedDict

from sealrun.runners.agent.wire.node import Machine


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
