"""The task's entry point."""

from collections.abc import Sequence
from typing import Any

from sealrun.manifests.evidence.scores import TaskPin
from sealrun.manifests.fields import StoredModel
from sealrun.manifests.inputs.fields import Fields
from sealrun.manifests.inputs.item_format import ItemFormat
from sealrun.manifests.inputs.row import Row
from sealrun.manifests.progress import counted
from sealrun.orchestrator.contracts.protocol import AnyProtocol
from sealrun.orchestrator.contracts.task import PoolFiles, Task
from sealrun.protocols.systemone.prompts import Decision
from sealrun.tasks.jevbench.decisions import ChatDecisions
from sealrun.tasks.jevbench.grading import JevBenchGrader
from sealrun.tasks.jevbench.items import DecisionItem
from sealrun.tasks.jevbench.pages import JevBenchPages
from sealrun.tasks.jevbench.reading import SystemOneFormat, require_described
from sealrun.tasks.jevbench.shim.protocol import ShimmedSystemOne
from sealrun.tasks.jevbench.site import JevBenchBoard
from sealrun.tasks.jevbench.tables import DecisionTables


class DecisionPool(StoredModel):
    # Those that are asked, but left out of right and wrong.
    excluded: int | None = None


class DescribedAssets(PoolFiles):
    def check(self, items: Sequence[Any]) -> None:
        require_described(self.pool.folder, self.pool.record, items)


class JevBench(Task):
    item = DecisionItem
    row_table = DecisionTables
    protocol = "systemone"
    pages = JevBenchPages
    grader = JevBenchGrader
    board = JevBenchBoard
    files = DescribedAssets

    @classmethod
    def reader(cls, pin: TaskPin, options: Any, fields: Fields) -> ItemFormat[Any]:
        return SystemOneFormat()

    @classmethod
    def describe(cls, items: Sequence[Any]) -> DecisionPool:
        return DecisionPool(
            excluded=sum(one.excluded for one in counted("describing items", items))
        )

    def prompt(self, item: DecisionItem) -> Decision:
        return item.prompt

    @classmethod
    def protocol_for(cls, row: Row) -> type[AnyProtocol] | None:
        tables = DecisionTables.of(row)
        return ChatDecisions if tables.decisions else ShimmedSystemOne if tables.shim else None
