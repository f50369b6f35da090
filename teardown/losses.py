"""After a rollback or a clean: putting back the ledger's lines, and recording what stays lost."""

import secrets

from sealrun.manifests.errors import BadInput
from sealrun.manifests.evidence.facts import Lost, Opened, Reentered
from sealrun.manifests.evidence.journal import JOURNAL_FILE
from sealrun.manifests.evidence.ledger import Ledger
from sealrun.manifests.io.digests import sha256
from sealrun.manifests.replies import is_here, not_kept
from sealrun.manifests.workspace import RolledBack, Workspace
from sealrun.teardown.orphans import Reaped


def recover(workspace: Workspace, *, reenter: bool, why: str | None) -> list[Reaped]:
    """Lines are put back unasked only if no attempt comes back with them, and nothing is lost."""
    with workspace.locked_ledger(even_if_rolled_back=True) as ledger:
        if not (ledger.forgotten or why):
            return []
        whole = workspace.read_ledger()
        lines, unreadable = whole.take_back_forgotten()
        lost = _missing(workspace, whole, unreadable, why or "")
        known = {fact.key for fact in ledger.facts(Opened)} | set(lost.attempts)
        again = [fact for fact in whole.facts(Opened) if fact.key not in known]
        if not why and (lost.attempts or lost.files or lost.lines or (again and not reenter)):
            raise RolledBack(ledger)
        _set_aside(workspace, lost)
        ledger = whole
        ledger.write_back(lines)
        for fact in again:
            ledger.add(Reentered(row=fact.row, attempt=fact.attempt), workspace.signer)
        done = [
            Reaped(what=_name(workspace, fact.key), found="not in the ledger", result="entered")
            for fact in again
        ]
        if why and (lost.attempts or lost.files or lost.lines or lost.replies):
            ledger.add(lost, workspace.signer)
            done.append(
                Reaped(what="the ledger", found=lost.in_words, result="entered", detail=why)
            )
        elif lines and not again:
            done.append(Reaped(what="the ledger", found="lines that it lost", result="entered"))
        return done


def _name(workspace: Workspace, key: tuple[str, int]) -> str:
    return workspace.relative(workspace.attempt(*key).path)


def _missing(workspace: Workspace, ledger: Ledger, unreadable: list[bytes], why: str) -> Lost:
    closed, on_record = ledger.closed(), ledger.lost_attempts()
    attempts = [
        fact.key
        for fact in ledger.facts(Opened)
        if fact.key not in on_record
        and (
            not ((folder := workspace.attempt(*fact.key)).path / JOURNAL_FILE).exists()
            or (fact.key in closed and not folder.receipt_file.exists())
        )
    ]
    gone = {fact.sha256 for fact in ledger.files() if not (workspace.root / fact.path).exists()}
    return Lost(
        why=why.encode(errors="replace").decode(),
        attempts=attempts,
        files=sorted(gone),
        replies=[
            folder.key
            for folder, digest in not_kept(workspace, ledger, gone)
            if not is_here(folder, digest) and folder.key not in ledger.lost_replies()
        ],
        lines=list(map(sha256, unreadable)),
    )


def _set_aside(workspace: Workspace, lost: Lost) -> None:
    """What is left of a lost attempt is no evidence, but it may hold the only copy of replies."""
    folders = [f for key in lost.attempts if (f := workspace.attempt(*key)).path.is_dir()]
    if live := [folder for folder in folders if folder.is_live()]:
        raise BadInput("is still running", place=live[0].path, mend="Stop it first.")
    for folder in folders:
        name = f".lost-{folder.path.name}-{secrets.token_hex(2)}"
        folder.path.rename(folder.path.with_name(name))
