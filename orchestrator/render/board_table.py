"""The board's columns, the same in a terminal, in Markdown and on the page."""

from dataclasses import dataclass

from sealrun.orchestrator.render import score_words as s
from sealrun.orchestrator.render import wording as w
from sealrun.orchestrator.render.ranking import Entry, Ranking

TIED = "\N{ALMOST EQUAL TO}"


@dataclass(frozen=True)
class Cell:
    label: str
    # What the page sorts by.
    key: float | None
    text: str
    below: str = ""
    rank: str = ""
    more_is_better: bool = False


def tie_words(entry: Entry, view: str, sign: str = "") -> str:
    step = entry.steps.get(view)
    if step is None or step.tied is False:
        return ""
    return f"{TIED if step.tied else '?'} {sign}{step.rank}"


def _rank_words(entry: Entry, view: str) -> str:
    if view not in entry.ranks:
        return ""
    return f"#{entry.ranks[view]} {tie_words(entry, view, '#')}".strip()


def _time(label: str, seconds: float | None, below: str = "") -> Cell:
    return Cell(label, seconds, w.NONE if seconds is None else w.duration(seconds), below)


def cells(entry: Entry) -> list[Cell]:
    score, timing = entry.score, entry.score.latency
    found = [
        Cell(
            name.capitalize(),
            getattr(score, name),
            w.figure(name, getattr(score, name)),
            w.span(name, score.intervals.get(name)),
            _rank_words(entry, name) if score.has_axes else "",
            more_is_better=True,
        )
        for name in s.figure_names(score)
    ]
    raw = timing.raw.p50_s if timing else None
    if made := score.generation:
        first = made.first_token
        unreadable = w.NONE if score.unreadable is None else f"{score.unreadable:,}"
        found += [
            Cell("Unreadable", score.unreadable, unreadable),
            _time(
                "First token p50",
                first.p50_s if first else None,
                f"p95 {w.duration(first.p95_s)}" if first else "",
            ),
            Cell(
                "Tokens a second", made.tokens_per_s, s.rate(made.tokens_per_s), more_is_better=True
            ),
            _time("Whole reply p50", raw),
        ]
    else:
        adjusted = timing.adjusted if timing and not score.hosted else None
        found.append(
            _time("Raw p50", raw, f"{w.duration(adjusted.p50_s)} adjusted" if adjusted else "")
        )
    counts = score.items.refused, score.items.failed, score.cut_off
    shown = " / ".join(f"{count:,}" for count in counts)
    found.append(Cell("Refused / failed / cut off", sum(counts), shown))
    usd = score.estimate.usd_per_1000
    kind = "by tariff" if score.estimate.price.outcome == "tariff" else "estimated"
    text = w.dollars(usd).removeprefix("USD ")
    return [*found, Cell("USD per 1,000", entry.spent("cost"), text, "" if usd is None else kind)]


def text_rows(ranking: Ranking) -> list[list[str]]:
    entries, view = ranking.by_headline, ranking.views[0]
    lead, *labels = (cell.label for cell in cells(entries[0]))
    rows = [["Rank", "Row", lead, s.level_words(ranking.sample), *labels, "Marks"]]
    for entry in entries:
        found = cells(entry)
        first, *rest = (f"{cell.text} ({cell.rank})" if cell.rank else cell.text for cell in found)
        rank = f"{entry.ranks.get(view, w.NONE)} {tie_words(entry, view)}".strip()
        siblings = [f"siblings: {', '.join(entry.siblings)}"] if entry.siblings else []
        marks = "; ".join([*(mark.text for mark in entry.marks), *siblings])
        rows.append([rank, entry.score.row, first, found[0].below, *rest, marks])
    return rows


def legend(ranking: Ranking) -> list[str]:
    score = ranking.sample
    lines = ["Rank is by accuracy."]
    if score.has_axes:
        lines = [
            "Rank is by capability, among the rows within both caps; # is a rank among all rows."
        ]
    if any(doubt.figures for entry in ranking.entries for doubt in entry.report.doubts):
        lines.append("A figure that is in doubt decides no rank; the row's marks say why.")
    steps = [step for entry in ranking.entries for step in entry.steps.values()]
    if steps:
        lines.append(
            f"{TIED} names the next rank where the paired {s.level_words(score)} "
            "cannot tell the two apart."
        )
    if any(step.tied is None for step in steps):
        lines.append("? means that the private results, which pairing needs, are not at hand.")
    if score.hosted:
        lines.append(
            "Latency is unadjusted, network included. Cost is by tariff where one is given."
        )
    elif score.has_axes:
        lines.append(f"Speed rests on latency {s.adjustment(score)}. Cost is {w.ESTIMATED}.")
    else:
        lines.append(f"Cost is {w.ESTIMATED}.")
    if score.field_gaps:
        field = w.counted(len(score.field_gaps), "row")
        lines.append(f"G is {score.terms.basis.gap:.2f}, frozen as the median gap of {field}.")
    return lines
