"""The task's entry point."""

from sealrun.orchestrator.contracts.task import Task
from sealrun.tasks.jevbench.site import JevBenchBoard


class JevBench(Task):
    board = JevBenchBoard
