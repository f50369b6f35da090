"""A row's sandbox with a shell in place of the system. It passes no smoke gate, so gets no item."""

import base64
import json
import shutil
import time
from collections.abc import Callable

from pydantic import Base64Bytes, BaseModel, Field, ValidationError

from sealrun.manifests.errors import SystemFailed
from sealrun.manifests.evidence.node import StartedService
from sealrun.orchestrator.contracts.protocol import Call
from sealrun.orchestrator.plan.request import Terminal
from sealrun.runners.agent.serving.sandbox_calls import SandboxCalls
from sealrun.runners.client.agent import AgentClient
from sealrun.runners.sandboxes.base import SandboxSpec
from sealrun.runners.servers import tools

# Not the row's, so that its server can be started by hand.
_PORT = 18412
SERVICE = StartedService(name="shell", command=[], port=_PORT, ready=None)
_START_S = 60
_NEEDS_PYTHON = "A shell needs python3 in the row's image."


class _Step(BaseModel):
    taken: int = Field(ge=0)
    out: Base64Bytes = b""
    err: Base64Bytes = b""
    status: int | None = Field(ge=0, le=255)


def launch(start: Callable[[list[str]], SandboxSpec], agent: AgentClient) -> SandboxSpec:
    try:
        spec = start(["python3", "-I", "-S", "-c", tools.source("shell.py").decode(), str(_PORT)])
    except SystemFailed as error:
        raise SystemFailed(error.cause, hint=_NEEDS_PYTHON) from error
    deadline = time.monotonic() + _START_S
    while (state := agent.call(SandboxCalls.await_ready, _PORT, None, 0.5).state) != "ready":
        if state == "dead" or time.monotonic() > deadline:
            raise SystemFailed("the shell did not start", hint=_NEEDS_PYTHON)
    return spec


def relay(terminal: Terminal, call: Call) -> None:
    unsent: bytes | None = b""
    with terminal.attached():
        while True:
            unsent = unsent or terminal.read()
            columns, lines = shutil.get_terminal_size()
            asked = {
                "words": terminal.words,
                "term": terminal.term,
                "size": [lines, columns],
                "input": None if unsent is None else base64.b64encode(unsent).decode(),
            }
            try:
                reply = call(_PORT, "POST", "/", json.dumps(asked).encode())
                step = _Step.model_validate_json(reply.body)
            except ValidationError as error:
                hint = "It may have run out of memory or processes: see [limits]."
                raise SystemFailed("the shell's sandbox stopped answering", hint=hint) from error
            unsent = unsent and unsent[step.taken :]
            terminal.write(step.out, is_error=False)
            terminal.write(step.err, is_error=True)
            if step.status is not None:
                terminal.status = step.status
                return
