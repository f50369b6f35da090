"""A sandbox on a node, as a target, with the stages that only it has."""

import math
import secrets
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from decimal import Decimal
from functools import partial
from typing import Any

from sealrun.manifests.errors import NodeFailed, SealrunError
from sealrun.manifests.evidence import steps
from sealrun.manifests.evidence.journal import cost_of
from sealrun.manifests.evidence.node import Launch, StartedService, Triage
from sealrun.manifests.evidence.receipt import Check, Stream
from sealrun.manifests.evidence.result_log import largest_window
from sealrun.manifests.evidence.steps import Starting
from sealrun.manifests.fields import now
from sealrun.manifests.inputs.settings import LocalSettings
from sealrun.manifests.io.trees import PinnedFile
from sealrun.orchestrator.attempt import shell
from sealrun.orchestrator.attempt.context import Attempt
from sealrun.orchestrator.attempt.diagnosis import record_diagnosis
from sealrun.orchestrator.attempt.launch import await_ready, launch, observe
from sealrun.orchestrator.attempt.rent import ReadyNode, Renting
from sealrun.orchestrator.attempt.staging import deliver, preflight
from sealrun.orchestrator.contracts.protocol import Call
from sealrun.orchestrator.contracts.target import ScoredPass, Target, Work
from sealrun.orchestrator.gates import gpu
from sealrun.orchestrator.gates.inventory import inventory_checks, package_checks, triage_checks
from sealrun.orchestrator.gates.isolation import isolation_checks, limits_of
from sealrun.orchestrator.plan.needs import is_short_of_disk
from sealrun.orchestrator.plan.services import command_of, services_of
from sealrun.runners.agent.serving.gpu_calls import GpuCalls
from sealrun.runners.agent.serving.pass_calls import PassCalls
from sealrun.runners.agent.serving.sandbox_calls import SandboxCalls
from sealrun.runners.agent.staging.files import StagedFiles
from sealrun.runners.agent.timing.client import Exchange
from sealrun.runners.agent.wire.isolation import Observation
from sealrun.runners.agent.wire.node import Gpu
from sealrun.runners.agent.wire.passes import StopSettings
from sealrun.runners.client.log_copy import START_LOG, LogCopy
from sealrun.runners.client.passes import Passes, Take
from sealrun.runners.client.requests import Sendable
from sealrun.runners.client.result_writer import ResultWriter
from sealrun.runners.client.scored_pass import SCORED, settle
from sealrun.runners.nodes.base import Node
from sealrun.runners.sandboxes.base import SandboxSpec


class SandboxTarget(Target):
    # Each exists from the stage that sets it.
    _node: ReadyNode
    _passes: Passes
    _trees: dict[str, list[PinnedFile]]
    _cards_before: list[Gpu]
    _log: LogCopy
    _spec: SandboxSpec
    _services: list[StartedService]
    _launched: Launch
    _failure: SealrunError | None = None

    def __init__(self, attempt: Attempt, node: Node) -> None:
        self.attempt, self.id = attempt, secrets.token_hex(8)
        self._row, self._renting = attempt.plan.system.row, Renting(attempt, node)

    @property
    def call(self) -> Call:
        return self._call

    def work(self) -> dict[steps.Step[Any], Work]:
        row = self._row
        work: dict[steps.Step[Any], Work] = {
            steps.RENT: Work(self._rent),
            steps.STAGING: Work(self._deliver),
            steps.INVENTORY: Work(lambda: self._inventory_checks() + self._idle_checks()),
            steps.LAUNCH: Work(self._launch, lambda: Starting(runs_author_code=row.author_code)),
            steps.ISOLATION: Work(self._probe_isolation),
            steps.HOLD: Work(self._probe_again),
        }
        if terminal := self.attempt.plan.request.terminal:
            work[steps.SHELL] = Work(lambda: shell.relay(terminal, self._call))
        return {step: one._replace(run=self._noting()(one.run)) for step, one in work.items()}

    @contextmanager
    def _noting(self) -> Iterator[None]:
        try:
            yield
        except SealrunError as error:
            self._failure = error
            raise

    def _rent(self) -> None:
        self._node = self._renting.run()
        route, timeout_s = self.attempt.protocol.route, self._row.limits.request_timeout
        self._passes = Passes(self._node.host.agent, self.id, route, timeout_s)

    def _deliver(self) -> None:
        try:
            preflight(self.attempt, self._node)
            self._trees = deliver(self.attempt, self._node)
        except NodeFailed as error:
            if error.is_disk_full:
                # A kept node's disk holds the files of earlier attempts.
                offer = None if self.attempt.plan.placement.kept_by else self.attempt.journal.offer
                error.node_at_fault = is_short_of_disk(offer, self._node.host.facts.free_bytes)
            raise

    def _launch(self) -> None:
        attempt, node, row = self.attempt, self._node, self._row
        start = partial(launch, attempt, node, self.id, self._trees.keys() - {"wheels", "build"})
        self._log = LogCopy(node.host.agent, attempt.folder.private / START_LOG)
        if attempt.plan.request.terminal:
            self._spec, self._services = shell.launch(start, node.host.agent), [shell.SERVICE]
        else:
            self._spec, self._services = start(command_of(row)), services_of(row)
            await_ready(node.host, attempt.protocol, self._log, attempt.on_progress)
            self._log.catch_up()

    def _probe_isolation(self) -> list[Check]:
        seen = observe(self._node.host, self._spec)
        self._launched = Launch(
            sandbox=self._node.sandbox.kind,
            services=self._services,
            gpus=[card.uuid for card in self._node.cards],
            limits=limits_of(seen.processes, self._spec),
        )
        self.attempt.journal.record(steps.LAUNCHED, self._launched)
        return self._isolation_checks(seen)

    def _probe_again(self) -> list[Check]:
        seen = observe(self._node.host, self._spec)
        return self._isolation_checks(seen) + self._use_checks(seen)

    def _inventory_checks(self) -> list[Check]:
        host, journal, system = self._node.host, self.attempt.journal, self.attempt.plan.system
        checks = inventory_checks(host.inventory(self._trees), host.facts.hasher)
        triage = {
            weights.name: Triage(**host.agent.call(StagedFiles.triage, f"models/{weights.name}"))
            for weights in self._row.weights
        }
        journal.record(steps.TRIAGED, triage)
        checks += triage_checks(self._row, triage)
        return checks + package_checks(system.packages, journal.last(steps.BUILT))

    def _idle_checks(self) -> list[Check]:
        if not (uuids := [card.uuid for card in self._node.cards]):
            return []
        self._cards_before = self._node.host.agent.call(GpuCalls.note_gpus, uuids)
        if len(self._cards_before) < len(uuids):
            raise NodeFailed("the node lost its GPU before the launch")
        return [gpu.idle_check(self._cards_before, self._row.waivers.gpu_idle)]

    def _use_checks(self, seen: Observation) -> list[Check]:
        if not (uuids := self._launched.gpus):
            return []
        cards = self._node.host.agent.call(GpuCalls.gpus_of, seen.processes.first_pid, uuids)
        by_id = {card.uuid: card for card in cards}
        uses = [gpu.use_of(card, by_id.get(card.uuid)) for card in self._cards_before]
        self.attempt.journal.record(steps.LAUNCHED, self._launched.replace(gpu_use=uses))
        return [gpu.used_check(uses, self._row.waivers.gpu_used)]

    def _isolation_checks(self, seen: Observation) -> list[Check]:
        plan, node = self.attempt.plan, self._renting.node
        excuses = {
            "the node is `local`": isinstance(node.settings, LocalSettings),
            "no sealed item goes there": plan.request.mode != "measure" or plan.pool.record.public,
            "the row has a waiver": self._row.waivers.swap,
            "the row has a waiver for a host whose owner can read the items anyway": (
                seen.swap_bytes is None
                and node.untrusted_hosts
                and self._row.waivers.untrusted_host
            ),
        }
        swap_excuse = next((excuse for excuse, holds in excuses.items() if holds), None)
        return isolation_checks(seen, self._spec, swap_excuse)

    @property
    def seconds_left(self) -> float:
        return self._passes.agent.seconds_left

    def costs(self, seconds: float, request_bytes: int) -> tuple[Decimal, Decimal]:
        plan, node, offer = self.attempt.plan, self._renting.node, self.attempt.journal.offer
        price = offer.usd_per_hour if offer else Decimal(0)
        so_far = now() - plan.placement.rental.started_at
        seconds += node.reserve_s + node.overrun_s
        return cost_of(price, so_far.total_seconds()), cost_of(price, seconds)

    def ask(
        self, requests: Sequence[Sendable], at_once: int = 1, within_s: float = math.inf
    ) -> list[Exchange]:
        exchanges = replace(self._passes, at_once=at_once).ask(requests, within_s)
        if not self.attempt.journal.has(steps.STREAM):
            self._log.catch_up()
        return exchanges

    @contextmanager
    def metering(self) -> Iterator[list[tuple[int, int]]]:
        agent, uuids = self._node.host.agent, self._launched.gpus
        readings: list[tuple[int, int]] = []
        if uuids:
            agent.call(GpuCalls.start_metering, uuids)
        yield readings
        if uuids:
            readings += agent.call(GpuCalls.stop_metering)

    def _call(self, port: int, method: str, route: str, body: bytes) -> Exchange:
        return Exchange.of(
            *self._passes.agent.call(SandboxCalls.request, port, method, route, body)
        )

    def window(self, at_once: int) -> int:
        return largest_window(self.attempt.journal.config.pool_items, at_once)

    def open_stream(self, scored: ScoredPass) -> None:
        self._passes = replace(self._passes, timeout_s=scored.timeout_s, at_once=scored.at_once)
        parser = self.attempt.protocol.parser
        rule = StopSettings(
            parser=parser.as_settings(),
            control=scored.control.request.body.decode(),
            control_shape=scored.control.request.shape,
            control_was_valid=scored.control.parsed(parser).is_served,
            item_s=scored.item_s,
            goes_on=scored.goes_on,
            scattered=scored.scattered,
            alone=scored.alone,
        )
        self._passes.open(SCORED, rule)
        gpus = [card.uuid for card in self._node.cards]
        self._passes.agent.call(PassCalls.watch_pass, SCORED, gpus)

    def stream(self, requests: Sequence[Sendable], window: int, take: Take) -> None:
        self._passes.feed(SCORED, requests, window, take)

    def close_stream(self, writer: ResultWriter) -> Stream:
        return settle(self.attempt.folder, self.attempt.journal, self._passes.agent, writer)

    def disconnect(self) -> None:
        """Also stops any staging that still runs beside us."""
        if host := self._renting.host:
            with closing(host.agent):
                record_diagnosis(self.attempt, host, self._failure)
