"""Creating, listing and removing, as far as they are the same at every provider."""

import re
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Literal

from sealrun.manifests.errors import ProviderFailed, ProviderRefused
from sealrun.manifests.evidence.rentals import Resource, ResourceKind, ResourceStatus, Tag
from sealrun.runners.providers.api import ApiResponse, ProviderApi
from sealrun.runners.providers.base import Recorder

_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)
# Timeouts and conflicts, after which the request may still take effect.
_UNSETTLED_4XX = (408, 409, 425, 499)


@dataclass(frozen=True)
class Creation:
    """A request that makes something, and the way to find that thing by its tag."""

    kind: ResourceKind
    path: str
    body: Mapping[str, object]
    find: Callable[[], str | None]
    # Recognises provider-specific refusals, beyond a plain 4xx.
    refusal: Callable[[ApiResponse], ProviderRefused | None] = lambda reply: None
    idempotency_key: str | None = None


def obtain(api: ProviderApi, creation: Creation, recorder: Recorder) -> Resource:
    """Find the resource by its tag, or else create it. The create is sent at most once."""
    resource_id = creation.find() or _create(api, creation, recorder)
    resource = Resource(kind=creation.kind, id=resource_id)
    recorder.created(resource)
    return resource


def _create(api: ProviderApi, creation: Creation, recorder: Recorder) -> str:
    headers = api.authorization()
    if creation.idempotency_key:
        headers["Idempotency-Key"] = creation.idempotency_key
    recorder.intend(creation.kind)
    try:
        reply = api.post_once(creation.path, headers, creation.body)
    except ProviderFailed as lost:
        return _look_for(api, creation, lost.cause)
    if reply.ok and (resource_id := _id_in(reply.body)):
        return resource_id
    if refusal := creation.refusal(reply) or _plain_refusal(api, reply):
        recorder.refused(creation.kind)
        raise refusal
    return _look_for(api, creation, str(reply))


def _id_in(body: object) -> str | None:
    value = body.get("pod_id") or body.get("id") if isinstance(body, dict) else body
    return value.strip() if isinstance(value, str) and _UUID.fullmatch(value.strip()) else None


def _plain_refusal(api: ProviderApi, reply: ApiResponse) -> ProviderRefused | None:
    if not 400 <= reply.status < 500 or reply.status in _UNSETTLED_4XX:
        return None
    if isinstance(failure := api.failure(reply), ProviderRefused):
        return failure
    hint = "Wait a minute and try again." if reply.status == 429 else "Check the node's settings."
    return ProviderRefused(str(reply), place=api.name, hint=hint)


def _look_for(api: ProviderApi, creation: Creation, doubt: str) -> str:
    deadline = time.monotonic() + api.settings.settle
    while True:
        try:
            if resource_id := creation.find():
                return resource_id
            since = "none with its tag has been listed since"
        except ProviderFailed as failure:
            # A failed lookup does not show that the create failed.
            since = f"then {failure.cause}"
        if time.monotonic() >= deadline:
            raise ProviderFailed(
                f"the {creation.kind} may or may not have been created: {doubt}, and {since}",
                place=api.name,
                hint="Run `sealrun audit --live` to see whether it has turned up.",
            )
        time.sleep(api.settings.poll)


def ids_of(resources: Iterable[Resource], kind: ResourceKind) -> list[str]:
    return list(dict.fromkeys(resource.id for resource in resources if resource.kind == kind))


def tags_among(names: Iterable[str | None]) -> set[Tag]:
    return {tag for name in names if name and (tag := Tag.parse(name))}


def status(
    kind: ResourceKind, resource_id: str, state: Literal["present", "gone", "unknown"], seen: str
) -> ResourceStatus:
    return ResourceStatus(kind=kind, id=resource_id, state=state, seen=seen)


def status_in_our_words(status: str, meanings: Mapping[str, str]) -> str:
    return meanings.get(status, "in a state that is new to sealrun")


def gather(statuses: Iterator[ResourceStatus], known: Collection[Resource]) -> list[ResourceStatus]:
    """One status of each resource. Those that an API error left unread are "unknown"."""
    found: dict[tuple[str, str], ResourceStatus] = {}
    unreached = "this provider has nothing of that kind"
    try:
        for seen in statuses:
            found[seen.kind, seen.id] = seen
    except ProviderFailed:
        if not any(seen.state == "present" for seen in found.values()):
            raise
        unreached = "the provider could not be asked"
    for resource in known:
        missed = status(resource.kind, resource.id, "unknown", unreached)
        found.setdefault((resource.kind, resource.id), missed)
    return list(found.values())


def remove_each(
    present: Collection[ResourceStatus], remove: Callable[[ResourceStatus], None]
) -> None:
    """Instances go first: they cost the most, and block the deletion of the rest."""
    failures = []
    for seen in sorted(present, key=lambda seen: seen.kind != "instance"):
        try:
            remove(seen)
        except ProviderFailed as failure:
            failures.append(failure)
    if failures:
        raise failures[0]
