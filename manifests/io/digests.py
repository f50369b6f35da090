"""SHA-256 on the controller."""

import json
from pathlib import Path

from cryptography.hazmat.primitives import hashes

_CHUNK = 2**16


def new_sha256() -> hashes.Hash:
    return hashes.Hash(hashes.SHA256())


def sha256(data: bytes) -> str:
    digest = new_sha256()
    digest.update(data)
    return digest.finalize().hex()


def sha256_file(path: Path) -> str:
    digest = new_sha256()
    with open(path, "rb", buffering=0) as file:
        while chunk := file.read(_CHUNK):
            digest.update(chunk)
    return digest.finalize().hex()


def sha256_json(value: object) -> str:
    """The hash of a value, whatever the order of its keys. Never use it on an item."""
    return sha256(json.dumps(value, sort_keys=True, separators=(",", ":")).encode())


def has_sha256(path: Path, digest: str) -> bool:
    """False also if it is no file, or cannot be read."""
    try:
        return path.is_file() and sha256_file(path) == digest
    except OSError:
        return False
