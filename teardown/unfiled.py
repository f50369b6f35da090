"""Entering signed records that a crash kept out of the ledger. This adds, and never hides."""

from contextlib import suppress
from pathlib import Path

from pydantic import BaseModel

from sealrun.manifests.differences import (
    Mismatch,
    differences,
)
from sealrun.manifests.errors import BadEvidence
from sealrun.manifests.evidence.attempts import AttemptFolder
from sealrun.manifests.evidence.facts import (
    Confirmed,
    Filed,
    Reentered,
    Registered,
    Replaced,
    opening_of,
)
from sealrun.manifests.evidence.journal import Journal
from sealrun.manifests.evidence.ledger import Ledger
from sealrun.manifests.evidence.receipt import Confirmation
from sealrun.manifests.evidence.registration import Registration
from sealrun.manifests.evidence.scores import Replacement
from sealrun.manifests.evidence.verify import verify
from sealrun.manifests.io.digests import sha256_file
from sealrun.manifests.replies import keep_older_replies
from sealrun.manifests.workspace import Workspace
from sealrun.teardown.filing import enter_end


def reconcile_ledger(workspace: Workspace, *, attempts: bool = False) -> list[str]:
    """Their paths. What does not verify, or does not come next, stays for `audit` to report."""
    entered = []
    with workspace.locked_ledger() as ledger:
        for found in differences(workspace, ledger, Mismatch.NOT_OPENED) if attempts else ():
            with suppress(BadEvidence, OSError):
                if _reenter(workspace, ledger, found.folder):
                    entered.append(workspace.relative(found.path))
        keep_older_replies(workspace, ledger, quickly=True)
        for found in differences(workspace, ledger, Mismatch.FILE_NOT_ENTERED):
            with suppress(BadEvidence):
                if fact := _fact_for(workspace, ledger, found.path):
                    ledger.add(fact, workspace.signer)
                    entered.append(fact.path)
    return entered


def _reenter(workspace: Workspace, ledger: Ledger, folder: AttemptFolder) -> bool:
    journal, receipt = Journal(folder.path, workspace.signer), None
    if folder.receipt_file.exists():
        roots = workspace.timestamp_roots()
        receipt = verify(folder.path, workspace.public_key, roots, private=False).receipt
    if workspace.attempt(*opening_of(journal).key) != folder or not (receipt or journal.is_signed):
        return False
    ledger.add(Reentered(row=folder.key[0], attempt=folder.key[1]), workspace.signer)
    ledger.add(opening_of(journal), workspace.signer)
    if receipt:
        enter_end(workspace, ledger, folder, receipt)
    return True


def _fact_for(workspace: Workspace, ledger: Ledger, path: Path) -> Filed | None:
    key, named = (
        workspace.public_key,
        {"path": workspace.relative(path), "sha256": sha256_file(path)},
    )
    if named["sha256"] in {fact.sha256 for fact in ledger.files()}:
        return None
    record: BaseModel
    if path.is_relative_to(workspace.registrations):
        terms = key.open(path.read_bytes(), Registration, path).predicate
        before = [None, *(f.sha256 for f in ledger.facts(Registered) if f.row == terms.row)]
        return Registered(row=terms.row, **named) if terms.previous_sha256 == before[-1] else None
    if path.is_relative_to(workspace.reaped):
        record = key.open(path.read_bytes(), Confirmation, path).predicate
    else:
        verified = verify(path.parent.parent, key, workspace.timestamp_roots(), private=False)
        receipt, record = verified.receipt, verified.later[f"{path.parent.name}/{path.name}"]
        folder = workspace.attempt(receipt.row, receipt.attempt)
        if folder.path != path.parent.parent or folder.is_live():
            return None
        if isinstance(record, Replacement):
            return Replaced(row=receipt.row, attempt=receipt.attempt, **named)
    if isinstance(record, Confirmation):
        return Confirmed(tag=record.tag, further_usd=record.further_usd, **named)
    return Filed(**named)
