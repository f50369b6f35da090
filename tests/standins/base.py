"""What both stand-ins share: the switches that tests use, and the life of a machine."""

import threading
from concurrent.futures import ThreadPoolExecutor, wait

from tests.parts import sysbox
from tests.parts.gpu import Gpu
from tests.standins.machines import NoMachines
from tests.standins.server import HANG_UP, Refusal, Reply, Server, find_route, gateway_page

DRIVER = "580.178.04"
ANY_REQUEST = {"method": None, "path": None}

# Each fault's options, with their defaults. `times` is how often it strikes; without it, the
# fault stays until `clear`. `path` is a prefix, and `polls` counts reads of the machine.
SHARED_FAULTS = {
    "create_request_lost": {"times": 1, "kind": "instance"},
    "create_reply_lost": {"times": 1, "kind": "instance"},
    "create_reply_5xx": {"times": 1, "kind": "instance", "status": 500},
    "create_reply_html": {"times": 1, "kind": "instance", "status": 502},
    "create_reply_unreadable": {"times": 1, "kind": "instance"},
    "late_listing": {"polls": 3},
    "not_a_list": ANY_REQUEST,
    "unknown_status": {"polls": 2},
    "rate_limited": {"times": 2, "retry_after": 0, **ANY_REQUEST},
    "html_502": {"times": 2, "status": 502, **ANY_REQUEST},
    "echo_secrets": ANY_REQUEST,
    "no_stock": {"times": 1},
    "no_money": {},
    "never_running": {},
    "running_before_sshd": {"delay": 2.0},
    "no_docker": {},
    "wrong_gpu": {},
    "changed_host_key": {},
    "delete_ignored": {},
}


class StandIn:
    """A provider's API on loopback. A bug in a handler is raised when the `with` block ends."""

    KIND = BASE = RUNNING = FAILED = SSH_PORT = FAULTS = None

    def __init__(self, machines):
        self.creates = []
        self.requests = []
        self.down = False
        self.on_request = None
        self._machines = machines
        self._faults = {}
        self._bugs = []
        self._lock = threading.RLock()
        self._accounts = [self._new_account(), self._new_account()]
        self._account = self._accounts[0]

    def __enter__(self):
        # One lasting thread starts every host, so that none is the child of a request's thread.
        self._host_thread = ThreadPoolExecutor(1)
        self._server = Server(self.BASE, self._answer, self._tick)
        self.url = self._server.url
        return self

    def __exit__(self, *_):
        self._server.stop()
        with self._lock:
            self.down = True
            for machine in self._every_machine():
                self._power_off(machine)
        self._host_thread.shutdown()
        if self._bugs:
            raise self._bugs[0]

    def settings(self):
        return {
            "kind": self.KIND,
            "api_url": self.url,
            "poll": "50ms",
            "requests_per_minute": 100_000,
            "settle": "1s",
            "release_timeout": "10s",
        }

    def environment(self, other_account=False, rotated=False):
        """`rotated` gives a second set of credentials for the same account."""
        return dict(self._accounts[other_account].credentials[rotated])

    def holdings(self):
        with self._lock:
            return [held for account in self._accounts for held in account.holdings()]

    @property
    def hosts(self):
        with self._lock:
            return [machine.host for machine in self._every_machine() if machine.host]

    def fault(self, name, **options):
        if name not in self.FAULTS:
            raise ValueError(f"no fault is named {name!r}; there are {sorted(self.FAULTS)}")
        if unknown := set(options) - {"times", *self.FAULTS[name]}:
            raise ValueError(f"the fault {name!r} has no option {sorted(unknown)}")
        options = {"times": None} | self.FAULTS[name] | options
        with self._lock:
            if strike_now := getattr(self, f"_strike_{name}", None):
                del options["times"]
                strike_now(**options)
            else:
                self._faults[name] = options

    def clear(self, *names):
        """Switch these faults off, or all of them."""
        if unknown := set(names) - set(self.FAULTS):
            raise ValueError(f"no fault is named {sorted(unknown)}")
        with self._lock:
            for name in names or list(self._faults):
                self._faults.pop(name, None)

    def _strike_changed_host_key(self):
        if not self.hosts:
            raise ValueError("no host is running, so no host key can change")
        for host in self.hosts:
            self._host_thread.submit(host.change_host_key).result()

    def _fires(self, name, request=None, kind=None):
        """The fault's options if it strikes now."""
        fault = self._faults.get(name)
        if not fault or fault["times"] == 0 or fault.get("kind") != kind:
            return None
        if request and fault["method"] not in (None, request.method):
            return None
        if request and not request.path.startswith(fault["path"] or ""):
            return None
        if fault["times"]:
            fault["times"] -= 1
        return fault

    def _tick(self):
        """Whatever happens with the clock rather than with a request."""

    def _answer(self, request):
        try:
            if self.on_request:
                self.on_request(request.method, request.path)
            with self._lock:
                self.requests.append(request)
                return self._answer_or_fail(request)
        except Exception as bug:
            self._bugs.append(bug)
            return gateway_page(500)

    def _answer_or_fail(self, request):
        if self.down:
            return gateway_page()
        if fault := self._fires("html_502", request):
            return gateway_page(fault["status"])
        try:
            return self._dispatch(request)
        except Refusal as refusal:
            return self._error(refusal)

    def _dispatch(self, request):
        if fault := self._fires("rate_limited", request):
            wait_for = {"Retry-After": fault["retry_after"]}
            raise Refusal(429, "rate_limit_exceeded", "Too many requests", wait_for)
        if self._fires("echo_secrets", request):
            echo = f"{self._secrets_to_echo(request)} {request.body} {'and so on ' * 200}"
            raise Refusal(400, "invalid_request", echo)
        if not (found := find_route(self, request)):
            raise Refusal(404, "not_found", "No such path")
        handler, arguments, public, creates = found
        if not public:
            request.account = self._authenticate(request)
        if creates and self._fires("create_request_lost", kind=creates):
            return HANG_UP
        reply = handler(request, *arguments)
        reply = reply if isinstance(reply, Reply) else Reply(200, reply)
        if creates and reply.status < 300:
            return self._spoil_create_reply(reply, creates)
        is_list = request.method == "GET" and isinstance(reply.body, list)
        if is_list and self._fires("not_a_list", request):
            return Reply(200, {"success": False, "message": "This endpoint has been retired"})
        return reply

    def _spoil_create_reply(self, reply, kind):
        if self._fires("create_reply_lost", kind=kind):
            return HANG_UP
        if fault := self._fires("create_reply_5xx", kind=kind):
            raise Refusal(fault["status"], "server_error", "Something went wrong")
        if fault := self._fires("create_reply_html", kind=kind):
            return gateway_page(fault["status"])
        if self._fires("create_reply_unreadable", kind=kind):
            return Reply(reply.status, "Accepted")
        return reply

    def _every_machine(self):
        return [machine for account in self._accounts for machine in account.machines.values()]

    def _admit(self, account, machine):
        """Start a new machine on its way, with the faults that are on now."""
        if fault := self._fires("late_listing"):
            machine.unlisted_for = fault["polls"]
        if fault := self._fires("unknown_status"):
            machine.upcoming[-1:-1] = ["warming_up"] * fault["polls"]
        if self._fires("never_running"):
            machine.upcoming.pop()
        if self._fires("no_docker"):
            machine.docker = False
        if self._fires("wrong_gpu"):
            machine.gpu = Gpu("NVIDIA GeForce GT 1030", 2048, DRIVER, 1, compute_capability="6.1")
        account.machines[machine.id] = machine
        self.creates.append(("instance", machine.name))

    def _listed(self, account):
        """The machines that one read of the list shows."""
        shown = []
        for machine in list(account.machines.values()):
            self._advance(account, machine)
            if machine.unlisted_for:
                machine.unlisted_for -= 1
            elif machine.id in account.machines:
                shown.append(machine)
        return shown

    def _advance(self, account, machine):
        if not machine.upcoming:
            return
        if machine.upcoming[0] == self.RUNNING and not self._boot(machine):
            return
        status = machine.upcoming.pop(0)
        if status != machine.status:
            machine.status = status
            self._entered(account, machine)

    def _boot(self, machine):
        """Whether the host is up. A real one takes its time, while the API goes on answering."""
        if not machine.booting:
            slow_sshd = self._fires("running_before_sshd")
            delay = slow_sshd["delay"] if slow_sshd else 0.0
            machine.booting = self._host_thread.submit(self._start_host, machine, delay)
        patience = None if isinstance(self._machines, NoMachines) else 0
        if not wait([machine.booting], timeout=patience).done:
            return False
        if bug := machine.booting.exception():
            self._bugs.append(bug)
            machine.upcoming = [self.FAILED]
            return False
        machine.host = machine.booting.result()
        return True

    def _start_host(self, machine, sshd_delay):
        host = self._machines.start_host(
            machine.authorized_keys,
            gpu=machine.gpu,
            port=self.SSH_PORT,
            sshd_delay=sshd_delay,
            docker=machine.docker,
        )
        if machine.sysbox and not isinstance(self._machines, NoMachines):
            sysbox.install(host)
        return host

    def _power_off(self, machine):
        booting, machine.booting, machine.host = machine.booting, None, None
        if booting and not booting.exception():
            self._host_thread.submit(booting.result().destroy).result()
