"""The stages in which the system is asked something. They are the same for every target."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import cached_property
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
from sealrun.orchestrator.attempt.determinism import compare_passes, results_of, to_repeat
from sealrun.orchestrator.attempt.throughput import ThroughputPass
from sealrun.orchestrator.contracts.protocol import Sample, sample
from sealrun.orchestrator.contracts.target import ScoredPass, Target, Work
from sealrun.orchestrator.gates import timing
from sealrun.orchestrator.gates.checks import READ_THE_LOG, check, waived
from sealrun.orchestrator.gates.clearance import Clearance, pass_gate
from sealrun.orchestrator.plan.exposure import check_exposure
from sealrun.orchestrator.plan.retry import goes_on_after_a_crash
from sealrun.orchestrator.plan.tokens import TokenCounter
from sealrun.orchestrator.prompting import requester
from sealrun.runners.agent.timing.stop_rule import has_answered
from sealrun.runners.client.passes import Numbered
from sealrun.runners.client.result_writer import ResultWriter
from sealrun.runners.client.scored_pass import outcome_of

_MOST_TYPES = 3


class Asking:
    # Each exists from the stage that sets it.
    _projection: timing.Projection
    _control: Sample
    _clearance: Clearance
    _log: ResultLog
    _around_stream: ExitStack

    def __init__(self, attempt: Attempt, target: Target, count: TokenCounter | None) -> None:
        self._attempt, self._target, self._count = attempt, target, count
        self._plan, self._protocol, self._journal = attempt.plan, attempt.protocol, attempt.journal
        self._waived = attempt.plan.system.row.waivers.of_checks
        self._throughput = ThroughputPass(attempt, target, count)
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
            steps.THROUGHPUT: Work(self._throughput.run),
        }

    def before_stage(self) -> None:
        """Raises if going on would be of no use."""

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
        row, pool, left = plan.system.row, plan.pool.record, config.items_to_ask
        with self._within_limits():
            projection = self._projection = timing.project(target, self._protocol, pool, left)
            has_load = config.with_throughput and not projection.unanswered
            load_s = self._throughput.projected_seconds() if has_load else 0
        if (before := plan.request.resumes) and before.stream and goes_on_after_a_crash(before):
            # One of those killed it, and only alone can that one get its result.
            projection.alone = before.stream.unmeasured
        repeats = any(stage.step is steps.DETERMINISM for stage in stages_of(config, "measure"))
        seconds = projection.with_repeats() if repeats and left else projection.seconds()
        seconds = (max(seconds, self._others_seconds()) + load_s) * row.limits.time_margin
        spent, usd = target.costs(seconds, projection.request_bytes)
        return timing.time_checks(
            projection,
            row,
            seconds=(seconds, target.seconds_left),
            usd=(usd, plan.placement.budget_usd - spent),
        )

    def _others_seconds(self) -> float:
        """For how long the scored pass must wait for others than the system."""
        return 0

    def _hold(self) -> list[Check]:
        # Every request has the canary in a header. This one is for whatever logs only bodies.
        text = f"Ticket {self._attempt.canary}"
        problems = ["it has stopped answering"]
        for number in range(_MOST_TYPES if self._waived else 1):
            (last,) = sample(self._target.ask, [self._protocol.gates.synthetic(text, number)])
            if has_answered(last.exchange.status, last.parsed(self._protocol.parser)):
                problems, self._control = [], last
                break
        return [check("still-answers", problems, "it answered once more", READ_THE_LOG)]

    @cached_property
    def _positions(self) -> list[int]:
        return self._journal.config.positions(self._plan.request.measured_ahead)

    def _scored_pass(self) -> ScoredPass:
        limits, request = self._plan.system.row.limits, self._plan.request
        furthest = max(request.measured_ahead, default=self._plan.first_position - 1)
        return ScoredPass(
            timeout_s=limits.request_timeout + self._projection.silent_s * limits.time_margin,
            at_once=self._projection.at_once,
            item_s=self._projection.item_s * limits.time_margin,
            control=self._control,
            goes_on=bool(self._waived),
            scattered=sum(position <= furthest for position in self._positions),
            alone=self._projection.alone,
        )

    def _open_stream(self) -> Streaming:
        """What may fail without costing the pool an exposure comes before that is entered."""
        target, folder, journal = self._target, self._attempt.folder, self._journal
        own = [gate for gate in gates_before_items(journal.config) if gate != "judge"]
        self._clearance = Clearance(own, [p for p in self._attempt.passed if p.gate != "judge"])
        scored = self._scored_pass()
        window = target.window(scored.at_once)
        self._log = ResultLog(folder, journal, window=window, at_once=scored.at_once)
        with ExitStack() as stack:
            stack.enter_context(
                self._protocol.serving.around_scored_pass(target.call, journal, folder.raw_file)
            )
            target.open_stream(scored)
            self._log.append([])
            self._enter_exposure()
            self._around_stream = stack.pop_all()
        return Streaming(
            window=window,
            at_once=scored.at_once,
            projected_seconds=self._projection.seconds(),
            generates=self._protocol.most_tokens() > 0,
        )

    def _stream(self) -> None:
        target, protocol, log = self._target, self._protocol, self._log
        positions = self._positions
        request = requester(protocol, self._plan.pool.record)
        ids, requests = self._plan.items.release(self._clearance, request, positions)
        writer = self.writer = ResultWriter(protocol.parser, ids, requests, positions, self._count)

        def take(exchanges: Numbered) -> int:
            log.append(writer.results(exchanges), sends_more=True)
            self._attempt.on_progress(Advanced(len(log.results), len(requests), "items"))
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
        protocol, at_once = self._protocol, self._projection.at_once
        first, within_s = to_repeat(results_of(self._attempt.folder, self._log.results), at_once)
        positions = [result.position for result in first]
        request = requester(protocol, self._plan.pool.record)
        ids, requests = self._plan.items.release(self._clearance, request, positions)
        writer = ResultWriter(protocol.parser, ids, requests, positions)
        again = writer.results(dict(enumerate(self._target.ask(requests, at_once, within_s))))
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
