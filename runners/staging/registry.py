"""Asking an image's registry about it, without pulling it and without a login."""

import ipaddress
import json
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from urllib.request import parse_http_list, parse_keqv_list

import httpx
from pydantic import Field

from sealrun.manifests.errors import NotFetched
from sealrun.manifests.fields import StoredModel
from sealrun.manifests.io.digests import sha256
from sealrun.manifests.logs import log
from sealrun.runners.agent.common import Json
from sealrun.runners.staging import addresses

_MANIFEST_TYPES = (
    "application/vnd.oci.image.index.v1+json",
    "application/vnd.oci.image.manifest.v1+json",
    "application/vnd.docker.distribution.manifest.list.v2+json",
    "application/vnd.docker.distribution.manifest.v2+json",
)
_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}
_LARGEST_BYTES = 2**22
_DIGEST = "Docker-Content-Digest"
FAILURES = (httpx.HTTPError, httpx.InvalidURL, ValueError, LookupError, TypeError, AttributeError)
# Behind a proxy, a look-up may take seconds to fail, and each layer would wait for one.
_leads_to_public = cache(addresses.leads_to_public)


def registry_of(name: str) -> str:
    """As Docker reads a name: its first part is a registry only if it looks like a host."""
    host, slash, _ = name.partition("/")
    return host if slash and (re.search(r"[.:]", host) or host == "localhost") else "docker.io"


def repository_url(name: str) -> httpx.URL:
    host = registry_of(name)
    path = name.removeprefix(f"{host}/")
    if host in ("docker.io", "index.docker.io"):
        host, path = "registry-1.docker.io", path if "/" in path else f"library/{path}"
    return httpx.URL(f"https://{host}/v2/{path.partition(':')[0]}/")


class ImageConfig(StoredModel):
    """What an image says of how to run it."""

    env: list[str] | None = Field(None, alias="Env")
    entrypoint: list[str] | None = Field(None, alias="Entrypoint")
    cmd: list[str] | None = Field(None, alias="Cmd")
    working_dir: str | None = Field(None, alias="WorkingDir")
    volumes: dict[str, object] | None = Field(None, alias="Volumes")

    @property
    def variables(self) -> dict[str, str]:
        pairs = (entry.partition("=")[::2] for entry in self.env or [])
        return {name: value for name, value in pairs if name}


@dataclass(frozen=True)
class Layer:
    sha256: str
    size: int
    # The hash of its plain tar, by the image's config.
    diff_id: str


@dataclass(frozen=True)
class Image:
    """For one platform. Each part was checked by the digest that the part above gives for it."""

    name: str
    # An engine's id for it is one of these: the hash of its config, its manifest or its index.
    ids: list[str]
    platform: str
    config: ImageConfig
    layers: list[Layer]
    # Where anybody can have the layers. None if they came from this machine's Docker.
    url: httpx.URL | None


class OtherPlatform(NotFetched):
    def __init__(self, image: str, machine: str) -> None:
        cause = f"the image is not built for the node, which is {platform_of(machine)}"
        super().__init__(cause, place=image, hint="Pin one that is, or choose another node.")


def platform_of(machine: str) -> str:
    return f"linux/{_ARCHITECTURES.get(machine, machine)}"


def hash_in(digest: str) -> str:
    """It will name a file."""
    if not re.fullmatch(r"sha256:[0-9a-f]{64}", digest):
        raise ValueError("the digest is not SHA-256")
    return digest.removeprefix("sha256:")


def in_words(error: Exception) -> str:
    """Not the error's own, which could quote a signed address."""
    if isinstance(error, httpx.HTTPStatusError):
        return f"its registry answered {error.response.status_code}"
    if isinstance(error, httpx.HTTPError):
        return f"its registry could not be asked ({type(error).__name__})"
    return "no registry gives a sound image of that digest"


def registry_variables(image: str) -> dict[str, str] | None:
    found = public_image(image)
    return found.config.variables if found else None


def public_image(image: str, machine: str = "x86_64") -> Image | None:
    """None if its registry does not give a stranger one for that machine."""
    try:
        return read_image(image, machine)
    except (*FAILURES, OtherPlatform):
        log.warning("image-not-read", image=image)
        return None


def read_image(image: str, machine: str) -> Image:
    """`machine` is as `uname -m` says. Raises one of FAILURES, or OtherPlatform."""
    name, _ = image.split("@")
    url = repository_url(name)
    if _is_private(url.host):
        # Such a registry often has no certificate, and each reply is checked by its digest.
        with suppress(httpx.TransportError):
            return _read(url.copy_with(scheme="http"), image, machine)
    return _read(url, image, machine)


@contextmanager
def open_blob(
    image: Image, layer: Layer, start: int = 0, *, follow: bool = True
) -> Iterator[httpx.Response]:
    if image.url is None:
        raise LookupError("no registry has it")
    path = f"blobs/sha256:{layer.sha256}"
    headers = {"Accept-Encoding": "identity"} | ({"Range": f"bytes={start}-"} if start else {})
    with (
        _client(image.url, image.ids[1]) as client,
        client.stream("GET", path, headers=headers, follow_redirects=follow) as reply,
    ):
        yield reply


def address_for_node(image: Image, layer: Layer) -> str | None:
    """One that takes no token: the registry's own, or the signed one to which it redirects."""
    with suppress(*FAILURES), open_blob(image, layer, follow=False) as reply:
        if reply.next_request:
            return str(reply.next_request.url)
        if reply.is_success and "Authorization" not in reply.request.headers:
            return str(reply.url)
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
    def stays_public(request: httpx.Request) -> None:
        """A registry chooses where it redirects to, and where its token is fetched from."""
        to = request.url
        is_elsewhere = (to.scheme, to.netloc) != (url.scheme, url.netloc)
        if is_elsewhere and not _leads_to_public(to.host) and _leads_to_public(url.host):
            raise ValueError("a public registry points at a private address")

    with httpx.Client(
        event_hooks={"request": [stays_public]},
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


def _read(url: httpx.URL, image: str, machine: str) -> Image:
    digest = pinned = image.partition("@")[2]
    with _client(url, digest) as client:
        manifest = _document(client, f"manifests/{digest}", digest)
        if "manifests" in manifest:
            # The plainest variant, such as amd64 before amd64/v3, runs on every such processor.
            fitting = {
                one["digest"]: one["platform"].get("variant", "")
                for one in manifest["manifests"]
                if _platform(one.get("platform") or {}) == platform_of(machine)
            }
            if not fitting:
                raise OtherPlatform(image, machine)
            digest = min(fitting, key=fitting.__getitem__)
            manifest = _document(client, f"manifests/sha256:{hash_in(digest)}", digest)
        config = manifest["config"]["digest"]
        described = _document(client, f"blobs/sha256:{hash_in(config)}", config)
    layers = [
        Layer(hash_in(layer["digest"]), max(0, int(layer["size"])), hash_in(diff_id))
        for layer, diff_id in zip(manifest["layers"], described["rootfs"]["diff_ids"], strict=True)
    ]
    settings = ImageConfig.model_validate(described.get("config") or {})
    return Image(image, [config, digest, pinned], _platform(described), settings, layers, url)


def _platform(described: Json) -> str:
    return f"{described.get('os')}/{described.get('architecture')}"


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
