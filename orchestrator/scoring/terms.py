"""What is frozen about scoring before an attempt runs."""

from typing import Any

from manifests.attempts import AttemptFolder
from manifests.pools import PoolRecord
from manifests.row import Row
from manifests.workspace import Workspace


def scoring_terms(workspace: Workspace, row: Row, pool: PoolRecord) -> dict[str, Any]:
    """Goes into the pre-registration, so any change to it needs an amendment."""
    return {}


def store_scoring(workspace: Workspace, attempt: AttemptFolder) -> None:
    """Puts public files under the attempt's pins/ while it is being opened."""
