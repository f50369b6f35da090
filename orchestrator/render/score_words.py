"""Which figures a score shows, and how they are spelled, in a terminal and on a page."""

from sealrun.manifests.evidence.scores import Generation, Group, Interval, Score, Timing
from sealrun.orchestrator.render import wording as w
from sealrun.tasks.jevbench.profile import AXES


def figure_names(score: Score) -> tuple[str, ...]:
    """The headline comes first."""
    return ("capability", "composite", *AXES, "accuracy") if score.has_axes else ("accuracy",)


def unit(score: Score) -> str:
    return "decisions" if score.has_axes else "items"


def count_words(score: Score) -> str:
    """Of the whole run."""
    counts = score.items
    return (
        f"{counts.answered:,} of {counts.total:,} answered, {counts.refused:,} refused, "
        f"{counts.failed:,} failed, {score.cut_off:,} cut off; {score.sent_again:,} sent again"
    )


def unreadable_words(score: Score) -> str:
    return "" if score.unreadable is None else f"{score.unreadable:,} unreadable"


def scorer_lines(score: Score) -> list[str]:
    lines = []
    if score.unreadable is not None:
        lines.append(
            f"Replies with no readable answer, which count as wrong: {score.unreadable:,}."
        )
    if later := score.later_scorer:
        file = f" (sha256 {later.scorer_sha256})" if later.scorer_sha256 else ""
        lines.append(
            f"Scored by {later.scorer}{file}, which replaced the sealed scorer on "
            f"{later.at:%Y-%m-%d}, for every row. Why: {later.why}"
        )
    return lines


def against_cap(times_cap: float) -> str:
    return f"{times_cap:.3f} times the cap" if times_cap > 1 else "within the cap"


def adjustment(score: Score) -> str:
    if score.hosted:
        return f"unadjusted, timed from {score.hosted.timed_from}"
    rules = score.profile["speed"]
    return (
        f"x{rules['latency_factor']:g} + {rules['latency_offset_s']:g} s (assumption, not measured)"
    )


def time_limit_words(score: Score, timing: Timing) -> str:
    over = w.counted(timing.over_limit or 0, "decision")
    largest = w.duration(timing.largest_s)
    return f"{over} over {score.profile['time_limit_s']:g} s; the largest latency is {largest}"


def cost_kind(score: Score) -> str:
    return "by the provider's tariff" if score.estimate.price.outcome == "tariff" else w.ESTIMATED


def cost_words(score: Score) -> str:
    estimate = score.estimate
    if estimate.usd_per_1000 is None:
        return "unpriced" if estimate.price.rates is None else "no credible token usage"
    words = f"{w.dollars(estimate.usd_per_1000)} per 1,000 {unit(score)} ({cost_kind(score)})"
    return words if estimate.times_cap is None else f"{words}, {against_cap(estimate.times_cap)}"


def level_words(score: Score) -> str:
    return f"{score.profile['bootstrap']['level'] * 100:g}% interval"


def headline_rows(score: Score) -> list[list[str]]:
    values: dict[str, float | None] = {}
    for name in figure_names(score):
        if name == "composite":
            values |= {f"composite_{key}": value for key, value in score.composites.items()}
        else:
            values[name] = getattr(score, name)
    return [
        [
            name[0].upper() + name[1:].replace("_", " ", 1),
            w.figure(name, value),
            w.span(name, score.intervals.get(name)),
        ]
        for name, value in values.items()
    ]


def _with_span(name: str, value: float | None, interval: Interval | None) -> str:
    """With spaces that keep the interval on one line."""
    ends = w.span(name, interval).replace("%", "").replace(" ", "\N{NO-BREAK SPACE}")
    return f"{w.figure(name, value)} ({ends})" if ends else w.figure(name, value)


def _group_words(group: Group) -> str:
    if group.by == "split and type":
        return group.name
    built_in = group.by in ("type", "tier", "split")
    return f"{group.name} {group.by}" if built_in else f"{group.by}: {group.name}"


def group_rows(score: Score) -> list[list[str]]:
    rows = [["Group", "Items", "Accuracy", "Competence"]] + [
        [
            _group_words(group),
            f"{group.items:,}",
            _with_span("accuracy", group.accuracy, group.accuracy_interval),
            _with_span("competence", group.competence, group.competence_interval),
        ]
        for group in score.groups
    ]
    return rows if score.has_axes else [row[:-1] for row in rows]


def latency_rows(score: Score, timing: Timing) -> list[list[str]]:
    sides = {
        "All items": [timing.raw, timing.adjusted],
        "Answered": [timing.raw_answered, timing.adjusted_answered],
    }
    header = ["Latency", "Raw p50", "Raw p95", "Adjusted p50", "Adjusted p95"]
    if score.hosted or not score.has_axes:
        header, sides = ["Latency", "p50", "p95"], {name: two[:1] for name, two in sides.items()}
    if score.generation:
        sides["To the first token"] = [score.generation.first_token]
    return [header] + [
        [name, *(w.duration(span) for one in found if one for span in (one.p50_s, one.p95_s))]
        for name, found in sides.items()
        if found[0]
    ]


def rate(tokens_per_s: float | None) -> str:
    return w.NONE if tokens_per_s is None else f"{tokens_per_s:,.1f}"


def ending_words(found: Generation) -> str:
    return (
        f"Answers cut off at the token limit: {found.cut_off:,}. Of the refused items, too long: "
        f"{found.too_long:,}. Of the failed ones, broken streams: {found.broken:,}."
    )


def generation_lines(found: Generation) -> list[str]:
    speed = "Without token counts, there is no figure of tokens a second."
    if found.tokens_per_s is not None:
        speed = f"{rate(found.tokens_per_s)} output tokens a second over whole requests."
    if found.tokens_per_s_after_first is not None:
        speed += f" After the first token: {rate(found.tokens_per_s_after_first)}."
    cached = "The engine did not say whether it had cached any prompt tokens."
    if found.cached_tokens is not None:
        cached = (
            f"The engine reported {w.counted(found.cached_tokens, 'cached prompt token')}, "
            f"in {w.counted(found.cached_items, 'item')}."
        )
    return [speed, ending_words(found), cached]
