"""Asking an image's registry about it, without pulling it and without a login."""

import ipaddress
import json
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from urllib.request import parse_http_list, parse_keqv_list

import httpx

from sealrun.manifests.io.digests import sha256
from sealrun.manifests.logs import log
from sealrun.runners.agent.common import Json

_MANIFEST_TYPES = (
    "application/vnd.oci.image.index.v1+json",
    "application/vnd.oci.image.manifest.v1+json",
    "application/vnd.docker.distribution.manifest.list.v2+json",
    "application/vnd.docker.distribution.manifest.v2+json",
)
_LARGEST_BYTES = 2**22
_DIGEST = "Docker-Content-Digest"
FAILURES = (httpx.HTTPError, httpx.InvalidURL, ValueError, LookupError, TypeError, AttributeError)


def variables_of(config: Json | None) -> dict[str, str]:
    return dict(entry.partition("=")[::2] for entry in (config or {}).get("Env") or [])


def repository_url(name: str) -> httpx.URL:
    """As Docker reads a name: its first part is a registry only if it looks like a host."""
    host, slash, path = name.partition("/")
    if not (slash and (re.search(r"[.:]", host) or host == "localhost")):
        host, path = "docker.io", name
    if host in ("docker.io", "index.docker.io"):
        host, path = "registry-1.docker.io", path if "/" in path else f"library/{path}"
    return httpx.URL(f"https://{host}/v2/{path.partition(':')[0]}/")


@dataclass(frozen=True)
class PublicImage:
    """As it is for x86-64."""

    # An engine's id for it is one of these: the hash of its config, its manifest or its index.
    ids: list[str]
    variables: dict[str, str]


def registry_variables(image: str) -> dict[str, str] | None:
    found = public_image(image)
    return found.variables if found else None


def public_image(image: str) -> PublicImage | None:
    """None if its registry does not tell a stranger."""
    name, _, digest = image.partition("@")
    try:
        url = repository_url(name)
        if _is_private(url.host):
            # Such a registry often has no certificate, and each reply is checked by its digest.
            with suppress(httpx.TransportError):
                return _read(url.copy_with(scheme="http"), digest)
        return _read(url, digest)
    except FAILURES:
        log.warning("image-not-read", image=image)
        return None


def _is_private(host: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_private
    return host == "localhost"


def digest_of(name: str, tag: str) -> str:
    url = repository_url(name)
    # Nothing can check this reply, so off this machine it takes TLS.
    if url.host in ("localhost", "127.0.0.1"):
        url = url.copy_with(scheme="http")
    with _client(url, tag) as client:
        digest: str = client.head(f"manifests/{tag}").raise_for_status().headers[_DIGEST]
        return digest


@contextmanager
def _client(url: httpx.URL, reference: str) -> Iterator[httpx.Client]:
    with httpx.Client(
        base_url=url,
        headers={"Accept": ", ".join(_MANIFEST_TYPES)},
        timeout=15,
        follow_redirects=True,
        trust_env=not _is_private(url.host),
    ) as client:
        reply = client.head(f"manifests/{reference}")
        if reply.status_code == 400:
            raise httpx.ProtocolError("it wants TLS")
        kind, _, challenge = reply.headers.get("WWW-Authenticate", "").partition(" ")
        if reply.status_code == 401 and kind.lower() == "bearer":
            # Even a public image takes a token, which anybody is given.
            asked = parse_keqv_list(parse_http_list(challenge))
            given = _document(client, str(httpx.URL(asked.pop("realm"), params=asked)))
            token = given.get("token") or given["access_token"]
            client.headers["Authorization"] = f"Bearer {token}"
        yield client


def _read(url: httpx.URL, digest: str) -> PublicImage:
    pinned = digest
    with _client(url, digest) as client:
        manifest = _document(client, f"manifests/{digest}", digest)
        if "manifests" in manifest:
            by_platform = {
                (platform.get("os"), platform.get("architecture")): entry["digest"]
                for entry in manifest["manifests"]
                if (platform := entry.get("platform"))
            }
            digest = by_platform["linux", "amd64"]
            manifest = _document(client, f"manifests/{digest}", digest)
        config = manifest["config"]["digest"]
        variables = variables_of(_document(client, f"blobs/{config}", config).get("config"))
        return PublicImage([config, digest, pinned], variables)


def _document(client: httpx.Client, path: str, digest: str | None = None) -> Json:
    body = b""
    with client.stream("GET", path) as reply:
        for chunk in reply.raise_for_status().iter_bytes():
            body += chunk
            if len(body) > _LARGEST_BYTES:
                raise ValueError("the reply is too large")
    if digest and digest != f"sha256:{sha256(body)}":
        raise ValueError("the reply is not what its digest names")
    return dict(json.loads(body))
