"""What is asked of a provider, what it offers, and what was read back afterwards."""

import re
import secrets
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Literal, Self

from packaging.version import Version
from pydantic import Field, JsonValue

from sealrun.manifests.cards import capability_of
from sealrun.manifests.fields import StoredModel, Usd

ResourceKind = Literal[
    "instance", "volume", "ssh-key", "script", "template", "backup", "job", "files", "containers"
]
# Starts the name of a machine that is one host, and no type of them.
HOST = "host:"


@dataclass(frozen=True)
class Tag:
    """The unique name of everything that one rental creates.

    It carries its owner and its expiry, because a name is all that some resources can hold.
    """

    workspace: str
    nonce: str
    expires_at: datetime

    @classmethod
    def new(cls, workspace: str, expires_at: datetime) -> Self:
        return cls(workspace, secrets.token_hex(5), expires_at.replace(microsecond=0))

    @classmethod
    def parse(cls, text: str) -> Self | None:
        match = re.fullmatch(r"sealrun-([0-9a-f]{8})-([0-9a-f]{10})-([0-9]{10})", text)
        if not match:
            return None
        return cls(match[1], match[2], datetime.fromtimestamp(int(match[3]), UTC))

    def __str__(self) -> str:
        return f"sealrun-{self.workspace}-{self.nonce}-{int(self.expires_at.timestamp())}"


@dataclass(frozen=True)
class MachineNeeds:
    """The least that a row needs of a machine."""

    gpus: int = 0
    gpu: str | None = None
    gpu_memory_gb: float = 0
    disk_gb: int = 100
    # The least CUDA version that the driver must support, such as "13.0".
    cuda: str | None = None
    # The Python that the machine's own system must have, such as "3.12".
    python: str | None = None
    # What the machine will download before it can start.
    download_bytes: int = 0
    # The oldest generation of card that will do, as a compute capability such as "7.5".
    least_capability: str | None = None
    # The oldest generation that is too new for the row's build.
    too_new_capability: str | None = None

    def fits_generation(self, name: str, capability: str | None = None) -> bool:
        """By the driver's word, or else by the name. An unknown one is not held against a card."""
        if (found := capability or capability_of(name)) is None:
            return True
        least, too_new = self.least_capability or "0", self.too_new_capability or "999"
        return Version(least) <= Version(found) < Version(too_new)

    @property
    def generation_words(self) -> str:
        below = f"below {self.too_new_capability}" if self.too_new_capability else "up"
        return f"compute capability {self.least_capability or 0} and {below}"

    def fits_cuda(self, supported: str | None) -> bool:
        """An unknown version is not held against an offer: the node is checked before staging."""
        return not (self.cuda and supported) or Version(supported) >= Version(self.cuda)

    def fits_gpu(self, name: str, memory_gb: float) -> bool:
        """Whether one card will do. Each word of the wanted name must be a word of its name."""
        wanted, offered = (set(re.findall(r"[a-z0-9]+", n.lower())) for n in (self.gpu or "", name))
        # A card sold as 80 GB reports a little less.
        return wanted <= offered and memory_gb >= self.gpu_memory_gb * 0.93


class Offer(StoredModel):
    """One machine that could be rented now. The price covers all of it, disk included."""

    instance_type: str
    location: str
    gpu: str | None = None
    gpus: int = 0
    gpu_memory_gb: float = 0
    usd_per_hour: Usd
    spot: bool = False
    # What the provider says of the machine. None is what it does not say.
    cuda: str | None = None
    python: str | None = None
    download_mbps: float | None = None
    # Whatever else the provider needs to create it, or a reader to judge it. It is published.
    details: dict[str, JsonValue] = Field(default_factory=dict)

    @property
    def machine(self) -> str:
        """What stays the same while its price, its speed and the cards taken of it move."""
        host = self.details.get("executor_id")
        return f"{HOST}{host}" if host else f"{self.instance_type} in {self.location}"


class Resource(StoredModel):
    kind: ResourceKind
    id: str


class ResourceStatus(Resource):
    """What reading one resource back showed. `seen` is in our words, not the provider's."""

    state: Literal["present", "gone", "unknown"]
    seen: str
