"""`sealrun reap`, with the protocol that the teardown needs to judge a dead attempt's replies."""

from contextlib import suppress
from functools import partial
from typing import Any

from sealrun.manifests.errors import SealrunError
from sealrun.manifests.evidence import steps
from sealrun.manifests.evidence.attempts import AttemptFolder
from sealrun.manifests.evidence.journal import Journal
from sealrun.manifests.evidence.receipt import Intent
from sealrun.manifests.inputs.model_manifest import MANIFEST_FILE, ModelManifest
from sealrun.manifests.workspace import Workspace
from sealrun.orchestrator.plan.tokens import TokenCounter
from sealrun.orchestrator.protocols.registry import protocol_of
from sealrun.runners.client.requests import MadeOnDemand
from sealrun.runners.client.result_writer import ResultWriter
from sealrun.runners.progress import Progress
from sealrun.teardown.orphans import Reaped
from sealrun.teardown.reap import Reaper


def reap(workspace: Workspace, progress: Progress, **options: Any) -> list[Reaped]:
    return Reaper(workspace, progress, partial(_writer, workspace), **options).run()


def _writer(workspace: Workspace, folder: AttemptFolder, intent: Intent) -> ResultWriter:
    pool = workspace.pool_with_hash(intent.pool, intent.pins.pool)
    items, row, counter = pool.open(workspace.pool_key), folder.row(), None
    with suppress(SealrunError):  # The floor from a text's size holds without it.
        manifest = ModelManifest.load(folder.pins / MANIFEST_FILE, row)
        counter = TokenCounter.of(row, manifest, workspace.rows / intent.row, items)
    asked, protocol = items.at(intent.positions), protocol_of(row)
    protocol.habits = Journal(folder.path).last(steps.LEARNED)
    requests = MadeOnDemand(asked, protocol.request)
    return ResultWriter(protocol.judge, asked.ids, requests, intent.positions, counter)
