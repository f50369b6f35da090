"""Finds what an entry names, among the folder's tasks and then among lm-eval's own."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import lm_eval.tasks
import yaml
from lm_eval.api.task import ConfigurableTask
from lm_eval.tasks import TaskManager
from lm_eval.tasks._index import TaskIndex
from lm_eval.tasks._yaml_loader import load_yaml

from .messages import FOLDER, Refused

_BUILT_IN = Path(lm_eval.tasks.__file__).parent
_NAMING_LINE = re.compile(r"""^(?:["']?(?:task|group|tag)["']? *:|[ ]*- )(.*)""", re.MULTILINE)
_WORD = re.compile(r"""[^\s,"'\[\]]+""")
_OTHER_FOLDER = re.compile(r"\.\./([\w-]+)/")
_CODE_EVAL = re.compile(rb"""load\w*\(\s*["'][^"']*code_eval""")
_NO_METRIC = (
    "Correct its name, or make it a !function. For one of Hugging Face's evaluate, run the task "
    "once yourself with XDG_CACHE_HOME=FOLDER/.cache, and name its packages in requirements.txt."
)
_RUNS_CODE = "Use an Inspect task, whose sandbox() gives each sample's code a sandbox of its own."


def _place(path: Path | str) -> str:
    return str(path).removeprefix(f"{FOLDER}/")


def _read(path: Path) -> dict[str, Any]:
    try:
        return dict(load_yaml(path, resolve_func=False))
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        place = f"{_place(mark.name)}, line {mark.line + 1}" if mark else _place(path)
        raise Refused(f"{place}: {error.problem}", "Correct the YAML there.") from None
    except OSError as error:
        cause = f"{_place(path)} includes {_place(error.filename)}, which is not in the folder"
        raise Refused(cause, "Copy it there, and name it by a relative path.") from None
    except (ValueError, yaml.YAMLError) as error:
        raise Refused(f"{_place(path)}: {error}", "Correct the YAML there.") from None


@cache
def _folders_by_name() -> dict[str, set[str]]:
    """Of lm-eval's own tasks. To parse them all would take many times as long as this search."""
    found, includers = defaultdict[str, set[str]](set), defaultdict[str, set[str]](set)
    for top in filter(Path.is_dir, _BUILT_IN.iterdir()):
        for folder, _, names in os.walk(top):
            for name in names:
                if not name.endswith((".py", ".pyc", ".md", ".json")):
                    with open(f"{folder}/{name}", "rb") as file:
                        text = file.read().decode(errors="replace")
                    for word in _WORD.findall(" ".join(_NAMING_LINE.findall(text))):
                        found[word].add(top.name)
                    for other in _OTHER_FOLDER.findall(text):
                        includers[other].add(top.name)
    # A file gets the tags of one that it includes.
    return {word: tops.union(*(includers[top] for top in tops)) for word, tops in found.items()}


def _members(config: dict[str, Any]) -> Iterator[str]:
    for member in config["task"] if isinstance(config.get("task"), list) else ():
        if isinstance(member, dict):
            yield str(member.get("group") or member.get("task"))
            yield from _members(member)
        else:
            yield str(member)


def _reached(name: str, index: dict[str, Any]) -> set[str]:
    found, waiting = set[str](), [name]
    while waiting:
        if (name := waiting.pop()) not in found:
            found.add(name)
            if entry := index.get(name):
                waiting += entry.tags if entry.cfg is None else _members(entry.cfg)
    return found


def _with_built_in(name: str, own: dict[str, Any]) -> dict[str, Any]:
    """As much of the index of `lm_eval --include_path FOLDER` as the name leads to."""
    index, folders, parsed = own, set[str](), dict[Path, Any]()
    while more := {
        folder
        for wanted in _reached(name, index) - own.keys()
        for folder in _folders_by_name().get(wanted.partition(" ")[0], ())
        if folder not in folders
    }:
        folders |= more
        for path in (path for folder in more for path in (_BUILT_IN / folder).rglob("*.yaml")):
            with suppress(Exception):
                parsed[path] = load_yaml(path, resolve_func=False)
        built_in: dict[str, Any] = {}
        for path in sorted(parsed, key=str):
            with suppress(ValueError, KeyError, TypeError):
                TaskIndex.process_cfg(parsed[path], path, built_in)
        index = built_in | own
    return index


def _loads_code_eval(metric: object) -> bool:
    """Until it is loaded, a `!function` is the path of its module and its name."""
    module = Path(f"{str(metric).rpartition('.')[0]}.py")
    return module.is_file() and bool(_CODE_EVAL.search(module.read_bytes()))


def _refuse_code(name: str, config: dict[str, Any]) -> None:
    """Before the task is loaded, since its module may try the metric as it is imported."""
    metrics = [config.get("process_results")]
    metrics += [
        one.get("metric") for one in config.get("metric_list") or () if isinstance(one, dict)
    ]
    for what, is_there in (
        ("is marked unsafe_code", config.get("unsafe_code")),
        ("has the metric code_eval", "code_eval" in metrics or any(map(_loads_code_eval, metrics))),
    ):
        if is_there:
            cause = f"the task {name} {what}: lm-eval would run a model's code beside the gold"
            raise Refused(cause, _RUNS_CODE)
    for member in config["task"] if isinstance(config.get("task"), list) else ():
        if isinstance(member, dict):
            _refuse_code(str(member.get("group") or member.get("task")), member)


def _name_in(path: Path, own: dict[str, Any]) -> str:
    """The file takes its name from any other that has the same."""
    if not path.is_file():
        raise Refused(f"the folder has no file {_place(path)}", "Give --entry a path inside it.")
    config = _read(path)
    if not isinstance(name := config.get("group", config.get("task")), str):
        cause = f"{_place(path)} names no task and no group"
        raise Refused(cause, "Give it a line `task: NAME`, or `group: NAME`.")
    own.pop(name, None)
    TaskIndex.process_cfg(config, path, own)
    return name


def check(name: str, task: Any) -> None:
    """Of a loaded task, whose class may set what no file shows."""
    _refuse_code(name, {"unsafe_code": getattr(task, "UNSAFE_CODE", False)})
    is_plain = type(task) is ConfigurableTask and not task.config.process_results
    if is_plain and task.OUTPUT_TYPE == "generate_until":
        # lm-eval only logs this, and fails once every reply is in.
        for metric in (key for key, function in task._metric_fn_list.items() if function is None):
            cause = f"the task {name} has the metric {metric}, which is not lm-eval's own"
            raise Refused(cause, _NO_METRIC)
    if task.config.doc_to_audio:
        cause = f"the task {name} has doc_to_audio, and lm-eval sends no audio to a server"
        raise Refused(cause, "Use a task of text or images.")


def find(entry: str, metadata: dict[str, Any]) -> tuple[Any, str]:
    """A task manager, and the name under which it loads the entry."""
    manager = TaskManager(include_path=FOLDER, include_defaults=False, metadata=metadata)
    own = manager.task_index
    is_file = entry.endswith((".yaml", ".yml"))
    name = _name_in(Path(FOLDER, entry), own) if is_file else entry
    if not is_file or "group" in own[name].cfg:
        # lm-eval skips a file that it cannot read, and a tag would then lack that task.
        for path in sorted(Path(FOLDER).rglob("*.yaml")):
            if re.search(rb"^(task|group) *:", path.read_bytes(), re.MULTILINE):
                _read(path)
    index = _with_built_in(name, own)
    if name not in index:
        cause = f"neither the folder nor lm-eval has a task, group or tag {name!r}"
        raise Refused(cause, "Give --entry such a name, or the path of a YAML file in the folder.")
    for one in sorted(_reached(name, index) & index.keys()):
        _refuse_code(one, config := index[one].cfg or {})
        listed = config["task"] if isinstance(config.get("task"), list) else ()
        if lacking := [m for m in listed if isinstance(m, str) and m not in index]:
            cause = f"{_place(index[one].yaml_path)}: no task, group or tag is named {lacking[0]!r}"
            raise Refused(cause, "Add its YAML file to the folder, or correct the name.")
    own.update(index)
    return manager, name
