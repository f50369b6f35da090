"""Choosing among a provider's offers: a card that the row can use, on a host that is sound."""

from collections.abc import Mapping
from datetime import timedelta
from decimal import Decimal

from sealrun.manifests.cards import capability_of, is_of_another_maker
from sealrun.manifests.errors import BadInput, ProviderRefused, StillNeeded
from sealrun.manifests.evidence.facts import Closed
from sealrun.manifests.evidence.journal import cost_of
from sealrun.manifests.evidence.ledger import Ledger
from sealrun.manifests.evidence.rentals import HOST, MachineNeeds, Offer
from sealrun.manifests.fields import now
from sealrun.runners.nodes.base import Node

_MOST_OFFERS = 3
_AVOIDED_FOR = timedelta(hours=24)
# A type of machine at a location is many hosts, so other rows soon give it another chance.
_TYPE_AVOIDED_FOR = timedelta(hours=1)


def failed_machines(ledger: Ledger, row: str) -> dict[str, Closed]:
    """Those that failed lately and have not worked since. The latest failure comes last."""
    failed: dict[str, Closed] = {}
    for _, at, closed in ledger.dated(Closed):
        if not (machine := closed.machine):
            continue
        if closed.node_at_fault or closed.status in ("complete", "passed"):
            failed.pop(machine, None)
        lasts = closed.row == row or machine.startswith(HOST)
        if closed.node_at_fault and now() - at < (_AVOIDED_FOR if lasts else _TYPE_AVOIDED_FOR):
            failed[machine] = closed
    return failed


def usable_offers(node: Node, needs: MachineNeeds) -> list[Offer]:
    """The best first. There is at least one."""
    offers = node.offers(needs)
    if not offers:
        hint = "Try later, or loosen [hardware] in the row or the node's settings."
        cuda = f", with CUDA {needs.cuda} or newer" if needs.cuda else ""
        cause = f"node {node.name} has no machine in stock that fits{cuda}"
        raise ProviderRefused(cause, hint=hint)
    if needs.gpus:
        offers = _of_a_usable_generation(node, needs, offers)
    if needs.python:
        theirs = offers[0].python
        if not (offers := [offer for offer in offers if offer.python in (None, needs.python)]):
            raise StillNeeded(
                f"the row asks for Python {needs.python}, but node {node.name} offers {theirs}",
                hint="Give the row an image with that Python, or set the node's `image`.",
            )
    return offers


def _of_a_usable_generation(node: Node, needs: MachineNeeds, offers: list[Offer]) -> list[Offer]:
    names = dict.fromkeys(offer.gpu or "" for offer in offers)
    usable = {n for n in names if needs.fits_generation(n) and not is_of_another_maker(n)}
    if usable:
        return [offer for offer in offers if (offer.gpu or "") in usable]
    cards = ", ".join(f"{name} ({capability_of(name) or 'no CUDA'})" for name in list(names)[:5])
    # Stock changes, and what the settings declare does not.
    raise (BadInput if offers[0].details.get("declared") else ProviderRefused)(
        f"the row needs a card of {needs.generation_words}, but node {node.name} has only {cards}",
        hint="Choose another node, or try later. If the row's build does run on such a card, give "
        "its `compute_capability` under [hardware].",
    )


def affordable(
    offers: list[Offer], seconds: float, budget: Decimal, failed: Mapping[str, Closed]
) -> list[Offer]:
    """The best offer, and a few to fall back on if it is gone.

    A machine that failed is taken only if no other fits, and then the one that failed first.
    """
    fitting = [offer for offer in offers if cost_of(offer.usd_per_hour, seconds) <= budget]
    if not fitting:
        price = min(offer.usd_per_hour for offer in offers)
        raise BadInput(
            f"the worst case is USD {cost_of(price, seconds):.2f} ({seconds / 60:.0f} minutes of "
            f"lease and release at USD {price:.2f} an hour), over the budget of USD {budget:.2f}",
            hint="Shorten `lease`, or raise `budget_usd` under [limits] in the row.",
        )
    sound = [offer for offer in fitting if offer.machine not in failed]
    best = sound or sorted(fitting, key=lambda offer: list(failed).index(offer.machine))
    most = best[0].usd_per_hour * Decimal("1.25")
    return [offer for offer in best[:_MOST_OFFERS] if offer.usd_per_hour <= most]
