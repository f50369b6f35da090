"""After a rollback or a clean: putting back the ledger's lines, and recording what stays lost."""

import secrets
from contextlib import suppress

from sealrun.manifests.errors import BadEvidence, BadInput
from sealrun.manifests.evidence.attempts import AttemptFolder
from sealrun.manifests.evidence.chain import Entry
from sealrun.manifests.evidence.facts import Closed, Exposed, Lost, Opened, Reentered, Revealed
from sealrun.manifests.evidence.journal import JOURNAL_FILE
from sealrun.manifests.evidence.ledger import Ledger
from sealrun.manifests.evidence.receipt import Receipt
from sealrun.manifests.evidence.rentals import Tag
from sealrun.manifests.fields import now
from sealrun.manifests.io.digests import sha256, sha256_file
from sealrun.manifests.replies import is_here, not_kept
from sealrun.manifests.workspace import RolledBack, Workspace
from sealrun.teardown.orphans import Reaped

_ENTERED_ANEW = {kind.step: kind for kind in (Opened, Exposed, Closed, Revealed)}


def recover(workspace: Workspace, *, reenter: bool, why: str | None, dry_run: bool) -> list[Reaped]:
    """Lines are put back unasked only if no attempt comes back with them, and nothing is lost."""
    with workspace.locked_ledger(even_if_rolled_back=True) as ledger:
        if not (ledger.forgotten or why):
            return []
        known = {fact.key for fact in ledger.facts(Opened)}
        lines, unreadable = ledger.take_back_forgotten()
        lost = _missing(workspace, ledger, unreadable, why or "")
        again = [
            key for f in ledger.facts(Opened) if (key := f.key) not in {*known, *lost.attempts}
        ]
        if not why and (lost.attempts or lost.files or lost.lines or (again and not reenter)):
            raise RolledBack(ledger)
        if not dry_run:
            _ = workspace.signer, _folders_of(workspace, lost)
            ledger.write_back(lines)
            for row, attempt in again:
                ledger.add(Reentered(row=row, attempt=attempt), workspace.signer)
            lost = _record(workspace, ledger, unreadable, why) if why else lost
    found = {workspace.relative(workspace.attempt(*key).path): "not in the ledger" for key in again}
    if why and lost.in_words:
        found["the ledger"] = f"lost for good: {lost.in_words}"
    elif lines and not again:
        found["the ledger"] = "lines that it had lost"
    result = "would reap" if dry_run else "entered"
    return [Reaped(what=what, found=words, result=result) for what, words in found.items()]


def _record(workspace: Workspace, ledger: Ledger, unreadable: list[bytes], why: str) -> Lost:
    # Their key went with a `rekey` that was rolled back. What they say was shown still counts.
    for line in unreadable:
        with suppress(ValueError, KeyError):
            entry = Entry.model_validate_json(line)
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
    closed, passed_over = ledger.closed(), set(ledger.lost_attempts())
    for name, holder in ledger.holders().items():
        tag = Tag.parse(name)
        if tag and tag.expires_at > now() and not workspace.state().has_attempt(*holder.key):
            passed_over.add(holder.key)  # It may be alive in another clone.
    attempts = [
        fact.key
        for fact in ledger.facts(Opened)
        if fact.key not in passed_over
        and not _is_whole(workspace, workspace.attempt(*fact.key), fact.key in closed)
    ]
    folders = {workspace.attempt(*key).path for key in attempts}
    paths = {fact.sha256: workspace.root / fact.path for fact in ledger.files()}
    return Lost(
        why=why.encode(errors="replace").decode(),
        attempts=attempts,
        files=[h for h, path in paths.items() if not path.exists() or path.parents[1] in folders],
        replies=[
            folder.key
            for folder, digest in not_kept(workspace, ledger)
            if not is_here(folder, digest) and folder.key not in {*attempts, *ledger.lost_replies()}
        ],
        lines=list(map(sha256, unreadable)),
    )


def _is_whole(workspace: Workspace, folder: AttemptFolder, is_closed: bool) -> bool:
    """A reset to a commit from the middle of a run leaves its receipt beside an older journal."""
    if not is_closed:
        return (folder.path / JOURNAL_FILE).exists()
    with suppress(FileNotFoundError, BadEvidence):
        signed = workspace.public_key.open(folder.receipt_file.read_bytes(), Receipt, folder.path)
        return all(sha256_file(folder.path / n) == digest for n, digest in signed.subjects.items())
    return False
