"""The task's entry point."""

from collections.abc import Sequence
from typing import Any

from sealrun.manifests.evidence.ledger import Ledger
from sealrun.manifests.evidence.scores import TaskPin
from sealrun.manifests.inputs.fields import Fields
from sealrun.manifests.inputs.item_format import ItemFormat
from sealrun.manifests.inputs.pools import Pool
from sealrun.manifests.workspace import Workspace
from sealrun.orchestrator.contracts.task import Task
from sealrun.protocols.openai.prompts import Conversation
from sealrun.tasks.questions import pool_scorer
from sealrun.tasks.questions.grading import QuestionsGrader
from sealrun.tasks.questions.items import ChatItem
from sealrun.tasks.questions.pages import QuestionsBoard, QuestionsPages
from sealrun.tasks.questions.reading import ChatFormat, Options
from sealrun.tasks.questions.scorers.own import store
from sealrun.tasks.questions.settings import QuestionPool


class Questions(Task):
    item = ChatItem
    options = Options
    pages = QuestionsPages
    grader = QuestionsGrader
    board = QuestionsBoard

    @classmethod
    def reader(cls, pin: TaskPin, options: Any, fields: Fields) -> ItemFormat[Any]:
        return ChatFormat(options, fields)

    @classmethod
    def describe(cls, items: Sequence[Any]) -> QuestionPool:
        return QuestionPool(chat=items[0].sealrun.public)

    @classmethod
    def check_pool(cls, workspace: Workspace, pool: Pool, items: Sequence[Any]) -> None:
        pool_scorer.require_working_scorer(workspace, pool, items)

    @classmethod
    def revealed_files(cls, workspace: Workspace, ledger: Ledger, pool: Pool) -> dict[str, bytes]:
        return pool_scorer.published_scorers(workspace, ledger, pool)

    @classmethod
    def upgrade_pool(cls, workspace: Workspace, pool: Pool) -> None:
        if digest := pool.record.described(QuestionPool).chat.scorer_sha256:
            store.encrypt_clear_file(pool.folder, digest, workspace.pool_key, workspace.pool_pub)

    def prompt(self, item: ChatItem) -> Conversation:
        return item.prompt
