"""What the public functions return, which is also what the command line prints with --json."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from sealrun.manifests.evidence.scores import Score
    from sealrun.orchestrator.attempt.run import Finished
    from sealrun.orchestrator.commands.campaign.run import Campaign
    from sealrun.orchestrator.commands.verify import Verification
    from sealrun.orchestrator.render.board import Board
    from sealrun.orchestrator.render.report import Report
    from sealrun.orchestrator.results.records import Scored
    from sealrun.teardown.audit import Audit
    from sealrun.teardown.orphans import Reaped


@dataclass(frozen=True)
class Result:
    """What the command of the same name prints with --json, and its exit status."""

    data: dict[str, Any]
    exit_status: int = 0

    def __getitem__(self, key: str) -> Any:
        return self.data[key]

    def __bool__(self) -> bool:
        return self.exit_status == 0


def of_attempt(finished: Finished) -> Result:
    receipt, stream = finished.receipt, finished.receipt.stream
    shown = {"status", "attempt", "row", "mode", "pool", "failed_checks", "items", "fault"}
    shown |= {"reason", "links", "determinism", "convention", "cost", "exposure"}
    data = receipt.model_dump(mode="json", include=shown) | {
        "dir": str(finished.folder.path),
        "teardown": receipt.teardown.status,
        "sandbox": (receipt.launch or receipt).sandbox,
        "latency": stream and stream.latency and stream.latency.model_dump(),
        "conditions": stream and stream.conditions and stream.conditions.model_dump(),
        "refusals": stream and stream.refusals.model_dump(),
        "unnamed_refusals": stream and stream.unnamed_refusals,
        "refused_by": [check.model_dump() for gate in receipt.gates for check in gate.failed],
        "mend": finished.hint,
        "score": finished.score and _score(finished.score),
    }
    return Result(data, finished.exit_status)


def _score(score: Score) -> dict[str, Any]:
    """The profile and the table are named under `terms`."""
    return score.model_dump(mode="json", exclude={"profile", "prices"})


def of_score(scored: Scored, folder: Path) -> Result:
    return Result(_score(scored.score) | {"record": str(folder.resolve() / scored.file)})


def of_verification(found: Verification) -> Result:
    verified, at = found.verified, found.verified.timestamped_at
    timestamp = at and {"at": at.isoformat(), "authority_checked": found.authority_checked}
    return Result(
        {
            "verified": True,
            "key_id": verified.key_id,
            "problems": [],
            "receipt_sha256": verified.receipt_sha256,
            "teardown": verified.teardown.status,
            "timestamp": timestamp,
            "bundle": verified.is_bundle,
            "checked": found.checked,
            "signers_word": found.signers_word,
            "score_recomputed": found.recomputed is not None,
            "receipt": verified.receipt.model_dump(mode="json"),
        }
    )


def of_audit(audit: Audit) -> Result:
    return Result(audit.model_dump(mode="json") | {"clean": not audit.problems}, audit.exit_status)


def of_reap(reaped: list[Reaped]) -> Result:
    ends = {one.result for one in reaped}
    status = 5 if "unconfirmed" in ends else int("damaged" in ends)
    return Result({"reaped": [one.model_dump() for one in reaped]}, status)


def of_campaign(campaign: Campaign) -> Result:
    budget = campaign.budget_usd
    data = {
        "pool": campaign.pool.record.name,
        "rows": [row.data() for row in campaign.rows],
        "ranked": campaign.ranked,
        "usd": f"{campaign.committed_usd:f}",
        "budget_usd": None if budget is None else f"{budget:f}",
        "audit": of_audit(campaign.audit).data,
        "board": str(campaign.board_folder / "board.html"),
    }
    return Result(data, campaign.exit_status)


def _files(folder: Path, stem: str, *kinds: str) -> dict[str, dict[str, str]]:
    return {"files": {kind: str(folder / f"{stem}.{kind}") for kind in kinds}}


def of_report(report: Report, folder: Path) -> Result:
    files = _files(folder, "report", "html", "md", "json")
    files["files"]["disclosure"] = str(folder / "disclosure.md")
    return Result(report.data() | files)


def of_board(board: Board, folder: Path) -> Result:
    files = _files(folder, "board", "html", "md", "json", "csv")
    files["files"] |= {name: str(folder / name) for name in board.site_files()}
    return Result(board.data() | files, board.exit_status)
