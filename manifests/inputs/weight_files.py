"""Finding weight files that no loader could read, before a node is paid to find out."""

import json
import posixpath
import re
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import BinaryIO
from unicodedata import normalize

INDEX_SUFFIX = ".index.json"
# The safetensors format allows a header no more.
LARGEST_HEADER = 100_000_000
# A system's identity in the ledger goes by these, so a change would make old systems new.
TENSOR_SUFFIXES = (
    *(".safetensors", ".bin", ".pt", ".pth", ".ckpt", ".gguf", ".ggml", ".onnx", ".onnx_data"),
    *(".npy", ".npz", ".h5", ".keras", ".msgpack", ".tflite", ".pb", ".pkl", ".joblib"),
)
_LOADED = (*TENSOR_SUFFIXES, ".model", ".json")
_POINTER = re.compile(rb"version https://(git-lfs|hawser)\.github\.com/spec/|/annex/objects/")
_PAGE = re.compile(
    rb"(\xef\xbb\xbf)?\s*(<\?xml[^>]*>\s*)?<(!doctype html|html|head|body|error)[\s>]", re.I
)
_SHARD = re.compile(r"(.*-)(\d{1,6})(-of-(\d{1,6})\.\w+)")


def unloadable(sizes: Mapping[str, int], at_hand: Mapping[str, Path]) -> Iterator[str]:
    """A sentence for each fault. Only the files that are at hand are looked into."""
    for path, size in sizes.items():
        if not size and path.lower().endswith(_LOADED):
            yield f"{path} is empty"
        elif path in at_hand and (fault := _fault(path, at_hand[path], size, sizes)):
            yield f"{path} {fault}"
    yield from _missing_shards(sizes)


def misnamed(at_hand: Mapping[str, Path]) -> Iterator[str]:
    """Files of another format than their names say. A system's own loader may still read them."""
    for path, source in at_hand.items():
        with source.open("rb") as file:
            if not _begins_as_named(path.lower(), file.read(9)):
                yield path


def _begins_as_named(name: str, head: bytes) -> bool:
    if name.endswith(".safetensors"):
        return head[8:9] in (b"{", b"")
    return not name.endswith(".gguf") or head.startswith(b"GGUF")


def _fault(path: str, source: Path, size: int, sizes: Mapping[str, int]) -> str | None:
    name = path.lower()
    with source.open("rb") as file:
        head = file.read(1024)
        if _POINTER.match(head):
            return "is a git-lfs or git-annex pointer, not the file that it stands for"
        if name.endswith(_LOADED) and _PAGE.match(head):
            return "is a web page, probably a download's error"
        if name.endswith(".safetensors") and _begins_as_named(name, head):
            return _safetensors_fault(file, size)
        is_archive = name.endswith(TENSOR_SUFFIXES) and head.startswith(b"PK\3\4")
        if is_archive and not zipfile.is_zipfile(file):
            return "is a zip archive that is cut short"
    if name.endswith(INDEX_SUFFIX) and size <= LARGEST_HEADER:
        return _index_fault(path, source, sizes)
    return None


def _safetensors_fault(file: BinaryIO, size: int) -> str | None:
    """The format: eight bytes of length, a JSON header, then the data that the header places."""
    file.seek(0)
    length = int.from_bytes(file.read(8), "little")
    try:
        header = json.loads(file.read(length if length <= LARGEST_HEADER else 0))
        ends = [about["data_offsets"][1] for key, about in header.items() if key != "__metadata__"]
        whole = 8 + length + max(ends, default=0)
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return "has no whole safetensors header"
    return None if size == whole else f"has {size:,} bytes, but its header describes {whole:,}"


def _index_fault(path: str, source: Path, sizes: Mapping[str, int]) -> str | None:
    try:
        index = json.loads(source.read_bytes())
    except (ValueError, RecursionError):
        return "is not valid JSON"
    shards = index.get("weight_map") if isinstance(index, dict) else None
    if not isinstance(shards, dict):
        return None
    folder = posixpath.dirname(path)
    named = {posixpath.normpath(posixpath.join(folder, str(shard))) for shard in shards.values()}
    missing = sorted(shard for shard in named if normalize("NFC", shard) not in sizes)
    if not missing:
        return None
    # A row that takes one format of several is often left with the index of another.
    other_formats = tuple(s for s in TENSOR_SUFFIXES if not missing[0].endswith(s))
    if len(missing) == len(named) and any(other.endswith(other_formats) for other in sizes):
        return None
    return f"names {missing[0]}, which is missing ({len(missing)} of {len(named)} shards are)"


def _missing_shards(sizes: Mapping[str, int]) -> Iterator[str]:
    series: dict[tuple[str, str, int], int] = {}
    for path in sizes:
        if path.endswith(TENSOR_SUFFIXES) and (shard := _SHARD.fullmatch(path)):
            key = shard[1], shard[3], int(shard[4])
            series[key] = series.get(key, 0) + 1
    for (start, end, total), found in series.items():
        if found < total:
            yield f"{start}*{end} has only {found} of its {total} shards"
