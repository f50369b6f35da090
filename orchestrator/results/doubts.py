"""Which of a run's figures are in doubt, and so decide no rank."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

from sealrun.manifests import upgrade
from sealrun.manifests.errors import BadInput
from sealrun.manifests.evidence.scores import DrivenScore, Score
from sealrun.orchestrator.results.runs import Run

# "results" stands for the answers, on which every rank rests.
Doubted = Literal["results", "headline", "latency", "cost"]
# The node's doing, which can only have slowed the system down.
_SLOWED = {"node-busy", "cpu-stolen", "gpu-throttled", "gpu-shared"}
# The system's doing, by which its latencies may be too short.
_FLATTERED = {"out-of-turn", "off-the-clock"}


@dataclass(frozen=True)
class Doubt:
    # The mark that it earns.
    name: str
    text: str
    figures: tuple[Doubted, ...]


def _warnings(run: Run) -> set[str]:
    found = {name for s in run.streams if s.conditions for name in s.conditions.warnings}
    return found & (_SLOWED | _FLATTERED)


def was_slowed(run: Run) -> bool:
    return bool(_warnings(run) & _SLOWED)


def cost_of_disturbance(run: Run, score: Score) -> Literal["items", "the latency cap"] | None:
    """What the row may have lost to a node that slowed it down."""
    if not (was_slowed(run) and (timing := score.latency)):
        return None
    # Before they were counted, nothing else took that long.
    took_too_long = timing.largest_s >= run.row.limits.request_timeout
    timeouts = any(took_too_long if one.timeouts is None else one.timeouts for one in run.streams)
    if timing.over_limit or timeouts:
        return "items"
    return "the latency cap" if (timing.times_cap or 0) > 1 else None


def doubts_of(run: Run, score: Score) -> list[Doubt]:
    found = [_unmeasured(run), _timing(run, score), _revealed(run), _short_of_room(run)]
    if score.driven:
        found += [
            unscored(score, score.driven.unscored_at_seal),
            _self_reported(run, score, score.driven),
        ]
        found.append(_unused(run))
    if upgrade.is_by_a_replaced_scorer(score):
        text = "scored by an earlier release; its replies are not at hand to correct that"
        found.append(Doubt("earlier-scorer", text, ("results",)))
    if score.estimate.price.is_own_estimate and not score.estimate.by_gpu_time:
        text = "own price estimate: not publishable yet"
        found.append(Doubt("own-estimate", text, ("cost",)))
    return [doubt for doubt in found if doubt]


def _unmeasured(run: Run) -> Doubt | None:
    try:
        count = len(run.unmeasured)
        text = f"items not measured, until it is resumed: {count:,}"
    except BadInput:
        count, text = 1, "may have items that were not measured; its replies are not at hand"
    return Doubt("unmeasured-items", text, ("results",)) if count else None


def count_unscored(score: Score) -> int:
    return score.driven.unscored.get(score.headline.name, 0) if score.driven else 0


def unscored(score: Score, by_design: int) -> Doubt | None:
    """A system may be able to answer so that a sample which it would get wrong is left out."""
    headline = score.headline
    worst = headline.bounds[headline.better == "lower"]
    if (count := count_unscored(score)) in (0, by_design) or headline.value in (None, worst):
        return None
    return Doubt("unscored-samples", f"samples left unscored: {count:,}", ("headline",))


def _self_reported(run: Run, score: Score, driven: DrivenScore) -> Doubt | None:
    is_authors = any(receipt.author_code_ran or receipt.hosted for receipt in run.receipts)
    if not (is_authors and driven.self_reported):
        return None
    if (name := score.headline.name) in driven.self_reported:
        return Doubt("self-reported", f"{name} is the system's own word", ("headline",))
    return Doubt("self-reported", "some figures are the system's own word", ())


def _unused(run: Run) -> Doubt | None:
    """The harness asked otherwise after a resume, so some samples had a second try."""
    if not (count := run.receipt.unused_replies):
        return None
    text = f"recorded replies that the harness did not use: {count:,}"
    return Doubt("unused-replies", text, ("results",))


def _short_of_room(run: Run) -> Doubt | None:
    """A long item's limit is a guess of ours, or a default of the server's."""
    habits = run.protocol.habits if run.cut_off else None
    if not (habits and habits.shares_context):
        return None
    with suppress(BadInput):
        ours = (r for r in run.stored_results if not (r.query and r.query.has_limit))
        used = (r.usage for r in ours if r.ending == "cut-off" and r.usage)
        room = habits.max_tokens * 3 // 4
        if not (count := sum(u["input_tokens"] + u["output_tokens"] < room for u in used)):
            return None
        text = f"answers cut off with room left in the context: {count:,}; serve a longer one"
        return Doubt("short-of-room", text, ("results",))
    return Doubt("short-of-room", "answers were cut off; its replies are not at hand", ("results",))


def _timing(run: Run, score: Score) -> Doubt | None:
    if not (warnings := _warnings(run)):
        return None
    figures: tuple[Doubted, ...] = ("latency",)
    if cost_of_disturbance(run, score) == "items":
        figures = ("results",)
    elif score.is_under_load:
        # Its latencies decide nothing. A reply out of turn is still worth a mark.
        if not warnings & _FLATTERED:
            return None
        figures = ()
    elif warnings & _FLATTERED and score.caps:
        figures += ("headline",)  # It may be over the cap.
    return Doubt("timing-disturbed", f"timing: {', '.join(sorted(warnings))}", figures)


def _revealed(run: Run) -> Doubt | None:
    first = run.attempts[0].receipt
    if not ((exposure := first.exposure) and exposure.revealed):
        return None
    is_most = 2 * exposure.revealed > exposure.sealed_items
    if first.pool_is_public:
        text = "measured after the items were revealed"
        return Doubt("after-reveal", text, ("headline",) if is_most else ())
    text = f"{exposure.revealed:,} of {exposure.sealed_items:,} sealed items were public"
    return Doubt("revealed-items", text, ("results",) if is_most else ())
