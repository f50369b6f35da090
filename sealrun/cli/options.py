"""Options that several commands share."""

from decimal import Decimal, InvalidOperation
from pathlib import Path
from typing import Annotated

import typer

from sealrun.manifests.inputs.kinds import SandboxKind

# The sections of the help for what belongs to one task.
FOR_JEVBENCH = "For the task jevbench"
FOR_QUESTIONS = "For the task questions"


def _duration(text: str) -> float:
    from sealrun.manifests.fields import parse_duration

    try:
        return parse_duration(text)
    except ValueError as error:
        raise typer.BadParameter(str(error)) from error


def _usd(text: str) -> Decimal:
    try:
        if (usd := Decimal(text)).is_finite() and 0 <= usd < 10**9:
            return usd
    except InvalidOperation:
        pass
    raise typer.BadParameter("must be an amount of dollars, such as 2.50")


WorkspaceFolder = Annotated[
    Path | None,
    typer.Option(
        "--workspace",
        metavar="DIR",
        help="The workspace. Default: the nearest folder upward with a sealrun.toml.",
    ),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object on stdout.")]
Verbose = Annotated[bool, typer.Option("--verbose", "-v", help="Log each step to stderr, as JSON.")]
RowName = Annotated[str, typer.Argument(metavar="ROW", help="A folder's name under rows/.")]
AttemptDir = Annotated[
    Path, typer.Argument(metavar="DIR", help="An attempt's folder, such as runs/demo/001.")
]
PoolName = Annotated[str | None, typer.Option(metavar="NAME", help="The pool. Default: the row's.")]
NodeName = Annotated[
    str | None,
    typer.Option(
        metavar="NAME",
        help="Where to run. Default: the row's node, else the workspace's, else local.",
    ),
]
SandboxName = Annotated[
    SandboxKind | None,
    typer.Option(help="Default: the row's, else Docker if an engine answers, else bubblewrap."),
]
Lease = Annotated[
    float | None,
    typer.Option(
        parser=_duration, metavar="TIME", help="How long the node may be held, as in 45m."
    ),
]
Budget = Annotated[
    Decimal | None,
    typer.Option(parser=_usd, metavar="USD", help="The most that this attempt may cost."),
]
TotalBudget = Annotated[
    Decimal | None,
    typer.Option(
        parser=_usd, metavar="USD", help="The most that all campaigns on this pool may cost."
    ),
]
Keep = Annotated[
    float | None,
    typer.Option(
        parser=_duration,
        metavar="TIME",
        help="Keep the node and its weights this long for the row's next attempt, as in 20m.",
    ),
]
LongOver = Annotated[
    int | None,
    typer.Option(
        min=1,
        metavar="BYTES",
        help="Larger requests are very long, and count towards no row's cost. Default: 65536.",
    ),
]
ProfileFile = Annotated[
    Path | None,
    typer.Option(
        "--profile",
        metavar="FILE",
        help="The scoring profile. Default: the pre-registered one.",
        rich_help_panel=FOR_JEVBENCH,
    ),
]
Prices = Annotated[
    str | None,
    typer.Option(
        metavar="FILE|HASH",
        help="The price table. Default: the one frozen last, else the pre-registered one.",
    ),
]
Again = Annotated[
    str | None,
    typer.Option(
        metavar="REASON", help="Let a system see a pool a second time. The reason is published."
    ),
]
