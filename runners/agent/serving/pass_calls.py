"""The calls that send a list of requests to the system, and fetch the replies."""

from __future__ import annotations

from sealrun.runners.agent.common import AgentError
from sealrun.runners.agent.probes.conditions import ConditionsWatch
from sealrun.runners.agent.serving.sandbox_calls import SandboxCalls
from sealrun.runners.agent.timing.concurrent import ConcurrentPass
from sealrun.runners.agent.timing.passes import Pass, SerialPass, System
from sealrun.runners.agent.wire import frames
from sealrun.runners.agent.wire.passes import Batch, PassAccount, Replies, StopSettings


class PassCalls:
    def __init__(self, sandboxes: SandboxCalls) -> None:
        self._sandboxes = sandboxes
        self.by_name: dict[str, Pass] = {}

    def open_pass(
        self,
        name: str,
        sandbox_id: str,
        route: str,
        timeout_s: float,
        rule: StopSettings | None,
        at_once: int = 1,
    ) -> None:
        client, sandbox = self._sandboxes.client, self._sandboxes.running
        if client is None or sandbox_id != self._sandboxes.id or name in self.by_name:
            raise AgentError("that sandbox is not the one that runs here, or the pass is not new")
        # A dying process closes its sockets a moment before it is seen to be dead.
        system = System(client, lambda: sandbox.is_alive(0.2), route, timeout_s)
        self.by_name[name] = (
            SerialPass(system, rule) if at_once == 1 else ConcurrentPass(system, rule, at_once)
        ).start()

    def _pass(self, name: str) -> Pass:
        if name not in self.by_name:
            raise AgentError("the agent no longer holds the run")
        return self.by_name[name]

    def watch_pass(self, name: str, gpus: list[str]) -> None:
        self._pass(name).watch = ConditionsWatch(self._sandboxes.running, gpus)

    def advance(
        self, name: str, after: int, batch: Batch | None, blob: bytes = b""
    ) -> tuple[Replies, bytes]:
        """More requests and the next replies, in one round trip."""
        if batch:
            bodies = frames.split(blob, batch["sizes"])
            self._pass(name).enqueue(batch["first"], batch["shapes"], bodies)
        return self._pass(name).collect(after)

    def close_pass(self, name: str) -> PassAccount | None:
        return self.by_name[name].close() if name in self.by_name else None
