"""The task's entry point."""

from sealrun.orchestrator.contracts.task import Task


class Questions(Task):
    pass
