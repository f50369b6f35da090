"""Every error that sealrun raises on purpose, grouped by who is at fault."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import ClassVar, Literal, Self

Fault = Literal["infrastructure", "evidence", "user", "system", "lease"]


class SealrunError(Exception):
    """A failure with a cause and, where one is known, a hint at the fix."""

    exit_status: ClassVar[int] = 4
    fault: Fault = "infrastructure"
    # Whether another machine would be likely to do better.
    node_at_fault = False
    # Whether it came of looking at a pool's items. Then it is shown to the operator alone.
    may_quote_items = False

    def __init__(self, cause: str, *, place: object = "", hint: str = "") -> None:
        self.cause = cause
        self.place = str(place)
        # The documented name of the hint.
        self.mend = hint
        super().__init__(f"{self.place}: {cause}" if self.place else cause)

    def renamed(self, path: str, shown: str) -> Self:
        cause, place, hint = (t.replace(path, shown) for t in (self.cause, self.place, self.mend))
        SealrunError.__init__(self, cause, place=place, hint=hint)
        return self


@contextmanager
def looking_at_items() -> Iterator[None]:
    try:
        yield
    except SealrunError as error:
        error.may_quote_items = True
        raise


class BadEvidence(SealrunError):
    """A receipt, journal or ledger is not what was signed."""

    exit_status = 1
    fault = "evidence"


class BadInput(SealrunError):
    """A file, flag or setting of the user's cannot be used."""

    exit_status = 2
    fault = "user"


class StillNeeded(BadInput):
    """An attempt cannot start without it, but a plan can be shown."""


class OverBudget(BadInput):
    """The worst case does not fit beside what is spent or booked."""


class ScorerFailed(BadInput):
    """A pool's own scorer failed. Only another scorer, or this one with more files, can help."""


class SystemFailed(SealrunError):
    """The system under test died, hung or tripped the stop rule."""

    fault = "system"


class NodeFailed(SealrunError):
    """The node, its sandbox engine or the link to it failed."""

    node_at_fault = True

    @property
    def is_disk_full(self) -> bool:
        """The agent and Docker pass on only the system's words for it."""
        return "no space left on device" in self.cause.lower()


class NoRoom(NodeFailed):
    """The node's disk is known beforehand to be too small."""

    is_disk_full = True


class NotFetched(NodeFailed):
    """What was to go onto the node could not be had from its source, or not in a usable form."""

    node_at_fault = False


class LeaseEnded(SealrunError):
    """What is left of the lease is needed for the teardown."""

    fault = "lease"


class BudgetSpent(LeaseEnded):
    """As when a lease ends, the run can go on with more."""


class ProviderFailed(SealrunError):
    """A provider's API could not be asked, or its answer settles nothing."""


class ProviderRefused(ProviderFailed):
    """A provider's API clearly said no, so the request had no effect."""


def redact_error(error: Exception) -> str:
    """A foreign error's message could quote an item, so only its kind is named."""
    if isinstance(error, SealrunError):
        return str(error)
    return (isinstance(error, OSError) and error.strerror) or type(error).__name__
