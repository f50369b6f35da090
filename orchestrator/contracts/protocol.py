"""What a protocol provides. The stages, gates and teardown know no more of one than this."""

import statistics
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from sealrun.manifests.evidence.journal import Journal
from sealrun.manifests.evidence.node import StartedService
from sealrun.manifests.evidence.receipt import Check, Habits
from sealrun.manifests.evidence.results import ItemResult, OwnCount
from sealrun.manifests.inputs.items import Item
from sealrun.manifests.inputs.pools import PoolRecord, SizeBucket
from sealrun.manifests.inputs.row import Row
from sealrun.orchestrator.gates.checks import Rules
from sealrun.orchestrator.token_counts import own_count, own_count_of_reply
from sealrun.runners.agent.common import Json
from sealrun.runners.agent.parsing import ParsedReply, ResponseParser
from sealrun.runners.agent.timing.client import Exchange
from sealrun.runners.client.requests import Request, Synthetic

Ask = Callable[[Sequence[Synthetic]], list[Exchange]]
# Port, method, route and body: one untimed request to any port of the target.
Call = Callable[[int, str, str, bytes], Exchange]
_SHOWN_BYTES = 700


@dataclass(frozen=True)
class Sample:
    """A synthetic request and what came back. Both may be published."""

    request: Synthetic
    exchange: Exchange

    def parsed(self, parser: ResponseParser) -> ParsedReply:
        return self.request.parsed(parser, self.exchange)

    def shown(self) -> Json:
        return {
            "request": excerpt(self.request.body),
            "status": self.exchange.status,
            "reply": excerpt(self.exchange.body) if self.exchange.status else self.exchange.error,
        }


def excerpt(body: bytes) -> str:
    more = f" ... ({len(body):,} bytes)" if len(body) > _SHOWN_BYTES else ""
    return body[:_SHOWN_BYTES].decode(errors="replace") + more


def sample(ask: Ask, requests: Sequence[Synthetic]) -> list[Sample]:
    return [Sample(*pair) for pair in zip(requests, ask(requests), strict=True)]


class Protocol(ABC):
    """A protocol, as one row speaks it."""

    def __init__(self, row: Row) -> None:
        self.row = row
        # Set by the smoke gate, or from the record of it.
        self.habits: Habits | None = None

    @property
    @abstractmethod
    def route(self) -> str: ...

    @property
    def path(self) -> str:
        """As a request's first line has it."""
        return self.row.api.path(self.route) if self.row.api else self.route

    @property
    @abstractmethod
    def parser(self) -> ResponseParser: ...

    def answer(self, result: ItemResult) -> str:
        """The text of a stored, answered result's final answer, without any reasoning."""
        return ""

    @abstractmethod
    def unfit_for(self, pool: PoolRecord) -> tuple[str, str] | None:
        """Why the row cannot be asked this pool's items, and the mend."""

    @abstractmethod
    def request(self, item: Item) -> Request:
        """All that the system is shown of an item."""

    def shape_of(self, item: Item) -> Json:
        """Its request's, for scoring, which has no use for the body."""
        return self.request(item).shape

    @abstractmethod
    def text_of(self, item: Item, *, state_only: bool) -> str:
        """What a tokenizer should count."""

    @abstractmethod
    def words_of(self, item: Item) -> tuple[str, str]:
        """Without a request's punctuation: what no system can answer without, and the rest."""

    def own_counts(self, item: Item, result: ItemResult, written: str) -> tuple[OwnCount, OwnCount]:
        """Of what was sent, and of what was `written` in reply."""
        usage, words = result.usage or {}, self.words_of(item)
        essential = result.counted_essential_tokens
        if result.counted_only_the_whole_text and result.counted_tokens:
            # The rest has at most a token for each byte.
            texts = self.text_of(item, state_only=False), words[0]
            whole, part = (len(text.encode(errors="replace")) for text in texts)
            essential = result.counted_tokens - (whole - part)
        sent = own_count(
            " ".join(words),
            # An image's bytes say little about its tokens.
            item.size if getattr(item, "assets", None) else result.request_bytes,
            usage.get("input_tokens"),
            counted=result.counted_tokens,
            essential=essential,
        )
        return sent, own_count_of_reply(
            written, usage.get("output_tokens"), result.pieces, result.counted_output_tokens
        )

    @abstractmethod
    def synthetic(self, text: str, pool: PoolRecord | None = None, number: int = 0) -> Synthetic:
        """A plain request that holds this text. `number` goes round the pool's types."""

    @abstractmethod
    def warm_up(self, pool: PoolRecord | None = None) -> list[Synthetic]: ...

    @abstractmethod
    def timed_requests(
        self, pool: PoolRecord, bucket: SizeBucket, size: int, count: int
    ) -> list[Synthetic]:
        """Requests of this size, shaped like the bucket's items."""

    def most_tokens(self, pool: PoolRecord) -> int:
        """Of one answer, if answers are generated."""
        return 0

    def likely_tokens(self, pool: PoolRecord) -> int:
        return (self.habits and self.habits.likely_tokens) or self.most_tokens(pool)

    def item_seconds(self, samples: Sequence[Sample], pool: PoolRecord) -> float:
        """What to allow for an item that is like these timed requests."""
        return statistics.fmean((one.exchange.latency_ns or 0) / 1e9 for one in samples)

    def silent_seconds(self, samples: Sequence[Sample], pool: PoolRecord) -> float:
        """For how long a system like this may reason before it sends anything."""
        return 0

    @abstractmethod
    def smoke_rules(self) -> Rules: ...

    @abstractmethod
    def smoke_checks(self, ask: Ask, call: Call, pool: PoolRecord) -> list[Check]: ...

    @abstractmethod
    def probe(self, ask: Ask, journal: Journal, pool: PoolRecord | None = None) -> list[Check]:
        """Finds out, and journals, how the system departs from the protocol."""

    # The rest is for a protocol that puts a server of ours in front of the row's.

    def services(self) -> list[StartedService]:
        return []

    def files(self, row_folder: Path) -> dict[str, bytes]:
        return {}

    def deviations(self) -> list[str]:
        return []

    @contextmanager
    def around_scored_pass(self, call: Call, journal: Journal, raw_file: Path) -> Iterator[None]:
        yield
