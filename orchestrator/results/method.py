"""All that a run is scored by, beside its results. A signed score holds every part of it."""

from dataclasses import dataclass, field
from statistics import median
from typing import Self

from sealrun.manifests.evidence.results import ItemResult
from sealrun.manifests.evidence.scores import GpuTime, LaterScorer, Score, ScoringTerms, TaskPin
from sealrun.manifests.inputs.frozen import Profile
from sealrun.manifests.inputs.prices import Price, PriceTable, Pricing
from sealrun.orchestrator.results.gpu_time import GpuEvidence, gpu_time_of
from sealrun.orchestrator.results.runs import BaseRun


@dataclass(frozen=True)
class Method:
    profile: Profile
    table: PriceTable
    # From an amendment that came after the run began.
    later_pricing: Pricing | None = None
    # By row: the gaps whose median was frozen as G.
    field_gaps: dict[str, float] = field(default_factory=dict)
    by_first_rules: bool = False
    later_scorer: LaterScorer | None = None
    # As it is installed.
    task: TaskPin | None = None
    gpu: GpuEvidence = field(default_factory=GpuEvidence)

    @classmethod
    def of(cls, score: Score) -> Self:
        return cls(
            Profile.model_validate(score.profile),
            PriceTable.model_validate(score.prices),
            score.later_pricing,
            score.field_gaps,
            score.by_first_rules,
            score.later_scorer,
            score.task,
        )

    def gave(self, score: Score) -> bool:
        return (
            (self.profile.sha256, self.table.sha256) == (score.terms.profile, score.terms.prices)
            and (self.later_pricing, self.field_gaps) == (score.later_pricing, score.field_gaps)
            and self.grades_as(score)
            and self.gpu.gave(score.estimate.gpu_time)
        )

    def grades_as(self, score: Score) -> bool:
        theirs = score.task, score.by_first_rules, score.later_scorer
        return (self.task, self.by_first_rules, self.later_scorer) == theirs

    def results(self, run: BaseRun) -> list[ItemResult]:
        if not self.by_first_rules:
            return run.results
        return [result.model_copy(update={"own_counts": None}) for result in run.results]

    def terms(self, run: BaseRun) -> ScoringTerms:
        basis = run.pool.basis
        if self.field_gaps:
            basis = basis.replace(gap=median(self.field_gaps.values()))
        return ScoringTerms(profile=self.profile.sha256, prices=self.table.sha256, basis=basis)

    def price(self, run: BaseRun) -> Price:
        pricing = self.later_pricing or run.pricing
        if hosted := run.attempts[0].receipt.hosted:
            late = self.later_pricing and self.later_pricing.rates
            if tariff := late or hosted.tariff:
                return Price(
                    base_model=hosted.model, outcome="tariff", rates=tariff, reason=pricing.reason
                )
        return self.table.look_up(pricing)

    def gpu_time(self, run: BaseRun) -> GpuTime | None:
        if self.profile.gpu_time is None or run.receipt.hosted:
            return None
        return gpu_time_of(self.profile.gpu_time, run, self.gpu, self.price(run))

    def departures(self, run: BaseRun) -> list[str]:
        """What is not as it was pre-registered, for this row."""
        terms, registered, found = self.terms(run), run.registered, []
        if terms.profile != registered.profile:
            found.append("profile")
        if not self._has_registered_rate(run):
            found.append("price")
        # G is the field's median by rule, so it departs only from a G that the pool gave.
        if terms.basis.replace(gap=registered.basis.gap and terms.basis.gap) != registered.basis:
            found.append("basis")
        if self.later_scorer:
            found.append("scorer")
        if self.task and self.task.sha256 != run.pool.task.sha256:
            found.append("task's code")
        return found

    def _has_registered_rate(self, run: BaseRun) -> bool:
        if self.table.sha256 == run.registered.prices and self.later_pricing is None:
            return True
        # An attempt pins the registered table, or one that gives its row the same rate.
        first = run.attempts[0]
        pinned = PriceTable.load(first.folder.pins / f"{PriceTable.stem}.json")
        if first.receipt.links.reproduces and pinned.sha256 != run.registered.prices:
            return False
        return self.price(run).rates == Method(self.profile, pinned).price(run).rates
