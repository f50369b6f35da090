"""Requests that a harness wrote, passed on as they are but for the model's name and the limit."""

from sealrun.protocols.openai.relayed.prompts import CHAT, COMPLETIONS, Relayed, RelayedNeeds
from sealrun.protocols.openai.relayed.protocol import RelayedChat

__all__ = ["CHAT", "COMPLETIONS", "Relayed", "RelayedChat", "RelayedNeeds"]
