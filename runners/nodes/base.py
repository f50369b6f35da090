"""What every kind of node does. One contract suite runs against all of them."""

import secrets
from abc import ABC, abstractmethod
from collections.abc import Collection
from decimal import Decimal
from pathlib import Path
from typing import Self

from sealrun.manifests.errors import NodeFailed, SealrunError
from sealrun.manifests.evidence import steps
from sealrun.manifests.evidence.journal import Journal
from sealrun.manifests.evidence.node import HostKey
from sealrun.manifests.evidence.rentals import MachineNeeds, Offer, Resource, ResourceStatus, Tag
from sealrun.manifests.fields import StoredModel
from sealrun.manifests.inputs.kinds import SandboxKind
from sealrun.manifests.inputs.settings import NodeSettings, RemoteSettings
from sealrun.manifests.io.files import pretty_json, write_file
from sealrun.runners.providers.base import SshAddress
from sealrun.runners.transports.base import Transport


class Access(StoredModel):
    """What a later process needs to reach the node and search it. It is never published."""

    version: int = 1
    canary: str
    ssh_key: str | None = None
    address: SshAddress | None = None

    @classmethod
    def new(cls) -> Self:
        return cls(canary=secrets.token_hex(16))

    @classmethod
    def load(cls, path: Path) -> Self | None:
        try:
            return cls.model_validate_json(path.read_bytes())
        except (OSError, ValueError):
            return None

    @classmethod
    def require(cls, path: Path) -> Self:
        if (access := cls.load(path)) is None:
            raise SealrunError("the attempt's private folder cannot be read")
        return access

    def saved(self, path: Path, **changes: object) -> Self:
        changed = self.model_copy(update=changes)
        write_file(path, pretty_json(changed), mode=0o600)
        return changed


class Node(ABC):
    """Making one reads its settings and credentials, and asks nobody anything."""

    # Paid for by the hour, on an offer.
    is_rented = False
    # Each attempt gets a machine of its own from `rent`.
    on_demand = False
    only_sandbox: SandboxKind | None = None
    # The longest wait for a machine. The lease begins after it.
    queue_s = 0.0
    ready_timeout_s = 0.0
    # What `audit --live` and `reap` cannot see here, for the plan to warn of.
    blind_spots: tuple[str, ...] = ()
    untrusted_hosts = False
    ends_by_itself = True
    # The end of each lease is kept for the shred.
    reserve_s = 5.0
    # Billed beyond the lease, at worst, while a machine is released.
    overrun_s = 0.0
    # Where a step of time that was begun is billed in full.
    billed_step_s = 0.0
    poll_s = 0.2
    settle_s = 0.0
    release_timeout_s = 20.0

    def __init__(self, name: str, kind: str, settings: NodeSettings) -> None:
        self.name, self.kind, self.settings = name, kind, settings

    @property
    def reconnect_s(self) -> float:
        return self.settings.reconnect_timeout if isinstance(self.settings, RemoteSettings) else 0

    def folder(self, tag: Tag | str) -> str:
        return f"{self.settings.work_dir.rstrip('/')}/{tag}"

    @abstractmethod
    def account(self) -> str:
        """A publishable name for where we look. "Not found" means nothing anywhere else."""

    def is_account(self, account: str, known: Collection[Resource]) -> bool:
        """Whether we are looking in the place where these were made."""
        return account == self.account()

    def offers(self, needs: MachineNeeds) -> list[Offer]:
        return []

    def check_request(self, needs: MachineNeeds, lease_s: float) -> None:  # noqa: B027
        """Refuse now, for free, what `rent` would be refused."""

    def rent(
        self, needs: MachineNeeds, offers: list[Offer], journal: Journal, access: Access, path: Path
    ) -> Access:
        """Get a machine and its address, saving at `path` whatever is needed to reach it."""
        return access

    @abstractmethod
    def transport(self, journal: Journal, access: Access) -> Transport:
        """Connects on first use."""

    @abstractmethod
    def list_resources(self, tag: Tag, known: Collection[Resource]) -> list[ResourceStatus]:
        """Read back each known resource, and whatever else carries the tag."""

    @abstractmethod
    def remove(self, tag: Tag, present: Collection[ResourceStatus]) -> None:
        """Ask once. Only a later listing says whether it worked."""

    @abstractmethod
    def tags(self) -> set[Tag]:
        """The tags of all that is still there."""

    def charged(self, known: Collection[Resource]) -> Decimal | None:
        return None

    @abstractmethod
    def close(self) -> None:
        """Drop our connections."""


def awaits_host_key(journal: Journal) -> bool:
    return not (journal.has(steps.HOST_KEY) or journal.has(steps.ENDED))


def pin_host_key(journal: Journal, fingerprint: str, source: str = "first use") -> None:
    pinned = journal.last(steps.HOST_KEY)
    if pinned is None:
        journal.record(steps.HOST_KEY, HostKey(fingerprint=fingerprint, pinned_by=source))
    elif pinned.fingerprint != fingerprint:
        raise NodeFailed(f"the node's host key changed from {pinned.fingerprint} to {fingerprint}")
