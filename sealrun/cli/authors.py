"""The commands for a submission's author, and the reply to one."""

from collections.abc import Callable

from sealrun._api.result import Result

COMMANDS: list[Callable[..., Result]] = []
