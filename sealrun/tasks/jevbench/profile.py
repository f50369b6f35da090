"""JevBench's scoring profile: every constant of the rules, as data."""

from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import ConfigDict, Field, model_validator

from sealrun.manifests.fields import Name, UserModel
from sealrun.manifests.inputs.frozen import Profile

AXES = ("intelligence", "calibration", "speed", "cost")

Positive = Annotated[float, Field(gt=0, le=1e9, strict=True)]
NotNegative = Annotated[float, Field(ge=0, le=1e9, strict=True)]
Share = Annotated[float, Field(ge=0, le=1, strict=True)]


class TierWeights(UserModel):
    easy: Positive
    standard: Positive
    judge: Positive
    hard: Positive


class IntelligenceRules(UserModel):
    tier_weights: TierWeights
    yes_from: Share
    no_up_to: Share
    gap_tolerance: NotNegative

    @model_validator(mode="after")
    def _no_answer_is_both(self) -> Self:
        if self.no_up_to >= self.yes_from:
            raise ValueError("`no_up_to` must be below `yes_from`")
        return self


class CalibrationRules(UserModel):
    bins: int = Field(ge=1, le=100, strict=True)
    ece_factor: Positive
    choice_tier: Literal["easy", "standard", "judge", "hard"]


class SpeedRules(UserModel):
    latency_factor: Positive
    latency_offset_s: NotNegative
    best_s: Positive
    points_per_decade: Positive
    floor: Positive
    cap_s: Positive


class CostRules(UserModel):
    best_usd: Positive
    points_per_decade: Positive
    floor: Positive
    cap_usd: Positive


class AxisWeights(UserModel):
    intelligence: Positive
    calibration: Positive
    speed: Positive
    cost: Positive


class CompositeRules(UserModel):
    weights: AxisWeights
    intelligence_floor: Positive


class JevBenchProfile(Profile):
    model_config = ConfigDict(extra="forbid")
    hint = "Correct the profile; docs/jevbench.md lists every key."

    time_limit_s: Positive
    headline: Name
    intelligence: IntelligenceRules
    calibration: CalibrationRules
    speed: SpeedRules
    cost: CostRules
    composites: dict[Name, CompositeRules]

    @classmethod
    def bundled_file(cls) -> Path:
        return Path(__file__).with_name("profile.toml")

    @classmethod
    def editions(cls) -> list[Path]:
        return [cls.bundled_file(), cls.bundled_file().with_name("profile-v1.8.toml")]

    @model_validator(mode="after")
    def _the_headline_is_a_composite(self) -> Self:
        if self.headline not in self.composites:
            raise ValueError(f"`headline` is {self.headline!r}, which is not under [composites]")
        return self
