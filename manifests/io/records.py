"""Files of records: JSON Lines, a JSON array, CSV, TSV or Parquet, each perhaps in gzip."""

import gzip
import io
import re
import zlib
from collections.abc import Collection, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from string import ascii_uppercase
from typing import Any

from sealrun.manifests.errors import BadInput
from sealrun.manifests.io import tables
from sealrun.manifests.io.files import LARGEST_FILE, MIB, decoded, read_chunks
from sealrun.manifests.io.json_text import is_too_deep
from sealrun.manifests.io.json_window import JsonWindow, TooLong
from sealrun.manifests.io.parsing import TOO_DEEP, bad_json

Record = dict[str, Any]

LONGEST_ITEM = 16 * MIB
CORRECT_IT = "Correct that item; docs/pools.md describes the format."
TO_JSON = 'to_json("items.jsonl", orient="records", lines=True, double_precision=15)'
_STARTS_AS_JSON = re.compile(r"[\s\ufeff]*(\{|\[\s*[][{])")
_UNPACK = "Unpack it, or compress it with gzip."
_ARROW = (b"PAR1", b"ARROW1", b"\xff\xff\xff\xff")
_OTHER_FORMATS = (
    ((b"PK\x03\x04", b"\xd0\xcf\x11\xe0"), "a workbook or zip", "Save as CSV UTF-8, or unpack it."),
    ((b"\x28\xb5\x2f\xfd", b"\xfd7zXZ", b"BZh9"), "compressed with zstd, xz or bzip2", _UNPACK),
    (b"version https://git-lfs", "a pointer of Git LFS", "Fetch the file with `git lfs pull`."),
)


def read_records(
    path: Path, known: Collection[str], usual: Collection[str] = (), columns: Sequence[str] = ()
) -> tuple[Iterator[tuple[str, Record]], str]:
    """Each record with its place, and a table's separator.

    A table's header is found by the `known` names, or else by the `usual` ones. One that has none
    gets the `columns`.
    """
    chunks = _unpacked(path)
    if (start := next(chunks)).startswith(_ARROW):
        from sealrun.manifests.io import parquet

        return parquet.rows(b"".join([start, *chunks]), path), ""
    rest = decoded(chain([start], chunks), path)
    text = next(rest)
    blocks = chain([text], rest)
    if columns:
        header = tables.named_header(text, columns, {*known, *usual}, path)
        return tables.rows(blocks, header, path), header.separator
    if not _STARTS_AS_JSON.match(text) and text.strip():
        if found := tables.find_header(text, known) or tables.find_header(text, usual):
            return tables.rows(blocks, found, path), found.separator
        first = text.lstrip()[:1000].partition("\n")[0]
        separated = set(first) & set(tables.SEPARATORS) and not first.startswith(("[", "/", "#"))
        if separated or {".csv", ".tsv"} & {suffix.lower() for suffix in path.suffixes}:
            cause = "has no header with a known column's name"
            raise BadInput(cause, place=path, hint=_for_no_header(text))
    return _unwrapped(_json_records(JsonWindow(blocks), path), known, path), ""


def is_whole_frame(record: Record) -> bool:
    """As pandas writes one by default, or with any `orient` but "records"."""
    if record.keys() in ({"schema", "data"}, {"columns", "data"}, {"columns", "index", "data"}):
        return True
    rows = [value if isinstance(value, dict) else {} for value in record.values()]
    by_row = bool(rows) and all("id" in row for row in rows)
    return by_row or (bool(rows) and all(row and row.keys() == rows[0].keys() for row in rows))


def _for_no_header(text: str) -> str:
    count = len(tables.first_row(text)[1])
    letters = ",".join(ascii_uppercase[: count - 2])
    flags = f"input,{letters},target --field choices={letters}" if count > 3 else "input,target"
    return (
        "Start it with a line such as id,expected, or name a column as in --field id=COLUMN. "
        f"If it has no header, name them all. For questions and answers, try: --columns {flags}"
    )


def _unwrapped(
    records: Iterator[tuple[str, Record]], known: Collection[str], path: Path
) -> Iterator[tuple[str, Record]]:
    """From one object around an array of them. Its texts, such as a prefix, go with each."""
    first = list(islice(records, 2))
    whole = first[0][1] if len(first) == 1 else {}
    arrays = [
        key
        for key, value in whole.items()
        if isinstance(value, list) and value and all(isinstance(one, dict) for one in value)
    ]
    is_an_item = whole.keys() & {"input", "state", "question"} or set(arrays) & set(known)
    if len(arrays) != 1 or is_an_item:
        yield from chain(first, records)
        return
    shared = {key: text for key, text in whole.items() if isinstance(text, str) and key != "id"}
    for number, record in enumerate(whole[arrays[0]], 1):
        yield f"{path}, item {number} of {arrays[0][:80]!r}", shared | record


def _unpacked(path: Path) -> Iterator[bytes]:
    chunks = read_chunks(path)
    first = next(chunks, b"")
    if first.startswith(b"\x1f\x8b"):
        chunks = _gunzipped(b"".join([first, *chunks]), path)
        first = next(chunks, b"")
    for start, what, hint in _OTHER_FORMATS:
        if first.startswith(start):
            raise BadInput(f"is {what}, which sealrun does not read", place=path, hint=hint)
    return chain([first], chunks)


def _gunzipped(data: bytes, path: Path) -> Iterator[bytes]:
    file = gzip.GzipFile(fileobj=io.BytesIO(data))
    try:
        # Unpacked twice, so that a damaged or oversized file is refused before any parsing.
        size = file.seek(LARGEST_FILE + 1)
    except (OSError, EOFError, zlib.error) as error:
        cause = "is a gzip file that is cut short or damaged"
        raise BadInput(cause, place=path, hint="Copy it again.") from error
    if size > LARGEST_FILE:
        cause = f"unpacks to more than {LARGEST_FILE // MIB:,} MiB"
        raise BadInput(cause, place=path, hint="Seal the items as several pools.")
    file.rewind()
    return iter(lambda: file.read(MIB), b"")


def _json_records(window: JsonWindow, path: Path) -> Iterator[tuple[str, Record]]:
    in_array = window.take("[")
    while window.next_character() and not (in_array and window.is_at_last("]")):
        line = window.line
        place = f"{path}, line {line}"
        try:
            record = window.value(LONGEST_ITEM)
        except TooLong as error:
            cause = f"one item is longer than {LONGEST_ITEM:,} characters"
            hint = "Shorten it, or scale its images down. If it wraps many, save one on each line."
            raise BadInput(cause, place=place, hint=hint) from error
        except (ValueError, RecursionError) as error:
            if in_array:
                _require_closed(window, path)
            bad = bad_json(error, path, line)
            if str(error).startswith("NaN "):
                hint = f"Write null for an empty value. From pandas: frame.{TO_JSON}"
                bad = BadInput(bad.cause, place=bad.place, hint=hint)
            raise bad from error
        if not isinstance(record, dict):
            hint = f"{CORRECT_IT} From pandas: frame.{TO_JSON}"
            raise BadInput("an item must be a JSON object", place=place, hint=hint)
        if is_too_deep(record):
            raise BadInput(TOO_DEEP, place=place, hint=CORRECT_IT)
        yield place, record
    if in_array:
        _require_closed(window, path)


def _require_closed(window: JsonWindow, path: Path) -> None:
    if window.last_character() != "]":
        cause = "it starts as an array, but does not end with ]"
        raise bad_json(ValueError(cause), path, window.line)
