"""Options that several commands share."""

from decimal import Decimal, InvalidOperation
from pathlib import Path
from typing import Annotated, Any

import typer

from sealrun.manifests.inputs.kinds import SandboxKind

# The sections of the help for what belongs to one task.
FOR_JEVBENCH = "For the task jevbench"
FOR_QUESTIONS = "For the task questions"


def argument(metavar: str, text: str) -> Any:
    return typer.Argument(metavar=metavar, help=text)


def option(metavar: str, text: str, section: str | None = None) -> Any:
    """It takes a value, and has its parameter's name."""
    return typer.Option(metavar=metavar, help=text, rich_help_panel=section)


def flag(name: str, text: str) -> Any:
    return typer.Option(name, help=text)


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
    option("DIR", "The workspace. Default: the nearest folder upward with a sealrun.toml."),
]
AsJson = Annotated[bool, flag("--json", "Print one JSON object on stdout.")]
Verbose = Annotated[bool, typer.Option("--verbose", "-v", help="Log each step to stderr, as JSON.")]
RowName = Annotated[str, argument("ROW", "A folder's name under rows/.")]
AttemptDir = Annotated[Path, argument("DIR", "An attempt's folder, such as runs/demo/001.")]
PoolName = Annotated[str | None, option("NAME", "The pool. Default: the row's.")]
NodeName = Annotated[
    str | None,
    option("NAME", "Where to run. Default: the row's node, else the workspace's, else local."),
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
    option("FILE", "A profile, or a bundled one's name. Default: as registered.", FOR_JEVBENCH),
]
Prices = Annotated[
    str | None,
    option(
        "FILE|HASH", "The price table. Default: the one frozen last, else the pre-registered one."
    ),
]
Why = Annotated[str, option("TEXT", "The reason. It is published.")]
PoolFolder = Annotated[str, argument("POOL", "A folder's name under pools/.")]
Again = Annotated[
    str | None, option("REASON", "Let a system see a pool a second time. The reason is published.")
]
