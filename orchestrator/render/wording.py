"""How figures are spelled, the same in a terminal and on a page."""

import json
from collections.abc import Mapping
from datetime import datetime
from decimal import Decimal
from typing import Any

from pydantic import BaseModel

from sealrun.manifests.evidence.node import NodeHardware
from sealrun.manifests.evidence.receipt import Receipt
from sealrun.manifests.evidence.rentals import Offer
from sealrun.manifests.evidence.scores import Interval, Metric

NONE = "\N{EN DASH}"
ESTIMATED = "estimated, not charged"


def points(value: float | None) -> str:
    return NONE if value is None else f"{value:.1f}"


def percent(share: float | None) -> str:
    return NONE if share is None else f"{share:.1%}"


def figure(name: str, value: float | None) -> str:
    return percent(value) if name == "accuracy" else points(value)


def span(name: str, interval: Interval | None) -> str:
    return " to ".join(figure(name, end) for end in interval) if interval else ""


def metric_label(metric: Metric) -> str:
    return metric.name.replace("_", " ").capitalize()


def metric_value(metric: Metric, value: float | None, *, signed: bool = False) -> str:
    """With its unit. `signed` is for a difference."""
    if value is None:
        return NONE
    sign = "+" * signed
    if metric.unit in ("share", "points"):
        return f"{value:{sign}.1{'%' if metric.unit == 'share' else 'f'}}"
    digits = ",.0f" if 1e3 <= abs(value) < 1e15 else ".4g"
    return f"{value:{sign}{digits}} {metric.unit}".rstrip()


def metric_interval(metric: Metric, interval: Interval | None, *, signed: bool = False) -> str:
    return " to ".join(metric_value(metric, end, signed=signed) for end in interval or ())


def interval_name(level: float) -> str:
    return f"{level * 100:g}% interval"


def duration(seconds: float) -> str:
    if seconds < 0.9995:
        return f"{seconds * 1000:.3g} ms"
    return f"{seconds:.3g} s" if seconds < 120 else f"{seconds / 60:,.1f} min"


def dollar_amount(usd: Decimal | None) -> str:
    if usd is None:
        return NONE
    return f"{usd:.6f}" if usd >= Decimal("0.0001") else f"{usd:.2e}"


def dollars(usd: Decimal | None) -> str:
    return NONE if usd is None else f"USD {dollar_amount(usd)}"


def rate(per_second: float | None) -> str:
    return NONE if per_second is None else f"{per_second:,.1f}"


def moment(at: datetime) -> str:
    return f"{at:%Y-%m-%d %H:%M:%S} UTC"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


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


def machine_lines(hardware: NodeHardware) -> list[str]:
    cuda = f", CUDA {hardware.cuda}" if hardware.cuda else ""
    cards = [
        f"{card.name}, {mebibytes(card.memory_mib)} of memory, driver {card.driver}{cuda}."
        for card in hardware.gpus
    ]
    return [
        *(cards or ["No GPU."]),
        f"{cpus_words(hardware.cpus)} ({hardware.cpu}), {memory_words(hardware.memory_bytes)}, "
        f"{hardware.system}, kernel {hardware.kernel}.",
    ]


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
