"""The commands that change who ranks with whom."""

from collections.abc import Callable

from sealrun._api.result import Result

COMMANDS: list[Callable[..., Result]] = []
