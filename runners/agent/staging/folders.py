"""Walking and removing folders that a stranger's code may have written to."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress


def entries_below(folder: str) -> Iterator[tuple[str, os.stat_result]]:
    """Everything but folders. A link is listed, never followed."""
    if os.path.isdir(folder):
        for entry in list(os.scandir(folder)):
            if entry.is_dir(follow_symlinks=False):
                yield from entries_below(entry.path)
            else:
                yield entry.path, entry.stat(follow_symlinks=False)


def open_up(folder: str) -> None:
    """A build may have left folders that even their owner cannot enter."""
    for parent, names, _ in os.walk(folder):
        for path in (f"{parent}/{name}" for name in names):
            if not os.path.islink(path) and not os.access(path, os.R_OK | os.W_OK | os.X_OK):
                os.chmod(path, 0o755)


def remove_tree(folder: str) -> None:
    with suppress(OSError):
        os.chmod(folder, 0o700)
        open_up(folder)
    shutil.rmtree(folder, ignore_errors=True)


def remove_large_tree(folder: str) -> None:
    """Several files at a time, since each waits for the disk. Not for a folder that a sandbox
    could write to: there a link may take a folder's place meanwhile."""

    def unlink(parent: str, names: list[str]) -> None:
        for name in names:
            os.unlink(f"{parent}/{name}")

    # What a thread fails at, or no thread can be started for, is left to the last line.
    with suppress(RuntimeError), ThreadPoolExecutor(16) as pool:
        for parent, _, names in os.walk(folder):
            pool.submit(unlink, parent, names)
    shutil.rmtree(folder, ignore_errors=True)
