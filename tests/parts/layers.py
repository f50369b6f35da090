"""Image layers, written entry by entry."""

import gzip
import io
import subprocess
import tarfile

from sealrun.manifests.io.digests import sha256
from tests.parts.needs import need_program


def entry(name, kind=tarfile.REGTYPE, data=b"", **fields):
    made = tarfile.TarInfo(name)
    made.type, made.size = kind, len(data)
    for field, value in fields.items():
        setattr(made, field, value)
    return made, data


def file(name, text="", **fields):
    return entry(name, data=text.encode(), **fields)


def folder(name, mode=0o755):
    return entry(name, tarfile.DIRTYPE, mode=mode)


def symlink(name, target):
    return entry(name, tarfile.SYMTYPE, linkname=str(target))


def hardlink(name, target):
    return entry(name, tarfile.LNKTYPE, linkname=str(target))


def tar(*entries):
    plain = io.BytesIO()
    with tarfile.open(fileobj=plain, mode="w") as archive:
        for made, data in entries:
            archive.addfile(made, io.BytesIO(data))
    return plain.getvalue()


def zstd(data):
    command = [need_program("zstd"), "-c"]
    return subprocess.run(command, input=data, capture_output=True, check=True).stdout


def layer(*entries, pack=gzip.compress):
    """As a registry holds it, and the hash of its plain tar."""
    plain = tar(*entries)
    return pack(plain), sha256(plain)
