"""The part of a profile that prices a self-hosted row by the GPU time that its tokens take."""

from decimal import Decimal
from typing import Annotated, Self

from pydantic import Field, model_validator

from sealrun.manifests.fields import Name, UserModel

_Amount = Annotated[float, Field(ge=1e-3, le=1e7, strict=True)]


class ModelSize(UserModel):
    """One size in which a family's models come."""

    # What the `model_type` in its config.json begins with.
    type: Name
    experts: bool = False
    # The nominal active parameters, in billions.
    active_b: _Amount
    # The most that a row of this size can have pinned.
    most_gb: _Amount
    speed_class: Name


class GpuTimeRules(UserModel):
    # As the driver names them.
    cards: list[str] = Field(min_length=1)
    usd_per_hour: Annotated[float, Field(ge=1e-3, le=1000, strict=True)]
    load: Annotated[float, Field(ge=0.01, le=1, strict=True)]
    most_tokens_per_s: _Amount
    families: list[Name]
    # Tokens a second, times billions of active parameters.
    classes: dict[Name, _Amount]
    models: dict[str, ModelSize]

    @model_validator(mode="after")
    def _each_model_has_a_class(self) -> Self:
        for name, model in self.models.items():
            if model.speed_class not in self.classes:
                raise ValueError(f"{name!r} has the class {model.speed_class!r}, which is missing")
        return self

    def tokens_per_s_of(self, model: str) -> float:
        size = self.models[model]
        return self.classes[size.speed_class] / size.active_b

    def usd_per_million(self, tokens_per_s: float) -> Decimal:
        """A token costs the same whether it is read or written."""
        usd = self.usd_per_hour * 1e6 / (3600 * tokens_per_s * self.load)
        return Decimal(f"{min(usd, 1e6):.18f}")
