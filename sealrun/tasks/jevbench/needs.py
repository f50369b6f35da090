"""What a pool's items need of a server. It is public, and the gates ask for nothing beyond it."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

from pydantic import Field

from sealrun.manifests.errors import BadInput
from sealrun.manifests.fields import StoredModel
from sealrun.manifests.inputs.item_format import LARGEST_REQUEST
from sealrun.manifests.inputs.items import Item
from sealrun.manifests.inputs.pools import (
    RECORD_FILE,
    SEALED_FILE,
    PoolRecord,
    SizeBucket,
    rounded_up,
    size_bucket,
)
from sealrun.manifests.io.json_text import as_typed
from sealrun.manifests.progress import counted
from sealrun.tasks.jevbench.forms import forms_of
from sealrun.tasks.jevbench.items import MOST_LEVELS, DecisionItem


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
    # Those that are asked, but left out of right and wrong.
    excluded: int | None = None
    # For each of the record's `sizes`, its items' mean number of labels.
    mean_labels: list[int] = Field(default_factory=list)

    @staticmethod
    def of(items: Iterable[DecisionItem], sizes: Iterable[int]) -> "Needs":
        types, forms, non_ascii, asset_sizes = Counter[str](), Counter[str](), False, []
        counts: dict[str, set[int]] = {"choice": set(), "score": set(), "noul": set()}
        labels, excluded = defaultdict(list), 0
        for item, size in zip(items, sizes, strict=True):
            labels[size_bucket(size)].append(len(item.labels))
            excluded += item.excluded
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
            excluded=excluded,
            mean_labels=[math.ceil(sum(each) / len(each)) for _, each in sorted(labels.items())],
        )

    def labels_in(self, record: PoolRecord, bucket: SizeBucket) -> int:
        pairs = zip(record.sizes, self.mean_labels, strict=False)
        return next((labels for one, labels in pairs if one == bucket), 2)


def _asset_sizes(sizes: list[int]) -> AssetSizes | None:
    if not sizes:
        return None
    mean, largest = (
        min(rounded_up(size), LARGEST_REQUEST) for size in (sum(sizes) // len(sizes), max(sizes))
    )
    return AssetSizes(items=len(sizes), mean=mean, largest=largest)


def require_described(folder: Path, record: PoolRecord, items: Sequence[Item]) -> None:
    """The gates go by the record alone, so nothing may be sent that it does not list."""
    if not record.is_from_before_tasks or "assets" in record.described(Needs).forms:
        return
    if any(
        isinstance(one, DecisionItem) and one.assets for one in counted("checking items", items)
    ):
        cause = (
            f"its items have assets, which an earlier release left out of {RECORD_FILE} "
            "and never sent. Its earlier runs were made without them"
        )
        hint = (
            "Seal the items again under a new name, with the same options. If their file is "
            f"gone, `age -d -i keys/pool.key pools/{folder.name}/{SEALED_FILE}` prints it."
        )
        raise BadInput(cause, place=folder, hint=hint)
