"""What an image's tag or short id means at present."""

import re

import docker.errors
import docker.utils
import httpx

from sealrun.manifests.errors import BadInput, NodeFailed, ProviderFailed
from sealrun.manifests.inputs.settings import LocalSettings
from sealrun.runners.sandboxes.docker_client import connect, docker_errors
from sealrun.runners.staging import registry
from sealrun.runners.transports.local import LocalTransport

_HINT = (
    "Check the name and tag. A private image needs Docker on this machine, and `docker login`. "
    "Or give the image as NAME@sha256:DIGEST."
)


def resolve(image: str, *, anonymous: bool = False) -> str:
    """NAME@DIGEST, or the id of an image that only this machine has.

    With `anonymous`, neither this machine's images nor its logins count.
    """
    is_id = re.fullmatch(r"(sha256:)?[0-9a-f]{12,64}", image)
    name, tag = docker.utils.parse_repository_tag(image)
    if anonymous:
        return f"{name}@{_ask_registry(name, tag or 'latest', image)}"
    try:
        engine = connect(LocalTransport(), LocalSettings())[0]
    except NodeFailed as error:
        if is_id:
            cause = "is an image's id, and no Docker engine answers on this machine"
            raise BadInput(cause, place=image, hint="Start the one that built it.") from error
        return f"{name}@{_ask_registry(name, tag or 'latest', image)}"
    with engine, docker_errors("look the image up"):
        try:
            # As with `docker run`, this machine's image of that name comes first.
            found = engine.inspect_image(image)
        except docker.errors.ImageNotFound as error:
            if is_id:
                hint = "`docker images` lists the ids. Build or load it on this machine."
                raise BadInput("is not in this machine's Docker", place=image, hint=hint) from error
            if digest := _published(engine, f"{name}:{tag or 'latest'}"):
                return f"{name}@{digest}"
            cause = "is neither on this machine, nor to be had from its registry"
            raise BadInput(cause, place=image, hint=_HINT) from error
        # Newer engines list a digest even for an image that was never pushed.
        for listed in () if is_id else found.get("RepoDigests") or ():
            pinned = f"{name}@{listed.partition('@')[2]}"
            if _published(engine, pinned):
                return pinned
        return str(found["Id"])


def is_public(image: str) -> bool:
    """Whether its registry shows it to anybody. The reply is checked against the digest."""
    name, tag = docker.utils.parse_repository_tag(image)
    try:
        pinned = image if "@" in image else f"{name}@{registry.digest_of(name, tag or 'latest')}"
        registry.read_image(pinned, "x86_64")
    except registry.OtherPlatform:
        return True
    except registry.FAILURES as error:
        status = error.response.status_code if isinstance(error, httpx.HTTPStatusError) else 0
        if isinstance(error, httpx.TransportError) or status == 429 or status >= 500:
            hint = "Check the network, and try again."
            raise ProviderFailed(registry.in_words(error), place=image, hint=hint) from error
        return False
    return True


def _published(engine: docker.APIClient, image: str) -> str | None:
    try:
        return str(engine.inspect_distribution(image)["Descriptor"]["digest"])
    except docker.errors.APIError:
        return None


def _ask_registry(name: str, tag: str, image: str) -> str:
    """A controller that only rents nodes needs no Docker of its own."""
    try:
        return registry.digest_of(name, tag)
    except registry.FAILURES as error:
        raise BadInput(registry.in_words(error), place=image, hint=_HINT) from error
