"""An image's layers on the controller, for a node that has no Docker to pull them."""

import io
import json
import os
import shutil
import tarfile
import tempfile
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

import httpx

from sealrun.manifests.errors import NodeFailed, NotFetched
from sealrun.manifests.io.digests import has_sha256, new_sha256
from sealrun.runners import stopping
from sealrun.runners.staging import registry
from sealrun.runners.staging.registry import Image, ImageConfig, Layer
from sealrun.runners.threads import run_parallel

_CHUNK = 2**20
_TRIES = 4
_RETRY_S = 1.5
_CACHE_BYTES = 30 * 10**9
# Another attempt may still be sending what it has used within this time.
_IN_USE_S = 24 * 3600
_USUAL_MACHINE = "x86_64"
# Each is used once. Finding an image again could mean exporting it again, on paid time.
_prefetched: dict[tuple[str, str], Image] = {}
_HINT = (
    "Check the image's name and digest. A private image, or one that no registry has, needs "
    "Docker on this machine, and `docker login`."
)


def _cache() -> Path:
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    (folder := home / "sealrun" / "layers").mkdir(0o700, parents=True, exist_ok=True)
    return folder


def _trim_cache() -> None:
    """What has gone unused the longest goes first. A folder is a killed controller's draft."""
    with suppress(OSError):
        held, entries = 0, {path: path.lstat() for path in _cache().iterdir()}
        for path, found in sorted(entries.items(), key=lambda entry: -entry[1].st_mtime):
            held += found.st_size
            if time.time() - found.st_mtime < _IN_USE_S:
                continue
            if path.is_dir():
                shutil.rmtree(path)
            elif held > _CACHE_BYTES:
                path.unlink()


def prefetch(name: str, most_bytes: int, *, by_node: bool) -> None:
    """Before a node is held. Its platform is a guess."""
    with suppress(registry.OtherPlatform):
        image = find_image(name, _USUAL_MACHINE, most_bytes)
        if image.url and not by_node:
            run_parallel([partial(fetch, image, layer) for layer in set(image.layers)])
        _prefetched[name, _USUAL_MACHINE] = image


def find_image(name: str, machine: str, most_bytes: int) -> Image:
    """As its registry gives it to anybody, or else as this machine's Docker has it."""
    try:
        image = _prefetched.pop((name, machine), None) or registry.read_image(name, machine)
    except registry.FAILURES as error:
        try:
            image = _from_docker(name)
        except NodeFailed as second:
            cause = f"the image cannot be had: {registry.in_words(error)}"
            raise NotFetched(cause, place=name, hint=f"{_HINT} Here, {second.cause}.") from error
    if image.platform != registry.platform_of(machine):
        raise registry.OtherPlatform(name, machine)
    if (size := sum(layer.size for layer in set(image.layers))) > most_bytes:
        cause = f"the image's layers have {size:,} bytes, more than `image_gb`: {most_bytes:,}"
        raise NotFetched(cause, place=name, hint="Raise the node's `image_gb` in sealrun.toml.")
    for layer in image.layers:
        with suppress(OSError):
            os.utime(_cache() / layer.sha256)
    _trim_cache()
    return image


def _from_docker(name: str) -> Image:
    """The engine has checked the digest. What it lists as the layers' hashes, the node checks."""
    from sealrun.runners.sandboxes.docker_images import export_here

    try:
        with tempfile.TemporaryFile(dir=_cache()) as file:
            record = export_here(name, file)
            file.seek(0)
            with tarfile.open(fileobj=file) as archive:

                def chunks(path: str) -> Iterator[bytes]:
                    member = archive.extractfile(path) or io.BytesIO()
                    return iter(partial(member.read, _CHUNK), b"")

                paths = json.loads(b"".join(chunks("manifest.json")))[0]["Layers"]
                layers = [
                    Layer(*_keep(chunks(path)), registry.hash_in(diff_id))
                    for path, diff_id in zip(paths, record["RootFS"]["Layers"], strict=True)
                ]
        config = ImageConfig.model_validate(record.get("Config") or {})
    except (tarfile.TarError, OSError, LookupError, ValueError) as error:
        raise NotFetched("Docker's export of it could not be read or stored") from error
    platform = f"{record['Os']}/{record['Architecture']}"
    return Image(name, [record["Id"]], platform, config, layers, None)


def _keep(chunks: Iterable[bytes]) -> tuple[str, int]:
    """Stores a layer under its hash. Returns that, and its size."""
    digest = new_sha256()
    with tempfile.TemporaryDirectory(dir=_cache()) as folder:
        with (draft := Path(folder, "layer")).open("wb") as file:
            for chunk in chunks:
                stopping.check()
                digest.update(chunk)
                file.write(chunk)
        name, size = digest.finalize().hex(), draft.stat().st_size
        draft.replace(_cache() / name)
    return name, size


def _is_passing(error: BaseException) -> bool:
    if isinstance(error, httpx.HTTPStatusError):
        return error.response.status_code in (408, 429) or error.response.is_server_error
    return isinstance(error, httpx.TransportError)


def _download(image: Image, layer: Layer) -> Iterator[bytes]:
    """After a break it goes on where it was, with a new token."""
    at = tries = 0
    while at < layer.size:
        began = at
        try:
            with registry.open_blob(image, layer, at) as reply:
                skip = 0 if reply.raise_for_status().status_code == 206 else at
                for chunk in reply.iter_raw():
                    wanted, skip = chunk[skip : skip + layer.size - at], max(0, skip - len(chunk))
                    at += len(wanted)
                    yield wanted
                    if at == layer.size:
                        break
            return
        except httpx.HTTPError as error:
            tries = 0 if at > began else tries + 1
            if tries == _TRIES or not _is_passing(error):
                raise
            stopping.pause(tries * _RETRY_S)


def fetch(image: Image, layer: Layer) -> Path:
    try:
        path = _cache() / layer.sha256
        if not has_sha256(path, layer.sha256) and _keep(_download(image, layer))[0] != layer.sha256:
            cause = f"the registry's layer {layer.sha256[:12]} does not have its pinned hash"
            raise NotFetched(cause, place=image.name, hint="Check the registry or its mirror.")
    except registry.FAILURES as error:
        cause = f"a layer of the image could not be fetched: {registry.in_words(error)}"
        raise NotFetched(cause, place=image.name, hint="Try again later.") from error
    except OSError as error:
        cause = f"a layer of the image could not be stored on this machine: {error.strerror}"
        raise NotFetched(cause, hint="Set XDG_CACHE_HOME to a folder with room.") from error
    return path
