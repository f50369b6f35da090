"""What sealrun assumes of a rented machine, beside what a trial's receipt shows."""

from collections.abc import Iterator
from typing import Literal

from packaging.version import Version

from sealrun.manifests.evidence.node import NodeHardware
from sealrun.manifests.evidence.receipt import Receipt
from sealrun.manifests.evidence.rentals import Needs, Offer
from sealrun.manifests.fields import StoredModel
from sealrun.orchestrator.render import wording

# What is assumed, whether it holds (None is unknown), and what was found.
Seen = tuple[str, bool | None, str]
_NOT_REACHED = "the trial did not get this far"
_CHECKS = {
    "code-matches-pin": "Files arrive unchanged",
    "gpu-is-idle": "Nobody else is on the GPU",
    "no-network": "The sandbox has no network",
    "read-only-files": "The sandbox cannot write to a disk",
    "no-privileges": "The sandbox has no privileges",
    "no-swap": "There is no swap on disk",
    "gpu-is-used": "The sandbox can use the GPU, and we see it",
}


class Assumption(StoredModel):
    assumption: str
    state: Literal["holds", "wrong", "unknown"]
    found: str


def assumptions(receipt: Receipt) -> list[Assumption]:
    offer, machine = receipt.rental.offer, receipt.hardware
    assert offer  # Only a rented node is tried.
    said = f"{machine.system}, kernel {machine.kernel}" if machine else receipt.reason
    seen: list[Seen] = [("The machine starts, with SSH and Docker", bool(machine), said)]
    if machine:
        seen += _of_the_machine(offer, machine)
    seen += [*_of_the_sandbox(receipt, offer), *_of_the_end(receipt, offer)]
    states = {True: "holds", False: "wrong", None: "unknown"}
    return [Assumption(assumption=a, state=states[holds], found=found) for a, holds, found in seen]


def _of_the_machine(offer: Offer, machine: NodeHardware) -> Iterator[Seen]:
    if offer.gpus:
        sizes = [card.memory_mib for card in machine.gpus]
        wanted = Needs(gpu_memory_gb=offer.gpu_memory_gb)
        enough = (
            sum(size is None or wanted.fits_gpu("", size / 1024) for size in sizes) >= offer.gpus
        )
        cards = [f"{card.name} with {wording.mebibytes(card.memory_mib)}" for card in machine.gpus]
        holds = None if enough and None in sizes else enough
        yield f"It has {offer.gpus} x {offer.gpu}", holds, ", ".join(cards) or "no GPU"
        holds = Version(machine.cuda) >= Version(offer.cuda or "0") if machine.cuda else None
        yield (
            f"Its driver supports CUDA {offer.cuda or ''}".strip(),
            holds,
            machine.cuda or "unknown",
        )
    python = machine.system_python or "none"
    holds = python.startswith(f"{offer.python or 3}.")
    yield f"Its Python is {offer.python or 3}", holds, python
    share = f"{wording.cpus_words(machine.cpus)}, {wording.memory_words(machine.memory_bytes)}"
    yield "Its limits can be read", bool(machine.cpus and machine.memory_bytes) or None, share


def _of_the_sandbox(receipt: Receipt, offer: Offer) -> Iterator[Seen]:
    checks = {check.name: check for gate in receipt.gates for check in gate.checks}
    for name, assumption in _CHECKS.items():
        if (check := checks.get(name)) is None:
            if offer.gpus or not name.startswith("gpu-"):
                yield assumption, None, _NOT_REACHED
        elif name == "no-swap":
            # The trial's items are public, so this check passes whatever it finds.
            swap = check.evidence["bytes"]
            yield assumption, None if swap is None else not swap, check.detail.partition(";")[0]
        else:
            yield assumption, None if check.evidence.get("unknown") else check.passed, check.detail
    if receipt.launch:
        loose = ", ".join(n for n, limit in receipt.launch.limits.items() if not limit.enforced)
        yield (
            "The sandbox's limits are enforced",
            not loose,
            f"not: {loose}" if loose else "all are",
        )
    items = receipt.items
    holds = items.answered == items.total if receipt.stream else None
    yield "Every item is answered", holds, f"{items.answered} of {items.total}"
    if receipt.stream and (conditions := receipt.stream.conditions):
        warnings = "; ".join(conditions.warnings.values())
        yield "Nothing disturbs the timing", not warnings, warnings or "no warning"


def _of_the_end(receipt: Receipt, offer: Offer) -> Iterator[Seen]:
    shred, release, traces = receipt.shred, receipt.teardown, receipt.shred.traces
    if traces:
        holds = False if traces.found else (traces.complete and not traces.unreadable) or None
        found = f"{sum(traces.found.values())} traces in {traces.files:,} files"
        found += "" if traces.complete else "; the search was cut short"
        found += f"; {traces.unreadable:,} could not be read" if traces.unreadable else ""
        yield "No request is left on its disk", holds, found
    if offer.gpus:
        found = {True: "free", False: "still busy", None: "unknown"}[shred.gpu_free]
        yield "The GPU is free afterwards", shred.gpu_free, found
    yield "All that we rented is read back as gone", release.status == "confirmed", release.detail
    worst, charged = receipt.rental.worst_case_usd, release.charged_usd
    billed = "the provider does not say" if charged is None else f"it billed USD {charged:.4f}"
    found = f"we count USD {receipt.cost.usd:.4f}; {billed}"
    yield f"It costs at most USD {worst:.2f}", None if charged is None else charged <= worst, found
