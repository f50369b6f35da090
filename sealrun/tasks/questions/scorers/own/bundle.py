"""A scorer with all that it needs, and the one hash that pins it."""

import base64
import json
import posixpath
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Annotated, Literal, NamedTuple, Self

from pydantic import AfterValidator, Field

from sealrun.manifests.errors import BadInput
from sealrun.manifests.evidence.scores import ScorerPackage
from sealrun.manifests.fields import Sha256, StoredModel
from sealrun.manifests.io.digests import sha256
from sealrun.manifests.io.files import MIB, read_bytes
from sealrun.manifests.io.parsing import load_json

SCORER_FILE = "scorer.py"
# Its folder in the sandbox, and its working folder. The levels above leave room for ../data.
TOP, FOLDER = "/scorer", "/scorer/_/_/_/_"
# Each file takes a descriptor while the sandbox starts.
MOST_FILES, MOST_BYTES = 500, 256 * MIB
# No Python source starts so.
_PACKED = b"\0"


def name_of(path: str) -> str:
    """Of a path in the sandbox: from the scorer's folder, or else absolute."""
    if path.startswith("~"):
        return path
    whole = posixpath.normpath(posixpath.join(FOLDER, path))
    return posixpath.relpath(whole, FOLDER) if f"{whole}/".startswith(f"{TOP}/") else whole


def is_outside(name: str) -> bool:
    return name.startswith(("/", "~"))


class Need(NamedTuple):
    """Something that a scorer reaches for."""

    # `optional` is a package's import, and `root` a folder on sys.path. `denied` is the network,
    # a program or a file to write.
    kind: Literal["open", "stat", "glob", "import", "optional", "root", "denied"]
    # A path in the sandbox, or a module's name.
    what: str
    line: str = ""

    @property
    def name(self) -> str:
        return name_of(self.what) if self.kind in ("open", "stat", "glob", "root") else self.what

    @property
    def key(self) -> str:
        kind = {"open": "file", "stat": "file", "optional": "import"}.get(self.kind, self.kind)
        return f"{kind} {self.name}"


def _checked(name: str) -> str:
    if "\0" in name or is_outside(name) or name_of(name) != name.removesuffix("/"):
        raise ValueError("is not a path from the scorer's folder")
    return name


_Name = Annotated[str, AfterValidator(_checked)]


class Manifest(StoredModel):
    version: Literal[1] = 1
    entry: _Name
    files: dict[_Name, Sha256] = Field(max_length=MOST_FILES)
    # Files that it lists or looks for, but does not open. A folder's ends in a slash.
    names: list[_Name] = Field(default_factory=list, max_length=MOST_FILES)
    # Folders that are sealed with all that they held.
    whole: list[_Name] = Field(default_factory=list)
    # The keys of needs for which there was nothing more to take, such as an optional file.
    settled: list[str] = Field(default_factory=list)
    packages: dict[str, ScorerPackage] = Field(default_factory=dict)


@dataclass(frozen=True)
class Bundle:
    manifest: Manifest
    files: Mapping[str, bytes]
    # Its scores are only compared with signed ones, so the packages may be the verifier's own.
    is_for_checking: bool = False

    @classmethod
    def of_source(cls, source: bytes) -> Self:
        files = {SCORER_FILE: source}
        return cls(Manifest(entry=SCORER_FILE, files={SCORER_FILE: sha256(source)}), files)

    @property
    def source(self) -> bytes:
        return self.files[self.manifest.entry]

    @property
    def is_one_file(self) -> bool:
        """It then has its file's hash, as every scorer of format 2 has."""
        held = self.manifest
        more = held.names or held.whole or held.settled or held.packages
        return len(self.files) == 1 and not more

    @cached_property
    def _text(self) -> bytes:
        fields = self.manifest.model_dump(exclude_defaults=True) | {"version": 1}
        return json.dumps(fields, indent=2, sort_keys=True).encode() + b"\n"

    @property
    def sha256(self) -> str:
        return sha256(self.source if self.is_one_file else self._text)

    @cached_property
    def _known(self) -> tuple[set[str], set[str]]:
        """What is settled, and the folders that the sandbox has."""
        paths = (Path(FOLDER, name) for name in (*self.files, *self.manifest.names))
        folders = {name_of(str(folder)) for path in paths for folder in path.parents}
        named = {name.removesuffix("/") for name in self.manifest.names if name.endswith("/")}
        return set(self.manifest.settled), folders | named

    def meets(self, need: Need) -> bool:
        """Whether the sandbox answers as the scorer's own folder did when it was sealed."""
        (settled, folders), name = self._known, need.name
        if need.kind == "root" or need.key in settled:
            return True
        if need.kind not in ("open", "stat", "glob"):
            return need.kind == "optional" and self.is_for_checking
        if any(name.startswith(f"{folder}/") for folder in self.manifest.whole):
            return True
        is_named = need.kind == "stat" and name in self.manifest.names
        return name in self.files or is_named or (need.kind != "glob" and name in folders)

    def with_packages(self, packages: Mapping[str, ScorerPackage]) -> Self:
        return replace(self, manifest=self.manifest.replace(packages=packages))

    def packed(self) -> bytes:
        if self.is_one_file:
            return self.source
        files = {name: base64.b64encode(data).decode() for name, data in self.files.items()}
        return _PACKED + json.dumps([json.loads(self._text), files]).encode()

    @classmethod
    def unpacked(cls, packed: bytes, digest: str) -> Self | None:
        """None unless it is the scorer with this hash."""
        if sha256(packed) == digest:
            return cls.of_source(packed)
        try:
            fields, encoded = json.loads(packed.removeprefix(_PACKED))
            files = {name: base64.b64decode(text) for name, text in encoded.items()}
            hashes = {name: sha256(data) for name, data in files.items()}
            found = cls(Manifest.model_validate(fields | {"files": hashes}), files)
            return found if found.sha256 == digest else None
        except (ValueError, TypeError, AttributeError, KeyError, RecursionError):
            return None

    def published(self, stem: str) -> dict[str, bytes]:
        """By path. The hash of STEM.json is the pin, and STEM/ holds the files that it lists."""
        if self.is_one_file:
            return {f"{stem}.py": self.source}
        files = {f"{stem}/{path}": self.files[name] for name, path in _paths(self.manifest).items()}
        return files | {f"{stem}.py": self.source, f"{stem}.json": self._text}

    @classmethod
    def revealed(cls, folder: Path, digest: str, sources: Sequence[bytes]) -> Self | None:
        """None unless its main file is among `sources`."""
        by_hash = {sha256(source): source for source in sources}
        if digest in by_hash:
            return cls.of_source(by_hash[digest])
        hint = "Give the folder as `sealrun reveal` wrote it."
        for path in folder.glob("scorer*.json"):
            if sha256(read_bytes(path)) != digest:
                continue
            manifest, files = load_json(path, Manifest, hint=hint), {}
            if manifest.files.get(manifest.entry) not in by_hash:
                return None
            for name, below in _paths(manifest).items():
                file = path.with_suffix("") / below
                files[name] = read_bytes(file, hint=hint, most=MOST_BYTES)
                if sha256(files[name]) != manifest.files[name]:
                    raise BadInput("is not the file that the pool pins", place=file, hint=hint)
            return cls(manifest, files)
        return None


def _paths(manifest: Manifest) -> dict[str, str]:
    """Its files, moved down so far that none lies above the folder."""
    down = "_/" * max(name.split("/").count("..") for name in manifest.files)
    return {name: posixpath.normpath(down + name) for name in manifest.files}
