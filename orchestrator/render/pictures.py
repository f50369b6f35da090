"""A report's pictures, as SVG. They draw only what a receipt or a score already publishes."""

import math
from collections.abc import Callable, Iterable, Sequence
from html import escape

from sealrun.manifests.evidence.receipt import Receipt
from sealrun.manifests.evidence.scores import SizeBin, Timing
from sealrun.manifests.evidence.throughput import Throughput
from sealrun.orchestrator.contracts.pages import Picture
from sealrun.orchestrator.render.wording import duration

# With text of 12, it is still 11 px on a screen of 320.
_WIDTH = 312
# From here on, plots.css shows a fluid picture's labels for wide screens.
WIDE = 520
_MOST_TICKS = 5

Scale = Callable[[float], float]


def text_width(text: str) -> float:
    """At least what the common fonts take for it, at the size of plots.css."""
    thin, wide = "fijlrtI.,:;'()- ", "mwMW%@"
    return sum(
        5 if c in thin else 12.5 if c in wide or c > "ÿ" else 9.5 if c.isupper() else 7.7
        for c in text
    )


class Canvas:
    """A page scales it as a whole. If `fluid`, it stretches sideways, but not its text."""

    def __init__(self, width: int, height: int, left: int, *, fluid: bool = False) -> None:
        self.width, self.height, self._fluid = width, height, fluid
        self.left, self.right, self.top, self.bottom = left, width - 12, 28, height - 40
        self._parts: list[str] = []

    def add(
        self, tag: str, style: str, inside: str = "", *, tip: str = "", **at: float | str
    ) -> None:
        if self._fluid:
            at |= {
                k: f"{float(at[k]) / self.width:.2%}" for k in ("x", "x1", "x2", "cx") if k in at
            }
        values = {k: f"{v:.1f}" if isinstance(v, float) else v for k, v in at.items()}
        attributes = "".join(f' {name}="{escape(str(value))}"' for name, value in values.items())
        content = f"<title>{escape(tip)}</title>" if tip else escape(inside)
        self._parts.append(f'<{tag} class="{style}"{attributes}>{content}</{tag}>')

    def across(self, scale: Scale, ticks: dict[float, str], title: str) -> None:
        free = 0.0
        for value, label in ticks.items():
            x, half = scale(value), text_width(label) / 2
            self.add("line", "grid", x1=x, x2=x, y1=self.top, y2=self.bottom)
            if (middle := min(x, self.width - half)) - half >= free:
                self.add("text", "middle", label, x=middle, y=self.bottom + 18)
                free = middle + half + 4
            elif self._fluid:
                self.add("text", "middle wide", label, x=x, y=self.bottom + 18)
        self.add("text", "middle axis", title, x=self.width / 2, y=self.height - 4)

    def upward(self, scale: Scale, ticks: dict[float, str], title: str = "") -> None:
        if title:
            self.add("text", "axis", title, x=0, y=12)
        for value, label in ticks.items():
            y = scale(value)
            self.add("line", "grid", x1=self.left, x2=self.right, y1=y, y2=y)
            self.add("text", "end", label, x=self.left - 5, y=y + 4)

    def picture(self, name: str, title: str, caption: str) -> Picture:
        size = f'width="{self.width * 4 // 3}" viewBox="0 0 {self.width} {self.height}"'
        if self._fluid:
            size = f'width="{WIDE}" height="{self.height}"'
        svg = (
            f'<svg xmlns="http://www.w3.org/2000/svg" class="plot" role="img" {size}>'
            f"<title>{escape(title)}</title>"
        )
        return Picture(name, title, caption, svg + "".join(self._parts) + "</svg>")


def margin_for(labels: Iterable[str]) -> int:
    return math.ceil(max(map(text_width, labels))) + 8


def linear(low: float, high: float, start: float, end: float) -> Scale:
    return lambda value: start + (end - start) * (value - low) / ((high - low) or 1)


def logarithmic(low: float, high: float, start: float, end: float) -> Scale:
    scale = linear(math.log(low), math.log(high), start, end)
    return lambda value: scale(math.log(min(max(value, low), high)))


def _even_ticks(high: float, least_step: float) -> list[float]:
    decade = 10 ** math.floor(math.log10(max(high, least_step) / _MOST_TICKS))
    step = max(
        least_step,
        next((decade * n for n in (1, 2, 5) if high / (decade * n) < _MOST_TICKS), decade * 10),
    )
    return [step * n for n in range(int(high / step) + 1)]


def log_ticks(low: float, high: float) -> list[float]:
    for steps in ((1, 1.5, 2, 3, 4, 5, 7), (1, 2, 5), (1, 3), (1,)):
        ticks = [t for e in range(-6, 5) for n in steps if low <= (t := n * 10.0**e) <= high]
        if len(ticks) <= _MOST_TICKS:
            break
    return ticks or [low, high]


def _time_ticks(low: float, high: float) -> dict[float, str]:
    return {tick: duration(tick) for tick in log_ticks(low, high)}


def _bytes(size: float) -> str:
    return next(
        f"{size / 2**e:g} {u}" for e, u in ((20, "MiB"), (10, "KiB"), (0, "B")) if size >= 2**e
    )


def of_stages(receipts: Sequence[Receipt]) -> list[Picture]:
    return list(map(_timeline, receipts))


def of_latency(timing: Timing, is_under_load: bool) -> list[Picture]:
    load = " under load" if is_under_load else ""
    by_size = [_latency_by_size(timing.by_size, load)] if timing.by_size else []
    return [_latency_distribution(timing, load), *by_size]


def of_throughput(found: Throughput) -> list[Picture]:
    if not found.request:
        return []
    tokens = {"reported": ", as reported", "estimated": ", estimated"}.get(found.token_basis, "")
    medians = {s.at_once: int(s.latency_p50_ns) / 1e9 for s in found.steps if s.latency_p50_ns}
    curves = {
        "requests": ("Requests a second", {s.at_once: s.requests_per_s for s in found.steps}),
        "tokens": (f"Tokens a second{tokens}", {s.at_once: s.tokens_per_s for s in found.steps}),
        "latency": ("Median latency under load, in seconds", medians),
    }
    return [_curve(found, name, *curve) for name, curve in curves.items()]


def _curve(found: Throughput, name: str, title: str, by_load: dict[int, float]) -> Picture:
    high, top = 1.1 * max(by_load.values()), max(2, found.steps[-1].at_once)
    ticks = {tick: f"{tick:,.10g}" for tick in _even_ticks(high, 0.001)}
    canvas = Canvas(_WIDTH, 230, left=margin_for(ticks.values()))
    x = logarithmic(1, top, canvas.left, canvas.right)
    y = linear(0, high, canvas.bottom, canvas.top)
    powers = range(0, top.bit_length(), 1 + top.bit_length() // 9)
    canvas.across(x, {2**n: f"{2**n:,}" for n in powers}, "requests at once")
    canvas.upward(y, ticks, "seconds" if name == "latency" else f"{name} a second")
    points = " ".join(f"{x(at_once):.1f},{y(value):.1f}" for at_once, value in by_load.items())
    canvas.add("polyline", "trace", points=points)
    for at_once, value in by_load.items():
        style, radius = ("second", 5) if at_once == found.at_once else ("main", 3)
        canvas.add("circle", style, cx=x(at_once), cy=y(value), r=radius)
    caption = "In the steady state, of answered requests. The large dot is the step that counts."
    return canvas.picture(f"throughput-{name}", title, caption)


def _timeline(receipt: Receipt) -> Picture:
    bars = [
        (s.stage, (s.started_at - receipt.started_at).total_seconds(), s.seconds)
        for s in receipt.stages
    ]
    total = max((receipt.ended_at - receipt.started_at).total_seconds(), 0.001)
    caption = "No time was billed."
    if billed := receipt.cost.seconds:
        # A kept node was billed from before this attempt began.
        until = (receipt.teardown.at - receipt.started_at).total_seconds()
        bars.append(("billed", until - billed, billed))
        usd = receipt.cost.usd - receipt.cost.judge_usd
        caption = f"Billed for {duration(billed)}: about USD {usd:.2f}."
    canvas = Canvas(_WIDTH, 46 + 18 * len(bars), left=margin_for(bar[0] for bar in bars))
    canvas.top, canvas.right = 4, canvas.right - 52
    x, (unit, name) = (
        linear(0, total, canvas.left, canvas.right),
        (60, "minutes") if total > 180 else (1, "seconds"),
    )
    canvas.across(
        x, {t * unit: f"{t:g}" for t in _even_ticks(total / unit, 0.1)}, f"{name} from the start"
    )
    for row, (stage, start, seconds) in enumerate(bars):
        y, left, right = canvas.top + 18 * row, x(max(0, start)), x(min(total, start + seconds))
        style = {"stream": "main", "billed": "second"}.get(stage, "quiet")
        canvas.add("rect", style, x=left, y=y + 2, width=max(1.5, right - left), height=11, rx=2)
        canvas.add("text", "end", stage, x=canvas.left - 6, y=y + 11)
        canvas.add("text", "start", duration(seconds), x=right + 5, y=y + 11)
    return canvas.picture(
        f"timeline-{receipt.attempt}", f"Stages of attempt {receipt.attempt}", caption
    )


def _latency_distribution(timing: Timing, load: str) -> Picture:
    bins = timing.distribution
    low, high, most = bins[0].from_s, bins[-1].to_s, max(b.items for b in bins)
    ticks = {count: f"{count:,.0f}" for count in _even_ticks(most, 1)}
    canvas = Canvas(_WIDTH, 230, left=max(32, margin_for(ticks.values())))
    canvas.top, canvas.right = 38, canvas.right - 16
    x, y = (
        logarithmic(low, high, canvas.left, canvas.right),
        linear(0, most, canvas.bottom, canvas.top),
    )
    canvas.across(x, _time_ticks(low, high), f"raw latency{load}")
    canvas.upward(y, ticks, "requests")
    for one in (b for b in bins if b.items):
        height, width = max(1.5, canvas.bottom - y(one.items)), x(one.to_s) - x(one.from_s) - 1
        canvas.add(
            "rect", "main", x=x(one.from_s), y=canvas.bottom - height, width=width, height=height
        )
    for name, side, span in (("p50", "end", timing.raw.p50_s), ("p95", "start", timing.raw.p95_s)):
        canvas.add("line", "guide", x1=x(span), x2=x(span), y1=20, y2=canvas.bottom)
        canvas.add("text", side, name, x=x(span) + (3 if side == "start" else -3), y=28)
    return canvas.picture(
        "latency", f"Latency distribution{load}", "Requests in each band, on a logarithmic scale."
    )


def _latency_by_size(bins: Sequence[SizeBin], load: str) -> Picture:
    canvas = Canvas(_WIDTH, 230, left=64)
    smallest, largest = max(1, bins[0].from_bytes), max(2, bins[-1].to_bytes)
    low, high = (
        max(1e-6, min(b.p50_s for b in bins)) / 1.5,
        max(1e-6, *(b.p95_s for b in bins)) * 1.5,
    )
    x, y = (
        logarithmic(smallest, largest, canvas.left, canvas.right),
        logarithmic(low, high, canvas.bottom, canvas.top),
    )
    powers = range(smallest.bit_length() - 1, largest.bit_length())
    every = math.ceil(len(powers) / _MOST_TICKS)
    canvas.across(x, {2**n: _bytes(2**n) for n in powers[::every]}, "size of the request")
    canvas.upward(y, _time_ticks(low, high), "raw latency")
    for one in bins:
        left, right = x(one.from_bytes) + 1, x(one.to_bytes) - 1
        canvas.add(
            "rect",
            "band",
            x=left,
            y=y(one.p95_s),
            width=right - left,
            height=y(one.p50_s) - y(one.p95_s),
        )
        canvas.add("line", "trace", x1=left, x2=right, y1=y(one.p50_s), y2=y(one.p50_s))
    return canvas.picture(
        "latency-by-size",
        f"Latency{load} against input size",
        "Raw p50 as a line, shaded up to p95.",
    )
