"""Searching what was lately written to disk for the canary that travelled with the items."""

from __future__ import annotations

import errno
import json
import os
import re
import stat
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from sealrun.runners.agent.common import SYSTEM_PATH, AgentError, Json, NodeLayout, read_text
from sealrun.runners.agent.probes import machine
from sealrun.runners.agent.sandbox.engine import LABEL, DockerDaemon
from sealrun.runners.agent.wire.node import SearchReport

# Where daemons, crash handlers and careless programs write.
USUAL_PLACES = (
    "/tmp",
    "/var/tmp",
    "/var/log",
    "/var/crash",
    "/var/spool",
    "/var/lib/apport",
    "/var/lib/systemd/coredump",
)
_NOT_ON_A_DISK = ("tmpfs", "ramfs", "proc", "sysfs", "devtmpfs", "devpts", "cgroup", "cgroup2")
_PATIENCE_S = 30
_CHUNK = 2**20
_MOST_PATHS = 20
# File times come from a coarser clock than time.time().
_CLOCK_SLACK_S = 0.05
# It was removed or replaced meanwhile, so nothing is there to read.
_GONE = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP)
# containerd keeps images and containers side by side, and never changes an image's layer.
_LAYER = re.compile(r"/io\.containerd\.snapshotter\.[^/]+/snapshots/\d+$")
CUT_SHORT = f"cut short after {_PATIENCE_S} s"
# Where the searching container has the node's folders.
NODE = "/node"


def _memory_devices() -> set[int]:
    devices = set()
    for line in (read_text("/proc/self/mountinfo") or "").splitlines():
        fields = line.split(" ")
        if fields[fields.index("-", 6) + 1] in _NOT_ON_A_DISK:
            devices.add(os.makedev(*map(int, fields[2].split(":"))))
    return devices


def joined(first: SearchReport, second: SearchReport) -> SearchReport:
    return SearchReport(
        places=first.places + second.places,
        files=first.files + second.files,
        bytes=first.bytes + second.bytes,
        unreadable=first.unreadable + second.unreadable,
        complete=first.complete and second.complete,
        found=first.found | second.found,
        gaps=list(dict.fromkeys(first.gaps + second.gaps)),
        paths=(first.paths + second.paths)[:_MOST_PATHS],
    )


def gap(why: str) -> SearchReport:
    return SearchReport(complete=False, gaps=[why])


class Search:
    def __init__(self, canary: str, since: float, spared: list[str]) -> None:
        self._canary = canary.encode()
        self._since = since - _CLOCK_SLACK_S
        self._visited = set(spared)
        self._in_memory = _memory_devices()
        self._deadline = time.monotonic() + _PATIENCE_S
        self._report = SearchReport()

    def run(self, places: list[str], below: str = "") -> SearchReport:
        """`below` is where the node's root is mounted, if we are in a container."""
        report, found = self._report, {}
        for place in dict.fromkeys(places if below else map(os.path.realpath, places)):
            with self._counting_unreadable():
                if stat.S_ISDIR(os.stat(below + place).st_mode):
                    holding = list(filter(self._holds_canary, self._recent(below + place)))
                    found[place] = len(holding)
                    report.paths += [path[len(below) :] for path in holding]
        return replace(
            report,
            places=list(found),
            paths=report.paths[:_MOST_PATHS],
            found={place: count for place, count in found.items() if count},
            complete=not (report.gaps or report.unreadable),
        )

    def run_again(self, places: list[str], paths: list[str]) -> SearchReport:
        """`paths` held the canary, so each must be gone, or be read."""
        if holding := list(filter(self._holds_canary, paths)):
            return SearchReport(found={"": len(holding)}, paths=holding)
        return gap("could not read a file") if self._report.unreadable else self.run(places)

    @contextmanager
    def _counting_unreadable(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self._report.unreadable += error.errno not in _GONE

    def _out_of_time(self) -> bool:
        if time.monotonic() > self._deadline:
            self._report.gaps = [CUT_SHORT]
        return bool(self._report.gaps)

    def _recent(self, place: str) -> Iterator[str]:
        folders = [place]
        while folders and not self._out_of_time():
            folder, entries = folders.pop(), []
            if folder in self._visited:
                continue
            self._visited.add(folder)
            with self._counting_unreadable():
                entries = list(os.scandir(folder))
            for entry in entries:
                with self._counting_unreadable():
                    found = entry.stat(follow_symlinks=False)
                    if found.st_dev in self._in_memory:
                        continue
                    is_recent = found.st_ctime >= self._since
                    if stat.S_ISDIR(found.st_mode) and (is_recent or not _LAYER.search(entry.path)):
                        folders.append(entry.path)
                    elif stat.S_ISREG(found.st_mode) and is_recent:
                        yield entry.path

    def _holds_canary(self, path: str) -> bool:
        flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
        with self._counting_unreadable(), open(os.open(path, flags), "rb") as file:
            self._report.files += 1
            tail = b""
            while not self._out_of_time() and (chunk := file.read(_CHUNK)):
                self._report.bytes += len(chunk)
                if self._canary in tail + chunk:
                    return True
                tail = chunk[-len(self._canary) :]
        return False


def places_of(engine: DockerDaemon, tag: str) -> list[str]:
    """Logs, volumes, and wherever the containers' writable layers lie."""
    info = engine.call("GET", "/info")[1]
    root = info["DockerRootDir"]
    places = [f"{root}/containers", f"{root}/volumes"]
    if "io.containerd.snapshotter" in str(info.get("DriverStatus")):
        settings = read_text("/etc/containerd/config.toml") or ""
        chosen = re.findall(r"""^root\s*=\s*["'](/.*?)["']""", settings, re.M)
        return [*places, f"{root}/containerd", *chosen, "/var/lib/containerd"]
    for container in engine.labelled("containers", tag):
        layer = engine.call("GET", f"/containers/{container}/json")[1]["GraphDriver"]["Data"]
        places.append((layer or {}).get("UpperDir") or f"{root}/{info['Driver']}")
    return places


def search_as_root(
    engine: DockerDaemon, layout: NodeLayout, canary: str, since: float, places: list[str]
) -> SearchReport:
    """For a user of the docker group: in a container that has just these folders, read-only."""
    mounts = {path: path for path in machine.system_tree().mounts} | {"/a.pyz": layout.program}
    mounts |= {NODE + place: place for place in places}
    # In hexadecimal, or the container's own settings would be a trace.
    command = ["python3", "-I", "-S", "/a.pyz", "search-mounted", canary.encode().hex(), str(since)]
    wanted: Json = {
        "Image": engine.labelled("images", layout.tag)[0],
        "Entrypoint": [*command, *places],
        "Env": [f"PATH={SYSTEM_PATH}"],
        "Labels": {LABEL: layout.tag},
        "HostConfig": {
            "NetworkMode": "none",
            "ReadonlyRootfs": True,
            "CapDrop": ["ALL"],
            "CapAdd": ["DAC_READ_SEARCH"],
            "SecurityOpt": ["no-new-privileges"],
            "LogConfig": {"Type": "none"},
        },
    }
    while True:
        wanted["HostConfig"]["Mounts"] = [
            {"Type": "bind", "Source": source, "Target": target, "ReadOnly": True}
            for target, source in mounts.items()
        ]
        status, made = engine.call("POST", "/containers/create", wanted)
        # Below a folder that we cannot enter, only the engine knows what exists.
        absent = made.get("message", "").partition("source path does not exist: ")[2]
        if mounts.pop(NODE + absent, None) is None:
            break
    if status != 201:
        raise AgentError("Docker would not make the container that searches")
    output = engine.attach(made["Id"])
    if engine.call("POST", f"/containers/{made['Id']}/start")[0] != 204:
        raise AgentError("Docker would not start the container that searches")
    return SearchReport(**json.loads(b"".join(output)))
