"""A task: a kind of benchmark."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from pydantic import BaseModel

from sealrun.manifests.errors import BadInput
from sealrun.manifests.evidence.ledger import Ledger
from sealrun.manifests.evidence.scores import TaskPin
from sealrun.manifests.fields import UserModel
from sealrun.manifests.inputs.fields import Fields
from sealrun.manifests.inputs.item_format import ItemFormat
from sealrun.manifests.inputs.items import Item
from sealrun.manifests.inputs.plain_format import PlainFormat
from sealrun.manifests.inputs.pools import Pool, PoolRecord
from sealrun.manifests.workspace import Workspace
from sealrun.orchestrator.contracts.board import BoardExtras
from sealrun.orchestrator.contracts.grader import Grader
from sealrun.orchestrator.contracts.pages import Pages
from sealrun.orchestrator.contracts.prompt import Prompt

if TYPE_CHECKING:
    from sealrun.manifests.inputs.row import Row
    from sealrun.orchestrator.contracts.driver import Driver, TriedFolder
    from sealrun.orchestrator.contracts.protocol import AnyProtocol


class NoOptions(UserModel):
    pass


class PoolFiles:
    """What a task keeps in a pool's folder beside the items, such as the pool's own scorer."""

    def __init__(self, workspace: Workspace, pool: Pool) -> None:
        self.workspace, self.pool = workspace, pool

    def check(self, items: Sequence[Any]) -> None:
        """Raises BadInput if a run could not be graded here, before any is paid for."""

    def upgrade(self) -> None:
        """Brings the folder up to date, if the pool was sealed before there were tasks."""

    def published(self, ledger: Ledger) -> dict[str, bytes]:
        """What `reveal` writes beside the items, by file name."""
        return {}

    def scorer(self, digest: str) -> Any:
        """The pool's own scorer with this hash, for the task's grader."""
        return None

    @classmethod
    def revealed_scorer(
        cls, folder: Path, digest: str, allowed: Sequence[Path] | None
    ) -> tuple[Any, BadInput | None]:
        """The same from what `reveal` wrote, if the user has `allowed` its file to run. None
        allows whatever is there.

        With it, the error to raise if a score differs for a reason that is not the signer's.
        """
        return None, None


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

    It is published and hashed with the row.
    """

    table: Any = None
    """The `row_table` of the row that is being asked."""

    protocol: ClassVar[str] = "chat"
    """What its prompts are for, as a row names it: "chat" or "systemone"."""

    grader: ClassVar[type[Grader]]
    """Grades the replies, and names the metrics."""

    pages: ClassVar[type[Pages]] = Pages
    """What it adds to a report, which is complete without."""

    board: ClassVar[type[BoardExtras]] = BoardExtras
    """What it adds to the board, which is complete without."""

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

    files: ClassVar[type[PoolFiles]] = PoolFiles
    """What it keeps in a pool's folder beside the items."""

    driver: ClassVar["type[Driver] | None"] = None
    """For sealrun's own tasks: a program that makes the requests, in place of `prompt`."""

    @classmethod
    def try_folder(
        cls, folder: Path, options: Any, secret: list[Path], *, judge_sha256: str | None
    ) -> "TriedFolder":
        """With a driver, in place of `reader`. It first adds to `secret` what git must not take.

        The items must hold the hash of the judge's terms, so that the pool's hash covers them.
        """
        raise TypeError("only a task with a driver is sealed from a folder")

    @classmethod
    def reader(cls, pin: TaskPin, options: Any, fields: Fields) -> ItemFormat[Any]:
        """Turns the records of a file into items. By default, each column is a field."""
        shared = {
            "task": pin.model_dump(exclude={"package"}),
            "options": options.model_dump(mode="json", by_alias=True, round_trip=True),
        }
        return PlainFormat(cls.item.in_pool(shared, options))

    @classmethod
    def scorer_of(cls, pool: PoolRecord) -> tuple[str, str | None] | None:
        """If a pool chooses its scorer: its name and hash. Only pools with the same are equated."""
        return None

    @classmethod
    def protocol_for(cls, row: "Row") -> "type[AnyProtocol] | None":
        """A variant of the row's protocol, if one of this task's tables in it asks for one."""
        return None
