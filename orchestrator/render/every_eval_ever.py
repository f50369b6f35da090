"""A run as a record of Every Eval Ever, the EvalEval Coalition's format for results.

It holds the signed score's own metrics, on the pool that it ran on: no equated figure and no item.
"""

import json
import re
from datetime import datetime
from typing import Any
from uuid import UUID

from sealrun.manifests.evidence.scores import Metric
from sealrun.orchestrator.render.summary import Summary
from sealrun.orchestrator.render.wording import metric_label

SCHEMA_VERSION = "0.3.0"
# Their datastore refuses these as folders, and so does Windows.
_RESERVED = re.compile(r"(data|unknown|con|prn|aux|nul|com\d|lpt\d)(?=\.|$)", re.I)
_UNITS = {"share": "proportion", "": None}


def _folder(name: str, otherwise: str) -> str:
    plain = re.sub(r"[^\w.-]+", "-", name, flags=re.A)[:80].strip(".-") or otherwise
    return f"_{plain}" if _RESERVED.match(plain) else plain


def _known(**values: object) -> dict[str, Any]:
    return {key: value for key, value in values.items() if value not in (None, "")}


def _model_id(summary: Summary) -> str:
    """A repository's id only if the system is that and no more. Others join records by it."""
    row, hosted, name = summary.row, summary.score.hosted, summary.score.row
    owner = row.author or (row.submission and row.submission.by) or ""
    repos = [one.repo or "" for one in row.weights]
    if hosted:
        owner, name = hosted.provider, hosted.model
    elif not row.author_code and len(repos) == 1 and "/" in repos[0]:
        owner, name = repos[0].split("/")
    return f"{_folder(owner, 'unattributed')}/{_folder(name, summary.score.row)}"


def _result(summary: Summary, metric: Metric, board: str) -> dict[str, Any]:
    score, (least, most) = summary.score, metric.bounds
    rests_on = {"results", *metric.rests_on, *(["headline"] if metric is score.headline else [])}
    doubts = [doubt.text for doubt in summary.doubts if rests_on.intersection(doubt.figures)]
    doubts += [] if score.complete else ["the run is partial"]
    unscored = score.driven.unscored.get(metric.name, 0) if score.driven else 0
    vouched = score.driven and metric.name in score.driven.self_reported
    details = _known(
        in_doubt="; ".join(doubts),
        rests_on="numbers that the system reported" if vouched else None,
        unscored_samples=str(unscored or ""),
    )
    interval = metric.interval and {
        "lower": metric.interval[0],
        "upper": metric.interval[1],
        "confidence_level": score.bootstrap.level,
    }
    is_accuracy = (metric.name, metric.unit) == ("accuracy", "share")
    return {
        "evaluation_result_id": metric.name,
        "evaluation_name": f"{board}.{score.pool}",
        "source_data": {
            "dataset_name": score.pool,
            "source_type": "other",
            "additional_details": {"sha256": score.pool_sha256, "items": str(score.items.total)},
        },
        "metric_config": _known(
            metric_id=metric.name if is_accuracy else f"{score.task.name}.{metric.name}",
            metric_name=metric_label(metric),
            metric_unit=_UNITS.get(metric.unit, metric.unit),
            lower_is_better=metric.better == "lower",
            # In their format "Infinity" says that there is no bound. We only know of none.
            score_type=None if None in metric.bounds else "continuous",
            min_score=least,
            max_score=most,
        ),
        "score_details": _known(
            score=metric.value,
            details=details or None,
            uncertainty=interval and {"confidence_interval": interval},
        ),
    }


def record(summary: Summary, ended_at: datetime, title: str, url: str | None) -> tuple[str, bytes]:
    """Its path in their datastore's layout, and its bytes. `title` and `url` are the board's."""
    score, row, hosted = summary.score, summary.row, summary.score.hosted
    board, model, when = _folder(title.lower(), "board"), _model_id(summary), ended_at.timestamp()
    weights = (f"{one.repo}@{one.revision or 'main'}" for one in row.weights if one.repo)
    data = {
        "schema_version": SCHEMA_VERSION,
        "evaluation_id": f"{board}.{score.pool}/{score.row}/{summary.receipt_sha256}",
        "evaluation_timestamp": ended_at.isoformat(timespec="seconds"),
        "retrieved_timestamp": str(int(when)),
        "source_metadata": _known(
            source_name=title,
            source_type="evaluation_run",
            source_organization_name=title,
            source_organization_url=url,
            # Nothing shows whether the operator made a row that nobody submitted.
            evaluator_relationship="third_party" if row.submission else "other",
            additional_details=_known(
                receipt_sha256=summary.receipt_sha256,
                signed_by=", ".join(summary.signers),
                marks="; ".join(mark.text for mark in summary.marks),
                not_promised=" ".join(
                    [*(hosted.not_promised if hosted else []), *summary.rests_on_the_task]
                ),
            ),
        ),
        "eval_library": {
            "name": "sealrun",
            "version": score.sealrun,
            "additional_details": {"task": score.task.name, "version": str(score.task.version)},
        },
        "model_info": _known(
            name=summary.title,
            id=model,
            developer=row.author,
            inference_platform=hosted and hosted.provider,
            additional_details=_known(
                deployment_type="externally_managed" if hosted else "self_deployed",
                # A repository that could be read may still be private.
                model_availability="unknown",
                row=score.row,
                weights=", ".join(weights),
                hardware=summary.hardware,
                declared_licence=row.licence,
            ),
        ),
        "evaluation_results": [
            _result(summary, metric, board) for metric in score.metrics if metric.value is not None
        ],
    }
    # They ask for a random UUID. A receipt's hash is as good, and the same at every export.
    name = UUID(summary.receipt_sha256[:32], version=4)
    return f"data/{board}/{model}/{name}.json", json.dumps(data, allow_nan=False).encode() + b"\n"
