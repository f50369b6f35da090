"""A hosted API, as a target. The controller asks and times it, and pays by its tariff."""

import math
import secrets
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from decimal import Decimal
from pathlib import Path
from typing import Literal

from sealrun.manifests.errors import BudgetSpent, ProviderFailed, SealrunError
from sealrun.manifests.evidence import steps
from sealrun.manifests.evidence.hosted import Hosted
from sealrun.manifests.evidence.receipt import Stream
from sealrun.manifests.evidence.results import may_be_billed
from sealrun.manifests.fields import now
from sealrun.manifests.progress import WaitingFor
from sealrun.orchestrator.attempt.context import Attempt
from sealrun.orchestrator.attempt.hosted_load import CONTROL, Asked, Load, Width
from sealrun.orchestrator.attempt.retries import HostedReply, Retries, Tally
from sealrun.orchestrator.contracts.protocol import AnyProtocol, excerpt
from sealrun.orchestrator.contracts.target import ScoredPass, Target
from sealrun.runners import stopping
from sealrun.runners.agent.parsing import BROKE_OFF
from sealrun.runners.agent.timing.client import Exchange
from sealrun.runners.agent.timing.stop_rule import THREE_FAILURES, completes_a_row
from sealrun.runners.client.hosted import (
    ACCOUNT_STATUSES,
    LOOK_EVERY_S,
    REQUEST_STATUSES,
    Flight,
    HostedClient,
    many_connections,
)
from sealrun.runners.client.passes import NOT_SENT, Take
from sealrun.runners.client.requests import Sendable, Synthetic, has_more, require_cleared
from sealrun.runners.client.result_writer import ResultWriter
from sealrun.runners.client.scored_pass import settle

# Replies wait so long for the disk, or until they are so large, to be written together.
_BATCH_S, _BATCH_BYTES = 0.1, 2**23
# Gets results by their requests' numbers, and says how many requests may have been sent in all.
_Give = Callable[[Mapping[int, HostedReply]], int]


class HostedTarget(Target):
    # As the journal and the progress name them.
    _spends_on: Literal["gates", "judge"] = "gates"
    _provider = "the provider"

    def __init__(
        self, attempt: Attempt, protocol: AnyProtocol, row_folder: Path, hosted: Hosted
    ) -> None:
        api = protocol.row.api
        assert api
        self.attempt, self.id, self._protocol = attempt, api.url, protocol
        self._budget, self._timeout_s = attempt.budget, protocol.row.limits.request_timeout
        self._client = HostedClient(api, row_folder, protocol.path, self.check_time)
        self._hosted, self._key_env = hosted, api.key_env
        # All of it; what the items' last tries took of it; and what the last request took.
        self._spent = self._on_results = self._last_usd = self._recorded = Decimal(0)
        # The worst case of each request in flight, and of them all.
        self._reserved: dict[Flight, Decimal] = {}
        self._reserved_usd = Decimal(0)
        self._sent_bytes = self._items_sent = self._scattered = 0
        self._at_once = 1
        # What a pass has learned of the provider's limit serves the next with as many at once.
        self._widths: dict[int, Width] = {}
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

    def costs(self, seconds: float, request_bytes: int) -> tuple[Decimal, Decimal]:
        """The last item is sent only if its longest answer fits too."""
        protocol = self._protocol
        items = self.attempt.journal.config.items_to_ask
        tokens = (items - 1) * protocol.gates.likely_tokens() + protocol.most_tokens()
        return self._budget.spent, self._as_so_far(request_bytes) + self._for_output(tokens)

    def _for_output(self, tokens: int) -> Decimal:
        return self._hosted.charge({"input_tokens": 0, "output_tokens": tokens}, 0)

    def _as_so_far(self, request_bytes: int) -> Decimal:
        return self._spent * request_bytes / max(1, self._sent_bytes)

    def _worst_case(self, request: Sendable) -> Decimal:
        size = len(request.body)
        return max(
            self._as_so_far(size),
            self._hosted.charge(None, size) + self._for_output(request.shape.get("most_tokens", 0)),
            self._last_usd,
        )

    def _may_send(self, request: Sendable) -> bool:
        """False while the budget is held for those in flight, which may be another target's."""
        budget, usd = self._budget, self._worst_case(request)
        if budget.hold(self.id, self._spent, self._reserved_usd, usd):
            return True
        if not self._reserved and budget.spent + usd > budget.usd:
            cause = f"the next request could pass the budget of USD {budget.usd:f}"
            if request.shape.get("most_tokens"):
                cause += ", with the longest answer that it allows"
            raise BudgetSpent(cause, hint="Give a larger --budget.")
        return False

    def _send(self, request: Sendable, number: int | None = None) -> HostedReply:
        """Once, and alone. `number` is an item's, in this attempt."""
        require_cleared([request], self.id)
        stopping.pause(min(self._client.wait_s, self.seconds_left))
        self.check_time()
        while not self._may_send(request):
            stopping.pause(LOOK_EVERY_S)
            self.check_time()
        self._items_sent = max(self._items_sent, 0 if number is None else number + 1)
        most_tokens = request.shape.get("most_tokens", 0)
        return self._paid(request, self._client.request(request.body, self._timeout_s, most_tokens))

    def _paid(self, request: Sendable, exchange: Exchange) -> HostedReply:
        parsed = request.parsed(self._protocol.parser, exchange)
        if exchange.span_ns is not None and may_be_billed(exchange.status, parsed.ending):
            is_cut_off = parsed.ending == "cut-off"
            written = request.shape.get("most_tokens", 0) if is_cut_off else parsed.pieces
            self._last_usd = self._hosted.charge(parsed.usage, len(request.body), written)
            self._spent += self._last_usd
            self._sent_bytes += len(request.body)
        self._budget.hold(self.id, self._spent, self._reserved_usd)
        # Some APIs never say why an answer ended. One that does, and now does not, was cut off.
        self._says_finish |= parsed.is_completion and not parsed.lacks_finish
        broke_off = parsed.error in BROKE_OFF or (parsed.lacks_finish and self._says_finish)
        reply = HostedReply(exchange, parsed, is_whole=exchange.status == 200 and not broke_off)
        self.attempt.on_progress(
            WaitingFor("answers" if reply.is_own else f"{self._provider} to recover")
        )
        return reply

    def _cut_off(self) -> None:
        """The provider may finish and bill them. Each costs what had come, or what others did."""
        for flight in self._client.cut_all():
            size, events = len(flight.body), flight.received.count(b"\ndata:")
            self._spent += max(self._hosted.charge(None, size, events), self._as_so_far(size))
            self._sent_bytes += size
        self._reserved, self._reserved_usd = {}, Decimal(0)
        self._budget.hold(self.id, self._spent, self._reserved_usd)

    def _new_control(self) -> Synthetic:
        """Never the same text twice, so that no cache can answer for a provider that is down."""
        text = f"Ticket {secrets.token_hex(6)}"
        return self._protocol.gates.synthetic(text, self._control_type)

    def _control(self) -> HostedReply:
        reply = self._send(self._new_control())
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
        path, why = self._protocol.path, parsed.error or "the stream was ended early"
        cause = f"{self._provider} keeps failing POST {path}: {why}"
        return ProviderFailed(cause, hint=hint)

    def _own_result(
        self, request: Sendable, asked: Asked, *, is_item: bool, may_be_down: bool = False
    ) -> HostedReply:
        """Alone. A refusal that it got in company only lacks its control."""
        given = [asked.rejection] if asked.rejection else []
        earlier_tries = asked.tries - len(given)
        number = asked.number if is_item else None
        retries = Retries(
            lambda: given.pop() if given else self._send(request, number),
            self._control,
            self._down,
            lambda: self.seconds_left - self._client.wait_s,
            earlier=self._tries,
            slow_s=3 * statistics.median(self._gate_seconds or [0]) + min(1, self._timeout_s / 10),
            is_item=is_item,
            has_connected=self._client.connections > 0,
            may_be_down=may_be_down,
        )
        reply = retries.run()
        return reply.after(earlier_tries + retries.tries)

    def _record_spending(self) -> None:
        """What the stored results cost is worked out from them."""
        if (usd := self._spent - self._on_results) != self._recorded:
            spent = steps.Spent(on=self._spends_on, usd=usd)
            self.attempt.journal.record_if_possible(steps.SPENT, spent)
            self._recorded = usd

    def _run(
        self,
        requests: Sequence[Sendable],
        at_once: int,
        limit: int,
        give: _Give,
        *,
        are_items: bool,
        until: float = math.inf,
    ) -> None:
        try:
            width = self._widths.setdefault(at_once, Width(at_once))
            load, sent = Load(len(requests), limit, width, self._tries, are_items=are_items), 0
            while has_more(requests, sent):
                if at_once > 1:
                    with many_connections():
                        self._many_at_once(requests, load, give, until)
                    sent = load.started
                else:
                    give({sent: self._own_result(requests[sent], Asked(sent), is_item=are_items)})
                    sent += 1
                if (are_items and self._stopped_by) or time.monotonic() >= until:
                    break
        finally:
            self._cut_off()
            self._record_spending()

    def _many_at_once(
        self, requests: Sequence[Sendable], load: Load, give: _Give, until: float
    ) -> None:
        flying: dict[Flight, tuple[Asked, Sendable]] = {}
        client, write_at, load.requests = self._client, 0.0, len(requests)
        try:
            while not load.is_over and time.monotonic() < until:
                self.check_time()
                if load.failure and not flying and client.wait_s >= self.seconds_left:
                    raise self._down(load.failure)
                if not load.results and (asked := load.next_alone()):
                    reply = self._own_result(
                        requests[asked.number],
                        asked,
                        is_item=load.are_items,
                        may_be_down=load.rejects_controls,
                    )
                    load.end_alone(asked, reply)
                while not client.wait_s and (asked := load.next_in_company()):
                    is_control = asked.number == CONTROL
                    request = self._new_control() if is_control else requests[asked.number]
                    if not (flight := self._begin(request, asked.number if load.are_items else -1)):
                        break
                    flying[flight] = load.begin(asked), request
                is_due = bool(load.results) and (time.monotonic() >= write_at or not flying)
                wait_s = 0 if is_due else min(client.wait_s or LOOK_EVERY_S, LOOK_EVERY_S)
                if ended := client.next_ended(wait_s):
                    asked, request = flying.pop(ended[0])
                    self._reserved_usd -= self._reserved.pop(ended[0])
                    load.end(asked, self._paid(request, ended[1]))
                # Places that have come free are filled before the disk is waited for.
                if (is_due and not ended) or load.is_held_up or load.result_bytes > _BATCH_BYTES:
                    load.limit = give(load.take_results())
                    load.is_stopped = load.are_items and bool(self._stopped_by)
                    write_at = time.monotonic() + _BATCH_S
                load.requests = max(load.started, len(requests))
        finally:
            self._cut_off()
            if load.results:
                load.limit = give(load.take_results())

    def _begin(self, request: Sendable, number: int) -> Flight | None:
        """None while the budget is held for those in flight. Only an item's number is not -1."""
        require_cleared([request], self.id)
        if not self._may_send(request):
            return None
        self._items_sent = max(self._items_sent, number + 1)
        most_tokens = request.shape.get("most_tokens", 0)
        flight = self._client.begin(request.body, self._timeout_s, most_tokens, packs=True)
        usd = self._reserved[flight] = self._worst_case(request)
        self._reserved_usd += usd
        return flight

    def ask(
        self, requests: Sequence[Sendable], at_once: int = 1, within_s: float = math.inf
    ) -> list[Exchange]:
        exchanges: dict[int, Exchange] = {}

        def give(replies: Mapping[int, HostedReply]) -> int:
            exchanges.update({number: reply.exchange for number, reply in replies.items()})
            return len(requests)

        until = time.monotonic() + within_s
        self._run(requests, at_once, len(requests), give, are_items=False, until=until)
        if at_once == 1:
            self._gate_seconds += [(one.span_ns or 0) / 1e9 for one in exchanges.values()]
        unsent = Exchange(None, b"", None, f"{NOT_SENT}: the time for it was up")
        return [exchanges.get(number, unsent) for number in range(len(requests))]

    def window(self, at_once: int) -> int:
        """A second round may leave while the first is being written."""
        return 1 if at_once == 1 else 2 * at_once

    def open_stream(self, scored: ScoredPass) -> None:
        self._timeout_s, self._goes_on = scored.timeout_s, scored.goes_on
        self._at_once, self._scattered = scored.at_once, scored.scattered
        self._client.most_at_once = 0

    def stream(self, requests: Sequence[Sendable], limit: int, take: Take) -> BaseException | None:
        failed: set[int] = set()

        def give(replies: Mapping[int, HostedReply]) -> int:
            limit = take({number: reply.exchange for number, reply in replies.items()})
            for number, (exchange, parsed, _) in replies.items():
                if may_be_billed(exchange.status, parsed.ending):
                    size = len(requests[number].body)
                    self._on_results += self._hosted.charge(parsed.usage, size, parsed.pieces)
                # Such a status may be a refusal in words that we do not know.
                has_failed = parsed.outcome == "failed" and exchange.status not in REQUEST_STATUSES
                # With a waiver only a control can end the pass, and the retries have seen to that.
                if has_failed and number >= self._scattered and not self._goes_on:
                    failed.add(number)
                    if completes_a_row(failed, number):
                        self._stopped_by = THREE_FAILURES
            self._record_spending()
            return limit

        try:
            self._run(requests, self._at_once, limit, give, are_items=True)
        except (SealrunError, KeyboardInterrupt) as ending:
            return ending
        return None

    def close_stream(self, writer: ResultWriter) -> Stream:
        attempt, client = self.attempt, self._client
        stream = settle(attempt.folder, attempt.journal, None, writer, sent=self._items_sent)
        return stream.replace(
            stopped_by=self._stopped_by,
            connections=client.connections,
            most_at_once=client.most_at_once,
        )

    def disconnect(self) -> None:
        self._client.close()
