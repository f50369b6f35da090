"""The task's entry point."""

from collections.abc import Sequence
from typing import Any

from sealrun.manifests.evidence.scores import TaskPin
from sealrun.manifests.inputs.fields import Fields
from sealrun.manifests.inputs.item_format import ItemFormat
from sealrun.manifests.inputs.pools import PoolRecord
from sealrun.orchestrator.contracts.task import Task
from sealrun.protocols.openai.prompts import Conversation
from sealrun.tasks.questions.grading import QuestionsGrader
from sealrun.tasks.questions.items import ChatItem
from sealrun.tasks.questions.pages import QuestionsBoard, QuestionsPages
from sealrun.tasks.questions.pool_scorer import ScorerFiles
from sealrun.tasks.questions.reading import ChatFormat, Options
from sealrun.tasks.questions.settings import QuestionPool


class Questions(Task):
    item = ChatItem
    options = Options
    files = ScorerFiles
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
    def scorer_of(cls, pool: PoolRecord) -> tuple[str, str | None]:
        settings = pool.described(QuestionPool).chat
        return settings.scorer, settings.scorer_sha256

    def prompt(self, item: ChatItem) -> Conversation:
        return item.prompt
