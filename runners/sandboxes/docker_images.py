"""Getting a root file system into the node's engine."""

import io
import tarfile
from contextlib import suppress
from typing import BinaryIO

import docker
import docker.errors
from docker.utils import decode_json_header

from sealrun.manifests.errors import NodeFailed, NotFetched
from sealrun.manifests.inputs.settings import (
    CacheSettings,
    LocalSettings,
    NodeSettings,
    RemoteSettings,
    SshSettings,
)
from sealrun.manifests.io.digests import sha256
from sealrun.manifests.logs import log
from sealrun.runners.agent.common import Json
from sealrun.runners.agent.sandbox.engine import LABEL
from sealrun.runners.agent.serving.sandbox_calls import SandboxCalls
from sealrun.runners.agent.staging.cache import ImageCalls
from sealrun.runners.client.host import Host
from sealrun.runners.sandboxes.docker_client import connect, docker_errors, socket_of
from sealrun.runners.staging.node_cache import NodeCache
from sealrun.runners.staging.registry import public_image
from sealrun.runners.transports.local import LocalTransport

ALREADY_THERE = "already on the node"


class CachedImage:
    """A public image in a remote node's `cache_dir`, so that it is pulled only once."""

    def __init__(self, host: Host, settings: SshSettings, folder: str, ids: list[str]) -> None:
        self._agent, self._engine, self._folder = host.agent, socket_of(settings), folder
        self._cache = NodeCache(host.agent, settings)
        self.ids = ids
        # No archive has this hash, so no row can plant one here among its weights.
        self._entry = sha256(f"image {ids[0]}".encode())

    @property
    def is_there(self) -> bool:
        return self._entry in self._cache.hashes()

    def load(self) -> None:
        self._agent.call(ImageCalls.load_cached_image, self._engine, self._folder, self._entry)

    def drop(self) -> None:
        self._agent.call(ImageCalls.drop_cached_image, self._folder, self._entry)

    def add(self, image_id: str, size: int) -> None:
        if image_id in self.ids and size <= self._cache.most_bytes and not self.is_there:
            place = self._folder, self._entry, self._cache.most_bytes
            self._agent.call(ImageCalls.cache_image, self._engine, image_id, *place)


def cached_image(host: Host, settings: NodeSettings, image: str) -> CachedImage | None:
    """Its place in the cache, if it may have one. On `local`, what is pulled stays anyway."""
    if not (isinstance(settings, SshSettings) and settings.cache_dir and "@" in image):
        return None
    public = public_image(image)
    return CachedImage(host, settings, settings.cache_dir, public.ids) if public else None


def empty_image(api: docker.APIClient, host: Host) -> str:
    """Nothing but the links at the top of the node's own system, which is mounted into it."""
    label = f"{LABEL}={host.layout.tag}"
    with docker_errors("import an empty image"):
        if not (found := api.images(filters={"label": label}, quiet=True)):
            buffer = io.BytesIO()
            with tarfile.open(fileobj=buffer, mode="w") as archive:
                for path, target in host.facts.system_tree.links.items():
                    link = tarfile.TarInfo(path.lstrip("/"))
                    link.type, link.linkname = tarfile.SYMTYPE, target
                    archive.addfile(link)
            api.import_image_from_data(buffer.getvalue(), changes=[f"LABEL {label}"])
            found = api.images(filters={"label": label}, quiet=True)
    if not found:
        raise NodeFailed("Docker could not import an empty image")
    return str(found[0])


def pinned_image(
    api: docker.APIClient, host: Host, settings: NodeSettings, image: str
) -> tuple[Json, str]:
    """The engine's record of the image, and where it came from, however often it is asked."""
    if image not in host.images:
        if found := _inspect(api, image):
            host.images[image] = found, ALREADY_THERE
        else:
            cached = cached_image(host, settings, image)
            loaded = cached and _from_cache(api, host, cached)
            host.images[image] = loaded or _fetch(api, host, settings, image)
        if isinstance(settings, CacheSettings) and settings.cache_dir:
            # While a container has it, another attempt's shred cannot take the image away.
            _idle_container(api, host, host.images[image][0])
    return host.images[image]


def keep_in_cache(host: Host, settings: NodeSettings, image: str) -> bool:
    """Whether the staged image is now there."""
    record, source = host.images[image]
    if (cached := cached_image(host, settings, image)) is None:
        return False
    if source != ALREADY_THERE:
        cached.add(record["Id"], record["Size"])
    return cached.is_there


def _from_cache(api: docker.APIClient, host: Host, cached: CachedImage) -> tuple[Json, str] | None:
    def loaded() -> Json | None:
        return next(filter(None, (_inspect(api, name) for name in cached.ids)), None)

    if found := loaded():
        return found, ALREADY_THERE
    if not cached.is_there:
        return None
    for name in cached.ids:
        host.agent.call(SandboxCalls.note_pulled, name)
    cached.load()
    if found := loaded():
        return found, "from the node's cache"
    cached.drop()
    return None


def _idle_container(api: docker.APIClient, host: Host, record: Json) -> str:
    with docker_errors("open the image"):
        labels = {LABEL: host.layout.tag}
        return str(api.create_container(record["Id"], entrypoint=["none"], labels=labels)["Id"])


def local_image(settings: NodeSettings, image: str) -> Json | None:
    """The record of the image, if this machine's engine has it."""
    with suppress(NodeFailed), connect(LocalTransport(), settings)[0] as api:
        return _inspect(api, image)
    return None


def pull_here(image: str) -> None:
    """Into this machine's engine, from which it will be sent."""
    with connect(LocalTransport(), LocalSettings())[0] as own:
        if not image.startswith("sha256:") and _inspect(own, image) is None:
            _pull(own, image, anonymous=False)


def export_here(image: str, file: BinaryIO) -> Json:
    """Writes what `docker save` would on this machine, and returns the engine's record."""
    pull_here(image)
    with connect(LocalTransport(), LocalSettings())[0] as own, docker_errors("export the image"):
        if (record := _inspect(own, image)) is None:
            raise NodeFailed("this machine's Docker does not have it")
        file.writelines(own.get_image(record["Id"]))
    return record


def find_in(host: Host, settings: NodeSettings, image: str, paths: list[str]) -> dict[str, str]:
    record, found = host.images[image][0], dict[str, str]()
    with connect(host.transport, settings)[0] as api, docker_errors("look into the image"):
        container = _idle_container(api, host, record)
        url = f"{api.base_url}/v{api.api_version}/containers/{container}/archive"
        try:
            for path in paths:
                reply = api.head(url, params={"path": path})
                if stat := reply.headers.get("X-Docker-Container-Path-Stat"):
                    found[path] = decode_json_header(stat).get("linkTarget") or path
        finally:
            api.remove_container(container, v=True)
    return found


def _fetch(
    api: docker.APIClient, host: Host, settings: NodeSettings, image: str
) -> tuple[Json, str]:
    if image.startswith("sha256:"):
        return _send(api, host, image), "sent by the controller"
    if not isinstance(settings, RemoteSettings):
        return _pull(api, image, anonymous=False), "pulled by the node"
    if settings.downloads == "controller":
        return _send(api, host, image), "sent by the controller"
    host.agent.call(SandboxCalls.note_pulled, image)
    try:
        return _pull(api, image, anonymous=True), "pulled by the node"
    except NodeFailed as error:
        failure = error
    if settings.downloads == "auto" and not failure.is_disk_full:
        log.warning("node-cannot-pull", cause=failure.cause)
        try:
            return _send(api, host, image), "sent by the controller"
        except NotFetched as error:
            failure = error
    # Another node would do better only if anybody can have the image for this platform.
    failure.node_at_fault = public_image(image, host.facts.hardware.architecture) is not None
    raise failure


def _inspect(api: docker.APIClient, image: str) -> Json | None:
    with docker_errors("inspect the image"):
        try:
            return dict(api.inspect_image(image))
        except docker.errors.ImageNotFound:
            return None


def _pull(api: docker.APIClient, image: str, *, anonymous: bool) -> Json:
    name, _, digest = image.partition("@")
    # Left to itself, the SDK would hand the controller's registry logins to the node.
    login: Json | None = {} if anonymous else None
    with docker_errors("pull the image"):
        for event in api.pull(name, tag=digest, stream=True, decode=True, auth_config=login):
            if "error" in event:
                raise NodeFailed(f"Docker could not pull the image: {event['error'][:400]}")
    found = _inspect(api, image)
    if found is None:
        raise NodeFailed("Docker pulled the image, but does not have it under its digest")
    return found


def _send(api: docker.APIClient, host: Host, image: str) -> Json:
    """A loaded image has no registry digest, so it is compared with the one pulled here."""
    try:
        own = connect(LocalTransport(), LocalSettings())[0]
    except NodeFailed as error:
        raise NotFetched(
            "the node does not pull the image, and no engine here can pull it for the node",
            hint="Check the image's name and digest, or start Docker on this machine.",
        ) from error
    with own, docker_errors("send the image to the node"):
        pulled = _inspect(own, image)
        if pulled is None and image.startswith("sha256:"):
            hint = "Build or load it here. If its id is then another, run `sealrun pin` again."
            raise NotFetched("neither the node nor this machine has the pinned image", hint=hint)
        try:
            pulled = pulled or _pull(own, image, anonymous=False)
        except NodeFailed as error:
            raise NotFetched(error.cause, hint=error.mend) from error
        identifier = pulled["Id"]
        if _inspect(api, identifier) is None:
            host.agent.call(SandboxCalls.note_pulled, identifier)
            for event in api.load_image(own.get_image(identifier)) or ():
                identifier = event.get("stream", "").partition("image ID:")[2].strip() or identifier
            host.agent.call(SandboxCalls.note_pulled, identifier)
    loaded = _inspect(api, identifier)
    if loaded is None or loaded["RootFS"] != pulled["RootFS"]:
        raise NodeFailed("the image on the node is not the one that was sent")
    return loaded
