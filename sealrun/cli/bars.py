"""Progress for a terminal: one line for each stage, with a bar where there is a total."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from rich import progress as rich
from rich.console import Console
from rich.filesize import decimal
from rich.table import Column
from rich.text import Text

from sealrun.cli.terminal import plain
from sealrun.runners.progress import Progress


class _Bars(Progress):
    def __init__(self, display: rich.Progress) -> None:
        self._display = display

    def end_stage(self) -> None:
        for task in self._display.tasks[-1:]:
            if task.total is None or not task.fields["count"][-1:].isdigit():
                self._display.update(task.id, total=1, completed=1, count="")
            self._display.update(task.id, awaited="")
            self._display.stop_task(task.id)

    def stage(self, name: str) -> None:
        with suppress(OSError):
            self.end_stage()
            self._display.add_task(name, total=None, count="", awaited="")

    def advance(self, done: int, total: int, unit: str) -> None:
        count = (
            f"{decimal(done)} of {decimal(total)}" if unit == "bytes" else f"{done:,} of {total:,}"
        )
        task = self._display.task_ids[-1]
        if unit == "bytes" and done >= total:
            count = ""
        self._display.update(task, completed=done, total=total or None, count=count)

    def waiting_for(self, what: str) -> None:
        for task in self._display.tasks[-1:]:
            words = f"waiting for {' '.join(plain(what).split())}" if what else ""
            self._display.update(task.id, awaited=words)

    def warn(self, message: str) -> None:
        with suppress(OSError):
            self._display.console.print(Text(f"Warning: {plain(message)}", style="yellow"))


@contextmanager
def bars() -> Iterator[Progress]:
    display = rich.Progress(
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
    progress = _Bars(display)
    display.start()
    try:
        yield progress
    finally:
        with suppress(OSError):
            progress.end_stage()
            display.stop()
