"""From a name in sealrun.toml to a node."""

from sealrun.manifests.inputs.settings import (
    CommandSettings,
    LocalSettings,
    SlurmSettings,
    SshSettings,
    VerdaSettings,
)
from sealrun.manifests.workspace import Workspace
from sealrun.runners.nodes.base import Node
from sealrun.runners.nodes.owned import LocalNode


def node_named(workspace: Workspace, name: str) -> Node:
    # Each kind is imported when it is used: httpx is slow to load.
    settings = workspace.node(name)
    if isinstance(settings, LocalSettings):
        return LocalNode(name, settings)
    if isinstance(settings, SshSettings):
        from sealrun.runners.nodes.ssh import SshNode

        return SshNode(name, settings, workspace)
    if isinstance(settings, SlurmSettings):
        from sealrun.runners.nodes.slurm.node import SlurmNode

        return SlurmNode(name, settings, workspace)
    from sealrun.runners.nodes.rented import RentedNode

    if isinstance(settings, CommandSettings):
        from sealrun.runners.providers.command.provider import Commands

        return RentedNode(name, settings.kind, settings, Commands(name, settings, workspace))
    from sealrun.runners.providers.lium.provider import Lium
    from sealrun.runners.providers.verda.provider import Verda

    provider = Verda(settings) if isinstance(settings, VerdaSettings) else Lium(settings)
    return RentedNode(name, settings.kind, settings, provider)
