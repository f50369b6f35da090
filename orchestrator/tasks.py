"""Finds tasks by their entry points, sealrun's own too. No other part of the core imports one."""

from functools import cache
from importlib.metadata import entry_points

from sealrun.orchestrator.contracts.task import Task

GROUP = "sealrun.tasks"


@cache
def load_task(name: str) -> type[Task]:
    task: type[Task] = entry_points(group=GROUP)[name].load()
    return task
