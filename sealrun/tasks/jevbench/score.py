"""The keys that JevBench adds to a score."""

from typing import Self

from sealrun.manifests.evidence.scores import Interval, Score
from sealrun.manifests.fields import StoredModel
from sealrun.tasks.jevbench.profile import JevBenchProfile


class ReliabilityBin(StoredModel):
    items: int
    stated: float
    observed: float


class TypeCalibration(StoredModel):
    answers: int
    part: float | None = None
    ece: float | None = None
    nrps: float | None = None
    late_share: float | None = None
    reliability: list[ReliabilityBin]


class Details(StoredModel):
    intelligence: float | None
    calibration: float | None
    speed: float | None
    cost: float | None
    composite: float | None
    composites: dict[str, float | None]
    accuracy: float | None
    capability: float | None = None
    intervals: dict[str, Interval]
    calibration_by_type: dict[str, TypeCalibration]

    @classmethod
    def of(cls, score: Score) -> Self:
        return cls.model_validate(score.details)


def profile_of(score: Score) -> JevBenchProfile:
    return JevBenchProfile.model_validate(score.profile)


def gap_of(score: Score) -> float | None:
    """By how much it does better on the open split than on the sealed one."""
    found = [score.group("split", name) for name in ("open", "sealed")]
    better, worse = (group.figure("competence")[0] if group else None for group in found)
    return None if better is None or worse is None else better - worse
