"""Where an attempt will run, for how long, and what that can cost at worst."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from datetime import timedelta
from decimal import Decimal
from typing import Literal

from sealrun.manifests.errors import BadInput, NodeFailed, OverBudget, StillNeeded
from sealrun.manifests.evidence.attempts import AttemptFolder
from sealrun.manifests.evidence.facts import Closed
from sealrun.manifests.evidence.journal import cost_of
from sealrun.manifests.evidence.ledger import Ledger
from sealrun.manifests.evidence.receipt import Receipt, Rental
from sealrun.manifests.evidence.rentals import Offer, Tag
from sealrun.manifests.fields import now
from sealrun.manifests.inputs.kinds import SandboxKind
from sealrun.manifests.inputs.row import Row
from sealrun.manifests.inputs.settings import LocalSettings
from sealrun.manifests.workspace import Workspace
from sealrun.orchestrator.plan.needs import check_cuda, check_python, needs_of
from sealrun.orchestrator.plan.offers import affordable, usable_offers
from sealrun.runners.agent.common import program
from sealrun.runners.agent.probes import machine
from sealrun.runners.client.host import choose_cards
from sealrun.runners.nodes.base import Node
from sealrun.runners.nodes.registry import node_named
from sealrun.runners.sandboxes.bubblewrap import INSTALL_IT
from sealrun.runners.staging.registry import ImageConfig, registry_variables
from sealrun.runners.transports.local import LocalTransport


@dataclass(frozen=True)
class Placement:
    offers: list[Offer]
    rental: Rental
    budget_usd: Decimal
    kept_by: Receipt | None = None
    # Those of the row's image, where its registry was asked and told.
    image_variables: dict[str, str] | None = None
    # The attempt for whose sake the best offer was passed over.
    avoided: Closed | None = None
    # What the judge may cost beside the rental.
    judge_usd: Decimal = Decimal(0)

    @property
    def worst_case_usd(self) -> Decimal:
        return self.rental.worst_case_usd + self.judge_usd


def choose_node(workspace: Workspace, row: Row, flag: str | None) -> Node:
    name = flag or row.node or workspace.settings.node
    if name is None and row.hardware.needs.gpus:
        hint = "Give --node (`local` for this machine), or set `node` in the row or sealrun.toml."
        raise StillNeeded("the row needs a GPU, and no node is named for it", hint=hint)
    workspace.node(name or "local")
    try:
        return node_named(workspace, name or "local")
    except BadInput as error:
        raise StillNeeded(error.cause, place=error.place, hint=error.mend) from error


def choose_sandbox(
    workspace: Workspace,
    node: Node,
    row: Row,
    flag: SandboxKind | None,
    packages: Collection[str] = (),
) -> SandboxKind | Literal["auto"]:
    """`auto` is left open only for a machine that we have not seen yet."""
    kind: SandboxKind | Literal["auto"] = "docker" if node.is_rented else "auto"
    kind = flag or row.sandbox or kind
    if node.only_sandbox and kind not in ("auto", node.only_sandbox):
        raise BadInput(
            f"node {node.name} runs rows in {node.only_sandbox} only",
            hint="Choose another node, or leave out --sandbox and the row's `sandbox`.",
        )
    if node.only_sandbox:
        return node.only_sandbox
    if not isinstance(node.settings, LocalSettings):
        return kind
    if not row.image and any(map(workspace.root.is_relative_to, machine.system_tree().mounts)):
        cause = "lies inside the system's own folders, which the sandbox can read"
        raise BadInput(cause, place=workspace.root, hint="Move the workspace out of /usr.")
    try:
        _check_this_machine(row, node.settings, packages)
    except NodeFailed as error:
        raise StillNeeded(error.cause, hint=error.mend) from error
    if kind != "bubblewrap":
        from sealrun.runners.sandboxes.docker_client import START_IT, engine_answers, socket_of

        if engine_answers(LocalTransport(), node.settings):
            return "docker"
        if kind == "docker":
            cause = f"no Docker engine answers at {socket_of(node.settings)}"
            raise StillNeeded(cause, hint=START_IT)
    if program("bwrap") is None:
        raise StillNeeded("bubblewrap is not installed", hint=INSTALL_IT)
    return "bubblewrap"


def _check_this_machine(row: Row, settings: LocalSettings, packages: Collection[str]) -> None:
    needs = needs_of(row, None, packages)
    if not (needs.gpus or needs.python):
        return
    here = machine.describe()
    if row.image is None:
        check_python(row, here.system_python, here.pythons)
    else:
        from sealrun.runners.sandboxes.docker_images import local_image

        record = local_image(settings, row.image) or {}
        config = ImageConfig.model_validate(record.get("Config") or {})
        needs = needs_of(row, config.variables, packages)
    choose_cards(here.gpus, needs)
    check_cuda(row, needs, here.cuda)


def kept_node(workspace: Workspace, ledger: Ledger, row: str) -> AttemptFolder | None:
    """The row's attempt whose node is waiting. No other row ever gets it."""
    closed = ledger.closed()
    for holder in reversed(ledger.holders().values()):
        until = closed[holder.key].kept_until if holder.key in closed else None
        if holder.row == row and until and until > now():
            return workspace.attempt(*holder.key)
    return None


def budget_of(workspace: Workspace, row: Row, flag: Decimal | None) -> Decimal:
    cap = workspace.settings.budget.attempt_usd
    return next(usd for usd in (flag, row.limits.budget_usd, cap) if usd is not None)


def new_rental(
    workspace: Workspace, name: str, kind: str, account: str, seconds: float, worst_usd: Decimal
) -> Rental:
    start = now()
    ends_at = start + timedelta(seconds=seconds)
    return Rental(
        node=name,
        kind=kind,
        account=account,
        tag=str(Tag.new(workspace.id, ends_at + timedelta(seconds=1))),
        offer=None,
        started_at=start,
        lease_ends_at=ends_at,
        worst_case_usd=worst_usd,
    )


def place(
    workspace: Workspace,
    node: Node,
    row: Row,
    kept: AttemptFolder | None,
    lease_s: float | None,
    budget_usd: Decimal | None,
    failed: Mapping[str, Closed],
    *,
    packages: Collection[str],
    download_bytes: int,
) -> Placement:
    budget = budget_of(workspace, row, budget_usd)
    if kept and kept.access_file.exists():
        receipt = kept.receipt(workspace.public_key)
        if receipt.rental.node == node.name and kept.row().hardware == row.hardware:
            return Placement([], receipt.rental, budget, receipt)
    lease_s = lease_s or row.limits.lease
    if lease_s <= node.reserve_s:
        cause = f"a lease of {lease_s:g} s leaves nothing beside {node.reserve_s:g} s for the shred"
        raise BadInput(cause, hint="Raise `lease` under [limits].")
    image = None
    if node.is_rented and row.image and row.hardware.needs.gpus:
        image = registry_variables(row.image)
    needs = needs_of(row, image, packages, rented=node.is_rented, download_bytes=download_bytes)
    offers, worst, avoided = [], Decimal(0), None
    if node.is_rented:
        usable, billed_s = usable_offers(node, needs), lease_s + node.overrun_s
        offers = affordable(usable, billed_s, budget, failed)
        # The dearest is booked.
        worst = cost_of(max(offer.usd_per_hour for offer in offers), billed_s)
        avoided = None if usable[0].machine == offers[0].machine else failed.get(usable[0].machine)
    node.check_request(needs, lease_s)
    # Where there is a queue, this is the latest end. The journal gets the true one.
    seconds = node.queue_s + lease_s
    rental = new_rental(workspace, node.name, node.kind, node.account(), seconds, worst)
    if offers:
        step_usd = cost_of(offers[0].usd_per_hour, node.billed_step_s) or None
        rental = rental.replace(offer=offers[0], step_usd=step_usd)
    return Placement(offers, rental, budget, image_variables=image, avoided=avoided)


def check_workspace_cap(workspace: Workspace, ledger: Ledger, placement: Placement) -> None:
    # A kept node is booked already.
    worst = placement.judge_usd if placement.kept_by else placement.worst_case_usd
    cap = workspace.settings.budget.total_usd
    if worst and (committed := ledger.committed_usd()) + worst > cap:
        raise OverBudget(
            f"USD {committed:.2f} are spent or booked, so a worst case of USD {worst:.2f} would "
            f"pass the workspace's cap of USD {cap:.2f}",
            hint="Raise `total_usd` under [budget] in sealrun.toml, or free bookings with `reap`.",
        )


def worst_case_assumption(workspace: Workspace, node: Node | None) -> str | None:
    """What must hold for the bill to stay within the worst case."""
    if not (node and node.is_rented):
        return None
    if node.ends_by_itself:
        return "the provider keeps the time limit that it is given"
    cron = " (or your scheduled `sealrun reap` runs)" * workspace.settings.reap_scheduled
    return (
        f"this computer stays on and online for the rental's watchdog{cron}, "
        "and that the provider deletes the machine when asked"
    )


def spending_warnings(workspace: Workspace, node: Node) -> list[tuple[str, str]]:
    """Each with what to do about it, if anything."""
    found = [(spot, "") for spot in node.blind_spots]
    if node.ends_by_itself or workspace.settings.reap_scheduled:
        return found
    unlimited = (
        f"Node {node.name} has no time limit of its own: a watchdog ends the rental if sealrun is "
        "killed, but not while this computer is off or asleep."
    )
    return [(unlimited, "Keep it on until the teardown is confirmed (docs/renting.md)."), *found]
