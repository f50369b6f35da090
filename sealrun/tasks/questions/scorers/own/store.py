"""Where a pool keeps its own scorers: in its folder, encrypted to the pool key."""

import io
import secrets
from pathlib import Path

from sealrun.manifests.errors import BadInput
from sealrun.manifests.inputs.age import decrypt, encrypt
from sealrun.manifests.io.files import read_bytes, write_file
from sealrun.tasks.questions.scorers.own.bundle import SCORER_FILE, Bundle


def _encrypted(folder: Path, digest: str) -> list[Path]:
    return sorted(folder.glob(f"scorer-{digest[:12]}-*.age"))


def save(folder: Path, bundle: Bundle, recipient: Path) -> Path:
    # Clones may both write one, and no two encryptions are alike.
    path = folder / f"scorer-{bundle.sha256[:12]}-{secrets.token_hex(4)}.age"
    write_file(path, encrypt(bundle.packed(), recipient))
    return path


def is_saved(folder: Path, digest: str) -> bool:
    return bool(_encrypted(folder, digest))


def _opened(path: Path, digest: str, key_file: Path) -> Bundle | None:
    data = read_bytes(path)
    packed = decrypt(io.BytesIO(data), key_file) if path.suffix == ".age" else data
    return None if packed is None else Bundle.unpacked(packed, digest)


def load(folder: Path, digest: str, key_file: Path) -> Bundle:
    """Format 2 kept it in the clear. The same pool may have several names."""
    own = [*_encrypted(folder, digest), *folder.glob(SCORER_FILE)]
    others = (path for other in folder.parent.glob("*/") for path in _encrypted(other, digest))
    for path in (*own, *others):
        if bundle := _opened(path, digest, key_file):
            return bundle
    hint = f"Restore the pool's folder from git or a copy. The scorer's sha256 is {digest}."
    if own:
        raise BadInput("is not the scorer that the pool pins", place=own[0], hint=hint)
    raise BadInput("has lost the scorer that the pool pins", place=folder, hint=hint)


def encrypt_clear_file(folder: Path, digest: str, key_file: Path, recipient: Path) -> None:
    """That of format 2 goes only once its encrypted copy has been read back."""
    clear = folder / SCORER_FILE
    if not (clear.is_file() and (bundle := _opened(clear, digest, key_file))):
        return
    if not any(_opened(path, digest, key_file) for path in _encrypted(folder, digest)):
        copy, is_read_back = save(folder, bundle, recipient), False
        try:
            is_read_back = bool(_opened(copy, digest, key_file))
        finally:
            if not is_read_back:
                copy.unlink()
        if not is_read_back:
            return
    clear.unlink()
