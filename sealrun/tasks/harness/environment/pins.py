"""A lock's text as packages. It may be a stranger's, so uv gets only what is written anew here."""

import re
from pathlib import Path
from typing import NamedTuple

from packaging.markers import Marker
from packaging.utils import canonicalize_name
from packaging.version import Version

from sealrun.manifests.errors import BadInput
from sealrun.manifests.inputs.locks import Lock
from sealrun.tasks.harness.formats import LOCK_FILE

# lm-eval needs them. Others are found out, at the cost of one more try each.
WITHOUT_WHEELS = frozenset({"rouge-score", "sqlitedict", "word2number"})
TESTED = Path(__file__).with_name("tested")
_HINT = "`sealrun seal` writes only names, versions, conditions and hashes. Seal the folder again."


class Pin(NamedTuple):
    name: str
    version: str
    marker: Marker | None
    hashes: tuple[str, ...]

    @property
    def is_for_linux(self) -> bool:
        """This is Linux, so only the Python and the CPU may be others."""
        return (
            not self.marker
            or any(
                self.marker.evaluate(
                    {
                        "python_version": py,
                        "python_full_version": f"{py}.99",
                        "platform_machine": cpu,
                    }
                )
                for py in (f"3.{minor}" for minor in range(11, 30))
                for cpu in ("x86_64", "aarch64")
            )
            or self.marker.evaluate()
        )

    def __str__(self) -> str:
        marker = f" ; {self.marker}" if self.marker else ""
        hashes = (f"--hash=sha256:{digest}" for digest in self.hashes)
        return " \\\n    ".join([f"{self.name}=={self.version}{marker}", *hashes]) + "\n"


def parse(lock: str) -> list[Pin]:
    if option := re.search(r"^[ \t]*-(?!-hash=)", lock, re.M):
        number = lock.count("\n", 0, option.start()) + 1
        raise BadInput("is an option", place=f"{LOCK_FILE}, line {number}", hint=_HINT)
    try:
        packages = Lock.parse(lock, Path(LOCK_FILE)).packages
    except BadInput as error:
        raise BadInput(error.cause, place=error.place, hint=_HINT) from error
    pins = []
    for package in packages:
        wanted = package.requirement
        try:
            version = str(Version(next(iter(wanted.specifier)).version))
        except ValueError as error:
            raise BadInput("names no version", place=package.place, hint=_HINT) from error
        pins.append(Pin(canonicalize_name(wanted.name), version, wanted.marker, package.hashes))
    return pins


def for_this_machine(lock: str) -> list[Pin]:
    try:
        here = [pin for pin in parse(lock) if not pin.marker or pin.marker.evaluate()]
    except (ValueError, KeyError) as error:
        raise BadInput("a condition cannot be decided", place=LOCK_FILE, hint=_HINT) from error
    return [pin._replace(marker=None) for pin in here]
