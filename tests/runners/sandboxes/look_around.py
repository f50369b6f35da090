"""Runs inside a sandbox, and reports what a system can see and do there."""

import errno
import json
import os
import resource
import socket
import subprocess
from pathlib import Path

WRITES = "/new /usr/new /etc/new /dev/new /code/new /models/base/model.bin /models/base/new"
SCRATCH = "/tmp/new /dev/shm/new /out/new"


def outcome(action, *arguments):
    try:
        action(*arguments)
    except OSError as error:
        return errno.errorcode[error.errno]
    return "allowed"


def fill_out():
    with open("/out/big", "wb") as file:
        os.unlink(file.name)
        os.posix_fallocate(file.fileno(), 0, 2**23)


def look_around(workspace):
    lines = Path("/proc/self/status").read_text().splitlines()
    status = dict(line.partition(":\t")[::2] for line in lines)
    script = Path("/tmp/run.sh")
    script.write_text("#!/bin/sh\n")
    script.chmod(0o755)
    hidden = (workspace, "/var/tmp", "/var/run/docker.sock", "/root", "/home")
    found = {
        "writes": {path: outcome(Path(path).touch) for path in f"{WRITES} {SCRATCH}".split()},
        "exec_from_tmp": outcome(subprocess.run, [script]),
        "fill_out": outcome(fill_out),
        "weights": Path("/models/base/model.bin").read_text()[:3],
        "weights_are_links": os.path.islink("/models/base/model.bin"),
        "uid": os.getuid(),
        "capabilities": status["CapEff"],
        "no_new_privileges": status["NoNewPrivs"],
        "core": resource.getrlimit(resource.RLIMIT_CORE)[1],
        "processes": len([name for name in os.listdir("/proc") if name.isdigit()]),
        "own_address": socket.gethostbyname(socket.gethostname()),
        "environment": dict(os.environ),
        "sees": [path for path in hidden if os.path.exists(path)],
        "new_user_namespace": subprocess.run(["unshare", "--user", "true"]).returncode == 0,
    }
    Path("/out/found.json").write_text(json.dumps(found))
