"""A package as its files describe it, from pip's indexes or from git."""

import io
import re
import tarfile
import tempfile
import tomllib
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from email.utils import getaddresses
from pathlib import Path
from typing import Any

from packaging.metadata import parse_email
from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from sealrun.manifests.errors import BadInput
from sealrun.manifests.inputs.row import Build
from sealrun.manifests.io.parsing import validate
from sealrun.runners.staging import git
from sealrun.runners.staging.resolver import INDEX_HINT, Sources

_HINT = "Give NAME, 'NAME[EXTRA]==VERSION', or a git address such as https://HOST/ORG/REPO@TAG."
_ADDRESS = re.compile(
    r"((?P<name>[\w.-]+)(\[(?P<extras>[\w., -]*)\])?\s*@\s*)?(git\+)?"
    r"(?P<git>\w+://[^/\s]*/[^@#\s]+?)/?((@|/tree/)(?P<ref>[^#\s]+))?(#(?P<more>\S*))?"
)
_READ = re.compile(r".*\.py|(.*/)?(METADATA|PKG-INFO|entry_points\.txt|pyproject\.toml)")
_LARGEST_FILE, _MOST_BYTES = 2**20, 2**27


@dataclass
class Package:
    # As pip takes it, with the version or the commit.
    pinned: str = ""
    name: str = ""
    version: str = ""
    python: SpecifierSet = field(default_factory=SpecifierSet)
    # Those of its extras too.
    requires: list[Requirement] = field(default_factory=list)
    extras: set[str] = field(default_factory=set)
    # The module behind each of its commands.
    scripts: dict[str, str] = field(default_factory=dict)
    files: dict[str, str] = field(default_factory=dict)
    # Keys of a row.
    credits: dict[str, Any] = field(default_factory=dict)
    checkout: dict[str, str] = field(default_factory=dict)


def requirement(spec: str, place: str) -> Requirement:
    try:
        return Requirement(spec)
    except InvalidRequirement:
        raise BadInput(f"{spec[:200]!r} names no package", place=place, hint=_HINT) from None


def fetched(spec: str, sources: Sources) -> Package:
    address = _ADDRESS.fullmatch(spec.strip())
    try:
        if address:
            return _from_git(address)
        return _from_index(requirement(spec, "--package"), sources)
    except (ValueError, TypeError, AttributeError, zipfile.BadZipFile, tarfile.TarError) as error:
        hint = "Try another version, or write the row yourself (docs/recipes.md)."
        cause = f"its metadata cannot be read: {str(error)[:200]}"
        raise BadInput(cause, place="--package", hint=hint) from error


def _from_index(wanted: Requirement, sources: Sources) -> Package:
    # As with pip, a pre-release will do if there is nothing else.
    tries = (str(wanted.specifier), str(wanted.specifier & ">=0.dev0"))
    found = next(
        (f for one in tries for f in sources.files_of(wanted.name, one, wheels=True)), None
    )
    if found is None or wanted.url:
        cause = f"no package index has {wanted.name}{wanted.specifier}"
        raise BadInput(cause, place="--package", hint=f"Check its name and version. {INDEX_HINT}")
    package = _described(_files(io.BytesIO(found[1]), is_zip=found[0].endswith((".whl", ".zip"))))
    extras = _with_extras(package, wanted.extras)
    package.pinned = f"{wanted.name}{extras}=={Version(package.version)}"
    return package


def _from_git(address: re.Match[str]) -> Package:
    given = {"git": address["git"], "ref": address["ref"] or "HEAD", "install": ["true"]}
    validate(given, Build, place="--package", hint=_HINT)
    url, commit = address["git"], git.resolve(address["git"], address["ref"] or "HEAD")
    with tempfile.NamedTemporaryFile() as tar:
        git.archive(url, commit, Path(tar.name))
        files = _files(io.BytesIO(tar.read()), is_zip=False)
    inner = "".join(re.findall(r"subdirectory=([\w./-]+)", address["more"] or "")[:1]).strip("/")
    folder = f"{inner}/" if inner else ""
    files = {p.removeprefix(folder): text for p, text in files.items() if p.startswith(folder)}
    if not files.keys() & {"pyproject.toml", "setup.py"}:
        hint = "Add #subdirectory=FOLDER to the address, or write its install lines under [build]."
        raise BadInput("has no pyproject.toml or setup.py", place=url, hint=hint)
    package = _of_project(files)
    extras = _with_extras(package, set(re.findall(r"[\w.-]+", address["extras"] or "")))
    package.checkout = {"git": url, "ref": commit}
    package.pinned = f"./{inner}{extras}"
    if name := package.name or address["name"]:
        where = f"#subdirectory={inner}" if inner else ""
        package.pinned = f"{Requirement(name).name}{extras} @ git+{url}@{commit}{where}"
    if url.startswith("https://"):
        package.credits["links"] = {"source": url} | package.credits["links"]
    return package


def _with_extras(package: Package, asked: set[str]) -> str:
    """Those that were asked for, or else the one for serving. Gives them as pip spells them."""
    conditions = " ".join(str(one.marker) for one in package.requires)
    package.extras = asked or set(re.findall(r'extra == "(serve|server|serving)"', conditions))
    return f"[{','.join(sorted(package.extras))}]" if package.extras else ""


def _files(data: io.BytesIO, *, is_zip: bool) -> dict[str, str]:
    def members() -> Iterator[tuple[str, int, Any]]:
        if is_zip:
            wheel = zipfile.ZipFile(data)
            yield from ((m.filename, m.file_size, wheel.open(m)) for m in wheel.infolist())
        else:
            with tarfile.open(fileobj=data) as tar:
                yield from ((m.name, m.size, tar.extractfile(m)) for m in tar if m.isfile())

    found, room = {}, _MOST_BYTES
    for path, size, file in members():
        if _READ.fullmatch(path) and size <= min(room, _LARGEST_FILE):
            found[path], room = file.read(size).decode(errors="replace"), room - size
    return found


def _described(files: dict[str, str]) -> Package:
    def outermost(*names: str) -> str:
        paths = (path for path in files if path.endswith(names))
        return files.get(min(paths, key=lambda path: path.count("/"), default=""), "")

    said = parse_email(outermost(".dist-info/METADATA", "/PKG-INFO"))[0]
    named = (name for name, _ in getaddresses([said.get("author_email", "")]) if name)
    return Package(
        name=said.get("name", ""),
        version=said.get("version", ""),
        python=SpecifierSet(said.get("requires_python", "")),
        requires=list(map(Requirement, said.get("requires_dist", []))),
        scripts=dict(re.findall(r"(?m)^(\S+?) *= *([\w.]+):", outermost("/entry_points.txt"))),
        files=files,
        credits=_credits(
            said.get("author") or ", ".join(named),
            said.get("license_expression") or said.get("license"),
            said.get("classifiers", []),
            {"homepage": said.get("home_page", "")} | said.get("project_urls", {}),
        ),
    )


def _of_project(files: dict[str, str]) -> Package:
    said = tomllib.loads(files.get("pyproject.toml", "")).get("project", {})
    requires, licence = list(map(Requirement, said.get("dependencies", []))), said.get("license")
    for extra, lines in said.get("optional-dependencies", {}).items():
        requires += [
            Requirement(f"{line.partition(';')[0]} ; extra == {extra!r}") for line in lines
        ]
    return Package(
        name=said.get("name", ""),
        version=said.get("version", ""),
        python=SpecifierSet(said.get("requires-python", "")),
        requires=requires,
        scripts={name: at.partition(":")[0] for name, at in said.get("scripts", {}).items()},
        files=files,
        credits=_credits(
            ", ".join(one["name"] for one in said.get("authors", []) if "name" in one),
            licence.get("text") if isinstance(licence, dict) else licence,
            said.get("classifiers", []),
            said.get("urls", {}),
        ),
    )


def _credits(
    author: str, licence: str | None, classifiers: list[str], urls: dict[str, str]
) -> dict[str, Any]:
    # Some give the licence's whole text.
    classified = [one.rpartition(":: ")[2] for one in classifiers if one.startswith("License ::")]
    short = (one for one in (licence or "", *classified) if 0 < len(one.strip()) <= 80)
    links = {url: name.lower() for name, url in urls.items() if re.fullmatch("https://[!-~]+", url)}
    return {
        "author": author.strip()[:200],
        "licence": next(short, None),
        "links": {name: url for url, name in list(links.items())[:4] if name.strip()},
    }
