"""The command that writes the public site."""

import atexit
import gc
from pathlib import Path
from typing import Annotated

from sealrun._api import site as api
from sealrun._api.result import Result
from sealrun.cli import options as o
from sealrun.cli.terminal import Invocation


def site(
    this: Invocation,
    out: Annotated[Path | None, o.option("DIR", "Default: the workspace's site/.")] = None,
    preview: Annotated[bool, o.flag("--preview", "Do not record it as a publication.")] = False,
) -> Result:
    """Write the public site: the board, each row's page and bundle, and the queue."""
    atexit.register(gc.freeze)  # Or Python would take half a second to free a large board.
    return api.site(workspace=this.workspace, out=out, preview=preview)
