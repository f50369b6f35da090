"""The Docker sandbox."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import docker.errors
from docker.types import DeviceRequest, LogConfig, Mount, Ulimit
from docker.utils import version_lt

from sealrun.manifests.errors import NodeFailed, SystemFailed
from sealrun.manifests.evidence.node import StagedImage
from sealrun.manifests.inputs.row import Row
from sealrun.manifests.inputs.settings import NodeSettings
from sealrun.runners.agent.common import Json
from sealrun.runners.agent.sandbox.engine import LABEL
from sealrun.runners.agent.sandbox.running import NO_CORE, guarded
from sealrun.runners.agent.serving.sandbox_calls import SandboxCalls
from sealrun.runners.client.host import Host
from sealrun.runners.sandboxes.base import (
    DEFAULT_PATH,
    HOSTNAME,
    Sandbox,
    SandboxSpec,
    check_work_dir,
)
from sealrun.runners.sandboxes.docker_client import connect, docker_errors, socket_of
from sealrun.runners.sandboxes.docker_images import (
    empty_image,
    find_in,
    keep_in_cache,
    pinned_image,
)
from sealrun.runners.staging.registry import ImageConfig

if TYPE_CHECKING:
    from sealrun.runners.staging.delivery import Delivery

NETWORK = "none"


class Docker(Sandbox):
    kind = "docker"

    def __init__(self, host: Host, settings: NodeSettings) -> None:
        super().__init__(host)
        self._settings = settings
        self._api, self._version = connect(host.transport, settings)
        self._image: Json = {}
        self.engine = socket_of(settings)
        check_work_dir(host, self.engine)

    def _pinned(self, image: str) -> str:
        self.host.agent.call(SandboxCalls.use_engine, socket_of(self._settings))
        self._image, source = pinned_image(self._api, self.host, self._settings, image)
        return source

    def image_config(self, image: str) -> ImageConfig:
        self._pinned(image)
        return ImageConfig.model_validate(self._image.get("Config") or {})

    def deliver_image(self, row: Row, delivery: Delivery) -> StagedImage:
        engine = self._version["Version"]
        if row.image:
            return StagedImage(source=self._pinned(row.image), engine=engine, id=self._image["Id"])
        self.host.agent.call(SandboxCalls.use_engine, socket_of(self._settings))
        self._image = {"Id": empty_image(self._api, self.host)}
        return StagedImage(source="the node's own system", engine=engine)

    def find_in_image(self, image: str, paths: list[str]) -> dict[str, str]:
        return find_in(self.host, self._settings, image, paths)

    def cache_image(self, row: Row) -> dict[str, str]:
        if (image := row.image) and keep_in_cache(self.host, self._settings, image):
            return {"image": image.rpartition(":")[2]}
        return {}

    def _start(self, spec: SandboxSpec) -> None:
        agent = self.host.agent
        with docker_errors("start the sandbox"):
            container = self._create_system(spec)
            agent.call(SandboxCalls.follow_container, container)
            try:
                self._api.start(container)
            except docker.errors.APIError as error:
                # As in a shell, these two mean that the command itself could not be run.
                if self._api.inspect_container(container)["State"]["ExitCode"] in (126, 127):
                    hint = "Check `command` under [serve]."
                    raise SystemFailed(str(error.explanation)[:400], hint=hint) from error
                raise
            pid = self._api.inspect_container(container)["State"]["Pid"]
        if pid:
            agent.call(SandboxCalls.enter_container, pid)
            if not self.host.facts.hardware.agent_is_root:
                self._start_broker(spec, container, pid)

    def _create_system(self, spec: SandboxSpec) -> str:
        config, search_paths = ImageConfig.model_validate(self._image.get("Config") or {}), {}
        mounts = {path: spec.etc[path] for path in spec.etc.keys() - {"/etc/hosts"}}
        mounts |= spec.pinned | spec.writable
        # NVIDIA's hook adds these too, but unknown to systemd, which withdraws them on a reload.
        gpus: Json = {"devices": [f"{device}:{device}:rw" for device in spec.devices]}
        if spec.row.image is None:
            # The driver's libraries come along with the node's own system.
            mounts |= self._system_mounts()
            search_paths = self.host.facts.system_tree.search_paths
        elif spec.cards:
            uuids = [card.uuid for card in spec.cards]
            wanted = DeviceRequest(device_ids=uuids, capabilities=[["gpu", "compute", "utility"]])
            gpus["device_requests"] = [wanted]
        command, folder, env = spec.process(config, search_paths)
        # Docker would put a volume that the image declares on the node's disk.
        volumes = {path.rstrip("/"): spec.row.limits.out for path in config.volumes or {}}
        sizes = {p: size for p, size in (volumes | spec.scratch).items() if p not in mounts}
        options = f"rw,exec,nosuid,nodev,uid={spec.uid},gid={spec.gid}"
        return self._create(
            spec,
            self._image["Id"],
            command,
            mounts,
            # A name without a value makes Docker drop the image's variable.
            [*(f"{n}={v}" for n, v in env.items()), *(config.variables.keys() - env.keys())],
            hostname=HOSTNAME,
            working_dir=folder,
            network_mode=NETWORK,
            extra_hosts={HOSTNAME: "127.0.0.1"},
            tmpfs={path: f"{options},size={size}" for path, size in sizes.items()},
            mem_limit=spec.memory,
            memswap_limit=spec.memory,
            pids_limit=spec.row.limits.processes,
            sysctls=self._sysctls(),
            group_add=spec.groups or None,
            **gpus,
        )

    def _sysctls(self) -> dict[str, str] | None:
        """Before version 26, Docker takes ::1 away from a container that has no IPv6 network."""
        is_old = version_lt(self._version["ApiVersion"], "1.45")
        if is_old and self.host.agent.call(SandboxCalls.has_ipv6):
            return {"net.ipv6.conf.lo.disable_ipv6": "0"}
        return None

    def _start_broker(self, spec: SandboxSpec, system: str, pid: int) -> None:
        """Without root, only a second container can join the first one's network.

        It ends with the agent, so it is also a guard that no end of a login session can reach.
        """
        layout, agent = self.host.layout, self.host.agent
        mounts = self._system_mounts() | {"/broker.pyz": layout.program, "/broker": layout.broker}
        try:
            with docker_errors("reach the sandbox's loopback"):
                helper = self._create(
                    spec,
                    empty_image(self._api, self.host),
                    guarded(pid, ["python3", "-I", "-S", "/broker.pyz", "broker-at", "/broker/s"]),
                    mounts,
                    [f"PATH={DEFAULT_PATH}"],
                    network_mode=f"container:{system}",
                    pid_mode="host",
                )
                self._api.start(helper)
            agent.call(SandboxCalls.accept_broker)
        except NodeFailed:
            if agent.call(SandboxCalls.alive):
                raise

    def _system_mounts(self) -> dict[str, str]:
        return {path: path for path in self.host.facts.system_tree.mounts}

    def _create(
        self,
        spec: SandboxSpec,
        image: str,
        command: list[str],
        mounts: dict[str, str],
        environment: list[str],
        hostname: str | None = None,
        working_dir: str | None = None,
        **host_config: Any,
    ) -> str:
        confined = self._api.create_host_config(
            mounts=[
                Mount(to, source, type="bind", read_only=to not in spec.writable)
                for to, source in mounts.items()
            ],
            read_only=True,
            cap_drop=["ALL"],
            security_opt=["no-new-privileges"],
            ipc_mode="private",
            ulimits=[Ulimit(name="core", soft=NO_CORE, hard=NO_CORE)],
            # Any other driver writes whatever the system prints to the node's disk.
            log_config=LogConfig(type="none"),
            **host_config,
        )
        created = self._api.create_container(
            image,
            entrypoint=command,
            user=f"{spec.uid}:{spec.gid}",
            environment=environment,
            hostname=hostname,
            working_dir=working_dir,
            labels={LABEL: self.host.layout.tag},
            # The image's own health check would be a second program of theirs, logged to disk.
            healthcheck={"test": ["NONE"]},
            host_config=confined,
            use_config_proxy=False,
        )
        return str(created["Id"])
