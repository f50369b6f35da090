"""After a rollback or a clean: putting back the ledger's lines, and recording what stays lost."""

import secrets
from contextlib import suppress

from sealrun.manifests.differences import (
    Mismatch,
    differences,
)
from sealrun.manifests.errors import BadInput
from sealrun.manifests.evidence.attempts import AttemptFolder
from sealrun.manifests.evidence.chain import Entry
from sealrun.manifests.evidence.facts import Closed, Exposed, Lost, Opened, Reentered, Revealed
from sealrun.manifests.evidence.ledger import Ledger
from sealrun.manifests.evidence.rentals import Tag
from sealrun.manifests.fields import now
from sealrun.manifests.io.digests import sha256
from sealrun.manifests.workspace import Workspace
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
            ledger.require_whole()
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
