"""A server and a closed loop on paper: no socket, and no clock."""

import dataclasses
import random
from collections import deque
from collections.abc import Callable

from sealrun.orchestrator.throughput.ladder import Ladder, Next
from sealrun.orchestrator.throughput.steady import Burst, Reply

TOKENS = 100


@dataclasses.dataclass
class Server:
    slots: int
    seconds: float = 0.5
    # A reply's length, as a multiple of the mean.
    length: Callable = lambda source: 1
    # How fast each running request goes, by how many are in flight.
    speed: Callable = lambda in_flight: 1
    # Otherwise nothing in a reply shows its length.
    writes: bool = True
    # How much the whole machine's speed wavers, for ten requests' time at a stretch.
    wavers: float = 0
    has_queue: bool = True
    fails: float = 0
    watts: float | None = None
    seed: int = 0
    now: float = 0

    def __post_init__(self):
        self._random = random.Random(self.seed)

    def ask(self, count, at_once):
        replies, waiting, running, began = {}, deque(), [], self.now
        sent, done_work = 0, 0.0

        def end(number, sent_at, length, outcome):
            tokens = {"estimated": (10, round(TOKENS * length) if self.writes else 0)}
            span = round(sent_at * 1e9), round(self.now * 1e9)
            replies[number] = Reply(*span, outcome, 40, tokens)

        while len(replies) < count:
            while sent < count and len(waiting) + len(running) < at_once:
                is_full = not self.has_queue and len(waiting) + len(running) >= self.slots
                if is_full or self._random.random() < self.fails:
                    end(sent, self.now, 0, "failed")
                else:
                    waiting.append((sent, self.now, self.length(self._random)))
                sent += 1
            while waiting and len(running) < self.slots:
                request = waiting.popleft()
                running.append((done_work + request[2] * self.seconds, request))
            if running:
                running.remove(first := min(running))
                stretch = random.Random(self.seed * 10**6 + int(self.now / self.seconds / 10))
                speed = self.speed(len(waiting) + len(running) + 1)
                speed *= 1 + self.wavers * stretch.uniform(-1, 1)
                self.now += (first[0] - done_work) / speed
                done_work = first[0]
                end(*first[1], "answered")
        times = (began - 0.1, (began + self.now) / 2, self.now + 0.1) if self.watts else ()
        energy = [(round(at * 1e9), round((at + 1) * self.watts * 1000)) for at in times]
        return Burst(at_once, count, [replies[number] for number in range(count)], energy)


def climb(server, top=512):
    """The ladder, and why it stopped."""
    ladder = Ladder(top)
    while isinstance(step := ladder.next(), Next):
        ladder.add(server.ask(step.requests, step.at_once))
    return ladder, step
