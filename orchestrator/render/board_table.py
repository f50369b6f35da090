"""The board's table and legend, the same in a terminal, in Markdown and on the page."""

from contextlib import suppress

from sealrun.manifests.errors import BadInput
from sealrun.manifests.evidence.scores import Score
from sealrun.orchestrator.contracts.board import Cell
from sealrun.orchestrator.render import wording as w
from sealrun.orchestrator.render.ranking import Entry, Ranking
from sealrun.orchestrator.render.templating import lines, render_run
from sealrun.orchestrator.tasks import running

TIED = "\N{ALMOST EQUAL TO}"


def tie(entry: Entry, view: str, sign: str = "") -> str:
    step = entry.steps.get(view)
    if step is None or step.tied is False:
        return ""
    return f"{TIED if step.tied else '?'} {sign}{step.rank}"


def _time(label: str, seconds: float | None, below: str = "") -> Cell:
    return Cell(label, seconds, w.NONE if seconds is None else w.duration(seconds), below)


def _tasks_cells(ranking: Ranking, score: Score) -> list[Cell]:
    with running(score.task.name):
        own, first = ranking.extras.cells(score), ranking.extras.cells(ranking.sample)
    with suppress(AttributeError, TypeError):
        if [cell.label for cell in own] == [cell.label for cell in first]:
            return own
    cause = f"`cells` of the task {score.task.name!r} gave columns that cannot be used"
    raise BadInput(cause, hint="It must give a list of Cell, with the same labels for every row.")


def _latency_cells(ranking: Ranking, entry: Entry) -> list[Cell]:
    score, timing = entry.score, entry.score.latency
    raw, load = timing.raw.p50_s if timing else None, " under load" if score.is_under_load else ""
    if score.caps or not (ranking.streams and (made := score.generation)):
        adjusted = timing.adjusted if timing and score.caps and not score.hosted else None
        return [
            _time(
                f"Raw p50{load}", raw, f"{w.duration(adjusted.p50_s)} adjusted" if adjusted else ""
            )
        ]
    first = made.first_token
    p95 = f"p95 {w.duration(first.p95_s)}" if first else ""
    return [
        _time(f"First token p50{load}", first.p50_s if first else None, p95),
        Cell(
            f"Tokens a second{load}", made.tokens_per_s, w.rate(made.tokens_per_s), better="higher"
        ),
        _time(f"Whole reply p50{load}", raw),
    ]


def cells(ranking: Ranking, entry: Entry) -> list[tuple[Cell, str]]:
    """Each with the row's rank by it, unless the first column has that."""
    score, estimate = entry.score, entry.score.estimate
    ranks = {
        view.metric.name: f"#{entry.ranks[view.name]} {tie(entry, view.name, '#')}".strip()
        for view in ranking.views[1:]
        if view.name in entry.ranks
    }
    found = []
    for metric in score.metrics[: ranking.most_metrics]:
        texts = w.metric_value(metric, metric.value), w.metric_interval(metric, metric.interval)
        cell = Cell(w.metric_label(metric), metric.value, *texts, metric.better)
        found.append((cell, ranks.get(metric.name, "")))
    counts = score.items.refused, score.items.failed, score.cut_off
    kind = "by tariff" if estimate.price.outcome == "tariff" else "estimated"
    usd = w.dollar_amount(estimate.usd_per_1000)
    others = [
        *_tasks_cells(ranking, score),
        *_latency_cells(ranking, entry),
        Cell("Refused / failed / cut off", sum(counts), " / ".join(f"{n:,}" for n in counts)),
        Cell("USD per 1,000", entry.usd, usd, "" if entry.usd is None else kind),
    ]
    if any(one.score.estimate.by_gpu_time for one in ranking.entries):
        basis = (estimate.priced_by or "").replace("-", " ")
        others.append(Cell("Priced by", None, basis or w.NONE))
    return found + [(cell, "") for cell in others]


def text_rows(ranking: Ranking) -> list[list[str]]:
    entries, view = ranking.by_headline, ranking.views[0].name
    lead, *labels = (cell.label for cell, _ in cells(ranking, entries[0]))
    level = w.interval_name(ranking.sample.bootstrap.level)
    rows = [["Rank", "Row", lead, level, *labels, "Marks"]]
    for entry in entries:
        found = cells(ranking, entry)
        first, *rest = (f"{cell.text} ({rank})" if rank else cell.text for cell, rank in found)
        rank = f"{entry.ranks.get(view, w.NONE)} {tie(entry, view)}".strip()
        siblings = [f"siblings: {', '.join(entry.siblings)}"] if entry.siblings else []
        marks = "; ".join([*(mark.text for mark in entry.marks), *siblings])
        rows.append([rank, entry.score.row, first, found[0][0].below, *rest, marks])
    return rows


def legend(ranking: Ranking) -> list[str]:
    entries = ranking.entries
    text = render_run(
        "board-legend.lines",
        ranking.sample.task.name,
        score=ranking.sample,
        receipt=None,
        views=ranking.views,
        ties={step.tied for entry in entries for step in entry.steps.values()},
        has_doubts=any(doubt.figures for entry in entries for doubt in entry.doubts),
        tied=TIED,
        not_promised=ranking.rests_on_the_task,
    )
    return lines(text)
