"""Finding a lock's wheels in pip's indexes, by hash, so that a node can download them itself.

Indexes are asked without a login, as the node would ask. What is not found so is left to pip.
"""

import json
import re
import ssl
import subprocess
import sys
import urllib.error
import urllib.request
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from html.parser import HTMLParser
from http.client import HTTPException
from pathlib import Path
from urllib.parse import unquote, urldefrag, urljoin, urlsplit

from packaging import tags
from packaging.utils import canonicalize_name, parse_wheel_filename

from sealrun.manifests.inputs.locks import Lock, LockedPackage
from sealrun.manifests.io.trees import PinnedFile
from sealrun.runners.staging.wheels import Platform, fetch_wheels
from sealrun.runners.threads import run_parallel

_TIMEOUT_S = 15
_LARGEST_PAGE = 2**26
# Only pip knows what its files, its variables and its defaults add up to.
_PIP_SETTINGS = """\
import json
from pip._internal.commands import create_command
o = create_command("download").parse_args([])[0]
print(json.dumps([[] if o.no_index else [o.index_url, *o.extra_index_urls], o.cert]))
"""


@dataclass(frozen=True)
class ListedWheel:
    # With this wheel's hash alone.
    package: LockedPackage
    pin: PinnedFile
    url: str


def gather_wheels(
    lock: Lock, platform: Platform, node_downloads: bool
) -> tuple[list[ListedWheel], dict[str, Path]]:
    """The wheels that the node is to download, and the others, which are fetched here."""
    packages = lock.packages_for(platform.python, platform.machine)
    listed = _list_wheels(packages, platform) if node_downloads else []
    found = {wheel.package.place for wheel in listed}
    return listed, fetch_wheels(lock, [p for p in packages if p.place not in found], platform)


def _list_wheels(packages: Sequence[LockedPackage], platform: Platform) -> list[ListedWheel]:
    asked = subprocess.run(
        [sys.executable, "-P", "-c", _PIP_SETTINGS],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        check=False,
    )
    try:
        urls, authorities = json.loads(asked.stdout)
        indexes = _Indexes(urls, ssl.create_default_context(cafile=authorities), platform)
    except (ValueError, OSError):
        return []  # pip's own download will say what is wrong with its settings.
    found: list[ListedWheel | None] = []

    def find(package: LockedPackage) -> None:
        found.append(indexes.find(package))

    run_parallel([partial(find, package) for package in packages], workers=16)
    # A lock may name a package twice.
    return list({wheel.pin.path: wheel for wheel in found if wheel}.values())


def _is_for_a_node(url: str) -> bool:
    """A login or a token must not reach the node, and our loopback is not its own."""
    parts = urlsplit(url)
    is_ours = re.fullmatch(r"localhost|127\.[\d.]+|::1|", parts.hostname or "")
    has_secret = "@" in parts.netloc or parts.query
    return parts.scheme in ("http", "https") and not is_ours and not has_secret


class _Links(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.found: list[str] = []

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if tag == "a" and (link := dict(attrs).get("href")):
            self.found.append(link)


class _Indexes:
    def __init__(self, urls: list[str], tls: ssl.SSLContext, platform: Platform) -> None:
        self._urls, self._tls = [url for url in urls if _is_for_a_node(url)], tls
        version = tuple(map(int, platform.python.split(".")[:2]))
        name = "cp" + "".join(map(str, version))
        fitting = [
            *tags.cpython_tags(version, [name], platform.names),
            *tags.compatible_tags(version, name, platform.names),
        ]
        self._ranks = {tag: -place for place, tag in enumerate(fitting)}

    def find(self, package: LockedPackage) -> ListedWheel | None:
        """Of the wheels whose hash the lock lists, the one that fits best, as pip would choose."""
        with suppress(OSError, ValueError, HTTPException):
            *_, name, digest, url = max(self._candidates(package))
            if _is_for_a_node(url):
                head = urllib.request.Request(url, headers={"User-Agent": "sealrun"}, method="HEAD")
                with urllib.request.urlopen(head, timeout=_TIMEOUT_S, context=self._tls) as reply:
                    size = int(reply.headers.get("Content-Length", ""))
                if size > 0:
                    pin = PinnedFile(path=name, size=size, sha256=digest)
                    return ListedWheel(replace(package, hashes=(digest,)), pin, url)
        return None

    def _candidates(self, package: LockedPackage) -> Iterator[tuple[object, str, str, str]]:
        wanted = package.requirement
        project = canonicalize_name(wanted.name)
        for index in self._urls:
            for link in self._links(f"{index.rstrip('/')}/{project}/"):
                url, fragment = urldefrag(link)
                digest = fragment.removeprefix("sha256=")
                name = unquote(urlsplit(url).path.rpartition("/")[2])
                if digest in package.hashes and re.fullmatch(r"[\w.+!-]+\.whl", name, re.ASCII):
                    named, version, build, its_tags = parse_wheel_filename(name)
                    ranks = [self._ranks[tag] for tag in its_tags if tag in self._ranks]
                    if ranks and named == project and wanted.specifier.contains(version, True):
                        yield (version, max(ranks), build), name, digest, url

    def _links(self, page: str) -> list[str]:
        request = urllib.request.Request(
            page, headers={"User-Agent": "sealrun", "Accept": "text/html"}
        )
        links = _Links()
        try:
            with urllib.request.urlopen(request, timeout=_TIMEOUT_S, context=self._tls) as reply:
                links.feed(reply.read(_LARGEST_PAGE).decode(errors="replace"))
        except urllib.error.HTTPError as error:
            error.close()
            # Most indexes lack most packages. Some say so with 403.
            if error.code in (403, 404):
                return []
            raise
        return [urljoin(reply.url, link) for link in links.found]
