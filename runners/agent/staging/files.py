"""Putting weights, code and wheels on the node, and checking them against their pins."""

from __future__ import annotations

import os
import re
import shutil
import stat
from contextlib import suppress

from sealrun.runners.agent.common import AgentError, NodeLayout
from sealrun.runners.agent.staging.cache import Cache
from sealrun.runners.agent.staging.downloads import Download, DownloadFailed
from sealrun.runners.agent.staging.folders import entries_below, open_up, remove_tree
from sealrun.runners.agent.staging.hashing import StreamHash, hash_files
from sealrun.runners.agent.staging.triage import look_through
from sealrun.runners.agent.wire.staging import (
    CONNECTIONS,
    BuiltEnvironment,
    Downloaded,
    HubRepository,
    TreeReport,
)

_INSTALLED = re.compile(
    r"venv/lib/python[\d.]+/site-packages/([\w.]+)-([\w.+!]+)(-py[\d.]+)?\.(dist|egg)-info/", re.A
)


def _identity(found: os.stat_result) -> tuple[int, ...]:
    return found.st_dev, found.st_ino, found.st_size, found.st_ctime_ns


def _on_disk(name: str) -> str:
    """Names are UTF-8, whatever the agent's locale makes of their bytes."""
    return os.fsdecode(name.encode(errors="surrogateescape"))


def _name_of(path: str, folder: str) -> str:
    return os.fsencode(os.path.relpath(path, folder)).decode(errors="surrogateescape")


class StagedFiles:
    """Files are named by their path below trees/, such as `models/base/config.json`."""

    def __init__(self, layout: NodeLayout) -> None:
        self._layout = layout
        # What each staged file was made from, so that a kept node fetches nothing twice.
        self._sources: dict[str, str] = {}
        # Hashes taken as a download landed, with the file's identity at that moment.
        self._hashed: dict[str, tuple[tuple[int, ...], str]] = {}
        self._broken: dict[str, Download] = {}
        self._installed: str | None = None
        self._built: dict[str, BuiltEnvironment] = {}

    def _place(self, name: str) -> str:
        if any(part in ("", ".", "..") for part in name.split("/")):
            raise AgentError(f"{name!r} leaves the tree")
        path = self._layout.tree(_on_disk(name))
        os.makedirs(os.path.dirname(path), exist_ok=True)
        return path

    def prepare(self, area: str, sources: dict[str, str], folders: list[str]) -> list[str]:
        """Drop from one top folder whatever is not wanted as it is. Says what is still needed."""
        for name, source in list(self._sources.items()):
            if name.startswith(f"{area}/") and sources.get(name) != source:
                del self._sources[name]
        for path, _ in entries_below(self._layout.tree(area)):
            if _name_of(path, self._layout.trees) not in self._sources:
                os.unlink(path)
        for folder, _, _ in os.walk(self._layout.tree(area), topdown=False):
            if not os.listdir(folder):
                os.rmdir(folder)
        for folder in folders:
            os.makedirs(self._layout.tree(folder), exist_ok=True)
        return [name for name in sources if name not in self._sources]

    def write(self, name: str, offset: int, blob: bytes = b"") -> None:
        """Parts may come in any order. `prepare` has removed any older file of that name."""
        with open(os.open(self._place(name), os.O_WRONLY | os.O_CREAT, 0o666), "wb") as file:
            file.seek(offset)
            file.write(blob)

    def copy(self, name: str, path: str) -> None:
        shutil.copyfile(_on_disk(path), self._place(name))

    def download(
        self, name: str, url: str, size: int, goes_on: bool = False, connections: int = CONNECTIONS
    ) -> Downloaded:
        path = self._place(name)
        download = self._broken.pop(name) if goes_on else Download(path, size, connections)
        try:
            digest = download.run(url)
        except DownloadFailed as problem:
            self._broken[name] = download
            return Downloaded(
                str(problem), download.fetched, download.resumed, problem.wait_s, download.missing
            )
        os.chmod(path, 0o444)
        if digest:
            self._hashed[path] = _identity(os.lstat(path)), digest
        return Downloaded(None, download.fetched, download.resumed)

    def open_cache(self, cache_dir: str, most_bytes: int) -> None:
        cache = Cache(cache_dir)
        cache.make()
        cache.trim(most_bytes)

    def take_cached(self, cache_dir: str, name: str, digest: str) -> bool:
        """An entry is hashed again where the sandbox will mount it, and dropped if it is wrong."""
        path, cache = self._place(name), Cache(cache_dir)
        if cache.take(digest, path):
            found = os.lstat(path)
            if hash_files({path: found.st_size})[path] == digest:
                self._hashed[path] = _identity(found), digest
                return True
        cache.drop(digest)
        with suppress(FileNotFoundError):
            os.unlink(path)
        return False

    def add_to_cache(self, cache_dir: str, name: str, digest: str, most_bytes: int) -> None:
        path = self._place(name)
        if self._hashes({path: os.lstat(path)})[path] == digest:
            Cache(cache_dir).add(digest, path, most_bytes)

    def cached(self, cache_dir: str) -> dict[str, int]:
        """The size of each entry, by its hash."""
        with suppress(FileNotFoundError):
            return {digest: found.st_size for digest, found in Cache(cache_dir).entries().items()}
        return {}

    def mark_staged(self, name: str, source: str, executable: bool) -> None:
        path, mode = self._place(name), 0o555 if executable else 0o444
        if stat.S_IMODE(os.lstat(path).st_mode) != mode:
            os.chmod(path, mode)
        self._sources[name] = source

    def staged_bytes(self) -> int:
        return sum(found.st_size for _, found in entries_below(self._layout.trees))

    def triage(self, tree: str) -> dict[str, list[str]]:
        return look_through(self._layout.tree(tree))

    def inventory(self, trees: dict[str, dict[str, tuple[int, str]]]) -> dict[str, TreeReport]:
        """Compare each tree with its pins, {path: [size, sha256]}, and report all differences."""
        found = {
            tree: {
                _name_of(path, self._layout.tree(tree)): entry
                for path, entry in entries_below(self._layout.tree(tree))
            }
            for tree in trees
        }
        hashes = self._hashes(
            {
                self._layout.tree(_on_disk(f"{tree}/{path}")): entry
                for tree, pins in trees.items()
                for path, (size, _) in pins.items()
                if (entry := found[tree].get(path))
                and stat.S_ISREG(entry.st_mode)
                and entry.st_size == size
            }
        )
        report = {}
        for tree, pins in trees.items():
            changed = sorted(
                path
                for path in pins.keys() & found[tree].keys()
                if hashes.get(self._layout.tree(_on_disk(f"{tree}/{path}"))) != pins[path][1]
            )
            for path in changed:
                self._sources.pop(f"{tree}/{path}", None)
            report[tree] = TreeReport(
                files=len(found[tree]),
                bytes=sum(entry.st_size for entry in found[tree].values()),
                missing=sorted(pins.keys() - found[tree].keys()),
                changed=changed,
                extra=sorted(found[tree].keys() - pins.keys()),
            )
        return report

    def _hashes(self, files: dict[str, os.stat_result]) -> dict[str, str]:
        """A download's hash counts once, and only for a file that nothing has touched since."""
        hashed = {path: self._hashed.pop(path) for path in files if path in self._hashed}
        known = {
            path: digest
            for path, (identity, digest) in hashed.items()
            if _identity(files[path]) == identity
        }
        return known | hash_files({p: files[p].st_size for p in files.keys() - known.keys()})

    def lay_out_hub(self, repositories: list[HubRepository]) -> None:
        """A Hub cache whose snapshots are the pinned trees, as the sandbox will see them."""
        remove_tree(self._layout.hub)
        for repository in repositories:
            folder = f"{self._layout.hub}/models--{repository['repo'].replace('/', '--')}"
            os.makedirs(f"{folder}/snapshots", exist_ok=True)
            os.symlink(repository["target"], f"{folder}/snapshots/{repository['commit']}")
            for name in repository["refs"]:
                os.makedirs(os.path.dirname(f"{folder}/refs/{name}"), exist_ok=True)
                with open(f"{folder}/refs/{name}", "w") as ref:
                    ref.write(repository["commit"])

    def clear_environment(self, *, for_build: bool) -> None:
        self._installed, self._built = None, {}
        remove_tree(self._layout.environment)
        os.mkdir(self._layout.environment)
        if for_build and os.geteuid() == 0:
            sandbox_user = os.stat(self._layout.root).st_gid
            os.chown(self._layout.environment, sandbox_user, sandbox_user)

    def list_build(self, key: str) -> BuiltEnvironment | None:
        """None if the build did not reach its end."""
        built = list_environment(self._layout.environment)
        self._built = {key: built} if built else {}
        return built

    def last_build(self, key: str) -> BuiltEnvironment | None:
        """The environment, if the last build on this node was this very one."""
        return self._built.get(key)

    def begin_install(self) -> None:
        """An empty environment, with the staged wheels in it for the sandbox that installs them."""
        self.clear_environment(for_build=True)
        wheels = f"{self._layout.environment}/wheels"
        shutil.copytree(self._layout.tree("wheels"), wheels, copy_function=os.link)
        if os.geteuid() == 0:
            owner = os.stat(self._layout.environment)
            os.chown(wheels, owner.st_uid, owner.st_gid)

    def end_install(self, key: str) -> bool:
        """Whether the installation reached its end."""
        self._installed = key if os.path.lexists(f"{self._layout.environment}/built") else None
        return self.is_installed(key)

    def is_installed(self, key: str) -> bool:
        return self._installed == key


def list_environment(folder: str) -> BuiltEnvironment | None:
    """From outside: a stranger's code made it, so nothing in it is run."""
    if not os.path.lexists(f"{folder}/built"):
        return None
    open_up(folder)
    entries = dict(sorted(entries_below(folder)))
    sizes = {path: found.st_size for path, found in entries.items() if stat.S_ISREG(found.st_mode)}
    hashes, listing, packages = hash_files(sizes), StreamHash(), set()
    for path, found in entries.items():
        name = os.path.relpath(path, folder)
        content = os.readlink(path) if stat.S_ISLNK(found.st_mode) else hashes.get(path, "special")
        listing.update(os.fsencode(f"{content}  {name}\n"))
        if installed := _INSTALLED.match(name):
            packages.add(f"{re.sub(r'[_.]+', '-', installed[1]).lower()}=={installed[2]}")
    return BuiltEnvironment(sorted(packages), len(entries), sum(sizes.values()), listing.finish())
