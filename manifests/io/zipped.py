"""A bundle as one file: a zip of its folder."""

import io
import stat
import tempfile
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from sealrun.manifests.errors import BadEvidence, BadInput
from sealrun.manifests.io.files import LARGEST_FILE, MIB

_MOST_FILES = 100_000
_METHODS = zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED


def zipped(folder: str, files: Mapping[str, bytes]) -> bytes:
    """Without times, so that a bundle that has not changed is not uploaded again."""
    with zipfile.ZipFile(whole := io.BytesIO(), "w") as archive:
        for name, data in sorted(files.items()):
            member = zipfile.ZipInfo(f"{folder}/{name}")
            member.external_attr = 0o100644 << 16
            archive.writestr(member, data, zipfile.ZIP_DEFLATED, compresslevel=1)
    return whole.getvalue()


def _top_folder(members: list[zipfile.ZipInfo]) -> str:
    """Only if every tool would unpack the same files, and so those that were checked."""
    names = [one.orig_filename.removesuffix("/") for one in members]
    if len(tops := {name.partition("/")[0] for name in names}) != 1 or not any(
        "/" in name for name in names
    ):
        raise ValueError("it must hold one folder, and nothing beside that")
    if len(set(names)) < len(names):
        raise ValueError("it holds a name twice")
    for name, one in zip(names, members, strict=True):
        is_plain = stat.S_IFMT(one.external_attr >> 16) in (0, stat.S_IFREG, stat.S_IFDIR)
        is_inside = not ({"", ".", ".."} & {*name.split("/")} or {*"\\\0"} & {*name})
        if not (is_plain and is_inside and one.compress_type in _METHODS):
            raise ValueError(f"{name[:200]!r} is not a plain file inside its folder")
    return tops.pop()


@contextmanager
def unzipped(path: Path) -> Iterator[Path]:
    """Any path but a zip file's is given back as it is."""
    if not (path.is_file() and (path.suffix.lower() == ".zip" or zipfile.is_zipfile(path))):
        yield path
        return
    with tempfile.TemporaryDirectory(prefix="sealrun-bundle-") as scratch:
        try:
            with zipfile.ZipFile(path) as archive:
                members = archive.infolist()
                if members[_MOST_FILES:] or sum(one.file_size for one in members) > LARGEST_FILE:
                    cause = f"holds more than {_MOST_FILES:,} files or {LARGEST_FILE // MIB:,} MiB"
                    raise BadInput(cause, place=path, hint="Unpack it, and give the folder.")
                top = _top_folder(members)
                archive.extractall(scratch)
        except (
            zipfile.BadZipFile,
            zlib.error,
            ValueError,
            EOFError,
            RuntimeError,
            FileExistsError,
            NotADirectoryError,
            IsADirectoryError,
        ) as error:
            cause = f"is not the zip of a bundle: {getattr(error, 'strerror', None) or error}"
            raise BadEvidence(cause, place=path, hint="Download it again.") from error
        yield Path(scratch, top)
