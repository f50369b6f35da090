"""Parquet and Arrow files, as records of JSON's types."""

import json
import math
from collections.abc import Iterator
from contextlib import suppress
from decimal import Decimal
from pathlib import Path
from typing import Any

import pyarrow
import pyarrow.parquet

from sealrun.manifests.errors import BadInput
from sealrun.manifests.io.files import LARGEST_FILE, MIB
from sealrun.manifests.io.json_text import STRICT_JSON

_ROWS_AT_ONCE = 64


def rows(data: bytes, path: Path) -> Iterator[tuple[str, dict[str, Any]]]:
    number = size = 0
    try:
        schema, batches = _opened(data)
        if len(set(schema.names)) < len(schema.names):
            raise BadInput("two columns have one name", place=path, hint="Rename or remove one.")
        classes = _class_names(schema)
        for batch in batches:
            if (size := size + batch.nbytes) > LARGEST_FILE:
                cause = f"unpacks to more than {LARGEST_FILE // MIB:,} MiB"
                raise BadInput(cause, place=path, hint="Seal the items as several pools.")
            for row in batch.to_pylist():
                number += 1
                named = {key: names.get(row[key]) for key, names in classes.items()}
                yield f"{path}, row {number}", _as_json(row | named)
    except (pyarrow.ArrowException, OSError, ValueError, OverflowError) as error:
        cause = "is a Parquet or Arrow file that is cut short or damaged"
        raise BadInput(cause, place=path, hint="Copy it again.") from error


def _opened(data: bytes) -> tuple[Any, Iterator[Any]]:
    if data.startswith(b"PAR1"):
        file = pyarrow.parquet.ParquetFile(pyarrow.BufferReader(data))
        return file.schema_arrow, file.iter_batches(_ROWS_AT_ONCE)
    if data.startswith(b"ARROW1"):
        file = pyarrow.ipc.open_file(data)
        return file.schema, map(file.get_batch, range(file.num_record_batches))
    stream = pyarrow.ipc.open_stream(data)
    return stream.schema, iter(stream)


def _class_names(schema: Any) -> dict[str, dict[int, str]]:
    """`datasets` stores a class as its number, and the names beside the table."""
    with suppress(KeyError, TypeError, ValueError, AttributeError):
        features = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
        return {
            key: dict(enumerate(map(str, feature["names"])))
            for key, feature in features.items()
            if isinstance(feature, dict) and feature.get("_type") == "ClassLabel"
            if key in schema.names and pyarrow.types.is_integer(schema.field(key).type)
        }
    return {}


def _as_json(value: object) -> Any:
    if isinstance(value, dict):
        return {key: _as_json(inner) for key, inner in value.items()}
    if isinstance(value, list):
        if value and isinstance(value[0], tuple):  # A map.
            return {str(key): _as_json(inner) for key, inner in value}
        return list(map(_as_json, value))
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, Decimal):
        return STRICT_JSON.decode(f"{value:f}")
    if isinstance(value, bytes):
        return {"binary_bytes": len(value)}
    return value if isinstance(value, str | int | None) else str(value)
