"""The command that checks a workspace and its nodes."""

import sys
from dataclasses import replace
from typing import Annotated, NoReturn

import typer

from sealrun import _results as results
from sealrun.cli import options as o
from sealrun.cli.terminal import Lines, Session, session, table
from sealrun.manifests.errors import BadInput


def _agreed(this: Session) -> bool:
    if not (sys.stdin and sys.stdin.isatty()):
        hint = "Give --yes to rent it without being asked."
        raise BadInput("nothing was rented: there is no terminal to ask on", hint=hint)
    this.note("Rent it? [y/N]")
    return sys.stdin.readline().strip().lower() in ("y", "yes")


def _rent(this: Session, node: str, yes: bool) -> NoReturn:
    from sealrun.cli.text.attempt import attempt_summary
    from sealrun.orchestrator.attempt.reap import release_overdue
    from sealrun.orchestrator.attempt.run import attempt
    from sealrun.orchestrator.commands.assumptions import assumptions
    from sealrun.orchestrator.commands.trial import LEASE_MINUTES, planned_trial
    from sealrun.orchestrator.plan.placement import worst_case_assumption
    from sealrun.orchestrator.plan.request import RunRequest
    from sealrun.orchestrator.render.wording import offer_words

    workspace = this.workspace()
    release_overdue(workspace, RunRequest("", node=node), Lines())
    with planned_trial(workspace, node) as plan:
        worst = plan.placement.rental.worst_case_usd
        this.note(f"Offer: {offer_words(plan.placement.offers[0])}")
        this.note(f"Worst case: USD {worst:.2f}, for a lease of {LEASE_MINUTES} minutes.")
        this.note(f"It assumes that {worst_case_assumption(workspace, plan.node)}.")
        if not yes:
            for warning in plan.warnings:
                this.note(f"Warning: {warning}")
            if not _agreed(this):
                raise BadInput("nothing was rented", hint="Answer y to rent it.")
        with this.progress() as progress:
            # Offers may have moved meanwhile, but never past the price that was shown.
            request = replace(plan.request, budget_usd=worst)
            finished = attempt(workspace, request, progress, score=False)
    found, result = assumptions(finished.receipt), results.of_attempt(finished)
    rows = [
        [a.state if a.state == "holds" else a.state.upper(), a.assumption, a.found] for a in found
    ]
    shown = table([["", "We assume", "Found"], *rows])
    text = f"{attempt_summary(finished)}\n\n{shown}"
    data = result.data | {"assumptions": [one.model_dump() for one in found]}
    this.finish(data, text, result.exit_status)


def doctor(
    rent: Annotated[
        str | None,
        typer.Option(
            metavar="NODE", help="Try this node instead: rent its cheapest machine, after asking."
        ),
    ] = None,
    yes: Annotated[bool, typer.Option("--yes", help="With --rent, do not ask.")] = False,
    workspace: o.WorkspaceFolder = None,
    json: o.AsJson = False,
    verbose: o.Verbose = False,
) -> None:
    """Check the keys, pools, rows, sandboxes, credentials and nodes. Only --rent rents."""
    with session(workspace, json, verbose) as this:
        if rent is not None:
            _rent(this, rent, yes)
        if yes:
            raise BadInput("--yes goes with --rent", hint="Give --rent NODE, or leave --yes out.")
        from sealrun.orchestrator.commands.doctor import examine

        findings = examine(this.workspace())
        healthy = all(finding.state != "problem" for finding in findings)
        rows = []
        for found in findings:
            state = found.state if found.state == "ok" else found.state.upper()
            rows.append([state, found.subject, found.detail])
            if found.mend:
                rows.append(["", "", found.mend])
        data = {"healthy": healthy, "findings": [finding.model_dump() for finding in findings]}
        this.finish(data, table(rows), 0 if healthy else 2)


COMMANDS = (doctor,)
