"""Which load to try next. It has no clock: all that it knows is in the bursts that it is given.

1. The load doubles until that brings no more.
2. A peak may lie between two steps, if the system slows or fails under overload. It is looked for.
3. The best step, and any that may be better, are asked again until chance explains little.
"""

import math
import statistics
from collections.abc import Sequence
from itertools import pairwise, takewhile
from typing import NamedTuple

from sealrun.manifests.evidence.throughput import StoppedBy
from sealrun.orchestrator.throughput.steady import UNSTEADY_ROUNDS, Burst, Level, Reply

# Less than this is no growth.
_GROWTH = 1.04
# The standard error that the best step is to reach, so that 5% is nearly three of them.
_ERROR = 0.0175
# The steady part of any step, and of the best one: at least so many rounds, and so many seconds.
_ROUNDS, _SECONDS = 2, 0.25
_BEST_ROUNDS, _BEST_SECONDS = 4, 2.0
_FEWEST_REQUESTS = 4
# Within this, the best step is asked twice as much as that error needs.
_CHEAP_SECONDS = 15
# No step is asked for longer, however uneven its replies.
_MOST_SECONDS = 300
# A burst's replies are all in memory.
_MOST_IN_A_BURST = 2048
# Small batches may gain nothing, so the load goes at least this high.
_LOWEST_TOP = 4
_MOST_BETWEEN = 7
# Of the best step, on a machine whose speed wavers.
_MOST_REPEATS = 5
# With this share of a step's places in use, the system had that load.
_HELD = 0.75


class Next(NamedTuple):
    at_once: int
    requests: int
    likely_seconds: float


class _Work(NamedTuple):
    """What one request takes, as a share of the mean."""

    mean_length: float = 1
    # How much of it goes by the reply's length.
    by_length: float = 0
    # Standard deviations: the part that the replies' lengths do not explain, and all of it.
    unexplained: float = 0
    unevenness: float = 0

    def of(self, reply: Reply) -> float:
        return 1 + self.by_length * (max(1, reply.length) / self.mean_length - 1)


class _Point(NamedTuple):
    at_once: int
    # Requests of the mean length a second, so that a step's luck with lengths decides nothing.
    # It is 0 where the system fails.
    rate: float = 0
    error: float = 0
    requests: float = 0
    seconds: float = 0
    in_flight: float = 0
    # With the machine's wavering, which no number of requests in one burst removes.
    doubt: float = 0

    @property
    def merit(self) -> float:
        """Not simply the rate, of which the highest is the luckiest. Among equals, less load."""
        return self.rate / (1 + 2 * self.doubt + 0.01 * math.log2(self.at_once))

    @property
    def at_least(self) -> float:
        return self.rate / (1 + 2 * self.doubt)

    @property
    def at_most(self) -> float:
        return self.rate * (1 + 2 * self.doubt)


class Ladder:
    def __init__(self, top: int) -> None:
        self._top = top
        self._levels: dict[int, Level] = {}
        self._has_broken, self._wavering = False, 0.0
        self._work, self._points = _Work(), list[_Point]()

    def add(self, burst: Burst) -> None:
        level = self._levels.setdefault(burst.at_once, Level(burst.at_once))
        # Nothing is answered, or not what was before: more requests would meet a dead system.
        self._has_broken |= burst.is_failing and bool(level.bursts or not burst.answered)
        level.bursts.append(burst)
        self._work = _work_in([one for one in self.levels if one.is_sound])
        self._wavering = self._wavering_seen()
        self._points = list(map(self._point, self.levels))

    def _wavering_seen(self) -> float:
        """By how much bursts at one load differ, well beyond what their requests explain."""
        excess = []
        for level in self.levels:
            parts = (self._point(Level(level.at_once, [burst])) for burst in level.measured)
            excess += [
                2 * ((a.rate - b.rate) / (a.rate + b.rate)) ** 2 - 1.5 * (a.error**2 + b.error**2)
                for a, b in pairwise(part for part in parts if part.rate)
            ]
        return math.sqrt(max(0, statistics.fmean(excess or [0])))

    def _point(self, level: Level) -> _Point:
        if not level.is_sound:
            return _Point(level.at_once)
        work, requests = self._work, level.total()
        # How much of a request in flight at a window's edge was done inside it is a guess.
        at_edges = work.unevenness * math.sqrt(level.at_once * len(level.bursts) / 2) / requests
        error = math.hypot(work.unexplained / math.sqrt(requests), at_edges)
        rate = level.per_second(work.of)
        doubt = math.hypot(error, self._wavering / math.sqrt(len(level.bursts)))
        return _Point(level.at_once, rate, error, requests, level.seconds, level.in_flight, doubt)

    @property
    def levels(self) -> list[Level]:
        return [level for _, level in sorted(self._levels.items())]

    @property
    def _best(self) -> _Point:
        return max(self._points, key=lambda point: point.merit, default=_Point(1))

    @property
    def best(self) -> Level | None:
        return self._levels[self._best.at_once] if self._best.rate else None

    @property
    def standard_error(self) -> float | None:
        """Of the best step's requests a second, as a share of them."""
        if (best := self.best) is None:
            return None
        variance = self._work.unevenness**2 / best.total() + self._wavering**2 / len(best.bursts)
        return math.sqrt(variance)

    def next(self) -> Next | StoppedBy:
        if not self._levels:
            return Next(1, UNSTEADY_ROUNDS + _FEWEST_REQUESTS, 0)
        if self._has_broken or self.best is None:
            return "failures"
        points, best, last = self._points, self._best, self._points[-1]
        knee = next(p for p in points if p.rate * (_GROWTH + p.doubt + best.doubt) >= best.rate)
        is_flat = last.at_once >= max(2 * knee.at_once, _LOWEST_TOP)
        if last.rate and not is_flat and last.at_once < self._top:
            return self._burst(min(2 * last.at_once, self._top), last.rate)

        # Before a step is called worse, or the best, it must be more than luck.
        for point in sorted(points, key=lambda one: -one.rate):
            may_be_best = point is best or point.rate * (1 + 2 * point.error) > best.rate * _GROWTH
            if may_be_best and point.error > 2 * _ERROR and point.seconds < _MOST_SECONDS:
                more = min(2, (point.error / _ERROR / 2) ** 2 - 0.5)
                return self._burst(point.at_once, point.rate, point.requests * more)
        if at_once := _between(points, best):
            return self._burst(at_once, best.rate)
        needed = (self._work.unevenness / _ERROR) ** 2
        needed = max(needed, min(2 * needed, _CHEAP_SECONDS * best.rate))
        needed = max(needed, _BEST_ROUNDS * best.at_once, _BEST_SECONDS * best.rate)
        if best.requests < 0.9 * needed and best.seconds < _MOST_SECONDS:
            more = min(needed, _MOST_SECONDS * best.rate) - best.requests
            return self._burst(best.at_once, best.rate, more)
        if best.doubt > _ERROR and len(self._levels[best.at_once].bursts) < _MOST_REPEATS:
            return self._burst(best.at_once, best.rate)

        if beyond := [p.in_flight for p in points if p.rate and p.at_once >= 2 * knee.at_once]:
            # If the system never had more to do, the limit was ours.
            return "plateau" if max(beyond) >= 2 * _HELD * knee.in_flight else "client"
        return "top" if last.rate else "failures"

    def _burst(self, at_once: int, rate: float, steady: float = 0) -> Next:
        """Whole rounds of answers, with room to spare for requests that fail at any load."""
        steady = min(max(steady, rate * _SECONDS, _FEWEST_REQUESTS), _MOST_IN_A_BURST)
        answers = (max(math.ceil(steady / at_once), _ROUNDS) + UNSTEADY_ROUNDS) * at_once
        sound = [burst for one in self.levels if one.is_sound for burst in one.measured]
        per_answer = sum(burst.asked for burst in sound) / sum(len(b.answered) for b in sound)
        return Next(at_once, math.ceil(answers * per_answer**2), answers / rate)


def _work_in(levels: Sequence[Level]) -> _Work:
    if not levels:
        return _Work()
    lengths = [reply.length for level in levels for reply, _ in level.credited]
    mean, best = statistics.fmean(lengths) or 1, max(map(Level.per_second, levels))
    # Higher up, a latency says more about the queue than about the request.
    unqueued = [levels[0], *takewhile(lambda one: 1.6 * one.per_second() <= best, levels[1:])]
    # The very first answer may have met a cold system.
    samples = [[r for burst in one.measured for r in burst.answered][1:] for one in unqueued]

    def left_by(work: _Work) -> float:
        paces = [[reply.latency_ns / work.of(reply) for reply in sample] for sample in samples]
        means = [statistics.fmean(one) for one in paces]
        squares = [(p / m - 1) ** 2 for one, m in zip(paces, means, strict=True) for p in one]
        return round(math.sqrt(statistics.fmean(squares)), 3)

    work = min((_Work(mean, tenths / 10) for tenths in range(10, -1, -1)), key=left_by)
    left, spread = left_by(work), statistics.pstdev(lengths) / mean
    unevenness = max(math.hypot(left, work.by_length * spread), spread)
    return work._replace(unexplained=left, unevenness=unevenness)


def _between(points: Sequence[_Point], best: _Point) -> int | None:
    """A load between two steps at which the system may do better than at any so far."""
    tried = sum(point.at_once.bit_count() > 1 for point in points)
    if tried >= _MOST_BETWEEN:
        return None
    held = [point for point in points if not 0 < point.in_flight < _HELD * point.at_once]
    falls = any(p.at_once > best.at_once and p.at_most * _GROWTH < best.rate for p in held)
    found = []
    for before, (low, high) in zip([_Point(0), *points], pairwise(points), strict=False):
        # Growth only slows, so the line through the two steps below is the most that can be.
        rate, below = (low.at_most, before.at_least) if falls else (low.rate, before.rate)
        slope = min(max(0, rate - below) / (low.at_once - before.at_once), rate / low.at_once)
        most = rate + slope * (high.at_once - 1 - low.at_once)
        if most <= best.rate * _GROWTH:
            continue
        if falls and best in (low, high):
            found.append((most, (low.at_once + high.at_once) // 2))
        elif not (falls or tried) and slope > 0.8 * low.rate / low.at_once:
            # A flat curve may hide a drop. If so, this step shows that the curve falls.
            better = low.at_once + math.ceil((best.rate * (_GROWTH + 0.01) - low.rate) / slope)
            found += [(most, better)] if low.at_once < better < high.at_once else []
    return max(found)[1] if found else None
