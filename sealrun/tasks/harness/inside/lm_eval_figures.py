"""lm-eval's results as figures."""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from numbers import Real
from statistics import fmean
from typing import Any

from .lm_eval_models import sample_id
from .messages import Figure, Refused

# The figure of fewer could give an item away.
FEWEST = 5


def _number(value: Any) -> float | None:
    # numpy's booleans are no `Real`.
    value = value.item() if getattr(value, "shape", None) == () else value
    return float(value) if isinstance(value, Real) else None


def _finite(value: Any) -> float | None:
    number = _number(value)
    return number if number is not None and math.isfinite(number) else None


def sample_ids(results: dict[str, Any]) -> list[str]:
    """Refuses results that leave a sample out."""
    ids = []
    for task, counts in results["n-samples"].items():
        scored = {row["doc_id"] for row in results["samples"][task] if row["metrics"]}
        if len(scored) != (count := counts["original"]):
            cause = f"the task {task} scored {len(scored):,} of its {count:,} samples"
            raise Refused(cause, "Make its process_results give a metric for every document.")
        ids += [sample_id(task, doc_id) for doc_id in sorted(scored)]
    return ids


def _differ(one: Any, other: Any) -> bool:
    first, second = _finite(one), _finite(other)
    if first is None or second is None:
        return repr(one) != repr(other)
    return not math.isclose(first, second, abs_tol=1e-9)


def _claimable(task: Any, rows: list[dict[str, Any]]) -> set[str]:
    """The metrics that a system moves by calling every choice likely, without picking one."""
    found = set[str]()
    for row in rows[:FEWEST]:
        with suppress(Exception):
            low, high = (
                task.process_results(row["doc"], [claim] * len(row["filtered_resps"]))
                for claim in ((-32.0, False), (-1 / 64, True))
            )
            found |= {metric for metric in low if _differ(low[metric], high[metric])}
    return found


def _given(name: str, results: dict[str, Any]) -> Iterator[Figure]:
    """With the filter as `of`."""
    given = results["results"][name]
    for key, value in given.items():
        metric, comma, kept = key.rpartition(",")
        is_error = metric.endswith("_stderr") and f"{metric[:-7]},{kept}" in given
        if comma and not is_error and _number(value) is not None:
            yield Figure(
                metric, [kept], _finite(value), _finite(given.get(f"{metric}_stderr,{kept}"))
            )


def _with_samples(figure: Figure, samples: dict[str, Any]) -> Figure:
    numbers = {id_: n for id_, value in samples.items() if (n := _finite(value)) is not None}
    if not numbers or figure.value is None:
        return figure
    is_mean = math.isclose(fmean(numbers.values()), figure.value, abs_tol=1e-12)
    return replace(figure, samples=numbers) if is_mean else figure


def _of_task(name: str, task: Any, results: dict[str, Any]) -> list[tuple[Figure, int]]:
    """Each with the count of its samples. By filter, and then as the task lists its metrics."""
    rows, directions, found = results["samples"][name], task.higher_is_better(), []
    asks = {request.request_type for request in task.instances}
    has_choices = asks == {"loglikelihood"} and any(request.idx for request in task.instances)
    claimable = _claimable(task, rows) if has_choices else set()
    for figure in _given(name, results):
        metric = figure.name
        values = {
            sample_id(name, row["doc_id"]): row[metric]
            for row in rows
            if [row["filter"]] == figure.of and metric in row["metrics"]
        }
        is_claimed = not has_choices or metric in claimable
        full = replace(
            figure,
            higher_is_better=directions.get(metric) is not False,
            is_self_reported=is_claimed and "generate_until" not in asks,
            unscored=results["n-samples"][name]["original"] - len(values) if values else 0,
        )
        is_median = getattr(task.aggregation().get(metric), "__name__", "") == "median"
        found.append((full if is_median else _with_samples(full, values), len(values)))
    filters = list(dict.fromkeys(row["filter"] for row in rows))
    order = {metric: place for place, metric in enumerate(directions)}
    return sorted(
        found, key=lambda one: (filters.index(one[0].of[0]), order.get(one[0].name, len(order)))
    )


def _of_group(
    group: Any, of_tasks: dict[str, list[tuple[Figure, int]]], results: dict[str, Any]
) -> Iterator[tuple[Figure, int]]:
    is_weighted = {one.metric: one.weight_by_size for one in group.aggregate_metric_list or ()}
    below = [one for task in group.get_all_tasks() for one in of_tasks[task.task_name]]
    for figure in _given(group.name, results):
        alike = [(one, n) for one, n in below if (one.name, one.of) == (figure.name, figure.of)]
        parts, counts = [one for one, _ in alike], [n for _, n in alike]
        full = replace(
            figure,
            higher_is_better=any(part.higher_is_better for part in parts),
            is_self_reported=any(part.is_self_reported for part in parts),
            unscored=sum(part.unscored for part in parts),
        )
        if all(part.samples for part in parts) and (is_weighted[full.name] or len({*counts}) == 1):
            full = _with_samples(full, {i: n for part in parts for i, n in part.samples.items()})
        yield full, sum(counts)


def figures(entry: str, loaded: dict[str, Any], results: dict[str, Any]) -> list[Figure]:
    """Those of the entry itself come first, then its groups', then its tasks'."""
    of_tasks = {name: _of_task(name, task, results) for name, task in loaded["tasks"].items()}
    of_groups = {
        name: list(_of_group(group, of_tasks, results)) for name, group in loaded["groups"].items()
    }
    total, found = sum(counts["original"] for counts in results["n-samples"].values()), []
    for name, counted in (of_groups | of_tasks).items():
        for figure, count in counted:
            if count >= min(FEWEST, total):
                of = [name] * (name != entry) + [kept for kept in figure.of if kept != "none"]
                found.append(replace(figure, of=of))
    if not found:
        cause = f"{entry} gives no metric that is a number and rests on {FEWEST} samples or more"
        raise Refused(cause, "Give a task a metric_list, or a group an aggregate_metric_list.")
    return found
