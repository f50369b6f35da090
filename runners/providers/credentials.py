"""A provider's credentials: where they come from, and how they are kept out of what we write."""

import os
import re
from collections.abc import Iterable
from typing import Any

from sealrun.manifests.errors import BadInput
from sealrun.manifests.io.digests import sha256

_HIDDEN = "[hidden]"
_NAMED_SECRET = re.compile(r"(?i)((?:token|secret|api.?key)\W{0,2}[:=]\W{0,3}|bearer )[^\s\"',]+")
# Anything shorter is no real credential, and would match parts of ids.
_SHORTEST_SECRET = 8


def read_credentials(provider: str, *variables: str) -> list[str]:
    values = {name: os.environ.get(name, "").strip() for name in variables}
    if missing := " and ".join(name for name, value in values.items() if not value):
        raise BadInput(
            f"{provider} needs credentials, and the environment lacks {missing}",
            hint=f"Create API credentials in {provider}'s console, and export {missing}.",
        )
    for name, value in values.items():
        if not re.fullmatch(r"[!-~]+", value):
            raise BadInput(
                f"{name} holds a space or a character that no credential has",
                hint=f"Copy it from {provider}'s console again.",
            )
    return [values[name] for name in variables]


def account_name(provider: str, identity: str) -> str:
    return f"{provider}-{sha256(f'sealrun account {provider} {identity}'.encode())[:12]}"


class Scrubber:
    """Redacts credentials from every reply, before anything else reads it."""

    def __init__(self, credentials: Iterable[str]) -> None:
        self._credentials = set(credentials)
        # The provider's own secrets. No model reads their field, so only an error can repeat one.
        self._overheard: set[str] = set()

    def add(self, *credentials: str) -> None:
        self._credentials.update(credentials)

    def data(self, value: Any) -> Any:
        if isinstance(value, list):
            return [self.data(entry) for entry in value]
        if isinstance(value, dict):
            if isinstance(token := value.get("jupyter_token"), str):
                self._overheard.add(token)
            return {key: self.data(entry) for key, entry in value.items()}
        return _hide(self._credentials, value) if isinstance(value, str) else value

    def message(self, text: str) -> str:
        return _NAMED_SECRET.sub(rf"\1{_HIDDEN}", _hide(self._credentials | self._overheard, text))


def _hide(secrets: Iterable[str], text: str) -> str:
    for secret in secrets:
        if len(secret) >= _SHORTEST_SECRET:
            text = text.replace(secret, _HIDDEN)
    return text
