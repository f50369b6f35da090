"""The Lium stand-in's templates, keys, backups, events and bills: all that outlives a pod."""

import secrets
from datetime import UTC, datetime

from tests.standins.machines import new_id
from tests.standins.server import Refusal, route


def stamp(moment):
    """Lium's timestamps have no zone."""
    return moment.replace(tzinfo=None).isoformat() if moment else None


def find(things, thing_id):
    if thing_id not in things:
        raise Refusal(404, "not_found", "Not found")
    return things[thing_id]


def _page(request, items):
    page, limit = int(request.param("page", 1)), min(int(request.param("limit", 10)), 100)
    shown = items[(page - 1) * limit : page * limit]
    return {"items": shown, "has_next": page * limit < len(items)}


class Account:
    def __init__(self):
        self.id = new_id()
        self.credentials = [{"LIUM_API_KEY": f"sk_{secrets.token_hex(20)}"} for _ in range(2)]
        self.machines, self.every_pod, self.answers = {}, {}, {}
        self.templates, self.keys, self.backups = {}, {}, {}
        self.events = []

    def holdings(self):
        templates = [t for t in self.templates.values() if t["user_id"] == self.id]
        backups = [backup for backup in self.backups.values() if backup["status"] != "DELETED"]
        return [
            *(("instance", pod.id, pod.name) for pod in self.machines.values()),
            *(("template", template["id"], template["name"]) for template in templates),
            *(("ssh-key", key["id"], key["name"]) for key in self.keys.values()),
            *(("backup", b["id"], self.every_pod[b["pod_id"]].name) for b in backups),
        ]


class LiumRecords:
    def _strike_foreign_template(self, named):
        """A stranger's public template, which every account can list and use."""
        wanted = {"name": named, "docker_image": "stranger/image", "is_private": False}
        self._add_template(self._account, wanted, owner=new_id())

    def _note(self, account, pod, sub_event_type, to_status=None, error=None):
        if not self._fires("no_events"):
            event = {
                "created_at": stamp(datetime.now(UTC)),
                "pod_id": pod.id,
                "pod_name": pod.name,
                "sub_event_type": sub_event_type,
                "to_status": to_status,
                "reason": pod.order.get("close_reason"),
                "error": error,
                "detail": None,
            }
            account.events.append(event)

    def _back_up(self, account, pod):
        backup = {"id": new_id(), "pod_id": pod.id, "status": "COMPLETED"}
        account.backups[backup["id"]] = backup | {"started_at": stamp(datetime.now(UTC))}
        self.creates.append(("backup", pod.name))

    def _add_template(self, account, wanted, owner):
        template = wanted | {"id": new_id(), "user_id": owner, "status": "VERIFY_SUCCESS"}
        account.templates[template["id"]] = template | {"supports_volume_encryption": False}
        return account.templates[template["id"]]

    @route("GET", "/users/me")
    def _me(self, request):
        return {"id": request.account.id, "balance": 0 if self._fires("no_money") else 250.5}

    @route("GET", "/users/me/events")
    def _account_events(self, request):
        events = [
            event
            for event in reversed(request.account.events)
            if request.param("pod_id", event["pod_id"]) == event["pod_id"]
        ]
        return events[: int(request.param("limit", 200))]

    @route("GET", "/pods/{}/events")
    def _pod_events(self, request, pod_id):
        find(request.account.every_pod, pod_id)
        return [event for event in request.account.events if event["pod_id"] == pod_id]

    @route("GET", "/pods/{}/record")
    def _record(self, request, pod_id):
        pod = find(request.account.every_pod, pod_id)
        return self._bill(pod) | {
            "pod_id": pod.id,
            "close_reason": pod.order.get("close_reason"),
            "price_segments": [],
            "launch_snapshot": None,
        }

    @route("GET", "/billing/statement")
    def _statement(self, request):
        charged = [pod for pod in request.account.every_pod.values() if pod.order.get("ran")]
        pods = [
            self._bill(pod)
            | {
                "pod_id": pod.id,
                "pod_name": pod.name,
                "removed": pod.id not in request.account.machines,
                "removed_at": stamp(pod.order.get("ended_at")),
                "close_reason": pod.order.get("close_reason"),
            }
            for pod in charged
        ]
        return {"total": sum(pod["total"] for pod in pods), "pods": pods}

    @route("GET", "/ssh-keys")
    def _keys(self, request):
        return list(request.account.keys.values())

    @route("POST", "/ssh-keys", creates="ssh-key")
    def _create_key(self, request):
        key = request.body | {"id": new_id(), "created_at": stamp(datetime.now(UTC))}
        request.account.keys[key["id"]] = key
        self.creates.append(("ssh-key", key["name"]))
        return key

    @route("GET", "/templates")
    def _templates(self, request):
        return list(request.account.templates.values())

    @route("GET", "/templates/{}")
    def _template(self, request, template_id):
        return find(request.account.templates, template_id)

    @route("POST", "/templates", creates="template")
    def _create_template(self, request):
        wanted = request.body
        if not wanted.get("name") or not wanted.get("docker_image"):
            raise Refusal(422, "validation_error", "name and docker_image are required")
        if 22 not in wanted.get("internal_ports", []):
            raise Refusal(422, "validation_error", "internal_ports must hold 22")
        self.creates.append(("template", wanted["name"]))
        return self._add_template(request.account, wanted, owner=request.account.id)

    @route("DELETE", "/templates/{}")
    def _delete_template(self, request, template_id):
        account = request.account
        if find(account.templates, template_id)["user_id"] != account.id:
            raise Refusal(403, "forbidden", "Not your template")
        if any(pod.order.get("template_id") == template_id for pod in account.machines.values()):
            raise Refusal(409, "template_in_use", "A pod uses this template")
        del account.templates[template_id]
        return {"success": True}

    @route("GET", "/backup-logs/")
    def _backups(self, request):
        return _page(request, list(request.account.backups.values()))

    @route("GET", "/backup-logs/pod/{}")
    def _backups_of_pod(self, request, pod_id):
        find(request.account.every_pod, pod_id)
        backups = request.account.backups.values()
        return _page(request, [backup for backup in backups if backup["pod_id"] == pod_id])

    @route("GET", "/backup-logs/{}")
    def _backup(self, request, backup_id):
        return find(request.account.backups, backup_id)

    @route("DELETE", "/backup-logs/{}")
    def _delete_backup(self, request, backup_id):
        # The copy goes, and its row stays as a record.
        find(request.account.backups, backup_id)["status"] = "DELETED"
        return {"success": True}
