"""The commands that look at what attempts have left, and the one that finishes dead ones."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sealrun._api.arguments import (
    AnyPath,
    as_path,
    as_paths,
    find_workspace,
    given_rules,
    warn_of_overdue,
)
from sealrun._api.result import Result, explains_os_errors
from sealrun.manifests.io.terminal_text import table
from sealrun.manifests.progress import current_listener

if TYPE_CHECKING:
    from sealrun.teardown.audit import AuditReport


def attempts(row: str | None, *, workspace: AnyPath | None) -> Result:
    from sealrun.orchestrator.commands.history import list_attempts

    found = list_attempts(find_workspace(workspace), row)
    columns = "row attempt mode pool node status teardown minutes usd reason"
    return Result({"attempts": found}, text=lambda: _listing(columns, found) or "No attempts yet.")


def exposures(*, workspace: AnyPath | None) -> Result:
    from sealrun.orchestrator.commands.history import list_exposures

    def text() -> str:
        short = [seen | {"at": seen["at"][:16], "system": seen["system"][:12]} for seen in found]
        columns = "at pool system row attempt node provider again"
        if any(seen["judge"] for seen in found):
            columns += " judge"
            for seen in short:
                seen["judge"] = seen["judge"] and "{row} at {provider}".format(**seen["judge"])
        return _listing(columns, short) or "No pool has been shown yet."

    found = list_exposures(find_workspace(workspace))
    return Result({"exposures": found}, text=text)


def _listing(columns: str, records: list[dict[str, Any]]) -> str:
    names = columns.split()
    return table([names, *([one[name] for name in names] for one in records)]) if records else ""


def compare(
    first: Path,
    second: Path,
    *,
    workspace: AnyPath | None,
    profile: Path | None,
    prices: str | None,
) -> Result:
    from sealrun._api.text.evidence import comparison_text
    from sealrun.orchestrator.commands.history import compare

    found = find_workspace(workspace)
    data = compare(found, first, second, given_rules(found, profile, prices))
    return Result(data, text=lambda: comparison_text(data))


def harness_log(folder: Path, out: Path, *, workspace: AnyPath | None) -> Result:
    from sealrun._api.text.evidence import handed_log_text
    from sealrun.orchestrator.commands.harness_log import hand_over_log

    log = hand_over_log(find_workspace(workspace), folder, out)
    data = {"dir": str(log.folder), "files": log.files, "problem": log.problem}
    more = {"replayed": log.is_replayed, "unrecorded": log.unrecorded, "view": log.viewers}
    return Result(data | more, text=lambda: handed_log_text(log))


@explains_os_errors()
def verify(
    folder: AnyPath,
    *,
    workspace: AnyPath | None = None,
    key: AnyPath | None = None,
    authority: AnyPath | None = None,
    revealed: AnyPath | None = None,
    scorer: AnyPath | Iterable[AnyPath] | None = None,
    run_task: bool = False,
) -> Result:
    """Check an attempt offline, against `key` or else the workspace's. Raises BadEvidence."""
    from sealrun.orchestrator.commands.verify import verify

    def text() -> str:
        from sealrun._api.text.evidence import verified_text

        return verified_text(found)

    warn_of_overdue(workspace)
    given = as_path(workspace), as_path(key), as_path(authority), as_path(revealed)
    found = verify(Path(folder), *given, as_paths(scorer or ()), run_task=run_task)
    verified, at = found.verified, found.verified.timestamped_at
    data = {
        "verified": True,
        "key_id": verified.key_id,
        "problems": [],
        "receipt_sha256": verified.receipt_sha256,
        "teardown": verified.teardown.status,
        "timestamp": at and {"at": at.isoformat(), "authority_checked": found.authority_checked},
        "bundle": verified.is_bundle,
        "checked": found.checked,
        "signers_word": found.signers_word,
        "score_recomputed": found.recomputed is not None,
        "receipt": verified.receipt.model_dump(mode="json"),
    }
    return Result(data, text=text)


def verification(folder: Path, **options: Any) -> Result:
    """As `verify`, but evidence that does not verify is a result, which lists the problems."""
    from sealrun.manifests.evidence.verify import NotVerified

    try:
        return verify(folder, **options)
    except NotVerified as error:
        data = {"verified": False, "key_id": error.key_id, "problems": error.problems}
        text = f"{error}\n{error.mend}"
        return Result(data | {"score_recomputed": False}, error.exit_status, text=lambda: text)


@explains_os_errors()
def audit(
    *, workspace: AnyPath | None = None, live: bool = False, head: str | None = None
) -> Result:
    """Check every signature, that no attempt is missing, and that every node is gone."""
    from sealrun.teardown.audit import audit

    return audit_result(audit(find_workspace(workspace), live=live, head=head))


def audit_result(found: AuditReport) -> Result:
    from sealrun._api.text.evidence import audit_csv, audit_text, audit_verdict

    return Result(
        found.model_dump(mode="json") | {"clean": not found.problems},
        found.exit_status,
        text=lambda: audit_text(found),
        csv=lambda: (audit_csv(found), audit_verdict(found)),
    )


@explains_os_errors()
def reap(
    *,
    workspace: AnyPath | None = None,
    dry_run: bool = False,
    kept: bool = False,
    any_workspace: bool = False,
    reenter: bool = False,
    adopt: bool = False,
    lost: str | None = None,
    traces_removed: str | None = None,
) -> Result:
    """Finish dead attempts, and release what is left."""
    from sealrun.orchestrator.attempt.reap import reap

    reaped = reap(
        find_workspace(workspace),
        current_listener(),
        dry_run=dry_run,
        kept=kept,
        any_workspace=any_workspace,
        reenter=reenter,
        adopt=adopt,
        lost=lost,
        traces_removed=traces_removed,
    )
    ends = {one.result for one in reaped}
    rows = [[one.what, one.found, one.result, one.detail] for one in reaped]
    return Result(
        {"reaped": [one.model_dump() for one in reaped]},
        5 if "unconfirmed" in ends else int("damaged" in ends),
        text=lambda: table(rows) or "Nothing to reap.",
    )
