"""`sealrun doctor --rent`: an ordinary attempt of a tiny system, to try a provider cheaply.

Its receipt then shows which of our assumptions about a rented machine hold.
"""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Literal

from packaging.version import Version

from sealrun.manifests.errors import BadInput
from sealrun.manifests.evidence.node import NodeHardware
from sealrun.manifests.evidence.receipt import Receipt
from sealrun.manifests.evidence.rentals import MachineNeeds, Offer
from sealrun.manifests.fields import StoredModel
from sealrun.manifests.inputs.row import ROW_FILE
from sealrun.manifests.io.files import read_bytes, write_file
from sealrun.manifests.workspace import Workspace
from sealrun.orchestrator.commands.seal import seal
from sealrun.orchestrator.plan import bundled
from sealrun.orchestrator.plan.placement import worst_case_assumption
from sealrun.orchestrator.plan.plan import Plan, Planner
from sealrun.orchestrator.plan.request import RunRequest
from sealrun.orchestrator.pools import Source
from sealrun.orchestrator.render import wording
from sealrun.orchestrator.render.wording import offer_words
from sealrun.runners.nodes.registry import node_named

LEASE_MINUTES = 15
_POOL = "doctor-trial"
_ITEMS = 20
_DISK_GB = 50
_HEADER = "# Written by `sealrun doctor --rent`, which removes it again.\n"
_ROW = """\
title = "A trial of the node"
pool = "{pool}"
author_code = false

[serve]
code = "builtin:trial"
command = ["python3", "/code/trial.py"]
port = 8000
ready = "/health"

[mapping]
usage = "absent"

[hardware]
gpus = {gpus}
disk_gb = {disk_gb}
# It only calls the driver, so any card will do.
compute_capability = "3.0"

[limits]
lease = "{minutes}m"
start_timeout = "2m"
"""
# What is assumed, whether it holds (None is unknown), and what was found.
_Observation = tuple[str, bool | None, str]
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


def _gpus_to_ask_for(workspace: Workspace, name: str) -> int:
    """One, unless the node has none to offer."""
    workspace.node(name)
    with closing(node_named(workspace, name)) as node:
        if not node.is_rented:
            hint = f"Run `sealrun smoke demo --node {name}` to try it."
            raise BadInput(f"node {name} is not one that is rented", hint=hint)
        try:
            return int(bool(node.offers(MachineNeeds(gpus=1, disk_gb=_DISK_GB))))
        except BadInput:
            # Its settings name a machine without GPUs. Any other fault in them shows in the plan.
            return 0


def _seal_pool(workspace: Workspace) -> None:
    """A pool of its own keeps the trial off every other pool's board."""
    if not (workspace.pools / _POOL).exists():
        with tempfile.TemporaryDirectory() as folder:
            items = Path(folder, "items.jsonl")
            items.write_bytes(b"".join(read_bytes(bundled.DEMO_ITEMS).splitlines(True)[:_ITEMS]))
            seal(workspace, Source([items]), _POOL, public=True)
    if not workspace.pool(_POOL).record.public:
        cause, hint = "is sealed, and the trial needs its name", "Rename that pool."
        raise BadInput(cause, place=workspace.pools / _POOL, hint=hint)


@contextmanager
def planned_trial(workspace: Workspace, node: str) -> Iterator[Plan]:
    """Nothing is rented yet. The row is there only meanwhile, so that no campaign takes it up."""
    gpus = _gpus_to_ask_for(workspace, node)
    folder = workspace.rows / f"doctor-{node}"[:64]
    row_file = folder / ROW_FILE
    if folder.exists() and not (row_file.exists() and row_file.read_text().startswith(_HEADER)):
        raise BadInput(
            "is a row of yours, and the trial needs its name", place=folder, hint="Rename it."
        )
    _seal_pool(workspace)
    row = _ROW.format(pool=_POOL, gpus=gpus, disk_gb=_DISK_GB, minutes=LEASE_MINUTES)
    write_file(row_file, (_HEADER + row).encode())
    try:
        request = RunRequest(
            folder.name, node=node, why="The trial is written anew for each rental."
        )
        with closing(Planner(workspace, request)) as planner:
            plan = planner.run()
        assert plan  # Outside a preview, what is still needed is raised.
        yield plan
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def terms_text(workspace: Workspace, plan: Plan) -> str:
    worst = plan.placement.rental.worst_case_usd
    return (
        f"Offer: {offer_words(plan.placement.offers[0])}\n"
        f"Worst case: USD {worst:.2f}, for a lease of {LEASE_MINUTES} minutes.\n"
        f"It assumes that {worst_case_assumption(workspace, plan.node)}."
    )


class Assumption(StoredModel):
    assumption: str
    state: Literal["holds", "wrong", "unknown"]
    found: str


def assumptions(receipt: Receipt) -> list[Assumption]:
    offer, machine = receipt.rental.offer, receipt.hardware
    assert offer  # Only a rented node is tried.
    said = f"{machine.system}, kernel {machine.kernel}" if machine else receipt.reason
    seen: list[_Observation] = [("The machine starts, with SSH and Docker", bool(machine), said)]
    if machine:
        seen += _of_the_machine(offer, machine)
    seen += [*_of_the_sandbox(receipt, offer), *_of_the_end(receipt, offer)]
    states = {True: "holds", False: "wrong", None: "unknown"}
    return [Assumption(assumption=a, state=states[holds], found=found) for a, holds, found in seen]


def _of_the_machine(offer: Offer, machine: NodeHardware) -> Iterator[_Observation]:
    if offer.gpus:
        sizes = [card.memory_mib for card in machine.gpus]
        wanted = MachineNeeds(gpu_memory_gb=offer.gpu_memory_gb)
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


def _of_the_sandbox(receipt: Receipt, offer: Offer) -> Iterator[_Observation]:
    checks = {check.name: check for gate in receipt.gates for check in gate.checks}
    for name, assumption in _CHECKS.items():
        if (check := checks.get(name)) is None:
            if offer.gpus or not name.startswith("gpu-"):
                yield assumption, None, _NOT_REACHED
        elif name == "no-swap":
            # The trial's items are public, so this check passes whatever it finds.
            swap = check.evidence["bytes"]
            found = "unknown" if swap is None else f"{swap // 2**20:,} MiB" if swap else "none"
            yield assumption, None if swap is None else not swap, found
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


def _of_the_end(receipt: Receipt, offer: Offer) -> Iterator[_Observation]:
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
