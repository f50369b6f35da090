"""The commands that work on a row."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import sealrun
from sealrun.cli import options as o
from sealrun.cli.terminal import session, shown_path, table
from sealrun.manifests.errors import BadInput

if TYPE_CHECKING:
    from sealrun.orchestrator.commands.pin_from import Imported

_SIGNATURE_WORDS = {
    "none": "A checksum listing has no signature: it is only as good as where it came from.",
    "verified": "The signature was verified with the key that you gave.",
    "not verified": "The signature was NOT verified. Give the author's public key with --key, "
    "or run `model_signing verify` if it was made with Sigstore or a certificate.",
}


def pin(
    row: o.RowName,
    listing: Annotated[
        Path | None,
        typer.Option(
            "--from", metavar="FILE", help="The author's sha256sum listing or OpenSSF signature."
        ),
    ] = None,
    weights: Annotated[
        str | None, typer.Option(metavar="NAME", help="Which of the row's weights it lists.")
    ] = None,
    key: Annotated[
        Path | None, typer.Option(metavar="PUB", help="Verify its signature with this key.")
    ] = None,
    allow_unlisted: Annotated[
        bool, typer.Option("--allow-unlisted", help="Pin files that it does not list, too.")
    ] = False,
    workspace: o.WorkspaceFolder = None,
    json: o.AsJson = False,
    verbose: o.Verbose = False,
) -> None:
    """Resolve revisions and tags, and write every weight file's hash to MODEL_MANIFEST.json."""
    with session(workspace, json, verbose) as this:
        from sealrun.manifests.inputs.model_manifest import MANIFEST_FILE
        from sealrun.orchestrator.commands import pin_from
        from sealrun.orchestrator.plan.pin import pin

        found, warnings = this.workspace(), list[str]()
        if listing:
            imported = pin_from.pin_from(
                found,
                row,
                listing,
                weights=weights,
                key=key,
                allow_unlisted=allow_unlisted,
                warn=warnings.append,
            )
            manifest, (data, notes) = imported.manifest, _import_report(imported)
        elif weights or key or allow_unlisted:
            cause = "--weights, --key and --allow-unlisted go with --from"
            raise BadInput(cause, hint="Name the listing or signature with --from FILE.")
        else:
            manifest, data, notes = pin(found, row, warnings.append), {}, []
        path = found.rows / row / MANIFEST_FILE
        lines = [
            [s.name, s.repo or s.path, s.commit, f"{s.total_files:,} files", f"{s.total_bytes:,} B"]
            for s in manifest.snapshots
        ]
        if warnings:
            data["warnings"] = warnings
            notes += [f"Warning: {warning}" for warning in warnings]
        if image := manifest.image:
            notes.append(f"The image {image.name} is {image.resolved}")
        shown = [f"Wrote {shown_path(path)}", table(lines) or "The row has no weights.", *notes]
        this.finish(manifest.published() | {"path": str(path)} | data, "\n".join(shown))


def _import_report(imported: "Imported") -> tuple[dict[str, object], list[str]]:
    from sealrun.manifests.inputs.listings import some

    listing, agreement = imported.listing, imported.agreement
    notes = [f"Files of {imported.weights} that match {listing.path}: {agreement.matched:,}"]
    if agreement.unlisted:
        notes.append(f"Not listed, and pinned as they are: {some(agreement.unlisted)}")
    if agreement.left_out:
        notes.append(f"Listed, but not selected by the row: {some(agreement.left_out)}")
    about = {"weights": imported.weights, "format": listing.format, "signature": listing.signature}
    return {"imported": about | asdict(agreement)}, [*notes, _SIGNATURE_WORDS[listing.signature]]


def plan(
    row: o.RowName,
    pool: o.PoolName = None,
    node: o.NodeName = None,
    sandbox: o.SandboxName = None,
    lease: o.Lease = None,
    budget: o.Budget = None,
    again: o.Again = None,
    workspace: o.WorkspaceFolder = None,
    json: o.AsJson = False,
    verbose: o.Verbose = False,
) -> None:
    """Show what `measure` would rent, run and spend. Spends nothing."""
    with session(workspace, json, verbose) as this:
        from sealrun.cli.text.plan import plan_summary

        planned = sealrun.plan(
            row,
            workspace=this.root(),
            pool=pool,
            node=node,
            sandbox=sandbox,
            lease=lease,
            budget_usd=budget,
            again=again,
        )
        this.show(planned, plan_summary(planned.data))


def amend(
    why: Annotated[str, typer.Option(metavar="TEXT", help="The reason. It is published.")],
    row: Annotated[
        str | None, typer.Argument(metavar="[ROW]", help="A folder's name under rows/.")
    ] = None,
    scorer: Annotated[
        str | None, typer.Option(metavar="NAME", help="With --pool: score every row by this one.")
    ] = None,
    scorer_file: Annotated[
        list[Path] | None,
        typer.Option(metavar="FILE", help="With --scorer: a file or folder that it reads."),
    ] = None,
    pool: Annotated[
        str | None, typer.Option(metavar="NAME", help="Default: that of the row's last attempt.")
    ] = None,
    workspace: o.WorkspaceFolder = None,
    json: o.AsJson = False,
    verbose: o.Verbose = False,
) -> None:
    """Record a change to a row that is pre-registered, or to a chat pool's scorer."""
    with session(workspace, json, verbose) as this:
        from sealrun.cli.text.scores import later_scorer_text
        from sealrun.orchestrator.plan import retry
        from sealrun.orchestrator.results.later_scorer import amend_scorer
        from sealrun.tasks.questions.scorers import Scorer

        if scorer and pool and not row:
            given = Scorer.given(scorer, scorer_file or ())
            done = amend_scorer(this.workspace(), pool, given, why)
            status = 2 if any(one["problem"] for one in done["rows"]) else 0
            this.finish(done, later_scorer_text(done), status)
        if scorer or scorer_file or not row:
            hint = "Give a ROW, or else --pool NAME --scorer NAME, which holds for every row."
            raise BadInput("it is not clear what to amend", hint=hint)
        document = retry.amend(this.workspace(), row, why, pool)
        amended = document.registration
        when = "AFTER" if amended.after_exposure else "before"
        this.finish(
            amended.model_dump(mode="json", exclude={"terms"})
            | {"path": str(document.path), "sha256": document.sha256},
            "\n".join(
                [
                    f"Amendment {amended.amendment}, {when} the system first saw an item:",
                    *(f"  {change}" for change in amended.changes),
                    f"Checks changed: {', '.join(amended.checks_changed) or 'none'}; "
                    f"{len(amended.checks_identical)} stayed identical.",
                    f"Wrote {shown_path(document.path.with_suffix('.md'))}",
                ]
            ),
        )


def new(
    name: Annotated[str, typer.Argument(metavar="NAME", help="The new row's name.")],
    like: Annotated[
        str | None,
        typer.Option(metavar="ROW", help="A bundled row, or one of yours. Default: demo."),
    ] = None,
    model: Annotated[
        str | None,
        typer.Option(metavar="ORG/REPO", help="A chat model on the Hub, for stock vLLM."),
    ] = None,
    workspace: o.WorkspaceFolder = None,
    json: o.AsJson = False,
    verbose: o.Verbose = False,
) -> None:
    """Start a row as a copy of another, or from a model's name."""
    with session(workspace, json, verbose) as this:
        from sealrun.orchestrator.commands.new import new_row

        path = new_row(this.workspace(), name, like, model)
        note = (
            "It has not been run on a GPU, and the size of that is an estimate. " if model else ""
        )
        this.finish(
            {"row": name, "path": str(path)},
            f"Wrote {shown_path(path)}. {note}Edit it, then: sealrun plan {name}",
        )


def schema(
    workspace: o.WorkspaceFolder = None, json: o.AsJson = False, verbose: o.Verbose = False
) -> None:
    """Print the JSON Schema of row.toml, for editors."""
    with session(workspace, True, verbose) as this:
        from sealrun.manifests.inputs.row import Row

        this.finish(Row.model_json_schema(), "")


COMMANDS = (new, schema, pin, plan, amend)
