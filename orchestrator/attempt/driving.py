"""An attempt on a pool whose driver makes the requests.

1. The driver starts before anything is rented, and replays what earlier attempts recorded.
2. Its first new query waits for the gates.
3. It gets a reply once that is on the disk, and a failure once the system has answered since.
4. If the pass ends early it is stopped, and told nothing.
"""

import base64
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import Any

from sealrun.manifests.errors import NodeFailed, SystemFailed
from sealrun.manifests.evidence import steps
from sealrun.manifests.evidence.results import ItemResult, Note
from sealrun.manifests.inputs.age import encrypt
from sealrun.manifests.io.files import write_file
from sealrun.manifests.progress import Advanced
from sealrun.orchestrator.attempt.asking import Asking
from sealrun.orchestrator.attempt.context import Attempt
from sealrun.orchestrator.attempt.judging import JudgeTarget
from sealrun.orchestrator.attempt.running_driver import DriverFailed, RunningDriver, see_the_log
from sealrun.orchestrator.contracts.protocol import sample
from sealrun.orchestrator.contracts.target import Target, Work
from sealrun.orchestrator.plan.tokens import TokenCounter
from sealrun.runners.agent.timing.scheduler import STOPPED_ANSWERING
from sealrun.runners.agent.timing.stop_rule import has_answered
from sealrun.runners.client.passes import Numbered
from sealrun.runners.client.scored_pass import outcome_of


class DrivenAsking(Asking):
    def __init__(
        self, attempt: Attempt, target: Target, count: TokenCounter | None, driver: RunningDriver
    ) -> None:
        super().__init__(attempt, target, count)
        self._driver, self._lane = driver, driver.lanes["system"]
        # Failures that may be the node's, and when the last of them ended. An API's are confirmed.
        self._held: list[ItemResult] = []
        self._failed_at_ns = 0
        judge = attempt.plan.judge
        self._judge = judge and JudgeTarget(attempt, judge, driver.lanes["judge"])

    def work(self) -> Mapping[steps.Step[Any], Work]:
        if not (judge := self._judge):
            return super().work()
        return {**super().work(), steps.JUDGE: Work(judge.checks, target_id=judge.id)}

    def before_stage(self) -> None:
        self._driver.require_no_failure("the harness failed before its first request was sent")

    def _others_seconds(self) -> float:
        return self._judge.least_seconds if self._judge else 0

    def _stream(self) -> None:
        target, log, driver = self._target, self._log, self._driver
        writer = self._writer = self._lane.open(
            self._clearance, self._protocol, self._count, self._when_idle
        )
        files = {
            name: base64.b64encode(data).decode() for name, data in driver.new_row_files.items()
        }
        try:
            log.append([], notes=[Note(note="row-files", files=files)] if files else [])
            ask = partial(target.stream, self._lane, log.most_sent, self._take)
            early = self._judge.beside(ask, self._clearance, log) if self._judge else ask()
            # The pass was stopped on them. The teardown asks the node whose fault that was.
            log.append(self._held)
            self._held = []
        except _Unanswered:
            log.append(self._held)
            self._held = []
            raise SystemFailed(STOPPED_ANSWERING) from None
        finally:
            # The teardown goes on from the last stored result, and would take those for results.
            self.writer = None if self._held else writer
            self._keep_ending()
        self._journal.record(steps.STREAMED, stream := target.close_stream(writer))
        if (outcome := outcome_of(self._journal.config, stream)) is None:
            raise early or NodeFailed("the scored pass ended before the harness did")
        if stream.driven and stream.driven.ended == "failed":
            kind = SystemFailed if outcome.fault == "system" else DriverFailed
            folder = self._plan.system.workspace.attempt(*self._attempt.folder.key)
            raise kind(outcome.reason, hint=see_the_log(folder.path))
        if outcome.status != "complete":
            raise (SystemFailed if outcome.fault == "system" else NodeFailed)(outcome.reason)

    def _keep_ending(self) -> None:
        """Its grades stand, whatever ended the pass. Not what it makes of being stopped."""
        driver, folder = self._driver, self._attempt.folder
        if driver.ending.done():
            note = Note(
                note="ended",
                grades=driver.ending.result().grades,
                unused=driver.recording.unused,
                met_a_failure=driver.recording.has_given_a_failure,
            )
            self._log.append([], notes=[note])
        driver.stop()
        if not driver.ending.exception():
            log = encrypt(driver.ending.result().log, folder.recipient_file)
            with suppress(OSError):  # A replay makes it again.
                write_file(folder.driver_log, log, mode=0o600)

    def _take(self, exchanges: Numbered) -> int:
        own: list[ItemResult] = []
        for result, exchange in zip(
            self._writer.results(exchanges), exchanges.values(), strict=True
        ):
            if self._plan.node and result.outcome == "failed":
                self._held.append(result)
                self._failed_at_ns = max(self._failed_at_ns, exchange.ended_ns)
                continue
            # A server whose engine is gone may still refuse.
            if self._held and result.ok and exchange.sent_ns >= self._failed_at_ns:
                own, self._held = own + self._held, []
            own.append(result)
        self._answer(own)
        return self._log.most_sent

    def _answer(self, results: list[ItemResult]) -> None:
        log, expected = self._log, self._journal.config.items_to_ask
        log.append(results, sends_more=True, held=len(self._held))
        self._lane.answer(results)
        done = len(log.results)
        self._attempt.on_progress(Advanced(done, max(done, expected), "requests"))

    def _when_idle(self) -> None:
        self._target.check_time()
        if self._held:
            (control,) = sample(self._target.ask, [self._control.request])
            if not has_answered(control.exchange.status, control.parsed(self._protocol.parser)):
                raise _Unanswered
            confirmed, self._held = self._held, []
            self._answer(confirmed)


class _Unanswered(Exception):
    """The system failed a request, and then the control."""
