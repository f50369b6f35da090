"""The launcher: it prepares the sandbox, hands the relay its port, and runs the harness."""

import json
import os
import signal
import site
import socket
import sys
import tarfile
import threading
import traceback
from dataclasses import asdict
from importlib import import_module
from typing import Any, NoReturn

from .guard import Guard
from .messages import FOLDER, FOLDER_TAR, HOME, LOGS, PACKAGES, PORT, Job, Refused
from .model_text import ModelText
from .sample_sandbox import Controller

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
    "HF_EVALUATE_OFFLINE": "1",
}


def _prepare() -> None:
    os.environ.update(_VARIABLES)
    site.addsitedir(PACKAGES)
    with tarfile.open(FOLDER_TAR) as folder:
        folder.extractall(FOLDER, filter="data")
    if os.path.isdir(cache := f"{FOLDER}/.cache"):
        os.symlink(cache, f"{HOME}/.cache")
    os.chdir(FOLDER)


class _Ending:
    """The controller holds these files too, so it can read them however this process ends."""

    def __init__(self) -> None:
        self.files = [os.memfd_create(name) for name in ("printed", "outcome", "log")]
        self._pid, self._first = os.getpid(), threading.Lock()

    def refuse(self, refused: Refused) -> NoReturn:
        self.end({"cause": refused.cause, "hint": refused.hint})

    def end(self, found: dict[str, Any]) -> NoReturn:
        self._first.acquire()
        _, outcome, log = self.files
        try:
            with open(log, "wb") as file, tarfile.open(fileobj=file, mode="w") as archive:
                archive.add(LOGS, ".")
            with open(outcome, "wb") as file:
                file.write(json.dumps(found).encode())
            sys.stdout.flush()
            sys.stderr.flush()
        finally:
            # This may be a forked copy. And no thread of the task may keep the node waiting.
            os.kill(self._pid, signal.SIGKILL)
            os._exit(0)


def main() -> None:
    job, ending = Job(**json.loads(sys.stdin.readline())), _Ending()
    replies = os.memfd_create("replies")
    Controller.requests, asked = socket.socketpair(type=socket.SOCK_SEQPACKET)
    with socket.create_server(("127.0.0.1", PORT), backlog=4096) as port, asked:
        shared = [port.fileno(), asked.fileno(), replies, *ending.files]
        socket.send_fds(socket.socket(fileno=os.dup(0)), [b"!"], shared)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(ending.files[0], 1)
    os.dup2(ending.files[0], 2)

    try:
        _prepare()
        Guard(ModelText(replies, FOLDER_TAR), ending.refuse, job.is_trial).install()
        found = {"report": asdict(import_module(_RUNNERS[job.harness], __package__).run(job))}
    except Refused as refused:
        ending.refuse(refused)
    except BaseException as error:
        traceback.print_exc()
        ending.end({"cause": "".join(traceback.format_exception_only(error)).strip()})
    ending.end(found)
