"""From a protocol's name to its judge."""

from __future__ import annotations

from collections.abc import Callable

from sealrun.runners.agent.protocols.base import ResponseParser
from sealrun.runners.agent.protocols.chat import ChatParser
from sealrun.runners.agent.protocols.systemone import SystemOneParser
from sealrun.runners.agent.wire.passes import ParserSettings

_PARSERS: dict[str, Callable[..., ResponseParser]] = {
    "systemone": SystemOneParser,
    "chat": ChatParser,
}


def parser_for(judge: ParserSettings) -> ResponseParser:
    return _PARSERS[judge["protocol"]](**judge["settings"])
