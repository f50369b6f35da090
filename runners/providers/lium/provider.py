"""Lium: pods on strangers' machines, with Docker inside and a time limit that Lium enforces."""

import math
import re
import uuid
from collections.abc import Collection, Generator, Iterator
from contextlib import suppress
from decimal import Decimal
from ipaddress import IPv6Address

from sealrun.manifests.errors import NodeFailed, ProviderFailed, ProviderRefused
from sealrun.manifests.evidence.rentals import MachineNeeds, Offer, Resource, ResourceStatus, Tag
from sealrun.manifests.fields import now
from sealrun.manifests.inputs.settings import LiumSettings
from sealrun.runners.providers.api import ApiResponse, segment
from sealrun.runners.providers.base import OutOfStock, Provider, Recorder, SshAddress
from sealrun.runners.providers.credentials import account_name
from sealrun.runners.providers.lium import catalogue
from sealrun.runners.providers.lium.api import Backup, Bill, Event, LiumApi, Pod, Template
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

_MOST_HOURS = 720
_DEAD = (
    dict.fromkeys(("FAILED", "BROKEN", "REBOOT_FAILED"), "broken")
    | dict.fromkeys(("DELETING", "DELETED"), "being deleted")
    | {"CREATION_FAILED": "unable to start", "STOPPED": "stopped"}
)
_MEANINGS = (
    _DEAD
    | dict.fromkeys(("PENDING", "REBOOT_PENDING", "START_PENDING"), "starting")
    | {"RUNNING": "running"}
)
_TRY_ANOTHER_HOST = {
    "gpu_count_invalid",
    "gpu_split_not_allowed",
    "no_executor_matches_spec",
    "node_below_bandwidth_floor",
    "node_not_found",
    "node_not_verified",
    "node_paused_by_provider",
    "node_rent_in_progress",
    "node_unavailable",
    "provider_banned",
}
_PATHS = {"instance": "/pods", "template": "/templates", "backup": "/backup-logs"}
_SSH_COMMAND = re.compile(
    r"ssh (?P<user>[A-Za-z_][A-Za-z0-9_.-]{0,31})"
    r"@(?:(?P<name>[A-Za-z0-9][A-Za-z0-9.-]{0,252})|(?P<ipv6>[0-9A-Fa-f:.]{2,45}))"
    r"(?: -p (?P<port>[1-9][0-9]{0,4}))?"
)


class Lium(Provider):
    has_time_limit = True
    untrusted_hosts = True
    billing_step_s = 1

    def __init__(self, settings: LiumSettings) -> None:
        self._settings = settings
        self._api = LiumApi(settings)

    def account(self) -> str:
        return account_name("lium", self._api.user_id)

    def offers(self, needs: MachineNeeds) -> list[Offer]:
        return catalogue.offers(self._api, self._settings, needs)

    def create(self, offer: Offer, tag: Tag, public_key: str, recorder: Recorder) -> Resource:
        name, executor_id = str(tag), str(offer.details["executor_id"])
        hours = math.ceil((tag.expires_at - now()).total_seconds() / 3600)
        if hours < 1:
            hint = "Give the attempt a longer lease."
            raise ProviderRefused("the lease ended before the rent", place="Lium", hint=hint)

        def find_template() -> str | None:
            return next((found.id for found in self._api.templates() if found.name == name), None)

        def find_pod() -> str | None:
            return next((pod.id for pod in self._api.pods() if pod.pod_name == name), None)

        template = _template(name, str(offer.details["image"]))
        new_template = Creation("template", "/templates", template, find_template)
        order = {
            "pod_name": name,
            "template_id": obtain(self._api, new_template, recorder).id,
            "user_public_key": [public_key],
            # Left out, these would mean every free GPU, no time limit, and copies of the disk.
            "gpu_count": offer.gpus,
            "termination_hours": min(hours, _MOST_HOURS),
            "enable_backups": False,
            # An encrypted volume cannot be mounted into the sandbox, and Lium holds its key.
            "enable_volume_encryption": False,
            "initial_port_count": 1,
        }
        # We never resend a rent. The idempotency key guards against a proxy that does.
        key = str(uuid.uuid5(uuid.NAMESPACE_OID, f"{name} {executor_id}"))
        path = f"/executors/{segment(executor_id)}/rent"
        pod = obtain(
            self._api, Creation("instance", path, order, find_pod, _refusal, key), recorder
        )
        # The pod exists whatever happens here, and `address` insists on the time.
        with suppress(ProviderFailed):
            self._schedule_removal(pod.id, tag)
        return pod

    def address(self, instance: Resource, tag: Tag, recorder: Recorder) -> SshAddress | None:
        pod = self._api.pod(instance.id)
        if pod and pod.status not in _DEAD and not pod.ends_by(tag.expires_at):
            self._schedule_removal(pod.id, tag)
            pod = self._api.pod(instance.id)
        if pod is None:
            if ending := _ending(self._api.events_of(instance.id)):
                raise _dead(f"the pod is gone: {ending}")
            return None
        if pod.status in _DEAD:
            raise _dead(f"the pod is {_DEAD[pod.status]}")
        if pod.status != "RUNNING" or not pod.ssh_connect_cmd:
            return None
        if not pod.ends_by(tag.expires_at):
            raise _dead("the pod's removal was not scheduled for the end of the lease")
        return parse_ssh_command(pod.ssh_connect_cmd)

    def list_resources(self, tag: Tag, known: Collection[Resource]) -> list[ResourceStatus]:
        return gather(self._statuses(str(tag), known), known)

    def remove(self, present: Collection[ResourceStatus]) -> None:
        pod_remains = bool(ids_of(present, "instance"))

        def remove_one(seen: ResourceStatus) -> None:
            if seen.kind not in _PATHS:
                return
            reply = self._api.ask("DELETE", f"{_PATHS[seen.kind]}/{segment(seen.id)}")
            conflict = reply.status == 409 or reply.code == "pod_state_conflict"
            in_use = seen.kind == "template" and pod_remains
            if not (reply.ok or reply.not_found or conflict or in_use):
                raise self._api.failure(reply)

        remove_each(present, remove_one)

    def tags(self) -> set[Tag]:
        api = self._api
        names = [pod.pod_name for pod in api.pods()] + [found.name for found in api.templates()]
        if api.backups():
            # A backup has no name. Only the events tell whose pod it was.
            pods = {event.pod_id: event.pod_name for event in api.recent_events() if event.pod_name}
            ours = {pod_id: name for pod_id, name in pods.items() if pod_id and Tag.parse(name)}
            names += [name for pod_id, name in ours.items() if api.backups(pod_id)]
        return tags_among(names)

    def charged(self, instance: Resource) -> Decimal | None:
        record = self._api.get_if_found(Bill, f"/pods/{segment(instance.id)}/record")
        bill = record or self._api.bill(instance.id)
        return bill.total if bill else None

    def close(self) -> None:
        self._api.close()

    def _schedule_removal(self, pod_id: str, tag: Tag) -> None:
        when = {"removal_scheduled_at": tag.expires_at.isoformat()}
        reply = self._api.ask("POST", f"/pods/{segment(pod_id)}/schedule-removal", when)
        if not reply.ok and not reply.not_found:
            raise self._api.failure(reply)

    def _statuses(self, name: str, known: Collection[Resource]) -> Iterator[ResourceStatus]:
        pod_ids = yield from self._pod_statuses(name, ids_of(known, "instance"))
        yield from self._backup_statuses(pod_ids, ids_of(known, "backup"))
        yield from self._template_statuses(name, ids_of(known, "template"))

    def _pod_statuses(
        self, name: str, known_ids: list[str]
    ) -> Generator[ResourceStatus, None, list[str]]:
        """Returns the id of every pod that the tag has had."""
        live = {pod.id: pod for pod in map(self._api.pod, known_ids) if pod}
        yield from map(_present, live.values())
        live |= {p.id: p for p in self._api.pods() if p.pod_name == name or p.id in known_ids}
        yield from map(_present, live.values())
        # The events name a pod that is not listed yet, or no longer, and whose id we never learnt.
        named = [e.pod_id for e in self._api.recent_events() if e.pod_id and e.pod_name == name]
        pod_ids = list(dict.fromkeys([*known_ids, *live, *named]))
        for pod_id in pod_ids:
            if pod_id in live:
                continue
            if pod_id not in known_ids and (pod := self._api.pod(pod_id)):
                yield _present(pod)
            elif ending := self._proof_of_ending(pod_id):
                yield status("instance", pod_id, "gone", f"not found, not listed, and {ending}")
            elif pod_id in known_ids:
                yield status(
                    "instance", pod_id, "unknown", "not found, but its end is on no record"
                )
        return pod_ids

    def _proof_of_ending(self, pod_id: str) -> str | None:
        if ending := _ending(self._api.events_of(pod_id)):
            return ending
        bill = self._api.bill(pod_id)
        return "the statement shows it as removed" if bill and bill.removed else None

    def _backup_statuses(
        self, pod_ids: list[str], known_ids: list[str]
    ) -> Iterator[ResourceStatus]:
        listed = [backup.id for pod_id in pod_ids for backup in self._api.backups(pod_id)]
        for backup_id in dict.fromkeys(listed + known_ids):
            if backup_id in listed or self._backup_holds_data(backup_id):
                yield status("backup", backup_id, "present", "a copy of the pod's volume exists")
            else:
                yield status("backup", backup_id, "gone", "its copy is deleted, and not listed")

    def _backup_holds_data(self, backup_id: str) -> bool:
        backup = self._api.get_if_found(Backup, f"/backup-logs/{segment(backup_id)}")
        return backup is not None and backup.holds_data

    def _template_statuses(self, name: str, known_ids: list[str]) -> Iterator[ResourceStatus]:
        listed = [t.id for t in self._api.templates() if t.name == name or t.id in known_ids]
        for template_id in dict.fromkeys(listed + known_ids):
            path = f"/templates/{segment(template_id)}"
            if template_id in listed or self._api.get_if_found(Template, path):
                yield status("template", template_id, "present", "not deleted")
            else:
                yield status("template", template_id, "gone", "not found, and not listed")


def parse_ssh_command(command: str) -> SshAddress:
    """Accepts only `ssh user@host [-p N]`, because the text comes from an untrusted host."""
    match = _SSH_COMMAND.fullmatch(command)
    if match and (port := int(match["port"] or 22)) <= 65535:
        with suppress(ValueError):
            return SshAddress(match["name"] or str(IPv6Address(match["ipv6"])), port, match["user"])
    raise _dead("the pod's SSH command is not of the form `ssh user@host -p port`")


def _dead(cause: str) -> NodeFailed:
    return NodeFailed(cause, place="Lium", hint="Try again, or choose another location or GPU.")


def _present(pod: Pod) -> ResourceStatus:
    return status("instance", pod.id, "present", status_in_our_words(pod.status, _MEANINGS))


def _ending(events: list[Event]) -> str | None:
    if any(event.is_deletion for event in events):
        return "its deletion is on record"
    # Such a pod's row vanishes by itself, and no deletion is recorded.
    if any(event.is_failed_creation for event in events):
        return "its failure to start is on record"
    return None


def _template(name: str, image: str) -> dict[str, object]:
    # A digest stays in the image's name, and a colon before the last slash is a registry's port.
    tagged = re.fullmatch(r"([^@]+):([^:/@]+)", image)
    repository, image_tag = tagged.groups() if tagged else (image, "" if "@" in image else "latest")
    return {
        "name": name,
        "description": "Made by sealrun for one pod",
        "readme": name,
        "category": "UBUNTU",
        "docker_image": repository,
        "docker_image_tag": image_tag,
        "docker_image_digest": "",
        "internal_ports": [22],
        "entrypoint": "",
        "startup_commands": "",
        "environment": {},
        "volumes": ["/workspace"],
        "container_start_immediately": True,
        "supports_docker": True,
        "is_private": True,
        "one_time_template": True,
    }


def _refusal(reply: ApiResponse) -> ProviderRefused | None:
    if reply.code in _TRY_ANOTHER_HOST:
        hint = "Try again later, or allow other locations or GPUs."
        return OutOfStock(f"the host cannot be had: {reply}", place="Lium", hint=hint)
    if reply.status == 402 or reply.code == "insufficient_balance":
        hint = "Add funds in Lium's console, or raise the API key's budget."
        return ProviderRefused(f"the balance is too low: {reply}", place="Lium", hint=hint)
    return None
