"""Token counts of the scored pass, as the replies, the shim and the engine each have them."""

import json
import re
from collections.abc import Sequence

from sealrun.manifests.evidence.results import ItemResult
from sealrun.manifests.fields import StoredModel
from sealrun.orchestrator.contracts.protocol import Call

_SHIM_COUNTERS = (
    "requests",
    "engine_calls",
    "input_tokens",
    "engine_prompt_tokens",
    "audit_lines_lost",
)
_METRICS = {
    "metered_calls": "vllm:request_prompt_tokens_count",
    "metered_input_tokens": "vllm:request_prompt_tokens_sum",
    "metered_output_tokens": "vllm:request_generation_tokens_sum",
}
# A larger number is no count, and has room for text.
_LARGEST_COUNT = 10**12


class Reconciliation(StoredModel):
    """Three counts of the scored pass, each by who counted. None is a count that was not read."""

    agrees: bool
    differing: list[str]
    unread: list[str]
    requests: dict[str, int | None]
    engine_calls: dict[str, int | None]
    input_tokens: dict[str, int | None]
    discarded_output_tokens: int | None
    audit_lines_lost: int | None


def read_counters(call: Call, shim_port: int, engine_port: int) -> dict[str, int] | None:
    """None without the shim's. The engine's are left out if it has none."""
    totals = call(shim_port, "GET", "/sealrun/counters", b"")
    try:
        given = json.loads(totals.body)
        counters = {name: _count(given[name]) for name in _SHIM_COUNTERS}
    except (ValueError, LookupError, TypeError, RecursionError):
        return None
    metrics = call(engine_port, "GET", "/metrics", b"").body.decode(errors="replace")
    try:
        return counters | {name: _metric(metrics, metric) for name, metric in _METRICS.items()}
    except ValueError:
        return counters


def _count(value: float) -> int:
    if not 0 <= value < _LARGEST_COUNT or value != int(value):
        raise ValueError("not a count")
    return int(value)


def _metric(text: str, name: str) -> int:
    """Summed over its labels, since each engine process has a series of its own."""
    values = re.findall(rf"^{name}(?:\{{.*\}})? (\S+)", text, re.MULTILINE)
    if not values:
        raise ValueError("no such metric")
    return sum(_count(float(value)) for value in values)


def reconcile(
    before: dict[str, int] | None, after: dict[str, int] | None, results: Sequence[ItemResult]
) -> Reconciliation:
    """It agrees only if every count was read, and all in each group are equal."""
    grown = (
        {name: after[name] - before[name] for name in after if name in before}
        if (before and after)
        else {}
    )
    answered = [result for result in results if result.status_code == 200]
    groups: dict[str, dict[str, int | None]] = {
        "requests": {"replies": len(results), "shim": grown.get("requests")},
        "engine_calls": {
            "replies": len(answered),
            "shim": grown.get("engine_calls"),
            "engine_metrics": grown.get("metered_calls"),
        },
        "input_tokens": {
            "replies": sum((result.usage or {}).get("input_tokens", 0) for result in answered),
            "shim": grown.get("input_tokens"),
            "engine_usage": grown.get("engine_prompt_tokens"),
            "engine_metrics": grown.get("metered_input_tokens"),
        },
    }
    differing = [name for name, counts in groups.items() if len({*counts.values()} - {None}) > 1]
    unread = [name for name, counts in groups.items() if None in counts.values()]
    return Reconciliation(
        agrees=not differing and not unread,
        differing=differing,
        unread=unread,
        **groups,
        discarded_output_tokens=grown.get("metered_output_tokens"),
        audit_lines_lost=grown.get("audit_lines_lost"),
    )
