"""Repairing what differs between the ledger and the disk. This adds lines, and never hides any.

After a crash, signed records are entered. After a rollback, the ledger's lines are put back, and
what stays lost is recorded.
"""

import secrets
from contextlib import suppress
from pathlib import Path

from pydantic import BaseModel

from sealrun.manifests.differences import Mismatch, differences
from sealrun.manifests.errors import BadEvidence, BadInput
from sealrun.manifests.evidence.attempts import AttemptFolder
from sealrun.manifests.evidence.chain import ChainEntry
from sealrun.manifests.evidence.facts import (
    Closed,
    Confirmed,
    Exposed,
    FileFact,
    Lost,
    Opened,
    Reentered,
    Registered,
    Replaced,
    Revealed,
    opening_of,
)
from sealrun.manifests.evidence.journal import Journal
from sealrun.manifests.evidence.ledger import Ledger
from sealrun.manifests.evidence.receipt import Confirmation
from sealrun.manifests.evidence.registration import Registration
from sealrun.manifests.evidence.rentals import Tag
from sealrun.manifests.evidence.scores import Replacement
from sealrun.manifests.evidence.verify import verify
from sealrun.manifests.fields import now
from sealrun.manifests.io.digests import sha256
from sealrun.manifests.replies import keep_older_replies
from sealrun.manifests.workspace import Workspace
from sealrun.teardown.close import enter_end
from sealrun.teardown.orphans import Reaped

_ENTERED_ANEW = {kind.step: kind for kind in (Opened, Exposed, Closed, Revealed)}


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


def _fact_for(workspace: Workspace, ledger: Ledger, path: Path) -> FileFact | None:
    key, named = workspace.public_key, workspace.path_and_hash(path)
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
    return FileFact(**named)


def recover(workspace: Workspace, *, reenter: bool, why: str | None, dry_run: bool) -> list[Reaped]:
    """Lines are put back unasked only if no attempt comes back with them, and nothing is lost."""
    with workspace.locked_ledger(even_if_rolled_back=True) as ledger:
        if not (ledger.forgotten or why):
            return []
        known = ledger.attempts(Opened)
        lines, unreadable = ledger.take_back_forgotten()
        lost = _missing(workspace, ledger, unreadable, why or "")
        known.update(lost.attempts)
        again = [fact.key for fact in ledger.facts(Opened) if fact.key not in known]
        if not why and (lost.attempts or lost.files or lost.lines or (again and not reenter)):
            ledger.require_whole()
        if not dry_run:
            _ = workspace.signer, _folders_of(workspace, lost)
            ledger.write_back(lines)
            for row, attempt in again:
                ledger.add(Reentered(row=row, attempt=attempt), workspace.signer)
            lost = _record_loss(workspace, ledger, unreadable, why) if why else lost
    found = {workspace.relative(workspace.attempt(*key).path): "not in the ledger" for key in again}
    if why and lost.in_words:
        found["the ledger"] = f"lost for good: {lost.in_words}"
    elif lines and not again:
        found["the ledger"] = "lines that it had lost"
    result = "would reap" if dry_run else "entered"
    return [Reaped(what=what, found=words, result=result) for what, words in found.items()]


def _record_loss(workspace: Workspace, ledger: Ledger, unreadable: list[bytes], why: str) -> Lost:
    # Their key went with a `rekey` that was rolled back. What they say was shown still counts.
    for line in unreadable:
        with suppress(ValueError, KeyError):
            entry = ChainEntry.model_validate_json(line)
            fact = _ENTERED_ANEW[entry.step].model_validate(entry.data)
            if fact not in ledger.facts(type(fact)):
                ledger.add(fact, workspace.signer)
    lost = _missing(workspace, ledger, unreadable, why)
    # What is left of an attempt is no evidence, but it may hold the only copy of replies.
    for folder in _folders_of(workspace, lost):
        folder.path.rename(
            folder.path.with_name(f".lost-{folder.path.name}-{secrets.token_hex(2)}")
        )
    if lost.in_words:
        ledger.add(lost, workspace.signer)
    return lost


def _folders_of(workspace: Workspace, lost: Lost) -> list[AttemptFolder]:
    folders = [f for key in lost.attempts if (f := workspace.attempt(*key)).path.is_dir()]
    if live := [folder for folder in folders if folder.is_live()]:
        raise BadInput("is still running", place=live[0].path, hint="Stop it first.")
    return folders


def _missing(workspace: Workspace, ledger: Ledger, unreadable: list[bytes], why: str) -> Lost:
    maybe_alive = {  # In another clone.
        holder.key
        for name, holder in ledger.holders().items()
        if (tag := Tag.parse(name))
        and tag.expires_at > now()
        and not workspace.state().has_attempt(*holder.key)
    }
    of_attempts = Mismatch.FOLDER_MISSING, Mismatch.INCOMPLETE
    found = differences(
        workspace, ledger, *of_attempts, Mismatch.FILE_MISSING, Mismatch.REPLIES_MISSING
    )
    attempts = [
        d.folder.key for d in found if d.kind in of_attempts and d.folder.key not in maybe_alive
    ]
    # An attempt's later records go with it.
    folders = {workspace.attempt(*key).path for key in attempts}
    files = [f.sha256 for f in ledger.files() if (workspace.root / f.path).parents[1] in folders]
    files += [one.sha256 for one in found if one.kind is Mismatch.FILE_MISSING]
    replies = [one.folder.key for one in found if one.kind is Mismatch.REPLIES_MISSING]
    accounted_for = {*attempts, *ledger.lost_replies()}
    return Lost(
        why=why.encode(errors="replace").decode(),
        attempts=attempts,
        files=list(dict.fromkeys(files)),
        replies=[key for key in replies if key not in accounted_for],
        lines=list(map(sha256, unreadable)),
    )
