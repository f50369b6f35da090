"""Who a system is, as far as having seen an item goes. Its name and its documents do not count."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from sealrun.manifests.inputs.api import Api
from sealrun.manifests.inputs.model_manifest import ModelManifest, Snapshot
from sealrun.manifests.inputs.row import Row
from sealrun.manifests.inputs.weight_files import TENSOR_SUFFIXES
from sealrun.manifests.io.digests import sha256, sha256_json
from sealrun.manifests.io.trees import PinnedFile
from sealrun.orchestrator.plan.commands import (
    install_steps,
    plain_command,
    plain_variables,
    program,
)
from sealrun.orchestrator.rows import own_tables

# What a trainer saves beside the model. No answer depends on it.
_TRAINER_STATE = re.compile(
    r"(^|/)(training_args|optimizer|scheduler|scaler|rng_state(_\d+)?)\.(bin|pth?)$", re.I
)
_PAPERWORK = re.compile(
    r"(^|/)(\.git\w*|readme|licen[cs]e|notice|copying|authors|change(s|log)|citation|usage|notes?"
    r"|use_policy|model_?card)([._-][^/]*)?(?<!\.py)$",
    re.I,
)
_DOCUMENTS = re.compile(
    rf"{_PAPERWORK.pattern}|(^|/)(\.|docs?/)|\.(md|rst|adoc|pdf|html|png|jpe?g|gif|svg|webp)$", re.I
)
# An editor's copies, tests and packaging. They make no new system, though one may read them.
_STRAY = re.compile(
    r"(^|/)(tests?/|__pycache__/|(test_[^/]*|[^/]*_test|conftest|setup)\.py$|requirements[^/]*$"
    r"|(pyproject\.toml|setup\.cfg|tox\.ini|Makefile|Dockerfile)$)"
    r"|(~|#|\.(bak|orig|old|sw[op]|tmp|log|pyc|ipynb|lock))$"
)
_LARGE = 2**24
_LONGEST_TEXT = 2**20


def _without_documents(hashes: Mapping[str, str]) -> list[str]:
    return sorted({digest for path, digest in hashes.items() if not _DOCUMENTS.search(path)})


def _without_strays(hashes: Mapping[str, str]) -> list[str]:
    kept = {path: digest for path, digest in hashes.items() if not _STRAY.search(path)}
    return _without_documents(kept) or _without_documents(hashes)


def _holds_tensors(file: PinnedFile) -> bool:
    is_large = file.size >= _LARGE and not _DOCUMENTS.search(file.path)
    is_named_so = file.path.lower().endswith(TENSOR_SUFFIXES)
    return (is_large or is_named_so) and not _TRAINER_STATE.search(file.path)


def _weights(snapshots: Iterable[Snapshot]) -> list[str]:
    """Of a snapshot with tensors, only those count: its other files are easily retouched."""
    found: set[str] = set()
    for snapshot in snapshots:
        tensors = [f.sha256 for f in snapshot.files if _holds_tensors(f)]
        found.update(tensors or _without_documents({f.path: f.sha256 for f in snapshot.files}))
    return sorted(found)


def _squeezed(text: str) -> str:
    return "".join(text.split())


def text_hashes(code: Mapping[str, Path], hashes: Mapping[str, str]) -> dict[str, str]:
    """Each file's hash without its white space, and a script's without its comments."""
    found = dict(hashes)
    for name, path in code.items():
        if path.stat().st_size <= _LONGEST_TEXT:
            text = path.read_bytes()
            text = re.sub(rb"#.*", b"", text) if name.endswith((".py", ".sh")) else text
            found[name] = sha256(b"".join(text.split()))
    return {name: digest for name, digest in found.items() if digest != sha256(b"")}


def provider_identities(api: Api) -> list[str]:
    """Whoever hosts one model can show the items to any other."""
    names = {api.host, api.provider or api.host}
    return [sha256_json(["provider", name.casefold()]) for name in sorted(names)]


@dataclass(frozen=True)
class Pinned:
    """What runs, from a row's folder or from an attempt's pins."""

    row: Row
    manifest: ModelManifest
    # Each file's hash.
    code: Mapping[str, str]
    # As `name==version`. None without any, and before a row's first build.
    packages: Sequence[str] | None = None
    # From `text_hashes`. None where an attempt's private folder is gone.
    texts: Mapping[str, str] | None = None

    @property
    def _is_builtin(self) -> bool:
        return (self.row.code or "").startswith("builtin:")

    @property
    def _install(self) -> tuple[list[str], list[str]]:
        return install_steps(self.row.build.lines("SOURCE") if self.row.build else ())

    def identities(self) -> list[str]:
        """Two rows that share one of these may be the same system. The ledger keeps them."""
        row, snapshots = self.row, self.manifest.snapshots
        if api := row.api:
            return provider_identities(api)
        shared = {weights.name for weights in row.weights if weights.shared}
        own = _weights(snapshot for snapshot in snapshots if snapshot.name not in shared)
        # These stay the same if `shared` is merely switched on or off.
        base = [_weights(snapshots), self._prompts() if snapshots else None]
        found = [f"{kind}:{sha256_json([base, value])}" for kind, value in self._sources()]
        return [sha256_json(own), *found] if own else found

    def _prompts(self) -> str:
        tables = [part.of(self.row) for part in own_tables()]
        texts = sorted({_squeezed(template) for part in tables for template in part.templates})
        words = sorted(pair for part in tables for pair in part.words.items())
        return _squeezed(json.dumps([texts, words], sort_keys=True))

    def _sources(self) -> Iterator[tuple[str, object]]:
        """Each thing in which the author's own part may lie."""
        row, serve = self.row, self.row.server
        if package := self.manifest.package:
            yield "commit", package.commit
            address = re.sub(r"^\w+://([^/]*@)?|(\.git)?/*$", "", package.git)
            yield "repository", address.casefold()
        if self._is_builtin:
            yield "builtin", serve.code
            return
        started = program([serve.function] if serve.function else serve.command)
        if code := _without_strays(self.code):
            yield "code", code
            if self.texts:
                yield "text", _without_strays(self.texts)
        # Without weights, a folder of code from which nothing is started is not the model.
        if package or (code and (self.manifest.snapshots or self._starts_its_code(started))):
            return
        name, _, digest = (serve.image or "").rpartition("@")
        if digest:
            yield "started", [digest, started]
        if row.build or row.environment:
            if self.packages:
                yield "packages", sorted(self.packages)
            if asked := self._install[0]:
                yield "install", asked
            yield "program", started or digest
        else:
            yield "image", digest
            if name:
                yield "image-name", _image_name(name)

    def _starts_its_code(self, started: str | None) -> bool:
        modules = {re.split("[./]", path)[0] for path in self.code}
        return started in modules or any("/code" in word for word in self.row.server.command)

    def differences(self, other: "Pinned") -> list[str]:
        """The parts that may make the two answer differently. Without any, they are one system."""
        ours, theirs = self._parts(), other._parts()
        if self.packages and other.packages:
            ours["packages"], theirs["packages"] = sorted(self.packages), sorted(other.packages)
        return [name for name in ours if ours[name] != theirs[name]]

    def _parts(self) -> dict[str, object]:
        row, serve = self.row, self.row.server
        processes = [*row.services, serve]
        ports = [process.port for process in processes]
        tables = [part.of(row) for part in own_tables()]
        ours = {key for part in own_tables() for key in part.model_fields}
        of_plugins = {name: table for name, table in row.tables.items() if name not in ours}
        return {
            "weight files": {
                file.sha256
                for snapshot in self.manifest.snapshots
                for file in snapshot.files
                if _may_be_read(file.path)
            },
            "code": serve.code
            if self._is_builtin
            else {digest for path, digest in self.code.items() if _may_be_read(path)},
            "commit": self.manifest.package and self.manifest.package.commit,
            "image": (serve.image or "").rpartition("@")[2],
            "packages": self._install[0],
            "install lines": self._install[1],
            "command": [serve.function, *(plain_command(p.command, ports) for p in processes)],
            "variables": plain_variables(serve.env),
            "requests": [serve.model, of_plugins, *(part.in_requests for part in tables)],
        }


def _may_be_read(path: str) -> bool:
    """A prompt can be a .md file, so only what is surely no input is left out."""
    return not (_PAPERWORK.search(path) or _TRAINER_STATE.search(path))


def _image_name(name: str) -> str:
    return re.sub(r"^(index\.)?(docker\.io/)?(library/)?|:[^/]*$", "", name)


def identity(row: Row, manifest: ModelManifest, code: str | None, environment: str | None) -> str:
    """The receipt's `pins.system`, which any changed file changes."""
    if row.api:
        return sha256_json([row.api.url, row.api.model])
    weights = sorted({file.sha256 for snapshot in manifest.snapshots for file in snapshot.files})
    commit = manifest.package.commit if manifest.package else None
    started = row.function or row.server.command
    installed = [environment, row.image, started, row.build and row.build.install]
    return sha256_json(weights or commit or code or installed)
