"""The launcher: it prepares the sandbox, hands the relay its port, and runs the harness."""

import json
import os
import site
import socket
import sys
import tarfile
import traceback
from contextlib import suppress
from dataclasses import asdict
from importlib import import_module
from typing import Any

from .messages import FOLDER, FOLDER_TAR, HOME, LOGS, PACKAGES, PORT, Job, Refused

_RUNNERS = {"inspect": ".run_inspect", "lm-eval": ".run_lm_eval"}
_VARIABLES = {
    "HOME": HOME,
    "PATH": "/usr/bin:/bin",
    "LANG": "C.UTF-8",
    "PYTHONPATH": PACKAGES,
    "PYTHONHASHSEED": "0",
    # So that a download fails at once, or is found in the folder's own cache.
    "HF_HUB_OFFLINE": "1",
    "HF_DATASETS_OFFLINE": "1",
}


def _prepare() -> None:
    os.environ.update(_VARIABLES)
    site.addsitedir(PACKAGES)
    with tarfile.open(FOLDER_TAR) as folder:
        folder.extractall(FOLDER, filter="data")
    if os.path.isdir(cache := f"{FOLDER}/.cache"):
        os.symlink(cache, f"{HOME}/.cache")
    os.chdir(FOLDER)


def _outcome(job: Job) -> dict[str, Any]:
    try:
        _prepare()
        return {"report": asdict(import_module(_RUNNERS[job.harness], __package__).run(job))}
    except Refused as refused:
        return {"cause": refused.cause, "hint": refused.hint}
    except BaseException as error:
        traceback.print_exc()
        return {"cause": "".join(traceback.format_exception_only(error)).strip()}


def main() -> None:
    job = Job(**json.loads(sys.stdin.readline()))
    # The controller holds these too, so it can read them however this process ends.
    printed, outcome, log = (os.memfd_create(name) for name in ("printed", "outcome", "log"))
    with socket.create_server(("127.0.0.1", PORT), backlog=4096) as port:
        socket.send_fds(
            socket.socket(fileno=os.dup(0)), [b"!"], [port.fileno(), printed, outcome, log]
        )
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(printed, 1)
    os.dup2(printed, 2)

    found = _outcome(job)
    with open(log, "wb") as file, tarfile.open(fileobj=file, mode="w") as archive:
        archive.add(LOGS, ".")
    with open(outcome, "wb") as file:
        file.write(json.dumps(found).encode())
    with suppress(OSError, ValueError):
        sys.stdout.flush()
        sys.stderr.flush()
    # A thread that the task left behind must not keep the node waiting.
    os._exit(0)
