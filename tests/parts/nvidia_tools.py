#!/usr/bin/python3 -IS
"""Stands in for nvidia-smi or for NVIDIA's container hook, by the name that it is run under.

Its replies follow captures of real drivers that the nvidia_gpu_exporter project publishes.
A process computes on a card for as long as it holds the card's device file open.
"""

import contextlib
import json
import os
import stat
import sys
from pathlib import Path

STATE = Path("/etc/stand-in-gpu.json")
BUSY_PID = 4_000_000
HOLDER_MIB = 818
# Added to an id, to make the one that the machine outside a container would know.
FOREIGN = 3_000_000
BUSY_MIB = 20000
CUDA = {535: "12.2", 550: "12.4", 570: "12.8", 580: "13.0", 590: "13.1", 595: "13.2", 610: "13.3"}
THROTTLE_CAUSES = "sw_power_cap sw_thermal_slowdown hw_thermal_slowdown hw_power_brake_slowdown"


def holders(device):
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if any(os.path.realpath(file) == device for file in (process / "fd").iterdir()):
                yield int(process.name)


def users(gpu, index):
    """By process id, the MiB that it holds. `busy` is true for all cards, or lists some."""
    offset = FOREIGN if gpu["pids"] == "foreign" else 0
    found = {pid + offset: HOLDER_MIB for pid in holders(f"/dev/nvidia{index}")}
    if gpu["busy"] is True or index in (gpu["busy"] or []):
        found[BUSY_PID] = min(BUSY_MIB, gpu["memory_mib"] // 2)
    return found


def mib(gpu, figure):
    return figure if gpu["gives_memory"] else "[N/A]"


def app_rows(gpu):
    return [
        {"gpu_uuid": uuid, "pid": pid, "used_gpu_memory": mib(gpu, held)}
        for index, uuid in enumerate(gpu["uuids"])
        for pid, held in users(gpu, index).items()
        if gpu["pids"] != "none"
    ]


def banner(gpu):
    driver = gpu["driver"]
    branch = int(driver.split(".")[0])
    names = (
        ("KMD Version", "CUDA UMD Version") if branch >= 610 else ("Driver Version", "CUDA Version")
    )
    return f"| NVIDIA-SMI {driver:<22} {names[0]}: {driver:<14} {names[1]}: {CUDA[branch]}     |"


def gpu_rows(gpu):
    return [
        {
            "index": index,
            "name": gpu["name"],
            "uuid": uuid,
            "memory.total": mib(gpu, gpu["memory_mib"]),
            "memory.used": mib(gpu, sum(users(gpu, index).values())),
            "driver_version": gpu["driver"],
            "power.limit": "700.00",
            **({"compute_cap": gpu["compute_capability"]} if gpu["compute_capability"] else {}),
            **{
                f"clocks_event_reasons_counters.{cause}": gpu["throttled_us"].get(cause, 0)
                for cause in THROTTLE_CAUSES.split()
            },
        }
        for index, uuid in enumerate(gpu["uuids"])
    ]


def nvidia_smi(gpu, arguments):
    if gpu["lost"]:
        print("No devices were found")
        return 6
    if not arguments:
        print(banner(gpu))
        return 0
    options = dict(argument.partition("=")[::2] for argument in arguments)
    tables = {"--query-gpu": gpu_rows, "--query-compute-apps": app_rows}
    known = options.pop("--format", None) == "csv,noheader,nounits" and len(options) == 1
    if not known or not options.keys() <= tables.keys():
        print("The stand-in answers one query, with --format=csv,noheader,nounits.")
        return 2
    query, fields = options.popitem()
    for row in tables[query](gpu):
        try:
            print(", ".join(str(row[field]) for field in fields.split(",")))
        except KeyError as error:
            print(f'Field "{error.args[0]}" is not a valid field to query.')
            return 2
    return 0


def container_hook(gpu):
    """Runs before the container leaves the host's root, with its /dev already mounted."""
    if gpu["lost"]:
        return "nvidia-container-cli: initialization error: nvml error: driver not loaded"
    container = json.load(sys.stdin)
    bundle = Path(container["bundle"])
    root = bundle / json.loads((bundle / "config.json").read_text())["root"]["path"]
    os.umask(0)
    for device in Path("/dev").glob("nvidia*"):
        node = f"/proc/{container['pid']}/root{root}{device}"
        if not os.path.exists(node):
            os.mknod(node, stat.S_IFCHR | 0o666, device.stat().st_rdev)
    return 0


if __name__ == "__main__":
    state = json.loads(STATE.read_text())
    as_smi = Path(sys.argv[0]).name == "nvidia-smi"
    sys.exit(nvidia_smi(state, sys.argv[1:]) if as_smi else container_hook(state))
