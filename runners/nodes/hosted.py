"""The node of a hosted API. Nothing is created on it, so nothing is left."""

from collections.abc import Collection

from sealrun.manifests.errors import NodeFailed
from sealrun.manifests.evidence.journal import Journal
from sealrun.manifests.evidence.rentals import Resource, ResourceStatus, Tag
from sealrun.manifests.inputs.api import Api
from sealrun.manifests.inputs.settings import NodeSettings
from sealrun.runners.nodes.base import Access, Node
from sealrun.runners.transports.base import Transport

# No node of the user's can have a colon in its name.
HOSTED = "api:"


class HostedNode(Node):
    untrusted_hosts = True
    reserve_s = 0.0

    def __init__(self, api: Api) -> None:
        super().__init__(f"{HOSTED}{api.host}", "api", NodeSettings())
        self._provider = api.provider or api.host

    def account(self) -> str:
        return self._provider

    def link(self, journal: Journal, access: Access) -> Transport:
        raise NodeFailed("a hosted API has no machine to log in to")

    def list_resources(self, tag: Tag, known: Collection[Resource]) -> list[ResourceStatus]:
        return []

    def remove(self, tag: Tag, present: Collection[ResourceStatus]) -> None:
        pass

    def tags(self) -> set[Tag]:
        return set()

    def close(self) -> None:
        pass
