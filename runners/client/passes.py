"""The controller's side of a pass: it keeps the agent's queue filled, and takes the replies."""

import secrets
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from sealrun.runners.agent.serving.pass_calls import PassCalls
from sealrun.runners.agent.timing.client import Exchange
from sealrun.runners.agent.wire import frames
from sealrun.runners.agent.wire.passes import Batch, StopSettings
from sealrun.runners.client.agent import AgentClient
from sealrun.runners.client.requests import Request, Sendable, require_cleared

NOT_SENT = "not sent"
_MOST_BYTES_AHEAD = 2**23

# Gets the number of the first new exchange, and the new exchanges. Says how many requests may have
# been sent in all before it is called again.
Take = Callable[[int, list[Exchange]], int]


def collect(agent: AgentClient, name: str, after: int) -> list[Exchange]:
    """The next replies of a pass, without sending anything."""
    return _advance(agent, name, after, [], 0)[0]


def _advance(
    agent: AgentClient, name: str, after: int, more: Sequence[Request], first: int
) -> tuple[list[Exchange], str | None]:
    batch = Batch(first=first, shapes=[r.shape for r in more], sizes=[len(r.body) for r in more])
    sent = b"".join(request.body for request in more)
    replies, blob = agent.call(PassCalls.advance, name, after, batch if more else None, sent)
    bodies = frames.split(blob, [head.size for head in replies.results])
    return list(map(Exchange.of, replies.results, bodies)), replies.stopped


@dataclass(frozen=True)
class Passes:
    """Passes to one route of one sandbox."""

    agent: AgentClient
    sandbox_id: str
    route: str
    timeout_s: float

    def open(self, name: str, stop_rule: StopSettings | None) -> None:
        self.agent.call(
            PassCalls.open_pass, name, self.sandbox_id, self.route, self.timeout_s, stop_rule
        )

    def feed(self, name: str, requests: Sequence[Sendable], limit: int, take: Take) -> str | None:
        """Returns why the pass stopped early, if it did. At first, `limit` requests may be sent."""
        sent = taken = 0
        while taken < len(requests):
            end, ahead = sent, sum(len(request.body) for request in requests[taken:sent])
            while end < min(len(requests), limit) and ahead < _MOST_BYTES_AHEAD:
                ahead += len(requests[end].body)
                end += 1
            require_cleared(more := requests[sent:end], self.sandbox_id)
            exchanges, stopped = _advance(self.agent, name, taken, more, sent)
            sent = end
            if exchanges:
                limit = take(taken, exchanges)
                taken += len(exchanges)
            if stopped:
                return stopped
        return None

    def ask(self, requests: Sequence[Sendable]) -> list[Exchange]:
        """One exchange for each request. Once the system is dead or hangs, no more are sent."""
        name = secrets.token_hex(4)
        exchanges: list[Exchange] = []

        def take(_: int, new: list[Exchange]) -> int:
            exchanges.extend(new)
            return len(requests)

        self.open(name, stop_rule=None)
        stopped = self.feed(name, requests, len(requests), take)
        self.agent.call(PassCalls.close_pass, name)
        unsent = Exchange(None, b"", None, f"{NOT_SENT}: {stopped}")
        return exchanges + [unsent] * (len(requests) - len(exchanges))
