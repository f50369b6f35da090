"""`status` and `stop`: the attempts that are under way, and the nodes that are still held."""

import time
from contextlib import suppress
from datetime import datetime
from decimal import Decimal
from typing import Literal

from sealrun.manifests.errors import BadInput, SealrunError
from sealrun.manifests.evidence import steps
from sealrun.manifests.evidence.attempts import AttemptFolder
from sealrun.manifests.evidence.journal import Journal
from sealrun.manifests.evidence.receipt import Mode, Receipt
from sealrun.manifests.evidence.results import charge_for, read_results
from sealrun.manifests.fields import Usd
from sealrun.manifests.workspace import Workspace
from sealrun.orchestrator.attempt.live import Doing, ask_to_stop, doing_of

_LOOK_EVERY_S = 0.2
# "dead" and "unconfirmed" need `reap`. "elsewhere" is another clone's, as it stood when copied.
State = Literal["running", "kept", "dead", "unconfirmed", "elsewhere"]


class Underway(Doing):
    row: str
    attempt: int
    state: State
    mode: Mode
    node: str
    minutes: float
    # Of the whole rental, with the attempts that kept its node.
    usd: Usd
    usd_per_hour: Usd
    until: datetime


def status(workspace: Workspace) -> tuple[list[Underway], list[str]]:
    """Also says which attempts could not be read."""
    held = {fact.key for fact in workspace.read_ledger().holders().values()}
    found, unreadable = [], []
    for folder in workspace.attempts():
        if folder.key in held or not folder.receipt_file.exists():
            try:
                found.append(_underway(workspace, folder))
            except (SealrunError, OSError, ValueError) as error:
                unreadable.append(f"{workspace.relative(folder.path)}: {error}")
    return found, unreadable


def _underway(workspace: Workspace, folder: AttemptFolder) -> Underway:
    is_live, journal = folder.is_live(), Journal(folder.path)
    config, release, until = journal.config, journal.last(steps.RELEASED), journal.now()
    cost = journal.cost(until)
    stages = [entry.step for entry in journal.entries if entry.step in steps.STAGE_NAMES]
    doing = (doing_of(folder) if is_live else None) or Doing(stage=stages[-1])
    state: State = "running" if is_live else "dead"
    if not (is_live or workspace.made_here(folder)):
        is_over = journal.lease_ends_at < until
        awaited = "`git pull`, or `sealrun reap`" if is_over else "the clone that runs it"
        state, doing = "elsewhere", doing.replace(waiting_for=awaited)
    if release and folder.receipt_file.exists() and not is_live:
        state = "kept" if release.kept_until else "unconfirmed"
        doing = Doing(stage="", waiting_for="its next attempt" if release.kept_until else "")
    on_items = Decimal(0)
    if config.hosted and journal.has(steps.STREAM) and not journal.has(steps.STREAMED):
        on_items = charge_for(read_results(folder.raw_file), config.hosted)
    return Underway(
        **dict(doing),
        row=config.row,
        attempt=config.attempt,
        state=state,
        mode=config.mode,
        node=config.rental.node,
        minutes=round((until - journal.entries[0].at).total_seconds() / 60, 2),
        usd=cost.rental_usd + on_items,
        usd_per_hour=cost.usd_per_hour,
        until=(release and release.kept_until) or journal.lease_ends_at,
    )


def stop(workspace: Workspace, row: str) -> list[Receipt]:
    """Returns once each of the row's running attempts has ended."""
    open_ones = [f for f in workspace.attempts(row) if not f.receipt_file.exists()]
    if not (running := [folder for folder in open_ones if folder.is_live()]):
        hint = "`sealrun status` shows what is. `sealrun reap --kept` releases a kept node."
        if any(map(workspace.made_here, open_ones)):
            hint = "One of its attempts died. Run `sealrun reap` to finish it."
        elif open_ones:
            hint = "One of its attempts is another clone's. Stop it there."
        raise BadInput(f"no attempt of {row} is running", hint=hint)
    for folder in running:
        with suppress(FileNotFoundError):  # It has just ended.
            ask_to_stop(folder)
    for folder in running:
        while not folder.receipt_file.exists() and folder.is_live():
            time.sleep(_LOOK_EVERY_S)
        if not folder.receipt_file.exists():
            raise Died("ended without a receipt", place=folder.path, hint="Run `sealrun reap`.")
    return [folder.receipt(workspace.public_key) for folder in running]


class Died(SealrunError):
    exit_status = 5
