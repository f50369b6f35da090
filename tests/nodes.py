"""Giving a lab nodes that are real test hosts."""

from contextlib import contextmanager

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from tests.standins import LiumStandIn, VerdaStandIn

STAND_INS = {"verda": VerdaStandIn, "lium": LiumStandIn}
# Unless a test gives the node a mirror, it must not even try the real Hub.
NO_DOWNLOADS = {"downloads": "controller"}
WAIVER = '[waivers]\nuntrusted_host = "these items are made up"\n'


def add_ssh_node(lab, network, *, settings=None, user=None, **host_options):
    key = Ed25519PrivateKey.generate()
    public = key.public_key().public_bytes(
        serialization.Encoding.OpenSSH, serialization.PublicFormat.OpenSSH
    )
    (lab.root / "keys" / "own.key").write_bytes(
        key.private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.OpenSSH,
            serialization.NoEncryption(),
        )
    )
    host = network.start_host([public.decode()], user=user, **host_options)
    if host_options.get("docker", True):
        host.wait_for_docker()
    login = {"host": host.address, "user": user or "root", "key_file": "keys/own.key"}
    lab.add_node("own", {"kind": "ssh"} | login | NO_DOWNLOADS | (settings or {}))
    lab.configure(top='node = "own"')
    return host


@contextmanager
def provider_node(lab, machines, kind, **settings):
    with STAND_INS[kind](machines) as standin:
        standin.kind = kind
        lab.add_node(kind, standin.settings() | NO_DOWNLOADS | settings)
        lab.env |= standin.environment()
        yield standin


def files_holding(folder, text):
    files = (path for path in folder.rglob("*") if path.is_file() and not path.is_symlink())
    return [path for path in files if text.encode() in path.read_bytes()]
