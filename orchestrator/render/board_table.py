"""The board's table and legend, the same in a terminal, in Markdown and on the page."""

from contextlib import suppress
from typing import NamedTuple

from sealrun.manifests.errors import BadInput
from sealrun.manifests.evidence.scores import Metric, Score
from sealrun.orchestrator.contracts.board import Cell
from sealrun.orchestrator.render import wording as w
from sealrun.orchestrator.render.ranking import Entry, Ranking
from sealrun.orchestrator.render.templating import lines, render, render_run
from sealrun.orchestrator.tasks import running

# Beside the one that ranks. The page has the others on demand.
_METRICS_AT_FIRST = 2


class Line(NamedTuple):
    entry: Entry
    # The metric that ranks it. Its cell is the first.
    lead: Metric
    # Each with whether the page shows it only on demand.
    cells: list[tuple[Cell, bool]]
    # Its ties, or why it has no rank.
    standing: str


def _time(label: str, seconds: float | None, below: str = "") -> Cell:
    return Cell(label, seconds, w.NONE if seconds is None else w.duration(seconds), below)


def _tasks_cells(ranking: Ranking) -> list[list[Cell]]:
    with running(task := ranking.sample.task.name):
        found = [ranking.extras.cells(entry.score) for entry in ranking.entries]
    with suppress(AttributeError, TypeError):
        if len({tuple(cell.label for cell in own) for own in found}) == 1:
            return found
    cause = f"`cells` of the task {task!r} gave columns that cannot be used"
    raise BadInput(cause, hint="It must give a list of Cell, with the same labels for every row.")


def _latency_cells(ranking: Ranking, score: Score) -> list[tuple[Cell, bool]]:
    timing = score.latency
    raw, load = timing.raw.p50_s if timing else None, " under load" if score.is_under_load else ""
    if score.caps or not (ranking.streams and (made := score.generation)):
        adjusted = timing.adjusted if timing and score.caps and not score.hosted else None
        below = f"{w.duration(adjusted.p50_s)} adjusted" if adjusted else ""
        return [(_time(f"Latency p50{load}", raw, below), False)]
    first, rate = made.first_token, made.tokens_per_s
    p95 = f"p95 {w.duration(first.p95_s)}" if first else ""
    return [
        (_time(f"First token p50{load}", first.p50_s if first else None, p95), False),
        (Cell(f"Tokens a second{load}", rate, w.rate(rate), better="higher"), False),
        (_time(f"Whole reply p50{load}", raw), True),
    ]


def _metric_cell(metric: Metric) -> Cell:
    texts = w.metric_value(metric, metric.value), w.metric_interval(metric, metric.interval)
    return Cell(w.metric_label(metric), metric.value, *texts, metric.better)


def lines_of(ranking: Ranking) -> list[Line]:
    found = []
    by_gpu_time = any(entry.score.estimate.by_gpu_time for entry in ranking.entries)
    for entry, own in zip(ranking.entries, _tasks_cells(ranking), strict=True):
        score, estimate = entry.score, entry.score.estimate
        lead = score.metric(ranking.main.metric.name)
        metrics = [lead, *(m for m in score.metrics[: ranking.most_metrics] if m is not lead)]
        counts = score.items.refused, score.items.failed, score.cut_off
        kind = "by tariff" if estimate.price.outcome == "tariff" else "estimated"
        usd = (w.NONE, "") if entry.usd is None else (w.figure(entry.usd), kind)
        lost = " / ".join(f"{n:,}" for n in counts)
        cells = [
            *((_metric_cell(one), n > _METRICS_AT_FIRST) for n, one in enumerate(metrics)),
            *((cell, True) for cell in own),
            *_latency_cells(ranking, score),
            (Cell("Refused / failed / cut off", sum(counts), lost), True),
            (Cell("USD per 1,000", entry.usd, *usd), False),
        ]
        if by_gpu_time:
            basis = (estimate.priced_by or "").replace("-", " ")
            cells.append((Cell("Priced by", None, basis or w.NONE), True))
        standing = render("board-standing.txt", entry=entry, ranking=ranking, lead=lead)
        found.append(Line(entry, lead, cells, standing.strip()))
    return found


def bars(found: list[Line]) -> list[list[float]]:
    """Each line's interval and value, from the left, in percent of one scale. Better is right."""
    spans = [[] if m.value is None else [m.value, *(m.interval or ())] for _, m, *_ in found]
    known = [value for span in spans for value in span] or [0]
    worst, best = sorted((min(known), max(known)), reverse=found[0].lead.better == "lower")
    places = (
        [100 * (v - worst) / (best - worst) if best != worst else 50 for v in s] for s in spans
    )
    return [[min(one), one[0], max(one)] if one else [] for one in places]


def text_rows(ranking: Ranking) -> list[list[str]]:
    found = lines_of(ranking)
    lead, *labels = (cell.label for cell, _ in found[0].cells)
    level = w.interval_name(ranking.sample.bootstrap.level)
    rows = [["Rank", "Row", lead, level, "Ties", *labels, "Draw", "Marks"]]
    for entry, _, cells, standing in found:
        first, *rest = (cell for cell, _ in cells)
        siblings = [f"siblings: {', '.join(entry.siblings)}"] if entry.siblings else []
        marks = "; ".join([*(mark.text for mark in entry.marks), *siblings])
        figures = first.text, first.below, standing, *(cell.text for cell in rest)
        rows.append([str(entry.rank or w.NONE), entry.score.row, *figures, entry.draw.pool, marks])
    return rows if ranking.is_equated else [[*row[:-2], row[-1]] for row in rows]


def legend(ranking: Ranking) -> list[str]:
    score = ranking.sample
    return lines(
        render_run(
            "board-legend.lines", score.task.name, score=score, receipt=None, ranking=ranking
        )
    )
