"""Giving a node back, and reading back that all of it is gone.

The loop acts only on what it has just observed, so it can be stopped and run again at any point.
Running out of time or of answers is never taken for success.
"""

import time
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from datetime import datetime

from sealrun.manifests.errors import redact_error
from sealrun.manifests.evidence.receipt import Release
from sealrun.manifests.evidence.rentals import Resource, ResourceStatus, Tag
from sealrun.manifests.fields import now
from sealrun.runners.nodes.base import Node


def nothing_created() -> Release:
    return Release(status="confirmed", at=now(), detail="nothing was created")


def unread(known: Collection[Resource]) -> list[ResourceStatus]:
    return [
        ResourceStatus(kind=r.kind, id=r.id, state="unknown", seen="not read back") for r in known
    ]


def unconfirmed(why: str, known: Collection[Resource]) -> Release:
    return Release(status="unconfirmed", at=now(), detail=why, resources=unread(known))


def release(
    node: Node,
    tag: Tag,
    *,
    account: str | None,
    known: Collection[Resource],
    unsettled: Mapping[str, datetime],
    found: Callable[[Resource], None] = lambda _: None,
) -> Release:
    """`unsettled` holds the creates that got no reply: one empty list proves nothing of those."""
    known, unsettled = list(known), dict(unsettled)
    deadline = time.monotonic() + node.release_timeout_s
    latest, pause_s = unread(known), node.poll_s / 16
    while True:
        try:
            if account and not node.is_account(account, known):
                return unconfirmed(
                    "the credentials or settings are those of another account", known
                )
            account, asked_at = None, now()
            latest = node.list_resources(tag, known)
            for status in latest:
                if (resource := Resource(kind=status.kind, id=status.id)) not in known:
                    known.append(resource)
                    unsettled.pop(resource.kind, None)
                    found(resource)
            obstacle = _obstacle(latest, known, unsettled, asked_at, node.settle_s)
            if obstacle is None:
                return _confirmed(node, known, latest)
            if present := [status for status in latest if status.state == "present"]:
                node.remove(tag, present)
        except Exception as error:  # Whatever broke, a paid machine is worth another try.
            obstacle = redact_error(error)
        if time.monotonic() > deadline:
            return Release(status="unconfirmed", at=now(), detail=obstacle or "", resources=latest)
        time.sleep(pause_s)
        pause_s = min(pause_s * 2, node.poll_s)


def _obstacle(
    statuses: list[ResourceStatus],
    known: list[Resource],
    unsettled: Mapping[str, datetime],
    asked_at: datetime,
    settle_s: float,
) -> str | None:
    if left := [f"{s.kind} {s.id}: {s.seen}" for s in statuses if s.state != "gone"]:
        return "; ".join(left)
    if {(r.kind, r.id) for r in known} - {(s.kind, s.id) for s in statuses}:
        return "not everything was read back"
    for kind, sent_at in unsettled.items():
        if (asked_at - sent_at).total_seconds() < settle_s:
            return f"a request to create the {kind} got no answer, and it may yet appear"
    return None


def _confirmed(node: Node, known: list[Resource], statuses: list[ResourceStatus]) -> Release:
    at, charged = now(), None
    with suppress(Exception):
        charged = node.charged(known)
    detail = "each was read back as gone" if statuses else "nothing carries the tag"
    return Release(
        status="confirmed", at=at, detail=detail, resources=statuses, charged_usd=charged
    )
