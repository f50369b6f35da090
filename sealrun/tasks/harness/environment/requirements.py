"""What a task's folder asks for, in requirements.txt or else in pyproject.toml."""

import re
import tomllib
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from sealrun.manifests.errors import BadInput
from sealrun.manifests.io.files import read_text
from sealrun.runners.staging.resolver import Sources

_HASH = re.compile(r"\s+--hash[=\s]\s*(\w+):(\w+)")
_OPTION = re.compile(r"(--[\w-]+|-\w)[\s=]*(.*)")
_INCLUDES = {"-r": False, "--requirement": False, "-c": True, "--constraint": True}
_SOURCES = {
    "-i": "PIP_INDEX_URL",
    "--index-url": "PIP_INDEX_URL",
    "--extra-index-url": "PIP_EXTRA_INDEX_URL",
    "-f": "PIP_FIND_LINKS",
    "--find-links": "PIP_FIND_LINKS",
}
_WITHOUT_EFFECT = {"--require-hashes", "--prefer-binary", "--only-binary", "--trusted-host"}
_THE_FOLDER = re.compile(r"(?:(?:-e|--editable)[\s=]*)?(?:file:)?\./?(?:\[([\w\s,.-]*)\])?")
_NOT_FROM_AN_INDEX = re.compile(r"-e|--editable|[^;]*([/@]|\.(whl|zip|tar\.gz)\s*($|[;\[]))|\.")
_COPY_IT = (
    "Name a release, as in `name==1.2`. Or put the package's modules in the task's folder (a wheel "
    "can be unzipped there), where they are sealed with it, and list only what they need."
)
_LIST_THEM = "List the task's packages in a requirements.txt beside it. An empty one will do."


class Wanted:
    """Each requirement is beside its place."""

    def __init__(self, folder: Path) -> None:
        self.requirements: list[tuple[Requirement, str]] = []
        self.constraints: list[tuple[Requirement, str]] = []
        self.hashes: list[tuple[Requirement, set[str], str]] = []
        self._project, self._seen = folder / "pyproject.toml", set[object]()
        self.file = folder / "requirements.txt"
        if self.file.exists():
            self._read_list(self.file, constrains=False)
        elif self._project.exists():
            self.file = self._project
            self._read_project("")
        self.all = [*self.requirements, *self.constraints]

    def _read_list(self, path: Path, constrains: bool) -> None:
        if (key := (path.resolve(), constrains)) in self._seen:
            return
        self._seen.add(key)
        for line, place in _entries(path):
            if own := _THE_FOLDER.fullmatch(line):
                if not self._project.exists():
                    hint = "The folder is sealed whole. In place of this line, list what it needs."
                    raise BadInput("the folder has no pyproject.toml", place=place, hint=hint)
                self._read_project(own[1] or "")
            elif not (option := _OPTION.fullmatch(line)) or option[1] in ("-e", "--editable"):
                self._add(line, place, constrains)
            elif option[1] in _INCLUDES:
                if not (other := path.parent / option[2].strip("'\"")).is_file():
                    hint = f"Name a file of this machine, by its path from {path.parent}."
                    raise BadInput("names a file that is not there", place=place, hint=hint)
                self._read_list(other, constrains or _INCLUDES[option[1]])
            else:
                self._check_option(option[1], option[2], place)

    def _check_option(self, name: str, value: str, place: str) -> None:
        if name in _SOURCES:
            pips = Sources()
            if _bare(value) not in map(_bare, [*pips.indexes, *pips.links]):
                raise BadInput(
                    f"{name} names a source that pip is not set to use, and a lock keeps none",
                    place=place,
                    hint=f"Remove the line. If a package is only there, set {_SOURCES[name]} to "
                    "it; whoever measures with the pool or checks its scores must do so too.",
                )
        elif name not in _WITHOUT_EFFECT:
            hint = "Remove it. To get a pre-release or any other version, name that version."
            raise BadInput(f"the option {name} is not supported", place=place, hint=hint)

    def _add(self, line: str, place: str, constrains: bool = False) -> None:
        if _NOT_FROM_AN_INDEX.match(line):
            cause = "names an address or a path, and only packages from an index can be pinned"
            raise BadInput(cause, place=place, hint=_COPY_IT)
        try:
            requirement = Requirement(_HASH.sub("", line))
            if requirement.marker:
                requirement.marker.evaluate()
        except (ValueError, KeyError, RecursionError) as error:
            hint = "Write one package on each line, as in `name`, `name>=1.2` or `name[extra]==1`."
            raise BadInput(f"{line[:80]!r} is no requirement", place=place, hint=hint) from error
        requirement.name = canonicalize_name(requirement.name)
        (self.constraints if constrains else self.requirements).append((requirement, place))
        if hashes := {digest for kind, digest in _HASH.findall(line) if kind == "sha256"}:
            self.hashes.append((requirement, hashes, place))

    def _read_project(self, extras: str) -> None:
        path = self._project
        try:
            whole = tomllib.loads(read_text(path))
            project, tools = whole.get("project", {}), whole.get("tool", {})
            if "dependencies" in [*project.get("dynamic", ()), *tools.get("poetry", ())]:
                raise ValueError("they are not listed under [project]")
            lists = [project.get("dependencies", [])]
            for extra in extras.replace(",", " ").split():
                if extra not in project.get("optional-dependencies", ()):
                    raise ValueError(f"it has no extra {extra!r}")
                lists.append(project["optional-dependencies"][extra])
            elsewhere = set(map(canonicalize_name, tools.get("uv", {}).get("sources", ())))
            if not all(isinstance(lines, list) for lines in lists):
                raise ValueError("they are not a list")
            for line in chain(*lists):
                self._add(line, str(path))
                if (name := self.requirements[-1][0].name) in elsewhere:
                    raise ValueError(f"{name} is not from an index, but from [tool.uv.sources]")
        except (ValueError, TypeError, AttributeError) as error:
            cause = f"its dependencies cannot be taken: {error}"
            raise BadInput(cause, place=path, hint=_LIST_THEM) from error


def _bare(source: str) -> str:
    return re.sub(r"//[^/]*@", "//", source.strip("'\"")).rstrip("/")


def _entries(path: Path) -> Iterator[tuple[str, str]]:
    entry, start = "", 0
    for number, line in enumerate([*read_text(path).split("\n"), ""], 1):
        start, line = start or number, re.sub(r"(^|\s)#.*", "", line).rstrip()
        entry += line.removesuffix("\\")
        if not line.endswith("\\"):
            if entry.strip():
                yield entry.strip(), f"{path}, line {start}"
            entry, start = "", 0
