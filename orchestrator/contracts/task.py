"""A task: a kind of benchmark."""

from abc import ABC
from typing import ClassVar

from sealrun.orchestrator.contracts.board import BoardExtras
from sealrun.orchestrator.contracts.grader import Grader
from sealrun.orchestrator.contracts.pages import Pages


class Task(ABC):  # noqa: B024
    grader: ClassVar[type[Grader]] = Grader

    pages: ClassVar[type[Pages]] = Pages

    board: ClassVar[type[BoardExtras]] = BoardExtras
