"""What a sandbox is asked to build, whichever kind it is."""

import secrets
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

from manifests.row import Row
from runners.agent.common import Json
from runners.host import Host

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


def new_sandbox_id() -> str:
    return secrets.token_hex(8)


@dataclass(frozen=True)
class Cell:
    """One sandbox, to be built once."""

    id: str
    row: Row
    uid: int
    gid: int
    # Staged trees, by where they appear inside.
    pinned: dict[str, str]
    etc: dict[str, str]
    memory: int
    cards: list[Json]
    devices: list[str]
    groups: list[int]

    @property
    def scratch(self) -> dict[str, int]:
        limits = self.row.limits
        return {"/tmp": limits.tmp, "/dev/shm": limits.shm, "/out": limits.out}

    @property
    def working_folder(self) -> str | None:
        return "/code" if self.row.serve.code else None

    def environment(self, search_paths: dict[str, str]) -> dict[str, str]:
        """Built from nothing, but for the search paths without which an image cannot run."""
        env = {"PATH": DEFAULT_PATH} | search_paths | _BASICS | _OFFLINE | _SCRATCH
        if self.row.environment:
            env |= {"PATH": f"/env/bin:{env['PATH']}", "PYTHONPATH": "/env/lib"}
        return env | self.row.serve.env


class Sandbox(ABC):
    kind: ClassVar[str]
    # The socket of the engine in which it leaves things to be removed, if it has one.
    engine: str | None = None

    def __init__(self, host: Host) -> None:
        self.host = host

    @abstractmethod
    def stage_image(self, row: Row) -> Json:
        """Get the root file system ready, and describe it."""

    @abstractmethod
    def _start(self, cell: Cell) -> None:
        """Start the system, and give the agent its first process, its log and a doorway."""

    def launch(self, sandbox_id: str, row: Row, cards: list[Json], canary: str) -> Cell:
        host, layout = self.host, self.host.layout
        uid, gid = host.facts["uid"], host.facts["gid"]
        pinned = {f"/models/{w.name}": layout.tree(f"models/{w.name}") for w in row.weights}
        if row.serve.code:
            pinned["/code"] = layout.tree("code")
        if row.environment:
            pinned["/env"] = layout.environment
        etc = {
            "passwd": f"root:x:0:0::/:/bin/false\n{HOSTNAME}:x:{uid}:{gid}::/tmp:/bin/sh\n",
            "group": f"root:x:0:\n{HOSTNAME}:x:{gid}:\n",
            "hosts": f"127.0.0.1 localhost {HOSTNAME}\n",
        }
        uuids = [card["uuid"] for card in cards]
        gpu = host.agent.call("gpu_devices", uuids=uuids) if cards else {}
        cell = Cell(
            id=sandbox_id,
            row=row,
            uid=uid,
            gid=gid,
            pinned=pinned,
            etc={f"/etc/{name}": f"{layout.etc}/{name}" for name in etc},
            memory=row.limits.memory or int(host.facts["hardware"]["memory_bytes"] * 0.9),
            cards=cards,
            devices=gpu.get("devices", []),
            groups=gpu.get("groups", []),
        )
        host.agent.call(
            "begin_sandbox", sandbox_id=cell.id, port=row.serve.port, canary=canary, etc=etc
        )
        self._start(cell)
        return cell
