"""Rentals that should have ended: finding them, saying so, and releasing one by its tag alone."""

import re
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path

from sealrun.manifests.errors import SealrunError
from sealrun.manifests.evidence import steps
from sealrun.manifests.evidence.attempts import AttemptFolder
from sealrun.manifests.evidence.chain import ChainEntry
from sealrun.manifests.evidence.facts import Opened
from sealrun.manifests.evidence.journal import Journal
from sealrun.manifests.evidence.ledger import LEDGER_FILE
from sealrun.manifests.evidence.receipt import Release, Rental
from sealrun.manifests.evidence.rentals import Tag
from sealrun.manifests.fields import now
from sealrun.manifests.io.files import whole_lines
from sealrun.manifests.workspace import Workspace
from sealrun.runners.nodes.registry import node_named
from sealrun.teardown.orphans import record_release
from sealrun.teardown.release import release

# How long after its lease a controller that is still there may take to release its machine.
MARGIN = timedelta(seconds=30)

_ABOUT_A_TAG = re.compile(rb'"step":"(opened|closed|confirmed)"[^\n]*?"tag":"([^"\n]+)"')


@dataclass(frozen=True)
class Overdue:
    tag: Tag
    folder: AttemptFolder
    why: str
    # None if its journal is damaged or gone.
    rental: Rental | None = None

    def __str__(self) -> str:
        row, attempt = self.folder.key
        offer = self.rental and self.rental.offer
        cost = f" at USD {offer.usd_per_hour:.2f} an hour" if offer else ""
        lost = "" if self.rental else " The attempt's folder is missing or damaged."
        return (
            f"The rental of attempt {attempt} of {row} is overdue: {self.why}. "
            f"{self.tag} may still be billing{cost}. `sealrun reap` releases it.{lost}"
        )


def overdue_rentals(workspace: Workspace) -> list[Overdue]:
    """Never raises: whoever needs the ledger says what is wrong with it."""
    found = []
    for line in _lines_of_holders(workspace):
        with suppress(SealrunError, OSError, ValueError):
            opened = Opened.model_validate(ChainEntry.model_validate_json(line).data)
            if one := _if_overdue(workspace, opened):
                found.append(one)
    return found


def _lines_of_holders(workspace: Workspace) -> list[bytes]:
    """Of rentals not confirmed gone. Every command asks, so no line is parsed or verified."""
    opened, ended = {}, set()
    lines: list[bytes] = []
    with suppress(OSError, SealrunError):
        lines += whole_lines(workspace.root / LEDGER_FILE)
        lines = workspace.state().ledger_lines() + lines  # A rollback ends no bill.
    for line in dict.fromkeys(lines):
        if about := _ABOUT_A_TAG.search(line):
            step, tag = about.groups()
            if step == b"opened":
                opened[tag] = line
            elif step == b"confirmed" or b'"teardown":"confirmed"' in line:
                ended.add(tag)
    return [line for tag, line in opened.items() if tag not in ended]


def _if_overdue(workspace: Workspace, opened: Opened) -> Overdue | None:
    folder, tag = workspace.attempt(*opened.key), Tag.parse(opened.tag)
    if tag is None:
        return None
    ended = f"its lease ended at {tag.expires_at:%Y-%m-%d %H:%M} UTC"
    if (journal := _journal_of(folder, opened.tag)) is None:
        is_late = bool(opened.worst_case_usd) and tag.expires_at + MARGIN < now()
        return Overdue(tag, folder, ended) if is_late else None
    offer, released = journal.offer, journal.last(steps.RELEASED)
    if offer is None or (released and released.status == "confirmed"):
        return None
    # Only the clone that made an attempt can tell that it has died.
    is_ours = workspace.made_here(folder)
    if is_ours and released and released.kept_until:
        is_late = released.kept_until < now()
        why = f"it was kept until {released.kept_until:%Y-%m-%d %H:%M} UTC"
    elif is_ours and released:
        is_late, why = True, "its teardown is unconfirmed"
    elif is_ours and (journal.has(steps.REAP) or not folder.is_live()):
        is_late, why = True, "its controller died"
    else:
        is_late, why = tag.expires_at + MARGIN < now(), ended
    return (
        Overdue(tag, folder, why, journal.config.rental.replace(offer=offer)) if is_late else None
    )


def announce(folder: Path | None, warn: Callable[[str], None]) -> None:
    """For the workspace that a command would find from `folder`, if there is one."""
    with suppress(SealrunError, OSError):
        for overdue in overdue_rentals(Workspace.find(folder)):
            warn(str(overdue))


def release_by_tag(
    workspace: Workspace, rental: Rental, folder: AttemptFolder, quiet_since: datetime
) -> Release:
    """For an attempt that cannot be finished, because its folder is locked, damaged or gone.

    Nothing was asked for after `quiet_since`. The folder is only read.
    """
    tag, journal = Tag.parse(rental.tag), _journal_of(folder, rental.tag)
    assert tag  # It was made by this process's controller, or found among the overdue.
    known, unsettled = journal.resources if journal else [], {"instance": quiet_since}
    if journal and any(resource.kind == "instance" for resource in known):
        unsettled = journal.unsettled
    with closing(node_named(workspace, rental.node)) as node:
        released = release(node, tag, account=rental.account, known=known, unsettled=unsettled)
        # With a journal, the attempt's own receipt or confirmation will say it.
        if released.status == "confirmed" and journal is None:
            with suppress(SealrunError, OSError):  # The keys may have gone too.
                record_release(workspace, node, rental.tag, released)
    return released


def _journal_of(folder: AttemptFolder, tag: str) -> Journal | None:
    with suppress(SealrunError):
        journal = Journal(folder.path)
        if journal.config.rental.tag == tag:
            _ = journal.resources, journal.unsettled, journal.offer, journal.last(steps.RELEASED)
            return journal
    return None
