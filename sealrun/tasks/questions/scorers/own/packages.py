"""The installed packages that a scorer imports, pinned by the contents of their files."""

import importlib.util
import os
import sys
from collections.abc import Iterable, Iterator, Mapping
from importlib import metadata
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from sealrun.manifests.errors import BadInput
from sealrun.manifests.evidence.scores import ScorerPackage
from sealrun.manifests.io.digests import sha256_file, sha256_json
from sealrun.tasks.questions.scorers.own.bundle import Bundle
from sealrun.tasks.questions.scorers.own.scan import Module

# They say how a package was installed, and not what it is.
_BY_THE_INSTALLER = {"RECORD", "INSTALLER", "REQUESTED", "direct_url.json", "uv_cache.json"}


def locations(module: str) -> list[Path]:
    """Where sealrun's own Python finds a top-level module. Nothing is imported."""
    try:
        spec = importlib.util.find_spec(module)
    except (ImportError, ValueError):
        return []
    if spec is None:
        return []
    found = spec.submodule_search_locations or ([str(spec.origin)] if spec.has_location else [])
    return [Path(path).absolute() for path in found]


def providers(module: str) -> list[str]:
    """The names of the packages that installed a top-level module."""
    return [
        canonicalize_name(one.name)
        for path in locations(module)
        for one in metadata.distributions(path=[str(path.parent)])
        if path.name in _tops(one)
    ]


def _tops(package: metadata.Distribution) -> dict[str, Path]:
    """Its files and folders in site-packages. Debian's packages have no RECORD."""
    if record := package.read_text("RECORD"):
        names = {line.partition(",")[0].strip('"').split("/")[0] for line in record.splitlines()}
    else:
        modules = (package.read_text("top_level.txt") or "").split()
        names = {path.name for module in modules for path in locations(module)}
    names -= {"", ".", "..", "__pycache__"}
    paths = {name: Path(str(package.locate_file(name))).absolute() for name in sorted(names)}
    return {name: path for name, path in paths.items() if path.exists()}


def _installed(name: str) -> metadata.Distribution | None:
    try:
        return metadata.distribution(name)
    except (metadata.PackageNotFoundError, ValueError):
        return None


def with_requirements(names: Iterable[str]) -> set[str]:
    """Those of them that are installed, and all that they require."""
    found, waiting = set[str](), list(names)
    while waiting:
        if (name := canonicalize_name(waiting.pop())) in found or not (one := _installed(name)):
            continue
        found.add(name)
        for line in one.requires or ():
            try:
                required = Requirement(line)
            except InvalidRequirement:
                continue  # If it is imported, that is noticed.
            if not required.marker or required.marker.evaluate({"extra": ""}):
                waiting.append(required.name)
    return found


def paths_of(names: Iterable[str]) -> dict[str, Path]:
    installed = filter(None, map(_installed, names))
    return {top: path for one in installed for top, path in _tops(one).items()}


def _files(top: Path) -> Iterator[Path]:
    """Without compiled copies, which the sandbox does not read."""
    if top.is_file():
        yield top
    for folder, below, names in os.walk(top):
        below[:] = [name for name in below if name != "__pycache__"]
        left_out = _BY_THE_INSTALLER if folder.endswith(".dist-info") else ()
        yield from (Path(folder, name) for name in names if name not in left_out)


def pins(names: Iterable[str]) -> dict[str, ScorerPackage]:
    found = {}
    for name in sorted(names):
        if one := _installed(name):
            files = ((top, file) for top in _tops(one).values() for file in _files(top))
            hashes = {str(f.relative_to(t.parent)): sha256_file(f) for t, f in files if f.is_file()}
            found[name] = ScorerPackage(version=one.version, sha256=sha256_json(hashes))
    return found


def imported_by(bundle: Bundle) -> dict[str, ScorerPackage]:
    """Those that its main file names, as they are here."""
    needs = Module(bundle.manifest.entry, bundle.source).imports()
    modules = {need.what.partition(".")[0] for need in needs if need.kind == "import"}
    found = map(providers, modules - sys.stdlib_module_names)
    return pins(with_requirements(name for names in found for name in names))


def differences(pinned: Mapping[str, ScorerPackage]) -> list[str]:
    here, found = pins(pinned), []
    for name, pin in pinned.items():
        if name not in here:
            found.append(f"{name} {pin.version} is not installed")
        elif here[name].version != pin.version:
            found.append(f"{name} is {here[name].version}, not {pin.version}")
        elif here[name] != pin:
            found.append(f"{name} {pin.version} has other files")
    return found


def require(pinned: Mapping[str, ScorerPackage], pool: str) -> None:
    if found := differences(pinned):
        wanted = " ".join(f"{name}=={pin.version}" for name, pin in pinned.items())
        raise BadInput(
            f"the scorer's packages are not those that the pool pins: {'; '.join(found)}",
            hint=f"Put them back with `pip install --force-reinstall {wanted}`. Or pin those that "
            f"are here, and score every row again: sealrun amend --pool {pool} --scorer FILE.py "
            "--why TEXT",
        )
