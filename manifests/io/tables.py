"""CSV and TSV, as spreadsheets and data frames save them."""

import ast
import csv
import io
import re
import warnings
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from sealrun.manifests.errors import BadInput
from sealrun.manifests.io.files import LARGEST_FILE
from sealrun.manifests.io.json_text import STRICT_JSON, as_typed

SEPARATORS = ",;\t|"
_MOST_LINES_ABOVE = 100
_LONGEST_HEADER = 2**16
_QUOTE_IT = 'Put a cell that holds the separator in double quotes, and write a quote in it as "".'


@dataclass(frozen=True)
class Header:
    line: int
    separator: str
    spaced: bool
    names: list[str]


def _folded(name: str) -> str:
    return re.sub(r"[\s_-]+", "_", name.strip("\ufeff \t\xa0").casefold())


def find_header(text: str, known: Collection[str]) -> Header | None:
    """The first line that names two known columns, or else the first that names one."""
    # The limit is the process's. The file's own size bounds a cell.
    csv.field_size_limit(LARGEST_FILE)
    spelled, separators = {_folded(name): name for name in known}, SEPARATORS
    second_best = None
    for number, line in enumerate(text[:_LONGEST_HEADER].split("\n")[:_MOST_LINES_ABOVE], 1):
        if declared := re.match(r'"?sep=([^"])', line, re.I):
            separators = declared[1]
        for separator in separators:
            cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
            names = [spelled.get(_folded(cell), cell.strip()) for cell in cells]
            header = Header(number, separator, f"{separator} " in line, names)
            found = len(set(names) & set(known))
            # In a table without a header, a question's options may be the words "id" and "state".
            if found and (names[0].endswith(("?", ":")) or len(names[0].split()) > 5):
                continue
            if found > 1:
                return header
            if found and len(names) > 1:
                second_best = second_best or header
    return second_best


def first_row(text: str, count: int | None = None) -> tuple[str, list[str]]:
    """The separator that gives the first rows `count` cells, or as many as each other."""
    csv.field_size_limit(LARGEST_FILE)
    found = []
    for separator in "\t;,|":
        with suppress(csv.Error):
            reader = csv.reader(io.StringIO(text), delimiter=separator)
            start = list(islice((cells for cells in reader if "".join(cells).strip()), 20))
            wanted = count or max(2, len(start[0]) if start else 0)
            found.append((sum(len(cells) == wanted for cells in start), separator, start))
    _, separator, start = max(found, key=lambda one: one[0], default=(0, ",", []))
    return separator, start[0] if start else []


def named_header(text: str, names: Sequence[str], known: Collection[str], path: Path) -> Header:
    """For a table that has none."""
    separator, cells = first_row(text, len(names))
    place, given = f"{path}, line 1", [_folded(cell[:200]) for cell in cells]
    if len(cells) < len(names):
        cause = f"has {len(cells)} cells, but --columns names {len(names)}"
        raise BadInput(cause, place=place, hint="Name each column, and remove any title.")
    words = {_folded(name) for name in known if len(name) > 1}
    if given != list(map(_folded, names)) and given[0] in words and len(words & {*given}) > 1:
        raise BadInput("is a header", place=place, hint="Drop --columns, and use --field.")
    return Header(0, separator, spaced=False, names=list(names))


def _lines(blocks: Iterable[str]) -> Iterator[str]:
    pieces = []
    for block in blocks:
        for piece in io.StringIO(block):
            pieces.append(piece)
            if piece.endswith("\n"):
                yield "".join(pieces)
                pieces.clear()
    if pieces:
        yield "".join(pieces)


def rows(
    blocks: Iterable[str], header: Header, path: Path
) -> Iterator[tuple[str, dict[str, str | None]]]:
    """Each row's place and cells. An empty cell is None, and a column with no name is left out."""
    names = header.names
    if twice := [name for n, name in enumerate(names) if name and name in names[:n]]:
        cause = f"two columns are named {twice[0][:80]!r}"
        raise BadInput(cause, place=f"{path}, line {header.line}", hint="Rename or remove one.")
    lines = islice(_lines(blocks), header.line, None)
    reader = csv.reader(
        lines, delimiter=header.separator, skipinitialspace=header.spaced, strict=not header.spaced
    )
    folded = [_folded(name) for name in names]
    place = f"{path}, line {header.line + 1}"
    try:
        for cells in reader:
            if "".join(cells[len(names) :]).strip():
                cause = f"has {len(cells)} cells, but the header names {len(names)}"
                raise BadInput(cause, place=place, hint=_QUOTE_IT)
            # Files that were joined repeat their header.
            is_blank = "".join(cells).strip() in ("", "```")
            if not is_blank and [_folded(cell[:200]) for cell in cells] != folded:
                given = dict(zip(names, cells, strict=False))
                yield place, {name: given.get(name) or None for name in names if name}
            place = f"{path}, line {header.line + reader.line_num + 1}"
    except csv.Error as error:
        cause = f"a quoted cell does not end where it should ({error})"
        raise BadInput(cause, place=place, hint=_QUOTE_IT) from error


def cell_value(text: str) -> object:
    """The value in a cell, as JSON or as pandas prints it. Otherwise the text itself."""
    text_only = text.strip()
    if not text_only.startswith(("{", "[", '"')):
        return text
    with suppress(ValueError, RecursionError):
        return STRICT_JSON.decode(text_only)
    with (
        suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError),
        warnings.catch_warnings(action="ignore"),
    ):
        value = STRICT_JSON.decode(as_typed(ast.literal_eval(text_only)).decode())
        # numpy prints ['a' 'b'], which Python would read as ['ab'].
        if repr(value) == text_only:
            return value
    return text
