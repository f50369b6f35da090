"""A ranking in the shape of JevBench's own result file. Keys that we cannot fill are left out."""

from typing import Any

from sealrun.manifests.evidence.scores import Score
from sealrun.orchestrator.render import score_words as s
from sealrun.orchestrator.render.disclosure import COST_PART, MODEL_PART, Disclosure
from sealrun.orchestrator.render.ranking import Entry, Ranking
from sealrun.tasks.jevbench.profile import AXES

_ECE_NAMES = {"choice": "ece_hard", "noul": "ece", "score": "top_ece"}


def site_results(ranking: Ranking, disclosures: dict[str, Disclosure]) -> dict[str, Any]:
    """`disclosures` are by row."""
    sample = ranking.sample
    ranks = {name: _ranks_by(ranking, name) for name in sample.composites}
    return {
        "benchmark": sample.pool,
        "G_med": sample.terms.basis.gap,
        "headline": sample.profile["headline"],
        "board": {name: {"order": list(found), "markers": []} for name, found in ranks.items()},
        "systems": [_system(e, disclosures[e.score.row], ranks) for e in ranking.entries],
    }


def _ranks_by(ranking: Ranking, composite: str) -> dict[str, int]:
    values = {e.score.row: e.score.composites[composite] for e in ranking.ranked("composite")}
    known = sorted((-value, row) for row, value in values.items() if value is not None)
    ordered = [value for value, _ in known]
    return {row: ordered.index(value) + 1 for value, row in known}


def _system(entry: Entry, said: Disclosure, ranks: dict[str, dict[str, int]]) -> dict[str, Any]:
    score, receipt = entry.score, entry.report.run.receipt
    row, counts, usd = entry.report.amended.row, score.items, score.estimate.usd_per_1000
    parts = {part.title: part.paragraphs for part in said.parts}
    conditions = parts.get(COST_PART) or [""]
    warnings = [text for part in said.parts if part.is_warning for text in part.paragraphs]
    pins = [f"{pin.repo}@{pin.commit}" for pin in receipt.pins.weights if pin.repo]
    on_gpu = bool(receipt.launch and receipt.launch.gpus)
    kind = "tariff" if score.estimate.price.outcome == "tariff" else "estimate"
    reached, doubts = counts.results, [doubt.text for doubt in entry.doubts_about("composite")]
    return {
        "key": score.row,
        "display": entry.report.title,
        "author": row.author,
        "licence": row.licence,
        "repo": row.links.get("repo") or next(iter(row.links.values()), None),
        "model_pin": score.hosted.model if score.hosted else "; ".join(pins) or None,
        "underlying": " ".join([*warnings, *parts.get(MODEL_PART, [])]),
        "api_flag": score.hosted is not None,
        "endpoint_kind": "api" if score.hosted else "gpu" if on_gpu else "cpu",
        "endpoint_condition": " ".join(conditions[1:]),
        "gpu": None if score.hosted else entry.hardware if on_gpu else "cpu",
        "method": score.profile["name"].removeprefix("jevbench-"),
        "last_measured_on": f"{receipt.ended_at:%Y-%m-%d}",
        "ranked": entry.rank is not None,
        "listing": "ranked" if entry.rank else "partial" if not score.complete else "unranked",
        "not_ranked_because": None if entry.rank else "; ".join(doubts) or " ".join(score.notes),
        "rank": entry.rank,
        "ranks": {name: found.get(score.row) for name, found in ranks.items()}
        | {"capability": entry.ranks.get("capability")},
        "jevbench_score": score.composite,
        "scores": score.composites,
        "composite_ci95": {n: score.intervals.get(f"composite_{n}") for n in score.composites}
        if score.profile["bootstrap"]["level"] == 0.95
        else None,
        "capability": score.capability,
        "axes": {name: getattr(score, name) for name in AXES},
        "intelligence": _intelligence(score),
        "calibration": {"score": score.calibration, "parts": _calibration_parts(score)},
        **_timing(score),
        "cost": {
            "kind": "unpriced" if usd is None else kind,
            "usd_per_1000": None if usd is None else float(usd),
            "basis": conditions[0],
            "usage_estimated_rows": sum(
                getattr(score.estimate.common, name)
                for name in ("estimated", "under_reported", "missing", "implausible")
            ),
        },
        "full_coverage": score.complete,
        "status": {
            "status": "complete" if score.complete else "partial",
            "rows": reached,
            "answered_ok": counts.answered,
            "missing": counts.total - reached,
        },
    }


def _intelligence(score: Score) -> dict[str, Any]:
    splits = {group.name: group.competence for group in score.groups if group.by == "split"}
    found: dict[str, Any] = {"I_open": splits.get("open"), "I_sealed": splits.get("sealed")}
    found |= {"gap": score.gap, "base": None, "excess": None, "penalty": None}
    if score.gap is not None:
        base, excess = sum(filter(None, splits.values())) / 2, score.gap - score.terms.basis.gap
        penalty = (score.intelligence or 0) / base if base else 1.0
        found |= {"base": base, "excess": excess, "penalty": penalty}
    cells = [group for group in score.groups if group.by == "split and type"]
    return found | {
        "per_type_split": {g.name.replace(" ", "|"): {"cc": g.competence} for g in cells}
    }


def _calibration_parts(score: Score) -> dict[str, Any]:
    return {
        kind: {
            _ECE_NAMES[kind]: part.ece,
            **({"nrps": part.nrps} if kind == "score" else {}),
            "n_ece_hard" if kind == "choice" else "n": part.answers,
            "score_before_time_limit": part.part,
            "time_limit_failed_share": part.late_share,
            "score": part.part and part.part * (1 - (part.late_share or 0)),
        }
        for kind, part in score.calibration_by_type.items()
    }


def _timing(score: Score) -> dict[str, Any]:
    if not (timing := score.latency) or not timing.adjusted:
        return {"speed": None, "decision_limit": None}
    spans = {
        f"{name}_{kind}": value
        for kind, found in (("raw", timing.raw), ("adjusted", timing.adjusted))
        for name, value in found
    }
    timed = sum(band.items for band in timing.distribution)
    return {
        "speed": {"adjustment": s.adjustment(score), "n": timed, **spans},
        "decision_limit": {
            "limit_s": score.profile["time_limit_s"],
            "n_over_limit": timing.over_limit,
        },
    }
