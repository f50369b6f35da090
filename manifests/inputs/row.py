"""row.toml: one system to measure, and the terms on which it is measured."""

import math
import re
from collections import Counter
from datetime import UTC, date, datetime
from functools import cached_property
from typing import Annotated, Any, ClassVar, Literal, Self, cast

from pydantic import (
    AfterValidator,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationInfo,
    field_validator,
    model_validator,
)
from pydantic_core import PydanticKnownError

from sealrun.manifests import upgrade
from sealrun.manifests.evidence.rentals import MachineNeeds
from sealrun.manifests.fields import (
    Argument,
    Duration,
    Name,
    PublicUrl,
    Reason,
    Route,
    Sha256,
    Size,
    Usd,
    UserModel,
)
from sealrun.manifests.inputs.api import Api
from sealrun.manifests.inputs.kinds import SandboxKind
from sealrun.manifests.inputs.prices import Pricing
from sealrun.manifests.inputs.variables import is_credential
from sealrun.manifests.io.parsing import validate

ROW_FILE = "row.toml"
# Of our server in front of a function. No server of a row's own is likely to want it.
FUNCTION_PORT = 18411
_NEED_A_NODE = ("serve", "services", "environment", "build", "hardware", "node", "sandbox")


def is_pinned_image(image: str) -> bool:
    """A registry's digest or a whole id. A tag can move, and a short id can come to fit two."""
    return bool(re.fullmatch(r"([a-z0-9][\w./:-]*@)?sha256:[0-9a-f]{64}", image))


def _an_image(image: str) -> str:
    tagged = r"([a-zA-Z0-9.-]+(:[0-9]+)?/)?[a-z0-9][a-z0-9._/-]*(:\w[\w.-]*)?"
    if not (is_pinned_image(image) or re.fullmatch(tagged, image, re.A)):
        raise ValueError("must be NAME:TAG, NAME@sha256:<64 hex digits>, or an image's id")
    return image


def _a_function(name: str) -> str:
    if name.count(":") != 1 or not all(part.isidentifier() for part in re.split("[.:]", name)):
        raise ValueError('must be MODULE:FUNCTION, such as "mine:decide" for `decide` in mine.py')
    if ".py:" in name:
        raise ValueError("names a module, so leave out the .py")
    return name


def _a_capability(value: object) -> str:
    found = re.fullmatch(r"([1-9]|[12][0-9])(?:\.([0-9]))?", str(value))
    if not found:
        raise ValueError('must be a version such as "8.0" (for sm_80) or "12.0" (for sm_120)')
    return f"{found[1]}.{found[2] or 0}"


def _no_credentials(env: dict[str, str]) -> dict[str, str]:
    for name in env:
        if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
            raise ValueError(f"{name!r} is not a variable's name")
        if is_credential(name):
            raise ValueError(f"{name} is named like a credential, and the system gets none")
    return env


def _a_moment(value: object) -> datetime:
    """A bare day is its midnight, and a time without a zone is in UTC."""
    try:
        moment = datetime.fromisoformat(str(value) if isinstance(value, str | date) else "")
    except ValueError:
        raise ValueError("must be a day or a time, as 2026-10-06 or 2026-10-06T14:30:00Z") from None
    if not 1970 <= moment.year < 9999:
        raise ValueError("must be in a year from 1970 to 9998")
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


def _a_score(value: object) -> object:
    if isinstance(value, dict):
        raise ValueError('is a table. A name with a dot needs quotes, as in "JevBench 1.6" = 61.5')
    is_number = type(value) is int or (type(value) is float and math.isfinite(value))
    if not (is_number or (isinstance(value, str) and value.strip())):
        raise ValueError('must be a number, or text such as "61.5% on the open split"')
    return value


PythonVersion = Annotated[str, Field(pattern=r"^3\.\d+$")]


class WeightSource(UserModel):
    """Where a snapshot comes from. The manifest repeats this, to tell when it is stale."""

    name: Name
    path: Argument | None = None
    repo: Annotated[str, Field(pattern=r"^\w[\w.-]*(/\w[\w.-]*)?$")] | None = None
    revision: Annotated[str, Field(pattern=r"^\w[\w+-]*([./][\w+-]+)*$")] | None = None
    include: list[str] = Field(default_factory=list)
    exclude: list[str] = Field(default_factory=list)

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if (self.path is None) == (self.repo is None):
            raise ValueError("needs either `path` or `repo`, and not both")
        if self.path is not None and self.revision is not None:
            raise ValueError("`revision` goes with `repo`, not with `path`")
        return self


class Weights(WeightSource):
    total_files: int | None = Field(None, ge=1)
    total_bytes: int | None = Field(None, ge=0)
    hub_cache: bool = False
    # A public base that others build on too. It is no part of the system's identity.
    shared: bool = False
    # With `author_code = false`: the server has its own code for what the auto_map names.
    unused_auto_map: bool = False

    @model_validator(mode="after")
    def _a_cache_is_by_repo(self) -> Self:
        if self.hub_cache and self.repo is None:
            raise ValueError("`hub_cache` needs a `repo` to be found under")
        return self


class Environment(UserModel):
    lock: Argument
    python: PythonVersion | None = None


class Build(UserModel):
    """An author's own install lines, run in a throwaway sandbox."""

    python: PythonVersion | None = None
    install: list[Argument] = Field(min_length=1)
    git: Annotated[str, Field(pattern=r"^(https?|ssh|git|file)://[!-~]+$")] | None = None
    ref: Annotated[str, Field(pattern=r"^\w[\w./+-]*$")] | None = None

    @model_validator(mode="after")
    def _git_is_pinned(self) -> Self:
        if (self.git is None) != (self.ref is None):
            raise ValueError("`git` and `ref` (a tag or a full commit) go together")
        if self.git and re.match(r"https?://[^/]*@", self.git):
            raise ValueError("`git` is published, so leave the login out and let git supply it")
        for line in self.lines("SOURCE"):
            if loose := re.search(r"git\+(?!\S+@[0-9a-f]{40}\b)\S+", line):
                raise ValueError(f"{loose[0]} can move; name it as `git` and `ref`, or by commit")
        return self

    def lines(self, checkout: str) -> list[str]:
        """The install lines, with the pinned checkout in place of its address."""
        address = re.escape((self.git or "").removesuffix(".git"))
        mention = rf"git\+{address}(\.git)?(@{re.escape(self.ref or '')})?(?![^\s\"'#])"
        return [
            re.sub(mention, f"file://{checkout}", line) if self.git else line
            for line in self.install
        ]


class Process(UserModel):
    command: list[Argument] = Field(min_length=1)
    port: int = Field(ge=1024, le=65535, strict=True)
    ready: Route | None = None


class Service(Process):
    name: Name


class Serve(Process):
    # Empty with a function, and where the image's own entry point runs.
    command: list[Argument] = Field(default_factory=list)
    # The default is one that no row can write, so a written port always counts in the row's hash.
    port: int = Field(0, ge=1024, le=65535, strict=True)
    function: Annotated[str, AfterValidator(_a_function)] | None = None
    image: Annotated[str, AfterValidator(_an_image)] | None = None
    code: Argument | None = None
    model: str = "default"
    env: Annotated[dict[str, Argument], AfterValidator(_no_credentials)] = Field(
        default_factory=dict
    )

    def with_one_way_to_start(self) -> Self:
        if self.function:
            if self.command or self.port or self.ready:
                raise ValueError(
                    "`function` takes the place of `command`, `port` and `ready`. "
                    "A server that it calls goes under [[services]]"
                )
        elif not (self.command or self.image):
            raise ValueError("needs `command` and `port`, or a `function`, or an `image`")
        elif not self.port:
            raise ValueError("needs the `port` on which the server listens")
        return self


class Hardware(UserModel):
    gpus: int | None = Field(None, ge=0, le=64)
    gpu: str | None = None
    gpu_memory_gb: float = Field(0, ge=0)
    disk_gb: int = Field(100, ge=10)
    cuda: Annotated[str, Field(pattern=r"^\d{1,2}(\.\d{1,2})?$")] | None = None
    # The least that will do.
    compute_capability: Annotated[str, BeforeValidator(_a_capability)] | None = None

    @property
    def needs(self) -> MachineNeeds:
        describes_a_card = bool(self.gpu or self.gpu_memory_gb or self.compute_capability)
        return MachineNeeds(
            int(describes_a_card) if self.gpus is None else self.gpus,
            self.gpu,
            self.gpu_memory_gb,
            self.disk_gb,
            self.cuda,
            least_capability=self.compute_capability,
        )


class Limits(UserModel):
    lease: Duration = 3600
    budget_usd: Usd | None = None
    start_timeout: Duration = 900
    request_timeout: Duration = 120
    # For a system that takes fewer requests at once than a pool allows.
    concurrency: int | None = Field(None, ge=1)
    median_latency: Duration | None = None
    time_margin: float = Field(1.5, ge=1)
    memory: Size | None = None
    processes: int = Field(4096, ge=8)
    tmp: Size = 4 * 2**30
    shm: Size = 4 * 2**30
    out: Size = 64 * 2**20


class DeclaredRefusal(UserModel):
    status: int = Field(ge=400, le=599)
    text: Reason

    @model_validator(mode="after")
    def _not_a_stop(self) -> Self:
        if self.status in (401, 402, 403, 429):
            raise ValueError(f"status {self.status} always stops a run, so it cannot be a refusal")
        return self


class ListedItem(UserModel):
    # Absent from the published copy of a row.
    id: str | int | None = None
    position: int = Field(ge=1)


class ExpectedRefusals(UserModel):
    items: list[ListedItem] | None = None
    tokenizer: str | None = None
    context_limit: int | None = Field(None, ge=1)
    overhead_tokens: int = Field(0, ge=0)
    count: Literal["request", "state"] = "request"

    @model_validator(mode="after")
    def _listed_or_counted(self) -> Self:
        counted = (self.tokenizer is not None, self.context_limit is not None)
        if counted != ((True, True) if self.items is None else (False, False)):
            raise ValueError("needs either `items`, or both `tokenizer` and `context_limit`")
        return self


class Waivers(UserModel):
    # Any other key is the name of a smoke check. Only the row's protocol knows those.
    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, Reason] = Field(init=False)

    untrusted_host: Reason | None = None
    swap: Reason | None = None
    gpu_idle: Reason | None = None
    gpu_used: Reason | None = None

    @property
    def of_checks(self) -> dict[str, str]:
        return self.__pydantic_extra__


class Submission(UserModel):
    """Where a row came from. `accept` writes it, and a stranger cannot."""

    url: PublicUrl | None = None
    # The account that sent it, which `author` need not be.
    by: Reason | None = None
    at: Annotated[datetime, BeforeValidator(_a_moment)] | None = None
    # Of the files as they were sent.
    sha256: Sha256 | None = None
    # The keys that only the operator may set, and that the operator let it have.
    granted: list[Reason] = Field(default_factory=list)


class Row(UserModel):
    # Any other key belongs to a protocol or a task, and is held as it is published. So a stored
    # row can be read without them. orchestrator/rows.py checks one that a person wrote.
    model_config = ConfigDict(extra="allow")

    version: Literal[1] = 1
    protocol: Literal["systemone", "chat"] = "systemone"
    pool: Name | None = None
    node: Name | None = None
    sandbox: SandboxKind | None = None
    title: str | None = None
    author: Reason | None = None
    licence: Reason | None = None
    links: dict[Reason, PublicUrl] = Field(default_factory=dict)
    # The author's word, and then the operator's.
    training_data: Reason | None = None
    self_reported: dict[Reason, Annotated[int | float | str, BeforeValidator(_a_score)]] = Field(
        default_factory=dict
    )
    review: Reason | None = None
    submission: Submission | None = None
    notes: list[Reason] = Field(default_factory=list)
    deviations: list[Reason] = Field(default_factory=list)
    # Another row, from which this one differs only in a prompt, a setting or a version.
    variant_of: Name | None = None
    require_smoke: bool = False
    author_code: bool = True
    # WEIGHTS/PATH of a tokenizer.json, with which the controller counts each item's tokens.
    tokenizer: str | None = None
    weights: list[Weights] = Field(default_factory=list)
    environment: Environment | None = None
    build: Build | None = None
    services: list[Service] = Field(default_factory=list)
    # A row has exactly one of these two.
    api: Api | None = None
    serve: Serve | None = Field(None, validate_default=True)
    hardware: Hardware = Hardware()
    limits: Limits = Limits()
    refusals: list[DeclaredRefusal] = Field(default_factory=list)
    expected_refusals: ExpectedRefusals | None = None
    waivers: Waivers = Waivers()
    pricing: Pricing | None = None

    @model_validator(mode="before")
    @classmethod
    def _api_needs_no_node(cls, data: Any) -> Any:
        has_api = isinstance(data, dict) and isinstance(data.get("api"), dict)
        if has_api and (clash := [key for key in _NEED_A_NODE if data.get(key)]):
            raise ValueError(f"[api] runs nothing on a node, so it cannot go with `{clash[0]}`")
        return data

    @field_validator("serve")
    @classmethod
    def _can_start(cls, serve: Serve | None, info: ValidationInfo) -> Serve | None:
        # An [api] that was refused is absent from the data, and has its own message.
        if info.data.get("api", True):
            return None
        if serve is None:
            raise PydanticKnownError("missing")
        return serve.with_one_way_to_start()

    @model_validator(mode="after")
    def _parts_agree(self) -> Self:
        for table, entries in (("weights", self.weights), ("services", self.services)):
            names = Counter(entry.name for entry in entries)
            if twice := [name for name, count in names.items() if count > 1]:
                raise ValueError(f"two [[{table}]] are named {twice[0]!r}")
        if self.image and self.environment and not self.environment.python:
            raise ValueError("with an image, [environment] needs the image's `python` version")
        if self.build and self.environment:
            raise ValueError("[build] and [environment] each make the environment; keep one")
        if self.build and not self.author_code:
            raise ValueError("[build] runs the author's code, so author_code cannot be false")
        ports = [part.port for part in (*self.services, self.serve) if part]
        if len(set(ports)) < len(ports) or (self.function and FUNCTION_PORT in ports):
            raise ValueError("two services have the same port")
        if self.services and not (self.function or self.server.command):
            raise ValueError("with [[services]], [serve] needs its `command` spelled out")
        return self

    def with_image(self, image: str) -> Self:
        return self.model_copy(update={"serve": self.server.model_copy(update={"image": image})})

    @property
    def tables(self) -> dict[str, Any]:
        """The keys of protocols and tasks."""
        return self.model_extra or {}

    @cached_property
    def _views(self) -> "dict[type[RowTables], RowTables]":
        return {}

    @property
    def server(self) -> Serve:
        """For the code that runs a row on a node."""
        assert self.serve
        return self.serve

    @property
    def model(self) -> str:
        """The name that requests ask for."""
        return (self.api or self.server).model

    @property
    def image(self) -> str | None:
        return self.serve.image if self.serve else None

    @property
    def code(self) -> str | None:
        return self.serve.code if self.serve else None

    @property
    def function(self) -> str | None:
        return self.serve.function if self.serve else None

    @property
    def port(self) -> int:
        """Of the row's own server. A task may put a service in front of it."""
        return FUNCTION_PORT if self.function else self.server.port

    @property
    def ready(self) -> str | None:
        return "/health" if self.function else self.server.ready

    def published(self) -> dict[str, Any]:
        """The terms, without item ids and without choices that a flag may override.

        Defaults are left out, so that a key added by a later release changes no row's hash.
        """
        hidden: dict[str, Any] = dict.fromkeys(("pool", "node", "sandbox"), True)
        hidden["expected_refusals"] = {"items": {"__all__": {"id"}}}
        terms = self.model_dump(mode="json", exclude_defaults=True, exclude=hidden)
        return {"version": self.version} | upgrade.in_row_order(terms, list(Row.model_fields))


class RowTables(UserModel):
    """The keys that a protocol, or a task of our own, adds at the top of a row."""

    # For `accept`: by table, the keys that a stranger may set, and those that name a file.
    # Any other key needs the operator's grant.
    free_keys: ClassVar[dict[str, str]] = {}
    path_keys: ClassVar[tuple[str, ...]] = ()

    @classmethod
    def of(cls, row: Row) -> Self:
        if cls not in row._views:
            own = {key: row.tables[key] for key in cls.model_fields if key in row.tables}
            hint = "Run `sealrun verify` on the attempt."
            row._views[cls] = validate(own, cls, place="the stored row", hint=hint)
        return cast(Self, row._views[cls])

    def check(self, row: Row) -> None:
        """Raises ValueError if they do not fit the rest of the row."""

    @property
    def in_requests(self) -> object:
        """What of them may make a system answer differently."""
        return self

    @property
    def templates(self) -> list[str]:
        """The prompts that they put around an item, which are part of a system's identity."""
        return []

    @property
    def words(self) -> dict[str, Any]:
        """What those prompts are filled in with."""
        return {}
