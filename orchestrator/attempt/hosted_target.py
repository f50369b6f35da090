"""A hosted API, as a target. The controller asks and times it, and pays by its tariff."""

import math
import secrets
import statistics
from collections.abc import Sequence
from decimal import Decimal

from sealrun.manifests.errors import BudgetSpent, LeaseEnded, ProviderFailed, SealrunError
from sealrun.manifests.evidence import steps
from sealrun.manifests.evidence.hosted import Hosted
from sealrun.manifests.evidence.receipt import Stream
from sealrun.manifests.evidence.results import may_be_billed
from sealrun.manifests.fields import now
from sealrun.manifests.inputs.api import Api
from sealrun.manifests.progress import WaitingFor
from sealrun.orchestrator.attempt.context import Attempt
from sealrun.orchestrator.attempt.retries import HostedReply, Retries, Tally
from sealrun.orchestrator.contracts.protocol import excerpt
from sealrun.orchestrator.contracts.target import ScoredPass, Target
from sealrun.runners import stopping
from sealrun.runners.agent.parsing import BROKE_OFF
from sealrun.runners.agent.timing.client import Exchange
from sealrun.runners.agent.timing.stop_rule import StopRule
from sealrun.runners.client.hosted import ACCOUNT_STATUSES, REQUEST_STATUSES, HostedClient
from sealrun.runners.client.passes import Take
from sealrun.runners.client.requests import Sendable, require_cleared
from sealrun.runners.client.result_writer import ResultWriter
from sealrun.runners.client.scored_pass import settle


class HostedTarget(Target):
    def __init__(self, attempt: Attempt, api: Api, hosted: Hosted) -> None:
        self.attempt, self.id = attempt, api.url
        system = attempt.plan.system
        self._timeout_s = system.row.limits.request_timeout
        self._client = HostedClient(api, system.folder, attempt.protocol.path, self._check_time)
        self._hosted, self._key_env = hosted, api.key_env
        # All of it; what the items' last tries took of it; and what the last request took.
        self._spent = self._on_results = self._last_usd = self._recorded = Decimal(0)
        self._sent_bytes = self._items_sent = 0
        self._stopped_by: str | None = None
        self._tries = Tally()
        self._control_type, self._control_works = 0, False
        self._says_finish = self._goes_on = False
        self._gate_seconds: list[float] = []
        # What the last control said, if it failed. No other reply is quoted: it may hold an item.
        self._said = ""

    @property
    def seconds_left(self) -> float:
        return (self.attempt.journal.lease_ends_at - now()).total_seconds()

    def _check_time(self) -> None:
        stopping.check()
        if self.seconds_left <= 0:
            raise LeaseEnded("the lease ran out", hint="Give a longer --lease.")

    def costs(self, seconds: float, request_bytes: int) -> tuple[Decimal, Decimal]:
        """The last item is sent only if its longest answer fits too."""
        protocol = self.attempt.protocol
        items = self.attempt.journal.config.items_to_ask
        tokens = (items - 1) * protocol.gates.likely_tokens() + protocol.most_tokens()
        return self._spent, self._as_so_far(request_bytes) + self._for_output(tokens)

    def _for_output(self, tokens: int) -> Decimal:
        return self._hosted.charge({"input_tokens": 0, "output_tokens": tokens}, 0)

    def _as_so_far(self, request_bytes: int) -> Decimal:
        return self._spent * request_bytes / max(1, self._sent_bytes)

    def _await_turn(self, request: Sendable) -> None:
        """Raises if the lease or the budget does not allow it."""
        require_cleared([request], self.id)
        stopping.pause(min(self._client.wait_s, self.seconds_left))
        self._check_time()
        size, budget = len(request.body), self.attempt.plan.placement.budget_usd
        likely = max(
            self._as_so_far(size),
            self._hosted.charge(None, size) + self._for_output(request.shape.get("most_tokens", 0)),
            self._last_usd,
        )
        if self._spent + likely > budget:
            cause = f"the next request could pass the budget of USD {budget:f}"
            if request.shape.get("most_tokens"):
                cause += ", with the longest answer that it allows"
            raise BudgetSpent(cause, hint="Give a larger --budget.")

    def _send(self, request: Sendable, number: int | None = None) -> HostedReply:
        """Once. `number` is an item's, in this attempt."""
        self._await_turn(request)
        self._items_sent = self._items_sent if number is None else number + 1
        most_tokens = request.shape.get("most_tokens", 0)
        exchange = self._client.request(request.body, self._timeout_s, most_tokens)
        parsed = request.parsed(self.attempt.protocol.parser, exchange)
        if exchange.span_ns is not None and may_be_billed(exchange.status, parsed.ending):
            written = most_tokens if parsed.ending == "cut-off" else parsed.pieces
            self._last_usd = self._hosted.charge(parsed.usage, len(request.body), written)
            self._spent += self._last_usd
            self._sent_bytes += len(request.body)
        # Some APIs never say why an answer ended. One that does, and now does not, was cut off.
        self._says_finish |= parsed.kept is not None and not parsed.lacks_finish
        broke_off = parsed.error in BROKE_OFF or (parsed.lacks_finish and self._says_finish)
        reply = HostedReply(exchange, parsed, is_whole=exchange.status == 200 and not broke_off)
        self.attempt.on_progress(
            WaitingFor("answers" if reply.is_own else "the provider to recover")
        )
        return reply

    def _control(self) -> HostedReply:
        """Never the same text twice, so that no cache can answer for a provider that is down."""
        text = f"Ticket {secrets.token_hex(6)}"
        reply = self._send(self.attempt.protocol.gates.synthetic(text, self._control_type))
        self._control_works |= reply.is_own
        self._control_type += not self._control_works
        self._said = "" if reply.is_whole else " ".join(excerpt(reply.exchange.body).split())
        return reply

    def _down(self, failure: HostedReply) -> ProviderFailed:
        exchange, parsed, _ = failure
        hint = "Try again when it is back." if self._client.connections else "Check `url`."
        if exchange.status in ACCOUNT_STATUSES:
            key = self._key_env or "`key_env`"
            hint = f"Check the key in {key}, `key_header`, and the account's credit."
        elif self._client.wait_s >= self.seconds_left:
            hint = f"It asks for a wait of {self._client.wait_s:,.0f} s, which outlasts the lease."
        hint = f"It says: {self._said}\n{hint}" if self._said else hint
        path, why = self.attempt.protocol.path, parsed.error or "the stream was ended early"
        cause = f"the provider keeps failing POST {path}: {why}"
        return ProviderFailed(cause, hint=hint)

    def _own_result(self, request: Sendable, number: int | None = None) -> HostedReply:
        retries = Retries(
            lambda: self._send(request, number),
            self._control,
            self._down,
            lambda: self.seconds_left - self._client.wait_s,
            earlier=self._tries,
            slow_s=3 * statistics.median(self._gate_seconds or [0]) + min(1, self._timeout_s / 10),
            is_item=number is not None,
            has_connected=self._client.connections > 0,
        )
        try:
            exchange, parsed, is_whole = retries.run()
            if number is not None and may_be_billed(exchange.status, parsed.ending):
                size = len(request.body)
                self._on_results += self._hosted.charge(parsed.usage, size, parsed.pieces)
            return HostedReply(exchange._replace(tries=retries.tries), parsed, is_whole)
        finally:
            if number is not None:
                self._record_spending()

    def _record_spending(self) -> None:
        """What the stored results cost is worked out from them."""
        if (usd := self._spent - self._on_results) != self._recorded:
            self.attempt.journal.record_if_possible(steps.SPENT, steps.Spent(on="gates", usd=usd))
            self._recorded = usd

    def ask(
        self, requests: Sequence[Sendable], at_once: int = 1, within_s: float = math.inf
    ) -> list[Exchange]:
        try:
            exchanges = [self._own_result(request).exchange for request in requests]
            self._gate_seconds += [(exchange.span_ns or 0) / 1e9 for exchange in exchanges]
            return exchanges
        finally:
            self._record_spending()

    def window(self, at_once: int) -> int:
        return at_once

    def open_stream(self, scored: ScoredPass) -> None:
        self._timeout_s, self._goes_on = scored.timeout_s, scored.goes_on

    def stream(self, requests: Sequence[Sendable], limit: int, take: Take) -> BaseException | None:
        scattered = len(self.attempt.journal.config.asked_again)
        # The retries have dealt with the account's statuses, and have seen controls answered.
        stop_rule = StopRule[bool](
            lambda failed, _: failed,
            answers_control=(lambda: True) if self._goes_on else None,
            statuses=(),
        )
        for number, request in enumerate(requests):
            try:
                reply = self._own_result(request, number)
            except (SealrunError, KeyboardInterrupt) as ending:
                return ending
            take({number: reply.exchange})
            # Such a status may be a refusal in words that we do not know.
            failed = (
                reply.parsed.outcome == "failed" and reply.exchange.status not in REQUEST_STATUSES
            )
            self._stopped_by = stop_rule.after(failed and number >= scattered, reply.exchange)
            if self._stopped_by:
                break
        return None

    def close_stream(self, writer: ResultWriter) -> Stream:
        attempt = self.attempt
        stream = settle(attempt.folder, attempt.journal, None, writer, sent=self._items_sent)
        return stream.replace(stopped_by=self._stopped_by, connections=self._client.connections)

    def disconnect(self) -> None:
        self._client.close()
