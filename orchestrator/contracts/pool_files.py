"""What a task keeps in a pool's folder beside the items, such as the pool's own scorer."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from sealrun.manifests.errors import BadInput
from sealrun.manifests.evidence.ledger import Ledger
from sealrun.manifests.inputs.pools import Pool
from sealrun.manifests.workspace import Workspace


class PoolFiles:
    """Of one pool in a workspace. Most tasks keep nothing there."""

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
        cls, folder: Path, digest: str, allowed: Sequence[Path]
    ) -> tuple[Any, BadInput | None]:
        """The same from what `reveal` wrote, if the user has `allowed` its file to run.

        With it, the error to raise if a score differs for a reason that is not the signer's.
        """
        return None, None
