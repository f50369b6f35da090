"""The calls about the node's GPUs."""

from __future__ import annotations

import os
import time

from sealrun.runners.agent.common import program
from sealrun.runners.agent.images import driver
from sealrun.runners.agent.probes import gpus
from sealrun.runners.agent.probes.energy import EnergyMeter
from sealrun.runners.agent.wire.node import GPU_SLACK_MIB, DriverFiles, Gpu, GpuDevices

_GPU_RELEASE_S = 10


def _is_free(card: Gpu, before: Gpu | None) -> bool | None:
    earlier = {user.pid for user in before.users or []} if before else set()
    if any(user.pid not in earlier for user in card.users or []):
        return False
    # Inside a container the driver may list no processes, so only the memory can say yes.
    used_before = before.used_mib if before else 0
    if card.used_mib is None or used_before is None:
        return None
    return card.used_mib <= used_before + GPU_SLACK_MIB


class GpuCalls:
    def __init__(self) -> None:
        self._before: dict[str, Gpu] = {}
        self._meter: EnergyMeter | None = None

    def note_gpus(self, uuids: list[str]) -> list[Gpu]:
        """Called just before a launch, so that later calls can tell what the system added."""
        self._before = {card.uuid: card for card in gpus.gpus() if card.uuid in uuids}
        return list(self._before.values())

    def gpus(self) -> list[Gpu]:
        return gpus.gpus()

    def gpus_of(self, sandbox_pid: int, uuids: list[str]) -> list[Gpu]:
        return gpus.gpus_of(sandbox_pid, uuids)

    def lacks_gpus(self, uuids: list[str]) -> bool:
        """One failed call of nvidia-smi shows nothing."""
        for pause_s in (0, 0.5, 1.5):
            time.sleep(pause_s)
            if set(uuids) <= {card.uuid for card in gpus.gpus()}:
                return False
        return True

    def start_metering(self, uuids: list[str]) -> None:
        self._meter = EnergyMeter(uuids)

    def stop_metering(self) -> list[tuple[int, int]]:
        return self._meter.stop() if self._meter else []

    def gpu_devices(self, uuids: list[str]) -> GpuDevices:
        devices = gpus.gpu_devices(uuids)
        groups = {os.stat(device).st_gid for device in devices} - {0}
        return GpuDevices(devices, sorted(groups))

    def driver_files(self) -> DriverFiles:
        version = next((card.driver for card in gpus.gpus()), "")
        return DriverFiles(driver.libraries(version), program("nvidia-smi"))

    def gpu_free(self) -> bool | None:
        """Whether all that came onto the GPUs since the launch has left. None if unknown."""
        deadline = time.monotonic() + _GPU_RELEASE_S
        # An agent that was started anew has noted none, and looks at every card.
        while cards := [c for c in gpus.gpus() if c.uuid in self._before or not self._before]:
            free = [_is_free(card, self._before.get(card.uuid)) for card in cards]
            if False not in free:
                return None if None in free or len(cards) < len(self._before) else True
            if time.monotonic() > deadline:
                return False
            time.sleep(0.25)
        return None
