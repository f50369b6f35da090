"""Machines that are the user's own. They are cleared of what we made, and otherwise left be."""

import os
import platform
from abc import abstractmethod
from collections.abc import Collection
from pathlib import Path

from sealrun.manifests.evidence.journal import Journal
from sealrun.manifests.evidence.rentals import Resource, ResourceStatus, Tag
from sealrun.manifests.inputs.settings import LocalSettings
from sealrun.manifests.io.digests import sha256_json
from sealrun.runners.agent import main
from sealrun.runners.agent.common import read_text
from sealrun.runners.nodes.base import Access, Node
from sealrun.runners.transports.base import Transport
from sealrun.runners.transports.local import LocalTransport


def this_machine() -> str:
    """A publishable name for this user on this machine."""
    machine = (read_text("/etc/machine-id") or "").strip() or platform.node()
    return sha256_json(["local", machine, os.geteuid()])[:16]


class OwnedNode(Node):
    @property
    @abstractmethod
    def own_transport(self) -> Transport:
        """One transport serves the attempt and the reading back."""

    def transport(self, journal: Journal, access: Access) -> Transport:
        return self.own_transport

    def _whereabouts(self, tag: Tag, known: Collection[Resource]) -> tuple[str, str]:
        """The journal's folder counts, in case `work_dir` was changed since."""
        ids = {resource.kind: resource.id for resource in known}
        folder = ids.get("files", "")
        return folder if Path(folder).name == str(tag) else self.folder(tag), ids.get(
            "containers", ""
        )

    def list_resources(self, tag: Tag, known: Collection[Resource]) -> list[ResourceStatus]:
        folder, engine = self._whereabouts(tag, known)
        left = self.own_transport.agent_command(main.leftovers, folder, engine)
        statuses = [_status("files", folder, left, ("its folder", "its agent"))]
        if engine:
            statuses.append(_status("containers", engine, left, ("its containers", "its images")))
        return statuses

    def remove(self, tag: Tag, present: Collection[ResourceStatus]) -> None:
        self.own_transport.agent_command(main.wipe, *self._whereabouts(tag, present))

    def tags(self) -> set[Tag]:
        names = self.own_transport.agent_command(main.folders, self.settings.work_dir)
        return {tag for name in names if (tag := Tag.parse(name))}


def _status(kind: str, identifier: str, left: list[str], parts: tuple[str, str]) -> ResourceStatus:
    there = [part for part in parts if part in left]
    seen = f"{' and '.join(there)} still there" if there else f"neither {' nor '.join(parts)} found"
    return ResourceStatus(kind=kind, id=identifier, state="present" if there else "gone", seen=seen)


class LocalNode(OwnedNode):
    def __init__(self, name: str, settings: LocalSettings) -> None:
        super().__init__(name, "local", settings)

    @property
    def own_transport(self) -> Transport:
        return LocalTransport()

    def account(self) -> str:
        return this_machine()

    def close(self) -> None:
        pass
