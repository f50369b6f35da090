"""How figures are spelled, the same in a terminal and on a page."""

import json
from collections.abc import Mapping
from datetime import datetime
from decimal import Decimal
from typing import Any

from pydantic import BaseModel

from sealrun.manifests import upgrade
from sealrun.manifests.evidence.node import Shred, Traces
from sealrun.manifests.evidence.receipt import Receipt
from sealrun.manifests.evidence.rentals import Offer
from sealrun.manifests.evidence.scores import Group, Interval, Metric, Score

NONE = "\N{EN DASH}"
ESTIMATED = "estimated, not charged"


def points(value: float | None) -> str:
    return NONE if value is None else f"{value:.1f}"


def percent(share: float | None) -> str:
    return NONE if share is None else f"{share:.1%}"


def metric_label(metric: Metric) -> str:
    return metric.name[0].upper() + metric.name[1:].replace("_", " ")


def metric_value(metric: Metric, value: float | None, *, signed: bool = False) -> str:
    """With its unit. `signed` is for a difference."""
    if value is None:
        return NONE
    unit = {"share": "%", "points": ""}.get(metric.unit, f" {metric.unit}".rstrip())
    return _digits(metric, value, "+" * signed) + unit


def _digits(metric: Metric, value: float, sign: str = "") -> str:
    if metric.unit in ("share", "points"):
        return f"{value * 100 if metric.unit == 'share' else value:{sign}.1f}"
    return f"{value:{sign}{',.0f' if 1e3 <= abs(value) < 1e15 else '.4g'}}"


def metric_interval(metric: Metric, interval: Interval | None, *, signed: bool = False) -> str:
    return " to ".join(metric_value(metric, end, signed=signed) for end in interval or ())


def group_label(group: Group) -> str:
    if group.by == "split and type":
        return group.name
    built_in = group.by in ("type", "tier", "split")
    return f"{group.name} {group.by}" if built_in else f"{group.by}: {group.name}"


def group_figure(metric: Metric, group: Group) -> str:
    """With spaces that keep the interval on one line, and the unit only once."""
    value, interval = group.figure(metric.name)
    ends = "\N{NO-BREAK SPACE}to\N{NO-BREAK SPACE}".join(_digits(metric, e) for e in interval or ())
    return metric_value(metric, value) + (f" ({ends})" if ends else "")


def adjustment(score: Score) -> str:
    """Of its latency."""
    if score.hosted or not (caps := score.caps):
        return f"unadjusted, timed from {score.hosted.timed_from if score.hosted else 'the node'}"
    return f"x{caps.latency_factor:g} + {caps.latency_offset_s:g} s (assumption, not measured)"


def interval_name(level: float) -> str:
    return f"{level * 100:g}% interval"


def duration(seconds: float) -> str:
    if seconds < 0.9995:
        return f"{seconds * 1000:.3g} ms"
    return f"{seconds:.3g} s" if seconds < 120 else f"{seconds / 60:,.1f} min"


def dollar_amount(usd: Decimal | None) -> str:
    if usd is None:
        return NONE
    return f"{usd:.6f}" if usd >= Decimal("0.0001") or not usd else f"{usd:.2e}"


def dollars(usd: Decimal | None) -> str:
    return NONE if usd is None else f"USD {dollar_amount(usd)}"


def rate(per_second: float | None) -> str:
    return NONE if per_second is None else f"{per_second:,.1f}"


def figure(value: float) -> str:
    """To three digits, or whole."""
    return f"{value:,.0f}" if value >= 99.95 or not value else f"{value:#.3g}"


def moment(at: datetime) -> str:
    return f"{at:%Y-%m-%d %H:%M:%S} UTC"


def period(began: datetime, ended: datetime) -> str:
    until = f"{ended:%H:%M}" if began.date() == ended.date() else f"{ended:%Y-%m-%d %H:%M}"
    return f"{began:%Y-%m-%d %H:%M} to {until} UTC"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def number(count: int) -> str:
    return f"{count:,}"


def cents(usd: Decimal) -> str:
    return f"USD {usd:.2f}"


def milliseconds(nanoseconds: str) -> str:
    return f"{int(nanoseconds) / 1e6:,.2f} ms"


def sentence(text: str) -> str:
    return text if text.rstrip().endswith((".", "!", "?")) else f"{text.rstrip()}."


def positions(found: list[int], most: int = 30) -> str:
    more = " and more" if len(found) > most else ""
    return f"{len(found):,}, at {', '.join(map(str, found[:most]))}{more}" if found else "none"


def filled_pairs(values: Any) -> list[str]:
    """Without the keys that hold nothing."""
    return pairs(_filled(values))


def _filled(value: Any) -> Any:
    if not isinstance(value, dict | BaseModel):
        return value
    inner = {key: _filled(one) for key, one in dict(value).items()}
    return {key: one for key, one in inner.items() if one not in (None, "", [], {})}


def pairs(values: Mapping[str, Any] | BaseModel) -> list[str]:
    """For the parts of a receipt whose keys vary."""
    return [f"{key.replace('_', ' ')}: {_spelled(value)}" for key, value in dict(values).items()]


def _spelled(value: object) -> str:
    if value in (None, [], {}):
        return "none"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, int):
        return f"{value:,}"
    if isinstance(value, dict | BaseModel):
        return "; ".join(pairs(value))
    if isinstance(value, list):
        return ", ".join(map(_spelled, value))
    return value if isinstance(value, str) else json.dumps(value)


def hardware_words(receipt: Receipt) -> str:
    """What the system computed on. The board takes rows with the same words to be comparable."""
    if (hardware := receipt.hardware) is None:
        return "not reached"
    given = receipt.launch.gpus if receipt.launch else []
    uses = {use.used for use in receipt.launch.gpu_use} if receipt.launch else set()
    cards = [card.name for card in hardware.gpus if card.uuid in given]
    if not cards or uses == {False}:
        return f"{cpus_words(hardware.cpus)}, {hardware.cpu}"
    names = ", ".join(f"{cards.count(name)} x {name}" for name in sorted(set(cards)))
    return f"{names} (not seen to be used)" if uses and True not in uses else names


def cpus_words(cpus: float | None) -> str:
    return "an unknown number of CPUs" if cpus is None else f"{cpus:g} CPUs"


def mebibytes(mib: int | None) -> str:
    return "an unknown amount" if mib is None else f"{mib:,} MiB"


def memory_words(size: int | None) -> str:
    amount = "an unknown amount" if size is None else f"{round(size / 2**30, 1):g} GiB"
    return f"{amount} of memory"


def gpu_use_words(receipt: Receipt) -> str | None:
    """What the system had of the GPU at the hold. None if it had no card, or never got there."""
    if not (receipt.launch and (uses := receipt.launch.gpu_use)):
        return None
    unused = {False: "not used", None: "use unknown"}
    return "; ".join(
        unused.get(use.used) or f"{mebibytes(use.memory_mib)} of memory taken" for use in uses
    )


def offer_words(offer: Offer) -> str:
    gpus = f"{offer.gpus} x {offer.gpu}, " if offer.gpus else ""
    spot = " (spot)" if offer.spot else ""
    price = float(offer.usd_per_hour)
    return f"{offer.instance_type}: {gpus}{offer.location}, USD {price:.3f} an hour{spot}"


def shred_words(shred: Shred | None) -> str:
    if shred is None or not shred.done:
        return f"NOT SHREDDED ({shred.detail})" if shred else "not yet"
    words = ["shredded"]
    if shred.traces:
        words.append(_search_words(shred.traces))
    if cache := shred.cache:
        count = "unlisted" if cache.files is None else f"{cache.files:,}"
        words.append(f"{count} public files stay in the cache")
    if shred.gpu_free is not None:
        words.append("GPU free" if shred.gpu_free else "GPU STILL BUSY")
    return ", ".join(words)


def _search_words(traces: Traces) -> str:
    gaps, searched = list(upgrade.search_gaps(traces)), f"{traces.files:,} new files searched"
    if traces.unreadable:
        gaps.append(f"could not read {traces.unreadable:,} files or folders")
    if traces.found:
        verdict = f"TRACE FOUND in {', '.join(traces.found)}"
        return f"{verdict} ({searched}{'; search incomplete: ' if gaps else ''}{'; '.join(gaps)})"
    if gaps:
        return f"search incomplete ({'; '.join(gaps)}; nothing found in the {searched})"
    return f"no trace ({searched})"
