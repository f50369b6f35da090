"""The command line. It parses, calls the API and prints."""

import gc
import inspect
import io
import sys
import warnings
from collections.abc import Callable, Sequence
from typing import Annotated, Any

import typer

from sealrun import Result
from sealrun.cli import (
    attempts,
    authors,
    evidence,
    intake,
    options,
    publishing,
    queue,
    rows,
    running,
    seal,
    site,
    standings,
    workspaces,
)
from sealrun.cli.help import CommandWithSections, GroupWithSections
from sealrun.cli.terminal import Invocation, Lines
from sealrun.manifests.progress import Warned

_SECTIONS: dict[str, Sequence[Callable[..., Result]]] = {
    "Set up": [workspaces.init, workspaces.doctor, seal.seal, rows.new, rows.schema, rows.pin],
    "Take submissions": [
        authors.check,
        authors.reply,
        intake.accept,
        queue.review,
        queue.collect,
        workspaces.sync,
    ],
    "Measure": [
        rows.plan,
        attempts.measure,
        attempts.smoke,
        attempts.throughput,
        attempts.retry,
        rows.amend,
        queue.campaign,
        attempts.reproduce,
    ],
    "Watch and debug": [
        running.status,
        running.logs,
        evidence.harness_log,
        running.stop,
        running.shell,
        evidence.attempts,
    ],
    "Score and publish": [
        publishing.score,
        evidence.compare,
        publishing.report,
        publishing.rank,
        standings.equate,
        standings.withdraw,
        site.site,
        publishing.prices,
        publishing.export,
        publishing.reveal,
    ],
    "Check and clean up": [
        evidence.verify,
        evidence.audit,
        evidence.exposures,
        evidence.reap,
        workspaces.rekey,
    ],
    options.FOR_JEVBENCH: [attempts.probe, publishing.gap],
}

app = typer.Typer(
    cls=GroupWithSections,
    help="Measure a model on sealed items, and leave evidence that a sceptic can check.\n\n"
    "Start with `sealrun init`, then `sealrun measure demo`.",
    epilog="Exit status: 0 done; 1 a check of evidence failed; 2 bad input; 3 a gate refused; "
    "4 the system or the infrastructure failed; 5 teardown unconfirmed; 130 interrupted.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)


def _version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"sealrun {version('sealrun')}")
        raise typer.Exit


@app.callback()
def _common_options(
    context: typer.Context,
    workspace: options.WorkspaceFolder = None,
    json: options.AsJson = False,
    verbose: options.Verbose = False,
    version: Annotated[
        bool, typer.Option("--version", callback=_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    context.obj = Invocation(workspace, json, verbose)


def _with_common_options(command: Callable[..., Result]) -> Callable[..., None]:
    """The common options, which may also stand before the command's name, make its `this`."""

    def run(**given: Any) -> None:
        this: Invocation = given.pop("context").obj
        this.workspace = given.pop("workspace") or this.workspace
        this.as_json |= given.pop("json")
        this.verbose |= given.pop("verbose")
        raise typer.Exit(this.run(lambda: command(this, **given)))

    own = list(inspect.signature(command).parameters.values())[1:]
    parameters = [_CONTEXT, *own, *_COMMON]
    run.__name__, run.__doc__ = command.__name__, command.__doc__
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    vars(run)["__signature__"] = inspect.Signature(parameters)
    return run


_CONTEXT, *_COMMON, _VERSION = inspect.signature(_common_options).parameters.values()
for section, commands in _SECTIONS.items():
    for command in commands:
        app.command(cls=CommandWithSections, rich_help_panel=section)(_with_common_options(command))


def main() -> None:
    # A large audit or pool makes many records and few cycles, so look for those less often.
    gc.set_threshold(50_000)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    # What the API warns of is printed as the commands' own warnings are.
    warnings.showwarning = lambda message, *_, **__: Lines()(Warned(str(message)))
    app(prog_name="sealrun")
