"""`status`, `stop` and `logs`. They read only the files that an attempt keeps on the controller."""

import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import datetime
from decimal import Decimal
from pathlib import Path
from typing import Literal

from sealrun.manifests.errors import BadInput, SealrunError
from sealrun.manifests.evidence import steps
from sealrun.manifests.evidence.attempts import AttemptFolder
from sealrun.manifests.evidence.journal import Journal
from sealrun.manifests.evidence.receipt import Mode, Receipt
from sealrun.manifests.evidence.results import (
    charge_for,
    is_note,
    parse_note,
    read_lines,
    read_results,
)
from sealrun.manifests.evidence.stages import STAGE_NAMES
from sealrun.manifests.fields import Usd
from sealrun.manifests.workspace import Workspace
from sealrun.orchestrator.attempt.live import LiveStatus, ask_to_stop, live_status
from sealrun.runners.client.log_copy import BUILD_LOG, START_LOG
from sealrun.teardown.shred import LOG_FILE

_POLL_EVERY_S = 0.2
# "dead" and "unconfirmed" need `reap`. "elsewhere" is another clone's, as it stood when copied.
AttemptState = Literal["running", "kept", "dead", "unconfirmed", "elsewhere"]
_PAUSED = "Items are being timed, so the log stays on the node until the run ends."
_WITHHELD = "What it printed after its first sealed item may quote the items. --all shows it."


class ActiveAttempt(LiveStatus):
    row: str
    attempt: int
    state: AttemptState
    mode: Mode
    node: str
    minutes: float
    # Of the whole rental, with the attempts that kept its node.
    usd: Usd
    usd_per_hour: Usd
    until: datetime


def status(workspace: Workspace) -> tuple[list[ActiveAttempt], list[str]]:
    """Also says which attempts could not be read."""
    held = {fact.key for fact in workspace.read_ledger().holders().values()}
    found, unreadable = [], []
    for folder in workspace.attempts():
        if folder.key in held or not folder.receipt_file.exists():
            try:
                found.append(_active_attempt(workspace, folder))
            except (SealrunError, OSError, ValueError) as error:
                unreadable.append(f"{workspace.relative(folder.path)}: {error}")
    return found, unreadable


def _active_attempt(workspace: Workspace, folder: AttemptFolder) -> ActiveAttempt:
    is_live, journal = folder.is_live(), Journal(folder.path)
    config, release, until = journal.config, journal.last(steps.RELEASED), journal.now()
    cost = journal.cost(until)
    stages = [entry.step for entry in journal.entries if entry.step in STAGE_NAMES]
    live = (live_status(folder) if is_live else None) or LiveStatus(stage=stages[-1])
    state: AttemptState = "running" if is_live else "dead"
    if not (is_live or workspace.made_here(folder)):
        is_over = journal.lease_ends_at < until
        awaited = "`git pull`, or `sealrun reap`" if is_over else "the clone that runs it"
        state, live = "elsewhere", live.replace(waiting_for=awaited)
    if release and folder.receipt_file.exists() and not is_live:
        state = "kept" if release.kept_until else "unconfirmed"
        live = LiveStatus(stage="", waiting_for="its next attempt" if release.kept_until else "")
    on_items = Decimal(0)
    if journal.has(steps.STREAM) and not journal.has(steps.STREAMED):
        if config.hosted:
            on_items += charge_for(read_results(folder.raw_file), config.hosted)
        if config.judge:
            notes = map(parse_note, filter(is_note, read_lines(folder.raw_file)))
            on_items += charge_for([n.result for n in notes if n.result], config.judge.hosted)
    return ActiveAttempt(
        **dict(live),
        row=config.row,
        attempt=config.attempt,
        state=state,
        mode=config.mode,
        node=config.rental.node,
        minutes=round((until - journal.entries[0].at).total_seconds() / 60, 2),
        usd=cost.rental_usd + cost.judge_usd + on_items,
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
            time.sleep(_POLL_EVERY_S)
        if not folder.receipt_file.exists():
            raise ControllerDied(
                "ended without a receipt", place=folder.path, hint="Run `sealrun reap`."
            )
    return [folder.receipt(workspace.public_key) for folder in running]


class ControllerDied(SealrunError):
    exit_status = 5


def attempt_of(workspace: Workspace, row: str, number: int | None) -> AttemptFolder:
    """Without a number, the row's last one."""
    folders = [folder for folder in workspace.attempts(row) if number in (None, folder.key[1])]
    if not folders:
        cause = f"{row} has no attempt {number}" if number else f"{row} has no attempt yet"
        raise BadInput(cause, hint="`sealrun attempts` lists them.")
    return workspace.read_ledger().in_opening_order(folders)[-1]


def _read(path: Path, offset: int = 0) -> bytes:
    with suppress(FileNotFoundError), path.open("rb") as file:
        file.seek(offset)
        return file.read()
    return b""


def output_of(
    folder: AttemptFolder, note: Callable[[str], None], *, follow: bool, everything: bool
) -> Iterator[bytes]:
    shown, paused = {BUILD_LOG: 0, START_LOG: 0}, False
    while True:
        is_running = not folder.receipt_file.exists() and folder.is_live()
        for name, offset in shown.items():
            new = _read(folder.private / name, offset)
            shown[name] += len(new)
            yield new
        if not paused and is_running and (live := live_status(folder)) and live.stage == "stream":
            paused = True
            note(_PAUSED)
        if not (is_running and follow):
            break
        time.sleep(_POLL_EVERY_S)
    if is_running:
        return
    if not folder.private.is_dir():
        note("Its private folder is not in this copy of the workspace.")
    rest = _read(folder.private / LOG_FILE).removeprefix(_read(folder.private / START_LOG))
    journal = Journal(folder.path)
    if everything or journal.config.pool_is_public or not journal.has(steps.STREAM):
        yield rest
    elif rest:
        note(_WITHHELD)
