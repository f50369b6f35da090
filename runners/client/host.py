"""A node with a running agent on it: what every stage after `rent` works with."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from math import inf
from typing import Self

from sealrun.manifests.cards import LEAST_FOR_CURRENT_BUILDS, capability_of
from sealrun.manifests.errors import NodeFailed
from sealrun.manifests.evidence.rentals import MachineNeeds
from sealrun.manifests.io.digests import sha256
from sealrun.manifests.io.trees import PinnedFile
from sealrun.runners.agent.common import Json, NodeLayout
from sealrun.runners.agent.serving.service import AgentService
from sealrun.runners.agent.staging.files import StagedFiles
from sealrun.runners.agent.wire.node import Gpu, Hello
from sealrun.runners.agent.wire.staging import TreeReport
from sealrun.runners.client.agent import AgentClient
from sealrun.runners.transports.base import Transport, agent_archive

_CURRENT = MachineNeeds(least_capability=LEAST_FOR_CURRENT_BUILDS)


@dataclass(frozen=True)
class Host:
    transport: Transport
    layout: NodeLayout
    agent: AgentClient
    facts: Hello
    # By name, the images that this attempt has staged: the engine's record, and their source.
    images: dict[str, tuple[Json, str]] = field(default_factory=dict)

    @classmethod
    def start(
        cls,
        transport: Transport,
        root: str,
        *,
        lease_s: float,
        reserve_s: float,
        reconnect_s: float,
    ) -> Self:
        """Start the agent, or join the one that runs.

        It wipes itself after `lease_s`. Our calls give up `reserve_s` earlier.
        """
        layout = NodeLayout(root)
        transport.start_agent(root, lease_s)
        agent = AgentClient(transport, layout.socket, reconnect_s, lease_s - reserve_s)
        try:
            agent.call(AgentService.lease, agent.seconds_left + reserve_s)
            return cls(transport, layout, agent, agent.call(AgentService.hello))
        except BaseException:
            agent.close()
            raise

    def inventory(self, trees: Mapping[str, Sequence[PinnedFile]]) -> dict[str, TreeReport]:
        pins = {tree: {f.path: (f.size, f.sha256) for f in files} for tree, files in trees.items()}
        return self.agent.call(StagedFiles.inventory, pins)

    def check_agent(self) -> None:
        if self.facts.sha256 != sha256(agent_archive()):
            raise NodeFailed("the agent on the node is not the one that was sent")


def choose_cards(cards: list[Gpu], needs: MachineNeeds) -> list[Gpu]:
    """Idle ones first, and of those the old ones and those of unknown size last."""
    fitting = [
        card
        for card in cards
        if needs.fits_gpu(card.name, inf if card.memory_mib is None else card.memory_mib / 1024)
    ]
    if len(fitting) < needs.gpus:
        wanted = f"{needs.gpus} x {needs.gpu or 'GPU'}"
        wanted += f" with {needs.gpu_memory_gb:g} GB" if needs.gpu_memory_gb else ""
        seen = ", ".join(f"{c.name} ({c.memory_mib or 'unknown'} MiB)" for c in cards) or "none"
        raise NodeFailed(
            f"the row needs {wanted}, but nvidia-smi on the node shows {seen}",
            hint="Choose another node with --node, or change [hardware] in the row.",
        )
    usable = [card for card in fitting if needs.fits_generation(card.name, card.compute_capability)]
    if len(usable) < needs.gpus:
        card = next(card for card in fitting if card not in usable)
        raise NodeFailed(
            f"the row needs a card of {needs.generation_words}, but the node's {card.name} has "
            f"{card.compute_capability or capability_of(card.name)}",
            hint="Choose another node. If the row's build does run on that card, give its "
            "`compute_capability` under [hardware].",
        )

    def rank(card: Gpu) -> tuple[int, ...]:
        is_old = not _CURRENT.fits_generation(card.name, card.compute_capability)
        return [False, None, True].index(card.is_busy), is_old, card.memory_mib is None

    return sorted(sorted(usable, key=rank)[: needs.gpus], key=lambda card: card.index)
