"""What a cloud provider must do for sealrun.

A provider only talks to its API. The loops that wait, journal and decide that something is gone
are shared: see runners.nodes.rented and teardown.release.
"""

from abc import ABC, abstractmethod
from collections.abc import Collection
from dataclasses import dataclass
from decimal import Decimal
from typing import ClassVar, Protocol

from sealrun.manifests.errors import ProviderRefused
from sealrun.manifests.evidence.rentals import (
    MachineNeeds,
    Offer,
    Resource,
    ResourceKind,
    ResourceStatus,
    Tag,
)


class OutOfStock(ProviderRefused):
    """This offer cannot be had. Unlike after any other refusal, the next one is worth trying."""

    node_at_fault = True


class Recorder(Protocol):
    """The journal, as a provider sees it."""

    def intend(self, kind: ResourceKind) -> None:
        """Call before each request that could create something."""

    def created(self, resource: Resource) -> None:
        """Call as soon as an id is known. Calling it again for the same one is harmless."""

    def refused(self, kind: ResourceKind) -> None:
        """Call when the provider clearly said that it created nothing."""


@dataclass(frozen=True)
class SshAddress:
    host: str
    port: int
    user: str


class Provider(ABC):
    """Every method raises ProviderFailed when the API gives no usable reply, and never guesses.

    The constructor takes the node's settings, reads credentials from the environment (BadInput
    if they are missing), and makes no request.
    """

    # Whether the provider itself ends the rental at the tag's expiry.
    has_time_limit: ClassVar[bool]
    # Whether hosts belong to strangers who can read what runs on them.
    untrusted_hosts: bool
    # The provider may bill up to this much more time than was used.
    billing_step_s: float
    refunds_unused_time = True
    # Warnings for the user about what `tags` or `account` cannot detect.
    blind_spots: tuple[str, ...] = ()

    @abstractmethod
    def account(self) -> str:
        """A stable name for the account, safe to publish. "Not found" means nothing in another."""

    def recognises(self, instance: Resource) -> bool:
        """Whether the provider shows this instance as the account's own, even if it has ended.

        Where `account` changes with the credentials, this proves that the account is the same.
        """
        return False

    @abstractmethod
    def offers(self, needs: MachineNeeds) -> list[Offer]:
        """Machines in stock that fit the needs and the node's settings, lowest bill first."""

    @abstractmethod
    def create(self, offer: Offer, tag: Tag, public_key: str, recorder: Recorder) -> Resource:
        """Ask for the machine, once, and return its instance without waiting for it to boot.

        After a lost or unreadable reply, look the instance up by its tag. Never resend.
        Raises ProviderRefused if no instance was made, and ProviderFailed if that is unknown.
        """

    @abstractmethod
    def address(self, instance: Resource, tag: Tag, recorder: Recorder) -> SshAddress | None:
        """Poll once: the SSH address, or None while it boots. NodeFailed if it cannot boot."""

    @abstractmethod
    def list_resources(self, tag: Tag, known: Collection[Resource]) -> list[ResourceStatus]:
        """Read back each known resource, and whatever else carries the tag. Changes nothing.

        If the API fails part-way and something was seen present, the known resources that were
        not reached are "unknown", so that a broken list of keys cannot keep a GPU billing.
        """

    @abstractmethod
    def remove(self, present: Collection[ResourceStatus]) -> None:
        """Send one delete for each resource. Only a later listing says whether that worked.

        Retryable errors are ignored. Any other error is raised after all were tried.
        """

    @abstractmethod
    def tags(self) -> set[Tag]:
        """The tags on everything that the account still holds, of any kind, trash included."""

    def charged(self, instance: Resource) -> Decimal | None:
        """What the provider says that a finished rental cost, if it says."""
        return None

    @abstractmethod
    def close(self) -> None:
        """Drop the connections to the API."""
