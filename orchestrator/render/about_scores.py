"""The sections of a report that rest on a score."""

from collections.abc import Mapping

from sealrun.manifests.evidence.scores import Score, Usage
from sealrun.manifests.inputs.prices import Price
from sealrun.orchestrator.render import pictures
from sealrun.orchestrator.render import score_words as s
from sealrun.orchestrator.render import wording as w
from sealrun.orchestrator.render.claims import EvidenceFile, Kind, Section
from sealrun.tasks.jevbench.profile import AXES


def scores(
    score: Score, cite: EvidenceFile, every_score: Mapping[str, Score], attempt: int
) -> Section:
    section, rules = Section("Scores"), score.profile["bootstrap"]
    lines = [f"Intervals come from {rules['resamples']:,} seeded resamples of the items."]
    paths = ["accuracy", "intervals"]
    lines += s.scorer_lines(score)
    paths += [key for key in ("unreadable", "later_scorer") if getattr(score, key) is not None]
    if score.has_axes:
        paths = ["composites", *AXES, *paths]
        lines.append(
            "Capability, the headline, is the mean of intelligence and calibration. "
            f"The composite that ranks is {score.profile['headline']}."
        )
    section.say(
        "scores",
        "Capability, composites and axes" if score.has_axes else "Accuracy",
        lines,
        cite(*paths),
        table=[["Figure", "Value", s.level_words(score)], *s.headline_rows(score)],
    )
    if score.notes:
        section.say("score_notes", "Caveats", score.notes, cite("notes"), alarm=True)
    if score.groups:
        section.say(
            "groups",
            "By group",
            f"Each with its {s.level_words(score)}. A dash is withheld.",
            cite("groups"),
            table=s.group_rows(score),
        )
    if score.calibration_by_type:
        rows = [
            [
                kind,
                f"{c.answers:,}",
                _small(c.ece),
                _small(c.nrps),
                w.percent(c.late_share),
                w.points(c.part),
            ]
            for kind, c in score.calibration_by_type.items()
        ]
        header = ["Type", "Answers", "ECE", "nRPS", "Late", "Points"]
        tier = score.profile["calibration"]["choice_tier"]
        text = f"Choice is judged on the {tier} tier, if there is one."
        section.say(
            "calibration", "Calibration", text, cite("calibration_by_type"), table=[header, *rows]
        )
        section.pictures += [
            pictures.reliability(kind, found.reliability)
            for kind, found in score.calibration_by_type.items()
            if found.reliability
        ]
    if score.has_axes:
        _rules(section, score, cite)
    if len(every_score) > 1:
        lead = "composite" if score.has_axes else "accuracy"
        rows = [
            [file, x.terms.profile[:12], x.terms.prices[:12], w.figure(lead, getattr(x, lead))]
            for file, x in every_score.items()
        ]
        section.say(
            "other_scores",
            "Every signed score",
            "",
            [e for f, x in every_score.items() for e in EvidenceFile(attempt, f, x)("terms", lead)],
            table=[["Record", "Profile", "Prices", lead.capitalize()], *rows],
        )
    return section


def _rules(section: Section, score: Score, cite: EvidenceFile) -> None:
    registered = "as pre-registered" if score.preregistered else "NOT all as pre-registered"
    gap, paths = (
        f"The draw's gap G is {score.terms.basis.gap:g}.",
        ["terms", "preregistered", "profile"],
    )
    if score.field_gaps:
        gap += f" It was frozen later, as the median of {w.counted(len(score.field_gaps), 'row')}."
        paths.append("field_gaps")
    section.say(
        "scoring_rules",
        "Rules",
        [
            f"Profile {score.profile['name']}, sha256 {score.terms.profile}.",
            gap,
            f"The profile, the row's price and the basis are {registered}.",
        ],
        cite(*paths),
        alarm=not score.preregistered,
    )
    section.say(
        "scoring_assumptions",
        "Unanswered items",
        "A score item without a valid, timely answer gets the largest possible error. A type "
        "without any valid answer earns no calibration.",
        cite("items"),
        kind="assumption",
    )


def _small(value: float | None) -> str:
    return w.NONE if value is None else f"{value:.4f}"


def speed(score: Score, cite: EvidenceFile) -> Section:
    section = Section("Speed")
    if not (timing := score.latency):
        return section
    where = "over loopback on the node"
    if score.hosted:
        where = f"from {score.hosted.timed_from}, network included and unadjusted"
    parts = ["raw", "raw_answered", *(["adjusted", "adjusted_answered"] if score.has_axes else [])]
    section.say(
        "latency",
        "Latency",
        f"One request at a time, timed {where}, with no batching. "
        "Instant refusals flatter the figures over all items.",
        cite(*(f"latency.{part}" for part in parts)),
        table=s.latency_rows(score, timing),
    )
    section.pictures.append(pictures.latency_distribution(timing))
    if timing.by_size:
        section.pictures.append(pictures.latency_by_size(timing.by_size))
    if score.generation:
        section.say(
            "generation", "Generation", s.generation_lines(score.generation), cite("generation")
        )
    if timing.adjusted is None or timing.times_cap is None:
        return section
    if not score.hosted:
        words = s.adjustment(score)
        section.say(
            "latency_adjustment", "Adjustment", words, cite("profile.speed"), kind="assumption"
        )
    section.say(
        "latency_cap",
        "Against the cap",
        f"The {'' if score.hosted else 'adjusted '}p50 of {w.duration(timing.adjusted.p50_s)} is "
        f"{s.against_cap(timing.times_cap)} of {w.duration(score.profile['speed']['cap_s'])}.",
        cite("latency.times_cap", "profile.speed.cap_s"),
        kind="recorded" if score.hosted else "assumption",
        alarm=timing.times_cap > 1,
    )
    section.say(
        "time_limit",
        f"{score.profile['time_limit_s']:g} s rule",
        f"{s.time_limit_words(score, timing)}. A late answer counts as wrong.",
        cite("latency.over_limit", "latency.largest_s"),
        alarm=bool(timing.over_limit),
    )
    return section


def cost(score: Score, cite: EvidenceFile) -> Section:
    section, estimate = Section(f"Cost of 1,000 {s.unit(score)}"), score.estimate
    basis, by_tariff = score.terms.basis, estimate.price.outcome == "tariff"
    kind: Kind = "recorded" if by_tariff else "estimate"
    lines = [f"No cost can be given: {s.cost_words(score)}."]
    if estimate.usd_per_1000 is not None:
        lines = [
            f"{w.dollars(estimate.usd_per_1000)} over the {estimate.common.items:,} common items; "
            f"{w.dollars(estimate.usd_per_1000_all_items)} over all {estimate.all_items.items:,}.",
            "The tokens, at the provider's tariff."
            if by_tariff
            else "Estimated, not charged, and no quote from the author or from any host.",
        ]
    usd = cite("estimate.usd_per_1000", "estimate.usd_per_1000_all_items")
    section.say("cost", "Cost", lines, usd, kind=kind, alarm=estimate.usd_per_1000 is None)
    if (times := estimate.times_cap) is not None:
        text = f"{s.against_cap(times).capitalize()} of USD {score.profile['cost']['cap_usd']:.6f}."
        if times > 1 and score.composite is not None:
            text += " The row is ranked all the same, outside the capped view."
        cap = cite("estimate.times_cap", "profile.cost.cap_usd")
        section.say("cost_cap", "Against the cap", text, cap, kind=kind, alarm=times > 1)
    price = estimate.price
    section.say(
        "price",
        "Price",
        _price_lines(price),
        cite("estimate.price"),
        kind="later" if score.later_pricing else "declared" if by_tariff else "estimate",
        alarm=bool(price.warning),
    )
    table = f"{score.prices['name']}, sha256 {score.terms.prices}."
    if not by_tariff:
        section.say("price_table", "Frozen table", table, cite("terms.prices", "prices"))
    section.say(
        "cost_basis",
        "Common basis",
        f"The pool fixed {w.counted(basis.long_items, 'very long item')} when it was sealed. Their "
        f"tokens count for no row, answered or not, which leaves {basis.common_items:,}.",
        cite("terms.basis"),
    )
    header = ["Over", "Items", "Input tokens", "Output tokens", "Not served", "Imputed"]
    section.say(
        "tokens",
        "Tokens",
        [
            "As the system reported them"
            + (", and never under our own count." if score.version > 1 else "."),
            _counted_words(estimate.common),
            *estimate.flags,
        ],
        cite("estimate.common", "estimate.all_items", "estimate.flags"),
        table=[
            header,
            _usage_row("Common", estimate.common),
            _usage_row("All", estimate.all_items),
        ],
        alarm=bool(estimate.flags),
    )
    return section


def _counted_words(usage: Usage) -> str:
    if (counted := usage.counted_input_tokens) is None:
        return "" if usage.estimated else "No pinned tokenizer checked them."
    return f"The pinned tokenizer counts {counted:,} input tokens in the common items' own text."


def _usage_row(name: str, usage: Usage) -> list[str]:
    imputed = usage.missing + usage.implausible + usage.estimated + usage.under_reported
    counts = usage.items, usage.input_tokens, usage.output_tokens, usage.not_served, imputed
    return [name, *(f"{count:,}" for count in counts)]


def _price_lines(price: Price) -> list[str]:
    if price.outcome == "tariff" and (tariff := price.rates):
        words = f"USD {tariff.input:f} in and USD {tariff.output:f} out per million tokens"
        return [f"The tariff of {price.base_model}: {words}.", price.reason or ""]
    standing = {"listed": "listed", "unlisted": "declared unlisted", "unknown": "unknown"}
    lines = [f"Base model {price.base_model}: {standing[price.outcome]}."]
    if rates := price.rates:
        source = f"Priced as {price.priced_as}" if price.priced_as else "At the row's own rates"
        lines.append(
            f"{source}: USD {rates.input:f} in and USD {rates.output:f} out per million tokens."
        )
    return [*lines, f"Reason: {price.reason}" if price.reason else "", price.warning or ""]
