"""Finding a lock's wheels in pip's indexes, by hash, so that a node can download them itself.

Indexes are asked without a login, as the node would ask. What is not found so is left to pip.
"""

import logging
import os
import re
import ssl
import subprocess
import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import cast
from urllib.parse import urlsplit

import httpx
from unearth import Link, Package, PackageFinder, TargetPython
from unearth.evaluator import Evaluator
from unearth.fetchers import Fetcher

from sealrun.manifests.inputs.locks import LockedPackage
from sealrun.manifests.io.trees import PinnedFile
from sealrun.runners.staging.wheels import ListedWheel, Platform
from sealrun.runners.threads import run_parallel

_TIMEOUT_S = 15
_DEFAULT_INDEX = "https://pypi.org/simple"
_WHEEL = re.compile(r"[\w.+!-]+\.whl", re.ASCII)
_FALSE = ("0", "n", "no", "f", "false", "off")

# It warns of each index that lacks a package, and most indexes lack most.
logging.getLogger("unearth").setLevel(logging.ERROR)


def pip_settings(command: str = "download") -> dict[str, str]:
    """What pip's files and variables add up to for that command. Raises ValueError."""
    # `pip config list` does not say which of two files wins.
    shown = subprocess.run(
        [sys.executable, "-P", "-m", "pip", "config", "debug"],
        env=os.environ | {"PIP_QUIET": "0"},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        check=False,
    ).stdout
    blocks = dict(re.findall(r"^(\w+):\n((?: .*\n|\n)*)", shown, re.M))
    if "global" not in blocks:
        raise ValueError("pip did not show its settings")
    files = "".join(blocks.get(kind, "") for kind in ("global", "user", "site", "env"))
    values = dict(re.findall(r"^ {4}(\S+): (.*(?:\n {4}(?!\S+: ).*)*)", files, re.M))
    variables = {name.lower().replace("_", "-"): value for name, value in os.environ.items()}
    sources = ("global.", values), (f"{command}.", values), ("pip-", variables)
    return {
        key.removeprefix(prefix): value.strip()
        for prefix, source in sources
        for key, value in source.items()
        if key.startswith(prefix) and value
    }


def index_urls(settings: dict[str, str]) -> list[str]:
    """The main one first."""
    if settings.get("no-index", "0").lower() not in _FALSE:
        return []
    return [settings.get("index-url", _DEFAULT_INDEX), *settings.get("extra-index-url", "").split()]


def _is_for_a_node(url: str) -> bool:
    """A login or a token must not reach the node, and our loopback is not its own."""
    parts = urlsplit(url)
    is_ours = re.fullmatch(r"localhost|127\.[\d.]+|::1|", parts.hostname or "")
    has_secret = "@" in parts.netloc or parts.query
    return parts.scheme in ("http", "https") and not is_ours and not has_secret


class _IndexClient(httpx.Client):
    """unearth's own would follow a redirect to a file of this machine."""

    def iter_secure_origins(self) -> Iterable[tuple[str, str, str]]:
        return [("*", "*", "*")]  # The lock's hashes vouch for a wheel, whoever lists it.


def _digest(link: Link) -> str:
    return (link.hash_option or {}).get("sha256", [""])[0]


def list_wheels(packages: Sequence[LockedPackage], platform: Platform) -> list[ListedWheel]:
    try:
        settings = pip_settings()
        authorities = os.path.expanduser(settings.get("cert", ""))
        tls = ssl.create_default_context(cafile=authorities or None)
        client = _IndexClient(verify=tls, timeout=_TIMEOUT_S, follow_redirects=True)
    except (ValueError, OSError, ImportError, httpx.InvalidURL):
        return []  # pip may take a proxy that httpx does not, or will say what is wrong.
    if not (urls := [url for url in index_urls(settings) if _is_for_a_node(url)]):
        return []
    version = tuple(map(int, platform.python.split(".")))
    target = TargetPython(version, [f"cp{version[0]}{version[1]}"], "cp", platform.names)
    found: dict[str, ListedWheel] = {}

    def find(package: LockedPackage) -> None:
        with suppress(Exception):  # Whatever an index sent, pip will have its own try.
            if wheel := _best_wheel(cast(Fetcher, client), urls, target, package):
                found[wheel.pin.path] = wheel  # A lock may name a package twice.

    with client:
        run_parallel([partial(find, package) for package in packages], workers=16)
    return list(found.values())


def _best_wheel(
    client: Fetcher, urls: list[str], target: TargetPython, package: LockedPackage
) -> ListedWheel | None:
    """Of the wheels whose hash the lock lists, the one that fits best, as pip would choose."""

    # The finder's own `hashes` would download each file whose hash the index does not list, and
    # are looked at last, after the costly checks of thousands of links.
    class LockedOnly(Evaluator):
        def evaluate_link(self, link: Link) -> Package | None:
            is_locked = _digest(link) in package.hashes and _WHEEL.fullmatch(link.filename)
            return super().evaluate_link(link) if is_locked else None

        def check_requires_python(self, link: Link) -> None:
            """The node's 3.12 would count as 3.12.0, whichever patch release it is."""

    class Finder(PackageFinder):
        def build_evaluator(self, package_name: str, allow_yanked: bool = False) -> Evaluator:
            return LockedOnly(package_name, target, allow_yanked=allow_yanked)

    finder = Finder(client, index_urls=urls, target_python=target)
    best = finder.find_best_match(package.requirement, allow_prereleases=True).best
    if best is None or not _is_for_a_node(url := best.link.url_without_fragment):
        return None
    reply = client.head(url, headers={"Accept-Encoding": "identity"})
    reply.raise_for_status()
    digest, size = _digest(best.link), int(reply.headers["Content-Length"])
    pin = PinnedFile(path=best.link.filename, size=size, sha256=digest)
    return ListedWheel(replace(package, hashes=(digest,)), pin, url) if size else None
