"""What an attempt needs for a row that is served by our shim."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from manifests.receipt import Check
from manifests.results import Result
from manifests.row import Row
from runners.agent.common import Json
from runners.agent.timing import Exchange

# Port, method, route and body: one untimed request to any port inside the sandbox.
Call = Callable[[int, str, str, bytes], Exchange]


def shim_files(row: Row, folder: Path) -> dict[str, bytes]:
    """Mounted read-only at /sealrun, pinned by hash, and checked on the node."""
    raise NotImplementedError


def shim_command(row: Row) -> list[str]:
    raise NotImplementedError


def shim_deviations(row: Row) -> list[str]:
    raise NotImplementedError


def shim_rules(row: Row) -> dict[str, str]:
    raise NotImplementedError


def shim_checks(call: Call, row: Row, files: Mapping[str, bytes]) -> list[Check]:
    raise NotImplementedError


def shim_counters(call: Call, row: Row) -> Json | None:
    """Read just before the scored pass, and again just after it."""
    raise NotImplementedError


def reconcile(before: Json | None, after: Json | None, results: Sequence[Result]) -> Json:
    """It is published, so it holds only numbers, booleans and words of our own."""
    raise NotImplementedError
