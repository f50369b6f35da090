"""The metrics of an Inspect log, as figures."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from statistics import fmean
from typing import Any

from inspect_ai.scorer import value_to_float

from .messages import Figure

# A figure over fewer samples could give away an item.
_SMALLEST_GROUP = 5
_ERRORS, _MEANS = ("stderr", "bootstrap_stderr"), ("accuracy", "mean")
# These may equal the mean, as when every answer is wrong.
_SPREADS = ("std", "var", "ci", "ci_wilson", "frequency", "categorical")
_PERPLEXITIES = ("perplexity_per_token", "perplexity_per_seq")
_number = value_to_float()

# By id.
Values = dict[str, Any]


def _finite(value: Any) -> float | None:
    return float(value) if isinstance(value, int | float) and math.isfinite(value) else None


def _function(metric: Any) -> tuple[str, dict[str, Any]]:
    """The name and arguments of what computed it, within any `grouped`."""
    if metric.group == "grouped" and isinstance(inner := metric.params.get("metric"), dict):
        return inner.get("name", "").rpartition("/")[2], inner.get("params", {})
    return (metric.group or metric.name).rpartition("/")[2], metric.params


def _is_in(label: str, name: str) -> bool:
    return label in name and bool(re.search(rf"(?<![^\W_]){re.escape(label)}(?![^\W_])", name))


class _Groups:
    """The samples behind each entry of a metric that goes by their metadata."""

    def __init__(self, metadata: Mapping[str, Mapping[str, Any]]) -> None:
        self._ids = defaultdict[str | None, dict[str, set[str]]](lambda: defaultdict(set))
        for one, fields in metadata.items():
            for key, value in [(None, one), *fields.items()]:
                self._ids[key][str(value)].add(one)

    def of(self, metric: Any, score: Any) -> set[str] | None:
        """None for an entry that is over all of them."""
        if metric.group == "grouped":
            if metric.name.partition("-")[0] == metric.params.get("all_label", "all"):
                return None
            template = metric.params.get("name_template", "{group_name}")
            labels = self._ids[metric.params.get("group_key")]
            named = {template.format(group_name=label): ids for label, ids in labels.items()}
            return named.get(metric.name) or self._longest(named, metric.name) or set()
        if metric.group is None or metric.group in _SPREADS:
            return None
        # A task's own metric does not say. It goes by a key if it names each of that key's values.
        names = "\n".join(m.name for m in score.metrics.values() if m.group == metric.group)
        found = (
            self._longest(labels, metric.name)
            for labels in self._ids.values()
            if len(labels) > 1 and all(_is_in(label, names) for label in labels)
        )
        return min(filter(None, found), key=len, default=None)

    @staticmethod
    def _longest(labels: Mapping[str, set[str]], name: str) -> set[str] | None:
        within = [label for label in labels if _is_in(label, name)]
        return labels[max(within, key=len)] if within else None


def _is_scored(value: Any) -> bool:
    return value is not None and not (isinstance(value, float) and math.isnan(value))


def _part(values: Values, key: str | None) -> Values:
    """One key's part of scores that are dicts, or else those that are not."""
    if key is not None:
        values = {one: v.get(key) for one, v in values.items() if isinstance(v, dict)}
    return {one: v for one, v in values.items() if _is_scored(v) and not isinstance(v, dict | list)}


def _samples(metric: Any, score: Any, values: Values) -> dict[str, float]:
    if _function(metric)[0] not in _SPREADS:
        for key in (None, score.name, metric.name, metric.params.get("key")):
            numbers = {one: _number(value) for one, value in _part(values, key).items()}
            if not (numbers and all(map(math.isfinite, numbers.values()))):
                continue
            if math.isclose(fmean(numbers.values()), metric.value, rel_tol=1e-9, abs_tol=1e-12):
                return numbers
    return {}


def _is_error(metric: Any) -> bool:
    return _function(metric)[0] in _ERRORS or _is_in("stderr", metric.name)


def _is_error_of(error: Any, metric: Any, *, is_mean: bool) -> bool:
    (name, given), (error_name, error_given) = _function(metric), _function(error)
    if error_name not in _ERRORS:
        # A task's own, which goes by its name.
        owner = re.sub(r"_?(bootstrap_)?stderr_?", "", error.name.rpartition("/")[2])
        if owner:
            return bool(owner == metric.name.rpartition("/")[2])
        return error.group in (None, metric.group) and (is_mean or metric.name in _MEANS)
    if name in _MEANS:
        return bool(given.get("to_float") == error_given.get("to_float"))
    return is_mean and "to_float" not in error_given


def _figures_of(score: Any, values: Values, groups: _Groups) -> Iterator[Figure]:
    of = [*dict.fromkeys([score.scorer, score.name]), *filter(None, [score.reducer])]
    members = {key: groups.of(metric, score) for key, metric in score.metrics.items()}
    errors = {key: metric for key, metric in score.metrics.items() if _is_error(metric)}
    for key, metric in score.metrics.items():
        ids = members[key]
        if key in errors or (ids is not None and len(ids) < _SMALLEST_GROUP):
            continue
        own = values if ids is None else {one: v for one, v in values.items() if one in ids}
        samples, value = _samples(metric, score, own), _finite(metric.value)
        # The mean of groups' means has no error of Inspect's.
        has_error = value is not None and (ids or metric.params.get("all") != "groups")
        fitting = (
            _finite(error.value)
            for name, error in errors.items()
            if members[name] == ids and _is_error_of(error, metric, is_mean=bool(samples))
        )
        stderr = next(fitting, None) if has_error else None
        is_perplexity = _function(metric)[0] in _PERPLEXITIES
        yield Figure(key, of, value, stderr, not is_perplexity, is_perplexity, samples)


def _unscored(score: Any, figure: Figure, ended: Sequence[Any]) -> int:
    """In any epoch: a reducer leaves that one out, and keeps the others."""
    values = [
        (one.id, getattr((one.scores or {}).get(score.scorer), "value", None)) for one in ended
    ]
    keys = (score.name, figure.name, score.metrics[figure.name].params.get("key"))
    dicts = [value for _, value in values if isinstance(value, dict)]
    key = next((k for k in keys if isinstance(k, str) and any(k in one for one in dicts)), None)
    parts = ((id_, v.get(key) if key and isinstance(v, dict) else v) for id_, v in values)
    return len({id_ for id_, value in parts if not _is_scored(value)})


def figures(log: Any, ended: Sequence[Any]) -> list[Figure]:
    """Inspect's own headline first. `ended` has the summary of each sample in each epoch."""
    metadata = {str(one.id): one.metadata for one in ended}
    reduced = {
        (one.scorer, one.reducer): {str(sample.sample_id): sample.value for sample in one.samples}
        for one in log.reductions or ()
    }
    headline, found = log.results.headline, {}
    first = headline and (headline.scorer, headline.score, headline.reducer, headline.metric)
    for score in log.results.scores:
        values = reduced.get((score.scorer, score.reducer), {})
        unscored = {one for one, value in values.items() if not _is_scored(value)}
        scored = {one: metadata[one] for one in values or metadata if one not in unscored}
        for figure in _figures_of(score, values, _Groups(scored)):
            counted = replace(figure, unscored=_unscored(score, figure, ended))
            found[score.scorer, score.name, score.reducer, figure.name] = counted
    return [found[key] for key in sorted(found, key=lambda key: key != first)]
