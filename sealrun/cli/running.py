"""The commands for watching, stopping and looking into an attempt."""

import sys
from typing import Annotated

import typer

from sealrun._api import attempts
from sealrun._api import running as api
from sealrun._api.result import Result
from sealrun.cli import options as o
from sealrun.cli.terminal import Invocation
from sealrun.manifests.io.terminal_text import plain


def status(this: Invocation) -> Result:
    """Show running attempts and kept nodes, with progress and cost, and the queue."""
    return api.status(workspace=this.workspace)


def logs(
    this: Invocation,
    row: o.RowName,
    follow: Annotated[
        bool, typer.Option("--follow", "-f", help="Keep printing until the attempt ends.")
    ] = False,
    attempt: Annotated[
        int | None, o.option("N", "The attempt's number. Default: the last.")
    ] = None,
    everything: Annotated[
        bool, o.flag("--all", "Include what was printed after the first sealed item.")
    ] = False,
) -> Result:
    """Show what the row's build and system have printed."""
    return api.logs(
        row,
        workspace=this.workspace,
        attempt=attempt,
        follow=follow,
        everything=everything,
        note=this.note,
        write=None if this.as_json else _print_log,
    )


def stop(this: Invocation, row: o.RowName) -> Result:
    """Stop a row's running attempt. Acts as Ctrl-C does, and waits for the teardown."""
    return api.stop(row, workspace=this.workspace)


def shell(
    this: Invocation,
    row: o.RowName,
    command: Annotated[list[str] | None, o.argument("[-- COMMAND...]", "Default: a shell.")] = None,
    node: o.NodeName = None,
    sandbox: o.SandboxName = None,
    lease: o.Lease = None,
    budget: o.Budget = None,
    keep: o.Keep = None,
) -> Result:
    """Open a shell, or run a command, in the row's own sandbox. No pool is opened."""
    from sealrun.cli.own_terminal import OwnTerminal

    terminal = OwnTerminal(command or [], sys.stderr if this.as_json else sys.stdout)
    options = attempts.RunOptions(None, node, sandbox, lease, budget, keep)
    ran = attempts.shell(row, terminal, options, workspace=this.workspace)
    this.note(ran.text())  # Stdout is the command's.
    return Result(ran.data, ran.exit_status)


def _print_log(text: str) -> None:
    # A progress bar redraws its line. Here each state gets a line of its own.
    print(plain(text.replace("\r\n", "\n").replace("\r", "\n")), end="", flush=True)
