"""Keeps a model's text from being run in the harness's own process, beside the gold.

An audit hook sees what is compiled, and each new process. It is a guard against a task that is
careless with a reply, not against one that means to get round it.
"""

import _posixsubprocess
import ast
import errno
import os
import re
import sys
import sysconfig
import time
from collections.abc import Callable
from contextlib import suppress
from types import FrameType
from typing import Any, NoReturn

from .messages import FOLDER, MARKER, PACKAGES, Refused
from .model_text import ModelText

_FIX = (
    'In Inspect, give the task `sandbox="local"`, and run it with `await sandbox().exec([...])`. '
    "To read a value, use `ast.literal_eval`. lm-eval has no sandbox: write the task for Inspect."
)
_STANDARD = (sysconfig.get_path("stdlib") + "/", "<frozen ")
_OURS = os.path.dirname(__file__) + "/"
_READ_ONLY = (*_STANDARD, PACKAGES + "/", _OURS)
_TASKS = (f"{PACKAGES}/lm_eval/tasks/", f"{PACKAGES}/inspect_evals/")
# Of the standard library, these run the text that they are given. The rest write their own.
_RUNNERS = {"bdb", "cProfile", "code", "codeop", "doctest", "pdb", "profile", "runpy", "timeit"}
_WRITERS = {"attr", "decorator", "jinja2", "mpmath", "networkx", "nltk", "numpy", "pydantic"}
_WRITERS |= {"scipy", "typing_extensions", "typing_inspection", "wrapt"}
_NEW_PROCESS = {"subprocess.Popen", "_posixsubprocess.fork_exec"} | {
    f"os.{name}" for name in ("system", "exec", "posix_spawn", "spawn", "fork", "forkpty")
}
# With these, libraries ask about the machine. The sandbox has none of them.
_PROBES = {"file", "gcc", "git", "ld", "ldconfig", "lscpu", "nvidia-smi", "objdump", "uname"}
_PROBERS = {"ctypes", "platform", "uuid"}
# It asks through a shell, for lm-eval's results.
_TORCHS_PROBER = f"{PACKAGES}/torch/utils/collect_env.py"
_BOOTSTRAP = f"{PACKAGES}/lm_eval/api/metrics.py"
# SymPy's parsers end in `eval`. No formula has one of these names.
_NO_FORMULA = re.compile(
    r"_.*|(gi|cr|ag|tb|f|co)_.*|(get|set|del)attr|eval|exec|compile|open|input|breakpoint|globals"
    r"|locals|vars|lambdify|preview|(doc)?test|format(_map)?|os|sys|.*plot.*|save"
)


def _package(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__", "")).partition(".")[0]


def _is_tasks(frame: FrameType) -> bool:
    file = frame.f_code.co_filename
    return file.startswith(_TASKS) or not file.startswith((*_READ_ONLY, "<"))


def _stack(frame: FrameType | None) -> list[FrameType]:
    frames = []
    while frame:
        frames.append(frame)
        frame = frame.f_back
    return [frame for frame in frames if not frame.f_code.co_filename.startswith(_OURS)]


def _nodes(source: str) -> list[ast.AST] | None:
    try:
        return list(ast.walk(ast.parse(source.strip())))
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None


def _is_inert(source: str) -> bool:
    """Numbers and strings alone can reach nothing."""
    nodes, active = _nodes(source), (ast.Name, ast.Attribute, ast.Import, ast.ImportFrom)
    return nodes is not None and not any(isinstance(node, active) for node in nodes)


def _require_formula(source: str) -> None:
    for node in _nodes(source) or ():
        if isinstance(node, ast.Name | ast.Attribute):
            name = node.id if isinstance(node, ast.Name) else node.attr
            if _NO_FORMULA.fullmatch(name):
                raise SyntaxError(f"sealrun: {name} has no place in a formula")


class Guard:
    """`end` ends the run at once, so that the task has no exception to swallow."""

    installed: "Guard"

    def __init__(self, said: ModelText, end: Callable[[Refused], NoReturn], is_trial: bool) -> None:
        self.said, self.end, self.is_trial = said, end, is_trial
        self._since = time.time() - 0.05

    def install(self) -> None:
        fork_exec = _posixsubprocess.fork_exec

        # Before Python 3.14 it tells no hook, and multiprocessing calls it directly.
        def audited(*args: Any) -> int:
            sys.audit("_posixsubprocess.fork_exec", None, args[0])
            return fork_exec(*args)

        watched = {"compile", *_NEW_PROCESS}

        def hook(event: str, args: tuple[Any, ...]) -> None:
            if event in watched:
                caller = sys._getframe().f_back
                if event != "compile":
                    self._process(event, args, _stack(caller))
                elif caller and self.said.exists():
                    self._compile(args[0], str(args[1]), caller)

        _posixsubprocess.fork_exec = audited
        Guard.installed = self
        sys.addaudithook(hook)

    def _refuse(self, what: str, stack: list[FrameType]) -> NoReturn:
        others = (frame for frame in stack if not frame.f_code.co_filename.startswith(_STANDARD))
        frame = next(filter(_is_tasks, stack), None) or next(others, stack[0])
        file = frame.f_code.co_filename.removeprefix(f"{FOLDER}/").removeprefix(f"{PACKAGES}/")
        cause = f"{file}, line {frame.f_lineno}, {what} in the harness's sandbox, beside the gold"
        self.end(Refused(cause, _FIX))

    def _is_new(self, file: str) -> bool:
        with suppress(OSError):
            return not file.startswith(_READ_ONLY) and os.stat(file).st_ctime > self._since
        return not file.startswith(_READ_ONLY)

    def _compile(self, source: object, file: str, caller: FrameType) -> None:
        package, own = _package(caller), caller.f_code.co_filename
        if "importlib._bootstrap" in own:
            if not self._is_new(file):
                return
        elif not _is_tasks(caller) and (
            package in _WRITERS or (own.startswith(_STANDARD) and package not in _RUNNERS)
        ):
            return
        if isinstance(source, ast.AST):
            text = ast.unparse(source)
        else:
            text = source.decode(errors="replace") if isinstance(source, bytes) else str(source)
        stack = _stack(caller)
        if package == "sympy":
            if "/parsing/" in own:
                _require_formula(text)
        elif (self.is_trial and MARKER in text) or (
            not self._is_loading(stack) and self.said.is_in(text, own) and not _is_inert(text)
        ):
            self._refuse("runs the model's text", stack)

    @staticmethod
    def _is_loading(stack: list[FrameType]) -> bool:
        """A package that writes code as it is imported has not been given a reply."""
        for frame in stack:
            if _is_tasks(frame):
                break
            if frame.f_code.co_name == "<module>" and frame.f_code.co_filename.startswith(PACKAGES):
                return True
        return False

    def _process(self, event: str, args: tuple[Any, ...], stack: list[FrameType]) -> None:
        if any(frame.f_code.co_filename == _BOOTSTRAP for frame in stack) and not any(
            map(_is_tasks, stack)
        ):
            return
        starter = next(
            (
                frame
                for frame in stack
                if _package(frame) in _PROBERS
                or not (
                    frame.f_code.co_filename.startswith(_STANDARD)
                    # These only pass the call on.
                    or _package(frame) == "anyio"
                    or frame.f_code.co_filename.endswith("inspect_ai/util/_subprocess.py")
                )
            ),
            None,
        )
        if starter and not _is_tasks(starter):
            if event == "subprocess.Popen" and (
                os.path.basename(str(args[0])) in _PROBES
                or starter.f_code.co_filename == _TORCHS_PROBER
            ):
                raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), args[0])
            # As when a data set is prepared. A copy of this process keeps the hook.
            if not self.said.exists():
                return
        self._refuse("starts a process", stack)
