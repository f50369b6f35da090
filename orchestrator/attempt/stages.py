"""The order of an attempt's stages, up to the teardown. Each is journaled before it acts."""

from collections.abc import Sequence

from sealrun.manifests.errors import BudgetSpent, LeaseEnded, NodeFailed
from sealrun.manifests.evidence import steps
from sealrun.manifests.evidence.facts import exposure_of
from sealrun.manifests.evidence.receipt import Check
from sealrun.manifests.evidence.result_log import ResultLog
from sealrun.manifests.evidence.steps import Nothing, Streaming
from sealrun.manifests.progress import Advanced
from sealrun.orchestrator.attempt.build import pin_packages
from sealrun.orchestrator.attempt.determinism import compare_passes, first_results
from sealrun.orchestrator.attempt.target import Target
from sealrun.orchestrator.contracts.protocol import sample
from sealrun.orchestrator.gates import timing
from sealrun.orchestrator.gates.checks import READ_THE_LOG, check, waived
from sealrun.orchestrator.gates.clearance import Clearance, Passed
from sealrun.orchestrator.plan.exposure import check_exposure
from sealrun.runners.agent.timing.client import Exchange
from sealrun.runners.client.requests import Synthetic
from sealrun.runners.client.result_writer import Count, ResultWriter
from sealrun.runners.client.scored_pass import outcome_of

_MOST_TYPES = 3


class Stages:
    def __init__(self, target: Target, count: Count | None) -> None:
        self._count, self._waived = count, target.attempt.plan.system.row.waivers.of_checks
        # For a row with a waiver: a synthetic request that it answers.
        self._control: Synthetic | None = None
        self._target, self._attempt, self._plan = target, target.attempt, target.attempt.plan
        self._protocol, self._journal = target.attempt.protocol, target.attempt.journal
        # Set once items are released. The teardown needs it for replies still on the node.
        self.writer: ResultWriter | None = None

    def run(self) -> None:
        target, attempt = self._target, self._attempt
        passed = target.start()
        if self._plan.request.mode == "probe":
            attempt.enter(steps.PROBE, Nothing())
            pool = self._plan.pool.record
            target.judge("probe", self._protocol.probe(target.ask, self._journal, pool))
            return
        try:
            passed.append(self._smoke())
            projection = self._project()
        except BudgetSpent as spent:
            target.judge("time-gate", [check("fits-budget", [spent.cause], "", spent.mend)])
            raise
        except LeaseEnded:
            problem = "the lease ran out over the synthetic requests alone"
            target.judge("time-gate", [check("fits-lease", [problem], "", timing.LONGER_LEASE)])
            raise
        passed += [target.judge("time-gate", self._time_checks(projection)), self._hold()]
        pin_packages(attempt)
        if self._plan.request.mode == "measure":
            clearance = Clearance(target.gates, passed)
            if self._stream(clearance, projection) and target.repeats_items:
                self._ask_again(clearance)

    def _smoke(self) -> Passed:
        target = self._target
        self._attempt.enter(steps.SMOKE, Nothing())
        checks = self._protocol.smoke_checks(target.ask, target.call, self._plan.pool.record)
        if habits := self._protocol.habits:
            self._journal.record(steps.LEARNED, habits)
        return target.judge("smoke", (waived(one, self._waived.get(one.name)) for one in checks))

    def _project(self) -> timing.Projection:
        target, pool = self._target, self._plan.pool.record
        self._attempt.enter(steps.TIME_GATE, Nothing())
        left = len(self._journal.config.positions)
        return timing.project(target.ask, self._protocol, pool, left, lambda: target.seconds_left)

    def _time_checks(self, projection: timing.Projection) -> list[Check]:
        plan, target = self._plan, self._target
        row = plan.system.row
        seconds = projection.with_repeats() if target.repeats_items else projection.seconds()
        seconds *= row.limits.time_margin
        spent, usd = target.costs(seconds, projection.request_bytes)
        return timing.time_checks(
            projection,
            row,
            seconds=(seconds, target.seconds_left),
            usd=(usd, plan.placement.budget_usd - spent),
        )

    def _hold(self) -> Passed:
        self._attempt.enter(steps.HOLD, Nothing())
        # Every request has the canary in a header. This one is for whatever logs only bodies.
        text, pool = f"Ticket {self._attempt.canary}", self._plan.pool.record
        problems = ["it has stopped answering"]
        for number in range(_MOST_TYPES if self._waived else 1):
            (last,) = sample(self._target.ask, [self._protocol.synthetic(text, pool, number)])
            if (
                last.exchange.status == 200
                or last.parsed(self._protocol.parser).ending == "cut-off"
            ):
                problems, self._control = [], last.request if self._waived else None
                break
        still_answers = check("still-answers", problems, "it answered once more", READ_THE_LOG)
        return self._target.judge("hold", [*self._target.hold_checks(), still_answers])

    def _stream(self, clearance: Clearance, projection: timing.Projection) -> bool:
        """Whether the run is complete."""
        target, attempt, protocol = self._target, self._attempt, self._protocol
        positions, log = self._journal.config.positions, ResultLog(attempt.folder, self._journal)
        ids, requests = self._plan.items.release(clearance, protocol.request, positions)
        writer = self.writer = ResultWriter(protocol.parser, ids, requests, positions, self._count)
        limits = self._plan.system.row.limits

        def take(start: int, exchanges: Sequence[Exchange]) -> int:
            log.append(writer.results(start, exchanges), sends_more=True)
            attempt.on_progress(Advanced(start + len(exchanges), len(requests), "items"))
            return log.most_sent

        with protocol.around_scored_pass(target.call, self._journal, attempt.folder.raw_file):
            timeout_s = limits.request_timeout + projection.silent_s * limits.time_margin
            target.open_stream(timeout_s, self._control)
            log.append([])
            self._enter_exposure()
            attempt.enter(
                steps.STREAM, Streaming(window=log.largest, projected_seconds=projection.seconds())
            )
            log.append([])  # Unlike the journal's own checkpoint, this raises if it is not written.
            ending = target.stream(requests, log.most_sent, take)
            stream = target.close_stream(writer)
            self._journal.record(steps.STREAMED, stream)
        if (outcome := outcome_of(self._journal.config, stream)) is None:
            raise ending or NodeFailed("the scored pass ended before its last item")
        return outcome.status == "complete"

    def _ask_again(self, clearance: Clearance) -> None:
        protocol, count = self._protocol, timing.REPEATED_ITEMS
        self._attempt.enter(steps.DETERMINISM, Nothing())
        positions = range(1, min(count, self._plan.pool.record.items) + 1)
        ids, requests = self._plan.items.release(clearance, protocol.request, positions)
        writer = ResultWriter(protocol.parser, ids, requests, positions)
        again = writer.results(0, self._target.ask(requests))
        first = first_results(self._attempt.folder, count)
        self._journal.record(steps.REPEATED, compare_passes(first, again))

    def _enter_exposure(self) -> None:
        workspace, plan = self._attempt.workspace, self._plan
        with workspace.locked_ledger() as ledger:
            # Again, since another attempt may have got here first.
            built = self._journal.last(steps.BUILT)
            if not plan.pool.record.public:
                workspace.state().check_writable()
            exposure = check_exposure(
                workspace, ledger, plan.request, plan.system, plan.pool, built
            )
            ledger.add(exposure_of(self._journal.config, exposure.identities), workspace.signer)
        self._journal.record(steps.EXPOSED, exposure)
