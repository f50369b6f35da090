"""Lium's API: the key, and reading what an account holds and has held."""

from dataclasses import replace
from datetime import UTC, datetime
from decimal import Decimal
from functools import cached_property
from typing import Any

from pydantic import Field

from sealrun.manifests.inputs.settings import LiumSettings
from sealrun.runners.providers.api import MOST_PAGES, Answer, ProviderApi, segment

_RECENT_EVENTS = 200


class _User(Answer):
    id: str = Field(min_length=1)


class Pod(Answer):
    id: str
    pod_name: str | None
    status: str
    ssh_connect_cmd: str | None = None
    removal_scheduled_at: datetime | None = None

    def ends_by(self, moment: datetime) -> bool:
        due = self.removal_scheduled_at
        return due is not None and due.replace(tzinfo=due.tzinfo or UTC) <= moment


class Template(Answer):
    id: str
    name: str | None
    user_id: str | None = None


class Event(Answer):
    pod_id: str | None = None
    pod_name: str | None = None
    to_status: str | None = None
    sub_event_type: str | None = None

    @property
    def is_deletion(self) -> bool:
        deletions = ("pod-delete.success", "worker-pod-delete.success")
        return self.to_status == "DELETED" or self.sub_event_type in deletions

    @property
    def is_failed_creation(self) -> bool:
        return self.to_status == "CREATION_FAILED" or self.sub_event_type == "pod-create.failed"


class Backup(Answer):
    id: str
    status: str | None = None

    @property
    def holds_data(self) -> bool:
        """The row of a backup stays after its copy has gone."""
        return (self.status or "").upper() not in ("DELETED", "EXPIRED", "SKIPPED")


class Bill(Answer):
    pod_id: str | None = None
    removed: bool | None = None
    total: Decimal | None = Field(None, ge=0)


class _PodStatement(Answer):
    pods: list[Bill]


class _BackupPage(Answer):
    items: list[Backup]
    has_next: bool = False


class LiumApi(ProviderApi):
    name = "Lium"

    def __init__(self, settings: LiumSettings) -> None:
        super().__init__(settings, settings.api_key_env)

    def authorization(self) -> dict[str, str]:
        return {"X-API-Key": self.credentials[0]}

    @cached_property
    def user_id(self) -> str:
        return self.get(_User, "/users/me").id

    def pod(self, pod_id: str) -> Pod | None:
        return self.get_if_found(Pod, f"/pods/{segment(pod_id)}")

    def pods(self) -> list[Pod]:
        return self.get_list(Pod, "/pods")

    def templates(self) -> list[Template]:
        """The list also has strangers' public templates, which can bear any name."""
        listed = self.get_list(Template, "/templates")
        return [template for template in listed if template.user_id in (None, self.user_id)]

    def recent_events(self) -> list[Event]:
        return self.get_list(Event, "/users/me/events", {"limit": _RECENT_EVENTS})

    def events_of(self, pod_id: str) -> list[Event]:
        params = {"pod_id": pod_id, "limit": str(_RECENT_EVENTS)}
        events = self.get_list(Event, "/users/me/events", params)
        return [event for event in events if event.pod_id == pod_id]

    def bill(self, pod_id: str) -> Bill | None:
        bills = self.get(_PodStatement, "/billing/statement").pods
        return next((bill for bill in bills if bill.pod_id == pod_id), None)

    def backups(self, pod_id: str | None = None) -> list[Backup]:
        """The copies that still exist, of one pod or of all."""
        path = f"/backup-logs/pod/{segment(pod_id)}" if pod_id else "/backup-logs/"
        backups: list[Backup] = []
        for number in range(1, MOST_PAGES + 1):
            reply = self.ask("GET", path, params={"page": number, "limit": 100})
            if pod_id and number == 1 and reply.not_found:
                return []
            if isinstance(reply.body, list):
                reply = replace(reply, body={"items": reply.body})
            page = self.parse(_BackupPage, reply)
            backups += [backup for backup in page.items if backup.holds_data]
            if not page.has_next:
                return backups
        raise self.unsettled(f"GET {path} did not give all of its pages")

    def _error_in(self, body: dict[str, Any]) -> tuple[object, object]:
        error = body.get("error")
        if isinstance(error, dict):
            return error.get("code"), error.get("message")
        return None, body.get("detail") or body.get("message")
