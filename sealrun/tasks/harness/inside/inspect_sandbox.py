"""Gives each of Inspect's samples a sandbox of ours, and refuses what that cannot stand in for."""

import errno
import gc
import os
import re
from types import FunctionType
from typing import Any, NoReturn

from inspect_ai._eval.task.util import task_run_dir
from inspect_ai._util.registry import is_registry_object, registry_unqualified_name
from inspect_ai.util import (
    ExecResult,
    OutputLimitExceededError,
    SandboxEnvironment,
    SandboxEnvironmentLimits,
    SandboxEnvironmentSpec,
    sandboxenv,
)
from inspect_ai.util._sandbox import environment as contract

from .guard import Guard
from .inspect_models import current_sample
from .messages import FOLDER, PACKAGES, Refused
from .sample_init import WORK
from .sample_sandbox import Controller, Result, SampleSandbox

_NAME = "sealrun"
# For a call that names no timeout. An endless one would keep the node waiting.
_LONGEST_SECONDS = 600
# Docker's provider takes the first of these that lies beside the task.
_FOUND_BY_DOCKER = (
    *(f"{name}.{end}" for name in ("compose", "docker-compose") for end in ("yaml", "yml")),
    *("Dockerfile", ".compose.yaml"),
)
_FIX = (
    'Use `sandbox="local"` with no configuration: each sample then gets Python, bash and the '
    "programs in /usr/bin, without a network. Give it what else it needs in the sample's `files`."
)
_LACKING = {"web_search": "the network", "web_browser": "the network", "computer": "a desktop"}


def _end(cause: str, hint: str) -> NoReturn:
    """A scorer might take an exception for a wrong answer."""
    Guard.installed.end(Refused(cause, hint))


def _require_root(user: str | None) -> None:
    if user not in (None, "root", "0"):
        cause = f"a sample's sandbox has only the user root, and the task asks for {user!r}"
        if Guard.installed.is_trial:
            _end(cause, "Leave out `user`.")
        raise getattr(contract, "SandboxUserUnsupportedError", RuntimeError)(cause)


def _bytes(given: str | bytes | None) -> bytes:
    return given.encode(errors="replace") if isinstance(given, str) else given or b""


@sandboxenv(name=_NAME)
class SealedSandbox(SandboxEnvironment):
    controller = Controller()

    def __init__(self, *, has_libraries: bool) -> None:
        super().__init__()
        self._sandbox = SampleSandbox(self.controller, has_libraries=has_libraries)
        self._has_libraries = has_libraries
        # Inspect would start every sandbox early, to find this out.
        if hasattr(contract, "RootAccess"):
            self._root_access = contract.RootAccess("unusable", "root has no capabilities here")

    @classmethod
    async def sample_init(cls, task_name: str, config: str, metadata: Any) -> dict[str, Any]:
        # Docker's default image has no packages either.
        return {"default": cls(has_libraries=config == "as local")}

    @classmethod
    async def sample_cleanup(
        cls, task_name: str, config: str, environments: dict[str, Any], interrupted: bool
    ) -> None:
        for environment in environments.values():
            environment.as_type(cls).close()

    def close(self) -> None:
        self._sandbox.close()

    async def _call(self, request: dict[str, Any], stdin: bytes, *, waits: bool = True) -> Result:
        if sample := current_sample():
            sample.has_output = True
        try:
            result = await self._sandbox.call(request, stdin, waits=waits)
        except Refused as refused:
            _end(refused.cause, refused.hint)
        if result.code is None:
            late: Any = TimeoutError(f"Command timed out after {request['timeout']} seconds")
            late.truncated_output = (result.stdout + result.stderr).decode(errors="replace") or None
            raise late
        return result

    async def exec(
        self,
        cmd: list[str],
        input: str | bytes | None = None,  # noqa: A002
        cwd: str | None = None,
        env: dict[str, str] | None = None,
        user: str | None = None,
        timeout: int | None = None,
        timeout_retry: bool = True,
        concurrency: bool = True,
    ) -> Any:
        _require_root(user)
        request = {
            "command": list(map(os.fspath, cmd)),
            "cwd": os.path.join(WORK, cwd or ""),
            "env": env or {},
            "timeout": timeout or _LONGEST_SECONDS,
            "most": SandboxEnvironmentLimits.MAX_EXEC_OUTPUT_SIZE,
        }
        result = await self._call(request, _bytes(input), waits=concurrency)
        if result.error == errno.EACCES:
            raise PermissionError(result.error, os.strerror(result.error), cmd[0])
        if result.error:
            code = 127 if result.error == errno.ENOENT else 126
            if code == 127 and cwd is None and "PATH" not in (env or {}):
                await _require_program(str(cmd[0]))
            return ExecResult(False, code, "", f"{cmd[0]}: {os.strerror(result.error)}\n")
        stdout, stderr = (data.decode(errors="replace") for data in (result.stdout, result.stderr))
        if self._has_libraries and Guard.installed.is_trial:
            _require_modules(stderr)
        if result.code == 127 and Guard.installed.is_trial:
            for name in re.findall(r"([\w.+-]+): (?:command )?not found", stderr):
                await _require_program(name)
        return ExecResult(result.code == 0, result.code, stdout, stderr)

    async def _copy(self, file: str, user: str | None, most: int, data: bytes | None) -> bytes:
        _require_root(user)
        request = {"path": os.fspath(file), "writes": data is not None, "most": most}
        result = await self._call(request | {"timeout": _LONGEST_SECONDS}, data or b"")
        if error := result.error or (errno.EINTR if result.code else 0):
            known = error in (errno.ENOENT, errno.EISDIR)
            # Inspect shows these three to the model. Any other would end the run.
            raise (OSError if known else PermissionError)(error, os.strerror(error), file)
        return result.stdout

    async def write_file(
        self, file: str, contents: str | bytes, *, user: str | None = None
    ) -> None:
        await self._copy(file, user, len(data := _bytes(contents)), data)

    async def read_file(self, file: str, text: bool = True, *, user: str | None = None) -> Any:
        most = SandboxEnvironmentLimits.MAX_READ_FILE_SIZE
        if len(data := await self._copy(file, user, most + 1, None)) > most:
            raise OutputLimitExceededError(SandboxEnvironmentLimits.MAX_READ_FILE_SIZE_STR, None)
        return data.decode() if text else data

    def default_polling_interval(self) -> float:
        return 0.2


async def _require_program(name: str) -> None:
    """Without a program that the task itself names, every answer would be wrong."""
    if "/" in name or Guard.installed.said.has(name):
        return
    # In the sample's own, the model may have removed it.
    fresh = SealedSandbox(has_libraries=False)
    found = await fresh.exec(["/bin/sh", "-c", 'command -v "$0" || exit 1', name])
    fresh.close()
    if not found.success:
        cause = f"the task runs {name!r} in a sample's sandbox, which has no such program"
        _end(cause, "Install it in /usr/bin of this machine, with the system's package manager.")


def _require_modules(stderr: str) -> None:
    for name in re.findall(r"No module named '?(\w+)", stderr):
        if any(os.path.exists(f"{PACKAGES}/{name}{end}") for end in ("", ".py")):
            _end(
                f"the task imports {name} in a sample's sandbox, which is not given that package",
                "A package may hold gold, so only a few common libraries are there. If this one "
                "holds none, copy it into the task's folder, and name it in the sample's `files`.",
            )


def _ours(spec: Any, whose: str, folder: str) -> Any:
    if spec is None or spec.type == _NAME:
        return spec
    if spec.type not in ("local", "docker"):
        cause = f"{whose} asks for the sandbox {spec.type!r}, which sealrun cannot contain"
        raise Refused(cause, _FIX)
    if spec.type == "docker":
        beside = (os.path.join(folder, name) for name in _FOUND_BY_DOCKER)
        if config := spec.config or next(filter(os.path.isfile, beside), None):
            name = config if isinstance(config, str) else "a Compose configuration"
            name = name.removeprefix(f"{FOLDER}/").removeprefix(f"{PACKAGES}/")
            cause = (
                f"{whose} has Docker build its sandbox from {name}, which sealrun cannot contain"
            )
            raise Refused(cause, _FIX)
    return SandboxEnvironmentSpec(_NAME, f"as {spec.type}")


def _require_tools() -> None:
    """A solver keeps its tools to itself, so this looks at all that have been made."""
    for one in gc.get_objects():
        if type(one) is FunctionType and "<locals>" in one.__qualname__:
            is_inspects = str(one.__module__).startswith("inspect_ai.tool.")
            if is_inspects and one.__name__ == "execute" and is_registry_object(one, "tool"):
                name = registry_unqualified_name(one)
                for tool, need in _LACKING.items():
                    if name.startswith(tool):
                        cause = f"the tool {tool}() needs {need}, which a sealed task never has"
                        raise Refused(cause, "Leave it out, or give a tool that reads local data.")


def contain(task: Any) -> None:
    """Changes the loaded task, and its samples, in place."""
    folder = task_run_dir(task)
    task.sandbox = _ours(task.sandbox, "the task", folder)
    for number, sample in enumerate(task.dataset, 1):
        own = _ours(sample.sandbox, f"sample {number}", folder)
        # The task's kind of sandbox overrides a sample's.
        sample.sandbox = None if task.sandbox else own
    if Guard.installed.is_trial:
        _require_tools()
