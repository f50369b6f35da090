"""The commands that look at what attempts have left."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from sealrun import _results as results
from sealrun.cli import options as o
from sealrun.cli.terminal import session, table
from sealrun.manifests.errors import BadInput


def verify(
    folder: o.AttemptDir,
    key: Annotated[
        Path | None,
        typer.Option(metavar="PUB", help="The key to trust. Default: the workspace's signing.pub."),
    ] = None,
    authority: Annotated[
        Path | None,
        typer.Option(metavar="PEM", help="The timestamp authority's root certificate."),
    ] = None,
    revealed: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Recompute every figure from this revealed pool."),
    ] = None,
    scorer: Annotated[
        list[Path] | None,
        typer.Option(metavar="FILE", help="With --revealed: run this, the pool's own scorer."),
    ] = None,
    workspace: o.WorkspaceFolder = None,
    json: o.AsJson = False,
    verbose: o.Verbose = False,
) -> None:
    """Check an attempt's or a bundle's signature and files, offline."""
    with session(workspace, json, verbose) as this:
        from sealrun.cli.text.evidence import verified_text
        from sealrun.manifests.evidence.verify import NotVerified
        from sealrun.orchestrator.commands.verify import verify

        try:
            found = verify(folder, this.given_workspace, key, authority, revealed, scorer or ())
        except NotVerified as error:
            data = {"verified": False, "key_id": error.key_id, "problems": error.problems}
            data["score_recomputed"] = False
            this.finish(data, f"{error}\n{error.mend}", error.exit_status)
        this.show(results.of_verification(found), verified_text(found))


def attempts(
    row: Annotated[str | None, typer.Argument(metavar="[ROW]", help="Default: all rows.")] = None,
    workspace: o.WorkspaceFolder = None,
    json: o.AsJson = False,
    verbose: o.Verbose = False,
) -> None:
    """List every attempt, with its reason, minutes and cost."""
    with session(workspace, json, verbose) as this:
        from sealrun.orchestrator.commands.history import list_attempts

        found = list_attempts(this.workspace(), row)
        columns = ("row", "attempt", "mode", "pool", "node", "status", "teardown", "minutes", "usd")
        rows = [[listing[c] for c in (*columns, "reason")] for listing in found]
        text = table([[*columns, "reason"], *rows]) if found else "No attempts yet."
        this.finish({"attempts": found}, text)


def exposures(
    workspace: o.WorkspaceFolder = None, json: o.AsJson = False, verbose: o.Verbose = False
) -> None:
    """List which pool went to which system, node and provider."""
    with session(workspace, json, verbose) as this:
        from sealrun.orchestrator.commands.history import list_exposures

        found = list_exposures(this.workspace())
        columns = ("at", "pool", "system", "row", "attempt", "node", "provider", "again")
        short = [seen | {"at": seen["at"][:16], "system": seen["system"][:12]} for seen in found]
        text = table([columns, *([seen[c] for c in columns] for seen in short)])
        this.finish({"exposures": found}, text if found else "No pool has been shown yet.")


def compare(
    first: o.AttemptDir,
    second: o.AttemptDir,
    profile: o.ProfileFile = None,
    prices: o.Prices = None,
    workspace: o.WorkspaceFolder = None,
    json: o.AsJson = False,
    verbose: o.Verbose = False,
) -> None:
    """Show how two attempts differ in pins, predictions, latency and scores."""
    with session(workspace, json, verbose) as this:
        from sealrun.cli.text.evidence import comparison_text
        from sealrun.orchestrator.commands import history
        from sealrun.orchestrator.results.records import Rules

        found = this.workspace()
        comparison = history.compare(found, first, second, Rules.given(found, profile, prices))
        this.finish(comparison, comparison_text(comparison))


def audit(
    live: Annotated[bool, typer.Option("--live", help="Ask each node and provider again.")] = False,
    head: Annotated[
        str | None, typer.Option(metavar="HASH", help="A published head that must be in the chain.")
    ] = None,
    csv: Annotated[bool, typer.Option("--csv", help="Print the rentals as CSV.")] = False,
    workspace: o.WorkspaceFolder = None,
    json: o.AsJson = False,
    verbose: o.Verbose = False,
) -> None:
    """Check every signature, that no attempt is missing, and that every node is gone."""
    with session(workspace, json, verbose) as this:
        from sealrun.cli.text.evidence import (
            audit_csv,
            audit_text,
            audit_verdict,
        )
        from sealrun.teardown.audit import audit

        if csv and this.as_json:
            raise BadInput("--csv and --json exclude each other", hint="Give one of them.")
        result = audit(this.workspace(), live=live, head=head)
        if csv:
            this.note(audit_verdict(result))
        text = audit_csv(result) if csv else audit_text(result)
        this.show(results.of_audit(result), text)


def reap(
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what it would do.")] = False,
    kept: Annotated[bool, typer.Option("--kept", help="Release kept nodes now, too.")] = False,
    any_workspace: Annotated[
        bool, typer.Option("--any-workspace", help="Release other workspaces' expired nodes too.")
    ] = False,
    reenter: Annotated[
        bool, typer.Option("--reenter", help="Enter signed attempts that the ledger has lost.")
    ] = False,
    adopt: Annotated[
        bool, typer.Option("--adopt", help="Close the attempts of a clone that is gone for good.")
    ] = False,
    lost: Annotated[
        str | None, typer.Option(metavar="REASON", help="Record missing evidence as lost for good.")
    ] = None,
    traces_removed: Annotated[
        str | None,
        typer.Option(metavar="HOW", help="Record your word, where a node cannot be searched."),
    ] = None,
    workspace: o.WorkspaceFolder = None,
    json: o.AsJson = False,
    verbose: o.Verbose = False,
) -> None:
    """Finish dead attempts, and release what is left. Silent if there is nothing, for cron."""
    with session(workspace, json, verbose) as this:
        from sealrun.orchestrator.attempt.reap import reap

        with this.progress() as progress:
            reaped = reap(
                this.workspace(),
                progress,
                dry_run=dry_run,
                kept=kept,
                any_workspace=any_workspace,
                reenter=reenter,
                adopt=adopt,
                lost=lost,
                traces_removed=traces_removed,
            )
        text = table([[one.what, one.found, one.result, one.detail] for one in reaped])
        if not (dry_run or adopt or lost or traces_removed or sys.stdout.isatty()):
            text = text if any(one.result != "left alone" for one in reaped) else ""
        elif not text:
            text = "Nothing to reap."
        this.show(results.of_reap(reaped), text)


COMMANDS = (attempts, exposures, compare, verify, audit, reap)
