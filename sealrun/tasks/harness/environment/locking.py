"""A lock that holds for any machine and Python, with the tested versions wherever they fit."""

import json
import platform
import re
import sys
import tempfile
import zipfile
from collections.abc import Iterator
from pathlib import Path

from packaging.metadata import parse_email
from packaging.requirements import Requirement

from sealrun.manifests.errors import BadInput, NotFetched, SealrunError
from sealrun.manifests.progress import waiting_for
from sealrun.runners.staging.resolver import (
    INDEX_HINT,
    Resolver,
    Unsolvable,
)
from sealrun.runners.staging.wheels import cache_folder
from sealrun.tasks.harness.environment.installing import writing_in
from sealrun.tasks.harness.environment.pins import TESTED, WITHOUT_WHEELS, Pin, parse
from sealrun.tasks.harness.environment.requirements import Wanted
from sealrun.tasks.harness.environment.sdists import built
from sealrun.tasks.harness.inside.messages import Harness

# The harness first.
_NEEDS = {"inspect": ("inspect-ai", "openai"), "lm-eval": ("lm-eval[api]",)}
_OLDEST_PYTHON = "3.11"


def lock(harness: Harness, folder: Path, also: tuple[str, ...] = ()) -> str:
    """Of the harness, the folder's requirements, and `also`."""
    shipped = TESTED / f"{'+'.join([harness, *also])}.lock"
    text = (shipped if shipped.exists() else TESTED / f"{harness}.lock").read_text()
    wanted, tested = Wanted(folder), parse(text)
    if not shipped.exists() or not all(_is_met(one, tested) for one, _ in wanted.all):
        lines = [*_NEEDS[harness], *also, *(str(one) for one, _ in wanted.requirements)]
        ours = next(pin for pin in tested if pin.name == Requirement(lines[0]).name)
        if all(ours.version in one.specifier for one, _ in wanted.all if one.name == ours.name):
            lines.append(f"{ours.name}=={ours.version}")
        constraints = [str(one) for one, _ in wanted.constraints]
        with (
            waiting_for("the versions of the task's packages to be chosen"),
            writing_in(cache := cache_folder("harnesses").absolute()),
            tempfile.TemporaryDirectory(dir=cache) as scratch,
        ):
            try:
                text = _Resolution(Resolver(Path(scratch)), text).of(lines, constraints)
            except Unsolvable as error:
                raise _explained(error, wanted, ours) from error
    return _within_given_hashes(text, wanted) if wanted.hashes else text


def _is_met(requirement: Requirement, tested: list[Pin]) -> bool:
    pins = [pin for pin in tested if pin.name == requirement.name]
    name = f"{requirement.name}[{','.join(requirement.extras)}]"
    return (
        (not requirement.extras or name in _NEEDS["lm-eval"])
        and any(not pin.marker or pin.marker.evaluate() for pin in pins)
        and all(pin.version in requirement.specifier for pin in pins)
    )


class _Resolution:
    """uv would run a setup.py to learn what its package needs. So it is told that such a package
    needs nothing, and then, once a version is chosen and built in the sandbox, what that needs.
    """

    def __init__(self, resolver: Resolver, preferred: str) -> None:
        self._resolver, self._preferred = resolver, preferred
        # A name goes from the first to the second, and never back.
        self._from_source, self._from_wheels = set(WITHOUT_WHEELS), set[str]()
        self._learnt: dict[tuple[str, str], dict[str, object]] = {}
        # The oldest that the lock is to hold for. Only a package that needs a newer one raises it.
        self._pythons = [_OLDEST_PYTHON, f"3.{sys.version_info.minor}", platform.python_version()]

    def of(self, requirements: list[str], constraints: list[str]) -> str:
        (self._resolver.scratch / "wanted.txt").write_text("\n".join(requirements))
        (self._resolver.scratch / "limits.txt").write_text("\n".join(constraints))
        while True:
            try:
                text = self._compile()
            except Unsolvable as error:
                self._loosen(error)
                continue
            sources = [pin for pin in parse(text) if pin.name in self._from_source]
            if not (new := [p for p in sources if p.is_for_linux and p[:2] not in self._learnt]):
                return text
            for pin in new:
                if pin.name not in WITHOUT_WHEELS and self._resolver.has_wheel(
                    pin.name, pin.version
                ):
                    self._take_wheels({pin.name})
                else:
                    self._learnt[pin[:2]] = _metadata(pin, built(pin, self._resolver))

    def _compile(self) -> str:
        options = ["-climits.txt", *(f"--no-binary={name}" for name in self._from_source)]
        unknown: list[dict[str, object]] = [{"name": name} for name in self._from_source]
        tables = _tables([*unknown, *self._learnt.values()])
        return self._resolver.lock(
            self._pythons[0], *options, preferred=self._preferred, tables=tables
        )

    def _loosen(self, error: Unsolvable) -> None:
        if names := error.without_source & self._from_source:
            self._take_wheels(names)
        elif names := error.without_wheels - self._from_source - self._from_wheels:
            self._from_source |= names
        elif "requested Python version" in error.reason and self._pythons[1:]:
            del self._pythons[0]
        else:
            raise error

    def _take_wheels(self, names: set[str]) -> None:
        self._from_source -= names
        self._from_wheels |= names


def _metadata(pin: Pin, wheel: Path) -> dict[str, object]:
    try:
        with zipfile.ZipFile(wheel) as archive:
            [name] = filter(re.compile(r"[^/]+\.dist-info/METADATA").fullmatch, archive.namelist())
            found = parse_email(archive.read(name))[0]
        if any(Requirement(line).url for line in found.get("requires_dist", [])):
            raise ValueError("it needs a package that is not from an index")
    except (zipfile.BadZipFile, ValueError) as error:
        hint = "Name another version of it in requirements.txt."
        raise BadInput(f"{pin.name} {pin.version} cannot be pinned: {error}", hint=hint) from error
    return {
        "name": pin.name,
        "version": pin.version,
        "requires-dist": found.get("requires_dist", []),
        "provides-extra": found.get("provides_extra", []),
    }


def _tables(packages: list[dict[str, object]]) -> Iterator[str]:
    for package in packages:
        yield "[[dependency-metadata]]"
        yield from (f"{key} = {json.dumps(value)}" for key, value in package.items())


def _explained(error: Unsolvable, wanted: Wanted, harness: Pin) -> SealrunError:
    # uv says the same of an index that refuses to answer.
    if re.search(rf" {harness.name}(\[\w+\])? was not found", error.reason):
        return NotFetched(f"no package index gave {harness.name}", hint=INDEX_HINT)
    named = set(re.findall(r"[a-z0-9-]+", error.reason))
    places = [at for one, at in wanted.all if one.name in named]
    return BadInput(
        f"no versions of the packages fit: {error.reason[:1200]}",
        place=places[-1] if places else wanted.file,
        hint=f"Correct the name, or loosen the version. {harness.name} is {harness.version} unless "
        "the file names another. A private package needs its index, with its login, in "
        "PIP_EXTRA_INDEX_URL.",
    )


def _within_given_hashes(text: str, wanted: Wanted) -> str:
    pins = parse(text)
    for requirement, hashes, place in wanted.hashes:
        for number, pin in enumerate(pins):
            if pin.name == requirement.name and pin.version in requirement.specifier:
                if not (both := tuple(sorted(hashes.intersection(pin.hashes)))):
                    cause = f"no file of {pin.name} {pin.version} in the index has these hashes"
                    raise BadInput(cause, place=place, hint="Check the index, or write them anew.")
                pins[number] = pin._replace(hashes=both)
    return "".join(map(str, pins))
