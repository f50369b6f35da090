"""Reading one layer. Its files are stored by number, so no name of a stranger's is used yet."""

from __future__ import annotations

import ctypes
import errno
import fcntl
import gzip
import io
import json
import os
import shutil
import tarfile
import zlib
from collections.abc import Iterator
from contextlib import suppress
from typing import BinaryIO, Literal, NamedTuple

from sealrun.runners.agent.common import AgentError
from sealrun.runners.agent.staging.hashing import StreamHash

# The least that an entry counts for, since each takes an inode and perhaps a block.
ENTRY_BYTES = 4096
MOST_ENTRIES = 2_000_000
LONGEST_PATH = 3072
# Of the disk, this much is left whatever the limit.
SPARE_BYTES = 2**28
_CHUNK = 2**18


class Entry(NamedTuple):
    kind: Literal["folder", "file", "symlink", "hardlink"]
    name: str
    # For a file, its number in the layer's folder.
    target: str


class Allowance:
    """What an image has taken of the disk. It is kept in a file, for all processes that unpack."""

    def __init__(self, path: str, most_bytes: int) -> None:
        self._file = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
        self._most_bytes = most_bytes

    def close(self) -> None:
        os.close(self._file)

    def take(self, size: int) -> None:
        """Call it before an entry is written."""
        size = (size // ENTRY_BYTES + 1) * ENTRY_BYTES
        file = self._file
        fcntl.flock(file, fcntl.LOCK_EX)
        try:
            taken, entries = json.loads(os.pread(file, 64, 0) or b"[0, 0]")
            taken, entries = taken + size, entries + 1
            if taken > self._most_bytes:
                raise AgentError(f"it unpacks to more than `image_gb`: {self._most_bytes:,} bytes")
            if entries > MOST_ENTRIES:
                raise AgentError(f"it has more than {MOST_ENTRIES:,} entries")
            os.pwrite(file, json.dumps([taken, entries]).encode(), 0)
        finally:
            fcntl.flock(file, fcntl.LOCK_UN)
        disk = os.fstatvfs(file)
        if disk.f_blocks and disk.f_bavail * disk.f_frsize < size + SPARE_BYTES:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


class _ZstdBuffer(ctypes.Structure):
    _fields_ = (("data", ctypes.c_void_p), ("size", ctypes.c_size_t), ("at", ctypes.c_size_t))


def _unzstd(file: BinaryIO) -> Iterator[bytes]:
    """Python has no zstd before 3.14. The library comes with dpkg, rpm and systemd."""
    try:
        zstd = ctypes.CDLL("libzstd.so.1")
    except OSError:
        raise AgentError("a layer is compressed with zstd, and the node has no libzstd") from None
    zstd.ZSTD_createDStream.restype = ctypes.c_void_p
    zstd.ZSTD_decompressStream.restype = ctypes.c_ssize_t
    stream, plain = ctypes.c_void_p(zstd.ZSTD_createDStream()), ctypes.create_string_buffer(_CHUNK)
    try:
        while packed := file.read(_CHUNK):
            source = _ZstdBuffer(
                ctypes.cast(ctypes.c_char_p(packed), ctypes.c_void_p), len(packed), 0
            )
            is_full = False
            while source.at < source.size or is_full:
                sink = _ZstdBuffer(ctypes.addressof(plain), _CHUNK, 0)
                if zstd.ZSTD_decompressStream(stream, ctypes.byref(sink), ctypes.byref(source)) < 0:
                    raise ValueError("not zstd")
                is_full = sink.at == _CHUNK
                if sink.at:
                    yield ctypes.string_at(plain, sink.at)
    finally:
        zstd.ZSTD_freeDStream(stream)


def _decompressed(file: io.BufferedReader) -> Iterator[bytes]:
    """As Docker does, it goes by the first bytes, and not by the manifest's word."""
    magic = file.peek(4)[:4]
    # The second is a frame to be skipped, with which zstd:chunked may begin.
    if magic == b"\x28\xb5\x2f\xfd" or (magic[1:] == b"\x2a\x4d\x18" and magic[0] >> 4 == 5):
        return _unzstd(file)
    plain = gzip.GzipFile(fileobj=file) if magic.startswith(b"\x1f\x8b") else file
    return iter(lambda: plain.read(_CHUNK), b"")


class _Hashed(io.RawIOBase):
    """A file that goes forward only, and hashes all that passes."""

    def __init__(self, chunks: Iterator[bytes], digest: StreamHash) -> None:
        self._chunks, self._digest = chunks, digest
        self._chunk, self._at = io.BytesIO(), 0
        self.last = b""

    def read(self, size: int = -1) -> bytes:
        parts = [self._chunk.read(size)]
        missing = size - len(parts[0])
        while missing > 0 and (chunk := next(self._chunks, b"")):
            self._digest.update(chunk)
            self._chunk = io.BytesIO(chunk)
            parts.append(self._chunk.read(missing))
            missing -= len(parts[-1])
        self.last = b"".join(parts)
        self._at += len(self.last)
        return self.last

    def tell(self) -> int:
        return self._at

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        if offset < self._at:
            raise ValueError("it leads backwards")
        while offset > self._at and self.read(min(_CHUNK, offset - self._at)):
            pass
        return self._at


def _store(archive: tarfile.TarFile, member: tarfile.TarInfo, path: str) -> None:
    """Owners and special bits are dropped. A device or a FIFO becomes an empty file."""
    with open(path, "xb") as file:
        if member.isreg() and (content := archive.extractfile(member)):
            shutil.copyfileobj(content, file, _CHUNK)
    os.chmod(path, 0o755 if member.mode & 0o111 else 0o644)
    # Python takes bytecode for stale unless its source has the time that it had.
    with suppress(OverflowError, ValueError):
        os.utime(path, (member.mtime, member.mtime))


def _entries(tar: _Hashed, folder: str, allowance: Allowance) -> Iterator[Entry]:
    try:
        archive = tarfile.TarFile(fileobj=tar)
    except tarfile.ReadError:
        if tar.tell():
            raise
        return  # Docker takes no bytes at all for an empty layer.
    with archive:
        for number, member in enumerate(iter(archive.next, None)):
            archive.members.clear()  # type: ignore[attr-defined]
            if len(os.fsencode(member.name + member.linkname)) > LONGEST_PATH or member.size < 0:
                raise ValueError("no such entry can be made")
            allowance.take(member.size if member.isreg() else 0)
            if member.isdir():
                yield Entry("folder", member.name, "")
            elif member.issym() or member.islnk():
                kind: Literal["symlink", "hardlink"] = "symlink" if member.issym() else "hardlink"
                yield Entry(kind, member.name, member.linkname)
            else:
                _store(archive, member, f"{folder}/{number}")
                yield Entry("file", member.name, str(number))
    # tarfile takes a broken header for the end.
    if any(tar.last):
        raise ValueError("a header is broken")


def read_layer(path: str, folder: str, allowance: Allowance) -> str:
    """Returns the hash of the plain tar, taken from the very bytes that were unpacked."""
    os.mkdir(folder)
    digest = StreamHash()
    try:
        with open(path, "rb") as file, open(f"{folder}/entries", "x") as listing:
            tar = _Hashed(_decompressed(file), digest)
            listing.writelines(f"{json.dumps(one)}\n" for one in _entries(tar, folder, allowance))
            while tar.read(_CHUNK):
                pass
    except (tarfile.TarError, gzip.BadGzipFile, zlib.error, EOFError, ValueError, MemoryError):
        raise AgentError("a layer is not a sound tar archive, plain or in gzip or zstd") from None
    finally:
        digest.finish()
    return digest.finish()


def entries_of(folder: str) -> Iterator[Entry]:
    with open(f"{folder}/entries") as listing:
        yield from (Entry(*json.loads(line)) for line in listing)
