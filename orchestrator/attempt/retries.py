"""Asking a hosted API until the reply is the system's own result.

A provider's fault is told from the system's by controls: short synthetic requests between the
tries. If those fail too, the provider is at fault. If only the item fails, the system is.
"""

import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from tenacity import RetryCallState, Retrying, retry_if_result

from sealrun.manifests.errors import ProviderFailed
from sealrun.runners import stopping
from sealrun.runners.agent.error_words import is_rate_limit
from sealrun.runners.agent.parsing import ParsedReply
from sealrun.runners.agent.timing.client import TIMEOUT, Exchange
from sealrun.runners.client.hosted import ACCOUNT_STATUSES, REQUEST_STATUSES, may_pass

# When the controls have failed for this long, the provider is down.
PATIENCE_S = 120.0
# An address that has never taken a connection is more likely wrong than down.
FIRST_CONNECTION_S = 5.0
FIRST_WAIT_S, LONGEST_WAIT_S, LONGEST_WAIT_WHILE_UP_S = 0.05, 30.0, 2.0
# Rate limits count by the minute, and the tries must outlast one.
_SLOWER_AFTER_A_429 = 8
# The system is blamed after this many tries, if bad luck would explain them once in a million.
_FEWEST_TRIES, _LUCK = 10, 1e-6
_TRIES_WITHOUT_CONTROLS = 2
_HIGHEST_FAULT_RATE = 0.7
# So many in a row are no stray fault. It also covers each type, of which the system may fail two.
_A_SERIES = 3
# A small control may fit the account's credit when an item does not.
_NEVER_THE_SYSTEMS = (401, 402, 407)


class HostedReply(NamedTuple):
    exchange: Exchange
    parsed: ParsedReply
    # A 200 that ends as it should, whatever it says.
    is_whole: bool

    def after(self, tries: int) -> "HostedReply":
        return self._replace(exchange=self.exchange._replace(tries=tries))

    @property
    def is_own(self) -> bool:
        """Beyond doubt: an answer, or a whole reply that is invalid or too large."""
        status, error = self.exchange.status, self.exchange.error
        if status is None:
            return error != TIMEOUT and not self.may_pass
        is_refused = self.parsed.outcome == "refused"
        return not is_refused and (self.is_whole or self.parsed.ending == "cut-off")

    @property
    def may_pass(self) -> bool:
        status, is_refused = self.exchange.status, self.parsed.outcome == "refused"
        is_passing = status == 200 or may_pass(status, self.exchange.error) or self.is_rate_limit
        return is_passing and not is_refused

    @property
    def is_rate_limit(self) -> bool:
        """It may come as a 413, or inside a 200."""
        status = self.exchange.status
        return bool(status and not self.is_whole and is_rate_limit(status, self.exchange.body))

    @property
    def is_about_the_request(self) -> bool:
        """So it says. A closed account or a stalled provider says the same of every request."""
        if self.exchange.error == TIMEOUT or self.parsed.outcome == "refused":
            return True
        return self.exchange.status in REQUEST_STATUSES and not self.is_rate_limit


@dataclass
class Tally:
    sent: int = 0
    failed: int = 0

    @property
    def fault_rate(self) -> float:
        return self.failed / max(1, self.sent)


class Retries:
    """One request, and its controls."""

    def __init__(
        self,
        send: Callable[[], HostedReply],
        control: Callable[[], HostedReply],
        give_up: Callable[[HostedReply], ProviderFailed],
        room_s: Callable[[], float],
        *,
        earlier: Tally,
        slow_s: float,
        is_item: bool,
        has_connected: bool,
        may_be_down: bool,
    ) -> None:
        """`earlier` has the tries of the requests that got through. `room_s` is the time left.

        A control that takes `slow_s` was held up. If it `may_be_down`, a control was rejected last.
        """
        self._send, self._control, self._give_up, self._room_s = send, control, give_up, room_s
        self._earlier, self._slow_s = earlier, slow_s
        self._is_item, self._has_connected, self._may_be_down = is_item, has_connected, may_be_down
        self._controls, self._rejected, self._unconfirmed = Tally(), 0, 0
        self._down_since: float | None = None
        self._kinds: Counter[object] = Counter()
        self._last_of_kind: dict[object, HostedReply] = {}
        self.tries = 0

    def run(self) -> HostedReply:
        reply = self._until(self._send, self._settles)
        if reply.is_own or reply.is_about_the_request or not self._kinds:
            return reply
        return self._usual_failure

    def _until(
        self, ask: Callable[[], HostedReply], is_done: Callable[[HostedReply], bool]
    ) -> HostedReply:
        goes_on = retry_if_result(lambda reply: not is_done(reply))
        return Retrying(retry=goes_on, wait=self._wait_s, sleep=stopping.pause)(ask)

    def _settles(self, reply: HostedReply) -> bool:
        self.tries += 1
        exchange = reply.exchange
        self._has_connected |= exchange.span_ns is not None
        if reply.is_own:
            self._earlier.sent += self.tries
            self._earlier.failed += self.tries - 1
            return True
        is_account = exchange.status in ACCOUNT_STATUSES and not reply.is_about_the_request
        if not (self._is_item or reply.may_pass or is_account):
            self._kinds.clear()
            return True  # The gate explains it.
        if reply.is_about_the_request:
            return self._is_confirmed(reply)
        if exchange.span_ns is not None:
            self._kinds[exchange.status, exchange.error] += 1
            self._last_of_kind[exchange.status, exchange.error] = reply
        if self.tries > _TRIES_WITHOUT_CONTROLS or is_account:
            # In changing numbers, so that no rhythm of faults falls on the item alone.
            for _ in range(1 + self.tries % 3):
                self._require_time(reply, 0)
                self._ask_control()
        rate = max(min(self._earlier.fault_rate, _HIGHEST_FAULT_RATE), self._controls.fault_rate)
        failures = self._kinds.total()
        if failures < _FEWEST_TRIES or rate**failures >= _LUCK:
            return False
        if (usual := self._usual_failure).exchange.status in _NEVER_THE_SYSTEMS:
            raise self._give_up(usual)
        return True

    @property
    def _usual_failure(self) -> HostedReply:
        """The last try may have met a stray fault, and not the item's own."""
        return self._last_of_kind[self._kinds.most_common(1)[0][0]]

    def _is_confirmed(self, failure: HostedReply) -> bool:
        """Waits until a control is answered. Says whether the provider was sound all along."""
        controls: list[HostedReply] = []

        def is_answered(control: HostedReply) -> bool:
            controls.append(control)
            return control.is_own

        self._require_time(failure, 0)
        self._until(self._ask_control, is_answered)
        seconds = max(one.exchange.span_ns or 0 for one in controls) / 1e9
        was_stalled = failure.exchange.error == TIMEOUT and seconds >= self._slow_s
        # No outage makes a refusal, unless it makes one of a control too.
        are_few = len(controls) <= _A_SERIES or failure.parsed.outcome == "refused"
        only_strays = are_few and all(one.may_pass for one in controls[:-1])
        was_down = self._may_be_down and not self._unconfirmed
        self._unconfirmed += 1
        # An item may itself be what stalls the provider.
        return (only_strays and not (was_stalled or was_down)) or self._unconfirmed >= _A_SERIES

    def _ask_control(self) -> HostedReply:
        reply = self._control()
        self._controls.sent += 1
        self._controls.failed += not reply.is_own
        self._down_since = None if reply.is_own else self._down_since or time.monotonic()
        is_rejected = not (reply.is_own or reply.may_pass or reply.exchange.error == TIMEOUT)
        self._rejected = self._rejected + 1 if is_rejected else 0
        down_s = time.monotonic() - self._down_since if self._down_since else 0
        patience_s = PATIENCE_S if self._has_connected else FIRST_CONNECTION_S
        if self._rejected >= _A_SERIES or down_s > patience_s:
            raise self._give_up(reply)
        return reply

    def _wait_s(self, state: RetryCallState) -> float:
        assert state.outcome
        failure: HostedReply = state.outcome.result()
        is_limited = failure.is_rate_limit
        seconds = FIRST_WAIT_S * 2.0 ** min(20, state.attempt_number - 1)
        seconds *= _SLOWER_AFTER_A_429 if is_limited else 1
        is_up = self._down_since is None and not is_limited
        seconds = min(seconds, LONGEST_WAIT_WHILE_UP_S if is_up else LONGEST_WAIT_S)
        self._require_time(failure, seconds)
        return seconds

    def _require_time(self, failure: HostedReply, seconds: float) -> None:
        if seconds >= self._room_s():
            raise self._give_up(failure)
