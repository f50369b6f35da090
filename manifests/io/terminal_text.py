"""Text for a terminal. Whatever came from a user, a model or a provider stays plain text."""

import unicodedata
from collections.abc import Sequence
from pathlib import Path


def plain(text: object) -> str:
    """Control characters are spelled out, so that nothing can steer the terminal."""
    return "".join(
        ascii(c)[1:-1] if unicodedata.category(c) in ("Cc", "Cf", "Cs") and c not in "\n\t" else c
        for c in str(text)
    )


def table(rows: Sequence[Sequence[object]]) -> str:
    cells = [["-" if c is None else " ".join(plain(c).split()) for c in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


def shown_path(path: Path) -> str:
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)


def amount(done: int, total: int, unit: str) -> str:
    if unit != "bytes":
        return f"{done:,} of {total:,} {unit}"
    return f"{done / 1e6:,.1f} of {total / 1e6:,.1f} MB" if done < total else ""
