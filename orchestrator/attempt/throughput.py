"""The throughput stage. It asks what the ladder says, within the lease and the budget."""

import math
from collections.abc import Sequence
from decimal import Decimal
from typing import Literal

from sealrun.manifests.errors import BudgetSpent, LeaseEnded, ProviderFailed, SystemFailed
from sealrun.manifests.evidence import steps
from sealrun.manifests.evidence.throughput import StoppedBy, TokenBasis
from sealrun.manifests.inputs.pools import MOST_AT_ONCE, PoolRecord
from sealrun.manifests.inputs.prices import written_tokens
from sealrun.manifests.progress import WaitingFor
from sealrun.orchestrator.attempt.context import Attempt
from sealrun.orchestrator.contracts.protocol import LoadRequest
from sealrun.orchestrator.contracts.target import Target
from sealrun.orchestrator.gates.timing import throughput_seconds
from sealrun.orchestrator.plan.tokens import TokenCounter
from sealrun.orchestrator.throughput.ladder import Ladder, Next
from sealrun.orchestrator.throughput.record import record_of
from sealrun.orchestrator.throughput.steady import Burst, Level, Reply
from sealrun.orchestrator.token_counts import likely_tokens
from sealrun.runners.agent.parsing import ParsedReply
from sealrun.runners.agent.timing.client import Exchange
from sealrun.runners.client.passes import is_unsent

# Each request to a hosted API is paid for.
_HOSTED_TOP = 256
# A step may take this much longer than is likely, and none runs into the lease's end.
_SLOWDOWN, _SPARE_S = 1.5, 5


def usual_size(pool: PoolRecord) -> int:
    """The mean, without very long items. One size for all makes a few requests enough."""
    sizes = [min(pool.longest, one.up_to * 3 // 4) for one in pool.sizes for _ in range(one.count)]
    common = sizes[: max(1, pool.requests - len(pool.long_positions))]
    return sum(common) // len(common)


class ThroughputPass:
    def __init__(self, attempt: Attempt, target: Target, counter: TokenCounter | None) -> None:
        self._attempt, self._target, self._counter = attempt, target, counter
        self._protocol, self._journal = attempt.protocol, attempt.journal
        self._hosted = attempt.plan.hosted
        top = _HOSTED_TOP if self._hosted else MOST_AT_ONCE
        self._ladder = Ladder(min(top, attempt.plan.system.row.limits.concurrency or top))
        self._size = usual_size(attempt.plan.pool.record)
        self._sent, self._was_held_back = 0, False
        config = self._journal.config
        self._follows_sealed_items = config.mode == "measure" and not config.pool_is_public

    def projected_seconds(self) -> float:
        """For the time gate, from one request."""
        (made,) = self._protocol.gates.load_requests(self._size, 1)
        (exchange,) = self._target.ask([made.request])
        return throughput_seconds((exchange.latency_ns or 0) / 1e9)

    def run(self) -> None:
        """After a scored pass, what this raises leaves the run complete."""
        stopped_by: StoppedBy = "broke-off"
        try:
            stopped_by = self._climb()
        except BudgetSpent:
            stopped_by = "budget"
        except LeaseEnded:
            stopped_by = "lease"
        except ProviderFailed:
            stopped_by = "failures"
            if self._ladder.best is None:
                raise
        finally:
            self._record(stopped_by)
        if self._ladder.best is None and self._journal.config.mode == "throughput":
            if stopped_by in ("lease", "budget"):
                hint = f"Give a larger --{stopped_by}."
                raise LeaseEnded(f"the {stopped_by} left no room", hint=hint)
            cause = "it failed or refused most of the requests, even one at a time"
            raise (ProviderFailed if self._hosted else SystemFailed)(cause)

    def _record(self, stopped_by: StoppedBy) -> None:
        launch, hardware = self._journal.last(steps.LAUNCHED), self._journal.last(steps.READY)
        cards = (
            [c.name for c in hardware.gpus if c.uuid in launch.gpus] if launch and hardware else []
        )
        found = record_of(self._ladder, stopped_by, self._journal.config.pool, cards)
        self._journal.record_if_possible(steps.LOADED, found)

    def _climb(self) -> StoppedBy:
        spent_before = self._spent
        while isinstance(step := self._ladder.next(), Next):
            if step.likely_seconds * _SLOWDOWN + _SPARE_S > self._target.seconds_left:
                return "lease"
            # On a node, the lease keeps the budget. The target would stop a step half way.
            if self._hosted and self._sent:
                likely = (self._spent - spent_before) * step.requests / self._sent
                if self._spent + likely > self._attempt.plan.placement.budget_usd:
                    return "budget"
            burst = self._ask(step)
            if len(burst.replies) < burst.asked and self._target.seconds_left <= _SPARE_S:
                return "lease"
            self._ladder.add(burst)
            if self._was_held_back:
                return "rate-limit"
            # So that the curve outlives a controller that is killed. But the journal is public,
            # and a system that has seen sealed items could spell them out, burst by burst.
            if not (self._follows_sealed_items and self._journal.has(steps.LOADED)):
                self._record("broke-off")
        return step

    @property
    def _spent(self) -> Decimal:
        return self._target.costs(0, 0)[0]

    def _ask(self, step: Next) -> Burst:
        self._attempt.on_progress(WaitingFor(f"answers, {step.at_once} at once"))
        made = self._protocol.gates.load_requests(self._size, step.requests)
        with self._target.metering() as energy:
            within_s = self._target.seconds_left - _SPARE_S
            exchanges = self._target.ask([one.request for one in made], step.at_once, within_s)
        self._sent += step.requests
        sent = [pair for pair in zip(made, exchanges, strict=True) if not is_unsent(pair[1].error)]
        burst = Burst(step.at_once, step.requests, self._replies(sent), energy)
        if self._hosted:
            is_retried = 10 * sum(exchange.tries > 1 for exchange in exchanges) > len(exchanges)
            allowed = (self._hosted.requests_per_minute or math.inf) / 60
            rate = Level(step.at_once, [burst]).per_second()
            self._was_held_back = (is_retried and step.at_once > 1) or rate > 0.9 * allowed
        return burst

    def _replies(self, sent: Sequence[tuple[LoadRequest, Exchange]]) -> list[Reply]:
        parsed = [made.request.parsed(self._protocol.parser, exchange) for made, exchange in sent]
        texts = [(made.text, reply.text) for (made, _), reply in zip(sent, parsed, strict=True)]
        counts = self._counter.of_exchanges(texts) if self._counter else None
        replies = [
            Reply(
                exchange.sent_ns,
                exchange.ended_ns,
                _outcome(made, exchange, reply),
                len(made.request.body),
                _tokens(made, reply, counts[number] if counts else None),
            )
            for number, ((made, exchange), reply) in enumerate(zip(sent, parsed, strict=True))
        ]
        return sorted(replies, key=lambda reply: reply.sent_ns)


def _outcome(
    made: LoadRequest, exchange: Exchange, parsed: ParsedReply
) -> Literal["answered", "refused", "failed"]:
    """An answer of no text took no work, unless hidden reasoning used up its limit."""
    is_empty = "most_tokens" in made.request.shape and not parsed.text and not parsed.probabilities
    if parsed.outcome == "answered" and is_empty and parsed.ending != "cut-off":
        return "failed"
    return parsed.outcome


def _tokens(
    made: LoadRequest, parsed: ParsedReply, counted: tuple[int, int] | None
) -> dict[TokenBasis, tuple[int, int]]:
    """A system gains nothing by writing past its limit."""
    most = made.request.shape.get("most_tokens", 0)
    written = min(most, parsed.pieces if parsed.pieces > 1 else likely_tokens(parsed.text))
    tokens: dict[TokenBasis, tuple[int, int]] = {"estimated": (likely_tokens(made.text), written)}
    if counted:
        tokens["tokenizer"] = counted[0], min(most, counted[1])
    if parsed.usage and parsed.usage["input_tokens"]:
        tokens["reported"] = parsed.usage["input_tokens"], written_tokens(parsed.usage)
    return tokens
