"""What a pool's items need of a server. It is public, and the gates ask for nothing beyond it."""

import math
from collections import Counter
from collections.abc import Iterable

from pydantic import Field

from sealrun.manifests.fields import StoredModel
from sealrun.manifests.io.json_text import as_typed
from sealrun.tasks.jevbench.forms import forms_of
from sealrun.tasks.jevbench.items import LARGEST_REQUEST, MOST_LEVELS, DecisionItem


class AssetSizes(StoredModel):
    """Of the items that have assets: how many, and their assets' bytes in a request."""

    items: int
    mean: int = Field(le=LARGEST_REQUEST)
    largest: int = Field(le=LARGEST_REQUEST)


class Needs(StoredModel):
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

    @staticmethod
    def of(items: Iterable[DecisionItem]) -> "Needs":
        types, forms, non_ascii, asset_sizes = Counter[str](), Counter[str](), False, []
        counts: dict[str, set[int]] = {"choice": set(), "score": set(), "noul": set()}
        for item in items:
            types[item.question.type] += 1
            counts[item.question.type].add(len(item.question.criteria or ()))
            forms.update(forms_of(item))
            non_ascii = non_ascii or not all(label.isascii() for label in item.labels)
            if item.assets:
                asset_sizes.append(len(as_typed(item.assets)))
        return Needs(
            types=types,
            option_counts=sorted(counts["choice"]),
            forms=sorted(forms),
            level_counts=sorted(counts["score"]),
            noul_sides=sorted(counts["noul"]),
            non_ascii_labels=non_ascii,
            forms_of_every_item=sorted(form for form in forms if forms[form] == types.total()),
            asset_sizes=_asset_sizes(asset_sizes),
        )


def _asset_sizes(sizes: list[int]) -> AssetSizes | None:
    if not sizes:
        return None
    mean, largest = (
        min(rounded_up(size), LARGEST_REQUEST) for size in (sum(sizes) // len(sizes), max(sizes))
    )
    return AssetSizes(items=len(sizes), mean=mean, largest=largest)


def rounded_up(size: int) -> int:
    """To two digits, so that the record does not give away one item's exact length."""
    step: int = 10 ** max(0, len(str(size)) - 2)
    return math.ceil(size / step) * step
