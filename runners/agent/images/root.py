"""An image's root folder. Every name in it is resolved here, and never by the kernel."""

from __future__ import annotations

import os
import shutil
import stat
from contextlib import suppress

from sealrun.runners.agent.common import AgentError
from sealrun.runners.agent.images.layers import LONGEST_PATH, Allowance, Entry, entries_of

_WHITEOUT, _OPAQUE = ".wh.", ".wh..wh..opq"
_MOST_LINKS = 40
# What removes the folder in the end recurses.
_DEEPEST = 100


def _split(name: str) -> tuple[str, str]:
    """Its folder and its last part. Nothing is above the root."""
    return os.path.split(os.path.normpath("/" + name.lstrip("/")))


class ImageRoot:
    """Nothing else changes the folder meanwhile, so a path seen without a link stays so."""

    def __init__(self, path: str, allowance: Allowance) -> None:
        self._path, self._allowance = path, allowance
        self._folders: dict[str, str] = {}

    def _type(self, path: str) -> int | None:
        with suppress(FileNotFoundError, NotADirectoryError):
            return stat.S_IFMT(os.lstat(self._path + path).st_mode)
        return None

    def resolve(self, name: str) -> str:
        """Where it leads for a process inside, without any link. The root is the empty string."""
        path, waiting, links = "", name.split("/")[::-1], 0
        while waiting:
            if (part := waiting.pop()) == "..":
                path = path.rpartition("/")[0]
            elif part in ("", "."):
                continue
            elif self._type(f"{path}/{part}") == stat.S_IFLNK:
                if (links := links + 1) > _MOST_LINKS:
                    raise AgentError("its links go round in a circle")
                target = os.readlink(f"{self._path}{path}/{part}")
                waiting += target.split("/")[::-1]
                path = "" if target.startswith("/") else path
            else:
                path = f"{path}/{part}"
        return path

    def find(self, name: str) -> str | None:
        with suppress(AgentError, OSError, ValueError):
            return path if self._type(path := self.resolve(name)) else None
        return None

    def _remove(self, path: str) -> None:
        if (kind := self._type(path)) == stat.S_IFDIR:
            shutil.rmtree(self._path + path)
        elif kind:
            os.unlink(self._path + path)
        if kind in (stat.S_IFDIR, stat.S_IFLNK):
            self._folders.clear()

    def make_folder(self, name: str) -> str:
        """A folder of exactly this name. A link or a file that is in its way is removed."""
        path, parts = "", [part for part in name.split("/") if part]
        if len(parts) > _DEEPEST or len(os.fsencode(name)) > LONGEST_PATH:
            raise AgentError(f"a path in it is over {_DEEPEST} folders deep, or too long")
        for part in parts:
            if self._type(path := f"{path}/{part}") != stat.S_IFDIR:
                self._allowance.take(0)
                self._remove(path)
                os.mkdir(self._path + path)
                os.chmod(self._path + path, 0o755)
        return path

    def folder(self, name: str) -> str:
        """Where it leads, made if need be."""
        if name not in self._folders:
            path = self.make_folder(self.resolve(name))
            self._folders = {name: path}
        return self._folders[name]

    def make_file(self, name: str) -> str:
        """A plain file to mount on, and where it lies."""
        parent, last = _split(name)
        if self._type(path := f"{self.folder(parent)}/{last}") != stat.S_IFREG:
            self._remove(path)
            open(self._path + path, "x").close()
        return path

    def apply(self, layer: str) -> None:
        """Whiteouts first: wherever they stand in a layer, they hide only what is below it."""
        for entry in entries_of(layer):
            parent, last = _split(entry.name)
            # Where a link is in the way, this layer has a new folder, and nothing below to hide.
            if last.startswith(_WHITEOUT) and self.resolve(parent) == parent.rstrip("/"):
                self._hide(parent.rstrip("/"), last)
        for entry in entries_of(layer):
            parent, last = _split(entry.name)
            if last and f"/{_WHITEOUT}" not in f"{parent}/{last}":
                self._add(f"{self.folder(parent)}/{last}", entry, layer)

    def _hide(self, folder: str, whiteout: str) -> None:
        if self._type(folder) == stat.S_IFDIR:
            named = [whiteout.removeprefix(_WHITEOUT)]
            for name in os.listdir(self._path + folder) if whiteout == _OPAQUE else named:
                if name not in ("", ".", ".."):
                    self._remove(f"{folder}/{name}")

    def _add(self, path: str, entry: Entry, layer: str) -> None:
        if entry.kind == "folder":
            self.make_folder(path)
            return
        self._remove(path)
        if entry.kind == "symlink":
            os.symlink(entry.target, self._path + path)
        elif entry.kind == "file":
            # Not moved, since an image may have the same layer twice.
            os.link(f"{layer}/{entry.target}", self._path + path)
        else:
            parent, last = _split(entry.target)
            source = f"{self.resolve(parent)}/{last}"
            if self._type(source) not in (stat.S_IFREG, stat.S_IFLNK):
                raise AgentError("a hard link in it names no file of the image")
            os.link(self._path + source, self._path + path, follow_symlinks=False)
