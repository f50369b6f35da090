"""A machine that is rented from a provider for one attempt."""

import time
from collections.abc import Collection
from decimal import Decimal
from functools import partial
from pathlib import Path

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from sealrun.manifests.errors import NodeFailed, ProviderFailed
from sealrun.manifests.evidence import steps
from sealrun.manifests.evidence.journal import Journal
from sealrun.manifests.evidence.rentals import MachineNeeds, Offer, Resource, ResourceStatus, Tag
from sealrun.manifests.fields import now
from sealrun.manifests.inputs.settings import RentedSettings
from sealrun.manifests.logs import log
from sealrun.runners import stopping
from sealrun.runners.nodes.base import Access, Node, pin_host_key
from sealrun.runners.providers import pacing
from sealrun.runners.providers.base import OutOfStock, Provider, SshAddress
from sealrun.runners.transports.base import Transport


class RentedNode(Node):
    is_rented = on_demand = True
    reserve_s = 30.0
    settings: RentedSettings

    def __init__(self, name: str, kind: str, settings: RentedSettings, provider: Provider) -> None:
        super().__init__(name, kind, settings)
        self._provider = provider
        self._transports: list[Transport] = []
        self.untrusted_hosts = provider.untrusted_hosts
        self.ends_by_itself = provider.has_time_limit
        self.overrun_s = settings.release_timeout + provider.billing_step_s
        self.billed_step_s = 0 if provider.refunds_unused_time else provider.billing_step_s
        self.poll_s, self.settle_s = settings.poll, settings.settle
        self.ready_timeout_s = settings.ready_timeout
        self.release_timeout_s = settings.release_timeout
        self.blind_spots = provider.blind_spots

    def account(self) -> str:
        return self._provider.account()

    def is_account(self, account: str, known: Collection[Resource]) -> bool:
        instances = (resource for resource in known if resource.kind == "instance")
        with pacing.urgently():
            return account == self.account() or any(map(self._provider.recognises, instances))

    def offers(self, needs: MachineNeeds) -> list[Offer]:
        return self._provider.offers(needs)

    def rent(
        self, needs: MachineNeeds, offers: list[Offer], journal: Journal, access: Access, path: Path
    ) -> Access:
        key = Ed25519PrivateKey.generate()
        private = key.private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.OpenSSH,
            serialization.NoEncryption(),
        )
        public = key.public_key().public_bytes(
            serialization.Encoding.OpenSSH, serialization.PublicFormat.OpenSSH
        )
        access = access.saved(path, ssh_key=private.decode())
        tag = journal.tag
        instance = self._create(offers, tag, public.decode(), journal)
        return access.saved(path, address=self._await_address(instance, tag, journal))

    def _create(self, offers: list[Offer], tag: Tag, public_key: str, journal: Journal) -> Resource:
        """The next offer is tried only after a definite refusal, so two are never rented."""
        for offer in offers[:-1]:
            journal.tries(offer)
            try:
                return self._provider.create(offer, tag, public_key, journal)
            except OutOfStock as refusal:
                log.warning("offer-gone", cause=refusal.cause)
        journal.tries(offers[-1])
        return self._provider.create(offers[-1], tag, public_key, journal)

    def _await_address(self, instance: Resource, tag: Tag, journal: Journal) -> SshAddress:
        seconds = min(self.settings.ready_timeout, (tag.expires_at - now()).total_seconds())
        deadline, last_seen = time.monotonic() + seconds, "it was still starting"
        while time.monotonic() < deadline:
            try:
                if address := self._provider.address(instance, tag, journal):
                    return address
            except ProviderFailed as error:
                last_seen = error.cause
            stopping.pause(self.poll_s)
        raise NodeFailed(f"the machine was not up after {seconds:.0f} s: {last_seen}")

    def transport(self, journal: Journal, access: Access) -> Transport:
        # paramiko is slow to load, and most commands only ask the provider.
        from sealrun.runners.transports.rental import RentalTransport

        if access.address is None or access.ssh_key is None:
            raise NodeFailed("the machine's address and key are not known here")

        def pinned() -> str | None:
            host_key = journal.last(steps.HOST_KEY)
            return host_key.fingerprint if host_key else None

        check = partial(pin_host_key, journal)
        self._transports.append(RentalTransport(access.address, access.ssh_key, pinned, check))
        return self._transports[-1]

    def list_resources(self, tag: Tag, known: Collection[Resource]) -> list[ResourceStatus]:
        with pacing.urgently():
            return self._provider.list_resources(tag, known)

    def remove(self, tag: Tag, present: Collection[ResourceStatus]) -> None:
        with pacing.urgently():
            self._provider.remove(present)

    def tags(self) -> set[Tag]:
        return self._provider.tags()

    def charged(self, known: Collection[Resource]) -> Decimal | None:
        instances = [resource for resource in known if resource.kind == "instance"]
        return self._provider.charged(instances[0]) if len(instances) == 1 else None

    def close(self) -> None:
        for transport in self._transports:
            transport.close()
        self._provider.close()
