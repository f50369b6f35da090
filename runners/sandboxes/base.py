"""What a sandbox is asked to build, whichever kind it is."""

from __future__ import annotations

import secrets
from abc import ABC, abstractmethod
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, ClassVar

from sealrun.manifests.errors import SealrunError, SystemFailed
from sealrun.manifests.evidence.node import StagedImage
from sealrun.manifests.inputs.kinds import SandboxKind
from sealrun.manifests.inputs.row import Row
from sealrun.manifests.inputs.variables import is_credential
from sealrun.runners.agent.serving.gpu_calls import GpuCalls
from sealrun.runners.agent.serving.sandbox_calls import SandboxCalls
from sealrun.runners.agent.wire.node import Gpu
from sealrun.runners.client.host import Host
from sealrun.runners.staging.registry import ImageConfig

if TYPE_CHECKING:
    from sealrun.runners.staging.delivery import Delivery

HOSTNAME = "sandbox"
DEFAULT_PATH = "/usr/local/bin:/usr/bin:/bin:/usr/local/sbin:/usr/sbin:/sbin"
_OFFLINE = {
    "HF_HUB_OFFLINE": "1",
    "TRANSFORMERS_OFFLINE": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "DO_NOT_TRACK": "1",
    "ORT_DISABLE_TELEMETRY": "1",
    "VLLM_NO_USAGE_STATS": "1",
    # These otherwise guess an address from a route, and there is none.
    "VLLM_HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
    "NCCL_SOCKET_IFNAME": "lo",
}
_SCRATCH = {
    "HOME": "/tmp",
    "TMPDIR": "/tmp",
    "XDG_CACHE_HOME": "/tmp/cache",
    "XDG_CONFIG_HOME": "/tmp/config",
    "HF_HOME": "/tmp/cache/huggingface",
    "CUDA_CACHE_PATH": "/tmp/cache/cuda",
    "VLLM_CACHE_ROOT": "/tmp/cache/vllm",
    "TRITON_CACHE_DIR": "/tmp/cache/triton",
    "TORCHINDUCTOR_CACHE_DIR": "/tmp/cache/inductor",
    "FLASHINFER_WORKSPACE_BASE": "/tmp",
}
_BASICS = {
    "USER": HOSTNAME,
    "LOGNAME": HOSTNAME,
    "LANG": "C.UTF-8",
    "PYTHONUNBUFFERED": "1",
    "PYTHONDONTWRITEBYTECODE": "1",
    "PYTHONNOUSERSITE": "1",
}
_SEARCH_PATHS = ("PATH", "LD_LIBRARY_PATH")
# With NVIDIA's runtime, an image's "all" would hand it every card of the node.
_NEVER_INHERITED = ("NVIDIA_VISIBLE_DEVICES",)
ANOTHER_WORK_DIR = "Set another `work_dir` for the node in sealrun.toml."


@dataclass(frozen=True)
class SandboxSpec:
    """One sandbox, to be built once. Mounts are keyed by where they appear inside."""

    id: str
    row: Row
    command: list[str]
    working_folder: str | None
    variables: dict[str, str]
    pinned: dict[str, str]
    # Only a build has any, and no item ever goes there.
    writable: dict[str, str]
    etc: dict[str, str]
    uid: int
    gid: int
    memory: int
    cards: list[Gpu]
    devices: list[str]
    groups: list[int]

    @property
    def scratch(self) -> dict[str, int]:
        limits = self.row.limits
        return {"/tmp": limits.tmp, "/dev/shm": limits.shm, "/out": limits.out}

    def environment(self, search_paths: dict[str, str]) -> dict[str, str]:
        """Built from nothing, but for the search paths without which an image cannot run."""
        env = {"PATH": DEFAULT_PATH} | search_paths | _BASICS | _SCRATCH
        if self.row.environment:
            env |= {"PATH": f"/env/bin:{env['PATH']}", "PYTHONPATH": "/env/lib"}
        if self.row.build:
            env |= {"PATH": f"/env/venv/bin:{env['PATH']}", "VIRTUAL_ENV": "/env/venv"}
        return env | self.variables

    def process(
        self, image: ImageConfig, search_paths: dict[str, str]
    ) -> tuple[list[str], str, dict[str, str]]:
        """The command, its folder and its variables. `search_paths` are the node's, if any."""
        serve, inherited = self.row.server, image.variables
        theirs = {name: inherited[name] for name in _SEARCH_PATHS if name in inherited}
        command, env = self.command, self.environment(theirs | search_paths)
        folder = self.working_folder or image.working_dir
        if not (serve.command or serve.function or self.writable):
            # The supervisor takes it as further arguments, and a shell ignores it.
            command = [*command, *(image.entrypoint or []), *(image.cmd or [])]
            folder, env = image.working_dir or folder, self._with_inherited(env, inherited)
        if not command:
            hint = "Set `command` under [serve]."
            raise SystemFailed("the image has no entry point or command of its own", hint=hint)
        return command, folder or "/", env

    def _with_inherited(self, ours: dict[str, str], inherited: dict[str, str]) -> dict[str, str]:
        """An image's variables replace our defaults, but not the row's or those for "offline"."""
        env = dict(ours)
        for name, value in inherited.items():
            if is_credential(name) or name in (*_SEARCH_PATHS, *_NEVER_INHERITED):
                continue
            if name == "PYTHONPATH" and name in ours:
                env[name] = f"{ours[name]}:{value}"
            elif name != "VIRTUAL_ENV" or name not in ours:
                env[name] = value
        return env | self.variables


class Sandbox(ABC):
    kind: ClassVar[SandboxKind]
    # The socket of the engine in which it leaves things to be removed, if it has one.
    engine: str | None = None

    def __init__(self, host: Host) -> None:
        self.host = host

    @abstractmethod
    def image_config(self, image: str) -> ImageConfig:
        """Docker has to get the whole image for this."""

    @abstractmethod
    def deliver_image(self, row: Row, delivery: Delivery) -> StagedImage:
        """Get the root file system ready, and describe it."""

    @abstractmethod
    def find_in_image(self, image: str, paths: list[str]) -> dict[str, str]:
        """Those that the delivered image has, each with where it leads. Nothing is run."""

    def _pinned_root(self, row: Row) -> dict[str, str]:
        """The root, if it is a folder of ours that the isolation gate can compare it with."""
        return {}

    def cache_image(self, row: Row) -> dict[str, str]:
        """The staged image's line for `Staging.cached`, if the node's cache now holds it."""
        return {}

    @abstractmethod
    def _start(self, spec: SandboxSpec) -> None:
        """Start the command, and give the agent its first process, its log and a socket broker."""

    def launch(
        self,
        sandbox_id: str,
        row: Row,
        command: list[str],
        port: int,
        trees: Collection[str],
        cards: list[Gpu],
        canary: str,
    ) -> SandboxSpec:
        """`trees` are staged ones, and each is mounted under its own name. Items go to `port`."""
        layout = self.host.layout
        pinned = {f"/{tree}": layout.tree(tree) for tree in trees}
        variables = dict(_OFFLINE)
        if row.environment or row.build:
            pinned["/env"] = layout.environment
        if any(weights.hub_cache for weights in row.weights):
            pinned["/hub"], variables["HF_HUB_CACHE"] = layout.hub, "/hub"
        folder = "/code" if row.code else None
        spec = self._spec(sandbox_id, row, command, folder, variables | row.server.env, pinned)
        if cards:
            found = self.host.agent.call(GpuCalls.gpu_devices, [card.uuid for card in cards])
            spec = replace(spec, cards=cards, devices=found.devices, groups=found.groups)
        return self._begin(spec, port, canary)

    def launch_build(self, row: Row, command: list[str], variables: dict[str, str]) -> SandboxSpec:
        """It has no weights and no GPU, and the environment is all that it can leave behind."""
        layout = self.host.layout
        pinned = {"/build": layout.tree("build")}
        spec = self._spec(secrets.token_hex(8), row, command, None, variables, pinned)
        certificates = {} if row.image else self.host.facts.system_tree.certificates
        spec = replace(spec, writable={"/env": layout.environment}, etc=spec.etc | certificates)
        return self._begin(spec, row.port, canary="")

    def _spec(
        self,
        sandbox_id: str,
        row: Row,
        command: list[str],
        working_folder: str | None,
        variables: dict[str, str],
        pinned: dict[str, str],
    ) -> SandboxSpec:
        facts, etc = self.host.facts, self.host.layout.etc
        memory = facts.hardware.memory_bytes or facts.hardware.host_memory_bytes
        return SandboxSpec(
            id=sandbox_id,
            row=row,
            command=command,
            working_folder=working_folder,
            variables=variables,
            pinned=self._pinned_root(row) | pinned,
            writable={},
            etc={f"/etc/{name}": f"{etc}/{name}" for name in ("passwd", "group", "hosts")},
            uid=facts.uid,
            gid=facts.gid,
            memory=row.limits.memory or int(memory * 0.9),
            cards=[],
            devices=[],
            groups=[],
        )

    def _begin(self, spec: SandboxSpec, port: int, canary: str) -> SandboxSpec:
        user = f"{HOSTNAME}:x:{spec.uid}:{spec.gid}::/tmp:/bin/sh"
        etc = {
            "passwd": f"root:x:0:0::/:/bin/false\n{user}\n",
            "group": f"root:x:0:\n{HOSTNAME}:x:{spec.gid}:\n",
            "hosts": f"127.0.0.1 localhost {HOSTNAME}\n",
        }
        self.host.agent.call(SandboxCalls.begin_sandbox, spec.id, port, canary, etc)
        self._start(spec)
        return spec


def check_work_dir(host: Host, docker_socket: str | None) -> None:
    """Refuses a `work_dir` from which a sandbox could not mount, before anything is staged."""
    if problem := host.agent.call(SandboxCalls.work_dir_problem, docker_socket):
        # Not NodeFailed, for which a new rental is asked again and again.
        raise SealrunError(problem, hint=ANOTHER_WORK_DIR)
