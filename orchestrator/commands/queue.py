"""The queue: the submissions that have no complete run. It is read, and never stored."""

import tomllib
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

from sealrun.manifests.errors import BadEvidence, BadInput, OverBudget, SealrunError, StillNeeded
from sealrun.manifests.evidence.facts import NotStarted, Opened
from sealrun.manifests.evidence.ledger import Ledger
from sealrun.manifests.evidence.receipt import Receipt
from sealrun.manifests.evidence.rentals import Tag
from sealrun.manifests.fields import now
from sealrun.manifests.inputs.pools import RECORD_FILE, Pool
from sealrun.manifests.inputs.row import ROW_FILE, Submission
from sealrun.manifests.io.digests import sha256_file
from sealrun.manifests.io.files import read_text
from sealrun.manifests.workspace import Workspace
from sealrun.orchestrator.commands import accept
from sealrun.orchestrator.commands.accept.standing import demo_pools
from sealrun.orchestrator.commands.submissions import Merged, collect
from sealrun.orchestrator.plan.next_step import MOST_FAILURES, is_the_rows_own, next_step
from sealrun.orchestrator.plan.request import RunRequest
from sealrun.orchestrator.redaction import redacted
from sealrun.orchestrator.render.queue import QueueState, Waiting
from sealrun.orchestrator.render.reply import reply_to
from sealrun.orchestrator.render.templating import render

_LONGEST_REASON = 400
Standing = tuple[QueueState, str]


def _words(case: str, **values: Any) -> str:
    text = " ".join(render("queue.txt", case=case, **values).split())
    return text[:_LONGEST_REASON] + "..." * (len(text) > _LONGEST_REASON)


def _as_submitted(workspace: Workspace, row: str) -> Waiting | None:
    """Only as far as it takes to tell, since a board has a thousand rows that are done."""
    with suppress(SealrunError, ValueError, KeyError):
        data = tomllib.loads(read_text(workspace.rows / row / ROW_FILE))
        sent, title = Submission.model_validate(data["submission"]), str(data.get("title") or row)
        return Waiting(row, title, sent.by, str(data["pool"]), "waiting", "", sent.at, sent.url)
    return None


def submitted(workspace: Workspace) -> list[Waiting]:
    names = sorted(path.parent.name for path in workspace.rows.glob(f"*/{ROW_FILE}"))
    return [one for name in names if (one := _as_submitted(workspace, name))]


def unmeasured(workspace: Workspace) -> list[Waiting]:
    """The accepted rows that lack a complete run on their pool, the oldest first."""
    ledger = workspace.read_ledger()
    closed, counting, withdrawn = ledger.closed(), ledger.counting_attempts(), ledger.withdrawn()
    rows = [one for one in submitted(workspace) if one.row not in withdrawn]
    pools = {}
    for name in {one.pool for one in rows}:
        with suppress(BadInput):
            pools[name] = workspace.pool(name or "").record.asked_as

    def is_measured(one: Waiting) -> bool:
        number = counting.get((one.row, *pools.get(one.pool, ("", 0))))
        return number is not None and closed[one.row, number].status == "complete"

    never = datetime.min.replace(tzinfo=UTC)
    return sorted((one for one in rows if not is_measured(one)), key=lambda one: one.since or never)


def queue_of(workspace: Workspace) -> list[Waiting]:
    """In the order in which a campaign takes them. Those that cannot move come last."""
    ledger = workspace.read_ledger()
    merged = [_not_accepted(one) for one in collect(workspace, dry_run=True)]
    replaced = {one.row for one in merged if one.state == "merged"}
    found = []
    for one in unmeasured(workspace):
        if one.row in replaced:
            continue
        try:
            found.append(_by_its_attempts(workspace, ledger, one))
        except Exception as error:  # No one row may hide the others.
            state, reason = _why_not_started(workspace, error)
            found.append(replace(one, state=state, reason=reason))
    return sorted([*found, *merged], key=lambda one: (one.is_stuck, one.state != "measuring"))


def _not_accepted(merged: Merged) -> Waiting:
    row, ending = merged.row, merged.ending
    one = Waiting(row, row, merged.by, None, "merged", _words("merged"), merged.at, merged.url)
    if isinstance(ending, accept.Accepted):
        return replace(one, pool=ending.pool)
    if isinstance(ending, StillNeeded):
        return replace(one, state="held", reason=_words("not taken in"), reply=merged.reply)
    state: QueueState = "needs a grant" if isinstance(ending, accept.NeedsGrant) else "refused"
    asks = ending.asks if isinstance(ending, accept.NotAllowed) else []
    reason = _words("not accepted", state=state, keys=list(dict.fromkeys(a.key for a in asks)))
    return replace(one, state=state, reason=reason, reply=merged.reply)


def _by_its_attempts(workspace: Workspace, ledger: Ledger, one: Waiting) -> Waiting:
    opened = [(at, fact) for _, at, fact in ledger.dated(Opened) if fact.row == one.row]
    if opened and (last := opened[-1][1]).key not in ledger.closed():
        folder, tag = workspace.attempt(*last.key), Tag.parse(last.tag)
        is_in_time = tag and tag.expires_at > now()
        if folder.is_live() if workspace.made_here(folder) else is_in_time:
            return replace(one, state="measuring", reason=_words("measuring", at=opened[-1][0]))
        return replace(one, reason=_words("cut off"))
    if one.pool in demo_pools() and not (workspace.pools / one.pool / RECORD_FILE).exists():
        return replace(one, reason=_words("waiting"))  # The campaign seals it.
    pool, request = workspace.pool(one.pool or ""), RunRequest(one.row, pool=one.pool)
    step = next_step(workspace, request, pool, retry=False, may_pin=False)
    if isinstance(step, Receipt):
        is_refused = is_the_rows_own(step)
        reason = _words("refused" if is_refused else "held", receipt=step, most=MOST_FAILURES)
        reply = reply_to(workspace, workspace.attempt(step.row, step.attempt))
        return replace(one, state="refused" if is_refused else "held", reason=reason, reply=reply)
    if note := _note_in_force(workspace, ledger, one.row):
        return replace(one, state="held" if note.needs_a_person else "waiting", reason=note.reason)
    return replace(one, reason=_words("resumes" if step.resumes else "waiting"))


def _why_not_started(workspace: Workspace, error: Exception) -> Standing:
    """A provider's or a budget's figures are not for the public, and change from run to run."""
    if isinstance(error, OverBudget):
        return "held", _words("budget")
    if isinstance(error, BadEvidence):
        return "held", _words("evidence")
    if not isinstance(error, SealrunError):
        return "held", _words("not started", cause="")
    if not isinstance(error, BadInput):
        return "waiting", _words("no machine")
    cause = "" if error.may_quote_items else redacted(error.cause, workspace)
    return "held", _words("not started", cause=cause.rstrip(".?"))


def _note_in_force(workspace: Workspace, ledger: Ledger, row: str) -> NotStarted | None:
    """Unless the row has been changed or has had an attempt since."""
    notes = [fact for fact in ledger.facts(NotStarted) if fact.row == row]
    is_in_force = notes and notes[-1].replace(**_now(workspace, ledger, row)) == notes[-1]
    return notes[-1] if is_in_force else None


def _now(workspace: Workspace, ledger: Ledger, row: str) -> dict[str, Any]:
    return {
        "row_sha256": sha256_file(workspace.rows / row / ROW_FILE),
        "attempts": sum(fact.row == row for fact in ledger.facts(Opened)),
    }


def note_not_started(workspace: Workspace, row: str, pool: Pool, error: Exception) -> bool:
    """Without an attempt there is no receipt to tell the author why. False if it was known."""
    if (one := _as_submitted(workspace, row)) is None or one.pool != pool.folder.name:
        return True
    state, reason = _why_not_started(workspace, error)
    with workspace.locked_ledger() as ledger:
        note = NotStarted(
            row=row, reason=reason, needs_a_person=state == "held", **_now(workspace, ledger, row)
        )
        if is_new := note != _note_in_force(workspace, ledger, row):
            ledger.add(note, workspace.signer)
    return is_new
