"""The difference between two complete runs of one pool, resampled item by item together."""

from dataclasses import replace
from typing import Any

from sealrun.orchestrator.results.figures import difference_bounds, interval
from sealrun.orchestrator.results.grading import graded
from sealrun.orchestrator.results.records import Rules
from sealrun.orchestrator.results.runs import Run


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
    other = replace(method, later_pricing=own.later_pricing, by_first_rules=own.by_first_rules)
    a, b = graded(first, method), graded(second, other)
    level, figures = method.profile.bootstrap.level, dict[str, Any]()
    for metric in a.grader.metrics:
        figures[name := metric.name] = None
        if name in a.values and name in b.values:
            difference = a.values[name] - b.values[name]
            resamples = a.resamples[name] - b.resamples[name]
            figures[name] = {
                "first": a.values[name],
                "second": b.values[name],
                "difference": difference,
                "interval": interval(difference, resamples, level, difference_bounds(metric)),
                "unit": metric.unit,
                "better": metric.better,
            }
    hashes = {"profile": method.profile.sha256, "prices": method.table.sha256}
    return hashes | {"level": level, "figures": figures}
