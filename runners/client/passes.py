"""The controller's side of a pass: it keeps the agent's queue filled, and takes the replies."""

import math
import secrets
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice

from sealrun.runners.agent.serving.pass_calls import PassCalls
from sealrun.runners.agent.timing.client import Exchange
from sealrun.runners.agent.wire import frames
from sealrun.runners.agent.wire.passes import Batch, StopSettings
from sealrun.runners.client.agent import AgentClient
from sealrun.runners.client.requests import Request, Sendable, has_more, require_cleared

NOT_SENT = "not sent"
_MOST_BYTES_AHEAD = 2**23

# Exchanges by the numbers of their requests, in the order in which they ended.
Numbered = Mapping[int, Exchange]
# Gets the new exchanges. Says how many requests may have been sent in all until its next call.
Take = Callable[[Numbered], int]


def is_unsent(error: str | None) -> bool:
    return (error or "").startswith(NOT_SENT)


def collect(agent: AgentClient, name: str, after: int) -> Numbered:
    """The next replies of a pass, without sending anything."""
    return _advance(agent, name, after, [], 0)[0]


def _advance(
    agent: AgentClient, name: str, after: int, more: Sequence[Request], first: int
) -> tuple[Numbered, str | None]:
    batch = Batch(first=first, shapes=[r.shape for r in more], sizes=[len(r.body) for r in more])
    sent = b"".join(request.body for request in more)
    replies, blob = agent.call(PassCalls.advance, name, after, batch if more else None, sent)
    bodies = frames.split(blob, [head.size for head in replies.results])
    exchanges = {
        next_one if head.number is None else head.number: Exchange.of(head, body)
        for next_one, (head, body) in enumerate(zip(replies.results, bodies, strict=True), after)
    }
    return exchanges, replies.stopped


@dataclass(frozen=True)
class Passes:
    """Passes to one route of one sandbox."""

    agent: AgentClient
    sandbox_id: str
    route: str
    timeout_s: float
    at_once: int = 1

    def open(self, name: str, stop_rule: StopSettings | None) -> None:
        where = name, self.sandbox_id, self.route
        self.agent.call(PassCalls.open_pass, *where, self.timeout_s, stop_rule, self.at_once)

    def feed(
        self,
        name: str,
        requests: Sequence[Sendable],
        limit: int,
        take: Take,
        within_s: float = math.inf,
    ) -> str | None:
        """Returns why the pass stopped early, if it did. At first, `limit` requests may be sent."""
        sent, until = 0, time.monotonic() + within_s
        # The sizes of those on the node. The first of them are in flight, and the rest wait.
        out: dict[int, int] = {}
        while out or has_more(requests, sent):
            first, batch_bytes = sent, 0
            ahead = sum(islice(out.values(), self.at_once, None))
            while sent < min(len(requests), limit) and max(ahead, batch_bytes) < _MOST_BYTES_AHEAD:
                size = out[sent] = len(requests[sent].body)
                ahead += size if len(out) > self.at_once else 0
                sent, batch_bytes = sent + 1, batch_bytes + size
            require_cleared(more := requests[first:sent], self.sandbox_id)
            exchanges, stopped = _advance(self.agent, name, sent - len(out), more, first)
            if exchanges:
                limit = take(exchanges)
                for number in exchanges:
                    del out[number]
            if stopped or time.monotonic() > until:
                return stopped or "the time for it was up"
        return None

    def ask(self, requests: Sequence[Sendable], within_s: float = math.inf) -> list[Exchange]:
        """One exchange for each request. Once the system is dead or hangs, no more are sent."""
        name = secrets.token_hex(4)
        exchanges: dict[int, Exchange] = {}

        def take(new: Numbered) -> int:
            exchanges.update(new)
            return len(requests)

        self.open(name, stop_rule=None)
        stopped = self.feed(name, requests, len(requests), take, within_s)
        self.agent.call(PassCalls.close_pass, name)
        unsent = Exchange(None, b"", None, f"{NOT_SENT}: {stopped}")
        return [exchanges.get(number, unsent) for number in range(len(requests))]
