"""Giving a lab nodes that are real test hosts."""

from contextlib import contextmanager

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from tests.lab import toml_table
from tests.parts.slurm import Cluster, need_slurm
from tests.standins import LiumStandIn, VerdaStandIn
from tests.standins.cloud import CloudStandIn

STAND_INS = {"verda": VerdaStandIn, "lium": LiumStandIn, "command": CloudStandIn}
# Unless a test gives the node a mirror, it must not even try the real Hub.
NO_DOWNLOADS = {"downloads": "controller"}
WAIVER = '[waivers]\nuntrusted_host = "these items are made up"\n'


def _host_of_our_own(lab, network, user, **host_options):
    """A test host, and the settings with which to log in to it."""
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
    return host, {"host": host.address, "user": user or "root", "key_file": "keys/own.key"}


def add_ssh_node(lab, network, *, settings=None, user=None, **host_options):
    host, login = _host_of_our_own(lab, network, user, **host_options)
    if host_options.get("docker", True):
        host.wait_for_docker()
    lab.add_node("own", {"kind": "ssh"} | login | NO_DOWNLOADS | (settings or {}))
    lab.configure(top='node = "own"')
    return host


def add_slurm_node(lab, network, *, settings=None, direct=False, gpu=None, **cluster_options):
    """Directly, Slurm's programs run here, as root. Otherwise an ordinary user logs in."""
    need_slurm()
    host, login = _host_of_our_own(lab, network, "tester", docker=False, gpu=gpu)
    cluster = Cluster(host, gpus=gpu.count if gpu else 0, **cluster_options)
    quick = {"poll": "100ms", "settle": "1s", "release_timeout": "60s"}
    lab.add_node("slurm", {"kind": "slurm"} | NO_DOWNLOADS | quick | (settings or {}))
    if direct:
        lab.env["SLURM_CONF"] = str(cluster.settings_from_outside())
    else:
        lab.configure(toml_table("nodes.slurm.login", login))
    lab.configure(top='node = "slurm"')
    return cluster


@contextmanager
def provider_node(lab, machines, kind, **settings):
    with STAND_INS[kind](machines) as standin:
        standin.kind = kind
        chosen = standin.settings() | NO_DOWNLOADS | settings
        lab.add_node(kind, {key: value for key, value in chosen.items() if value is not None})
        lab.env |= standin.environment()
        yield standin


def files_holding(folder, text):
    files = (path for path in folder.rglob("*") if path.is_file() and not path.is_symlink())
    return [path for path in files if text.encode() in path.read_bytes()]
