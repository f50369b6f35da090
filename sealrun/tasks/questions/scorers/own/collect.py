"""Gathering what a scorer needs from the user's folders, one named file at a time."""

import glob
import os
import posixpath
import re
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path

from sealrun.manifests.errors import BadInput
from sealrun.manifests.evidence.scores import ScorerPackage
from sealrun.manifests.io.digests import sha256
from sealrun.manifests.io.files import MIB, read_bytes
from sealrun.tasks.questions.scorers.own import packages
from sealrun.tasks.questions.scorers.own.bundle import (
    MOST_BYTES,
    MOST_FILES,
    Bundle,
    Manifest,
    Need,
    is_outside,
    name_of,
)
from sealrun.tasks.questions.scorers.own.scan import Module

_KEY_TEXT = re.compile(rb"AGE-SECRET-KEY-1[0-9A-Z]{58}|PRIVATE KEY(?: BLOCK)?-----(?:\s|\\n)+\w")
_KEY_PATH = re.compile(
    r"/keys/[^/]*\.key$|/\.(?:ssh|aws|gnupg|git)/|/(?:[^/]*\.env|\.env\.[^/]*|\.netrc)$"
)


def _is_key(path: Path) -> bool:
    if any(_KEY_PATH.search(str(one)) for one in (path.absolute(), path.resolve())):
        return True
    is_small = os.path.isfile(path) and os.access(path, os.R_OK) and path.stat().st_size < MIB
    return is_small and bool(_KEY_TEXT.search(read_bytes(path)))


def _is_hidden(name: str) -> bool:
    return any(part.startswith(".") and part not in (".", "..") for part in name.split("/"))


class Collector:
    """The scorer's folder and the working folder become one folder in the sandbox."""

    def __init__(self, entry: Path, function: str, more: Sequence[Path] = ()) -> None:
        # By their names in the sandbox.
        self.paths: dict[str, Path] = {}
        self._files: dict[str, bytes] = {}
        self._names, self._whole, self._settled = set[str](), set[str](), set[str]()
        self._packages: dict[str, ScorerPackage] = {}
        # What it reached for, and never gets.
        self.denied = set[str]()
        self._seen, self._has_more = set[tuple[str, str]](), bool(more)
        real = Path(os.path.realpath(entry))
        self._entry, self._folders, self._roots = real.name, [real.parent], ["."]
        # Other folders on its sys.path, the modules taken, and the names that they use.
        self._elsewhere, self._modules, self._used = list[Path](), list[Module](), {function}
        self._waiting: list[Need] = []
        self._take(self._entry, entry)
        for path in more:
            self._take_named(path)
        self.add([])

    def bundle(self) -> Bundle:
        manifest = Manifest(
            entry=self._entry,
            files={name: sha256(data) for name, data in self._files.items()},
            names=sorted(self._names - self._files.keys()),
            whole=sorted(self._whole),
            settled=sorted(self._settled),
            packages=self._packages,
        )
        return Bundle(manifest, dict(self._files))

    def add(self, needs: Iterable[Need]) -> bool:
        """Whether the sandbox will now hold more. What may not be taken unasked stays unmet."""
        before = len(self._files), len(self._names), len(self._packages)
        self._waiting += needs
        while self._scan() or self._waiting:
            # A folder on sys.path comes before what is imported from it.
            batch, self._waiting = sorted(self._waiting, key=lambda n: n.kind != "root"), []
            for need in batch:
                if need[:2] not in self._seen:
                    self._seen.add(need[:2])
                    self._meet(need)
        return before != (len(self._files), len(self._names), len(self._packages))

    def _scan(self) -> bool:
        found = [module.reach(self._used) for module in self._modules]
        self._waiting += [need for needs in found for need in needs or ()]
        return any(needs is not None for needs in found)

    def _meet(self, need: Need) -> None:
        if need.kind == "root":
            if is_outside(need.name):
                self._elsewhere.append(Path(os.path.expanduser(need.name)))
            else:
                self._roots.append(need.name)
            self._waiting += [Need("import", what) for kind, what in self._seen if kind == "import"]
            self._seen = {one for one in self._seen if one[0] != "import"}
        elif need.kind == "import":
            self._import(need.what)
        elif need.kind == "optional":
            if not self._pin(need.what) and self._packages:
                self._settled.add(need.key)
        elif need.kind == "denied":
            self._deny(need)
        elif is_outside(need.name):
            self._outside(need)
        elif need.kind == "glob":
            self._list(need)
        else:
            self._file(need)

    def _deny(self, need: Need) -> None:
        self._settled.add(need.key)
        self.denied.add(need.name)

    def _bases(self, path: str) -> list[Path]:
        is_from_file = posixpath.isabs(path)
        return [*self._folders, Path.cwd()] if is_from_file else [Path.cwd(), *self._folders]

    def _find(self, need: Need) -> Path | None:
        paths = (base / need.name for base in self._bases(need.what))
        return next(filter(os.path.exists, paths), None)

    def _file(self, need: Need) -> None:
        name, path = need.name, self._find(need)
        if path and path.is_dir():
            self._names.update([f"{name}/"] if name.strip("./") else [])
        elif not (path and path.is_file()):
            self._settled.update([] if name in self._files else [need.key])
        elif _is_key(path):
            self._deny(need)
        elif need.kind == "stat":
            self._add_name(name)
        elif not _is_hidden(name):
            self._take(name, path)

    def _outside(self, need: Need) -> None:
        """One that this machine has stays unmet, since the scorer is meant to get it."""
        if not need.line:  # The text may name a path that it never uses.
            self._seen.remove(need[:2])
            return
        path = os.path.expanduser(need.name)
        found = glob.iglob(path) if need.kind == "glob" else [path]
        if not any(os.path.isfile(one) and not _is_key(Path(one)) for one in found):
            self._deny(need)

    def _list(self, need: Need) -> None:
        """Takes the names. A file's contents follow only if it is opened."""
        if not need.name.strip("./*"):
            # All of its own folder, which may be a home. It finds there what the user has named.
            self._settled.update([need.key] if self._has_more else [])
            return
        self._settled.add(need.key)
        for base in self._bases(need.what):
            if found := glob.glob(need.name, root_dir=base, recursive=True):
                for name in map(posixpath.normpath, found):
                    if not (_is_key(base / name) or "__pycache__" in name):
                        self._add_name(name + "/" * (base / name).is_dir())
                return

    def _add_name(self, name: str) -> None:
        self._names.add(name)
        self._require_room()

    def _import(self, module: str) -> None:
        top = module.partition(".")[0]
        if not all(module.split(".")) or top in sys.builtin_module_names:
            return
        if self._take_module(module, self._folders, regular_only=True):
            return
        if top in sys.stdlib_module_names or top == "__main__" or self._pin(top):
            return
        # As on PYTHONPATH. No installer vouches for it, so it is the user's own code.
        elsewhere = [*self._elsewhere, *(path.parent for path in packages.locations(top))]
        folders = [*self._folders, *elsewhere, Path.cwd()]
        if folder := self._take_module(module, folders, regular_only=False):
            self._folders += [] if folder in self._folders else [folder]
        else:
            self._settled.add(f"import {top}")

    def _take_module(self, module: str, folders: list[Path], *, regular_only: bool) -> Path | None:
        """With the packages above it. Gives its folder. Its last part may be an attribute."""
        parts = module.split(".")
        for folder, root in ((folder, root) for root in self._roots for folder in folders):
            for count in range(1, len(parts) + 1):
                stem = posixpath.normpath(posixpath.join(root, *parts[:count]))
                names = f"{stem}/__init__.py", f"{stem}.py"
                if name := next((n for n in names if os.path.isfile(folder / n)), None):
                    self._take(name, folder / name)
                    if name == self._entry:  # It has to keep its name.
                        self._settled.add(f"import {parts[0]}")
                    if name == names[1]:
                        return folder
                elif os.path.isdir(folder / stem) and not (regular_only and count == 1):
                    self._add_name(f"{stem}/")
                elif count > 1:
                    self._settled.add(f"import {'.'.join(parts[:count])}")
                    return folder
                else:
                    break
            else:
                return folder
        return None

    def _pin(self, module: str) -> bool:
        found = packages.with_requirements(packages.providers(module))
        self._packages |= packages.pins(found - self._packages.keys())
        return bool(found)

    def _take_named(self, given: Path) -> None:
        """Under each name by which the scorer may know it."""
        beside = self._folders[0]
        path = Path(os.path.abspath(given if os.path.exists(given) else beside / given))
        path = path.parent.resolve() / path.name
        bases = [base for base in (beside, Path.cwd()) if path.is_relative_to(base)] or [beside]
        names = {name_of(os.path.relpath(path, base)) for base in bases}
        if any(is_outside(name) or not name.strip("./") for name in names):
            cause = "is not a file or folder beside the scorer"
            raise BadInput(cause, place=given, hint="Give --scorer-file for each that it reads.")
        for name in sorted(names):
            if not path.is_dir():
                self._take(name, path)
                continue
            self._whole.add(name)
            self._add_name(f"{name}/")
            for below in glob.iglob("**", root_dir=path, recursive=True):
                if (path / below).is_file() and "__pycache__" not in below:
                    self._take(f"{name}/{below}", path / below)

    def _take(self, name: str, path: Path) -> None:
        if self.paths.get(name) == Path(os.path.realpath(path)):
            return
        data = read_bytes(path, most=MOST_BYTES)
        if _is_key(path) or _KEY_TEXT.search(data):
            hint = "`reveal` publishes all that is sealed with a scorer. Leave it out."
            raise BadInput("holds a key, so it is not sealed", place=path, hint=hint)
        if self._files.setdefault(name, data) != data:
            cause = f"and {self.paths[name]} would both be {name} to the scorer"
            raise BadInput(cause, place=path, hint="Rename one, or seal from the scorer's folder.")
        if name.encode(errors="replace").decode() != name:
            raise BadInput("has a name that is not UTF-8", place=path, hint="Rename it.")
        self.paths.setdefault(name, path.resolve())
        self._require_room()
        if name.endswith(".py") or name == self._entry:
            self._modules.append(Module(name, data))
            self._waiting += self._modules[-1].imports()

    def _require_room(self) -> None:
        size = sum(map(len, self._files.values()))
        if len(self._names | self._files.keys()) > MOST_FILES or size > MOST_BYTES:
            raise BadInput(
                f"the scorer needs more than {MOST_FILES} files or {MOST_BYTES // MIB} MiB",
                hint="Join its data into fewer files, or install it as a package.",
            )
