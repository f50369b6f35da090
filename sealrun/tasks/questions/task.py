"""The task's entry point."""

from sealrun.orchestrator.contracts.task import Task
from sealrun.tasks.questions.board import QuestionsBoard
from sealrun.tasks.questions.items import ChatItem


class Questions(Task):
    item = ChatItem
    board = QuestionsBoard
