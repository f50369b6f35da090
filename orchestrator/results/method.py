"""All that a run is scored by, beside its results. A signed score holds every part of it."""

from dataclasses import dataclass, field
from statistics import median
from typing import Literal, Self

from sealrun.manifests.evidence.results import ItemResult
from sealrun.manifests.evidence.scores import LaterScorer, Score, ScoringTerms
from sealrun.manifests.inputs.prices import Price, PriceTable, Pricing
from sealrun.orchestrator.results.runs import BaseRun
from sealrun.tasks.jevbench.profile import Profile


@dataclass(frozen=True)
class Method:
    profile: Profile
    table: PriceTable
    # From an amendment that came after the run began.
    later_pricing: Pricing | None = None
    # By row: the gaps whose median was frozen as G.
    field_gaps: dict[str, float] = field(default_factory=dict)
    version: Literal[1, 3] = 3
    later_scorer: LaterScorer | None = None

    @classmethod
    def of(cls, score: Score) -> Self:
        profile, table = (
            Profile.model_validate(score.profile),
            PriceTable.model_validate(score.prices),
        )
        return cls(
            profile, table, score.later_pricing, score.field_gaps, score.version, score.later_scorer
        )

    def gave(self, score: Score) -> bool:
        ours = self.profile.sha256, self.table.sha256, self.later_pricing, self.field_gaps
        terms = score.terms
        theirs = terms.profile, terms.prices, score.later_pricing, score.field_gaps
        return ours == theirs and (self.version, self.later_scorer) == (
            score.version,
            score.later_scorer,
        )

    def results(self, run: BaseRun) -> list[ItemResult]:
        results = run.graded(self.version, self.later_scorer)
        if self.version > 1:
            return results
        return [result.model_copy(update={"own_counts": None}) for result in results]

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

    def profile_for(self, run: BaseRun) -> Profile:
        """The adjustment stands for a network and a queue, which a hosted API's latency has."""
        if run.receipt.hosted is None:
            return self.profile
        as_timed = {"latency_factor": 1.0, "latency_offset_s": 0.0}
        return self.profile.model_copy(
            update={"speed": self.profile.speed.model_copy(update=as_timed)}
        )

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
