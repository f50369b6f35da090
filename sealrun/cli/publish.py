"""The commands that turn receipts into a published row."""

from pathlib import Path
from typing import Annotated

import typer

import sealrun
from sealrun import _results as results
from sealrun.cli import options as o
from sealrun.cli.terminal import session, shown_path
from sealrun.manifests.errors import BadInput


def score(
    folder: o.AttemptDir,
    profile: o.ProfileFile = None,
    prices: o.Prices = None,
    workspace: o.WorkspaceFolder = None,
    json: o.AsJson = False,
    verbose: o.Verbose = False,
) -> None:
    """Work out a run's scores and cost, and sign them into the attempt."""
    with session(workspace, json, verbose) as this:
        from sealrun.cli.text.scores import score_text
        from sealrun.orchestrator.results import records

        found = this.workspace()
        scored = records.score(found, folder, records.Rules.given(found, profile, prices))
        record = folder.resolve() / scored.file
        text = f"{score_text(scored.score)}\nSigned: {shown_path(record)}"
        this.show(results.of_score(scored, folder), text)


def report(
    folder: Annotated[
        Path | None, typer.Argument(metavar="[DIR]", help="An attempt. Default: the board.")
    ] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Default: under the workspace's reports/.")
    ] = None,
    csv: Annotated[bool, typer.Option("--csv", help="Print the board as CSV.")] = False,
    profile: o.ProfileFile = None,
    prices: o.Prices = None,
    workspace: o.WorkspaceFolder = None,
    json: o.AsJson = False,
    verbose: o.Verbose = False,
) -> None:
    """Write a row's disclosure, or the board, as HTML, Markdown and JSON."""
    with session(workspace, json, verbose) as this:
        from sealrun.cli.text.scores import board_text, left_out_text
        from sealrun.orchestrator.render import publish
        from sealrun.orchestrator.render.board_files import board_csv
        from sealrun.orchestrator.results.records import Rules

        if csv and (folder or this.as_json):
            raise BadInput("--csv prints the board", hint="Leave out DIR and --json, or --csv.")
        found = this.workspace()
        rules = Rules.given(found, profile, prices)
        if folder:
            made, place = publish.write_report(found, folder, rules, out)
            done = results.of_report(made, place)
            marks = [f"Marked: {mark.text}" for mark in made.marks]
            this.show(done, "\n".join([*marks, _written(done["files"])]))
        board, place = publish.write_board(found, rules, out)
        done = results.of_board(board, place)
        if csv and board.left_out:
            this.note(left_out_text(board))
        text = board_csv(board) if csv else f"{board_text(board)}\n{_written(done['files'])}"
        this.show(done, text)


def _written(files: dict[str, str]) -> str:
    return "\n".join(f"Wrote {shown_path(Path(path))}" for path in files.values())


def export(
    folder: o.AttemptDir,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Default: the workspace's exports/ROW-NNN.")
    ] = None,
    profile: o.ProfileFile = None,
    prices: o.Prices = None,
    workspace: o.WorkspaceFolder = None,
    json: o.AsJson = False,
    verbose: o.Verbose = False,
) -> None:
    """Write a bundle for the public: the report and its evidence, with no private file."""
    with session(workspace, json, verbose) as this:
        done = sealrun.export(
            folder, workspace=this.root(), out=out, profile=profile, prices=prices
        )
        bundle = Path(done["dir"])
        this.show(
            done,
            f"Wrote {shown_path(bundle)}. Publish keys/signing.pub apart from it. Anyone can "
            f"then check it:\n  sealrun verify {shown_path(bundle)} --key signing.pub",
        )


def rank(
    folder: o.AttemptDir,
    why: Annotated[str, typer.Option(metavar="TEXT", help="The reason. It is published.")],
    workspace: o.WorkspaceFolder = None,
    json: o.AsJson = False,
    verbose: o.Verbose = False,
) -> None:
    """Sign a note that the board ranks this run, and not the row's first complete one."""
    with session(workspace, json, verbose) as this:
        from sealrun.orchestrator.render.board import rank_instead

        note = rank_instead(this.workspace(), folder, why)
        text = f"The board now ranks {folder} in place of attempt {note.replaces}, and says so."
        this.finish(note.model_dump(), text)


def prices(
    freeze: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Make this the workspace's table.")
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what would change.")] = False,
    workspace: o.WorkspaceFolder = None,
    json: o.AsJson = False,
    verbose: o.Verbose = False,
) -> None:
    """Print the price table as TOML, or freeze a new one and show whose cost changes."""
    with session(workspace, json, verbose) as this:
        from sealrun.cli.text.scores import freezing_text, table_toml
        from sealrun.orchestrator.results import prices, terms

        if freeze:
            done = prices.freeze(this.workspace(), freeze, dry_run=dry_run)
            this.finish(done.model_dump(mode="json"), freezing_text(done))
        if dry_run:
            raise BadInput("--dry-run goes with --freeze", hint="Add --freeze FILE.")
        table = terms.current_table(this.workspace())
        this.finish({"sha256": table.sha256, "table": table.published()}, table_toml(table))


def gap(
    pool: Annotated[str, typer.Argument(metavar="POOL", help="A folder's name under pools/.")],
    freeze: Annotated[
        bool, typer.Option("--freeze", help="Score the pool under it, on record.")
    ] = False,
    workspace: o.WorkspaceFolder = None,
    json: o.AsJson = False,
    verbose: o.Verbose = False,
) -> None:
    """Work out G: the field's median gap between the open and the sealed split."""
    with session(workspace, json, verbose) as this:
        from sealrun.cli.text.scores import gap_text
        from sealrun.tasks.jevbench.gap import field_gap

        found = field_gap(this.workspace(), pool, freeze=freeze)
        this.finish(found.model_dump(), gap_text(found))


def reveal(
    pool: Annotated[str, typer.Argument(metavar="POOL", help="A folder's name under pools/.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="An empty folder, for the public.")],
    include_shared: Annotated[
        bool, typer.Option("--include-shared", help="Even items that a live pool also holds.")
    ] = False,
    workspace: o.WorkspaceFolder = None,
    json: o.AsJson = False,
    verbose: o.Verbose = False,
) -> None:
    """Retire a pool for good, and write its items, its gold and every run's replies."""
    with session(workspace, json, verbose) as this:
        from sealrun.orchestrator.commands.reveal import reveal

        done = reveal(this.workspace(), pool, out, include_shared=include_shared)
        items = done.pool.record.items
        lines = [
            f"The pool {pool} is public from now on. Wrote its {items:,} items and the replies of "
            f"{len(done.runs):,} attempts to {shown_path(done.folder)}.",
            *(
                f"{count:,} items of the pool {n} are public too."
                for n, count in done.shared.items()
            ),
            *(
                f"NOT WRITTEN: {name} is on record as having lost its replies."
                for name in done.missing
            ),
            "Anyone can now recompute a bundle: sealrun verify BUNDLE --key K --revealed DIR",
        ]
        data = {"pool": pool, "dir": str(done.folder), "items": items, "runs": done.runs}
        data |= {"missing": done.missing, "shared": done.shared}
        this.finish(data, "\n".join(lines))


COMMANDS = (score, report, export, reveal, rank, prices, gap)
