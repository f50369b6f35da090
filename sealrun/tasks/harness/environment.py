"""A harness's packages: pinned by hash at `seal`, and installed in a folder of their own."""

import json
import subprocess
import sys
from pathlib import Path

from sealrun.manifests.io.digests import sha256
from sealrun.tasks.harness.inside.messages import Harness

_TESTED = {"inspect": ["inspect-ai==0.3.299", "openai"], "lm-eval": ["lm-eval[api]==0.4.13"]}
_INSTALL = (sys.executable, "-m", "pip", "install", "-qq", "--ignore-installed")


def lock(harness: Harness, folder: Path, also: tuple[str, ...] = ()) -> str:
    """Of the harness, the folder's requirements.txt, and `also`."""
    own = ["-r", str(path)] if (path := folder / "requirements.txt").exists() else []
    command = [*_INSTALL, "--dry-run", "--report", "-", *_TESTED[harness], *also, *own]
    found = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)["install"]
    return "".join(
        f"{one['metadata']['name']}=={one['metadata']['version']} "
        f"--hash=sha256:{one['download_info']['archive_info']['hashes']['sha256']}\n"
        for one in found
    )


def installed(lock: str) -> Path:
    folder = Path.home() / ".cache/sealrun/harnesses" / sha256(lock.encode())[:32]
    if not folder.exists():
        command = [*_INSTALL, "--no-deps", "--target", str(folder), "-r", "/dev/stdin"]
        subprocess.run(command, input=lock.encode(), check=True)
    return folder
