"""The command that writes the public site."""

from collections.abc import Callable

from sealrun._api.result import Result

COMMANDS: list[Callable[..., Result]] = []
