"""What a command returns, and how it fails."""

import errno
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from sealrun.manifests.errors import BadInput, SealrunError

_OF_THE_DISK = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EIO)


@dataclass(frozen=True)
class Result:
    """What the command of the same name prints with --json, and its exit status."""

    data: dict[str, Any]
    exit_status: int = 0
    # For the command line alone: what it prints without --json, and what it prints with --csv
    # on stdout and on stderr. They are made only if they are asked for.
    text: Callable[[], str] = field(default=str, kw_only=True, repr=False, compare=False)
    csv: Callable[[], tuple[str, str]] = field(
        default=lambda: ("", ""), kw_only=True, repr=False, compare=False
    )

    def __getitem__(self, key: str) -> Any:
        return self.data[key]

    def __bool__(self) -> bool:
        return self.exit_status == 0

    def __reduce__(self) -> tuple[type["Result"], tuple[dict[str, Any], int]]:
        """A worker process can return one: functions cannot be pickled, and stay behind."""
        return Result, (self.data, self.exit_status)


@contextmanager
def explains_os_errors() -> Iterator[None]:
    """A wrong path is the user's fault, and a disk that fails is the machine's."""
    try:
        yield
    except OSError as error:
        kind = BadInput if error.filename and error.errno not in _OF_THE_DISK else SealrunError
        hint = "Check the path, its permissions and the free space."
        raise kind(error.strerror or str(error), place=error.filename or "", hint=hint) from error
