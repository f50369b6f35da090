"""A submission that is not on the board yet, as `status` and the site show it."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal

# The last three do not move until somebody acts: the operator, the operator, and the author.
QueueState = Literal["merged", "waiting", "measuring", "held", "needs a grant", "refused"]


@dataclass(frozen=True)
class Waiting:
    row: str
    title: str
    by: str | None
    pool: str | None
    state: QueueState
    # One line, for the public.
    reason: str
    since: datetime | None = None
    url: str | None = None
    # Markdown for the author. Empty if the reason says it all.
    reply: str = ""

    @property
    def is_stuck(self) -> bool:
        return self.state in ("held", "needs a grant", "refused")

    def data(self) -> dict[str, Any]:
        since = self.since and self.since.isoformat(timespec="seconds")
        return vars(self) | {"since": since}
