"""The judge of a driven pool, as a second target of the attempt.

1. Its gate comes before the rental, and sends it a synthetic request.
2. It gets queries only once it and the system are both cleared.
3. The driver gets its answer once that is on the disk.
4. Anything but an answer ends the attempt. That is not stored, so a resume asks again.
"""

import math
import sys
import threading
from collections.abc import Callable, Mapping
from decimal import Decimal

from sealrun.manifests.errors import BudgetSpent, ProviderFailed
from sealrun.manifests.evidence.receipt import Check
from sealrun.manifests.evidence.result_log import ResultLog
from sealrun.manifests.evidence.results import ItemResult, Note, charge_for
from sealrun.orchestrator.attempt.context import Attempt
from sealrun.orchestrator.attempt.hosted_target import HostedTarget
from sealrun.orchestrator.attempt.lanes import Lane
from sealrun.orchestrator.attempt.retries import HostedReply
from sealrun.orchestrator.contracts.protocol import sample
from sealrun.orchestrator.gates.checks import check
from sealrun.orchestrator.gates.clearance import Clearance
from sealrun.orchestrator.plan.judge import JudgeRow
from sealrun.orchestrator.prompting import protocol_of_judge
from sealrun.runners import stopping

_LARGER_BUDGET = "Give a larger --budget. A rental takes its worst case of it, by its --lease."


class JudgeTarget(HostedTarget):
    _spends_on, _provider = "judge", "the judge's provider"

    def __init__(self, attempt: Attempt, judge: JudgeRow, lane: Lane) -> None:
        pool = attempt.plan.pool.record
        assert pool.judge
        protocol = protocol_of_judge(judge.row, pool.task)
        super().__init__(attempt, protocol, judge.folder, judge.hosted)
        # The system may be another model at the same address.
        self.id = f"judge at {self.id}"
        self._judge, self._lane, self._trial = judge, lane, pool.judge
        recorded = lane.positions.start - 1
        self._left = max(0, pool.judge.requests - recorded)
        self._failure: Exception | None = None

    def checks(self) -> list[Check]:
        """Its connections are not kept, since a gate may refuse the attempt."""
        try:
            return [self._fits_budget(), self._answers()]
        except BudgetSpent as error:
            return [check("judge-fits-budget", [error.cause], "", _LARGER_BUDGET)]
        finally:
            self.disconnect()

    def _fits_budget(self) -> Check:
        """The trial's requests, which hold short answers, and the longest reply to one."""
        trial, usd = self._trial, Decimal(0)
        if self._left:
            size = trial.request_bytes * self._left // trial.requests
            usd = self._hosted.charge(None, size) + self._for_output(trial.most_tokens)
        left = self._budget.usd - self._budget.spent
        money = f"needs room for at least USD {usd:.2f}; USD {left:.2f} are left"
        return check("judge-fits-budget", [money] if usd > left else [], money, _LARGER_BUDGET)

    def _answers(self) -> Check:
        name, hint = "judge-answers", f"Check the row {self._judge.name}."
        try:
            (tried,) = sample(self.ask, [self._new_control()])
        except ProviderFailed as error:
            return check(name, [error.cause], "", error.mend)
        parsed = tried.parsed(self._protocol.parser)
        if parsed.outcome != "answered" and parsed.ending != "cut-off":
            problem = f"POST {self._protocol.path} got no answer: {parsed.error}"
        elif not (problem := self._protocol.gates.unreadable(tried)):
            return check(name, [], f"{self._judge.name} answered a synthetic request")
        return check(name, [problem], "", hint, exchange=tried.shown())

    @property
    def least_seconds(self) -> float:
        """If no request takes longer than the gate's short one."""
        rounds = math.ceil(self._left / self._judge.at_once)
        pace_s = 60 / (self._hosted.requests_per_minute or math.inf)
        return max(rounds * min(self._gate_seconds), self._left * pace_s)

    def beside(
        self, scored_pass: Callable[[], BaseException | None], cleared: Clearance, log: ResultLog
    ) -> BaseException | None:
        """Runs the system's pass, which is `cleared`, and serves the judge for as long."""
        if not isinstance(cleared, Clearance):
            raise TypeError("the judge gets queries only once the system is cleared")
        is_over, has_failed = threading.Event(), threading.Event()
        thread = threading.Thread(target=self._serve, args=(log, is_over, has_failed), daemon=True)
        try:
            with stopping.also_stopped_by(has_failed):
                thread.start()
                early = scored_pass()
        except KeyboardInterrupt:
            if has_failed.is_set() and self._failure:
                raise self._failure from None
            raise
        finally:
            is_over.set()
            if thread.is_alive():
                thread.join()
        return self._failure or early

    def _serve(self, log: ResultLog, is_over: threading.Event, has_failed: threading.Event) -> None:
        try:
            with stopping.stopped_by(is_over):
                self._answer_all(log)
        except KeyboardInterrupt:
            pass
        except Exception as error:
            self._failure = error
            has_failed.set()
        finally:
            self.disconnect()

    def _answer_all(self, log: ResultLog) -> None:
        lane, passed = self._lane, [one for one in self.attempt.passed if one.target_id == self.id]
        writer = lane.open(Clearance(["judge"], passed), self._protocol, None, stopping.check)

        def give(replies: Mapping[int, HostedReply]) -> int:
            results = writer.results({number: one.exchange for number, one in replies.items()})
            answers = [result for result in results if result.ok and result.status_code == 200]
            log.append([], notes=[Note(note="judged", result=result) for result in answers])
            self._on_results += charge_for(answers, self._hosted)
            self._record_spending()
            lane.answer(answers)
            for result in results:
                if result not in answers:
                    raise self._unanswered(result)
            return sys.maxsize

        self._run(lane, self._judge.at_once, sys.maxsize, give, are_items=True)

    def _unanswered(self, result: ItemResult) -> ProviderFailed:
        """Its own words are left out, since they may quote the gold."""
        status = result.status_code
        how, hint = f"its reply had status {status}", "If that passes, --resume asks it again."
        if result.ending == "too-long":
            how = "it is too long for the judge"
            hint = "Seal the task again, with a judge that has a longer context."
        elif status is None:
            how, hint = "no reply came", f"{hint} If it is slow, raise its `request_timeout`."
        elif result.outcome == "refused":
            how = "it refused to answer"
        elif status == 200:
            how = "its reply is not valid"
        return ProviderFailed(f"the judge {self._judge.name} failed a request: {how}", hint=hint)
