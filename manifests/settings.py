"""sealrun.toml: the workspace's nodes, spending caps and timestamp authority."""

from decimal import Decimal
from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, model_validator

from manifests.fields import Duration, Name, Usd, Written


def _absolute(path: str) -> str:
    if not path.startswith("/"):
        raise ValueError("must be an absolute path on the node")
    return path


def _private_url(url: str) -> str:
    parts = urlsplit(url)
    on_loopback = parts.hostname in ("127.0.0.1", "localhost", "::1")
    if parts.scheme != "https" and not (parts.scheme == "http" and on_loopback):
        raise ValueError("must be an https address, since credentials are sent to it")
    return url.rstrip("/")


NodePath = Annotated[str, AfterValidator(_absolute)]
# The agent's socket lies below it, and a socket's path holds 107 bytes.
WorkDir = Annotated[str, Field(max_length=48), AfterValidator(_absolute)]
ApiUrl = Annotated[str, AfterValidator(_private_url)]


class NodeSettings(Written):
    work_dir: WorkDir = "/var/tmp"
    docker_socket: NodePath | None = None
    search: list[NodePath] = Field(default_factory=list)
    # A login in the address would be handed to a stranger's install script.
    package_index: Annotated[str, Field(pattern=r"^https?://[^@\s]+$")] | None = None
    mirrors: list[str] = Field(default_factory=list)


class LocalSettings(NodeSettings):
    kind: Literal["local"] = "local"


class RemoteSettings(NodeSettings):
    downloads: Literal["auto", "node", "controller"] = "auto"
    hub_url: str | None = None
    reconnect_timeout: Duration = 120


class SshSettings(RemoteSettings):
    kind: Literal["ssh"] = "ssh"
    host: str
    port: int = Field(22, ge=1, le=65535)
    user: str = "root"
    key_file: str | None = None
    host_key: Annotated[str, Field(pattern=r"^SHA256:[A-Za-z0-9+/]{43}$")] | None = None


class ProviderSettings(RemoteSettings):
    api_url: ApiUrl
    locations: list[str] = Field(default_factory=list)
    max_usd_per_hour: Usd | None = None
    requests_per_minute: int = Field(55, ge=1, le=10**6)
    spot: bool = False
    ready_timeout: Duration = 900
    poll: Duration = 3
    # How long a new resource may be missing from the provider's lists.
    settle: Duration = 120
    release_timeout: Duration = 600


class VerdaSettings(ProviderSettings):
    kind: Literal["verda"] = "verda"
    api_url: ApiUrl = "https://api.verda.com/v1"
    client_id_env: str = "VERDA_CLIENT_ID"
    client_secret_env: str = "VERDA_CLIENT_SECRET"
    instance_type: str | None = None
    image: str | None = None


class LiumSettings(ProviderSettings):
    kind: Literal["lium"] = "lium"
    api_url: ApiUrl = "https://lium.io/api"
    api_key_env: str = "LIUM_API_KEY"
    image: str = "daturaai/pytorch:2.12.0-py3.12-cuda13.0.2-devel-ubuntu24.04-dind"
    work_dir: WorkDir = "/workspace"


AnyNodeSettings = Annotated[
    LocalSettings | SshSettings | VerdaSettings | LiumSettings, Field(discriminator="kind")
]


class Budget(Written):
    attempt_usd: Usd = Decimal(10)
    total_usd: Usd = Decimal(100)


class Timestamps(Written):
    url: Annotated[str, Field(pattern=r"^https?://")]
    certificate: str


class Settings(Written):
    version: Literal[1] = 1
    id: Annotated[str, Field(pattern=r"^[0-9a-f]{8}$")] | None = None
    node: Name | None = None
    reap_scheduled: bool = False
    # A scoring profile's file, from the workspace's folder. Default: the bundled one.
    profile: Annotated[str, Field(pattern=r"^[^\x00]+$")] | None = None
    budget: Budget = Budget()
    timestamps: Timestamps | None = None
    nodes: dict[Name, AnyNodeSettings] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _local_is_local(self) -> Self:
        if "local" in self.nodes and self.nodes["local"].kind != "local":
            raise ValueError('the node named "local" must have kind = "local"')
        return self
