"""What a pool's items need of a server. It is public, and the gates ask for nothing beyond it."""

from typing import Self

from pydantic import Field

from sealrun.manifests.fields import StoredModel
from sealrun.manifests.inputs.item_format import LARGEST_REQUEST
from sealrun.manifests.inputs.pools import rounded_up

MOST_OPTIONS = 255
MOST_LEVELS = 10


class AssetSizes(StoredModel):
    """Of the items that have assets: how many, and their assets' bytes in a request."""

    items: int
    mean: int = Field(le=LARGEST_REQUEST)
    largest: int = Field(le=LARGEST_REQUEST)

    @classmethod
    def of(cls, sizes: list[int]) -> Self | None:
        if not sizes:
            return None
        mean, largest = (
            min(rounded_up(size), LARGEST_REQUEST)
            for size in (sum(sizes) // len(sizes), max(sizes))
        )
        return cls(items=len(sizes), mean=mean, largest=largest)


class DecisionNeeds(StoredModel):
    types: dict[str, int]
    option_counts: list[int]
    forms: list[str]
    # Version 1 recorded none of the rest, so each default is all that its pool could need.
    level_counts: list[int] = Field(default=list(range(2, MOST_LEVELS + 1)))
    # How many of a noul's two sides are described.
    noul_sides: list[int] = Field(default=[0, 2])
    non_ascii_labels: bool = True
    forms_of_every_item: list[str] = Field(default_factory=list)
    asset_sizes: AssetSizes | None = None
    # For each of the pool's sizes, its prompts' mean number of labels.
    mean_labels: list[int] = Field(default_factory=list)
