"""private/raw.jsonl, and the figures that a receipt may say about it."""

import itertools
import json
import statistics
from collections import Counter
from collections.abc import Iterator, Sequence
from decimal import Decimal
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self

from pydantic import Field

from sealrun.manifests import upgrade
from sealrun.manifests.evidence.hosted import Hosted
from sealrun.manifests.evidence.receipt import GenerationCounts, Latency, Refusals
from sealrun.manifests.fields import StoredModel


class OwnCount(NamedTuple):
    """The tokens of a text, without the system's word for it."""

    # No honest report is lower.
    least: int
    likely: int


Party = Literal["system", "judge"]


class StoredQuery(StoredModel):
    """Of a driver's request. The driver makes the request again, so only its hashes are kept."""

    party: Party
    key: str
    loose_key: str
    # Our own count of its tokens.
    tokens: OwnCount
    # Whether it limited its answer itself.
    has_limit: bool = False


class ItemResult(upgrade.ResultFormat):
    """One scored item. `probs` follows the row's mapping; `reply` is the body as it came,
    or what the parser put together from a stream."""

    position: int
    task_id: str
    ok: bool
    outcome: Literal["answered", "refused", "failed"]
    error: str | None
    status_code: int | None = None
    latency_s: float | None = None
    latency_ns: str | None = None
    # For a streamed reply: from the request's first byte to the first token with content.
    first_token_s: float | None = None
    # How a generated reply ended, if not by itself.
    ending: Literal["cut-off", "too-long", "broken"] | None = None
    usage: dict[str, int] | None = None
    probs_as_returned: Any = None
    probs: dict[str, float] | None = None
    prediction: str | None = None
    rescaled: bool = False
    request_bytes: int
    reply: str | None = None
    # The reply's true size, if only its start was kept.
    reply_cut_from: int | None = None
    # By the row's pinned tokenizer, on the controller: the item's text; the part of it that any
    # system must read, if fewer tokens than that whole were reported; and what the system wrote.
    counted_tokens: int | None = None
    counted_essential_tokens: int | None = None
    counted_output_tokens: int | None = None
    # The events with text in a streamed reply.
    pieces: int = 0
    # How often the system was sent the item.
    tries: int = 1
    # For a driver's request. Its `position` counts the run's requests to that party.
    query: StoredQuery | None = None

    # Of what was sent and of what was received. It is worked out in scoring, and never stored.
    own_counts: tuple[OwnCount, OwnCount] | None = Field(None, exclude=True)

    def without_reply(self) -> Self:
        return self.model_copy(update={"reply": None})


class Note(StoredModel):
    """A line that is no result of the system's. Only a driver's run has them."""

    # It comes first, so that the line's start tells it from a result.
    note: Literal["judged", "row-files", "ended"]
    # The judge's.
    result: ItemResult | None = None
    # Of the row, in base64: those that the driver was given.
    files: dict[str, str] = Field(default_factory=dict)
    # As in `Ending`; the recorded replies that it left; and whether it got a failure of the system.
    grades: dict[str, Any] | None = None
    unused: int = 0
    met_a_failure: bool = False


def is_note(line: bytes) -> bool:
    return line.startswith(b'{"note"')


def parse_note(line: bytes) -> Note:
    return Note.model_validate(json.loads(line))


def read_lines(path: Path) -> Iterator[bytes]:
    if path.exists():
        with path.open("rb") as file:
            yield from (line for line in file if line.endswith(b"\n"))


def parse_result(line: bytes) -> ItemResult:
    # Not by pydantic's own parser, which refuses the escapes of a reply that is not UTF-8.
    return ItemResult.model_validate(json.loads(line))


def read_results(path: Path, most: int | None = None) -> list[ItemResult]:
    """Without the replies, which can be far larger than all the rest."""
    lines = itertools.islice(itertools.filterfalse(is_note, read_lines(path)), most)
    return [parse_result(line).without_reply() for line in lines]


def may_be_billed(status: int | None, ending: str | None) -> bool:
    """A request that got no reply may be, and one whose tokens all went on reasoning."""
    return status in (200, None) or ending == "cut-off"


def charge_for(results: Sequence[ItemResult], hosted: Hosted) -> Decimal:
    billed = (result for result in results if may_be_billed(result.status_code, result.ending))
    return sum((hosted.charge(r.usage, r.request_bytes, r.pieces) for r in billed), Decimal(0))


def latency_of(results: Sequence[ItemResult]) -> Latency | None:
    spans = sorted(int(result.latency_ns) for result in results if result.latency_ns)
    if not spans:
        return None
    import numpy as np  # Here, since `verify` and `audit` need none.

    p50, p95, p99 = (str(round(span)) for span in np.percentile(spans, [50, 95, 99]))
    mean = str(round(statistics.fmean(spans)))
    return Latency(p50_ns=p50, p95_ns=p95, p99_ns=p99, max_ns=str(spans[-1]), mean_ns=mean)


def generation_of(results: Sequence[ItemResult]) -> GenerationCounts:
    endings = Counter(result.ending for result in results)
    cached = [r.usage["cached_tokens"] for r in results if r.usage and "cached_tokens" in r.usage]
    return GenerationCounts(
        cut_off=endings["cut-off"],
        too_long=endings["too-long"],
        broken=endings["broken"],
        cached_tokens=sum(cached) if cached else None,
        cached_tokens_reported=any(cached),
    )


def refusals_of(
    results: Sequence[ItemResult], expected: Sequence[int] | None, long_positions: Sequence[int]
) -> Refusals:
    named = {*(expected or ()), *long_positions}
    # A system chooses the order of its results, and could spell out an item with it.
    actual = sorted(r.position for r in results if r.outcome == "refused" and r.position in named)
    if expected is None:
        return Refusals(actual=actual, unexpected=None, missing=None)
    reached = {result.position for result in results}
    return Refusals(
        actual=actual,
        unexpected=sorted(set(actual) - set(expected)),
        missing=sorted(set(expected) & reached - set(actual)),
    )


def largest_difference(a: ItemResult, b: ItemResult) -> float | None:
    if a.probs is None or b.probs is None:
        return None
    return max(abs(a.probs[label] - b.probs[label]) for label in a.probs)
