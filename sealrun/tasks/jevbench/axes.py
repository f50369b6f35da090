"""The four axes and the composites, for many resamples of a run at once."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import numpy as np

from sealrun.orchestrator.contracts.grades import Cell, Grades, GradeTable, Picks
from sealrun.tasks.jevbench import formulas
from sealrun.tasks.jevbench.formulas import Figure, mean_of
from sealrun.tasks.jevbench.profile import JevBenchProfile


def bin_of(stated: Any, bins: int) -> Any:
    return np.minimum((np.asarray(stated) * bins).astype(np.intp), bins - 1)


def types_in(table: GradeTable) -> list[str]:
    return sorted(table.groups.get("type", ()))


def calibrated_columns(table: GradeTable, kind: str, profile: JevBenchProfile) -> Picks:
    cells = [cell for cell in table.cells if ("type", kind) in cell]
    tier = [cell for cell in cells if ("tier", profile.calibration.choice_tier) in cell]
    chosen = tier if kind == "choice" and tier else cells
    return np.concatenate([table.cells[cell] for cell in chosen])


class Axes:
    def __init__(self, grades: Grades, profile: JevBenchProfile) -> None:
        self._grades, self._profile, self._table = grades, profile, grades.table
        self.picks = grades.picks
        self._by_cell = {cell: self._competence(cell) for cell in self._table.cells}

    def figures(self, gap: float, *, whole: bool) -> dict[str, Figure]:
        """A part of a run has the axes, and nothing that is made of them."""
        profile, grades = self._profile, self._grades
        found = self._calibrations()
        found["intelligence"] = formulas.intelligence(self._by_split(self._by_cell), gap, profile)
        spans = (formulas.adjusted(grades.latency_s(share), profile) for share in (0.5, 0.95))
        found["speed"] = formulas.speed(spans, profile)
        found["cost"] = formulas.cost(grades.usd_per_1000(), profile)
        joint = {"capability": formulas.capability(found["intelligence"], found["calibration"])}
        for name, rules in profile.composites.items():
            joint[f"composite_{name}"] = formulas.composite(found, rules, profile)
        joint["composite"] = joint[f"composite_{profile.headline}"]
        return found | (joint if whole else dict.fromkeys(joint, np.nan))

    def competence(self, group: Grades) -> Figure:
        """Only a group that is made of whole cells has its tiers weighed."""
        if cells := [cell for cell in self._by_cell if group.group in cell]:
            return mean_of(self._by_split(cells).values())
        return np.maximum(0.0, 100 * (1 - group.sum("loss") / group.sum("base")))

    def _competence(self, cell: Cell) -> Figure:
        loss, base, random_base = (
            self._grades.sums_by_cell(name)[cell] for name in ("loss", "base", "random_base")
        )
        competence: Figure = 100 * (1 - loss / np.where(base > 0, base, random_base))
        return competence

    def _by_split(self, cells: Iterable[Cell]) -> dict[str, Figure]:
        tiers: dict[str, dict[str, dict[str, Figure]]] = defaultdict(lambda: defaultdict(dict))
        for cell in cells:
            named = dict(cell)
            tiers[named["split"]][named["type"]][named["tier"]] = self._by_cell[cell]
        return {
            split: mean_of(formulas.over_tiers(found, self._profile) for found in kinds.values())
            for split, kinds in tiers.items()
        }

    def _calibrations(self) -> dict[str, Figure]:
        found: dict[str, Figure] = {}
        table, profile, parts, late = self._table, self._profile, {}, {}
        for kind in types_in(table):
            chosen = self.picks[:, calibrated_columns(table, kind, profile)]
            valid, nrps = table.numbers["valid"][chosen], None
            ece = found[f"ece {kind}"] = self._ece(chosen, valid)
            if kind == "score":
                nrps = found["nrps score"] = table.numbers["rps"][chosen].sum(1) / valid.sum(1)
            parts[kind] = found[f"part {kind}"] = formulas.calibration_part(ece, nrps, profile)
            late[kind] = found[f"late_share {kind}"] = self._grades.of(("type", kind)).mean("late")
        return found | {"calibration": formulas.calibration(parts, late)}

    def _ece(self, chosen: Picks, valid: Any) -> Figure:
        bins, numbers = self._profile.calibration.bins, self._table.numbers
        stated = numbers["stated"][chosen]
        slots = bin_of(stated, bins) + bins * np.arange(len(chosen))[:, None]
        misses = (stated - numbers["happened"][chosen]) * valid
        by_bin = np.bincount(slots.ravel(), misses.ravel(), bins * len(chosen))
        ece: Figure = np.abs(by_bin.reshape(-1, bins)).sum(1) / valid.sum(1)
        return ece
