"""The node's GPUs, as nvidia-smi shows them."""

from __future__ import annotations

import glob
import os
import re
import stat
from dataclasses import replace

from sealrun.runners.agent.common import output_of, program, read_text
from sealrun.runners.agent.probes import processes
from sealrun.runners.agent.wire.node import Gpu, GpuUser

_GPU_FIELDS = "index,name,uuid,memory.total,memory.used,driver_version,power.limit"
_THROTTLE_CAUSES = (
    "sw_power_cap",
    "sw_thermal_slowdown",
    "hw_thermal_slowdown",
    "hw_power_brake_slowdown",
)


def _nvidia_smi(query: str) -> list[list[str]] | None:
    smi = program("nvidia-smi")
    text = output_of([smi, query, "--format=csv,noheader,nounits"]) if smi else None
    if text is None:
        return None
    return [[field.strip() for field in line.split(",")] for line in text.splitlines()]


def _whole(text: str) -> int | None:
    return int(float(text)) if re.fullmatch(r"\d+(\.\d+)?", text) else None


def gpus() -> list[Gpu]:
    rows = _nvidia_smi(f"--query-gpu={_GPU_FIELDS},compute_cap")
    if rows is None:
        # An old driver refuses the whole query for one field that it does not know.
        rows = [[*row, ""] for row in _nvidia_smi(f"--query-gpu={_GPU_FIELDS}") or []]
    apps = _nvidia_smi("--query-compute-apps=gpu_uuid,pid,used_gpu_memory") if rows else None
    cards = []
    for row in rows:
        if len(row) == 8 and row[0].isdigit():
            index, name, uuid, total, used, driver, power, capability = row
            listed = [app for app in apps or [] if len(app) == 3 and app[0] == uuid]
            users = None if apps is None else [GpuUser(_whole(a[1]), _whole(a[2])) for a in listed]
            figures = _whole(total), _whole(used), driver, _whole(power)
            known = capability if re.fullmatch(r"[0-9]{1,2}\.[0-9]", capability) else None
            cards.append(Gpu(int(index), name, uuid, *figures, users, known))
    return cards


def gpus_of(sandbox_pid: int, uuids: list[str]) -> list[Gpu]:
    """These cards, with each process on them told apart as far as its id allows."""
    # Before and after, so that a worker that starts or ends meanwhile is still the sandbox's.
    family = set(processes.family_of(sandbox_pid))
    cards = [card for card in gpus() if card.uuid in uuids]
    family |= set(processes.family_of(sandbox_pid))
    visible = set(processes.all_pids())

    def placed(user: GpuUser) -> GpuUser:
        if user.pid in family:
            return replace(user, whose="sandbox")
        return replace(user, whose="other") if user.pid in visible else user

    return [replace(card, users=card.users and list(map(placed, card.users))) for card in cards]


def cuda_version() -> str | None:
    """The newest that the driver supports. From driver 610 on it is called the UMD version."""
    smi = program("nvidia-smi")
    banner = output_of([smi]) if smi else None
    found = re.search(r"CUDA (?:UMD )?Version *: *(\d+\.\d+)", banner or "")
    return found[1] if found else None


def gpu_throttling(uuids: list[str]) -> dict[str, float]:
    """By cause, the seconds for which these cards' clocks were held down. Old drivers say none."""
    fields = ",".join(f"clocks_event_reasons_counters.{cause}" for cause in _THROTTLE_CAUSES)
    rows = [row for row in _nvidia_smi(f"--query-gpu=uuid,{fields}") or [] if row[0] in uuids]
    seconds: dict[str, float] = {}
    for row in rows:
        for cause, text in zip(_THROTTLE_CAUSES, row[1:], strict=False):
            if (microseconds := _whole(text)) is not None:
                seconds[cause] = seconds.get(cause, 0) + microseconds / 1e6 / len(rows)
    return seconds


def gpu_devices(uuids: list[str]) -> list[str]:
    """The device files of these cards, and those that all cards share."""
    cards = sorted(glob.glob("/dev/nvidia[0-9]*"), key=lambda path: (len(path), path))
    minors = {}
    for path in glob.glob("/proc/driver/nvidia/gpus/*/information"):
        found = re.search(r"GPU UUID:\s*(\S+).*Device Minor:\s*(\d+)", read_text(path) or "", re.S)
        if found:
            minors[found[1]] = f"/dev/nvidia{found[2]}"
    if not set(uuids) <= set(minors):
        minors = dict(zip((card.uuid for card in gpus()), cards, strict=False))
    chosen = [minors[uuid] for uuid in uuids if uuid in minors]
    shared = ["/dev/nvidiactl", "/dev/nvidia-uvm", "/dev/nvidia-uvm-tools"]
    return [p for p in chosen + shared if os.path.exists(p) and stat.S_ISCHR(os.stat(p).st_mode)]
