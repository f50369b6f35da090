"""From a sandbox's kind to the sandbox."""

from typing import Literal, assert_never

from sealrun.manifests.inputs.kinds import SandboxKind
from sealrun.manifests.inputs.settings import NodeSettings
from sealrun.runners.client.host import Host
from sealrun.runners.sandboxes.base import Sandbox
from sealrun.runners.sandboxes.bubblewrap import Bubblewrap


def sandbox_on(host: Host, kind: SandboxKind | Literal["auto"], settings: NodeSettings) -> Sandbox:
    """Raises NodeFailed if the node cannot make one. Docker's SDK is slow to load, so it waits."""
    match kind:
        case "bubblewrap":
            return Bubblewrap(host, settings)
        case "docker":
            from sealrun.runners.sandboxes.docker import Docker

            return Docker(host, settings)
        case "auto":
            from sealrun.runners.sandboxes.docker_client import engine_answers

            answers = engine_answers(host.transport, settings)
            return sandbox_on(host, "docker" if answers else "bubblewrap", settings)
    assert_never(kind)
