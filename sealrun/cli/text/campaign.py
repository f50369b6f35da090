"""What `campaign` prints: a live table on a terminal, and plain lines elsewhere."""

import sys
import threading
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from rich.console import Console
from rich.live import Live
from rich.text import Text

from sealrun.cli.terminal import Lines, plain, shown_path, table
from sealrun.cli.text.evidence import audit_verdict
from sealrun.cli.text.scores import board_text
from sealrun.orchestrator.commands.campaign.run import Campaign
from sealrun.orchestrator.commands.campaign.status import CampaignProgress, RowStatus


class _Lines(CampaignProgress):
    def __init__(self) -> None:
        self._lines, self._warned, self._lock = Lines(), set[str](), threading.Lock()

    def changed(self, row: RowStatus) -> None:
        attempt = f" {row.attempt}" if row.attempt else ""
        with self._lock:
            self._lines.stage(f"{row.row}{attempt}: {row.doing}, USD {row.usd:.2f}")

    def warn(self, message: str) -> None:
        with self._lock:
            if message not in self._warned:
                self._warned.add(message)
                self._show(message)

    def _show(self, message: str) -> None:
        self._lines.warn(message)


class _Table(_Lines):
    def __init__(self) -> None:
        super().__init__()
        self._rows: Sequence[RowStatus] = ()
        self._console = Console(stderr=True)
        self.live = Live(
            console=self._console, get_renderable=self._draw, transient=True, redirect_stdout=False
        )

    def begin(self, rows: Sequence[RowStatus]) -> None:
        self._rows = rows

    def changed(self, row: RowStatus) -> None:
        pass

    def _show(self, message: str) -> None:
        with suppress(OSError):
            self._console.print(Text(f"Warning: {plain(message)}", style="yellow"))

    def _draw(self) -> Text:
        """Of more rows than the terminal has lines, those in flight come first."""
        rows = sorted(self._rows, key=lambda row: (row.doing == "waiting", bool(row.status)))
        lines = [
            [row.row, row.attempt or "", row.doing, row.count, f"{row.usd:.2f}"]
            for row in rows[: max(1, self._console.height - 4)]
        ]
        text = table([["row", "attempt", "stage", "progress", "USD"], *lines])
        usd = sum(row.usd for row in rows)
        return Text(f"{text}\n{_tally(rows)}; about USD {usd:.2f}", no_wrap=True)


@contextmanager
def campaign_progress(verbose: bool) -> Iterator[CampaignProgress]:
    if verbose or not sys.stderr.isatty():
        yield _Lines()
        return
    shown = _Table()
    shown.live.start()
    try:
        yield shown
    finally:
        with suppress(OSError):
            shown.live.stop()


def _tally(rows: Sequence[RowStatus]) -> str:
    states = (row.status or ("waiting" if "waiting" in row.doing else "running") for row in rows)
    return ", ".join(f"{count} {state}" for state, count in Counter(states).most_common())


def campaign_text(campaign: Campaign) -> str:
    rows, budget = campaign.rows, campaign.budget_usd
    left = [[r.row, r.attempt, r.status, r.reason] for r in rows if r.status != "complete"]
    of_budget = "" if budget is None else f" of {budget:.2f}"
    lines = [
        board_text(campaign.board),
        table([["row", "attempt", "status", "reason"], *left]) + "\n" if left else "",
        f"{_tally(rows)}. Campaigns on this pool have cost USD {campaign.committed_usd:.2f}"
        f"{of_budget}.",
        audit_verdict(campaign.audit),
        f"Board: {shown_path(campaign.board_folder / 'board.html')}",
    ]
    if left:
        lines.append(
            "Run it again to do what is left. A refused row needs an amendment, or --retry."
        )
    return "\n".join(filter(None, lines))
