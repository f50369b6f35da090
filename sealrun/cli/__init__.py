"""The command line. It only parses and prints.

Commands import what they need when they run, so that `--help` stays quick.
"""

import gc
import io
import sys
import warnings
from typing import Annotated

import typer

from sealrun.cli import (
    admin,
    attempts,
    doctor,
    evidence,
    options,
    publish,
    rows,
    running,
    seal,
)
from sealrun.cli.terminal import Lines
from sealrun.manifests.progress import Warned

app = typer.Typer(
    help="Measure a model on sealed items, and leave evidence that a sceptic can check.\n\n"
    "Start with `sealrun init`, then `sealrun measure demo`.",
    epilog="Exit status: 0 done; 1 a check of evidence failed; 2 bad input; 3 a gate refused; "
    "4 the system or the infrastructure failed; 5 teardown unconfirmed; 130 interrupted.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
for module in (admin, doctor, seal, rows, attempts, running, publish, evidence):
    for command in module.COMMANDS:
        app.command()(command)


def _version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"sealrun {version('sealrun')}")
        raise typer.Exit


@app.callback()
def _before_any_command(
    workspace: options.WorkspaceFolder = None,
    json: options.AsJson = False,
    verbose: options.Verbose = False,
    version: Annotated[
        bool, typer.Option("--version", callback=_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    options.BEFORE_COMMAND.update(workspace=workspace, json=json, verbose=verbose)


def main() -> None:
    # A large audit or pool makes many records and few cycles, so look for those less often.
    gc.set_threshold(50_000)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    # What the API warns of is printed as the commands' own warnings are.
    warnings.showwarning = lambda message, *_, **__: Lines()(Warned(str(message)))
    app(prog_name="sealrun")
