"""Every figure of a run, for the run itself or for many resamples of it at once.

A resample draws each item's stand-in from the item's own split, type and tier. So a column of
`picks` always belongs to the same cell, and a cell is a fixed set of columns.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sealrun.manifests.evidence.results import ItemResult
from sealrun.manifests.inputs.prices import Price
from sealrun.orchestrator.contracts.protocol import Mark
from sealrun.orchestrator.results.cost import tokens_of, usage_of
from sealrun.tasks.jevbench import formulas
from sealrun.tasks.jevbench.formulas import Figure, mean_of
from sealrun.tasks.jevbench.profile import Profile

Picks = NDArray[np.intp]
Values = NDArray[np.float64]
Figures = dict[str, Figure]
Cell = tuple[str, str, str]
# A key, such as "tier", and one of its values.
GroupName = tuple[str, str]


def bin_of(stated: Any, bins: int) -> Any:
    return np.minimum((np.asarray(stated) * bins).astype(np.intp), bins - 1)


def group_names(cell: Cell) -> list[GroupName]:
    split, kind, tier = cell
    return [("type", kind), ("tier", tier), ("split", split), ("split and type", f"{split} {kind}")]


class MarkedRun:
    def __init__(
        self,
        marks: Sequence[Mark],
        results: Sequence[ItemResult],
        *,
        profile: Profile,
        price: Price,
        long_positions: Collection[int] = (),
        gap: float = 0,
        has_axes: bool = True,
    ) -> None:
        self.profile, self._gap, self.has_axes = profile, gap, has_axes
        self.marks = marks
        self._values = {
            name: np.array([getattr(marked, name) for marked in self.marks], dtype=float)
            for name in Mark.__dataclass_fields__
            if name not in ("type", "tier", "split", "groups")
        }
        self._latency = np.array([result.latency_s for result in results], dtype=float)
        self._common = np.array([r.position not in long_positions for r in results], dtype=float)
        self._usd = self._usd_per_item(results, long_positions, price) * self._common
        strata: dict[tuple[Cell, bool], list[int]] = defaultdict(list)
        for column, marked in enumerate(self.marks):
            strata[(marked.split, marked.type, marked.tier), marked.has_gold].append(column)
        # Arrays: a large run has many small batches, and each would convert a list again.
        self.strata = [np.array(columns) for columns in strata.values()]
        self.cells = {
            cell: np.array(found) for (cell, gold), found in sorted(strata.items()) if gold
        }
        # By key, then by name: the columns of each group that cuts across the cells.
        self.breakdowns: dict[str, dict[str, list[int]]] = {}
        for column in self.columns(self.cells):
            for key, name in marks[column].groups:
                self.breakdowns.setdefault(key, {}).setdefault(name, []).append(column)

    def _usd_per_item(
        self, results: Sequence[ItemResult], long_positions: Collection[int], price: Price
    ) -> Values:
        tokens = tokens_of(results, long_positions)
        common = [counted for counted, counts in zip(tokens, self._common, strict=True) if counts]
        if not (rates := price.rates) or not usage_of(common).usable:
            return np.full(len(results), np.nan)
        return np.array(
            [float(t.input * rates.input + t.output * rates.output) / 1e6 for t in tokens]
        )

    def columns(self, cells: Iterable[Cell]) -> Picks:
        return np.concatenate([np.empty(0, np.intp), *(self.cells[cell] for cell in cells)])

    @cached_property
    def _group_numbers(self) -> dict[str, Picks]:
        """By key, each item's group. One past the last is for the items without gold."""
        found = {}
        for key, groups in self.breakdowns.items():
            found[key] = np.full(len(self.marks), len(groups))
            for number, columns in enumerate(groups.values()):
                found[key][columns] = number
        return found

    def groups(self) -> dict[GroupName, list[Cell]]:
        groups = defaultdict(list)
        for cell in self.cells:
            for name in group_names(cell):
                groups[name].append(cell)
        if self.has_axes:
            return groups
        # Such items have one type, and mostly no tier or split.
        return {
            (by, name): cells
            for (by, name), cells in groups.items()
            if by in ("tier", "split") and len(cells) < len(self.cells)
        }

    def calibrated_cells(self, kind: str) -> list[Cell]:
        cells = [cell for cell in self.cells if cell[1] == kind]
        tier = [cell for cell in cells if cell[2] == self.profile.calibration.choice_tier]
        return tier if kind == "choice" and tier else cells

    def point(self) -> dict[str, float]:
        itself = np.arange(len(self.marks))[None]
        return {name: float(value[0]) for name, value in self.figures(itself).items()}

    def figures(self, picks: Picks) -> dict[str, Values]:
        """`picks` has a row of item numbers for each resample."""
        with np.errstate(invalid="ignore", divide="ignore"):
            found = self._accuracies(picks) | self._breakdowns(picks)
            if self.has_axes:
                found |= self._axes(picks)
        return {name: np.broadcast_to(value, len(picks)) for name, value in found.items()}

    def _axes(self, picks: Picks) -> Figures:
        found = self._competences(picks) | self._calibrations(picks)
        found["capability"] = formulas.capability(found["intelligence"], found["calibration"])
        found["speed"] = self._speed(picks)
        usd = 1000 * self._usd[picks].sum(1) / self._common[picks].sum(1)
        found["cost"] = formulas.cost(usd, self.profile)
        for name, rules in self.profile.composites.items():
            found[f"composite {name}"] = formulas.composite(found, rules, self.profile)
        return found | {"composite": found[f"composite {self.profile.headline}"]}

    def _accuracies(self, picks: Picks) -> Figures:
        found: Figures = {"accuracy": self._mean("correct", picks, self.cells)}
        for (by, name), cells in self.groups().items():
            found[f"accuracy by {by} {name}"] = self._mean("correct", picks, cells)
        return found

    def _breakdowns(self, picks: Picks) -> Figures:
        """These groups differ in size from one resample to the next."""
        found: Figures = {}
        for key, groups in self.breakdowns.items():
            width, numbers = len(groups) + 1, self._group_numbers[key]
            slots = (numbers[picks] + width * np.arange(len(picks))[:, None]).ravel()
            items, correct, loss, base = (
                np.bincount(slots, self._values[name][picks].ravel(), width * len(picks)).reshape(
                    -1, width
                )
                for name in ("has_gold", "correct", "loss", "base")
            )
            for n, name in enumerate(groups):
                found[f"accuracy by {key} {name}"] = correct[:, n] / items[:, n]
                if self.has_axes:
                    competence = 100 * (1 - loss[:, n] / base[:, n])
                    found[f"competence by {key} {name}"] = np.maximum(0.0, competence)
        return found

    def _mean(self, name: str, picks: Picks, cells: Iterable[Cell]) -> Figure:
        columns = self.columns(cells)
        mean: Figure = self._values[name][picks[:, columns]].mean(1) if len(columns) else np.nan
        return mean

    def _competence(self, picks: Picks, cell: Cell) -> Figure:
        base = self._mean("base", picks, [cell])
        base = np.where(base > 0, base, self._mean("random_base", picks, [cell]))
        return 100 * (1 - self._mean("loss", picks, [cell]) / base)

    def _competences(self, picks: Picks) -> Figures:
        by_cell = {cell: self._competence(picks, cell) for cell in self.cells}
        found: Figures = {}
        for (by, name), cells in self.groups().items():
            found[f"competence by {by} {name}"] = mean_of(self._by_split(by_cell, cells).values())
        found["intelligence"] = formulas.intelligence(
            self._by_split(by_cell, self.cells), self._gap, self.profile
        )
        return found

    def _by_split(self, by_cell: dict[Cell, Figure], cells: Iterable[Cell]) -> Figures:
        tiers: dict[str, dict[str, Figures]] = defaultdict(lambda: defaultdict(dict))
        for split, kind, tier in cells:
            tiers[split][kind][tier] = by_cell[split, kind, tier]
        return {
            split: mean_of(formulas.over_tiers(found, self.profile) for found in kinds.values())
            for split, kinds in tiers.items()
        }

    def _calibrations(self, picks: Picks) -> Figures:
        found: Figures = {}
        parts, late = {}, {}
        for kind in sorted({cell[1] for cell in self.cells}):
            chosen = picks[:, self.columns(self.calibrated_cells(kind))]
            valid, nrps = self._values["valid"][chosen], None
            ece = found[f"ece {kind}"] = self._ece(chosen, valid)
            if kind == "score":
                nrps = found["nrps score"] = self._values["rps"][chosen].sum(1) / valid.sum(1)
            parts[kind] = found[f"part {kind}"] = formulas.calibration_part(ece, nrps, self.profile)
            of_type = [cell for cell in self.cells if cell[1] == kind]
            late[kind] = found[f"late_share {kind}"] = self._mean("late", picks, of_type)
        return found | {"calibration": formulas.calibration(parts, late)}

    def _ece(self, chosen: Picks, valid: Values) -> Figure:
        bins, stated = self.profile.calibration.bins, self._values["stated"][chosen]
        slots = bin_of(stated, bins) + bins * np.arange(len(chosen))[:, None]
        misses = (stated - self._values["happened"][chosen]) * valid
        by_bin = np.bincount(slots.ravel(), misses.ravel(), bins * len(chosen))
        ece: Figure = np.abs(by_bin.reshape(-1, bins)).sum(1) / valid.sum(1)
        return ece

    def _speed(self, picks: Picks) -> Figure:
        """An item that was lost in flight has no latency."""
        if not np.isfinite(self._latency).any():
            return np.nan
        ordered = np.sort(self._latency[picks], axis=1)
        last, rows = np.isfinite(ordered).sum(1) - 1, np.arange(len(picks))
        spans = []
        for rank in (0.5 * last, 0.95 * last):
            below, above = (ordered[rows, to(rank).astype(np.intp)] for to in (np.floor, np.ceil))
            spans.append(formulas.adjusted(below + (above - below) * (rank % 1), self.profile))
        return formulas.speed(spans, self.profile)
