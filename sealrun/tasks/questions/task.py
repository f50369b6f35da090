"""The task's entry point."""

from sealrun.orchestrator.contracts.task import Task
from sealrun.tasks.questions.board import QuestionsBoard


class Questions(Task):
    board = QuestionsBoard
