"""Finds tasks by their entry points, sealrun's own too. No other part of the core imports one."""

import ast
import importlib.util
import json
import re
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from inspect import isabstract
from pathlib import Path
from typing import Any, get_args

from pydantic import BaseModel

from sealrun.manifests.errors import BadInput, SealrunError
from sealrun.manifests.evidence.scores import Group, Metric, TaskPin
from sealrun.manifests.inputs.items import POOL_KEY, Item
from sealrun.manifests.inputs.row import Row
from sealrun.manifests.io.digests import sha256_file, sha256_json
from sealrun.manifests.io.parsing import did_you_mean
from sealrun.orchestrator.contracts.grader import Grader
from sealrun.orchestrator.contracts.task import Task

GROUP = "sealrun.tasks"
_NAME = re.compile(r"[a-z][a-z0-9_-]{0,39}")
_PARTS = {"item": Item, "grader": Grader, "options": BaseModel}
# What Python, editors and version control leave among the code.
_NO_CODE = re.compile(r"(^|/)(\.|__pycache__/)|(~|\.(pyc|sw[op]|bak|orig))$")


@dataclass(frozen=True)
class _Loaded:
    task: type[Task]
    pin: TaskPin
    # The folders and files of a plug-in's code.
    code: list[Path]


def load_task(name: str) -> type[Task]:
    return _load(name).task


def installed_pin(name: str) -> TaskPin:
    """Of the code that this process has loaded."""
    return _load(name).pin


def installed_tasks() -> list[str]:
    return sorted({entry.name for entry in entry_points(group=GROUP)})


@cache
def own_tasks() -> list[str]:
    return sorted({entry.name for entry in entry_points(group=GROUP) if _is_ours(entry)})


def task_of(pin: TaskPin) -> type[Task]:
    """The task that a pool or a score names. Its code may have changed, but not its version."""
    try:
        found = _load(pin.name)
    except _NotInstalled:
        needed = f"the package {pin.package[:80]}" if pin.package else "a later sealrun"
        raise BadInput(
            f"the pool's task {pin.name[:80]!r} is not installed",
            hint=f"Install {needed}. The tasks here are: {', '.join(installed_tasks())}.",
        ) from None
    if found.pin.version != pin.version:
        raise BadInput(
            f"the pool is of version {pin.version} of the task {pin.name!r}, but "
            f"{found.pin.package or 'this sealrun'} has version {found.pin.version}",
            hint=_reinstall(pin),
        )
    return found.task


def require_pinned_code(pin: TaskPin) -> None:
    """Before a system is asked anything: every row must get the same requests."""
    task_of(pin)
    if (here := installed_pin(pin.name)).sha256 != pin.sha256:
        raise BadInput(
            f"the code of the task {pin.name!r} is not what the pool pins: it was sealed with "
            f"{_release(pin)}, and {_release(here)} is installed",
            hint=_reinstall(pin),
        )


@contextmanager
def running(*names: str) -> Iterator[None]:
    """Explains an exception in a plug-in's code. Its own message could quote an item."""
    try:
        yield
    except SealrunError:
        raise
    except (Exception, SystemExit) as error:
        for loaded in map(_load, names):
            if place := _place_in(loaded.code, error):
                raise _fault(loaded.pin, error, place) from None
        raise


def json_from(name: str, member: str, given: object) -> dict[str, Any]:
    """What a task's method gave for a public file, as it will be read back from there."""
    with suppress(TypeError, ValueError, RecursionError):
        if isinstance(found := json.loads(json.dumps(given, allow_nan=False)), dict):
            return found
    hint = "It must give a dict of text, finite numbers, None, and lists and dicts of those."
    raise BadInput(f"`{member}` of the task {name!r} gave something that is not JSON", hint=hint)


def _fault(pin: TaskPin, error: BaseException, place: str) -> BadInput:
    cause = f"the task {pin.name!r} raised {type(error).__name__}"
    hint = (
        f"That is a fault in {pin.package}. Correct it, or tell its author. "
        "If it is in an item's validator or in `prompt`, `seal --dry-run` shows its message."
    )
    if isinstance(error, AttributeError) and isinstance(error.obj, Item):
        kind = type(error.obj)
        if error.name in kind.model_fields.keys() - kind.shown_fields():
            cause += f": `prompt` is not given the item's `{error.name}`, which no system may see"
    return TaskFailed(cause, place=place, hint=hint)


class TaskFailed(BadInput):
    """Its `__context__` is the task's own exception, which may quote an item."""


class _NotInstalled(BadInput):
    pass


def _release(pin: TaskPin) -> str:
    return f"{pin.package} (sha256 {pin.sha256[:12]})" if pin.sha256 else "sealrun's own"


def _reinstall(pin: TaskPin) -> str:
    release = f"{pin.package[:80]} as it was" if pin.package else "the sealrun that sealed it"
    return f"Install {release}, or seal the items again under a new name."


def _is_ours(entry: EntryPoint) -> bool:
    return entry.module.startswith(f"{GROUP}.")


def _package(entry: EntryPoint) -> str:
    return f"{entry.dist.name} {entry.dist.version}" if entry.dist else entry.module


def _entry_point(name: str) -> EntryPoint:
    entries = list(entry_points(group=GROUP, name=name))
    # No package can take the place of a task of ours, or break it.
    entries = [entry for entry in entries if _is_ours(entry)][:1] or entries
    if not entries:
        known = installed_tasks()
        cause = f"there is no task {name[:80]!r}.{did_you_mean(name, known)}"
        raise _NotInstalled(cause, hint=f"Install its package, or choose from: {', '.join(known)}.")
    if len(entries) > 1:
        packages = " and ".join(sorted(map(_package, entries)))
        raise BadInput(f"{packages} each have a task {name!r}", hint="Uninstall all but one.")
    return entries[0]


@cache
def _load(name: str) -> _Loaded:
    if _is_ours(entry := _entry_point(name)):
        task = entry.load()
        return _Loaded(task, TaskPin(name=name, version=task.version), [])
    package, code = _package(entry), list[Path]()
    try:
        code = _code_of(entry)
        digest = sha256_json({key: sha256_file(path) for key, path in _files(code)})
        task = entry.load()
        problem = _problem(name, entry, task)
    except (Exception, SystemExit) as error:
        # No item has been read yet, so the message can be shown.
        place, said = _place_in(code, error), error.cause if isinstance(error, BadInput) else error
        problem = f"{type(error).__name__}: {str(said)[:400]}" + (f" ({place})" if place else "")
    if problem:
        hint = f"Correct or reinstall {package}. docs/tasks.md describes a task."
        raise BadInput(f"the task {name[:80]!r} cannot be loaded: {problem}", hint=hint)
    pin = TaskPin(name=name, version=task.version, package=package, sha256=digest)
    return _Loaded(task, pin, code)


def _problem(name: str, entry: EntryPoint, task: object) -> str | None:
    if not _NAME.fullmatch(name):
        return "its name must be up to 40 small letters, digits, '-' or '_', first a letter"
    if not (isinstance(task, type) and issubclass(task, Task)):
        return f"{entry.value} is no subclass of sealrun.tasks.Task"
    if isabstract(task):
        return f"it does not define `{min(task.__abstractmethods__)}`"
    if type(task.version) is not int:
        return "its `version` must be a whole number"
    if table := task.row_table:
        if not (isinstance(table, type) and issubclass(table, BaseModel)):
            return "its `row_table` must be a subclass of BaseModel"
        if required := [key for key, field in table.model_fields.items() if field.is_required()]:
            return f"`{required[0]}` of its `row_table` needs a default, for rows without the table"
    if task.protocol not in (known := get_args(Row.model_fields["protocol"].annotation)):
        return f"its `protocol` must be one of: {', '.join(known)}"
    for member, base in _PARTS.items():
        if not (isinstance(part := getattr(task, member, None), type) and issubclass(part, base)):
            return f"its `{member}` must be a subclass of {base.__name__}"
    # Its order changes with each process, and so would the pool's hash and who has seen an item.
    schemas = repr([model.__pydantic_core_schema__ for model in (task.item, task.options)])
    if re.search("'type': '(frozen)?set'", schemas):
        return "its item or its options have a set, which has no order. Use a list"
    return _problem_of_item(task.item) or _problem_of_grader(task.grader)


def _problem_of_item(item: type[Item]) -> str | None:
    fields = item.model_fields
    for key in ("id", "tier", "split"):
        if key not in fields or fields[key].annotation != Item.model_fields[key].annotation:
            return f"its item changes the type of `{key}`, which is sealrun's"
    if hiding := [key for key in fields if hasattr(Item, key) or key == POOL_KEY]:
        return (
            f"its item's field `{hiding[0]}` hides a member of Item. Give it another name, and "
            f'keep the column with pydantic.Field(alias="{hiding[0]}")'
        )
    # A typo would send the gold.
    if unknown := [key for key in (*item.gold_keys, *item.public_keys) if key not in fields]:
        return f"`gold_keys` and `public_keys` are tuples of its item's fields, not {unknown[0]!r}"
    return None if item.shown_fields() else "its item has no field that a system could be shown"


def _problem_of_grader(grader: type[Grader]) -> str | None:
    metrics = getattr(grader, "metrics", None)
    if isabstract(grader):
        return "its grader does not define `grade`"
    if not (isinstance(metrics, list | tuple) and {type(one) for one in metrics} == {Metric}):
        return "its grader's `metrics` must be a list of Metric"
    if not metrics[0].ranks:
        return "its first metric is the headline, and so needs ranks=True"
    # They are keys of a group.
    keys = [*Group.model_fields, *(m.name + end for m in metrics for end in ("", "_interval"))]
    taken = [key for key in keys if keys.count(key) > 1]
    return f"the name {taken[0]!r} is taken, so a metric needs another" if taken else None


def _place_in(code: list[Path], error: BaseException) -> str | None:
    """The last line of this code that the exception came through."""
    for frame, line in reversed(list(traceback.walk_tb(error.__traceback__))):
        if any(Path(frame.f_code.co_filename).is_relative_to(path) for path in code):
            return f"{frame.f_code.co_filename}, line {line}"
    return None


def _code_of(entry: EntryPoint) -> list[Path]:
    """The entry point's package or single module, and those of its own that it imports.

    An editable install lists no files, so going by imports gives it the hash that its wheel has.
    """
    if (first := _top(entry.module)) is None:
        raise ModuleNotFoundError(f"No module named {entry.module!r}")
    listed = {Path(str(f.locate())) for f in (entry.dist and entry.dist.files) or ()}
    listed |= {folder for file in listed for folder in file.parents}
    found = [first]
    for top in found:
        for other in filter(None, map(_top, sorted(_imported_by(top)))):
            is_own = other in listed if first in listed else other.parent == first.parent
            if is_own and other not in found and other.name != "sealrun":
                found.append(other)
    return found


def _top(module: str) -> Path | None:
    """Where its outermost package is. A namespace may be shared with other distributions."""
    parts = module.split(".")
    with suppress(ImportError, ValueError):
        for end in range(1, len(parts) + 1):
            if (spec := importlib.util.find_spec(".".join(parts[:end]))) is None:
                break
            if spec.origin and spec.has_location:
                is_package = spec.submodule_search_locations is not None
                return Path(spec.origin).parent if is_package else Path(spec.origin)
    return None


def _files(code: list[Path]) -> Iterator[tuple[str, Path]]:
    for top in code:
        for path in top.rglob("*") if top.is_dir() else [top]:
            if not _NO_CODE.search(key := str(path.relative_to(top.parent))) and path.is_file():
                yield key, path


def _imported_by(top: Path) -> set[str]:
    found = set[str]()
    for path in (path for key, path in _files([top]) if key.endswith(".py")):
        with suppress(SyntaxError, ValueError):  # Importing it says so.
            for node in ast.walk(ast.parse(path.read_bytes())):
                if isinstance(node, ast.Import):
                    found.update(alias.name for alias in node.names)
                elif isinstance(node, ast.ImportFrom):
                    relative = "." * node.level + (node.module or "")
                    base = _absolute(relative, top) if node.level else relative
                    found.update(f"{base}.{alias.name}" for alias in node.names if base)
    return {name for name in found if name.partition(".")[0] not in sys.stdlib_module_names}


def _absolute(relative: str, top: Path) -> str | None:
    """Only a module in a folder without __init__.py can reach another top by a relative name."""
    return None if top.is_dir() else f"{top.parent.name}.{relative.lstrip('.')}".rstrip(".")
