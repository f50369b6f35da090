"""The sandbox that needs neither root nor a daemon."""

from __future__ import annotations

from typing import TYPE_CHECKING

from sealrun.manifests.errors import NodeFailed
from sealrun.manifests.evidence.node import StagedImage
from sealrun.manifests.inputs.row import Row
from sealrun.manifests.inputs.settings import NodeSettings
from sealrun.runners.agent.images.unpack import UnpackCalls
from sealrun.runners.agent.serving.sandbox_calls import SandboxCalls
from sealrun.runners.agent.wire.node import Confinement
from sealrun.runners.client.host import Host
from sealrun.runners.sandboxes.base import HOSTNAME, Sandbox, SandboxSpec, check_work_dir
from sealrun.runners.sandboxes.unpacked_image import UnpackedImage
from sealrun.runners.staging.registry import ImageConfig

if TYPE_CHECKING:
    from sealrun.runners.staging.delivery import Delivery

INSTALL_IT = "Install it (`sudo apt-get install bubblewrap`), or start a Docker engine."
NO_NAMESPACES = (
    "This machine may forbid user namespaces. On Ubuntu 24.04 and later, allow them with "
    "`sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0`; or use --sandbox docker."
)
# Each is asked for by name: the `-try` forms would go on without it.
NAMESPACES = ("user", "pid", "net", "ipc", "uts")


class Bubblewrap(Sandbox):
    kind = "bubblewrap"

    def __init__(self, host: Host, settings: NodeSettings) -> None:
        super().__init__(host)
        self._image = UnpackedImage(host, settings)
        if host.facts.bubblewrap is None:
            raise NodeFailed("bubblewrap is not installed on the node", hint=INSTALL_IT)
        self._options = host.facts.bubblewrap
        check_work_dir(host, None)

    def image_config(self, image: str) -> ImageConfig:
        return self._image.find(image).config

    def deliver_image(self, row: Row, delivery: Delivery) -> StagedImage:
        if row.image is None:
            return StagedImage(source="the node's own system")
        return self._image.deliver(row.image, delivery, with_driver=row.hardware.needs.gpus > 0)

    def find_in_image(self, image: str, paths: list[str]) -> dict[str, str]:
        return self.host.agent.call(UnpackCalls.find_in_image, paths)

    def _pinned_root(self, row: Row) -> dict[str, str]:
        return {"/": self.host.layout.image_root} if row.image else {}

    def _start(self, spec: SandboxSpec) -> None:
        confinement = Confinement(
            uid=spec.uid,
            gid=spec.gid,
            groups=spec.groups,
            memory=spec.memory,
            processes=spec.row.limits.processes,
        )
        try:
            self.host.agent.call(SandboxCalls.start_bubblewrap, self._arguments(spec), confinement)
        except NodeFailed as error:
            if any(word in error.cause for word in ("namespace", "uid map", "not permitted")):
                raise NodeFailed(error.cause, hint=NO_NAMESPACES) from error
            raise

    def _arguments(self, spec: SandboxSpec) -> list[str]:
        arguments = [f"--unshare-{namespace}" for namespace in NAMESPACES]
        arguments += ["--unshare-cgroup-try", "--hostname", HOSTNAME, "--cap-drop", "ALL"]
        # A system must not outlive the agent, nor share a terminal or process group with it.
        arguments += ["--die-with-parent", "--new-session"]
        if "--disable-userns" in self._options:
            # In a user namespace of its own it would hold capabilities again.
            arguments.append("--disable-userns")
        system = self.host.facts.system_tree
        if image := spec.row.image:
            command, folder, env = spec.process(self.image_config(image), {})
            env = self._image.with_driver(spec, env)
            files, volumes = self._image.prepare(image, spec, folder)
            arguments += ["--ro-bind", spec.pinned["/"], "/"]
        else:
            command, folder, env = spec.process(ImageConfig.model_validate({}), system.search_paths)
            files, volumes = {path: path for path in system.mounts} | spec.etc, []
            for path, target in system.links.items():
                arguments += ["--symlink", target, path]
        for path in volumes:
            arguments += self._in_memory(path, spec.row.limits.out)
        trees = {target: source for target, source in spec.pinned.items() if target != "/"}
        for target, source in (files | {"/sys": "/sys"} | trees).items():
            arguments += ["--ro-bind", source, target]
        for target, source in spec.writable.items():
            arguments += ["--bind", source, target]
        arguments += ["--proc", "/proc", "--dev", "/dev"]
        for device in spec.devices:
            arguments += ["--dev-bind", device, device]
        for path, size in spec.scratch.items():
            arguments += self._in_memory(path, size)
        # Both are memory without a size, which the system could otherwise fill.
        arguments += ["--remount-ro", "/dev", "--remount-ro", "/"]
        for name, value in env.items():
            arguments += ["--setenv", name, value]
        return [*arguments, "--chdir", folder, "--", *command]

    def _in_memory(self, path: str, size: int) -> list[str]:
        return [*(["--size", str(size)] if "--size" in self._options else []), "--tmpfs", path]
