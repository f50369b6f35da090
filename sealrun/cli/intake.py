"""The commands that take a stranger's submission in."""

from collections.abc import Callable

from sealrun._api.result import Result

COMMANDS: list[Callable[..., Result]] = []
