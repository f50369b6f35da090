"""Reading files as people save them, and writing files so that a crash loses nothing."""

import codecs
import fcntl
import io
import json
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path

from pydantic import BaseModel

from sealrun.manifests.errors import BadInput

MIB = 2**20
LARGEST_FILE = 1024 * MIB
LARGEST_DOCUMENT = 64 * MIB
_CHECK_THE_PATH = "Check the path and its permissions."


def read_chunks(
    path: Path, *, hint: str = _CHECK_THE_PATH, most: int = LARGEST_FILE
) -> Iterator[bytes]:
    try:
        with path.open("rb") as file:
            # A pipe or a device states no size, so what arrives is counted too.
            stated, arrived = os.fstat(file.fileno()).st_size, 0
            while stated <= most and (chunk := file.read(MIB)):
                if (arrived := arrived + len(chunk)) > most:
                    break
                yield chunk
    except OSError as error:
        raise BadInput(f"cannot be read: {error.strerror}", place=path, hint=hint) from error
    if max(stated, arrived) > most:
        hint = "Is it the right file? docs/pools.md lists the limits."
        raise BadInput(f"is larger than {most // MIB:,} MiB", place=path, hint=hint)


def read_bytes(path: Path, *, hint: str = _CHECK_THE_PATH, most: int = LARGEST_FILE) -> bytes:
    # `join` would hold the file twice.
    whole = io.BytesIO()
    whole.writelines(read_chunks(path, hint=hint, most=most))
    return whole.getvalue()


def read_text(path: Path, *, hint: str = _CHECK_THE_PATH, most: int = LARGEST_DOCUMENT) -> str:
    return "".join(decoded(read_chunks(path, hint=hint, most=most), path))


def decoded(chunks: Iterator[bytes], path: Path) -> Iterator[str]:
    """UTF-8, UTF-16 or UTF-32. Every line ends in a bare newline."""
    first, line = next(chunks, b""), 1
    codec = codecs.getincrementaldecoder(json.detect_encoding(first))()
    decoder = io.IncrementalNewlineDecoder(codec, translate=True)
    try:
        for chunk in chain([first], chunks, [b""]):
            yield (text := decoder.decode(chunk, final=not chunk))
            line += text.count("\n")
    except UnicodeDecodeError as error:
        line += error.object.count(b"\n", 0, error.start)
        raise BadInput(
            f"is not {error.encoding.upper()} text",
            place=f"{path}, line {line}",
            hint='Save it as UTF-8. A spreadsheet calls that "CSV UTF-8".',
        ) from error


def pretty_json(value: object) -> bytes:
    if isinstance(value, BaseModel):
        value = value.model_dump(mode="json")
    return (json.dumps(value, indent=2, ensure_ascii=False) + "\n").encode(errors="replace")


def sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Waits for whoever else has locked it. Not re-entrant."""
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


@contextmanager
def writing_to(path: Path) -> Iterator[None]:
    """The error of a write to an open file, as on a full disk, names no path by itself."""
    try:
        yield
    except OSError as error:
        if error.errno and (not error.filename or is_partial(Path(error.filename))):
            raise OSError(error.errno, error.strerror, os.path.realpath(path)) from error
        raise


def is_partial(path: Path) -> bool:
    """Whether this is what `write_file` leaves when it is killed."""
    return path.name.startswith(".") and path.suffix == ".partial"


def write_file(
    path: Path, data: bytes | Iterator[bytes], *, mode: int = 0o644, sync: bool = True
) -> None:
    """Write all of it or none of it. Without `sync`, a power cut may yet lose it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{secrets.token_hex(6)}.partial")
    flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
    try:
        with writing_to(path), open(os.open(partial, flags, mode), "wb") as file:
            file.writelines([data] if isinstance(data, bytes) else data)
            file.flush()
            if sync:
                os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
    if sync:
        sync_folder(path.parent)


def append_lines(path: Path, lines: bytes, *, mode: int = 0o644) -> None:
    """Append whole lines and wait for the disk. What an earlier crash tore off is dropped."""
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_APPEND, mode)
    try:
        size = os.fstat(descriptor).st_size
        if size and os.pread(descriptor, 1, size - 1) != b"\n":
            os.ftruncate(descriptor, path.read_bytes().rfind(b"\n") + 1)
        with writing_to(path):
            while lines:
                lines = lines[os.write(descriptor, lines) :]
            os.fsync(descriptor)
    finally:
        os.close(descriptor)
    if not size:
        sync_folder(path.parent)


def whole_lines(path: Path) -> list[bytes]:
    """The finished lines of an append-only file, which need not exist yet."""
    try:
        return path.read_bytes().split(b"\n")[:-1]
    except FileNotFoundError:
        return []
