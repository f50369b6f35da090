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

from sealrun.manifests.errors import BadInput
from sealrun.manifests.progress import WaitingFor, current_listener
from sealrun.runners.staging.wheels import cache_folder
from sealrun.tasks.harness.environment.installing import writing_in
from sealrun.tasks.harness.environment.pins import TESTED, Pin, parse
from sealrun.tasks.harness.environment.requirements import Wanted
from sealrun.tasks.harness.environment.resolver import WITHOUT_WHEELS, Resolver, Unsolvable
from sealrun.tasks.harness.environment.sdists import built
from sealrun.tasks.harness.inside.messages import Harness

# The harness first.
_NEEDS = {"inspect": ("inspect-ai", "openai"), "lm-eval": ("lm-eval[api]",)}
_OLDEST_PYTHON = "3.11"


def lock(harness: Harness, folder: Path, also: tuple[str, ...] = ()) -> str:
    """Of the harness, the folder's requirements, and `also`."""
    if shipped := (path := TESTED / f"{'+'.join([harness, *also])}.lock").exists():
        tested = parse(text := path.read_text())
    else:
        tested = parse(text := (TESTED / f"{harness}.lock").read_text())
    resolver = Resolver(cache_folder("harnesses").absolute())
    wanted = Wanted(lambda: [*resolver.indexes, *resolver.links])
    place = wanted.read(folder)
    asked = [requirement for requirement, _ in (*wanted.requirements, *wanted.constraints)]
    if not shipped or not all(_is_met(requirement, tested) for requirement in asked):
        current_listener()(WaitingFor("the versions of the task's packages to be chosen"))
        lines = [*_NEEDS[harness], *also, *(str(one) for one, _ in wanted.requirements)]
        ours = next(pin for pin in tested if pin.name == Requirement(lines[0]).name)
        if all(ours.version in one.specifier for one in asked if one.name == ours.name):
            lines.append(f"{ours.name}=={ours.version}")
        with writing_in(cache := resolver.scratch), tempfile.TemporaryDirectory(dir=cache) as made:
            resolver.scratch = Path(made)
            try:
                text = _resolve(lines, wanted, text, resolver)
            except Unsolvable as error:
                raise _explained(error, wanted, place, ours) from error
    return _within_given_hashes(text, wanted) if wanted.hashes else text


def _is_met(requirement: Requirement, tested: list[Pin]) -> bool:
    pins = [pin for pin in tested if pin.name == requirement.name]
    name = f"{requirement.name}[{','.join(requirement.extras)}]"
    return (
        (not requirement.extras or name in _NEEDS["lm-eval"])
        and any(not pin.marker or pin.marker.evaluate() for pin in pins)
        and all(pin.version in requirement.specifier for pin in pins)
    )


def _resolve(lines: list[str], wanted: Wanted, preferred: str, resolver: Resolver) -> str:
    """uv would run a setup.py to learn what it needs. So it is told that one needs nothing, and
    then, once a version is chosen and built in the sandbox, what that does need.
    """
    scratch, sources = resolver.scratch, set(WITHOUT_WHEELS)
    (scratch / "wanted.txt").write_text("\n".join(lines))
    (scratch / "limits.txt").write_text("\n".join(str(one) for one, _ in wanted.constraints))
    pythons = [_OLDEST_PYTHON, f"3.{sys.version_info.minor}", platform.python_version()]
    learnt: dict[tuple[str, str], dict[str, object]] = {}
    while True:
        (scratch / "lock.txt").write_text(preferred)
        options = ["--universal", f"--python-version={pythons[0]}", "--generate-hashes"]
        options += ["--no-header", "--no-annotate", *(f"--no-binary={name}" for name in sources)]
        unknown: list[dict[str, object]] = [{"name": name} for name in sources]
        tables = _tables([*unknown, *learnt.values()])
        try:
            resolver.run(
                "compile", "wanted.txt", "-climits.txt", "-olock.txt", *options, tables=tables
            )
        except Unsolvable as error:
            if not error.without_wheels <= sources:
                sources |= error.without_wheels
            elif "Python" in error.reason and pythons[1:]:
                del pythons[0]
            else:
                raise
            continue
        text = (scratch / "lock.txt").read_text()
        new = [pin for pin in parse(text) if pin.name in sources and pin[:2] not in learnt]
        if not new:
            return text
        learnt |= {pin[:2]: _metadata(pin, built(pin, resolver)) for pin in new}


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


def _explained(error: Unsolvable, wanted: Wanted, file: Path, harness: Pin) -> BadInput:
    named = set(re.findall(r"[a-z0-9-]+", error.reason))
    places = [at for one, at in (*wanted.requirements, *wanted.constraints) if one.name in named]
    return BadInput(
        f"no versions of the packages fit: {error.reason[:1200]}",
        place=places[-1] if places else file,
        hint=f"Correct the name, or loosen the version. {harness.name} is {harness.version} unless "
        "the file names another. A private package needs its index in PIP_EXTRA_INDEX_URL.",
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
