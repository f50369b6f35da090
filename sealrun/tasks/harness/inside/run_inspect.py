"""Runs an Inspect task as `inspect eval` would, but for what depends on time or on chance."""

import traceback
import uuid
from base64 import b64encode
from collections.abc import Callable, Iterator
from functools import partialmethod
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any

import inspect_ai
from inspect_ai._eval.loader import load_tasks
from inspect_ai._eval.task.util import task_run_dir
from inspect_ai._util.registry import registry_params
from inspect_ai.log import read_eval_log_sample_summaries
from inspect_ai.util import time_limit, working_limit

from .failures import failure
from .guard import Guard
from .inspect_data import use_cached_data
from .inspect_figures import figures
from .inspect_models import Models, current_sample
from .inspect_sandbox import contain
from .messages import LOGS, Described, Job, Refused, Report
from .network import block_connections, is_scoring
from .seeding import make_repeatable

_TIME_LIMITS = "Time limits do not apply, since a wait at the relay is not the model's."


def _lift_time_limits(models: Models) -> None:
    """Those of the task, and those that its solvers and agents set as they go."""

    def start(self: Any, real: Callable[..., None], limit: float | None, **more: Any) -> None:
        models.has_lifted_time_limit |= limit is not None
        real(self, None, **more)

    for kind in (type(time_limit(None)), type(working_limit(None))):
        kind.__init__ = partialmethod(start, kind.__init__)


def _load(job: Job, models: Models) -> Any:
    tasks = load_tasks([job.entry], job.args)
    if not tasks:
        # Inspect only warns of a package that it cannot import.
        for point in entry_points(group="inspect_ai", name=job.entry.partition("/")[0]):
            point.load()
        hint = "Name a function that has @task, as FILE.py@NAME, or an installed PACKAGE/NAME."
        raise Refused(f"{job.entry} is no Inspect task", hint)
    if len(tasks) > 1:
        names = ", ".join(task.name for task in tasks)
        raise Refused(f"{job.entry} has several tasks: {names}", "Name one, as FILE.py@NAME.")
    (task,) = tasks
    if unused := sorted(job.args.keys() - _arguments(task)):
        raise Refused(f"the task has no argument {', '.join(unused)}", "Check its spelling.")
    if task.model and task.model.api is not models.system.api:
        cause = "the task names its own model, which Inspect would ask in place of the row's"
        raise Refused(cause, "Remove model= from the Task.")
    if task.early_stopping:
        cause = "the task has early_stopping, so its score would be over only some samples"
        raise Refused(cause, "Remove early_stopping= from the Task.")
    if task.sample_source:
        cause = "the task's dataset is a SampleSource, so rows might get different samples"
        raise Refused(cause, "Give the Task a fixed dataset.")
    # A resume replays the recorded replies instead.
    task.checkpoint = None
    contain(task)
    Guard.installed.said.data = lambda: ((s.input, s.target, s.metadata) for s in task.dataset)
    if job.is_trial:
        # Not later, when it might be an address that the model gave a tool.
        is_scoring.set()
        block_connections(allowed="127.0.0.1")
    return task


def _arguments(task: Any) -> set[str]:
    """Inspect only warns of one that the task does not take."""
    given = registry_params(task)
    return {*given, *(name for one in given.values() if isinstance(one, dict) for name in one)}


class _Entry(inspect_ai.TaskSource):
    """Inspect calls this once the model and its roles are set, which a task may ask for."""

    def __init__(self, job: Job, models: Models) -> None:
        self._job, self._models = job, models

    def initial_tasks(self) -> list[Any]:
        self.task = task = _load(self._job, self._models)
        # One that runs few at once may share something between them.
        task.max_samples = min(task.max_samples or self._job.at_once, self._job.at_once)
        return [task]


def _evaluated(entry: _Entry, models: Models) -> Any:
    try:
        log, *others = inspect_ai.eval(
            entry,
            model=models.system,
            model_roles=models.roles,
            # A score over the samples that did not fail would be higher than the model's.
            fail_on_error=True,
            continue_on_fail=False,
            score_on_error=False,
            log_dir=LOGS,
            log_format="eval",
            log_header_only=True,
            log_realtime=False,
            display="none",
            score_display=False,
            ctl_server=False,
        )
    except Refused:
        raise
    except (Exception, SystemExit) as error:
        traceback.print_exc()
        said = "".join(traceback.format_exception_only(error)[-1:])
        failed = failure("the task cannot be loaded", said, traceback.format_exc())
        raise models.refusal or failed from None
    if models.refusal:
        raise models.refusal
    if others:
        raise Refused("the task adds other tasks as it runs", "Seal each as a pool of its own.")
    if log.error:
        raise failure("the task failed", log.error.message, log.error.traceback)
    if log.status != "success":
        raise Refused(f"the task ended with the status {log.status}")
    if models.gave_up:
        raise models.gave_up
    return log


def _texts(sample: Any, folder: Path) -> Iterator[str]:
    """Without system messages: under another one it is still the same item."""
    contents = (
        [sample.input]
        if isinstance(sample.input, str)
        else [m.content for m in sample.input if m.role != "system"]
        or [m.content for m in sample.input]
    )
    for content in contents:
        for part in [content] if isinstance(content, str) else content:
            if isinstance(part, str) or part.type == "text":
                yield part if isinstance(part, str) else part.text
            elif part.type in ("image", "audio", "video", "document"):
                where = getattr(part, part.type)
                is_inline = where.startswith("data:")
                data = where.partition(",")[2] if is_inline else _encoded(folder, where)
                yield f"{part.type}:{uuid.uuid5(uuid.NAMESPACE_OID, data).hex}"


def _encoded(folder: Path, where: str) -> str:
    """As in a data URI, so that it does not matter which way the task gives it."""
    path = Path(where.removeprefix("file://"))
    return b64encode((path if path.exists() else folder / path).read_bytes()).decode()


def _described(task: Any) -> Iterator[Described]:
    for sample in task.dataset:
        target = sample.target if isinstance(sample.target, str) else "\n".join(sample.target)
        texts = list(_texts(sample, Path(task_run_dir(task))))
        yield Described(str(sample.id), texts, sample.choices, target)


def run(job: Job) -> Report:
    make_repeatable(job.salt, current_sample)
    use_cached_data()
    models = Models(job)
    _lift_time_limits(models)
    entry = _Entry(job, models)
    log = _evaluated(entry, models)
    task = entry.task

    ids = [str(sample.id) for sample in task.dataset]
    ended = [one for one in read_eval_log_sample_summaries(log.location) if not one.error]
    if len(ended) != (planned := len(ids) * (task.epochs or 1)):
        raise Refused(f"only {len(ended):,} of the task's {planned:,} samples came to an end")
    found = figures(log, ended) if log.results else []
    if not found:
        hint = "Give it a scorer with a metric, such as accuracy(), over five samples or more."
        raise Refused("the task has no metric", hint)
    if not job.is_trial:
        return Report(inspect_ai.__version__, found, ids)
    told = sorted(models.told) + [_TIME_LIMITS] * models.has_lifted_time_limit
    return Report(inspect_ai.__version__, found, ids, list(_described(task)), told=told)
