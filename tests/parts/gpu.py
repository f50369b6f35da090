"""A stand-in GPU for a test host."""

import dataclasses
import functools
import json
import shutil
import subprocess
import tempfile
import uuid
from pathlib import Path

from tests.parts import nvidia_tools


@dataclasses.dataclass(frozen=True)
class Gpu:
    name: str = "NVIDIA H100 80GB HBM3"
    memory_mib: int = 81559
    driver: str = "580.178.04"
    count: int = 1
    # How the driver lists processes: "own", or as in a container, "foreign" or "none".
    pids: str = "own"
    gives_memory: bool = True
    # None for a driver that does not know the field.
    compute_capability: str | None = "9.0"
    # What each card draws. None for a card from before Volta, which has no energy counter.
    watts: int | None = 400

    @property
    def devices(self):
        return [*(f"nvidia{index}" for index in range(self.count)), "nvidiactl", "nvidia-uvm"]

    def install(self, disk):
        for name in ("nvidia-smi", "nvidia-container-runtime-hook"):
            Path(shutil.copyfile(nvidia_tools.__file__, disk / "usr/local/bin" / name)).chmod(0o755)
        if shutil.which("cc"):
            (disk / "usr/local/nvidia/lib64").mkdir(parents=True)
            (disk / "usr/local/nvidia/lib64/libcuda.so.1").write_bytes(library("libcuda"))
            nvml = library("libnvidia-ml", f"-DWATTS={self.watts or 0}")
            (disk / "usr/local/nvidia/lib64/libnvidia-ml.so.1").write_bytes(nvml)
        uuids = [f"GPU-{uuid.uuid4()}" for _ in range(self.count)]
        state = {"uuids": uuids, "busy": False, "lost": False, "throttled_us": {}}
        _store(disk, dataclasses.asdict(self) | state)


@functools.cache
def library(name, *flags):
    with tempfile.TemporaryDirectory() as folder:
        source, built = Path(__file__).with_name(f"{name}.c"), Path(folder, "built")
        subprocess.run(["cc", "-shared", "-fPIC", *flags, "-o", built, source], check=True)
        return built.read_bytes()


def change_gpu(disk, **changes):
    _store(disk, json.loads(_state_file(disk).read_text()) | changes)


def _state_file(disk):
    return disk / nvidia_tools.STATE.relative_to("/")


def _store(disk, state):
    draft = _state_file(disk).with_suffix(".new")
    draft.write_text(json.dumps(state))
    draft.chmod(0o644)
    draft.replace(_state_file(disk))
