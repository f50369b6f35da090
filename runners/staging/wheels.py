"""A row's packages: a lock's wheels, and the certificate authorities that a build trusts.

Only wheels are fetched, so no package's code runs here.
"""

import atexit
import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding
from packaging.utils import canonicalize_name

from sealrun.manifests.errors import BadInput, NotFetched
from sealrun.manifests.inputs.locks import Lock, LockedPackage
from sealrun.manifests.inputs.settings import NodeSettings
from sealrun.manifests.io.digests import sha256_json
from sealrun.manifests.io.files import read_text
from sealrun.manifests.io.trees import PinnedFile

# The oldest C library among the images that model servers are built on.
IMAGE_GLIBC = "2.28"
_OLDER_NAMES = {17: "manylinux2014", 12: "manylinux2010", 5: "manylinux1"}
_CA_HINT = "The node's `package_index_ca` in sealrun.toml names a PEM file on this machine."


def cache_folder(name: str) -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "sealrun" / name


@dataclass(frozen=True)
class Platform:
    """What wheels are chosen for."""

    python: str
    machine: str
    glibc: str

    @property
    def names(self) -> list[str]:
        """The best first."""
        names = []
        for minor in range(int((self.glibc or IMAGE_GLIBC).split(".")[1]), 4, -1):
            names.append(f"manylinux_2_{minor}_{self.machine}")
            if older_name := _OLDER_NAMES.get(minor):
                names.append(f"{older_name}_{self.machine}")
        return [*names, f"linux_{self.machine}"]


@dataclass(frozen=True)
class ListedWheel:
    # With this wheel's hash alone.
    package: LockedPackage
    pin: PinnedFile
    url: str


def gather_wheels(
    lock: Lock, platform: Platform, node_downloads: bool
) -> tuple[list[ListedWheel], dict[str, Path]]:
    """The wheels that the node is to download, and the others, which are fetched here."""
    packages = lock.packages_for(platform.python, platform.machine)
    listed = []
    if node_downloads:
        from sealrun.runners.staging.indexes import list_wheels  # Slow to import.

        listed = list_wheels(packages, platform)
    found = {wheel.package.place for wheel in listed}
    return listed, fetch_wheels(lock, [p for p in packages if p.place not in found], platform)


def fetch_wheels(
    lock: Lock, packages: Sequence[LockedPackage], platform: Platform
) -> dict[str, Path]:
    if not packages:
        return {}
    lines = sorted(package.line() for package in packages)
    of_lock = cache_folder("wheels") / sha256_json(lock.text)[:32]
    folder = of_lock / sha256_json([lines, platform.python, platform.names])[:32]
    if not folder.is_dir():
        of_lock.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=of_lock) as scratch:
            (Path(scratch) / "lock.txt").write_text("\n".join(lines) + "\n")
            wheels = Path(scratch) / "wheels"
            wheels.mkdir()
            earlier = _link_earlier(of_lock, packages, wheels)
            _download(Path(scratch), platform.python, platform.names)
            for wheel in set(wheels.iterdir()) - set(earlier.values()):
                if unfit := earlier.get(_package_of(wheel)):
                    unfit.unlink()
            with suppress(OSError):  # Another attempt was quicker.
                wheels.rename(folder)
    return {wheel.name: wheel for wheel in sorted(folder.glob("*.whl"))}


def _package_of(wheel: Path) -> str:
    return canonicalize_name(wheel.name.partition("-")[0])


def _link_earlier(of_lock: Path, packages: Sequence[LockedPackage], to: Path) -> dict[str, Path]:
    """One wheel a package, from those fetched for other platforms. pip keeps those that fit."""
    wanted = {canonicalize_name(package.requirement.name) for package in packages}
    linked: dict[str, Path] = {}
    for wheel in sorted(of_lock.glob("*/*.whl")):
        if (name := _package_of(wheel)) in wanted and name not in linked:
            with suppress(OSError):  # Without links, pip downloads it again.
                os.link(wheel, to / wheel.name)
                linked[name] = to / wheel.name
    return linked


def _download(scratch: Path, version: str, platforms: list[str]) -> None:
    command = [sys.executable, "-m", "pip", "download", "--quiet", "--disable-pip-version-check"]
    command += ["--no-input", "--require-hashes", "--no-deps", "--only-binary=:all:"]
    command += ["--implementation=cp", f"--python-version={version}"]
    command += [f"--platform={platform}" for platform in platforms]
    command += [f"--requirement={scratch}/lock.txt", f"--dest={scratch}/wheels"]
    pip = subprocess.Popen(
        command, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE
    )
    atexit.register(pip.kill)
    errors = pip.communicate()[1].decode(errors="replace")
    atexit.unregister(pip.kill)
    if pip.returncode:
        # pip's own words can hold the address of a private index, so they stay out of the receipt.
        said = errors[max(0, errors.find("ERROR")) :].strip()[:800]
        raise NotFetched(
            f"pip could not fetch the locked wheels for Python {version} on {platforms[0]}",
            hint="Check the network and the row's lock. An index that a lock names is not used: "
            "set PIP_EXTRA_INDEX_URL if you trust it, and PIP_CERT for a private certificate "
            f"authority. A package without a wheel needs [build]. pip said:\n{said}",
        )


def trusted_by_builds(workspace: Path, settings: NodeSettings) -> bytes | None:
    """The private ones beside pip's public ones, since a program's bundle is replaced whole."""
    if settings.package_index_ca is None:
        return None
    path = workspace / os.path.expanduser(settings.package_index_ca)
    try:
        private = x509.load_pem_x509_certificates(read_text(path, hint=_CA_HINT).encode())
    except ValueError as error:
        raise BadInput("holds no certificate in PEM", place=path, hint=_CA_HINT) from error
    public = files("pip").joinpath("_vendor/certifi/cacert.pem").read_bytes()
    # Written afresh, so that a key in the same file does not reach a stranger's install script.
    return b"\n".join([public, *(one.public_bytes(Encoding.PEM) for one in private)])
