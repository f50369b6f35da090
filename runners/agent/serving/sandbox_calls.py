"""The calls that start a sandbox, look at it and talk to it."""

from __future__ import annotations

import os
import queue
import shutil
import socket
import time
from collections.abc import Callable
from concurrent.futures import Future

from sealrun.runners.agent.common import AgentError, Json, NodeLayout
from sealrun.runners.agent.probes import machine, network, processes, work_dir
from sealrun.runners.agent.probes.kernel_log import KernelLog
from sealrun.runners.agent.sandbox import bubblewrap, cleanup
from sealrun.runners.agent.sandbox.engine import DockerDaemon
from sealrun.runners.agent.sandbox.running import KILLED, RunningSandbox, start_guard
from sealrun.runners.agent.sandbox.sockets import SocketBroker
from sealrun.runners.agent.staging.proxy import Proxy
from sealrun.runners.agent.timing.client import Client
from sealrun.runners.agent.wire.isolation import Observation
from sealrun.runners.agent.wire.node import Confinement, Ending, Start
from sealrun.runners.agent.wire.passes import ReplyHead
from sealrun.runners.agent.wire.staging import ProxyTraffic

_SIDE_REQUEST_S = 120
_LOADING = 503
_EXIT_NOTED_S = 10


class SandboxCalls:
    """There is one sandbox at a time."""

    def __init__(self, layout: NodeLayout) -> None:
        self._layout = layout
        # bubblewrap dies with the thread that started it, so the main thread must start it.
        self.main_thread_jobs: queue.Queue[tuple[Callable[[], None], Future[None]]] = queue.Queue()
        self.engine = cleanup.engine_of(layout)
        self.running = RunningSandbox()
        self.id: str | None = None
        self.client: Client | None = None
        self.proxy: Proxy | None = None
        self.canary: str | None = None
        # By the wall clock, and by the monotonic one.
        self.launched_at: tuple[float, float] | None = None
        self.kernel_log: KernelLog | None = None
        self._broker_listener: socket.socket | None = None
        self._listening: list[str] = []

    def work_dir_problem(self, docker_socket: str | None) -> str | None:
        """Why that engine, or else bubblewrap, could not mount what we stage."""
        root = self._layout.root
        if docker_socket:
            problem = work_dir.hidden_from_docker(root, DockerDaemon(docker_socket))
        else:
            problem = work_dir.closed_to_bubblewrap(os.path.dirname(root))
        return problem and work_dir.in_words(os.path.dirname(root), problem)

    def has_ipv6(self) -> bool:
        return os.path.isdir("/proc/sys/net/ipv6")

    def use_engine(self, path: str) -> None:
        self.engine = DockerDaemon(path)
        with open(self._layout.engine, "w") as noted:
            noted.write(path)

    def note_pulled(self, image: str) -> None:
        with open(self._layout.pulled, "a") as pulled:
            pulled.write(f"{image}\n")

    def begin_sandbox(self, sandbox_id: str, port: int, canary: str, etc: dict[str, str]) -> None:
        if self.id is not None:
            raise AgentError("a sandbox is still there")
        os.makedirs(self._layout.etc, exist_ok=True)
        for name, text in etc.items():
            with open(f"{self._layout.etc}/{name}", "w") as file:
                file.write(text)
        sandbox = self.running = RunningSandbox()
        self.client = Client(
            lambda: sandbox.connect(port), port, canary, lambda to: sandbox.unread(port, to)
        )
        self.id, self.canary = sandbox_id, canary
        self.launched_at = time.time(), time.monotonic()
        if self.kernel_log:
            self.kernel_log.close()
        self.kernel_log, self._listening = KernelLog(), []

    def start_bubblewrap(self, arguments: list[str], spec: Confinement) -> None:
        done: Future[None] = Future()
        sandbox = self.running
        self.main_thread_jobs.put(
            (lambda: bubblewrap.start_bubblewrap(sandbox, self._layout, arguments, spec), done)
        )
        done.result()

    def follow_container(self, container: str) -> None:
        assert self.engine
        self.running.container = container
        self.running.keep_log(self.engine.attach(container))
        self.running.tripwire = self.engine.tripwire(container)

    def enter_container(self, pid: int) -> None:
        """Root can join its network. Otherwise the broker connects from a second container."""
        self.running.watch(pid)
        self.running.keep_out_open()
        self.running.guard = start_guard(pid)
        if os.geteuid() == 0:
            try:
                self.running.broker = SocketBroker.into(pid, self._layout.program)
            except AgentError:
                if self.running.is_alive(0.2):
                    raise
            return
        shutil.rmtree(self._layout.broker, ignore_errors=True)
        os.mkdir(self._layout.broker, 0o700)
        self._broker_listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self._broker_listener.bind(f"{self._layout.broker}/s")
        self._broker_listener.listen()

    def accept_broker(self) -> None:
        assert self._broker_listener
        with self._broker_listener as listener:
            listener.settimeout(30)
            self.running.broker = SocketBroker(listener.accept()[0], None)

    def await_ready(self, port: int, route: str | None, seconds: float) -> Start:
        """With a route, that must answer. Without, the port must be open and not say 503."""
        deadline, status = time.monotonic() + seconds, None
        while self.running.is_alive(0.02 if status is None else 0.2):
            # A client of its own: what a loading server does says nothing of the loaded one.
            client = Client(lambda: self.running.connect(port), port, "", watch_for_close=False)
            status = client.request("GET", route or "/health", b"", 10).status
            client.close()
            is_open = client.counts["connections"] > 0
            ready = (status or 0) // 100 == 2 if route else is_open and status != _LOADING
            if ready or time.monotonic() > deadline:
                self._listening = network.listeners(self.running.pid) or self._listening
                return Start("ready" if ready else "starting", status, self._listening)
        return Start("dead", status, self._listening)

    def alive(self) -> bool:
        return self.running.is_alive()

    def was_disturbed(self) -> bool:
        return self.running.was_disturbed()

    def was_killed(self) -> bool:
        """Whether the system died by SIGKILL, which is how the memory limit ends it."""
        ending = self.ending()
        return ending.out_of_memory or ending.status == KILLED

    def ending(self) -> Ending:
        running = self.running
        if running.process:
            return running.bubblewrap_ending()
        state: Json = {}
        if self.engine and running.container:
            # The engine notes an exit a moment after it has happened.
            deadline = time.monotonic() + (0 if running.is_alive() else _EXIT_NOTED_S)
            while (state := self.engine.state_of(running.container)).get("Running"):
                if time.monotonic() > deadline:
                    break
                time.sleep(0.05)
        status = None if state.get("Running") else state.get("ExitCode")
        for_memory = bool(state.get("OOMKilled")) or running.ran_out_of_memory(status)
        return Ending(status, for_memory, killed_from_outside=False)

    def request(
        self, port: int, method_name: str, route: str, blob: bytes = b""
    ) -> tuple[ReplyHead, bytes]:
        """One untimed request to any service."""
        assert self.client
        self.client.close()  # A server with one thread would still be serving that connection.
        client = Client(lambda: self.running.connect(port), port, self.canary or "")
        exchange = client.request(method_name, route, blob, _SIDE_REQUEST_S)
        client.close()
        return exchange.head(), exchange.body

    def open_proxy(self, port: int, mirrors: list[str], own: list[str]) -> None:
        assert self.running.broker
        self.proxy = Proxy(self.running.broker, port, mirrors, own)

    def await_exit(self, seconds: float) -> bool:
        return not self.running.is_alive(seconds)

    def traffic(self) -> ProxyTraffic | None:
        return self.proxy.traffic() if self.proxy else None

    def log(self) -> bytes:
        return self.running.log()

    def log_since(self, offset: int) -> tuple[int, bytes]:
        return self.running.log_since(offset)

    def observe(self, mounts: dict[str, str]) -> Observation | None:
        """None if the sandbox is gone."""
        broker, pid = self.running.broker, self.running.pid
        if broker is None or not self.running.is_alive():
            return None
        inside = network.describe(broker)
        seen = Observation(
            sandbox_id=self.id,
            processes=processes.describe(pid, mounts),
            network=inside,
            probed_its_network=broker.namespace == processes.namespace(pid, "net"),
            escape=network.try_to_leave(broker) if inside.is_closed else None,
            swap_bytes=machine.swap_bytes(),
        )
        return seen if self.running.is_alive() else None
