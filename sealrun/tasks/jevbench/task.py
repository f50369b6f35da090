"""The task's entry point."""

from sealrun.orchestrator.contracts.task import Task
from sealrun.tasks.jevbench.items import DecisionItem
from sealrun.tasks.jevbench.site import JevBenchBoard


class JevBench(Task):
    item = DecisionItem
    board = JevBenchBoard
