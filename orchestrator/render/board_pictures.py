"""A ranking's headline figure against cost and against latency, with the frontier."""

from sealrun.orchestrator.render import wording as w
from sealrun.orchestrator.render.claims import Picture
from sealrun.orchestrator.render.pictures import (
    Canvas,
    linear,
    log_ticks,
    logarithmic,
)
from sealrun.orchestrator.render.ranking import Ranking

_LABEL_LETTERS, _LETTER_WIDTH, _LABEL_HEIGHT = 20, 6.6, 12
_FEW_POINTS = 30


def frontier_pictures(ranking: Ranking, stem: str) -> list[Picture]:
    return [_picture(ranking, what, stem) for what in ("cost", "latency") if ranking.points(what)]


def _picture(ranking: Ranking, what: str, stem: str) -> Picture:
    points, score, figure = ranking.points(what), ranking.sample, ranking.figure
    cap, title = None, "USD per 1,000" if what == "cost" else "median time to the first token"
    if score.has_axes and what == "cost":
        cap = score.profile["cost"]["cap_usd"]
    elif score.has_axes:
        cap, title = score.profile["speed"]["cap_s"], "median latency"
        title += "" if score.hosted else ", adjusted"
    spent = [x for x, _, _ in points] + ([cap] if cap else [])
    low, high, top = min(spent) / 2.5, max(spent) * 1.5, 1 if figure == "accuracy" else 100
    canvas = Canvas(520, 300, left=40)
    x, y = (
        logarithmic(low, high, canvas.left, canvas.right),
        linear(0, top, canvas.bottom, canvas.top),
    )
    spell = (lambda usd: f"{usd:.2g}") if what == "cost" else w.duration
    canvas.across(x, {tick: spell(tick) for tick in log_ticks(low, high)}, title)
    canvas.upward(y, {t * top / 100: f"{t:g}{'%' if top == 1 else ''}" for t in range(0, 101, 20)})
    if cap:
        canvas.add("line", "guide", x1=x(cap), x2=x(cap), y1=4, y2=canvas.bottom)
        canvas.add("text", "start", "cap", x=x(cap) + 3, y=11)
    best = [(x(at), y(value), e) for at, value, e in points if what in e.frontiers]
    path = "".join(f"H{left:.1f}V{height:.1f}" for left, height, _ in best)
    canvas.add("path", "trace", d=f"M{best[0][0]:.1f} {best[0][1]:.1f}{path}H{canvas.right}")
    for at, value, entry in sorted(points, key=lambda point: what in point[2].frontiers):
        canvas.add(
            "circle",
            "main" if what in entry.frontiers else "quiet",
            tip=f"{entry.report.title}: {w.figure(figure, value)} at {spell(at)}",
            cx=x(at),
            cy=y(value),
            r=4 if what in entry.frontiers or len(points) < _FEW_POINTS else 2.8,
            **{"data-row": entry.score.row},
        )
    # Above and left of the frontier there is no row, so its names go there, the best one first.
    taken: list[tuple[float, float, float]] = []
    for left, height, entry in reversed(best):
        name = entry.score.row
        name = (
            name
            if len(name) <= _LABEL_LETTERS
            else f"{name[: _LABEL_LETTERS - 1]}\N{HORIZONTAL ELLIPSIS}"
        )
        width = _LETTER_WIDTH * len(name)
        end = max(left - 4, canvas.left + width)
        fits = end < left or len(points) < _FEW_POINTS
        if fits and all(
            abs(height - h) > _LABEL_HEIGHT or end < a or end - width > b for a, b, h in taken
        ):
            taken.append((end - width, end, height))
            canvas.add("text", "end named", name, x=end, y=height - 7)
    caption = "The line is the frontier: no row is both better and " + (
        "cheaper." if what == "cost" else "faster."
    )
    return canvas.picture(f"{stem}-{what}", f"{figure.capitalize()} against {what}", caption)
