"""The stages in which the system is asked something. They are the same for every target."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

from sealrun.manifests.errors import BudgetSpent, LeaseEnded, NodeFailed, SystemFailed
from sealrun.manifests.evidence import steps
from sealrun.manifests.evidence.facts import exposure_of
from sealrun.manifests.evidence.receipt import Check
from sealrun.manifests.evidence.result_log import ResultLog
from sealrun.manifests.evidence.stages import gates_before_items, stages_of
from sealrun.manifests.evidence.steps import Streaming
from sealrun.manifests.progress import Advanced
from sealrun.orchestrator.attempt.context import Attempt
from sealrun.orchestrator.attempt.determinism import compare_passes, first_results
from sealrun.orchestrator.contracts.protocol import sample
from sealrun.orchestrator.contracts.target import Target, Work
from sealrun.orchestrator.gates import timing
from sealrun.orchestrator.gates.checks import READ_THE_LOG, check, waived
from sealrun.orchestrator.gates.clearance import Clearance, pass_gate
from sealrun.orchestrator.plan.exposure import check_exposure
from sealrun.orchestrator.prompting import requester
from sealrun.runners.agent.timing.client import Exchange
from sealrun.runners.client.requests import Synthetic
from sealrun.runners.client.result_writer import Count, ResultWriter
from sealrun.runners.client.scored_pass import outcome_of

_MOST_TYPES = 3


class Asking:
    # Each exists from the stage that sets it.
    _projection: timing.Projection
    _clearance: Clearance
    _log: ResultLog
    _around_stream: ExitStack

    def __init__(self, attempt: Attempt, target: Target, count: Count | None) -> None:
        self._attempt, self._target, self._count = attempt, target, count
        self._plan, self._protocol, self._journal = attempt.plan, attempt.protocol, attempt.journal
        self._waived = attempt.plan.system.row.waivers.of_checks
        # For a row with a waiver: a synthetic request that it answers.
        self._control: Synthetic | None = None
        # Set once items are released. The teardown needs it for replies still on the node.
        self.writer: ResultWriter | None = None

    def work(self) -> Mapping[steps.Step[Any], Work]:
        return {
            steps.PROBE: Work(self._probe),
            steps.SMOKE: Work(self._smoke),
            steps.TIME_GATE: Work(self._time),
            steps.HOLD: Work(self._hold),
            steps.STREAM: Work(self._stream, self._open_stream),
            steps.DETERMINISM: Work(self._ask_again),
        }

    def _probe(self) -> list[Check]:
        return self._protocol.gates.probe(self._target.ask, self._journal)

    @contextmanager
    def _within_limits(self) -> Iterator[None]:
        """A lease or a budget that synthetic requests use up has failed the time gate."""
        try:
            yield
        except LeaseEnded as error:
            problem = "the lease ran out over the synthetic requests alone"
            failed = check("fits-lease", [problem], "", timing.LONGER_LEASE)
            if isinstance(error, BudgetSpent):
                failed = check("fits-budget", [error.cause], "", error.mend)
            pass_gate(self._journal, self._target.id, "time-gate", [failed])
            raise

    def _smoke(self) -> list[Check]:
        target = self._target
        with self._within_limits():
            checks = self._protocol.gates.smoke_checks(target.ask, target.call)
        if habits := self._protocol.habits:
            self._journal.record(steps.LEARNED, habits)
        return [waived(one, self._waived.get(one.name)) for one in checks]

    def _time(self) -> list[Check]:
        plan, target, config = self._plan, self._target, self._journal.config
        row, pool, left = plan.system.row, plan.pool.record, len(config.positions)
        with self._within_limits():
            projection = self._projection = timing.project(
                target.ask, self._protocol, pool, left, lambda: target.seconds_left
            )
        repeats = any(stage.step is steps.DETERMINISM for stage in stages_of(config, "measure"))
        seconds = projection.with_repeats() if repeats else projection.seconds()
        seconds *= row.limits.time_margin
        spent, usd = target.costs(seconds, projection.request_bytes)
        return timing.time_checks(
            projection,
            row,
            seconds=(seconds, target.seconds_left),
            usd=(usd, plan.placement.budget_usd - spent),
        )

    def _hold(self) -> list[Check]:
        # Every request has the canary in a header. This one is for whatever logs only bodies.
        text = f"Ticket {self._attempt.canary}"
        problems = ["it has stopped answering"]
        for number in range(_MOST_TYPES if self._waived else 1):
            (last,) = sample(self._target.ask, [self._protocol.gates.synthetic(text, number)])
            if (
                last.exchange.status == 200
                or last.parsed(self._protocol.parser).ending == "cut-off"
            ):
                problems, self._control = [], last.request if self._waived else None
                break
        return [check("still-answers", problems, "it answered once more", READ_THE_LOG)]

    def _open_stream(self) -> Streaming:
        """What may fail without costing the pool an exposure comes before that is entered."""
        target, folder, journal = self._target, self._attempt.folder, self._journal
        self._clearance = Clearance(gates_before_items(journal.config), self._attempt.passed)
        self._log = ResultLog(folder, journal, window=target.window)
        limits, projection = self._plan.system.row.limits, self._projection
        with ExitStack() as stack:
            stack.enter_context(
                self._protocol.serving.around_scored_pass(target.call, journal, folder.raw_file)
            )
            timeout_s = limits.request_timeout + projection.silent_s * limits.time_margin
            target.open_stream(timeout_s, self._control)
            self._log.append([])
            self._enter_exposure()
            self._around_stream = stack.pop_all()
        return Streaming(
            window=target.window,
            projected_seconds=projection.seconds(),
            generates=self._protocol.most_tokens() > 0,
        )

    def _stream(self) -> None:
        target, protocol, log = self._target, self._protocol, self._log
        positions = self._journal.config.positions
        request = requester(protocol, self._plan.pool.record)
        ids, requests = self._plan.items.release(self._clearance, request, positions)
        writer = self.writer = ResultWriter(protocol.parser, ids, requests, positions, self._count)

        def take(start: int, exchanges: Sequence[Exchange]) -> int:
            log.append(writer.results(start, exchanges), sends_more=True)
            self._attempt.on_progress(Advanced(start + len(exchanges), len(requests), "items"))
            return log.most_sent

        with self._around_stream:
            log.append([])  # Unlike the journal's own checkpoint, this raises if it is not written.
            ending = target.stream(requests, log.most_sent, take)
            stream = target.close_stream(writer)
            self._journal.record(steps.STREAMED, stream)
        if (outcome := outcome_of(self._journal.config, stream)) is None:
            raise ending or NodeFailed("the scored pass ended before its last item")
        if outcome.status != "complete":
            raise (SystemFailed if outcome.fault == "system" else NodeFailed)(outcome.reason)

    def _ask_again(self) -> None:
        protocol, count = self._protocol, timing.REPEATED_ITEMS
        positions = range(1, min(count, self._plan.pool.record.items) + 1)
        request = requester(protocol, self._plan.pool.record)
        ids, requests = self._plan.items.release(self._clearance, request, positions)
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
