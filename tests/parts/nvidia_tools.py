#!/usr/bin/python3 -IS
"""Stands in for nvidia-smi or for NVIDIA's container hook, by the name that it is run under."""

import json
import os
import stat
import sys
from pathlib import Path

STATE = Path("/etc/stand-in-gpu.json")
BUSY_PID = 4242
BUSY_MIB = 20000
THROTTLE_CAUSES = "sw_power_cap sw_thermal_slowdown hw_thermal_slowdown hw_power_brake_slowdown"


def gpu_rows(gpu):
    return [
        {
            "index": index,
            "name": gpu["name"],
            "uuid": uuid,
            "memory.total": gpu["memory_mib"],
            "memory.used": min(BUSY_MIB, gpu["memory_mib"]) if gpu["busy"] else 0,
            "driver_version": gpu["driver"],
            "power.limit": "700.00",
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
    options = dict(argument.partition("=")[::2] for argument in arguments)
    tables = {
        "--query-gpu": gpu_rows(gpu),
        "--query-compute-apps": [{"pid": BUSY_PID}] if gpu["busy"] else [],
    }
    known = options.pop("--format", None) == "csv,noheader,nounits" and len(options) == 1
    if not known or not options.keys() <= tables.keys():
        print("The stand-in answers one query, with --format=csv,noheader,nounits.")
        return 2
    query, fields = options.popitem()
    for row in tables[query]:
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
