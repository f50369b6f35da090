"""A sandbox on a node, as a target: the stages from `rent` to `isolation`."""

import secrets
from collections.abc import Collection, Sequence
from dataclasses import replace
from decimal import Decimal

from sealrun.manifests.errors import NodeFailed
from sealrun.manifests.evidence import steps
from sealrun.manifests.evidence.journal import SANDBOX_GATES, cost_of
from sealrun.manifests.evidence.node import Launch, StartedService, Triage
from sealrun.manifests.evidence.receipt import Check, Stream
from sealrun.manifests.evidence.steps import Nothing, Starting
from sealrun.manifests.fields import now
from sealrun.manifests.inputs.settings import LocalSettings
from sealrun.manifests.io.trees import PinnedFile
from sealrun.orchestrator.attempt.launch import await_ready, launch, observe
from sealrun.orchestrator.attempt.preflight import preflight
from sealrun.orchestrator.attempt.rent import ReadyNode, Renting
from sealrun.orchestrator.attempt.stage import stage
from sealrun.orchestrator.attempt.target import Attempt, Target
from sealrun.orchestrator.gates import gpu
from sealrun.orchestrator.gates.clearance import Passed
from sealrun.orchestrator.gates.inventory import inventory_checks, package_checks, triage_checks
from sealrun.orchestrator.gates.isolation import isolation_checks, limits_of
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
from sealrun.runners.client.requests import Sendable, Synthetic
from sealrun.runners.client.result_writer import ResultWriter
from sealrun.runners.client.scored_pass import SCORED, settle
from sealrun.runners.sandboxes.base import SandboxSpec


class SandboxTarget(Target):
    gates = SANDBOX_GATES
    # These exist once `start` has got that far.
    _node: ReadyNode
    _passes: Passes
    _spec: SandboxSpec
    _log: LogCopy
    _launched: Launch
    _cards_before: list[Gpu]

    def __init__(self, attempt: Attempt) -> None:
        super().__init__(attempt, secrets.token_hex(8))
        self._row = attempt.plan.system.row
        self._renting = Renting(attempt)

    def start(self) -> list[Passed]:
        attempt, row = self.attempt, self._row
        attempt.enter(steps.RENT, Nothing())
        node = self._node = self._renting.run()
        route, timeout_s = attempt.protocol.route, row.limits.request_timeout
        self._passes = Passes(node.host.agent, self.id, route, timeout_s)

        attempt.enter(steps.STAGE, Nothing())
        preflight(attempt, node)
        trees = stage(attempt, node)

        attempt.enter(steps.INVENTORY, Nothing())
        inventory = self.judge("inventory", self._inventory_checks(trees) + self._idle_checks())

        attempt.enter(steps.LAUNCH, Starting(runs_author_code=row.author_code))
        mounted = trees.keys() - {"wheels", "build"}
        self._log = LogCopy(node.host.agent, attempt.folder.private / START_LOG)
        services = self._launch(mounted)

        attempt.enter(steps.ISOLATION, Nothing())
        seen = observe(node.host, self._spec)
        self._launched = Launch(
            sandbox=node.sandbox.kind,
            services=services,
            gpus=[card.uuid for card in node.cards],
            limits=limits_of(seen.processes, self._spec),
        )
        attempt.journal.record(steps.LAUNCHED, self._launched)
        return [inventory, self.judge("isolation", self._isolation_checks(seen))]

    def _launch(self, trees: Collection[str]) -> list[StartedService]:
        self._spec = launch(self.attempt, self._node, self.id, trees, command_of(self._row))
        await_ready(self._node.host, self._row, self._log, self.attempt.on_progress)
        self._log.catch_up()
        return services_of(self._row)

    def _inventory_checks(self, trees: dict[str, list[PinnedFile]]) -> list[Check]:
        host, journal, system = self._node.host, self.attempt.journal, self.attempt.plan.system
        checks = inventory_checks(host.inventory(trees), host.facts.hasher)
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
        plan = self.attempt.plan
        excuses = {
            "the node is `local`": isinstance(plan.node.settings, LocalSettings),
            "no sealed item goes there": plan.request.mode != "measure" or plan.pool.record.public,
            "the row has a waiver": self._row.waivers.swap,
            "the row has a waiver for a host whose owner can read the items anyway": (
                seen.swap_bytes is None
                and plan.node.untrusted_hosts
                and self._row.waivers.untrusted_host
            ),
        }
        swap_excuse = next((excuse for excuse, holds in excuses.items() if holds), None)
        return isolation_checks(seen, self._spec, swap_excuse)

    @property
    def seconds_left(self) -> float:
        return self._passes.agent.seconds_left

    def costs(self, seconds: float, request_bytes: int) -> tuple[Decimal, Decimal]:
        plan, offer = self.attempt.plan, self.attempt.journal.offer
        price = offer.usd_per_hour if offer else Decimal(0)
        held = now() - plan.placement.rental.started_at
        seconds += plan.node.reserve_s + plan.node.overrun_s
        return cost_of(price, held.total_seconds()), cost_of(price, seconds)

    def ask(self, requests: Sequence[Sendable]) -> list[Exchange]:
        exchanges = self._passes.ask(requests)
        if not self.attempt.journal.has(steps.STREAM):
            self._log.catch_up()
        return exchanges

    def call(self, port: int, method: str, route: str, body: bytes) -> Exchange:
        return Exchange.of(
            *self._passes.agent.call(SandboxCalls.request, port, method, route, body)
        )

    def hold_checks(self) -> list[Check]:
        seen = observe(self._node.host, self._spec)
        return self._isolation_checks(seen) + self._use_checks(seen)

    def open_stream(self, timeout_s: float, control: Synthetic | None) -> None:
        self._passes = replace(self._passes, timeout_s=timeout_s)
        parser, body = (
            self.attempt.protocol.parser.as_settings(),
            control.body.decode() if control else None,
        )
        self._passes.open(SCORED, StopSettings(parser=parser, control=body))
        gpus = [card.uuid for card in self._node.cards]
        self._passes.agent.call(PassCalls.watch_pass, SCORED, gpus)

    def stream(self, requests: Sequence[Sendable], window: int, take: Take) -> None:
        self._passes.feed(SCORED, requests, window, take)

    def close_stream(self, writer: ResultWriter) -> Stream:
        return settle(self.attempt.folder, self.attempt.journal, self._passes.agent, writer)

    def disconnect(self) -> None:
        """Also stops any staging that still runs beside us."""
        if self._renting.host:
            self._renting.host.agent.close()
