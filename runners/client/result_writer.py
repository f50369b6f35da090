"""From the exchanges of a pass to the results that are stored."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from sealrun.manifests.evidence.results import ItemResult
from sealrun.manifests.io.digests import new_sha256
from sealrun.runners.agent.parsing import ParsedReply, ResponseParser
from sealrun.runners.agent.timing.client import Exchange
from sealrun.runners.client.requests import Request

# What is kept of a reply, so that a system cannot fill the controller's disk. An answer may grow
# with its request, which holds the labels.
_KEPT_OF_OTHERS, _KEPT_OF_AN_ANSWER, _MOST_KEPT = 2**11, 2**13, 2**16

# From an item's position and its reply, a tokenizer's counts as fields of the result.
Count = Callable[[int, ParsedReply], dict[str, int]]


def result_fields(parsed: ParsedReply) -> dict[str, Any]:
    """The fields of a result that follow from its reply."""
    return {
        "ok": parsed.outcome == "answered",
        "outcome": parsed.outcome,
        "error": parsed.error,
        "usage": parsed.usage,
        "probs_as_returned": parsed.as_returned,
        "probs": parsed.probabilities,
        "prediction": parsed.prediction,
        "rescaled": parsed.rescaled,
        "ending": parsed.ending,
    }


class ResultWriter:
    def __init__(
        self,
        parser: ResponseParser,
        ids: Sequence[str],
        requests: Sequence[Request],
        positions: Sequence[int],
        count: Count | None = None,
    ) -> None:
        self._parser, self._ids, self.requests = parser, ids, requests
        self._positions, self._count = positions, count
        self._digest, self._hashed = new_sha256(), 0

    def results(self, exchanges: Mapping[int, Exchange]) -> list[ItemResult]:
        """The exchanges are by the numbers of their requests."""
        # Now, while these requests are still at hand.
        self._hash_until(max(exchanges, default=-1) + 1)
        return [self._result(number, exchange) for number, exchange in exchanges.items()]

    def _result(self, index: int, exchange: Exchange) -> ItemResult:
        request, span = self.requests[index], exchange.latency_ns
        parsed = request.parsed(self._parser, exchange)
        kept = min(_MOST_KEPT, _KEPT_OF_AN_ANSWER + 2 * len(request.body))
        kept = kept if exchange.status == 200 else _KEPT_OF_OTHERS
        is_cut = parsed.kept is None and len(exchange.body) > kept
        reply, first = parsed.kept or exchange.body[:kept], parsed.first_token_at
        if is_cut:
            parsed = replace(parsed, as_returned=None)
        position = self._positions[index]
        return ItemResult(
            position=position,
            task_id=self._ids[index],
            **result_fields(parsed),
            status_code=exchange.status,
            latency_s=None if span is None else span / 1e9,
            latency_ns=None if span is None else str(span),
            request_bytes=len(request.body),
            first_token_s=None if first is None else exchange.arrival_ns(first) / 1e9,
            reply=reply.decode(errors="surrogateescape") if exchange.status else None,
            reply_cut_from=len(exchange.body) if is_cut else None,
            pieces=parsed.pieces,
            tries=exchange.tries,
            **(self._count(position, parsed) if self._count else {}),
        )

    def _hash_until(self, count: int) -> None:
        for index in range(self._hashed, min(count, len(self.requests))):
            digest = self._digest.copy()
            digest.update(self.requests[index].body + b"\n")
            # In one step, since a Ctrl-C may come at any time.
            self._digest, self._hashed = digest, index + 1

    def sha256_of_first(self, count: int) -> str:
        if count < self._hashed:
            self._digest, self._hashed = new_sha256(), 0
        self._hash_until(count)
        return self._digest.copy().finalize().hex()
