"""The certificate authorities that a build trusts, where a node names private ones."""

import os
from importlib.resources import files
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding

from sealrun.manifests.errors import BadInput
from sealrun.manifests.inputs.settings import NodeSettings
from sealrun.manifests.io.files import read_text

_HINT = "The node's `package_index_ca` in sealrun.toml names a PEM file on this machine."


def trusted_by_builds(workspace: Path, settings: NodeSettings) -> bytes | None:
    """The private ones beside pip's public ones, since a program's bundle is replaced whole."""
    if settings.package_index_ca is None:
        return None
    path = workspace / os.path.expanduser(settings.package_index_ca)
    try:
        private = x509.load_pem_x509_certificates(read_text(path, hint=_HINT).encode())
    except ValueError as error:
        raise BadInput("holds no certificate in PEM", place=path, hint=_HINT) from error
    public = files("pip").joinpath("_vendor/certifi/cacert.pem").read_bytes()
    # Written afresh, so that a key in the same file does not reach a stranger's install script.
    return b"\n".join([public, *(one.public_bytes(Encoding.PEM) for one in private)])
