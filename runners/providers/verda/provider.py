"""Verda: whole virtual machines, with no time limit and with disks that outlive them."""

from collections.abc import Callable, Collection, Generator, Iterator, Sequence
from ipaddress import ip_address

from sealrun.manifests.errors import NodeFailed, ProviderRefused
from sealrun.manifests.evidence.rentals import (
    MachineNeeds,
    Offer,
    Resource,
    ResourceKind,
    ResourceStatus,
    Tag,
)
from sealrun.manifests.inputs.settings import VerdaSettings
from sealrun.runners.providers.api import ApiResponse, segment
from sealrun.runners.providers.base import OutOfStock, Provider, Recorder, SshAddress
from sealrun.runners.providers.credentials import account_name
from sealrun.runners.providers.resources import (
    Creation,
    gather,
    ids_of,
    obtain,
    remove_each,
    status,
    status_in_our_words,
    tags_among,
)
from sealrun.runners.providers.verda.api import (
    TAG_KEY,
    ActionResult,
    Instance,
    Named,
    VerdaApi,
    Volume,
)
from sealrun.runners.providers.verda.catalogue import Catalogue

_DEAD = {
    "no_capacity": "without capacity to run on",
    "installation_failed": "unable to install its image",
    "error": "in error",
    "offline": "shut down",
    "deleting": "being deleted",
    "discontinued": "discontinued",
}
_MEANINGS = (
    _DEAD
    | dict.fromkeys(("new", "ordered", "validating", "provisioning"), "starting")
    | {"running": "running"}
)
_PATHS = {"volume": "/volumes", "ssh-key": "/ssh-keys", "script": "/scripts"}
# Still provisioning or attached, or already on its way out. The next listing tells which.
_ASK_AGAIN = ("forbidden_action", "conflict", "not_found")
_ASK_AGAIN_STATUSES = (403, 404, 409)


class Verda(Provider):
    has_time_limit = False
    untrusted_hosts = False
    billing_step_s = 600

    def __init__(self, settings: VerdaSettings) -> None:
        self._api = VerdaApi(settings)
        self._catalogue = Catalogue(self._api, settings)

    def account(self) -> str:
        """The API names no project to an ordinary member, so the client id stands for it."""
        self._api.authorization()
        return account_name("verda", self._api.credentials[0])

    def recognises(self, instance: Resource) -> bool:
        return self._api.instance(instance.id) is not None

    def offers(self, needs: MachineNeeds) -> list[Offer]:
        return self._catalogue.offers(needs)

    def create(self, offer: Offer, tag: Tag, public_key: str, recorder: Recorder) -> Resource:
        name = str(tag)

        def find_key() -> str | None:
            named = (key for key in self._api.ssh_keys() if key.name == name)
            return next((k.id for k in named if k.key.split()[:2] == public_key.split()[:2]), None)

        def find_instance() -> str | None:
            return next((found.id for found in self._api.instances() if name in found.names), None)

        new_key = Creation("ssh-key", "/ssh-keys", {"name": name, "key": public_key}, find_key)
        order = _order(offer, name, obtain(self._api, new_key, recorder).id)
        new_instance = Creation("instance", "/instances", order, find_instance, _refusal)
        return obtain(self._api, new_instance, recorder)

    def address(self, instance: Resource, tag: Tag, recorder: Recorder) -> SshAddress | None:
        found = self._api.instance(instance.id)
        if found is None:
            return None
        if found.os_volume_id:
            recorder.created(Resource(kind="volume", id=found.os_volume_id))
        if found.status in _DEAD:
            raise NodeFailed(
                f"the instance is {_DEAD[found.status]}",
                place="Verda",
                hint="Try again, or choose another location or GPU.",
            )
        if found.status != "running" or not found.ip:
            return None
        try:
            return SshAddress(str(ip_address(found.ip)), 22, "root")
        except ValueError:
            raise NodeFailed("the instance's address is not an IP address", place="Verda") from None

    def list_resources(self, tag: Tag, known: Collection[Resource]) -> list[ResourceStatus]:
        return gather(self._statuses(str(tag), known), known)

    def remove(self, present: Collection[ResourceStatus]) -> None:
        our_volumes = ids_of(present, "volume")
        taken_along: set[str] = set()

        def remove_one(seen: ResourceStatus) -> None:
            if seen.kind == "instance":
                taken_along.update(self._delete_instance(seen.id, our_volumes))
            elif seen.kind in _PATHS and seen.id not in taken_along:
                body = {"is_permanent": True} if seen.kind == "volume" else None
                self._check(self._api.ask("DELETE", _path(seen.kind, seen.id), body))

        remove_each(present, remove_one)

    def tags(self) -> set[Tag]:
        api = self._api
        held = [*api.instances(), *api.volumes(), *api.ssh_keys(), *api.scripts()]
        return tags_among(name for thing in held for name in thing.names)

    def close(self) -> None:
        self._api.close()

    def _statuses(self, name: str, known: Collection[Resource]) -> Iterator[ResourceStatus]:
        os_volume_ids = yield from self._instance_statuses(name, ids_of(known, "instance"))
        yield from self._volume_statuses(name, ids_of(known, "volume") + os_volume_ids)
        yield from self._named_statuses("ssh-key", self._api.ssh_keys, name, known)
        yield from self._named_statuses("script", self._api.scripts, name, known)

    def _instance_statuses(
        self, name: str, known_ids: list[str]
    ) -> Generator[ResourceStatus, None, list[str]]:
        """Returns the ids of the instances' OS volumes."""
        by_id = {instance_id: self._api.instance(instance_id) for instance_id in known_ids}
        read = [found for found in by_id.values() if found]
        yield from (_present(found) for found in read if found.status != "discontinued")
        listed = {i.id: i for i in self._api.instances() if name in i.names or i.id in by_id}
        yield from map(_present, listed.values())
        for instance_id, found in by_id.items():
            if instance_id in listed:
                continue
            if found is None:
                # A deleted instance can still be read, so this is another project or a late record.
                yield status("instance", instance_id, "unknown", "this project has no such id")
            elif found.status == "discontinued":
                yield status("instance", instance_id, "gone", "discontinued, and not listed")
        return [found.os_volume_id for found in [*read, *listed.values()] if found.os_volume_id]

    def _volume_statuses(self, name: str, known_ids: list[str]) -> Iterator[ResourceStatus]:
        listed = {v.id: v for v in self._api.volumes() if name in v.names or v.id in known_ids}
        for volume_id in dict.fromkeys([*listed, *known_ids]):
            path = _path("volume", volume_id)
            volume = listed.get(volume_id) or self._api.get_if_found(Volume, path)
            if volume is None:
                yield status("volume", volume_id, "gone", "not found, and in neither list")
            elif volume.is_permanently_deleted:
                seen = "permanently deleted, and in neither list"
                yield status("volume", volume_id, "gone", seen)
            elif volume.status == "deleted":
                yield status("volume", volume_id, "present", "in the trash, with its data")
            else:
                yield status("volume", volume_id, "present", "not deleted")

    def _named_statuses(
        self,
        kind: ResourceKind,
        list_all: Callable[[], Sequence[Named]],
        name: str,
        known: Collection[Resource],
    ) -> Iterator[ResourceStatus]:
        known_ids = ids_of(known, kind)
        listed = [thing.id for thing in list_all() if thing.name == name or thing.id in known_ids]
        for thing_id in dict.fromkeys(listed + known_ids):
            if thing_id in listed or self._api.exists(_path(kind, thing_id)):
                yield status(kind, thing_id, "present", "not deleted")
            else:
                yield status(kind, thing_id, "gone", "not found, and not listed")

    def _delete_instance(self, instance_id: str, our_volumes: list[str]) -> list[str]:
        """Returns the volumes that it still holds, which cannot be deleted by themselves yet."""
        found = self._api.instance(instance_id)
        if found and found.status == "discontinued":
            return []
        held = [found.os_volume_id, *(found.volume_ids or [])] if found else []
        ours = [*our_volumes, found.os_volume_id] if found else []
        # A volume named twice is left behind, and one that somebody else attached is not ours.
        volume_ids = list(dict.fromkeys(v for v in held if v and v in ours))
        if found and found.status == "deleting":
            return volume_ids
        if not self._ask_to_delete(instance_id, volume_ids) and volume_ids:
            found = self._api.instance(instance_id)
            if found and found.status not in ("deleting", "discontinued"):
                self._ask_to_delete(instance_id, [])
        return volume_ids

    def _ask_to_delete(self, instance_id: str, volume_ids: list[str]) -> bool:
        """False if Verda did not find something that was named."""
        action = {"action": "delete", "id": instance_id, "delete_permanently": True}
        if volume_ids:
            # An empty list would mean "keep every volume".
            action["volume_ids"] = volume_ids
        reply = self._api.ask("PUT", "/instances", action)
        self._check(reply)
        has_results = reply.status == 207 or isinstance(reply.body, list)
        results = self._api.parse_list(ActionResult, reply) if has_results else []
        errors = [result.status_code for result in results if result.status != "success"]
        if any(status not in _ASK_AGAIN_STATUSES for status in errors):
            raise self._api.unsettled(f"{reply}, with an error for the instance")
        return 404 not in (reply.status, *errors)

    def _check(self, deletion: ApiResponse) -> None:
        if not deletion.ok and deletion.code not in _ASK_AGAIN:
            raise self._api.failure(deletion)


def _path(kind: ResourceKind, resource_id: str) -> str:
    return f"{_PATHS[kind]}/{segment(resource_id)}"


def _present(instance: Instance) -> ResourceStatus:
    seen = status_in_our_words(instance.status, _MEANINGS)
    return status("instance", instance.id, "present", seen)


def _order(offer: Offer, name: str, key_id: str) -> dict[str, object]:
    tags = [{"key": TAG_KEY, "value": name}]
    os_volume = {"name": name, "size": offer.details["disk_gb"], "tags": tags}
    if offer.spot:
        # An eviction leaves no chance to shred, and by default it keeps the disk.
        os_volume["on_spot_discontinue"] = "delete_permanently"
    return {
        "instance_type": offer.instance_type,
        "image": offer.details["image_id"],
        "location_code": offer.location,
        "hostname": name,
        "description": "Rented by sealrun",
        "ssh_key_ids": [key_id],
        "tags": tags,
        "os_volume": os_volume,
        "is_spot": offer.spot,
        "contract": "SPOT" if offer.spot else "PAY_AS_YOU_GO",
    }


def _refusal(reply: ApiResponse) -> ProviderRefused | None:
    # A gateway's 503 has no code, and may hide an instance that was made.
    if reply.status == 503 and reply.code == "service_unavailable":
        hint = "Try again later, or allow other locations or GPUs."
        return OutOfStock(f"the machine is out of stock: {reply}", place="Verda", hint=hint)
    if reply.status == 402:
        hint = "Add funds to the project in Verda's console."
        return ProviderRefused(f"the balance is too low: {reply}", place="Verda", hint=hint)
    return None
