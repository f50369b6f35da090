"""The listeners that redraw a terminal: a bar for each stage, or a line for each row."""

import time
from collections import Counter
from contextlib import suppress
from typing import Self

from rich import progress as rich
from rich.console import Console
from rich.filesize import decimal
from rich.live import Live
from rich.table import Column
from rich.text import Text

from sealrun.manifests.io.terminal_text import plain, table
from sealrun.manifests.progress import (
    Advanced,
    Counted,
    ProgressEvent,
    RowChanged,
    StageStarted,
    WaitingFor,
    Warned,
    current_listener,
)


class _Display:
    def __init__(self, live: Live) -> None:
        self._live, self._lines = live, current_listener()

    def __enter__(self) -> Self:
        self._live.start(refresh=True)
        return self

    def __exit__(self, *_: object) -> None:
        with suppress(OSError):
            self._live.stop()

    def __call__(self, event: ProgressEvent) -> None:
        # A closed terminal must not break off a teardown.
        with suppress(OSError):
            if isinstance(event, Warned):
                self._live.console.print(Text(f"Warning: {plain(event.message)}", style="yellow"))
            elif isinstance(event, Counted):
                self._lines(event)
            else:
                self._update(event)

    def _update(self, event: ProgressEvent) -> None:
        raise NotImplementedError


class StageBars(_Display):
    def __init__(self) -> None:
        self._bars = rich.Progress(
            rich.TextColumn("{task.description}"),
            rich.BarColumn(12),
            rich.TimeElapsedColumn(),
            rich.TextColumn("{task.fields[count]}"),
            rich.TextColumn(
                "{task.fields[awaited]}", markup=False, table_column=Column(ratio=1, no_wrap=True)
            ),
            console=Console(stderr=True),
            expand=True,
            redirect_stdout=False,
            refresh_per_second=5,
        )
        super().__init__(self._bars.live)

    def __exit__(self, *_: object) -> None:
        self._end_stage()
        super().__exit__()

    def _end_stage(self) -> None:
        for task in self._bars.tasks[-1:]:
            if task.total is None or not task.fields["count"][-1:].isdigit():
                self._bars.update(task.id, total=1, completed=1, count="")
            self._bars.update(task.id, awaited="")
            self._bars.stop_task(task.id)

    def _update(self, event: ProgressEvent) -> None:
        match event, self._bars.task_ids:
            case StageStarted(name), _:
                self._end_stage()
                self._bars.add_task(name, total=None, count="", awaited="")
            case Advanced(done, total, unit), [*_, task]:
                count = f"{done:,} of {total:,}"
                if unit == "bytes":
                    count = f"{decimal(done)} of {decimal(total)}" if done < total else ""
                self._bars.update(task, completed=done, total=total or None, count=count)
            case WaitingFor(what), [*_, task]:
                words = f"waiting for {' '.join(plain(what).split())}" if what else ""
                self._bars.update(task, awaited=words)


class CampaignTable(_Display):
    def __init__(self) -> None:
        self._rows: dict[str, tuple[RowChanged, float]] = {}
        self._console = Console(stderr=True)
        super().__init__(
            Live(
                console=self._console,
                get_renderable=self._draw,
                transient=True,
                redirect_stdout=False,
            )
        )

    def _update(self, event: ProgressEvent) -> None:
        if isinstance(event, RowChanged):
            self._rows[event.row] = event, time.monotonic()

    def _draw(self) -> Text:
        """Of more rows than the terminal has lines, those in flight come first."""
        now, states, total_usd = time.monotonic(), Counter[str](), 0.0
        lines: list[list[object]] = [["row", "attempt", "stage", "progress", "USD"]]
        rows = sorted(self._rows.values(), key=lambda r: (r[0].stage == "waiting", r[0].has_ended))
        for row, heard_at in rows:
            usd = float(row.usd) + float(row.usd_per_hour) * (now - heard_at) / 3600
            total_usd += usd
            state = "waiting" if "waiting" in row.stage else "running"
            states[row.stage if row.has_ended else state] += 1
            lines.append([row.row, row.attempt or "", row.stage, _count(row), f"{usd:.2f}"])
        tally = ", ".join(f"{count} {state}" for state, count in states.most_common())
        text = table(lines[: max(2, self._console.height - 3)])
        return Text(f"{text}\n{tally}; about USD {total_usd:.2f}", no_wrap=True)


def _count(row: RowChanged) -> str:
    if row.advanced is None:
        return ""
    done, total, unit = row.advanced
    return f"{done:,} of {total:,}" if unit == "items" else f"{done / max(1, total):.0%}"
