"""A node's `cache_dir`: pinned public files, each named by its hash, which outlive an attempt.

An entry is never written to. It is linked into place or removed, so two attempts can share it.
"""

from __future__ import annotations

import fcntl
import http.client
import os
import re
import shutil
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO

from sealrun.runners.agent.common import AgentError, NodeLayout
from sealrun.runners.agent.sandbox.engine import DockerDaemon


def _link_or_copy(source: str, to: str) -> None:
    try:
        os.link(source, to, follow_symlinks=False)
    except OSError:
        shutil.copyfile(source, to, follow_symlinks=False)
        os.chmod(to, 0o444)


def _only_we_can_change(found: os.stat_result) -> bool:
    return found.st_uid == os.geteuid() and not found.st_mode & 0o022


class Cache:
    def __init__(self, cache_dir: str) -> None:
        # One for each user, since a file's owner could change it under another's sandbox.
        self._folder = f"{cache_dir}/sha256-{os.geteuid()}"

    def make(self) -> None:
        try:
            os.makedirs(self._folder, 0o700, exist_ok=True)
            with self._locked():
                found = os.lstat(self._folder)
        except OSError as error:
            raise AgentError(f"the node's `cache_dir` cannot be used: {error.strerror}") from None
        if not _only_we_can_change(found):
            raise AgentError("the node's `cache_dir` cannot be used: others may write to its files")

    @contextmanager
    def _locked(self) -> Iterator[None]:
        with open(f"{self._folder}/lock", "a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield

    def entries(self) -> dict[str, os.stat_result]:
        found = {}
        for name in os.listdir(self._folder):
            if re.fullmatch(r"[0-9a-f]{64}", name):
                with suppress(FileNotFoundError):
                    found[name] = os.lstat(f"{self._folder}/{name}")
        return found

    def take(self, digest: str, path: str) -> bool:
        """Whether a file is now at `path`. The caller has yet to hash it."""
        entry = f"{self._folder}/{digest}"
        with suppress(OSError):
            if stat.S_ISREG(os.lstat(entry).st_mode):
                os.utime(entry)
                _link_or_copy(entry, path)
                found = os.lstat(path)
                return stat.S_ISREG(found.st_mode) and _only_we_can_change(found)
        return False

    def open(self, digest: str) -> BinaryIO:
        entry = f"{self._folder}/{digest}"
        os.utime(entry)
        return open(entry, "rb")

    def drop(self, digest: str) -> None:
        with suppress(OSError):
            os.unlink(f"{self._folder}/{digest}")

    def add(self, digest: str, path: str, most_bytes: int) -> None:
        """A file that finds no room is left out."""
        size, arriving = os.lstat(path).st_size, f"{self._folder}/arriving"
        with suppress(OSError), self._locked():
            if size > most_bytes or digest in self.entries():
                return
            self._trim(most_bytes - size)
            with suppress(FileNotFoundError):
                os.unlink(arriving)  # Of an agent that was killed.
            try:
                _link_or_copy(path, arriving)
                os.rename(arriving, f"{self._folder}/{digest}")
            except OSError:
                os.unlink(arriving)

    def trim(self, most_bytes: int) -> None:
        with self._locked():
            self._trim(most_bytes)

    def _trim(self, most_bytes: int) -> None:
        """What has gone unused the longest goes first."""
        entries = self.entries()
        held = sum(found.st_size for found in entries.values())
        for digest in sorted(entries, key=lambda digest: entries[digest].st_mtime_ns):
            if held > most_bytes:
                self.drop(digest)
                held -= entries[digest].st_size


class ImageCalls:
    """Moves images between Docker and the cache. If that fails, an image is pulled as usual."""

    def __init__(self, layout: NodeLayout) -> None:
        self._layout = layout

    def load_cached_image(self, engine: str, cache_dir: str, entry: str) -> None:
        with suppress(OSError, http.client.HTTPException), Cache(cache_dir).open(entry) as archive:
            DockerDaemon(engine).load_image(archive)

    def drop_cached_image(self, cache_dir: str, entry: str) -> None:
        Cache(cache_dir).drop(entry)

    def cache_image(
        self, engine: str, image: str, cache_dir: str, entry: str, most_bytes: int
    ) -> None:
        path = f"{self._layout.root}/image.tar"
        with suppress(OSError, http.client.HTTPException):
            with open(path, "wb") as archive:
                saved = DockerDaemon(engine).save_image(image, archive)
            if saved:
                Cache(cache_dir).add(entry, path, most_bytes)
        with suppress(FileNotFoundError):
            os.unlink(path)
