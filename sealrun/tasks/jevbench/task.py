"""The task's entry point."""

from collections.abc import Sequence
from typing import Any

from sealrun.manifests.evidence.scores import TaskPin
from sealrun.manifests.inputs.fields import Fields
from sealrun.manifests.inputs.item_format import ItemFormat
from sealrun.manifests.inputs.pools import Pool
from sealrun.manifests.progress import counted
from sealrun.manifests.workspace import Workspace
from sealrun.orchestrator.contracts.task import Task
from sealrun.tasks.jevbench.grading import JevBenchGrader
from sealrun.tasks.jevbench.items import DecisionItem
from sealrun.tasks.jevbench.needs import Needs, require_described
from sealrun.tasks.jevbench.pages import JevBenchPages
from sealrun.tasks.jevbench.reading import SystemOneFormat
from sealrun.tasks.jevbench.site import JevBenchBoard


class JevBench(Task):
    item = DecisionItem
    pages = JevBenchPages
    grader = JevBenchGrader
    board = JevBenchBoard

    @classmethod
    def reader(cls, pin: TaskPin, options: Any, fields: Fields) -> ItemFormat[Any]:
        return SystemOneFormat()

    @classmethod
    def describe(cls, items: Sequence[Any], sizes: Sequence[int]) -> Needs:
        return Needs.of(counted("describing items", items), sizes)

    @classmethod
    def check_pool(cls, workspace: Workspace, pool: Pool, items: Sequence[Any]) -> None:
        require_described(pool.folder, pool.record, items)
