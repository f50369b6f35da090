"""Fetching what the controller will have to send, before a node costs anything."""

import platform
from contextlib import suppress

from sealrun.manifests.errors import NodeFailed
from sealrun.manifests.inputs.locks import Lock
from sealrun.manifests.inputs.model_manifest import Snapshot
from sealrun.manifests.inputs.row import Row
from sealrun.manifests.progress import Listener, StageStarted
from sealrun.orchestrator.plan.needs import python_of
from sealrun.orchestrator.plan.plan import Plan
from sealrun.runners.agent.wire.staging import LARGEST_PLAIN_FILE
from sealrun.runners.staging import git, hub
from sealrun.runners.staging.delivery import node_downloads
from sealrun.runners.staging.wheels import IMAGE_GLIBC, Platform, gather_wheels


def prefetch(plan: Plan, on_progress: Listener) -> None:
    if not (plan.node and plan.node.on_demand) or plan.placement.kept_by:
        return
    on_progress(StageStarted("prefetch"))
    system, by_node = plan.system, node_downloads(plan.node.settings)
    for snapshot in system.manifest.snapshots:
        if snapshot.repo:
            _weights(snapshot, by_node)
    if system.lock:
        _wheels(system.row, system.lock, by_node)
    if package := system.manifest.package:
        git.prefetch(package.git, package.commit)
    if (image := system.row.image) and not by_node:
        from sealrun.runners.sandboxes.docker_images import pull_here

        # The node may have the image already. If not, staging says what went wrong.
        with suppress(NodeFailed):
            pull_here(image)


def _weights(snapshot: Snapshot, by_node: bool) -> None:
    files = [file for file in snapshot.files if not hub.is_fetched(snapshot, file.path)]
    # Staging waits out a rate limit.
    with suppress(hub.RateLimited):
        if by_node:
            small = [file for file in files if file.size <= LARGEST_PLAIN_FILE]
            gated = small if small and hub.needs_token(snapshot) else []
            files = [file for file in gated if hub.signed_address(snapshot, file.path) is None]
        for file in files:
            hub.fetch(str(snapshot.repo), str(snapshot.commit), file.path)


def _wheels(row: Row, lock: Lock, by_node: bool) -> None:
    """The platform is a guess, so a failure settles nothing. Staging keeps those that fit."""
    python = python_of(row) or platform.python_version()
    with suppress(NodeFailed):
        gather_wheels(lock, Platform(python, "x86_64", IMAGE_GLIBC), by_node)
