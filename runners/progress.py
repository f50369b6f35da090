"""How long work tells somebody how it is going."""


class Progress:
    """Says nothing. The command line has one that draws."""

    def stage(self, name: str) -> None:
        """A stage has begun."""

    def advance(self, done: int, total: int, unit: str) -> None:
        """The present stage has come this far."""

    def warn(self, message: str) -> None:
        """Something that the user must not miss."""
