"""The docker SDK, over whichever transport reaches the node."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import docker
import docker.errors
import requests.adapters
import urllib3
import urllib3.connection

from sealrun.manifests.errors import NodeFailed
from sealrun.manifests.inputs.settings import NodeSettings, RemoteSettings
from sealrun.runners.transports.base import Transport

START_IT = "Start one, set DOCKER_HOST to its socket, or join the `docker` group."

_TIMEOUT_S = 120
_DOCKER_ERRORS = (docker.errors.DockerException, OSError, urllib3.exceptions.HTTPError)


def socket_of(settings: NodeSettings) -> str:
    given = "" if isinstance(settings, RemoteSettings) else os.environ.get("DOCKER_HOST", "")
    # An engine reached by TCP or SSH is on another machine, and so not this node's.
    from_environment = given.removeprefix("unix://") if given.startswith("unix://") else None
    return settings.docker_socket or from_environment or "/var/run/docker.sock"


class _TransportAdapter(requests.adapters.HTTPAdapter):
    """One small pool. The SDK's own has one for each URL, and sshd allows ten sessions."""

    def __init__(self, transport: Transport, path: str) -> None:
        super().__init__()

        class ThroughTransport(urllib3.connection.HTTPConnection):
            def connect(self) -> None:
                self.sock = transport.open(path)
                self.sock.settimeout(_TIMEOUT_S)

        self._pool = urllib3.HTTPConnectionPool("docker", maxsize=2)
        self._pool.ConnectionCls = ThroughTransport

    def get_connection_with_tls_context(self, *_: Any, **__: Any) -> urllib3.HTTPConnectionPool:
        return self._pool

    def request_url(self, request: requests.PreparedRequest, proxies: Any) -> str:
        return request.path_url

    def close(self) -> None:
        self._pool.close()


@contextmanager
def docker_errors(doing: str) -> Iterator[None]:
    try:
        yield
    except _DOCKER_ERRORS as error:
        said = getattr(error, "explanation", None) or type(error).__name__
        raise NodeFailed(f"Docker could not {doing}: {str(said)[:400]}") from error


def connect(
    transport: Transport, settings: NodeSettings
) -> tuple[docker.APIClient, dict[str, Any]]:
    """A client, and the engine's version."""
    path = socket_of(settings)
    adapter = _TransportAdapter(transport, path)

    def client(version: str) -> docker.APIClient:
        # With a version given, the constructor makes no connection of its own.
        api = docker.APIClient(f"unix://{path}", version=version, timeout=_TIMEOUT_S)
        api.trust_env = False
        api.mount("http+docker://", adapter)
        return api

    with docker_errors("be reached"):
        version = client("1.41").version(api_version=False)
        return client(version["ApiVersion"]), version


def engine_answers(transport: Transport, settings: NodeSettings) -> bool:
    try:
        connect(transport, settings)[0].close()
    except NodeFailed:
        return False
    return True
