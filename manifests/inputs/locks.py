"""A row's lists of Python packages: a hash lock that it brings, or what its first build gave."""

import re
import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from sealrun.manifests.errors import BadInput
from sealrun.manifests.io.files import MIB, read_text

PACKAGES_FILE = "PACKAGES.txt"
_LARGEST_LOCK = 16 * MIB
_HASH = re.compile(r"\s--hash[= ]\s*sha256:([0-9a-f]{64})\b")
# An index may list these beside a file's SHA-256. The node checks only that.
_OTHER_HASH = re.compile(r"\s--hash[= ]\s*(md5|sha1|sha224|sha384|sha512|blake2b):[0-9a-f]+\b")
# What pip-compile and uv write about where to look. None of it is obeyed.
_OPTION = re.compile(
    r"\s*(-[if]|--(index-url|extra-index-url|find-links|trusted-host|no-index|no-binary"
    r"|only-binary|prefer-binary|pre|require-hashes))([\s=]|$)"
)
_HINT = "Write it with `uv pip compile --generate-hashes` or `pip-compile --generate-hashes`."
_EXPORT = "Export it: `uv export --no-dev --no-emit-project -o requirements.lock`."
_ELSEWHERE = (
    "If it is the project itself, export with `--no-emit-project` and give its source as `code`. "
    "Otherwise install it with [build]."
)


@dataclass(frozen=True)
class LockedPackage:
    requirement: Requirement
    hashes: tuple[str, ...]
    place: str

    def line(self) -> str:
        hashes = " ".join(f"--hash=sha256:{digest}" for digest in self.hashes)
        return f"{self.requirement.name}{self.requirement.specifier} {hashes}"

    def applies_to(self, python: str, machine: str) -> bool:
        full = python if python.count(".") > 1 else f"{python}.0"
        target = {
            "python_version": ".".join(python.split(".")[:2]),
            "python_full_version": full,
            "implementation_version": full,
            "implementation_name": "cpython",
            "platform_python_implementation": "CPython",
            "os_name": "posix",
            "sys_platform": "linux",
            "platform_system": "Linux",
            "platform_machine": machine,
            # Left out, they would be the controller's.
            "platform_release": "0",
            "platform_version": "",
        }
        try:
            return self.requirement.marker is None or self.requirement.marker.evaluate(target)
        except (ValueError, KeyError, RecursionError) as error:
            cause = "its condition, after the semicolon, cannot be decided"
            raise BadInput(cause, place=self.place, hint=_HINT) from error


@dataclass(frozen=True)
class Lock:
    text: str
    packages: tuple[LockedPackage, ...]

    @classmethod
    def load(cls, path: Path) -> Self:
        return cls.parse(read_text(path, most=_LARGEST_LOCK), path)

    @classmethod
    def parse(cls, text: str, path: Path) -> Self:
        """Only `name==version` with hashes: a stranger's lock may not steer pip elsewhere."""
        if re.search(r"^\[\[package\]\]", text, re.M):
            cause = "is a project's own lock, which does not say what to install"
            raise BadInput(cause, place=path, hint=_EXPORT)
        if re.search(r"^lock-version\s*=", text, re.M):
            text = _from_pylock(text, path)
        lines = [line.rstrip() for line in text.split("\n")]
        # Options are left out of the text too: it is published, and an address can hold a login.
        numbered = [
            (n, line) for n, line in enumerate(lines, 1) if line and not _OPTION.match(line)
        ]
        packages, parts, start = [], list[str](), 1
        for number, line in [*numbered, (0, "")]:
            start = start if parts else number
            line = re.sub(r"(^|\s)#.*", "", line).strip()
            parts.append(line.removesuffix("\\"))
            if not line.endswith("\\"):
                if entry := " ".join(parts).strip():
                    packages.append(_package(entry, f"{path}, line {start}"))
                parts = []
        if not packages:
            raise BadInput("lists no packages", place=path, hint=_HINT)
        # The text is pinned by hash, which an editor's blank lines and spaces must not change.
        return cls("".join(f"{line}\n" for _, line in numbered), tuple(packages))

    def packages_for(self, python: str, machine: str) -> list[LockedPackage]:
        return [package for package in self.packages if package.applies_to(python, machine)]


def _from_pylock(text: str, path: Path) -> str:
    """The standard pylock.toml as requirement lines, without its addresses."""
    lines = []
    try:
        for package in tomllib.loads(text)["packages"]:
            if "version" not in package or package.keys() & {"directory", "vcs", "archive"}:
                cause = f"{package['name']!r} is not a package from an index"
                raise BadInput(cause, place=path, hint=_ELSEWHERE)
            words = [f"{package['name']}=={package['version']}"]
            if marker := package.get("marker"):
                words.append(f"; {marker}")
            files = package.get("wheels") or [package["sdist"]]
            words += [f"--hash=sha256:{file['hashes']['sha256']}" for file in files]
            lines.append(" ".join(words))
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        cause = "is not a pylock.toml with a SHA-256 for every file"
        raise BadInput(cause, place=path, hint=_HINT) from error
    return "\n".join(lines)


def _package(entry: str, place: str) -> LockedPackage:
    if re.match(r"-e\b|--editable|[./]|[^\s;@]+\s*@|[\w+]+://", entry):
        cause = "names a folder or an address, and only packages from an index are taken"
        raise BadInput(cause, place=place, hint=_ELSEWHERE)
    try:
        requirement = Requirement(_OTHER_HASH.sub("", _HASH.sub("", entry)).strip())
    except (ValueError, SyntaxError, RecursionError) as error:
        cause = "is not `name==version --hash=sha256:...`"
        raise BadInput(cause, place=place, hint=_HINT) from error
    operators = [s.operator if "*" not in s.version else "*" for s in requirement.specifier]
    exact = operators in (["=="], ["==="])
    if not exact or not _HASH.search(entry):
        cause = f"{requirement.name} needs an exact version (==) and a --hash"
        raise BadInput(cause, place=place, hint=_HINT)
    package = LockedPackage(requirement, tuple(_HASH.findall(entry)), place)
    package.applies_to("3.12", "x86_64")  # So that a bad condition shows before a node is rented.
    return package


def packages_text(packages: list[str]) -> bytes:
    return "".join(f"{package}\n" for package in packages).encode()


def read_packages(path: Path) -> list[str] | None:
    if not path.exists():
        return None
    packages = []
    for number, line in enumerate(read_text(path).split("\n"), 1):
        if line := line.partition("#")[0].strip():
            if not (match := re.fullmatch(r"([\w.-]+)\s*==\s*([\w.+!-]+)", line)):
                hint = "Correct it, or delete the file so that the next build is pinned afresh."
                raise BadInput("is not `name==version`", place=f"{path}, line {number}", hint=hint)
            packages.append(f"{canonicalize_name(match[1])}=={match[2]}")
    return sorted(packages) or None
