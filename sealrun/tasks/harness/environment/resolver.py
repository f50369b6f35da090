"""uv, with pip's settings for indexes and none of its own. It is never let build a package."""

import json
import os
import re
import subprocess
import sys
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import cast

from sealrun.manifests.errors import BadInput, NotFetched
from sealrun.manifests.io.digests import sha256
from sealrun.tasks.harness.environment.pins import Pin

# lm-eval needs them. Others are found out, at the cost of one more try each.
WITHOUT_WHEELS = frozenset({"rouge-score", "sqlitedict", "word2number"})
_NEEDS_A_BUILD = re.compile(r"Wheels are required for `([a-z0-9-]+)`")
_INDEX_HINT = (
    "Check the network, and pip's settings, which are the ones used: PIP_INDEX_URL, PIP_CERT or "
    "pip.conf. Once the packages are installed, no network is needed."
)


class Unsolvable(Exception):
    """The indexes answered, and hold nothing that fits."""

    def __init__(self, said: str) -> None:
        self.without_wheels = set(_NEEDS_A_BUILD.findall(said))
        self.reason = said.partition(" hint: ")[0]


def _without_logins(text: str) -> str:
    return re.sub(r"(?<=://)[^/\s]*@|\?[^\s`)]+", "", text)


class Resolver:
    def __init__(self, scratch: Path) -> None:
        self.scratch = scratch

    @cached_property
    def _settings(self) -> dict[str, str]:
        from sealrun.runners.staging.indexes import pip_settings  # Slow to import.

        try:
            return pip_settings("install")
        except ValueError as error:
            raise BadInput(str(error), hint="See what `pip config debug` says.") from error

    @property
    def indexes(self) -> list[str]:
        from sealrun.runners.staging.indexes import index_urls

        return index_urls(self._settings)

    @property
    def links(self) -> list[str]:
        """pip passes over a folder that is not there."""
        named = map(os.path.expanduser, self._settings.get("find-links", "").split())
        return [
            link if "://" in link else os.path.abspath(link)
            for link in named
            if "://" in link or os.path.exists(link)
        ]

    @property
    def _trusted_hosts(self) -> list[str]:
        return self._settings.get("trusted-host", "").split()

    @property
    def _authorities(self) -> str:
        named = self._settings.get("cert") or os.environ.get("REQUESTS_CA_BUNDLE")
        return os.path.abspath(os.path.expanduser(named)) if named else ""

    def _variables(self) -> dict[str, str]:
        # Some of uv's own would turn the check of hashes off, or add packages.
        variables = {name: value for name, value in os.environ.items() if name[:3] != "UV_"}
        pips = {
            "SSL_CERT_FILE": self._authorities,
            "SSL_CLIENT_CERT": self._settings.get("client-cert"),
            "HTTP_PROXY": self._settings.get("proxy"),
            "HTTPS_PROXY": self._settings.get("proxy"),
            "UV_HTTP_RETRIES": self._settings.get("retries"),
            "UV_HTTP_TIMEOUT": self._settings.get("timeout", "").partition(".")[0],
        }
        return variables | {name: value for name, value in pips.items() if value}

    def run(self, *arguments: str | Path, tables: Iterable[str] = ()) -> None:
        from uv import find_uv_bin

        # In a file, since other users can read a command line, and an address can hold a login.
        settings: dict[str, object] = {
            "index-strategy": "unsafe-best-match",  # As pip does.
            "no-index": not self.indexes,
            "extra-index-url": self.indexes[1:],
            "find-links": self.links,
            "allow-insecure-host": self._trusted_hosts,
            "system-certs": True,
        }
        if self.indexes:
            settings["index-url"] = self.indexes[0]
        lines = [f"{key} = {json.dumps(value)}" for key, value in settings.items()]
        (self.scratch / "uv.toml").write_text("\n".join([*lines, *tables]))
        command = [find_uv_bin(), "pip", *arguments, "--only-binary=:all:", "--color=never"]
        command += ["--config-file=uv.toml", "--cache-dir=cache", f"--python={sys.executable}"]
        done = subprocess.run(
            command,
            cwd=self.scratch,
            env=self._variables() | {"UV_NO_WRAP": "1"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
        )
        if done.returncode:
            raise self._failure(_without_logins(done.stderr.decode(errors="replace")))

    def _failure(self, printed: str) -> Exception:
        said = " ".join(re.sub(r"[^ -~]", " ", printed).split())
        if found := re.search(r"No solution found.*?(Because .*)", said):
            return Unsolvable(found[1])
        if full := re.search(r"\(os error (28|122)\)", said):
            return OSError(int(full[1]), os.strerror(int(full[1])))
        cause = "the harness's packages could not be fetched"
        if "Hash mismatch" in said:
            cause = "a package that the index gave is not the one that is pinned"
        return NotFetched(cause, hint=f"{_INDEX_HINT} uv said:\n{said[-1200:]}")

    def source_of(self, pin: Pin) -> tuple[str, bytes]:
        """The name and content of its sdist. pip and uv would run it to fetch it."""
        import httpx
        from unearth import PackageFinder
        from unearth.auth import MultiDomainBasicAuth
        from unearth.fetchers import Fetcher, PyPIClient

        try:
            with PyPIClient(
                trusted_hosts=self._trusted_hosts,
                verify=self._authorities or True,
                cert=self._settings.get("client-cert"),
                proxy=self._settings.get("proxy"),
                timeout=60,
            ) as client:
                client.auth = MultiDomainBasicAuth(prompting=False, index_urls=self.indexes)
                finder = PackageFinder(
                    cast(Fetcher, client),
                    index_urls=self.indexes,
                    find_links=self.links,
                    no_binary=[pin.name],
                    ignore_compatibility=True,
                )
                # Given no source, it would take the public index.
                del finder.sources[len(self.indexes) + len(self.links) :]
                for found in finder.find_matches(f"{pin.name}=={pin.version}", allow_yanked=True):
                    data = client.get(found.link.normalized).content
                    if sha256(data) in pin.hashes:
                        return found.link.filename, data
            said = ""
        except (httpx.HTTPError, OSError, ValueError) as error:
            said = f" The error: {_without_logins(str(error))}"
        cause = f"no index gave a wheel of {pin.name} {pin.version} for here, or its pinned source"
        raise NotFetched(cause, hint=_INDEX_HINT + said)

    def install(self, pins: Sequence[Pin], target: Path) -> None:
        (self.scratch / "pins.txt").write_text("".join(map(str, pins)))
        self.run("install", "--no-deps", "--require-hashes", "-rpins.txt", f"--target={target}")
