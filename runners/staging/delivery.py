"""Getting files onto the node: it downloads what it can, and the controller sends the rest."""

import os
import threading
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import TypeVar
from urllib.parse import urlsplit

from sealrun.manifests.errors import NodeFailed, NoRoom, NotFetched, ProviderFailed
from sealrun.manifests.inputs.model_manifest import Snapshot
from sealrun.manifests.inputs.settings import NodeSettings, RemoteSettings
from sealrun.manifests.io.trees import PinnedFile, name_of
from sealrun.manifests.logs import log
from sealrun.runners import stopping
from sealrun.runners.agent.staging.downloads import UNREACHABLE
from sealrun.runners.agent.staging.files import StagedFiles
from sealrun.runners.agent.wire.staging import CONNECTIONS, LARGEST_PLAIN_FILE, Downloaded
from sealrun.runners.client.host import Host
from sealrun.runners.staging import hub, layers, registry
from sealrun.runners.staging.node_cache import NodeCache
from sealrun.runners.staging.registry import Image, Layer
from sealrun.runners.staging.wheels import ListedWheel
from sealrun.runners.threads import run_parallel

_CHUNK = 2**20
# More than SSH's own window of 2 MiB, so that the link never waits for a reply.
_CHUNKS_IN_FLIGHT = 4
# The most that downloads may open, shared out by size so that the files end together.
_SHARED_CONNECTIONS = 64
# Two of the Hub's windows. After that long without a byte, no further wait is begun.
_PATIENCE_S = 600
_Ranges = Sequence[tuple[int, int]]
_Answer = TypeVar("_Answer")


@dataclass(frozen=True)
class _Transfer:
    size: int
    # The node keeps a file for as long as this stays the same.
    source: str
    executable: bool
    # False if the file has not come, and the caller is to find another way.
    deliver: Callable[[str], bool | None]
    # Only for a file that the node's cache may hold. Its `source` is then its hash.
    is_public: Callable[[], bool] | None = None
    then: Callable[[], None] = lambda: None


def node_downloads(settings: NodeSettings) -> bool:
    return isinstance(settings, RemoteSettings) and settings.downloads != "controller"


def _is_known_public(snapshot: Snapshot) -> bool:
    try:
        return hub.is_public(snapshot)
    except ProviderFailed:
        return False


class Delivery:
    def __init__(self, host: Host, settings: NodeSettings) -> None:
        self._agent = host.agent
        self._free_bytes = host.facts.free_bytes
        self._remote = settings if isinstance(settings, RemoteSettings) else None
        self._node_downloads = node_downloads(settings)
        self._work_dir = settings.work_dir
        self._cache = NodeCache(host.agent, settings)
        self._cacheable: dict[str, str] = {}
        self._needed_bytes = 0
        self._lock = threading.Lock()
        self.total_bytes = 0
        self.counts: Counter[str] = Counter()

    def _count(self, **amounts: int) -> None:
        with self._lock:
            self.counts.update(amounts)

    def cached(self) -> dict[str, str]:
        """The hashes of the delivered files that are in the node's cache."""
        held = self._cache.hashes()
        return {name: digest for name, digest in sorted(self._cacheable.items()) if digest in held}

    def folder(self, area: str, files: Mapping[str, Path], pins: Sequence[PinnedFile] = ()) -> None:
        hashes = {pin.path: pin.sha256 for pin in pins}
        transfers = {
            f"{area}/{p}": self._from_disk(file, hashes.get(p)) for p, file in files.items()
        }
        self._deliver(area, transfers, [area])

    def wheels(
        self,
        files: Mapping[str, Path],
        pins: Sequence[PinnedFile],
        listed: Sequence[ListedWheel],
        fetch: Callable[[Sequence[ListedWheel]], Mapping[str, Path]],
    ) -> None:
        """The node downloads the `listed` ones. Those that it cannot are sent, after `fetch`."""
        failed: list[ListedWheel] = []
        unreachable: set[str] = set()

        def download(wheel: ListedWheel, name: str) -> bool:
            if (server := urlsplit(wheel.url).netloc) not in unreachable:
                if (problem := self._download(name, wheel.pin.size, wheel.url).problem) is None:
                    return True
                log.warning("node-cannot-download", file=name, cause=problem)
                if problem == UNREACHABLE:
                    unreachable.add(server)
            failed.append(wheel)
            return False

        transfers = {f"wheels/{p.path}": self._from_disk(files[p.path], p.sha256) for p in pins}
        for wheel in listed:
            transfers[f"wheels/{wheel.pin.path}"] = _Transfer(
                wheel.pin.size, wheel.pin.sha256, False, partial(download, wheel), lambda: True
            )
        self._deliver("wheels", transfers, ["wheels"])
        if failed:
            sources = {wheel.pin.path: wheel.pin.sha256 for wheel in failed}
            self._run(
                {
                    f"wheels/{path}": replace(self._from_disk(file), source=sources.get(path, ""))
                    for path, file in fetch(failed).items()
                }
            )

    def weights(
        self, snapshots: Sequence[Snapshot], folders: Mapping[str, Mapping[str, Path]]
    ) -> None:
        """A folder goes as it is now, not as it was pinned: the node is to find the difference."""
        transfers: dict[str, _Transfer] = {}
        for snapshot in snapshots:
            tree = f"models/{snapshot.name}"
            if snapshot.repo is None:
                files = folders[snapshot.name]
                transfers |= {
                    f"{tree}/{path}": self._from_disk(file) for path, file in files.items()
                }
                continue
            gated = self._node_downloads and self._ask_hub(tree, partial(hub.needs_token, snapshot))
            is_public = cache(partial(_is_known_public, snapshot))
            for file in snapshot.files:
                deliver = partial(self._from_hub, snapshot, file, gated)
                transfers[f"{tree}/{file.path}"] = _Transfer(
                    file.size, file.sha256, False, deliver, is_public
                )
        self._deliver("models", transfers, [f"models/{snapshot.name}" for snapshot in snapshots])

    def layers(self, image: Image, arrived: Callable[[str], None]) -> None:
        """`arrived` is given each one's hash, while the others are still on their way."""
        unreachable = threading.Event()

        def deliver(layer: Layer, name: str) -> None:
            ranges, sign = None, partial(registry.address_for_node, image, layer)
            if self._remote and node_downloads(self._remote) and image.url:
                done = Downloaded("its registry gives it only for a token", 0, 0)
                if not unreachable.is_set() and (url := sign()):
                    done = self._download(name, layer.size, url, sign)
                if done.problem is None:
                    return
                if not unreachable.is_set():
                    self._node_cannot_download(name, done.problem)
                if done.problem == UNREACHABLE:
                    unreachable.set()
                ranges = done.missing if done.fetched else None
            self._send(layers.fetch(image, layer), name, ranges)

        transfers = {
            f"layers/{layer.sha256}": _Transfer(
                layer.size,
                layer.sha256,
                False,
                partial(deliver, layer),
                (lambda: True) if image.url else None,
                partial(arrived, layer.sha256),
            )
            for layer in image.layers
        }
        # Any that an earlier attempt left may be the reason why it failed.
        self._agent.call(StagedFiles.prepare, "layers", {}, [])
        self._deliver("layers", transfers, ["layers"])

    def _node_cannot_download(self, name: str, problem: str) -> None:
        if self._remote and self._remote.downloads == "node":
            raise (NodeFailed if problem == UNREACHABLE else NotFetched)(
                f"the node could not download {name}: {problem}",
                hint='With downloads = "auto", the controller sends what the node cannot fetch.',
            )
        log.warning("node-cannot-download", file=name, cause=problem)

    def _deliver(self, area: str, transfers: Mapping[str, _Transfer], folders: list[str]) -> None:
        sources = {name: transfer.source for name, transfer in transfers.items()}
        needed = self._agent.call(StagedFiles.prepare, area, sources, folders)
        held = self._cache.hashes()
        with self._lock:
            self._cacheable |= {name: t.source for name, t in transfers.items() if t.is_public}
            self.total_bytes += sum(transfer.size for transfer in transfers.values())
            self._needed_bytes += sum(transfers[n].size for n in needed if sources[n] not in held)
        if self._needed_bytes > self._free_bytes:
            raise NoRoom(
                f"the row's files need at least {self._needed_bytes:,} bytes, "
                f"and the node's `work_dir` has {self._free_bytes:,} free",
                hint=f"Free some space in {self._work_dir}, or give the node another `work_dir` "
                "in sealrun.toml. For a rented node, raise `disk_gb` under [hardware].",
            )
        self._count(files_already_there=len(transfers) - len(needed))
        self._run({name: transfers[name] for name in needed})

    def _run(self, transfers: Mapping[str, _Transfer]) -> None:
        def deliver(name: str, transfer: _Transfer) -> None:
            is_cached = transfer.is_public and self._cache.take(name, transfer.source)
            if is_cached:
                self._count(bytes_from_cache=transfer.size)
            elif transfer.deliver(name) is False:
                return
            self._agent.call(StagedFiles.mark_staged, name, transfer.source, transfer.executable)
            if transfer.is_public and not is_cached:
                self._cache.add(name, transfer.source, transfer.is_public)
            transfer.then()

        largest_first = sorted(transfers.items(), key=lambda pair: -pair[1].size)
        run_parallel([partial(deliver, *pair) for pair in largest_first])

    def _from_disk(self, file: Path, sha256: str | None = None) -> _Transfer:
        found = file.stat()
        executable = bool(found.st_mode & 0o100)
        source = sha256 or f"{found.st_ino}:{found.st_size}:{found.st_ctime_ns}"
        return _Transfer(
            found.st_size, f"{source}:{executable}", executable, partial(self._send, file)
        )

    def _send(self, file: Path, name: str, ranges: _Ranges | None = None) -> None:
        if ranges is None:
            ranges = [(0, file.stat().st_size)]
        if self._remote is None:
            # A copy, not a link: what was hashed must not change under the sandbox.
            self._agent.call(StagedFiles.copy, name, name_of(os.path.abspath(file)))
        else:

            def write(offset: int, end: int) -> None:
                with file.open("rb") as source:
                    source.seek(offset)
                    self._agent.call(StagedFiles.write, name, offset, source.read(end - offset))

            parts = [
                partial(write, offset, min(offset + _CHUNK, end))
                for start, end in ranges
                for offset in range(start, end or 1, _CHUNK)
            ]
            run_parallel(parts, workers=_CHUNKS_IN_FLIGHT)
        self._count(bytes_from_controller=sum(end - start for start, end in ranges))

    def _waits(self, name: str, wait_s: int, waited_s: int) -> bool:
        """Sits out a rate limit, unless the lease ends first or waiting has led nowhere."""
        if wait_s >= self._agent.seconds_left or waited_s >= _PATIENCE_S:
            return False
        log.warning("rate-limited", file=name, wait_s=wait_s)
        stopping.pause(wait_s)
        return True

    def _ask_hub(self, name: str, ask: Callable[[], _Answer]) -> _Answer:
        waited_s = 0
        while True:
            try:
                return ask()
            except hub.RateLimited as limit:
                if not self._waits(name, limit.wait_s, waited_s):
                    raise
                waited_s += limit.wait_s

    def _download(
        self, name: str, size: int, url: str, renew: Callable[[], str | None] | None = None
    ) -> Downloaded:
        """`renew` gives a new signed address, since one may expire before a large file has come."""
        connections = max(CONNECTIONS, _SHARED_CONNECTIONS * size // max(1, self.total_bytes))
        done = self._agent.call(StagedFiles.download, name, url, size, connections=connections)
        fetched, waited_s, may_have_expired = 0, 0, False
        while done.problem:
            if done.fetched > fetched:
                fetched, waited_s, may_have_expired = done.fetched, 0, True
            if (wait_s := done.wait_s) is not None:
                if not self._waits(name, wait_s, waited_s):
                    problem = f"{done.problem}, and a wait of {wait_s:,} s more is too long"
                    done = replace(done, problem=problem)
                    break
                waited_s, may_have_expired = waited_s + wait_s, True
            elif may_have_expired and renew and (renewed := renew()):
                url, may_have_expired = renewed, False
            else:
                break
            done = self._agent.call(StagedFiles.download, name, url, size, goes_on=True)
        self._count(bytes_downloaded_by_node=done.fetched, downloads_resumed=done.resumed)
        return done

    def _from_hub(self, snapshot: Snapshot, file: PinnedFile, gated: bool, name: str) -> None:
        ranges = None
        if self._node_downloads and (done := self._node_from_hub(snapshot, file, gated, name)):
            if done.problem is None:
                return
            self._node_cannot_download(name, done.problem)
            if done.problem == UNREACHABLE:
                self._node_downloads = False
            ranges = done.missing if done.fetched else None
        fetch = partial(hub.fetch, str(snapshot.repo), str(snapshot.commit), file.path)
        self._send(self._ask_hub(name, fetch), name, ranges)

    def _node_from_hub(
        self, snapshot: Snapshot, file: PinnedFile, gated: bool, name: str
    ) -> Downloaded | None:
        """None for a small file that the Hub serves without a redirect, so only with the token."""
        assert self._remote
        if not gated:
            public = hub.public_address(snapshot, file.path, self._remote.hub_url)
            return self._download(name, file.size, public)
        is_small = file.size <= LARGEST_PLAIN_FILE
        if is_small and hub.is_fetched(snapshot, file.path):
            return None
        sign = partial(self._ask_hub, name, partial(hub.signed_address, snapshot, file.path))
        if url := sign():
            return self._download(name, file.size, url, sign)
        return None if is_small else Downloaded("the Hub gives no signed address for it", 0, 0)
