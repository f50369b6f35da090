"""From a name in sealrun.toml to a node."""

from manifests.settings import (
    CommandSettings,
    LocalSettings,
    SlurmSettings,
    SshSettings,
    VerdaSettings,
)
from manifests.workspace import Workspace
from runners.nodes.base import Node
from runners.nodes.owned import LocalNode


def node_named(workspace: Workspace, name: str) -> Node:
    # Each kind is imported when it is used: paramiko and httpx are slow to load.
    settings = workspace.node(name)
    if isinstance(settings, LocalSettings):
        return LocalNode(name, settings)
    if isinstance(settings, SshSettings):
        from runners.nodes.ssh import SshNode

        return SshNode(name, settings, workspace)
    if isinstance(settings, SlurmSettings):
        from runners.nodes.slurm import SlurmNode

        return SlurmNode(name, settings, workspace)
    from runners.nodes.rented import RentedNode

    if isinstance(settings, CommandSettings):
        from runners.nodes.command import Commands

        return RentedNode(name, settings.kind, settings, Commands(name, settings, workspace))
    from runners.nodes.lium import Lium
    from runners.nodes.verda import Verda

    provider = Verda(settings) if isinstance(settings, VerdaSettings) else Lium(settings)
    return RentedNode(name, settings.kind, settings, provider)
