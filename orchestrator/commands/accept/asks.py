"""What a submission asks for and may not have."""

import json
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from sealrun.manifests.errors import BadInput
from sealrun.manifests.io.markup import one_line

_LONGEST_VALUE = 200


@dataclass(frozen=True)
class Ask:
    key: str
    value: object
    why: str
    # What follows --grant. None if only the author can mend it.
    grant: str | None

    @property
    def shown(self) -> str:
        text = json.dumps(self.value, ensure_ascii=False, default=str)
        text = text if len(text) <= _LONGEST_VALUE else f"{text[:_LONGEST_VALUE]}..."
        return one_line(self.key if self.value is None else f"{self.key} = {text}")


class NotAllowed(BadInput):
    """Some of its asks cannot be granted."""

    def __init__(self, asks: Sequence[Ask], folder: object, words: Sequence[str]) -> None:
        """`words` are those of the command that was refused."""
        self.asks, self._words = list(asks), words
        lines = [f"{ask.shown}: {ask.why}" for ask in asks]
        hint = "Change those in the submission; docs/intake.md says what it may hold."
        if isinstance(self, NeedsGrant):
            hint = f"The author can take those out, or the operator grants them:\n  {self.command}"
        cause = "\n  ".join(["asks for what a submission may not have:", *lines])
        super().__init__(cause, place=folder, hint=hint)

    def _granting(self, asks: Sequence[Ask]) -> str | None:
        grants = dict.fromkeys(ask.grant for ask in asks if ask.grant)
        flags = [word for grant in grants for word in ("--grant", grant)]
        return shlex.join([*self._words, *flags]) if flags else None

    @property
    def command(self) -> str | None:
        """Grants all that can be granted."""
        return self._granting(self.asks)

    def data(self) -> list[dict[str, Any]]:
        return [
            {
                "key": ask.key,
                # TOML has dates, and numbers that JSON lacks.
                "value": json.loads(json.dumps(ask.value, default=str), parse_constant=str),
                "why": ask.why,
                "grant": ask.grant,
                "command": self._granting([ask]),
            }
            for ask in self.asks
        ]


class NeedsGrant(NotAllowed):
    """Only the operator's grants are lacking."""


def refusal(asks: Sequence[Ask], folder: object, words: Sequence[str]) -> NotAllowed:
    kind = NeedsGrant if all(ask.grant for ask in asks) else NotAllowed
    return kind(asks, folder, words)
