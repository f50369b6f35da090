"""uv, with pip's settings for indexes and none of its own. It never builds a package."""

import json
import os
import re
import ssl
import subprocess
import sys
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path
from typing import cast

from packaging.specifiers import SpecifierSet

from sealrun.manifests.errors import BadInput, NotFetched
from sealrun.manifests.io.digests import sha256

_WITHOUT_HASH = re.compile(r"^([\w-]+)==(\S+)(?: ;[^\\\n]*)?$", re.M)
_NEEDS_A_BUILD = re.compile(r"Wheels are required for `([a-z0-9-]+)`")
_NEEDS_A_WHEEL = re.compile(r"source distribution is required for `([a-z0-9-]+)`")
INDEX_HINT = (
    "Check the network, and pip's settings, which are the ones used: PIP_INDEX_URL with its "
    "login, PIP_CERT, or pip.conf. Once the packages are installed, no network is needed."
)


class Unsolvable(Exception):
    """The indexes answered, and hold nothing that fits."""

    def __init__(self, said: str) -> None:
        self.without_wheels = set(_NEEDS_A_BUILD.findall(said))
        self.without_source = set(_NEEDS_A_WHEEL.findall(said))
        self.reason = said.partition(" hint: ")[0]


def _without_logins(text: str) -> str:
    return re.sub(r"(?<=://)[^/\s]*@|\?[^\s`)]+", "", text)


class Sources:
    """Where pip would look on this machine, and how."""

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
    def trusted_hosts(self) -> list[str]:
        return self._settings.get("trusted-host", "").split()

    @property
    def _authorities(self) -> str:
        named = self._settings.get("cert") or os.environ.get("REQUESTS_CA_BUNDLE")
        return os.path.abspath(os.path.expanduser(named)) if named else ""

    def variables(self) -> dict[str, str]:
        """For uv. Some of its own would turn the check of hashes off, or add packages."""
        variables = {name: value for name, value in os.environ.items() if name[:3] != "UV_"}
        timeout = self._settings.get("timeout") or self._settings.get("default-timeout", "")
        pips = {
            "SSL_CERT_FILE": self._authorities,
            "SSL_CLIENT_CERT": self._settings.get("client-cert"),
            "HTTP_PROXY": self._settings.get("proxy"),
            "HTTPS_PROXY": self._settings.get("proxy"),
            "UV_HTTP_RETRIES": self._settings.get("retries"),
            "UV_HTTP_TIMEOUT": timeout.partition(".")[0],
        }
        return variables | {name: value for name, value in pips.items() if value}

    def files_of(self, name: str, versions: str, *, wheels: bool) -> Iterator[tuple[str, bytes]]:
        """Names and contents, newest first and unchecked. pip would run an sdist to fetch it."""
        from unearth import PackageFinder
        from unearth.auth import MultiDomainBasicAuth
        from unearth.fetchers import Fetcher, PyPIClient

        try:
            tls = ssl.create_default_context(cafile=self._authorities or None)
            if own := self._settings.get("client-cert"):
                tls.load_cert_chain(own)
            with PyPIClient(
                trusted_hosts=self.trusted_hosts,
                verify=tls,
                proxy=self._settings.get("proxy"),
                timeout=60,
            ) as client:
                client.auth = MultiDomainBasicAuth(prompting=False, index_urls=self.indexes)
                finder = PackageFinder(
                    cast(Fetcher, client),
                    index_urls=self.indexes,
                    find_links=self.links,
                    no_binary=[] if wheels else [name],
                    ignore_compatibility=True,
                )
                # Given no source, it would take the public index.
                del finder.sources[len(self.indexes) + len(self.links) :]
                early = bool(SpecifierSet(versions).prereleases)
                for found in finder.find_matches(name + versions, allow_prereleases=early):
                    reply = client.get(found.link.normalized)
                    yield found.link.filename, reply.raise_for_status().content
        except Exception as error:  # unearth's releases differ in their HTTP library.
            hint = f"{INDEX_HINT} For {name}{versions}: {_without_logins(str(error))}"
            raise NotFetched("a package could not be fetched", hint=hint) from error


class Resolver:
    def __init__(self, scratch: Path) -> None:
        self.scratch, self.sources = scratch, Sources()

    def run(self, *arguments: str | Path, tables: Iterable[str] = ()) -> None:
        from uv import find_uv_bin

        # In a file, since other users can read a command line, and an address can hold a login.
        settings: dict[str, object] = {
            "index-strategy": "unsafe-best-match",  # As pip does.
            "no-index": not self.sources.indexes,
            # uv asks these first, and pins the files of the first that has a version. The main
            # index has those for all machines.
            "extra-index-url": self.sources.indexes[:-1],
            "find-links": self.sources.links,
            "allow-insecure-host": self.sources.trusted_hosts,
            "system-certs": True,
        }
        if self.sources.indexes:
            settings["index-url"] = self.sources.indexes[-1]
        lines = [f"{key} = {json.dumps(value)}" for key, value in settings.items()]
        (self.scratch / "uv.toml").write_text("\n".join([*lines, *tables]))
        command = [find_uv_bin(), "pip", *arguments, "--only-binary=:all:", "--color=never"]
        command += ["--config-file=uv.toml", "--cache-dir=cache", f"--python={sys.executable}"]
        done = subprocess.run(
            command,
            cwd=self.scratch,
            env=self.sources.variables() | {"UV_NO_WRAP": "1"},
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
        cause = "the packages could not be fetched"
        if "Hash mismatch" in said:
            cause = "a package that the index gave is not the one that is pinned"
        return NotFetched(cause, hint=f"{INDEX_HINT} uv said:\n{said[-1200:]}")

    def lock(
        self, python: str, *options: str, preferred: str = "", tables: Iterable[str] = ()
    ) -> str:
        """Of wanted.txt in the scratch folder, for any machine with that Python or a newer one."""
        # uv keeps what it can of the file that it replaces.
        (path := self.scratch / "lock.txt").write_text(preferred)
        options += ("-olock.txt", "--generate-hashes", "--no-header", "--no-annotate")
        options += ("--universal", f"--python-version={python}")
        self.run("compile", "wanted.txt", *options, tables=tables)
        return _WITHOUT_HASH.sub(self._hashed, path.read_text())

    def _hashed(self, entry: re.Match[str]) -> str:
        """uv leaves out the hashes that an index does not list."""
        files = self.sources.files_of(entry[1], f"=={entry[2]}", wheels=True)
        hashes = sorted({sha256(data) for _, data in files})
        return " \\\n    ".join([entry[0], *(f"--hash=sha256:{digest}" for digest in hashes)])

    def has_wheel(self, name: str, version: str) -> bool:
        try:
            self.run("install", "--dry-run", "--no-deps", "--target=none", f"{name}=={version}")
        except Unsolvable:
            return False
        return True

    def install(self, pins: Iterable[object], target: Path) -> None:
        (self.scratch / "pins.txt").write_text("".join(map(str, pins)))
        self.run("install", "--no-deps", "--require-hashes", "-rpins.txt", f"--target={target}")
