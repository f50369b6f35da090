"""The commands for watching, stopping and looking into an attempt."""

import codecs
import sys
from typing import TYPE_CHECKING, Annotated

import typer

from sealrun import _results as results
from sealrun.cli import options as o
from sealrun.cli.terminal import Lines, amount, plain, session, table

if TYPE_CHECKING:
    from sealrun.orchestrator.commands.running import Underway


def _line(one: "Underway") -> list[object]:
    count = amount(one.done or 0, one.total, one.unit) if one.total and one.unit else ""
    awaited = "`sealrun reap`" if one.state in ("dead", "unconfirmed") else one.waiting_for
    where = [one.row, one.attempt, one.mode, one.state, one.node, one.stage, count]
    return [*where, f"{one.minutes:.1f}", f"{one.usd:.2f}", f"{one.until:%H:%M} UTC", awaited]


def status(
    workspace: o.WorkspaceFolder = None, json: o.AsJson = False, verbose: o.Verbose = False
) -> None:
    """Show each running attempt and each kept node, with its stage, progress and spend."""
    with session(workspace, json, verbose) as this:
        from sealrun.orchestrator.commands.running import status

        found, unreadable = status(this.workspace())
        heads = ["row", "attempt", "mode", "state", "node", "stage", "progress", "minutes", "USD"]
        text = table([[*heads, "until", "waiting for"], *map(_line, found)])
        lines = [text if found else "Nothing is running, and no node is kept."]
        lines += [f"Unreadable: {problem}" for problem in unreadable]
        attempts = [one.model_dump(mode="json") for one in found]
        this.finish({"attempts": attempts, "unreadable": unreadable}, "\n".join(lines))


def stop(
    row: o.RowName,
    workspace: o.WorkspaceFolder = None,
    json: o.AsJson = False,
    verbose: o.Verbose = False,
) -> None:
    """Stop the row's running attempt as Ctrl-C would, and wait for its teardown."""
    with session(workspace, json, verbose) as this:
        from sealrun.orchestrator.commands.running import stop

        ended = [
            {"row": row, "attempt": r.attempt, "status": r.status, "teardown": r.teardown.status}
            for r in stop(this.workspace(), row)
        ]
        words = "Attempt {attempt} of {row} has ended: {status}; teardown {teardown}."
        is_open = any(one["teardown"] == "unconfirmed" for one in ended)
        text = "\n".join(words.format(**one) for one in ended)
        this.finish({"stopped": ended}, text, 5 if is_open else 0)


def logs(
    row: o.RowName,
    follow: Annotated[
        bool, typer.Option("--follow", "-f", help="Go on until the attempt has ended.")
    ] = False,
    attempt: Annotated[int | None, typer.Option(metavar="N", help="Default: the last.")] = None,
    everything: Annotated[
        bool, typer.Option("--all", help="Also what was printed after the first sealed item.")
    ] = False,
    workspace: o.WorkspaceFolder = None,
    json: o.AsJson = False,
    verbose: o.Verbose = False,
) -> None:
    """Show what the row's build and system have printed."""
    with session(workspace, json, verbose) as this:
        from sealrun.orchestrator.commands.logs import attempt_of, output_of

        folder = attempt_of(this.workspace(), row, attempt)
        chunks = output_of(folder, this.note, follow=follow, everything=everything)
        texts = codecs.iterdecode(chunks, "utf-8", errors="replace")
        if this.as_json:
            this.finish({"row": row, "attempt": folder.key[1], "log": "".join(texts)}, "")
        for text in texts:
            # A progress bar redraws its line. Here each state gets a line of its own.
            print(plain(text.replace("\r\n", "\n").replace("\r", "\n")), end="", flush=True)


def shell(
    row: o.RowName,
    command: Annotated[list[str] | None, typer.Argument(metavar="[-- COMMAND...]")] = None,
    node: o.NodeName = None,
    sandbox: o.SandboxName = None,
    lease: o.Lease = None,
    budget: o.Budget = None,
    keep: o.Keep = None,
    workspace: o.WorkspaceFolder = None,
    json: o.AsJson = False,
    verbose: o.Verbose = False,
) -> None:
    """Open a shell, or run a command, in the row's own sandbox. No pool is opened."""
    with session(workspace, json, verbose) as this:
        from sealrun.cli.own_terminal import OwnTerminal
        from sealrun.cli.text.attempt import attempt_summary
        from sealrun.orchestrator.attempt.run import attempt
        from sealrun.orchestrator.plan.request import RunRequest
        from sealrun.orchestrator.plan.retry import probe_request

        terminal = OwnTerminal(command or [], sys.stderr if this.as_json else sys.stdout)
        request = RunRequest(
            row, "shell", None, node, sandbox, lease, budget, keep, terminal=terminal
        )
        finished = attempt(this.workspace(), probe_request(this.workspace(), request), Lines())
        this.note(attempt_summary(finished))
        data = results.of_attempt(finished).data | {"command_status": terminal.status}
        this.finish(data, "", finished.exit_status or terminal.status or 0)


COMMANDS = (status, logs, stop, shell)
