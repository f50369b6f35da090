"""What a ranking goes by, against cost and against latency, with the frontier."""

import math
import re
from collections.abc import Sequence
from decimal import Decimal
from itertools import pairwise

from sealrun.manifests.evidence.scores import Metric
from sealrun.manifests.io.markup import one_line
from sealrun.orchestrator.contracts.pages import Picture
from sealrun.orchestrator.render import wording as w
from sealrun.orchestrator.render.pictures import (
    WIDE,
    Canvas,
    log_ticks,
    logarithmic,
    margin_for,
    text_width,
)
from sealrun.orchestrator.render.ranking import FRONTIERS, Entry, Ranking
from sealrun.orchestrator.render.templating import render

# The least and the most width that a page gives a picture, for each set of names.
_SCREENS = {"narrow": (288, WIDE), "wide": (WIDE, 720)}
_FEW_POINTS, _LEADERS, _STEPS = 30, 3, 5
# Where a name may stand: on which side of its dot, and how far below it. Above and left of the
# frontier there is no row, so in a crowd only those spots are clear.
Spots = tuple[tuple[str, int], ...]
_CLEAR_SPOTS: Spots = ("left", 4), ("left", -14), ("left", -31), ("left", -48)
_OTHER_SPOTS = ("right", 4), ("right", -14), *(("across", dy) for dy in (-14, 23, -31, 40, -48))

Dot = tuple[float, float, Entry]
# Its x in the narrowest picture; its left and right from there, in px; its top and bottom.
Box = tuple[float, float, float, float, float]


def frontier_pictures(ranking: Ranking, stem: str) -> list[Picture]:
    return [_picture(ranking, what, stem) for what in FRONTIERS if ranking.points(what)]


def _ticks(values: Sequence[float]) -> list[Decimal]:
    """Round numbers that enclose the values. Decimals neither overflow nor blur at any scale."""
    low, high = Decimal(str(min(values))), Decimal(str(max(values)))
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
    points, caps, metric = ranking.points(what), ranking.sample.caps, ranking.main.metric
    title, across, upward, caption = (
        render("board-picture.txt", ranking=ranking, metric=metric, what=what, part=part)
        for part in ("title", "x axis", "y axis", "caption")
    )
    cap = (caps.usd_per_1000 if what == "cost" else caps.latency_s) if caps else None
    spent = [point.spent for point in points] + ([cap] if cap else [])
    low, high = min(spent) / 3, max(spent) * 1.5
    # With room for an interval, so that a difference within the noise does not fill the picture.
    spans = (point.entry.score.metric(metric.name).interval for point in points)
    ends = min(filter(None, spans), key=lambda span: span[1] - span[0], default=())
    ticks = _ticks([*(point.value for point in points), *ends])
    labels = {float(tick): _tick_label(metric, tick) for tick in ticks}
    canvas = Canvas(_SCREENS["narrow"][0], 340, left=margin_for(labels.values()), fluid=True)
    canvas.top += 14  # For the best one's name.
    x = logarithmic(low, high, canvas.left, canvas.right)
    # Better is always up.
    worst, best = (ticks[0], ticks[-1]) if metric.better == "higher" else (ticks[-1], ticks[0])

    def y(value: float) -> float:
        share = float((Decimal(str(value)) - worst) / (best - worst))
        return canvas.bottom + (canvas.top - canvas.bottom) * min(max(share, 0.0), 1.0)

    spell = (
        (lambda usd: f"${usd:,.3g}" if usd < 100 else f"${usd:,.0f}")
        if what == "cost"
        else w.duration
    )
    canvas.across(x, {tick: spell(tick) for tick in log_ticks(low, high)}, across)
    canvas.upward(y, labels, upward)
    dots = [(x(at), y(value), entry) for at, value, entry in points]
    front = [dot for dot in dots if what in dot[2].frontiers]
    corners = [corner for a, b in pairwise(front) for corner in (a[:2], (b[0], a[1]))]
    for (x1, y1), (x2, y2) in pairwise([*corners, front[-1][:2], (canvas.right, front[-1][1])]):
        canvas.add("line", "trace thin", x1=x1, y1=y1, x2=x2, y2=y2)
    taken: list[Box] = []
    if cap:
        canvas.add("line", "guide", x1=x(cap), x2=x(cap), y1=canvas.top, y2=canvas.bottom)
        canvas.add("text", "end named", "cap", x=x(cap), dx=-4, y=canvas.bottom - 6)
        taken.append((x(cap), -30, 0, canvas.bottom - 18, canvas.bottom))
    is_few = len(dots) < _FEW_POINTS
    by_rank = sorted(dots, key=lambda dot: (dot[2].rank or math.inf, dot[1]))
    leaders = [dot for dot in by_rank[:_LEADERS] if dot[2].rank]
    needed = [*leaders[:1], front[-1], *leaders[1:], front[0], *by_rank * is_few]
    anywhere = {True: _CLEAR_SPOTS + _OTHER_SPOTS, False: _OTHER_SPOTS + _CLEAR_SPOTS}
    chosen = {dot[2].score.row: (dot, anywhere[what in dot[2].frontiers]) for dot in needed}
    for dot in reversed(front):
        chosen.setdefault(dot[2].score.row, (dot, _CLEAR_SPOTS))
    for at, value, entry in sorted(points, key=lambda point: point.entry.score.row in chosen):
        is_chosen = entry.score.row in chosen
        canvas.add(
            "circle",
            "main" if what in entry.frontiers else "strong" if is_chosen else "quiet",
            tip=f"{one_line(entry.title)}: {w.metric_value(metric, value)} at {spell(at)}",
            cx=x(at),
            cy=y(value),
            r=3.5 if is_chosen else 2.5,
            **{"data-row": entry.score.row},
        )
    for screen in _SCREENS:
        _name(canvas, list(chosen.values()), screen, taken)
    return canvas.picture(f"{stem}-{what}", title, caption)


def _short(title: str, room: float) -> str:
    """A short last word stays, since that often tells the sizes of a family apart."""
    if text_width(title := one_line(title)) <= room:
        return title
    end = "".join(re.findall(r"[ -]\w{1,4}$", title))
    names = (f"{title[:kept].rstrip()}\N{HORIZONTAL ELLIPSIS}{end}" for kept in range(40, 0, -1))
    return next(name for name in names if text_width(name) <= room)


def _name(canvas: Canvas, dots: list[tuple[Dot, Spots]], screen: str, taken: list[Box]) -> None:
    """As many as fit, the first ones first, clear of each other and of these dots."""
    zooms, names = [width / canvas.width for width in _SCREENS[screen]], list(taken)
    circles = [(x, -4.0, 4.0, y - 3.5, y + 3.5) for (x, y, _), _ in dots]

    def is_clear(box: Box, others: list[Box]) -> bool:
        x, left, right, top, bottom = box
        return all(
            all((x - at) * zoom + left > end for zoom in zooms)
            or all((x - at) * zoom + right < start for zoom in zooms)
            for at, start, end, above, below in others
            if top < below and above < bottom
        )

    for (x, y, entry), spots in dots:
        width = text_width(name := _short(entry.title, min(190, _SCREENS[screen][0] / 2)))
        least, most = (canvas.left - x) * zooms[0], (canvas.width - x) * zooms[0]
        for side, dy in spots:
            gap = 8 if (is_beside := dy == 4) else -6
            across = min(max(-width / 2, least), most - width)
            left = {"left": -gap - width, "right": gap, "across": across}[side]
            box = x, left - 2, left + width + 2, y + dy - 12, y + dy + 4
            # A line leads from the dot to a name above or below it.
            line = x, -1.0, 1.0, min(y, box[4]), max(y, box[3])
            fits = least <= left <= most - width and box[3] >= 16 and box[4] <= canvas.bottom + 4
            if fits and is_clear(box, names + circles) and is_clear(line, names):
                names += box, line
                # By the end that is at the dot, since the font may be narrower than we think.
                anchor, dx = ("end", left + width) if left < -width / 2 else ("start", left)
                at = {"data-row": entry.score.row}
                if not is_beside:
                    canvas.add("line", f"stem {screen}", x1=x, x2=x, y1=line[3], y2=line[4], **at)
                canvas.add("text", f"{anchor} named {screen}", name, x=x, dx=dx, y=y + dy, **at)
                break
