"""The only code that knows the older formats. It brings what they stored up to date, on reading.

Nothing is rewritten on disk, since signatures and hashes cover the bytes as they were stored.
"""

from typing import Any

Json = dict[str, Any]

# Scores

_ACCURACY = {"name": "accuracy", "unit": "share", "bounds": (0, 1)}
_POINTS = {"unit": "points", "bounds": (0, 100)}
_JEVBENCH_METRICS = (
    {"name": "capability", "ranks": True, **_POINTS},
    {"name": "composite", "ranks": True, "rests_on": ("answers", "latency", "cost"), **_POINTS},
    {"name": "intelligence", **_POINTS},
    {"name": "calibration", **_POINTS},
    {"name": "speed", "rests_on": ("latency",), **_POINTS},
    {"name": "cost", "rests_on": ("cost",), **_POINTS},
    _ACCURACY,
)


def score(stored: Json) -> Json:
    """Before there were tasks, a score with `generation` was of questions, and else of JevBench."""
    if "task" in stored:
        return stored
    try:
        return stored | (_of_questions if stored.get("generation") else _of_jevbench)(stored)
    except (KeyError, TypeError, AttributeError):
        raise ValueError("is no score of any release") from None


def _metrics(stored: Json, *described: Json) -> list[Json]:
    spans = stored["intervals"]
    return [m | {"value": stored[m["name"]], "interval": spans.get(m["name"])} for m in described]


def _of_questions(stored: Json) -> Json:
    return {
        "task": {"name": "questions"},
        "metrics": _metrics(stored, _ACCURACY | {"ranks": True}),
        "group_metrics": [_ACCURACY],
        "bootstrap": stored["profile"]["bootstrap"],
        "caps": None,
    }


def _of_jevbench(stored: Json) -> Json:
    profile, speed = stored["profile"], stored["profile"]["speed"]
    capability, parts = stored.get("capability"), (stored["intelligence"], stored["calibration"])
    if "capability" not in stored and stored["complete"] and None not in parts:
        capability = sum(parts) / 2
    is_hosted = bool(stored.get("hosted"))
    return {
        "task": {"name": "jevbench"},
        "metrics": _metrics(stored | {"capability": capability}, *_JEVBENCH_METRICS),
        "group_metrics": [_ACCURACY, {"name": "competence", **_POINTS}],
        "bootstrap": profile["bootstrap"],
        "caps": {
            "time_limit_s": profile["time_limit_s"],
            "latency_factor": 1.0 if is_hosted else speed["latency_factor"],
            "latency_offset_s": 0.0 if is_hosted else speed["latency_offset_s"],
            "latency_s": speed["cap_s"],
            "usd_per_1000": profile["cost"]["cap_usd"],
        },
    }
