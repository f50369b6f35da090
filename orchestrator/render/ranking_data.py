"""A ranking as it stands in board.json and board.csv."""

from functools import cached_property
from typing import Any

from sealrun.manifests.evidence.scores import DrivenScore, Score
from sealrun.orchestrator.render.ranking import CAPPED, Entry, Ranking
from sealrun.orchestrator.results.doubts import count_unscored
from sealrun.orchestrator.tasks import json_from, running


class RankingData:
    def __init__(self, ranking: Ranking) -> None:
        self._ranking = ranking

    def _metric_keys(self, entry: Entry, taken: set[str]) -> dict[str, Any]:
        """A metric whose key is taken, such as `rank`, goes by `metric_rank`."""
        ranks = {
            v.metric.name: entry.ranks.get(v.name) for v in self._ranking.views if not v.within_caps
        }
        found: dict[str, Any] = {}
        for metric in entry.score.metrics:
            name, (low, high) = metric.name, metric.interval or (None, None)
            parts = {"": metric.value, "_low": low, "_high": high}
            parts |= {"_rank": ranks[name]} if metric.ranks else {}
            while any(name + end in taken or name + end in found for end in parts):
                name = f"metric_{name}"
            found |= {name + end: value for end, value in parts.items()}
        return found

    def _row(self, entry: Entry) -> dict[str, Any]:
        score, usd = entry.score, entry.score.estimate.usd_per_1000
        head: dict[str, Any] = {
            "rank": entry.ranks.get(self._ranking.json_view.name),
            "row": score.row,
        }
        head |= {"title": entry.title, "attempt": entry.attempt}
        rest: dict[str, Any] = {"raw_p50_s": score.latency and score.latency.raw.p50_s}
        if score.caps:
            rest["adjusted_p50_s"] = self._ranking.latency_of(entry)
        if self._ranking.streams and (made := score.generation):
            rest["first_token_p50_s"] = made.first_token and made.first_token.p50_s
            rest["first_token_p95_s"] = made.first_token and made.first_token.p95_s
            rest |= made.model_dump(exclude={"first_token"})
        rest |= {
            **score.items.model_dump(include={"answered", "refused", "failed"}),
            **score.model_dump(include={"cut_off", "sent_again"}),
            **(_driven_keys(score, score.driven) if score.driven else {}),
            "at_once": entry.at_once,
            "estimated_usd_per_1000": None if usd is None else f"{usd:f}",
            "priced_by": score.estimate.priced_by,
            "hardware": entry.hardware,
            "marks": [mark.name for mark in entry.marks],
            "prices": score.terms.prices,
            "receipt_sha256": entry.receipt_sha256,
            "author": entry.row.author,
            "licence": entry.row.licence,
            "frontiers": entry.frontiers,
            "variant_of": entry.variant_of,
            "siblings": list(entry.siblings),
        }
        if score.caps:
            rest |= {"capped_rank": entry.ranks.get(CAPPED), "within_caps": score.is_within_caps}
        rest |= {"page_rank": entry.rank, "rank_range": entry.rank_range and [*entry.rank_range]}
        rest |= {"measured_on": score.pool, "equated": entry.is_equated}
        rest["metrics"] = [metric.model_dump(mode="json") for metric in score.metrics]
        if self._ranking.is_equated:
            rest["raw_metrics"] = [one.model_dump(mode="json") for one in entry.signed.metrics]
        taken = {*head, *rest, "rank_best", "rank_worst", *self._kind_keys(), *self._pool_keys()}
        with running(score.task.name):
            own = self._ranking.extras.fields(score, entry.ranks) or self._metric_keys(entry, taken)
        own = json_from(score.task.name, "fields", own)
        return head | {key: value for key, value in own.items() if key not in taken} | rest

    def _pool_keys(self) -> dict[str, Any]:
        return {
            "pool": self._ranking.pool,
            "pool_sha256": self._ranking.draws[0].pool_sha256,
            "profile": self._ranking.sample.terms.profile,
        }

    def _kind_keys(self) -> dict[str, Any]:
        score = self._ranking.sample
        return {
            "hosted": bool(score.hosted),
            "task": score.task.name,
            "task_version": score.task.version,
            "concurrency": score.terms.basis.concurrency,
        }

    @cached_property
    def _rows(self) -> dict[str, dict[str, Any]]:
        return {entry.score.row: self._row(entry) for entry in self._ranking.entries}

    def csv_rows(self) -> list[dict[str, Any]]:
        rows = []
        for row in map(dict, self._rows.values()):
            del row["metrics"], row["rank"]
            best, worst = row.pop("rank_range") or (None, None)
            ranks = {"rank": row.pop("page_rank"), "rank_best": best, "rank_worst": worst}
            for metric in row.pop("raw_metrics", ()):
                row.setdefault(f"raw_{metric['name']}", metric["value"])
            row |= {key: " ".join(row[key]) for key in ("marks", "frontiers", "siblings")}
            rows.append(self._pool_keys() | ranks | row | self._kind_keys())
        return rows

    def data(self) -> dict[str, Any]:
        hosted = self._ranking.sample.hosted
        neighbours = [
            {"view": view.name, "first": entry.score.row, "second": step.to}
            | {"difference": step.difference, "interval": step.interval, "tied": step.tied}
            for view in self._ranking.views
            for entry in self._ranking.ranked(view)
            if (step := entry.steps.get(view.name))
        ]
        return {
            **self._pool_keys(),
            **self._kind_keys(),
            "not_promised": (hosted.not_promised if hosted else [])
            + self._ranking.rests_on_the_task,
            "draws": [draw.data() for draw in self._ranking.draws],
            "rows": [self._rows[entry.score.row] for entry in self._ranking.in_json_order],
            "neighbours": neighbours,
        }


def _driven_keys(score: Score, driven: DrivenScore) -> dict[str, int]:
    return {
        "unscored": count_unscored(score),
        "requests": driven.requests.results,
        "requests_refused": driven.requests.refused,
        "requests_failed": driven.requests.failed,
    }
