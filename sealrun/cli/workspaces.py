"""The commands that make a workspace, check it and replace its key."""

import sys
from pathlib import Path
from typing import Annotated

from sealrun._api import attempts
from sealrun._api import workspaces as api
from sealrun._api.result import Result
from sealrun.cli import options as o
from sealrun.cli.terminal import Invocation
from sealrun.manifests.errors import BadInput


def init(
    this: Invocation,
    folder: Annotated[Path | None, o.argument("[DIR]", "Where to make it. Default: here.")] = None,
    github: Annotated[
        bool, o.flag("--github", "Also write workflows that take submissions and publish the site.")
    ] = False,
) -> Result:
    """Make a workspace, with keys and the demo row and pool. Safe to run again."""
    return api.init(folder or this.workspace or Path.cwd(), github=github)


def sync(this: Invocation) -> Result:
    """Commit the evidence, and nothing else. Then merge with the git remote, and push."""
    return api.sync(workspace=this.workspace)


def rekey(this: Invocation, why: o.Why) -> Result:
    """Replace the signing key, even a lost one. Old receipts still verify."""
    return api.rekey(why, workspace=this.workspace)


def doctor(
    this: Invocation,
    rent: Annotated[
        str | None,
        o.option("NODE", "Test this node instead, by renting its cheapest machine. Asks first."),
    ] = None,
    yes: Annotated[bool, o.flag("--yes", "With --rent, do not ask.")] = False,
) -> Result:
    """Check the keys, pools, rows, sandboxes, credentials and nodes. Only --rent costs money."""
    if rent is None:
        if yes:
            raise BadInput("--yes goes with --rent", hint="Give --rent NODE, or leave --yes out.")
        return api.doctor(workspace=this.workspace)
    with attempts.trial(rent, workspace=this.workspace) as trial:
        this.note(trial.terms)
        if not yes:
            for warning in trial.warnings:
                this.note(f"Warning: {warning}")
            _ask_to_rent(this)
        with this.progress():
            return trial.run()


def _ask_to_rent(this: Invocation) -> None:
    if not (sys.stdin and sys.stdin.isatty()):
        hint = "Give --yes to rent it without being asked."
        raise BadInput("nothing was rented: there is no terminal to ask on", hint=hint)
    this.note("Rent it? [y/N]")
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        raise BadInput("nothing was rented", hint="Answer y to rent it.")
