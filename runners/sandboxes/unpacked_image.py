"""A row's image as a folder on the node, for bubblewrap."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import PurePosixPath
from typing import TYPE_CHECKING

from sealrun.manifests.errors import NodeFailed, NotFetched
from sealrun.manifests.evidence.node import StagedImage
from sealrun.manifests.inputs.settings import NodeSettings
from sealrun.runners.agent.images.unpack import CANNOT_UNPACK, UnpackCalls
from sealrun.runners.agent.serving.gpu_calls import GpuCalls
from sealrun.runners.client.host import Host
from sealrun.runners.sandboxes.base import SandboxSpec
from sealrun.runners.staging import layers
from sealrun.runners.staging.registry import Image

if TYPE_CHECKING:
    from sealrun.runners.staging.delivery import Delivery

# Where NVIDIA's images, and those built on them, look for a driver that is mounted in.
_DRIVER = "/usr/local/nvidia/lib64"


@contextmanager
def _with_a_hint() -> Iterator[None]:
    try:
        yield
    except NodeFailed as error:
        if not error.cause.startswith(CANNOT_UNPACK):
            raise
        hint = "Check the image, the node's `image_gb` and the room in its `work_dir`."
        raise NotFetched(error.cause, hint=hint) from error


class UnpackedImage:
    def __init__(self, host: Host, settings: NodeSettings) -> None:
        self._host, self._most_bytes = host, settings.image_bytes
        self._found: dict[str, Image] = {}
        self._driver: dict[str, str] = {}

    def find(self, name: str) -> Image:
        if name not in self._found:
            machine = self._host.facts.hardware.architecture
            self._found[name] = layers.find_image(name, machine, self._most_bytes)
        return self._found[name]

    def deliver(self, name: str, delivery: Delivery, *, with_driver: bool) -> StagedImage:
        self._driver = self._driver_files() if with_driver else {}
        image, source = self.find(name), "already on the node"
        if not self._host.agent.call(UnpackCalls.has_unpacked, image.ids[0]):
            self._unpack(image, delivery)
            source = "unpacked on the node"
        return StagedImage(
            source=source,
            id=image.ids[0],
            platform=image.platform,
            layers=[f"sha256:{layer.diff_id}" for layer in image.layers],
            driver_files=sorted(self._driver),
        )

    def _unpack(self, image: Image, delivery: Delivery) -> None:
        """Each layer as soon as it has come. None is used before all have their pinned hashes."""
        agent = self._host.agent

        def unpack(layer: str) -> None:
            with _with_a_hint():
                found = agent.call(UnpackCalls.unpack_layer, layer)
            if any(one.sha256 == layer and one.diff_id != found for one in image.layers):
                cause = f"layer {layer[:12]} on the node is not the one that the image pins"
                raise NotFetched(cause, hint="Check the registry or its mirror, and try again.")

        agent.call(UnpackCalls.begin_image, self._most_bytes)
        delivery.layers(image, unpack)
        with _with_a_hint():
            agent.call(UnpackCalls.end_image, image.ids[0], [one.sha256 for one in image.layers])

    def _driver_files(self) -> dict[str, str]:
        found = self._host.agent.call(GpuCalls.driver_files)
        if not found.libraries:
            raise NodeFailed(
                "the node's libcuda.so.1 was not found, so the image could not use the GPU",
                hint="On the node, `ldconfig -p` or LD_LIBRARY_PATH must lead to it.",
            )
        files = {f"{_DRIVER}/{name}": path for name, path in found.libraries.items()}
        return files | ({"/usr/bin/nvidia-smi": found.nvidia_smi} if found.nvidia_smi else {})

    def with_driver(self, spec: SandboxSpec, env: dict[str, str]) -> dict[str, str]:
        """Before the image's folders, which may hold a stub, but after those that the row names."""
        if not spec.cards:
            return env
        given = env.get("LD_LIBRARY_PATH")
        folders = [given, _DRIVER] if "LD_LIBRARY_PATH" in spec.variables else [_DRIVER, given]
        return env | {"LD_LIBRARY_PATH": ":".join(filter(None, folders))}

    def prepare(
        self, name: str, spec: SandboxSpec, working_folder: str
    ) -> tuple[dict[str, str], list[str]]:
        """Makes every mount point. Returns the single files to mount, and the image's volumes."""
        ours = [p for p in (*spec.pinned, *spec.writable, "/tmp", "/out") if p != "/"]
        ours += ["/proc", "/dev", "/sys"]
        files = spec.etc | (self._driver if spec.cards else {})
        declared = list(self.find(name).config.volumes or {})
        places = self._host.agent.call(
            UnpackCalls.make_mount_points, ours, list(files), [*declared, working_folder]
        )
        volumes = {
            place
            for path in declared
            if (place := places[path]) != "/"
            and not any(map(PurePosixPath(place).is_relative_to, ours))
        }
        return {places[path]: source for path, source in files.items()}, sorted(volumes)
