"""What a task's `prompt` is written with. The protocols are the packages below."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from sealrun.protocols.openai.prompts import Conversation, Sampling
    from sealrun.protocols.systemone.prompts import Decision, Question

__all__ = ["Conversation", "Decision", "Question", "Sampling"]

# On first use, so that importing a parser or a server loads nothing else.
_MODULES = {
    "Conversation": "openai.prompts",
    "Decision": "systemone.prompts",
    "Question": "systemone.prompts",
    "Sampling": "openai.prompts",
}
# By the name that a row's or a task's `protocol` gives.
_PROTOCOLS = {
    "chat": ("openai.protocol", "OpenAIChat"),
    "systemone": ("systemone.protocol", "SystemOne"),
}


def named(name: str) -> object:
    module, member = _PROTOCOLS[name]
    return getattr(import_module(f"{__name__}.{module}"), member)


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
