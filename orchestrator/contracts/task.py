"""A task: a kind of benchmark."""

from abc import ABC
from typing import ClassVar

from pydantic import BaseModel

from sealrun.manifests.fields import UserModel
from sealrun.manifests.inputs.items import Item
from sealrun.orchestrator.contracts.board import BoardExtras
from sealrun.orchestrator.contracts.grader import Grader
from sealrun.orchestrator.contracts.pages import Pages


class NoOptions(UserModel):
    pass


class Task(ABC):
    """A kind of benchmark. A package names its subclass in the entry point group sealrun.tasks."""

    version: ClassVar[int] = 1
    """Raise it when the task can no longer read, or would grade otherwise, what it has sealed."""

    item: ClassVar[type[Item]]
    """The class of its items."""

    options: ClassVar[type[BaseModel]] = NoOptions
    """What `seal --option` takes. They are sealed with the items, as `item.pool_options`."""

    grader: ClassVar[type[Grader]] = Grader

    pages: ClassVar[type[Pages]] = Pages

    board: ClassVar[type[BoardExtras]] = BoardExtras
