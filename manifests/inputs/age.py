"""Encrypting to a workspace's pool key, with age."""

import io
import os
from collections.abc import Generator, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, BinaryIO

import pyrage
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from sealrun.manifests.errors import BadInput
from sealrun.manifests.io.files import MIB, read_text


def encrypt(plaintext: bytes, recipient: Path) -> bytes:
    return bytes(pyrage.encrypt(plaintext, [_recipient(recipient)]))


class _Joined(io.RawIOBase):
    def __init__(self, parts: Iterable[bytes | memoryview]) -> None:
        self._parts, self._rest = iter(parts), memoryview(b"")

    def read(self, size: int = -1) -> bytes:
        rest = self._rest or memoryview(next(self._parts, b""))
        self._rest = rest[size:]
        return bytes(rest[:size])


def encrypted_pieces(
    lines: Iterable[bytes | memoryview], recipient: Path
) -> Generator[bytes, None, None]:
    """As `encrypt`, but neither side is ever whole in memory. Close it, to end its thread."""
    key, (read_end, write_end) = _recipient(recipient), os.pipe()

    def encrypt_into_pipe() -> None:
        with open(write_end, "wb") as pipe:
            pyrage.encrypt_io(_Joined(lines), pipe, [key])

    # Given the file itself, pyrage would ignore a full disk at its last write. And on this thread,
    # it would turn a Ctrl-C into an error of its own.
    with ThreadPoolExecutor(1) as thread, open(read_end, "rb") as pipe:
        done = thread.submit(encrypt_into_pipe)
        while piece := pipe.read(MIB):
            yield piece
        done.result()


def _recipient(path: Path) -> Any:
    try:
        return pyrage.x25519.Recipient.from_str(read_text(path).strip())
    except pyrage.RecipientError as error:
        hint = "Write it again with `age-keygen -y keys/pool.key`."
        raise BadInput("is not an age recipient", place=path, hint=hint) from error


def decrypt(encrypted: BinaryIO, key_file: Path) -> bytes | None:
    """None if it is damaged, or was encrypted to another key."""
    # `pyrage.decrypt` would hold it three times. `getvalue` makes no copy.
    keys, plaintext = _identities(key_file), io.BytesIO()
    try:
        pyrage.decrypt_io(encrypted, plaintext, keys)
    except (pyrage.DecryptError, OSError):
        return None
    return plaintext.getvalue()


def check_key_pair(key_file: Path, recipient: Path) -> None:
    if read_text(recipient).strip() not in {str(key.to_public()) for key in _identities(key_file)}:
        hint = "Restore both from the same backup."
        raise BadInput(f"does not belong to {recipient.name}", place=key_file, hint=hint)


def derived_keys(key_file: Path, purpose: bytes) -> list[bytes]:
    """A symmetric key for each of the file's keys."""
    secrets = (str(key).encode() for key in _identities(key_file))
    return [HKDF(SHA256(), 32, None, b"sealrun " + purpose).derive(one) for one in secrets]


def _identities(key_file: Path) -> list[Any]:
    hint = "Restore the pool key from your backup. `sealrun smoke` works without it."
    lines = read_text(key_file, hint=hint).splitlines()
    keys = [line.strip() for line in lines if line.strip() and not line.startswith("#")]
    try:
        return [pyrage.x25519.Identity.from_str(key) for key in keys]
    except pyrage.IdentityError as error:
        raise BadInput("is not an age key", place=key_file, hint=hint) from error
