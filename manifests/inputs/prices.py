"""Price tables, and what a row says about its own price."""

from collections import Counter
from decimal import Decimal
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, PlainSerializer, model_validator

from sealrun.manifests.fields import StoredModel, UserModel
from sealrun.manifests.inputs.frozen import Frozen
from sealrun.manifests.io.parsing import did_you_mean


def _one_word(name: str) -> str:
    if len(name.split()) != 1 or not name.strip().isprintable():
        raise ValueError(f"{name!r} is not a model's name, such as google/gemma-3-12b-it")
    return name.strip()


ModelName = Annotated[str, AfterValidator(_one_word)]
PerMillion = Annotated[
    Decimal,
    Field(ge=0, le=10**6, decimal_places=20),
    PlainSerializer(lambda usd: f"{usd.normalize():f}", when_used="json"),
]


def written_tokens(usage: dict[str, int]) -> int:
    """With the reasoning that only a total shows."""
    return max(usage["output_tokens"], usage.get("total_tokens", 0) - usage["input_tokens"])


class Rates(UserModel):
    """USD per million tokens."""

    input: PerMillion
    output: PerMillion

    @model_validator(mode="after")
    def _nothing_is_free(self) -> Self:
        if not self.input:
            raise ValueError("`input` must be above zero; a model with no rate is `unlisted`")
        return self


class Pricing(UserModel):
    """A row's [pricing] table. `reference` and `rates` count only if the base has no rate."""

    base_model: ModelName
    reference: ModelName | None = None
    rates: Rates | None = None
    reason: Annotated[str, Field(pattern=r"\S")] | None = None

    @model_validator(mode="after")
    def _a_stand_in_is_explained(self) -> Self:
        if self.reference and self.rates:
            raise ValueError("takes `reference` or `rates`, and not both")
        if (self.reference or self.rates) and not self.reason:
            raise ValueError("needs a `reason` for its `reference` or `rates`; it is published")
        return self


class Price(StoredModel):
    """What a table or a tariff says about one row. Without `rates`, the row is unpriced."""

    base_model: str
    outcome: Literal["listed", "unlisted", "unknown", "tariff"]
    priced_as: str | None = None
    rates: Rates | None = None
    reason: str | None = None
    warning: str | None = None

    @property
    def is_own_estimate(self) -> bool:
        return self.outcome == "unknown" and self.rates is not None


class PriceTable(Frozen):
    stem = "prices"
    hint = "Correct the price table; docs/scoring.md shows one."

    unlisted: list[ModelName] = Field(default_factory=list)
    rates: dict[ModelName, Rates] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _each_model_is_decided_once(self) -> Self:
        names = Counter(name.casefold() for name in (*self.rates, *self.unlisted))
        if twice := [name for name, count in names.items() if count > 1]:
            raise ValueError(f"{twice[0]!r} stands twice; letter case does not tell names apart")
        return self

    def _listed(self, name: str | None) -> str | None:
        return next((key for key in self.rates if key.casefold() == (name or "").casefold()), None)

    def look_up(self, pricing: Pricing) -> Price:
        base = pricing.base_model
        if own := self._listed(base):
            return Price(base_model=base, outcome="listed", priced_as=own, rates=self.rates[own])
        sibling = self._listed(pricing.reference)
        rates = self.rates[sibling] if sibling else None
        warning = None
        if unlisted := base.casefold() in map(str.casefold, self.unlisted):
            if not sibling:
                warning = f"{base} is declared unlisted, and the row names no listed `reference`."
        else:
            rates = rates or pricing.rates
            hint = did_you_mean(base, [name.lower() for name in (*self.rates, *self.unlisted)], 0.9)
            warning = f"{base} is unknown to the price table.{hint}"
            if rates:
                warning += " The row's own estimate is not publishable until the table decides."
        if pricing.reference and not sibling:
            warning = f"{warning} The reference {pricing.reference} has no rate in the table."
        return Price(
            base_model=base,
            outcome="unlisted" if unlisted else "unknown",
            priced_as=sibling,
            rates=rates,
            reason=pricing.reason if rates else None,
            warning=warning,
        )
