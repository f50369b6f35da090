"""The part of a receipt that only a hosted API has."""

from decimal import Decimal

from pydantic import Field

from sealrun.manifests.fields import Name, StoredModel, Usd
from sealrun.manifests.inputs.prices import Rates, written_tokens

_NOT_PROMISED = (
    "What ran is not pinned: the provider may serve any model under this name.",
    "The system is not cut off: it runs on the provider's machines.",
    "The provider may keep the items, and write them to its disks.",
)
NOT_PROMISED_OF_A_JUDGE = (
    "The judge's provider is sent items, gold and answers, and may keep them.",
    "The judge is not pinned beyond its name: the provider may serve any model under it.",
)
_BYTES_PER_TOKEN = 3
# Where a record names a node, an API has this before its host. No node's name can have a colon.
_PREFIX = "api:"


def not_promised(concurrency: int, noun: str = "item") -> list[str]:
    items = (
        f"one {noun} at a time" if concurrency == 1 else f"up to {concurrency:,} {noun}s at once"
    )
    last = f"It gets {items}, and again after an error. Nothing shows who or what answers."
    return [*_NOT_PROMISED, last]


def in_place_of_node(host: str) -> str:
    return f"{_PREFIX}{host}"


def names_a_node(name: str) -> bool:
    """Otherwise nothing was created, and there is nobody to ask what is left."""
    return not name.startswith(_PREFIX)


class Hosted(StoredModel):
    url: str
    model: str
    provider: str
    timed_from: str
    requests_per_minute: float | None
    tariff: Rates | None
    not_promised: list[str]
    # The pool's settings that this API is not sent.
    omit: list[str] = Field(default_factory=list)
    through_proxy: bool = False
    # Where there is no tariff, the budgets and the receipt's cost go by this. No score does.
    assumed_tariff: Rates | None = None

    def charge(self, usage: dict[str, int] | None, request_bytes: int, pieces: int = 0) -> Decimal:
        """By the tariff and the provider's counts. Where one is missing or zero, by the size."""
        if (rates := self.tariff or self.assumed_tariff) is None:
            return Decimal(0)
        read = (usage and usage["input_tokens"]) or request_bytes // _BYTES_PER_TOKEN
        written = (usage and written_tokens(usage)) or pieces
        return (read * rates.input + written * rates.output) / 10**6


class Judge(StoredModel):
    """The hosted row that the pool's driver may ask, to grade the system's answers."""

    row: Name
    hosted: Hosted
    # Of its provider, as in an exposure.
    identities: list[str]
    # Its row's `untrusted_host`.
    waiver: str | None
    at_once: int
    # Beside the rental's worst case. That of a hosted system is the whole budget already.
    booked_usd: Usd
