"""A task: a kind of benchmark."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, ClassVar

from pydantic import BaseModel

from sealrun.manifests.evidence.ledger import Ledger
from sealrun.manifests.evidence.scores import TaskPin
from sealrun.manifests.fields import UserModel
from sealrun.manifests.inputs.fields import Fields
from sealrun.manifests.inputs.item_format import ItemFormat
from sealrun.manifests.inputs.items import Item
from sealrun.manifests.inputs.plain_format import PlainFormat
from sealrun.manifests.inputs.pools import Pool
from sealrun.manifests.workspace import Workspace
from sealrun.orchestrator.contracts.board import BoardExtras
from sealrun.orchestrator.contracts.grader import Grader
from sealrun.orchestrator.contracts.pages import Pages
from sealrun.orchestrator.contracts.prompt import Prompt

if TYPE_CHECKING:
    from sealrun.manifests.inputs.row import Row
    from sealrun.orchestrator.contracts.protocol import AnyProtocol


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

    row_table: ClassVar[type[BaseModel] | None] = None
    """What a row may set under [NAME], the task's name. Each field needs a default.

    It is published and hashed with the row. `prompt` finds its values in `self.table`.
    """

    table: Any = None

    protocol: ClassVar[str] = "chat"
    """What its prompts are for, as a row names it: "chat" or "systemone"."""

    grader: ClassVar[type[Grader]]

    pages: ClassVar[type[Pages]] = Pages

    board: ClassVar[type[BoardExtras]] = BoardExtras

    @abstractmethod
    def prompt(self, item: Any) -> Prompt | str | list[dict[str, str]]:
        """All that a system is shown of an item. It must be the same on every call.

        The item comes without its id, gold, tier, split and bookkeeping, so none can be sent.

        For chat: what the user says, a list of messages, or a `sealrun.protocols.Conversation`.
        For System One: a `sealrun.protocols.Decision`.
        """

    @classmethod
    def describe(cls, items: Sequence[Any]) -> BaseModel | None:
        """What pool.json PUBLISHES of the items, beside what their prompts need of a server.

        `pool.described(ITS_CLASS)` gives it back.
        """
        return None

    # Few tasks need the rest.

    @classmethod
    def reader(cls, pin: TaskPin, options: Any, fields: Fields) -> ItemFormat[Any]:
        """Turns the records of a file into items. By default, each column is a field."""
        shared = {
            "task": pin.model_dump(exclude={"package"}),
            "options": options.model_dump(mode="json", by_alias=True, round_trip=True),
        }
        return PlainFormat(cls.item.in_pool(shared, options))

    @classmethod
    def check_pool(cls, workspace: Workspace, pool: Pool, items: Sequence[Any]) -> None:
        """Raises BadInput if a run could not be graded here, before any is paid for."""
        return

    @classmethod
    def revealed_files(cls, workspace: Workspace, ledger: Ledger, pool: Pool) -> dict[str, bytes]:
        """What `reveal` publishes beside the items, by file name."""
        return {}

    @classmethod
    def upgrade_pool(cls, workspace: Workspace, pool: Pool) -> None:
        """Brings the folder of a pool up to date that was sealed before there were tasks."""
        return

    @classmethod
    def protocol_for(cls, row: "Row") -> "type[AnyProtocol] | None":
        """A variant of the row's protocol, if one of this task's tables in it asks for one."""
        return None
