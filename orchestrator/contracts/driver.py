"""A driver: a task's own program, such as a harness, which decides what is asked and grades it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

from sealrun.manifests.inputs.items import Items
from sealrun.manifests.inputs.pools import PoolRecord, write_sealed_file
from sealrun.orchestrator.contracts.prompt import Prompt
from sealrun.orchestrator.contracts.protocol import AnyProtocol
from sealrun.orchestrator.contracts.recording import Recording

# In an ending's log, with its `problem`.
PROBLEM_FILE = "problem.txt"
# Beyond two rounds. A place that comes free on the node must not wait for the link and the driver.
_SPARE_QUERIES = 6


def queries_at_once(pool: PoolRecord) -> int:
    """In an attempt and in every replay. An attempt adds those that wait for its judge."""
    return 2 * pool.concurrency + _SPARE_QUERIES


@dataclass(frozen=True, repr=False)
class TriedFolder:
    """What is sealed of a folder whose program has run against a dummy model."""

    items: Items
    # Of each request to the system.
    sizes: list[int]
    # For pool.json.
    description: dict[str, Any]
    # Sealed beside the items, by name.
    files: dict[str, bytes]
    # Its route and its body, for a dry run.
    first_request: tuple[str, dict[str, Any]]
    # What `seal` adds to its result. It is not stored.
    told: dict[str, Any]
    judge_prompts: Sequence[Prompt] = ()

    def save(self, folder: Path, recipient: Path, items: Items, record: PoolRecord) -> None:
        for name, data in self.files.items():
            write_sealed_file(folder, name, data, recipient)


@dataclass(frozen=True, repr=False)
class Ending:
    """All of it is private: it may quote items and gold."""

    # What the task's grader needs, as JSON. None unless every item was graded.
    grades: dict[str, Any] | None
    # Why there are none.
    problem: str
    # A tar file of the program's own logs, of what it printed, and of PROBLEM_FILE.
    log: bytes


class Driver(ABC):
    """For one run of the program. It touches no network, and knows no target."""

    protocol: ClassVar[type[AnyProtocol]]
    """What sends its prompts, in place of the protocol that the row names."""

    def __init__(
        self, pool: PoolRecord, items: Sequence[Any], read: Callable[[str], bytes]
    ) -> None:
        """`read` gives a file that was sealed beside the items, in the clear and unchecked."""
        self.pool, self.items, self.read = pool, items, read

    def row_files(self, pinned: Sequence[str]) -> list[str]:
        """Those of a row's pinned files that the program needs. They are kept with the replies."""
        return []

    def viewers(self, log: Path) -> list[str]:
        """Shell commands that each show an ending's log, unpacked in this folder."""
        return []

    @abstractmethod
    def is_installed(self) -> bool:
        """Whether `install` has nothing to fetch. It changes nothing."""

    @abstractmethod
    def install(self) -> None:
        """All that may take long, or need the network."""

    @abstractmethod
    def run(self, recording: Recording, at_once: int, row_files: Mapping[str, bytes]) -> Ending:
        """Until the program ends. It keeps up to `at_once` queries open."""

    @abstractmethod
    def stop(self) -> None:
        """From any thread, at any time. `run` then returns soon."""
