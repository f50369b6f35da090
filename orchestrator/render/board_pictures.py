"""What a ranking goes by, against cost and against latency, with the frontier."""

import math
from collections.abc import Sequence
from decimal import Decimal

from sealrun.manifests.evidence.scores import Metric
from sealrun.orchestrator.contracts.pages import Picture
from sealrun.orchestrator.render import wording as w
from sealrun.orchestrator.render.pictures import Canvas, log_ticks, logarithmic
from sealrun.orchestrator.render.ranking import FRONTIERS, Entry, Ranking
from sealrun.orchestrator.render.templating import render

_LABEL_LETTERS, _LETTER_WIDTH, _LABEL_HEIGHT = 20, 6.6, 12
_FEW_POINTS = 30
_STEPS = 5


def frontier_pictures(ranking: Ranking, stem: str) -> list[Picture]:
    return [_picture(ranking, what, stem) for what in FRONTIERS if ranking.points(what)]


def _ticks(metric: Metric, values: Sequence[float]) -> list[Decimal]:
    """Round numbers that enclose the values. Decimals neither overflow nor blur at any scale."""
    low, high = Decimal(str(min(values))), Decimal(str(max(values)))
    least, most = (None if end is None else Decimal(str(end)) for end in metric.bounds)
    # The whole scale, unless the values would vanish at its end.
    if least is not None and most is not None and not 0 < high - least < (most - least) / 100:
        low, high = min(low, least), max(high, most)
    if low == high:
        low, high = min(low, Decimal(0)), max(high, Decimal(0)) if high else Decimal(1)
    rough = (high - low) / _STEPS
    step = next(s for n in (1, 2, 5, 10) if (s := Decimal(n).scaleb(rough.adjusted())) >= rough)
    return [step * n for n in range(math.floor(low / step), math.ceil(high / step) + 1)]


def _tick_label(metric: Metric, tick: Decimal) -> str:
    number = (tick * 100 if metric.unit == "share" else tick).normalize()
    unit = "%" if metric.unit == "share" else ""
    return f"{number:{',f' if -5 < number.adjusted() < 7 else 'e'}}{unit}"


def _picture(ranking: Ranking, what: str, stem: str) -> Picture:
    points, caps, metric = ranking.points(what), ranking.sample.caps, ranking.views[0].metric
    title, across, caption = (
        render("board-picture.txt", ranking=ranking, metric=metric, what=what, part=part)
        for part in ("title", "x axis", "caption")
    )
    cap = (caps.usd_per_1000 if what == "cost" else caps.latency_s) if caps else None
    spent = [point.spent for point in points] + ([cap] if cap else [])
    low, high = min(spent) / 2.5, max(spent) * 1.5
    ticks = _ticks(metric, [point.value for point in points])
    labels = {float(tick): _tick_label(metric, tick) for tick in ticks}
    widest = max(map(len, labels.values()))
    canvas = Canvas(520, 300, left=max(40, round(_LETTER_WIDTH * widest) + 8))
    x = logarithmic(low, high, canvas.left, canvas.right)
    # Better is always up.
    worst, best = (ticks[0], ticks[-1]) if metric.better == "higher" else (ticks[-1], ticks[0])

    def y(value: float) -> float:
        share = float((Decimal(str(value)) - worst) / (best - worst))
        return canvas.bottom + (canvas.top - canvas.bottom) * min(max(share, 0.0), 1.0)

    spell = (lambda usd: f"{usd:.2g}") if what == "cost" else w.duration
    canvas.across(x, {tick: spell(tick) for tick in log_ticks(low, high)}, across)
    canvas.upward(y, labels)
    if cap:
        canvas.add("line", "guide", x1=x(cap), x2=x(cap), y1=4, y2=canvas.bottom)
        canvas.add("text", "start", "cap", x=x(cap) + 3, y=11)
    front = [(x(at), y(value), e) for at, value, e in points if what in e.frontiers]
    path = "".join(f"H{left:.1f}V{height:.1f}" for left, height, _ in front)
    canvas.add("path", "trace", d=f"M{front[0][0]:.1f} {front[0][1]:.1f}{path}H{canvas.right}")
    has_room = len(points) < _FEW_POINTS
    for at, value, entry in sorted(points, key=lambda point: what in point.entry.frontiers):
        canvas.add(
            "circle",
            "main" if what in entry.frontiers else "quiet",
            tip=f"{entry.title}: {w.metric_value(metric, value)} at {spell(at)}",
            cx=x(at),
            cy=y(value),
            r=4 if what in entry.frontiers or has_room else 2.8,
            **{"data-row": entry.score.row},
        )
    _name(canvas, front, has_room=has_room)
    return canvas.picture(f"{stem}-{what}", title, caption)


def _name(canvas: Canvas, frontier: list[tuple[float, float, Entry]], *, has_room: bool) -> None:
    """Above and left of the frontier there is no row, so its names go there, the best one first."""
    taken: list[tuple[float, float, float]] = []
    for left, height, entry in reversed(frontier):
        if len(name := entry.score.row) > _LABEL_LETTERS:
            name = f"{name[: _LABEL_LETTERS - 1]}\N{HORIZONTAL ELLIPSIS}"
        width = _LETTER_WIDTH * len(name)
        end = max(left - 4, canvas.left + width)
        if (end < left or has_room) and all(
            abs(height - h) > _LABEL_HEIGHT or end < a or end - width > b for a, b, h in taken
        ):
            taken.append((end - width, end, height))
            canvas.add("text", "end named", name, x=end, y=height - 7)
