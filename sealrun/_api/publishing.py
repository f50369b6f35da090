"""The commands that turn receipts into a published row."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

from sealrun._api.arguments import AnyPath, as_path, find_workspace, given_rules
from sealrun._api.result import Result, explains_os_errors
from sealrun.manifests.io.terminal_text import shown_path

if TYPE_CHECKING:
    from sealrun.manifests.evidence.scores import Score
    from sealrun.manifests.workspace import Workspace
    from sealrun.orchestrator.render.board import Board
    from sealrun.orchestrator.render.report import Report


def score_data(score: Score) -> dict[str, Any]:
    """The profile and the table are named under `terms`."""
    return score.model_dump(mode="json", exclude={"profile", "prices"})


@explains_os_errors()
def score(
    folder: AnyPath,
    *,
    workspace: AnyPath | None = None,
    profile: AnyPath | None = None,
    prices: AnyPath | None = None,
) -> Result:
    """Work out a run's scores, and sign them into the attempt."""
    from sealrun._api.text.scores import score_text
    from sealrun.orchestrator.results.records import score

    found = find_workspace(workspace)
    scored = score(found, Path(folder), given_rules(found, profile, prices))
    record = Path(folder).resolve() / scored.file
    return Result(
        score_data(scored.score) | {"record": str(record)},
        text=lambda: f"{score_text(scored.score)}\nSigned: {shown_path(record)}",
    )


@explains_os_errors()
def report(
    folder: AnyPath | None = None,
    *,
    workspace: AnyPath | None = None,
    out: AnyPath | None = None,
    profile: AnyPath | None = None,
    prices: AnyPath | None = None,
) -> Result:
    """Write an attempt's report or, without a folder, the board."""
    from sealrun.orchestrator.render.publish import write_board, write_report

    found = find_workspace(workspace)
    rules = given_rules(found, profile, prices)
    if folder is None:
        return _board_result(found, *write_board(found, rules, as_path(out)))
    return _report_result(*write_report(found, Path(folder), rules, as_path(out)))


def _report_result(report: Report, folder: Path) -> Result:
    files = {kind: str(folder / f"report.{kind}") for kind in ("html", "md", "json")}
    files["disclosure"] = str(folder / "disclosure.md")
    from sealrun.orchestrator.results.records import why_ungraded

    marks = [f"Marked: {mark.text}" for mark in report.marks]
    if report.run.is_ungraded:
        marks.append(f"It {'. '.join(why_ungraded(report.run))}")
    return Result(
        report.data() | {"files": files}, text=lambda: "\n".join([*marks, _written(files)])
    )


def _board_result(workspace: Workspace, board: Board, folder: Path) -> Result:
    from sealrun.orchestrator.render.changes import since_published
    from sealrun.orchestrator.render.files import (
        board_csv,
        board_data,
        board_text,
        changes_text,
        left_out_text,
    )

    changes = since_published(board, workspace.read_ledger())
    files = {kind: str(folder / f"board.{kind}") for kind in ("html", "md", "json", "csv")}
    files |= {name: str(folder / name) for name in board.site_files()}
    return Result(
        board_data(board, changes) | {"files": files},
        board.exit_status,
        text=lambda: f"{board_text(board)}\n{changes_text(changes)}{_written(files)}",
        csv=lambda: (board_csv(board), left_out_text(board)),
    )


def _written(files: dict[str, str]) -> str:
    return "\n".join(f"Wrote {shown_path(Path(path))}" for path in files.values())


@explains_os_errors()
def export(
    folder: AnyPath,
    *,
    workspace: AnyPath | None = None,
    out: AnyPath | None = None,
    profile: AnyPath | None = None,
    prices: AnyPath | None = None,
) -> Result:
    """Write a bundle for the public: the report and its evidence, with no private file."""
    from sealrun.orchestrator.render.publish import export

    found = find_workspace(workspace)
    bundle = export(found, Path(folder), given_rules(found, profile, prices), as_path(out))
    return Result(
        {"dir": str(bundle), "key_id": found.public_key.id},
        text=lambda: (
            f"Wrote {shown_path(bundle)}. Publish keys/signing.pub apart from it. Anyone can "
            f"then check it:\n  sealrun verify {shown_path(bundle)} --key signing.pub"
        ),
    )


def rank(folder: Path, why: str, *, workspace: AnyPath | None) -> Result:
    from sealrun.orchestrator.render.board import rank_instead

    note = rank_instead(find_workspace(workspace), folder, why)
    text = f"The board now ranks {folder} in place of attempt {note.replaces}, and says so."
    return Result(note.model_dump(), text=lambda: text)


def prices(*, workspace: AnyPath | None) -> Result:
    from sealrun._api.text.scores import table_toml
    from sealrun.orchestrator.results.terms import current_table

    table = current_table(find_workspace(workspace))
    data = {"sha256": table.sha256, "table": table.published()}
    return Result(data, text=lambda: table_toml(table))


def freeze_prices(file: Path, *, workspace: AnyPath | None, dry_run: bool) -> Result:
    from sealrun._api.text.scores import freezing_text
    from sealrun.orchestrator.results.prices import freeze

    done = freeze(find_workspace(workspace), file, dry_run=dry_run)
    return Result(done.model_dump(mode="json"), text=lambda: freezing_text(done))
