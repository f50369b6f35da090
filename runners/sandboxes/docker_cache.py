"""Keeping a public image in a remote node's `cache_dir`, so that it is pulled only once."""

from sealrun.manifests.inputs.settings import NodeSettings, SshSettings
from sealrun.manifests.io.digests import sha256
from sealrun.runners.agent.serving.image_calls import ImageCalls
from sealrun.runners.client.host import Host
from sealrun.runners.sandboxes.docker_client import socket_of
from sealrun.runners.staging.node_cache import NodeCache
from sealrun.runners.staging.registry import public_image


class CachedImage:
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
