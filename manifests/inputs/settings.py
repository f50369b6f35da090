"""sealrun.toml: the workspace's nodes, spending caps, intake and timestamp authority."""

import re
from decimal import Decimal
from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from sealrun.manifests.fields import Duration, Name, PublicUrl, Reason, Size, Usd, UserModel

NEWEST_EDITION = 2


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


def _one_word(text: str) -> str:
    if not re.fullmatch(r"[!-~]+", text) or text.startswith("-"):
        raise ValueError("must be one word, which does not start with '-'")
    return text


def _host(text: str) -> str:
    if not re.fullmatch(r"([\w.-]+|\[[0-9a-fA-F:.]+\])(:\d+)?", text, re.A):
        raise ValueError('must be HOST or HOST:PORT in quotes, such as "api.example.org"')
    return text.lower().removesuffix(":443")


def _as_words(command: object) -> object:
    if isinstance(command, str):
        raise ValueError(
            'must be a list of words, such as ["./machine", "create"]; no shell reads it'
        )
    return command


def _runnable(command: list[str]) -> list[str]:
    if not command or not command[0] or any("\0" in word for word in command):
        raise ValueError("must start with a program, and hold no NUL character")
    return command


NodePath = Annotated[str, AfterValidator(_absolute)]
# The agent's socket lies below it, and a socket's path holds 107 bytes.
WorkDir = Annotated[str, Field(max_length=48), AfterValidator(_absolute)]
ApiUrl = Annotated[str, AfterValidator(_private_url)]
Word = Annotated[str, AfterValidator(_one_word)]
OneLine = Annotated[str, Field(pattern=r"^[^\x00-\x1f]*$")]
Command = Annotated[list[str], BeforeValidator(_as_words), AfterValidator(_runnable)]


class NodeSettings(UserModel):
    work_dir: WorkDir = "/var/tmp"
    docker_socket: NodePath | None = None
    search: list[NodePath] = Field(default_factory=list)
    # A login in the address would be handed to a stranger's install script.
    package_index: Annotated[str, Field(pattern=r"^https?://[^@\s]+$")] | None = None
    # A PEM file on the controller, from the workspace's folder: authorities that builds also trust.
    package_index_ca: Annotated[str, Field(pattern=r"^[^\x00]+$")] | None = None
    mirrors: list[str] = Field(default_factory=list)
    # The most that an image may unpack to, where there is no Docker.
    image_gb: float = Field(100, gt=0, le=10**6)

    @property
    def image_bytes(self) -> int:
        return int(self.image_gb * 10**9)


class CacheSettings(UserModel):
    """For nodes whose disk outlives an attempt."""

    cache_dir: Annotated[NodePath, Field(pattern=r"^[^\x00]+$")] | None = None
    cache_gb: float = Field(200, gt=0, le=10**6)


class LocalSettings(NodeSettings, CacheSettings):
    kind: Literal["local"] = "local"


class RemoteSettings(NodeSettings):
    downloads: Literal["auto", "node", "controller"] = "auto"
    hub_url: str | None = None
    reconnect_timeout: Duration = 120


class Login(UserModel):
    host: Word
    # Left out, these come from the ssh config.
    port: int | None = Field(None, ge=1, le=65535)
    user: OneLine | None = None
    key_file: OneLine | None = None
    ssh_config: OneLine | None = None
    host_key: Annotated[str, Field(pattern=r"^SHA256:[A-Za-z0-9+/]{43}$")] | None = None


class SshSettings(RemoteSettings, Login, CacheSettings):
    kind: Literal["ssh"] = "ssh"


class SlurmSettings(RemoteSettings, CacheSettings):
    kind: Literal["slurm"] = "slurm"
    # Without one, Slurm's programs run on this machine.
    login: Login | None = None
    programs: NodePath | None = None
    python: Word = "python3"
    partition: Word | None = None
    account: Word | None = None
    qos: Word | None = None
    constraint: Word | None = None
    reservation: Word | None = None
    exclude: Word | None = None
    gres: Word = "gpu"
    queue_timeout: Duration = 4 * 3600
    # How long a job without an agent waits for the controller.
    idle_timeout: Duration = 300
    poll: Duration = 5
    settle: Duration = 120
    release_timeout: Duration = 300


class RentedSettings(RemoteSettings):
    ready_timeout: Duration = 900
    poll: Duration = 3
    # How long a new resource may be missing from the provider's lists.
    settle: Duration = 120
    release_timeout: Duration = 600


class CommandSettings(RentedSettings):
    kind: Literal["command"] = "command"
    create: Command
    destroy: Command
    exists: Command
    list: Command | None = None
    account: Command | None = None
    # For `exists`, `list` and `account`.
    ask_timeout: Duration = 120
    poll: Duration = 10
    usd_per_hour: Usd
    billing_step: Duration = 60
    instance_type: str | None = None
    location: str = "location not declared"
    gpu: str | None = None
    gpus: int | None = Field(None, ge=1, le=64)
    gpu_memory_gb: float = Field(0, ge=0)
    untrusted_hosts: bool = False

    @model_validator(mode="after")
    def _cards_are_named(self) -> Self:
        if (self.gpus or self.gpu_memory_gb) and not self.gpu:
            raise ValueError('needs `gpu`, the name of the card, such as "H100"')
        return self


class ProviderSettings(RentedSettings):
    api_url: ApiUrl
    locations: list[str] = Field(default_factory=list)
    max_usd_per_hour: Usd | None = None
    requests_per_minute: int = Field(55, ge=1, le=10**6)
    spot: bool = False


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
    LocalSettings | SshSettings | SlurmSettings | CommandSettings | VerdaSettings | LiumSettings,
    Field(discriminator="kind"),
]


class Budget(UserModel):
    attempt_usd: Usd = Decimal(10)
    total_usd: Usd = Decimal(100)


class Timestamps(UserModel):
    url: Annotated[str, Field(pattern=r"^https?://")]
    certificate: str


class HostGrant(UserModel):
    """What every submission that is hosted at one address gets."""

    key_env: Annotated[str, Field(pattern=r"^[A-Z_][A-Z0-9_]*$")] | None = None
    # The reason for the waiver.
    untrusted_host: Reason | None = None


class Intake(UserModel):
    """What `accept` does with a stranger's submission."""

    pool: Name | None = None
    # How many submissions one author may have on each pool.
    per_author: int | None = Field(None, ge=0, strict=True)
    # Where to submit.
    url: PublicUrl | None = None
    # The most that a folder may hold.
    files: int = Field(2000, ge=1)
    size: Size = 256 * 2**20
    # The most that a row may have of its keys of these names.
    gpus: int = Field(1, ge=0)
    gpu_memory_gb: float = Field(200, ge=0)
    disk_gb: int = Field(500, ge=10)
    lease: Duration = 4 * 3600
    request_timeout: Duration = 600
    memory: Size = 256 * 2**30
    processes: int = Field(32768, ge=8)
    tmp: Size = 64 * 2**30
    shm: Size = 64 * 2**30
    out: Size = 2**30
    # Gated or private repositories on the Hub that any submission may use, as patterns.
    repos: list[str] = Field(default_factory=list)
    hosts: dict[Annotated[str, AfterValidator(_host)], HostGrant] = Field(default_factory=dict)


class Settings(UserModel):
    version: Literal[1] = 1
    id: Annotated[str, Field(pattern=r"^[0-9a-f]{8}$")] | None = None
    # The board's title, and where its site is published.
    title: Reason | None = None
    url: PublicUrl | None = None
    node: Name | None = None
    # Whether another machine runs `sealrun reap` regularly. It silences a warning.
    reap_scheduled: bool = False
    # A scoring profile's file, from the workspace's folder. Default: the bundled one.
    profile: Annotated[str, Field(pattern=r"^[^\x00]+$")] | None = None
    # Which of a task's bundled profiles that is. `init` writes the newest.
    profile_edition: int = Field(1, ge=1, le=NEWEST_EDITION, strict=True)
    budget: Budget = Budget()
    intake: Intake = Intake()
    timestamps: Timestamps | None = None
    nodes: dict[Name, AnyNodeSettings] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _local_is_local(self) -> Self:
        if "local" in self.nodes and self.nodes["local"].kind != "local":
            raise ValueError('the node named "local" must have kind = "local"')
        return self
