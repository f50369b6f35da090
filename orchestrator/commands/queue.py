"""The queue: the submissions that have no complete run. It is read, and never stored."""

from sealrun.manifests.workspace import Workspace
from sealrun.orchestrator.render.queue import Waiting


def queue_of(workspace: Workspace) -> list[Waiting]:
    return []
