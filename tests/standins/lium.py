"""A stand-in for Lium's API: executors, rents and pods."""

import math
from dataclasses import replace
from datetime import UTC, datetime, timedelta

from tests.parts.gpu import Gpu
from tests.standins import catalogues
from tests.standins.base import SHARED_FAULTS, StandIn
from tests.standins.lium_records import Account, LiumRecords, find, stamp
from tests.standins.machines import Machine, new_id
from tests.standins.server import Refusal, Reply, route

FAULTS = SHARED_FAULTS | {
    "replay": {"times": 1},
    "idempotency_in_progress": {"times": 1, "code": "idempotency_in_progress"},
    "no_idempotency": {},
    "creation_failed": {"times": 1, "polls": 3},
    "slow_deleting": {"polls": 6},
    "pod_state_conflict": {"times": 2},
    "backups_on": {"count": 1},
    "no_sysbox": {},
    "ttl_fires": {},
    "schedule_ignored": {},
    "schedule_reset_at_start": {},
    "malformed_ssh_command": {"command": "ssh root@127.0.0.1 -p 22 -o BatchMode=yes"},
    "no_events": {},
    "old_errors": {},
    "foreign_template": {"named": "somebody's template"},
}


class LiumStandIn(LiumRecords, StandIn):
    KIND, BASE, SSH_PORT = "lium", "/api", 31022
    RUNNING, FAILED = "RUNNING", "FAILED"
    FAULTS = FAULTS

    def __init__(self, machines):
        super().__init__(machines)
        self.executors = catalogues.lium_executors()

    def plant(self, name):
        order = {"executor": self.executors[0], "gpu_count": 0, "created_at": datetime.now(UTC)}
        pod = Machine(name, "RUNNING", order)
        with self._lock:
            self._account.machines[pod.id] = self._account.every_pod[pod.id] = pod
        return pod.id

    def evict(self, reason="node_reclaimed"):
        with self._lock:
            for pod in list(self._account.machines.values()):
                if pod.host:
                    self._end(self._account, pod, reason, ["DELETED"])
                    self._advance(self._account, pod)

    def _strike_ttl_fires(self):
        self.evict("scheduled_removal")

    def _tick(self):
        with self._lock:
            for account in self._accounts:
                for pod in list(account.machines.values()):
                    due = pod.order.get("removal_at")
                    if due and due <= datetime.now(UTC) and "ended_at" not in pod.order:
                        self._end(account, pod, "scheduled_removal", ["DELETED"])
                        self._advance(account, pod)

    def _new_account(self):
        return Account()

    def _error(self, refusal):
        request_id = new_id()
        error = {"code": refusal.code, "message": refusal.message, "hint": None}
        body = {"success": False, "error": error | {"request_id": request_id}}
        if self._fires("old_errors"):
            body = {"detail": refusal.message}
        return Reply(refusal.status, body, refusal.headers | {"X-Request-Id": request_id})

    def _secrets_to_echo(self, request):
        return request.headers.get("x-api-key")

    def _authenticate(self, request):
        for account in self._accounts:
            if {"LIUM_API_KEY": request.headers.get("x-api-key")} in account.credentials:
                return account
        raise Refusal(401, "invalid_api_key", "Invalid API key")

    @route("GET", "/version", public=True)
    def _version(self, request):
        idempotency = [] if self._fires("no_idempotency") else ["rent_idempotency"]
        return {"features": ["run_record", *idempotency]}

    def _show_executor(self, executor):
        pods = [pod for pod in self._every_machine() if pod.order["executor"] is executor]
        free = executor["available_gpu_count"] - sum(pod.order["gpu_count"] for pod in pods)
        shown = executor | {"available_gpu_count": free}
        if self._fires("no_sysbox"):
            shown["specs"] = executor["specs"] | {"sysbox_runtime": False}
        return shown

    @route("GET", "/executors")
    def _executors(self, request):
        least = int(request.param("gpu_count_gte", 0))
        most = int(request.param("gpu_count_lte", 99))
        return [
            self._show_executor(executor)
            for executor in self.executors
            if least <= executor["gpu_count"] <= most
            and executor["machine_name"] in request.param("machine_names", executor["machine_name"])
        ]

    @route("POST", "/executors/{}/rent", creates="instance")
    def _rent(self, request, executor_id):
        reply = self._rent_once_for_each_key(request, executor_id)
        if self._fires("replay"):
            # Something on the way sent the request twice, and passed on the second answer.
            reply = self._rent_once_for_each_key(request, executor_id)
        if fault := self._fires("idempotency_in_progress"):
            raise Refusal(409, fault["code"], "The first request has not been settled")
        return reply

    def _rent_once_for_each_key(self, request, executor_id):
        key = None if self._fires("no_idempotency") else request.headers.get("idempotency-key")
        if key in request.account.answers:
            asked, reply = request.account.answers[key]
            if asked != (executor_id, request.body):
                raise Refusal(422, "idempotency_key_reused", "This key was used for another rent")
            return replace(reply, headers=reply.headers | {"Idempotent-Replayed": "true"})
        try:
            pod = self._start_pod(request.account, executor_id, dict(request.body))
            reply = Reply(200, {"success": True, "pod_id": pod.id})
        except Refusal as refusal:
            reply = self._error(refusal)
        if key:
            request.account.answers[key] = ((executor_id, request.body), reply)
        return reply

    def _start_pod(self, account, executor_id, order):
        executor = next((e for e in self.executors if e["id"] == executor_id), None)
        if not executor:
            raise Refusal(404, "node_not_found", "No such node")
        shown = self._show_executor(executor)
        count = order.get("gpu_count") or shown["available_gpu_count"]
        _check_order(order, account, shown, count)
        if self._fires("no_money"):
            raise Refusal(403, "insufficient_balance", "Insufficient balance")
        if self._fires("no_stock"):
            raise Refusal(409, "node_rent_in_progress", "Somebody else is renting this node")
        order |= {"executor": executor, "gpu_count": count, "created_at": datetime.now(UTC)}
        pod = Machine(order["pod_name"], "PENDING", order, ["PENDING", "PENDING", "RUNNING"])
        keys = order["user_public_key"]
        pod.authorized_keys = keys if isinstance(keys, list) else [keys]
        card = executor["specs"]["gpu"]["details"][0]
        driver = executor["specs"]["gpu"]["driver"]
        # A card that is sold under a name of the host's own is an old one.
        found = {
            "pids": "none",
            "compute_capability": catalogues.CAPABILITIES.get(card["name"], "6.1"),
        }
        pod.gpu = Gpu(card["name"], card["capacity"], driver, count, **found)
        pod.docker = pod.sysbox = shown["specs"]["sysbox_runtime"]
        if fault := self._fires("creation_failed"):
            pod.upcoming = ["PENDING", *["CREATION_FAILED"] * fault["polls"], None]
        elif _driver_is_too_old(executor, account.templates.get(order.get("template_id"), {})):
            pod.upcoming = ["PENDING", "CREATION_FAILED", None]
        self._admit(account, pod)
        account.every_pod[pod.id] = pod
        self._note(account, pod, "pod-rent.requested")
        return pod

    def _entered(self, account, pod):
        """A status of None means that the row vanishes without a word."""
        if pod.status:
            self._note(account, pod, "pod-lifecycle.status", to_status=pod.status)
        if pod.status == "RUNNING":
            self._started(account, pod)
        elif pod.status == "CREATION_FAILED":
            self._note(account, pod, "pod-create.failed", error="The image could not be pulled")
        elif pod.status in (None, "DELETED"):
            del account.machines[pod.id]
            if account.templates.get(pod.order.get("template_id"), {}).get("one_time_template"):
                del account.templates[pod.order["template_id"]]

    def _started(self, account, pod):
        order = pod.order
        order["ran"] = True
        reset = self._fires("schedule_reset_at_start")
        if order.get("termination_hours") and (reset or not order.get("removal_at")):
            order["removal_at"] = datetime.now(UTC) + timedelta(hours=order["termination_hours"])
        fault = self._fires("backups_on")
        for _ in range(fault["count"] if fault else int(order.get("enable_backups", True))):
            self._back_up(account, pod)

    def _end(self, account, pod, reason, upcoming):
        self._power_off(pod)
        pod.order |= {"ended_at": datetime.now(UTC), "close_reason": reason}
        pod.status, pod.upcoming = "DELETING", upcoming

    def _price(self, pod):
        return pod.order["executor"]["price_per_gpu"] * pod.order["gpu_count"]

    def _bill(self, pod):
        order = pod.order
        ran_for = order.get("ended_at", datetime.now(UTC)) - order["created_at"]
        seconds = math.ceil(ran_for.total_seconds()) if order.get("ran") else 0
        return {"billed_seconds": seconds, "total": round(self._price(pod) * seconds / 3600, 6)}

    def _show(self, account, pod):
        order, host = pod.order, pod.host
        command = f"ssh root@{host.address} -p {host.port}" if host else None
        if host and (fault := self._fires("malformed_ssh_command")):
            command = fault["command"]
        return {
            "id": pod.id,
            "pod_name": pod.name,
            "executor_id": order["executor"]["id"],
            "status": pod.status,
            "phase": None,
            "ssh_connect_cmd": command,
            "ports_mapping": {"22": host.port} if host else {},
            "price": self._price(pod),
            "gpu_name": order["executor"]["machine_name"],
            "gpu_count": str(order["gpu_count"]),
            "created_at": stamp(order["created_at"]),
            "updated_at": stamp(datetime.now(UTC)),
            "removal_scheduled_at": stamp(order.get("removal_at")),
            "termination_hours": order.get("termination_hours"),
            "enable_volume_encryption": bool(order.get("enable_volume_encryption")),
            "volume_encryption_status": None,
            "local_volume_path": "/workspace",
            "skip_add_agent_ssh_key": False,
            "template": account.templates.get(order.get("template_id"), {}),
            "executor": order["executor"],
            "volume": None,
        }

    @route("GET", "/pods")
    def _pods(self, request):
        return [self._show(request.account, pod) for pod in self._listed(request.account)]

    @route("GET", "/pods/{}")
    def _pod(self, request, pod_id):
        self._advance(request.account, find(request.account.machines, pod_id))
        return self._show(request.account, find(request.account.machines, pod_id))

    @route("DELETE", "/pods/{}")
    def _delete_pod(self, request, pod_id):
        pod = find(request.account.machines, pod_id)
        if pod.status == "DELETING" or self._fires("pod_state_conflict"):
            raise Refusal(409, "pod_state_conflict", "The pod cannot be deleted in this state")
        if not self._fires("delete_ignored"):
            slow = self._fires("slow_deleting")
            upcoming = ["DELETING"] * (slow["polls"] if slow else 1) + ["DELETED"]
            self._end(request.account, pod, "user_initiated", upcoming)
        self._note(request.account, pod, "pod-delete.success")
        return {"success": True}

    @route("POST", "/pods/{}/schedule-removal")
    def _schedule_removal(self, request, pod_id):
        pod = find(request.account.machines, pod_id)
        due = datetime.fromisoformat(request.body["removal_scheduled_at"])
        due = due.astimezone(UTC) if due.tzinfo else due.replace(tzinfo=UTC)
        if due <= datetime.now(UTC):
            raise Refusal(400, "validation_error", "The time must be in the future")
        if not self._fires("schedule_ignored"):
            pod.order["removal_at"] = due
        return {"success": True, "removal_scheduled_at": stamp(due)}

    @route("DELETE", "/pods/{}/schedule-removal")
    def _cancel_removal(self, request, pod_id):
        find(request.account.machines, pod_id).order.pop("removal_at", None)
        return {"success": True}


def _driver_is_too_old(executor, template):
    """NVIDIA's runtime does not start an image whose NVIDIA_REQUIRE_CUDA the driver fails."""
    required = catalogues.LIUM_IMAGE_CUDA.get(template.get("docker_image_tag"), 0)
    return required > (executor["max_cuda_version"] or required)


def _check_order(order, account, executor, count):
    hours = order.get("termination_hours")
    if hours is not None and not (isinstance(hours, int) and 1 <= hours <= 720):
        raise Refusal(422, "validation_error", "termination_hours must be 1 to 720")
    if not order.get("pod_name") or not order.get("user_public_key"):
        raise Refusal(422, "validation_error", "pod_name and user_public_key are required")
    if order.get("template_id") not in account.templates:
        raise Refusal(404, "template_not_found", "No such template")
    if not executor["available_gpu_count"]:
        raise Refusal(409, "node_unavailable", "The node is rented")
    if count > executor["available_gpu_count"]:
        raise Refusal(400, "gpu_count_invalid", "Not so many GPUs are free")
    if count < (executor["min_gpu_count_for_rental"] or executor["gpu_count"]):
        raise Refusal(400, "gpu_split_not_allowed", "The node is not rented in such parts")
