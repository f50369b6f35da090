"""Whether an attempt's files are still what its controller wrote, before anything is signed."""

from contextlib import suppress

from sealrun.manifests.differences import (
    Mismatch,
    differences,
)
from sealrun.manifests.errors import SealrunError
from sealrun.manifests.evidence import steps
from sealrun.manifests.evidence.attempts import AttemptFolder
from sealrun.manifests.evidence.journal import Journal
from sealrun.manifests.evidence.receipt import Outcome
from sealrun.manifests.evidence.result_log import ResultLog, ResultsChanged
from sealrun.manifests.workspace import Workspace


def tampering(workspace: Workspace, folder: AttemptFolder, journal: Journal) -> Outcome | None:
    """The outcome of an attempt that was tampered with. Such an attempt is never scored."""
    earlier = journal.last(steps.ENDED)
    if earlier and earlier.fault == "evidence":
        return earlier
    reason = _what_changed(workspace, folder, journal)
    return Outcome(status="failed", fault="evidence", reason=reason) if reason else None


def _what_changed(workspace: Workspace, folder: AttemptFolder, journal: Journal) -> str | None:
    if journal.was_cut:
        return "the end of its journal was cut off"
    if changed := folder.changed_files(journal.config):
        return f"changed while it was open: {', '.join(changed)}"
    try:
        ResultLog(folder, journal, parse=False).drop_unbound()
    except ResultsChanged as error:
        return error.cause
    with suppress(SealrunError):
        ledger = workspace.read_ledger()
        for found in differences(workspace, ledger, Mismatch.CHECKPOINT_MISSING, of=journal):
            return found.cause
    return None
