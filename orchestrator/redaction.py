"""Taking out of what will be published the names of this machine, and what may echo an item."""

import getpass
import os
import platform
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

from sealrun.manifests.errors import BadInput
from sealrun.manifests.evidence.facts import Exposed
from sealrun.manifests.evidence.hosted import Hosted, in_place_of_node
from sealrun.manifests.evidence.receipt import Check
from sealrun.manifests.inputs.variables import is_credential
from sealrun.manifests.workspace import Workspace
from sealrun.runners.sources import PACKAGE

HIDDEN = "[hidden]"
_VARIABLES = re.compile(r"(?i)proxy$|index|endpoint|mirror|_host$|cert|^xdg_\w+_(home|dir)$|tmpdir")
_NODE_KEYS = re.compile(r"host$|user|account|partition|index|mirrors|socket|_(file|config|dir|url)")
# They tell nothing, and a server's own output is full of them.
_COMMON = {"/tmp", "/var/tmp", "/usr", "/usr/local", "root", "user", "localhost", "127.0.0.1"}
_SHORTEST = 4


def _strings(value: object, key: str = "") -> Iterator[str]:
    if isinstance(value, dict):
        for name, inner in value.items():
            yield from _strings(inner, name)
    elif isinstance(value, list):
        for inner in value:
            yield from _strings(inner, key)
    elif isinstance(value, str) and _NODE_KEYS.search(key):
        yield value


def _private_words(workspace: Workspace | None) -> Iterator[str]:
    yield from (os.path.expanduser("~"), sys.prefix, str(PACKAGE), platform.node())
    with suppress(KeyError, OSError):
        yield getpass.getuser()
    for name, value in os.environ.items():
        is_private = is_credential(name) or (_VARIABLES.search(name) and name.lower() != "no_proxy")
        if is_private and value.lower() not in ("true", "false", "none"):
            yield value
    if workspace:
        yield from (str(workspace.root), str(workspace.root.resolve()))
        with suppress(BadInput):
            yield from _strings(workspace.settings.model_dump(exclude_defaults=True).get("nodes"))


def redacted(text: str, workspace: Workspace | None = None, more: Iterable[str] = ()) -> str:
    """A path or an address goes with all that is below it."""
    words = {word.strip().rstrip("/") for word in (*_private_words(workspace), *more)}
    for word in list(words):
        with suppress(ValueError):
            words.add(urlsplit(word if "://" in word else f"//{word}").hostname or "")
    longest_first = sorted(
        (word for word in words - _COMMON if len(word) >= _SHORTEST), key=len, reverse=True
    )
    if not longest_first:
        return text
    any_word = "|".join(map(re.escape, longest_first))
    return re.sub(rf"""(?<![^\W_])(?:{any_word})(?![^\W_])(?:/[^\s'",:;)]*)?""", HIDDEN, text)


def may_know_items(workspace: Workspace, api: Hosted) -> bool:
    """A new sandbox knows nothing, but an API may keep what any row has sent to its host."""
    node = in_place_of_node((urlsplit(api.url).hostname or "").rstrip("."))
    return any(
        fact.node == node or (fact.judge and fact.judge.provider == api.provider)
        for fact in workspace.read_ledger().facts(Exposed)
        if not fact.public
    )


def without_reply(check: Check, kept_in: str) -> Check:
    if not (exchange := check.evidence.get("exchange")):
        return check
    reply = f"(withheld, since it may have been sent sealed items before; see {kept_in})"
    evidence = {key: value for key, value in check.evidence.items() if key != "toml"}
    evidence["exchange"] = {key: exchange[key] for key in ("request", "status")} | {"reply": reply}
    return check.replace(evidence=evidence)


def relative_to(text: str, folder: Path) -> str:
    for form in sorted({str(folder.absolute()), str(folder.resolve())} - {"/"}, key=len)[::-1]:
        text = re.sub(rf"{re.escape(form)}(/|(?![\w.-]))", lambda at: "" if at[1] else ".", text)
    return text
