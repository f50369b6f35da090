"""`sealrun doctor --rent`: an ordinary attempt of a tiny system, to try a provider cheaply."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from sealrun.manifests.errors import BadInput
from sealrun.manifests.evidence.rentals import Needs
from sealrun.manifests.inputs.row import ROW_FILE
from sealrun.manifests.io.files import read_bytes, write_file
from sealrun.manifests.workspace import Workspace
from sealrun.orchestrator.commands.seal import Source, seal
from sealrun.orchestrator.plan import bundled
from sealrun.orchestrator.plan.placement import worst_case_assumption
from sealrun.orchestrator.plan.plan import Plan, Planner
from sealrun.orchestrator.plan.request import RunRequest
from sealrun.orchestrator.render.wording import offer_words
from sealrun.runners.nodes.registry import node_named

LEASE_MINUTES = 15
_POOL = "doctor-trial"
_ITEMS = 20
_DISK_GB = 50
_MARK = "# Written by `sealrun doctor --rent`, which removes it again.\n"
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

[limits]
lease = "{minutes}m"
start_timeout = "2m"
"""


def _cards_to_ask_for(workspace: Workspace, name: str) -> int:
    """One, unless the node has none to offer."""
    workspace.node(name)
    with closing(node_named(workspace, name)) as node:
        if not node.is_rented:
            hint = f"Run `sealrun smoke demo --node {name}` to try it."
            raise BadInput(f"node {name} is not one that is rented", hint=hint)
        try:
            return int(bool(node.offers(Needs(gpus=1, disk_gb=_DISK_GB))))
        except BadInput:
            # Its settings name a machine without cards. Any other fault in them shows in the plan.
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
    gpus = _cards_to_ask_for(workspace, node)
    folder = workspace.rows / f"doctor-{node}"[:64]
    row_file = folder / ROW_FILE
    if folder.exists() and not (row_file.exists() and row_file.read_text().startswith(_MARK)):
        raise BadInput(
            "is a row of yours, and the trial needs its name", place=folder, hint="Rename it."
        )
    _seal_pool(workspace)
    row = _ROW.format(pool=_POOL, gpus=gpus, disk_gb=_DISK_GB, minutes=LEASE_MINUTES)
    write_file(row_file, (_MARK + row).encode())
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
