"""Reaping, for `sealrun reap`, for a watchdog, and before a new rental."""

from collections.abc import Container
from contextlib import closing, suppress
from functools import partial
from typing import Any

from sealrun.manifests.errors import SealrunError
from sealrun.manifests.evidence import steps
from sealrun.manifests.evidence.attempts import AttemptFolder
from sealrun.manifests.evidence.journal import Journal
from sealrun.manifests.evidence.receipt import RunConfig
from sealrun.manifests.fields import now
from sealrun.manifests.inputs.model_manifest import MANIFEST_FILE, ModelManifest
from sealrun.manifests.progress import Listener, StageStarted, Warned, ignore
from sealrun.manifests.workspace import Workspace
from sealrun.orchestrator.plan.placement import choose_node
from sealrun.orchestrator.plan.request import RunRequest
from sealrun.orchestrator.plan.rows import load_row
from sealrun.orchestrator.plan.tokens import TokenCounter
from sealrun.orchestrator.pools import open_pool
from sealrun.orchestrator.prompting import protocol_of, requester
from sealrun.orchestrator.results.runs import Run
from sealrun.runners.client.requests import MadeOnDemand
from sealrun.runners.client.result_writer import ResultWriter
from sealrun.runners.nodes.registry import node_named
from sealrun.teardown.orphans import Reaped, noting_failure
from sealrun.teardown.overdue import MARGIN, Overdue, overdue_rentals, release_by_tag
from sealrun.teardown.reap import Reaper


def reaper(workspace: Workspace, on_progress: Listener, **options: Any) -> Reaper:
    return Reaper(workspace, on_progress, partial(_writer, workspace), **options)


def reap(workspace: Workspace, on_progress: Listener, **options: Any) -> list[Reaped]:
    reaped = reaper(workspace, on_progress, **options).run()
    return _with_hung_ones(workspace, reaped, dry_run=options.get("dry_run", False))


def release_overdue(workspace: Workspace, request: RunRequest, on_progress: Listener) -> bool:
    """Tries, and says so, if the request would rent. What stays unconfirmed stops nothing."""
    overdue = overdue_rentals(workspace)
    if not (overdue and _would_rent(workspace, request, overdue)):
        return False
    on_progress(StageStarted("reap"))
    ours = reaper(workspace, ignore)
    # Without its journal, a machine is found only by asking every node.
    all_known = all(one.rental for one in overdue)
    reaped = ours.finish([one.folder for one in overdue]) if all_known else ours.run()
    warn_of(_with_hung_ones(workspace, reaped, dry_run=False), on_progress)
    return True


def warn_of(reaped: list[Reaped], on_progress: Listener) -> None:
    for one in reaped:
        if one.result != "left alone":
            on_progress(Warned(f"{one.what}: {one.found}, {one.result}; {one.detail}"))


def _would_rent(workspace: Workspace, request: RunRequest, overdue: list[Overdue]) -> bool:
    if request.node is None and any(one.folder.key[0] == request.row for one in overdue):
        return True  # A resume or a retry takes the node of the row's last attempt.
    with suppress(SealrunError):  # The plan will say what is wrong.
        if request.node:
            node = node_named(workspace, request.node)
        elif (row := load_row(workspace, request.row)).serve:
            node = choose_node(workspace, row, None)
        else:
            return False
        with closing(node):
            return node.is_rented
    return False


def _with_hung_ones(workspace: Workspace, reaped: list[Reaped], *, dry_run: bool) -> list[Reaped]:
    """A controller that is suspended or hung keeps its attempt, but not its machine."""
    found = "a live attempt past its lease"
    left_alone = {one.what: one for one in reaped if one.result == "left alone"}
    for one in overdue_rentals(workspace):
        what = workspace.relative(one.folder.path)
        if not (one.rental and what in left_alone and one.tag.expires_at + MARGIN < now()):
            continue
        reaped.remove(left_alone[what])
        if dry_run:
            reaped.append(Reaped(what=what, found=found, result="would reap"))
            continue
        with noting_failure(reaped, what, found):
            end = release_by_tag(workspace, one.rental, one.folder, one.tag.expires_at)
            reaped.append(Reaped(what=what, found=found, result=end.status, detail=end.detail))
    return reaped


def _writer(workspace: Workspace, folder: AttemptFolder, config: RunConfig) -> ResultWriter | None:
    """Only a row's protocol can parse the replies that are still on a dead attempt's node."""
    if config.driven:  # Only the dead controller knew which queries they answer.
        return None
    pool = workspace.pool_with_hash(config.pool, config.pins.pool)
    items, row, counter = open_pool(workspace, pool), folder.row(), None
    with suppress(SealrunError):  # The floor from a text's size holds without it.
        manifest = ModelManifest.load(folder.pins / MANIFEST_FILE, row)
        counter = TokenCounter.of(
            row, manifest, workspace.rows / config.row, items, pool.record.task.name
        )
    skipped: Container[int] = ()
    if config.measured_ahead and (before := config.links.resumes):
        skipped = Run.open(workspace, folder.sibling(before).path).measured_ahead
    positions = config.positions(skipped)
    asked, protocol = items.at(positions), protocol_of(row, pool.record)
    protocol.habits = Journal(folder.path).last(steps.LEARNED)
    requests = MadeOnDemand(asked, requester(protocol, pool.record))
    return ResultWriter(protocol.parser, asked.ids, requests, positions, counter)
