"""Which task of a folder is meant. This reads the folder's files, and runs none of them."""

import ast
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from sealrun.manifests.errors import BadInput
from sealrun.manifests.io.parsing import did_you_mean
from sealrun.tasks.harness.folder import TaskFolder
from sealrun.tasks.harness.inside.messages import Harness

_SUFFIXES: dict[Harness, tuple[str, ...]] = {"inspect": (".py",), "lm-eval": (".yaml", ".yml")}
_FORMS: dict[Harness, str] = {"inspect": "tasks.py@NAME", "lm-eval": "NAME.yaml"}
_MOST_NAMED = 12


def _task_functions(source: bytes) -> Iterator[str]:
    with suppress(SyntaxError, ValueError, RecursionError):  # The trial says where.
        for node in ast.parse(source).body:
            if isinstance(node, ast.FunctionDef):
                marks = (re.match(r"(\w+\.)?task\b", ast.unparse(d)) for d in node.decorator_list)
                if any(marks):
                    yield node.name


def _entries(harness: Harness, folder: TaskFolder) -> list[str]:
    found = []
    for name in folder.files:
        if name.endswith(_SUFFIXES[harness]) and not name.startswith("."):
            text = (folder.root / name).read_bytes()
            if harness == "inspect":
                found += [f"{name}@{function}" for function in _task_functions(text)]
            elif re.search(rb"^(task|group) *:", text, re.MULTILINE):
                found.append(name)
    return found


def _choices(harness: Harness, folder: TaskFolder) -> str:
    if found := _entries(harness, folder):
        more = ", and more" if found[_MOST_NAMED:] else ""
        return f"Give --entry one of: {', '.join(found[:_MOST_NAMED])}{more}."
    if other := next((name for name in _SUFFIXES if _entries(name, folder)), None):
        return f"It has a task for {other}: give --task {other}."
    return f"Give --entry {_FORMS[harness]}, or the name of a task that is in a package."


def chosen(harness: Harness, folder: TaskFolder, entry: str | None) -> str:
    """With its file named from the folder, however it was typed."""
    if entry is None:
        if len(found := _entries(harness, folder)) == 1:
            return found[0]
        cause = f"has {len(found) or 'no'} tasks for {harness}, and no entry is given"
        raise BadInput(cause, place=folder.root, hint=_choices(harness, folder))
    file, at, function = entry.partition("@")
    if not file.endswith(sum(_SUFFIXES.values(), ())):
        return entry
    from_here = os.path.relpath(Path(file).resolve(), folder.root.resolve())
    for name in (os.path.normpath(file), from_here):
        is_sealed = not {name, *map(str, Path(name).parents)}.isdisjoint(folder.members)
        if name.endswith(_SUFFIXES[harness]) and is_sealed and (folder.root / name).is_file():
            return name + at + function
    cause = f"has no file {file[:200]} for {harness}.{did_you_mean(file, list(folder.files))}"
    raise BadInput(cause, place=folder.root, hint=_choices(harness, folder))
