"""The `rent` stage: from a plan to a node on which the agent runs."""

import time
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import TypeVar

from sealrun.manifests.errors import NodeFailed
from sealrun.manifests.evidence import steps
from sealrun.manifests.evidence.node import NodeHardware
from sealrun.manifests.evidence.rentals import MachineNeeds, Resource
from sealrun.manifests.fields import now
from sealrun.manifests.inputs.settings import NodeSettings
from sealrun.orchestrator.attempt.context import Attempt
from sealrun.runners import stopping
from sealrun.runners.agent import main
from sealrun.runners.agent.serving.gpu_calls import GpuCalls
from sealrun.runners.agent.wire.node import Gpu
from sealrun.runners.client.host import Host, choose_cards
from sealrun.runners.nodes.base import Access, Node
from sealrun.runners.sandboxes.base import Sandbox
from sealrun.runners.sandboxes.registry import sandbox_on
from sealrun.runners.transports.base import NodeUnreachable

# A package upgrade can reload systemd, and that takes the GPU from running containers.
_STOP_UPGRADES = (
    "[ -d /run/systemd/system ] && systemctl stop --no-block apt-daily.timer "
    "apt-daily-upgrade.timer unattended-upgrades.service"
)
Answer = TypeVar("Answer")


@dataclass(frozen=True)
class ReadyNode:
    host: Host
    sandbox: Sandbox
    cards: list[Gpu]
    settings: NodeSettings


class Renting:
    """Ready means that SSH, the agent, the sandbox's engine and the expected GPUs all answered."""

    def __init__(self, attempt: Attempt, node: Node) -> None:
        self._plan, self._folder, self._journal = attempt.plan, attempt.folder, attempt.journal
        self.node = node
        self._deadline = 0.0
        self.host: Host | None = None

    def _lease_left(self) -> float:
        return (self._journal.lease_ends_at - now()).total_seconds()

    def _once_it_answers(self, ask: Callable[[], Answer], early: type[NodeFailed]) -> Answer:
        while True:
            try:
                return ask()
            except early:
                if time.monotonic() > self._deadline:
                    raise
            stopping.pause(min(1.0, self.node.poll_s))

    def run(self) -> ReadyNode:
        access = Access.require(self._folder.access_file)
        plan, node, journal = self._plan, self.node, self._journal
        is_new = node.on_demand and not plan.placement.kept_by
        if is_new:
            patience = min(node.ready_timeout_s, self._lease_left() - node.reserve_s)
            self._deadline = time.monotonic() + patience
            needs, offers = plan.system.row.hardware.needs, plan.placement.offers
            access = node.rent(needs, offers, journal, access, self._folder.access_file)
        transport = node.transport(journal, access)
        # A harmless question first: where it fails, there is nothing of ours to confirm gone.
        self._once_it_answers(
            lambda: transport.agent_command(main.folders, "/nonexistent"), NodeUnreachable
        )
        if (root := journal.node_folder) is None:
            root = node.folder(journal.tag)
            if not node.on_demand:
                journal.created(Resource(kind="files", id=root))
            journal.record(steps.INSTALL, steps.Installing(folder=root))
            journal.copy_out()
        host = self.host = Host.start(
            transport,
            root,
            lease_s=self._lease_left(),
            reserve_s=node.reserve_s,
            reconnect_s=node.reconnect_s,
        )
        host.check_agent()
        if is_new and node.is_rented:
            transport.run(["sh", "-c", _STOP_UPGRADES])
        assert plan.sandbox != "none"
        sandbox = self._once_it_answers(
            partial(sandbox_on, host, plan.sandbox, node.settings), NodeFailed
        )
        if sandbox.engine and not node.on_demand:
            journal.created(Resource(kind="containers", id=sandbox.engine))
            journal.copy_out()
        return ReadyNode(host, sandbox, self._cards(host), node.settings)

    def _cards(self, host: Host) -> list[Gpu]:
        needs, offer = self._plan.needs(self._plan.placement.image_variables), self._journal.offer

        def some_card() -> list[Gpu]:
            cards = host.agent.call(GpuCalls.gpus)
            choose_cards(cards, MachineNeeds(gpus=min(1, needs.gpus)))
            return cards

        cards = self._once_it_answers(some_card, NodeFailed) if needs.gpus else []
        kept_by = self._plan.placement.kept_by
        earlier = kept_by.hardware.allocation if kept_by and kept_by.hardware else None
        granted = self._journal.last(steps.GRANTED) or earlier
        machine = replace(host.facts.hardware, gpus=cards or host.facts.hardware.gpus)
        hardware = NodeHardware(
            **asdict(machine), agent_sha256=host.facts.sha256, allocation=granted
        )
        self._journal.record(steps.READY, hardware)
        if granted and len(cards) > granted.gpus:
            # Slurm numbers cards by their place in its own list, so we cannot tell which are ours.
            raise NodeFailed(
                f"the job was given {granted.gpus} GPUs, but can see {len(cards)}",
                hint="Choose a partition that lists every card, or that has ConstrainDevices=yes.",
            )
        if offer and needs.gpus:
            # We pay for, and publish, the offer's card, even where the row would take a lesser one.
            # A provider has names of its own for cards, but a declared name must be the true one.
            name = offer.gpu if offer.details.get("declared") else None
            choose_cards(cards, MachineNeeds(offer.gpus, name, offer.gpu_memory_gb))
        return choose_cards(cards, needs)
