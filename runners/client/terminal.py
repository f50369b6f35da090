"""The user's end of a shell."""

from contextlib import AbstractContextManager
from typing import Protocol


class Terminal(Protocol):
    # Empty for a shell.
    words: list[str]
    # The value of TERM, if the command is to have a terminal of its own.
    term: str | None
    # The command's exit status, once it has one.
    status: int | None

    def attached(self) -> AbstractContextManager[object]: ...

    def read(self) -> bytes | None:
        """Never waits. None once the input has ended."""

    def write(self, data: bytes, *, is_error: bool) -> None: ...
