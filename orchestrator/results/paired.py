"""The difference between two complete runs of one pool, resampled item by item together."""

from dataclasses import replace
from typing import Any

from sealrun.orchestrator.results.bootstrap import interval
from sealrun.orchestrator.results.records import Rules
from sealrun.orchestrator.results.runs import Run
from sealrun.orchestrator.results.scorecard import HEADLINES, marked, published


def why_unpaired(first: Run, second: Run) -> str | None:
    if first.receipt.pins.pool != second.receipt.pins.pool:
        return "the pools differ"
    if first.pool.basis != second.pool.basis:
        return "the pools were sealed with different very long items or gaps"
    if not (first.is_complete and second.is_complete):
        return "a run is not complete"
    return "a run has unmeasured items" if first.unmeasured or second.unmeasured else None


def paired_differences(first: Run, second: Run, rules: Rules) -> dict[str, Any]:
    """First minus second, with both under the first one's profile, price table and G."""
    method = rules.for_run(first)
    # Each keeps its own [pricing].
    own = rules.for_run(second)
    other = replace(method, later_pricing=own.later_pricing, version=own.version)
    a, b = published(first, marked(first, method)), published(second, marked(second, other))
    profile, table, level = method.profile, method.table, method.profile.bootstrap.level
    figures: dict[str, Any] = dict.fromkeys(HEADLINES if first.protocol.has_axes else ["accuracy"])
    for name in a.values.keys() & b.values.keys() & figures.keys():
        difference, most = a.values[name] - b.values[name], 1 if name == "accuracy" else 100
        resamples = a.resamples[name] - b.resamples[name]
        figures[name] = {
            "first": a.values[name],
            "second": b.values[name],
            "difference": difference,
            "interval": interval(difference, resamples, level, (-most, most)),
        }
    return {"profile": profile.sha256, "prices": table.sha256, "level": level, "figures": figures}
