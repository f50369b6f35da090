"""How long work tells somebody how it is going."""

import warnings
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from sealrun.manifests.evidence.receipt import RunConfig


class Progress:
    """Says nothing. The command line has one that draws."""

    def opened(self, config: "RunConfig") -> None:
        """An attempt has its number, and its worst case is booked."""

    def stage(self, name: str) -> None:
        """A stage has begun."""

    def advance(self, done: int, total: int, unit: str) -> None:
        """The present stage has come this far."""

    def waiting_for(self, what: str) -> None:
        """May be called again and again, and from another thread."""

    def warn(self, message: str) -> None:
        """Something that the user must not miss."""


class Warnings(Progress):
    def warn(self, message: str) -> None:
        # Under `-W error` it would be raised in the middle of a teardown.
        warnings.showwarning(message, UserWarning, "sealrun", 0)
