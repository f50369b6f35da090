"""What all of the agent's modules share."""

from __future__ import annotations

import os
import shutil
import subprocess
from typing import Any

Json = dict[str, Any]
SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


class AgentError(Exception):
    """A failure that the controller should report in these words."""


def program(name: str) -> str | None:
    return shutil.which(name, path=f"{os.environ.get('PATH', '')}:{SYSTEM_PATH}".lstrip(":"))


def output_of(command: list[str]) -> str | None:
    try:
        run = subprocess.run(command, capture_output=True, timeout=30, check=True)
    except (OSError, subprocess.SubprocessError):
        return None
    return run.stdout.decode(errors="replace").strip()


def read_text(path: str) -> str | None:
    try:
        with open(path, errors="replace") as file:
            return file.read()
    except OSError:
        return None


class NodeLayout:
    """Where an attempt's things lie on the node. All of it is below one folder."""

    def __init__(self, root: str) -> None:
        self.root = root
        self.tag = os.path.basename(root)
        self.program = f"{root}/agent.pyz"
        self.control = f"{root}/control"
        self.socket = f"{root}/control/s"
        self.pulled = f"{root}/control/pulled-images"
        self.engine = f"{root}/control/engine"
        self.cgroups = f"{root}/control/cgroups"
        self.broker = f"{root}/broker"
        self.trees = f"{root}/trees"
        self.environment = f"{root}/env"
        self.image = f"{root}/image"
        self.image_root = f"{root}/image/root"
        self.image_parts = f"{root}/image/parts"
        self.image_allowance = f"{root}/image/allowance"
        self.hub = f"{root}/hub"
        self.etc = f"{root}/etc"

    def tree(self, name: str) -> str:
        return f"{self.trees}/{name}"
