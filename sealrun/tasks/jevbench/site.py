"""JevBench on the board, and a ranking in the shape of its own result file."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from sealrun.manifests.evidence.scores import Score
from sealrun.orchestrator.contracts.board import BoardExtras, RankedRow
from sealrun.orchestrator.contracts.grades import Values
from sealrun.orchestrator.render.wording import adjustment
from sealrun.tasks.jevbench import formulas
from sealrun.tasks.jevbench.formulas import Figure
from sealrun.tasks.jevbench.profile import AXES, JevBenchProfile
from sealrun.tasks.jevbench.score import Details, gap_of, profile_of

_ECE_NAMES = {"choice": "ece_hard", "noul": "ece", "score": "top_ece"}


class JevBenchBoard(BoardExtras):
    rank_by = "composite"
    has_site_file = True
    derived: ClassVar = dict.fromkeys(("capability", "composite"), ("intelligence", "calibration"))

    def derive(self, score: Score, figures: Mapping[str, Values]) -> dict[str, Figure]:
        profile = profile_of(score)
        return {
            "capability": formulas.capability(figures["intelligence"], figures["calibration"]),
            "composite": formulas.composite(figures, profile.composites[profile.headline], profile),
        }

    def fields(self, score: Score, ranks: Mapping[str, int]) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for name in ("composite", *AXES, "accuracy", "capability"):
            metric = score.metric(name)
            found[name] = metric.value
            if metric.ranks:
                found[f"{name}_low"], found[f"{name}_high"] = metric.interval or (None, None)
        return found | {f"{name}_rank": ranks.get(name) for name in ("capability", "composite")}

    def site_file(self, rows: Sequence[RankedRow]) -> dict[str, Any]:
        """Keys that we cannot fill are left out."""
        sample = next((one for one in rows if not one.signed), rows[0]).score
        profile = profile_of(sample)
        details = {one.score.row: _details(one, profile) for one in rows}
        ranked = {one.score.row: details[one.score.row] for one in rows if "composite" in one.ranks}
        ranks = {name: _ranks_by(ranked, name) for name in details[sample.row].composites}
        return {
            "benchmark": rows[0].scale or sample.pool,
            "G_med": sample.terms.basis.gap,
            "headline": profile.headline,
            "board": {name: {"order": list(found), "markers": []} for name, found in ranks.items()},
            "systems": [_system(one, details[one.score.row], ranks) for one in rows],
        }


def _details(row: RankedRow, profile: JevBenchProfile) -> Details:
    """If equated, each composite follows from the axes, and the shown one has an interval."""
    own, shown = Details.of(row.score), row.score.metric("composite")
    if not row.signed:
        return own
    axes = {name: getattr(own, name) for name in AXES}
    composites = {
        name: None if shown.value is None else float(formulas.composite(axes, rules, profile))
        for name, rules in profile.composites.items()
    }
    intervals = {f"composite_{profile.headline}": shown.interval} if shown.interval else {}
    return own.replace(composites=composites, intervals=intervals)


def _ranks_by(ranked: dict[str, Details], composite: str) -> dict[str, int]:
    values = {row: details.composites[composite] for row, details in ranked.items()}
    known = sorted((-value, row) for row, value in values.items() if value is not None)
    first: dict[float, int] = {}
    return {row: first.setdefault(value, place) for place, (value, row) in enumerate(known, 1)}


def _system(entry: RankedRow, own: Details, ranks: dict[str, dict[str, int]]) -> dict[str, Any]:
    score, receipt, said = entry.score, entry.receipt, entry.disclosure
    row, counts, usd = entry.row, score.items, score.estimate.usd_per_1000
    pins = [f"{pin.repo}@{pin.commit}" for pin in receipt.pins.weights if pin.repo]
    on_gpu = bool(receipt.launch and receipt.launch.gpus)
    kind = "tariff" if score.estimate.price.outcome == "tariff" else "estimate"
    reached, doubts, rank = counts.results, entry.doubts["composite"], entry.ranks.get("composite")
    return {
        "key": score.row,
        "display": entry.title,
        "author": row.author,
        "licence": row.licence,
        "repo": row.links.get("repo") or next(iter(row.links.values()), None),
        "model_pin": score.hosted.model if score.hosted else "; ".join(pins) or None,
        "underlying": " ".join([*said["warnings"], *said["system"]]),
        "api_flag": score.hosted is not None,
        "endpoint_kind": "api" if score.hosted else "gpu" if on_gpu else "cpu",
        "endpoint_condition": " ".join(said["conditions"]),
        "gpu": None if score.hosted else entry.hardware if on_gpu else "cpu",
        "method": score.profile["name"].removeprefix("jevbench-"),
        "last_measured_on": f"{receipt.ended_at:%Y-%m-%d}",
        "ranked": rank is not None,
        "listing": "ranked" if rank else "partial" if not score.complete else "unranked",
        "not_ranked_because": None if rank else "; ".join(doubts) or " ".join(score.notes),
        "rank": rank,
        "ranks": {name: found.get(score.row) for name, found in ranks.items()}
        | {"capability": entry.ranks.get("capability")},
        "jevbench_score": own.composite,
        "scores": own.composites,
        "composite_ci95": {n: own.intervals.get(f"composite_{n}") for n in own.composites}
        if score.bootstrap.level == 0.95
        else None,
        "capability": score.metric("capability").value,
        "axes": {name: getattr(own, name) for name in AXES},
        **(_before_equating(entry.signed) if entry.signed else {}),
        "intelligence": _intelligence(entry.signed or score),
        "calibration": {"score": own.calibration, "parts": _calibration_parts(own)},
        **_timing(score),
        "cost": {
            "kind": "unpriced" if usd is None else kind,
            "usd_per_1000": None if usd is None else float(usd),
            "basis": " ".join(said["cost"]),
            "priced_by": score.estimate.priced_by,
            "usage_estimated_rows": sum(
                getattr(score.estimate.common, name)
                for name in ("estimated", "under_reported", "missing", "implausible")
            ),
        },
        **({"concurrency": score.terms.basis.concurrency} if score.is_under_load else {}),
        "full_coverage": score.complete,
        "status": {
            "status": "complete" if score.complete else "partial",
            "rows": reached,
            "answered_ok": counts.answered,
            "missing": counts.total - reached,
        },
    }


def _before_equating(score: Score) -> dict[str, Any]:
    raw = {metric.name: metric.value for metric in score.metrics}
    return {"equated_from": {"pool": score.pool, "G_med": score.terms.basis.gap, **raw}}


def _competences(score: Score, by: str) -> dict[str, float | None]:
    return {group.name: group.figure("competence")[0] for group in score.groups if group.by == by}


def _intelligence(score: Score) -> dict[str, Any]:
    splits, gap = _competences(score, "split"), gap_of(score)
    found: dict[str, Any] = {"I_open": splits.get("open"), "I_sealed": splits.get("sealed")}
    found |= {"gap": gap, "base": None, "excess": None, "penalty": None}
    if gap is not None:
        base, excess = sum(filter(None, splits.values())) / 2, gap - score.terms.basis.gap
        penalty = (score.metric("intelligence").value or 0) / base if base else 1.0
        found |= {"base": base, "excess": excess, "penalty": penalty}
    cells = _competences(score, "split and type").items()
    return found | {
        "per_type_split": {name.replace(" ", "|"): {"cc": value} for name, value in cells}
    }


def _calibration_parts(own: Details) -> dict[str, Any]:
    return {
        kind: {
            _ECE_NAMES[kind]: part.ece,
            **({"nrps": part.nrps} if kind == "score" else {}),
            "n_ece_hard" if kind == "choice" else "n": part.answers,
            "score_before_time_limit": part.part,
            "time_limit_failed_share": part.late_share,
            "score": part.part and part.part * (1 - (part.late_share or 0)),
        }
        for kind, part in own.calibration_by_type.items()
    }


def _timing(score: Score) -> dict[str, Any]:
    if not ((timing := score.latency) and timing.adjusted and (caps := score.caps)):
        return {"speed": None, "decision_limit": None}
    spans = {
        f"{name}_{kind}": value
        for kind, found in (("raw", timing.raw), ("adjusted", timing.adjusted))
        for name, value in found
    }
    timed = sum(band.items for band in timing.distribution)
    return {
        "speed": {"adjustment": adjustment(score), "n": timed, **spans},
        "decision_limit": {
            "limit_s": caps.time_limit_s,
            "n_over_limit": timing.over_limit,
        },
    }
