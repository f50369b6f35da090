"""Hashing and fetching weights."""

import json
import os
import statistics
import time
from contextlib import contextmanager
from pathlib import Path

from benchmarks.rig import GIB, HERE, Figure, stage_seconds, timed
from benchmarks.timer import far_away
from tests.conformance.parts import PYTHON, packages
from tests.nodes import NO_DOWNLOADS, add_ssh_node
from tests.parts.hosts import Network
from tests.parts.mirror import HubMirror
from tests.parts.needs import need_program

ROUNDS = 3
COMMIT = "b" * 40
HUB_WEIGHTS = '[[weights]]\nname = "base"\nrepo = "org/model"\n'
LINK = "2gbit"
# Past 512 MiB, so that paramiko rekeys on the way.
UPLOAD_MIB = 600
CDN = {"connection_rate": 8e6, "handshake_s": 0.15}
_MODEL_SIGNING = """\
import sys, time
from model_signing import hashing
started = time.monotonic()
hashing.hash(sys.argv[1])
print(time.monotonic() - started)
"""


def noise(size):
    return os.urandom(2**20) * (size // 2**20)


def inventory(bench):
    bench.items(12)
    folder = bench.system("heavy", 0, tables='[[weights]]\nname = "base"\npath = "w"') / "w"
    folder.mkdir()
    files = [folder / f"part-{n}" for n in range(4)]
    for file in files:
        file.write_bytes(noise(GIB))
    # A kept node's own copy, once it is written out, is what all of them hash.
    smoke = ["smoke", "heavy", "--keep", "10m"]
    node = bench.timed(*smoke).attempt.receipt["rental"]["tag"]
    folder = Path("/var/tmp", node, "trees/models/base")
    files = sorted(folder.iterdir())
    os.sync()
    parallel = f'printf "%s\\0" "$@" | xargs -0 -n1 -P{os.cpu_count()} openssl dgst -sha256'
    signing = {"PYTHONPATH": str(packages(HERE / "signing.txt"))}
    rounds = [
        (
            stage_seconds(bench.timed(*smoke).attempt, "inventory"),
            timed(["sh", "-c", parallel, "sh", *files]).seconds,
            float(timed([PYTHON, "-c", _MODEL_SIGNING, folder], signing).output),
        )
        for _ in range(ROUNDS + 2)
    ]
    ours, openssl, theirs = map(statistics.median, zip(*rounds, strict=True))
    plain = timed(["sha256sum", *files]).seconds
    bench.run("reap", "--kept")
    yield Figure(
        "Inventory of 4 GiB in four files",
        f"{ours:.2f} s",
        f"parallel openssl {openssl:.2f} s; model-signing {theirs:.2f}; sha256sum {plain:.1f}",
        ours / openssl,
        "1.1, and below model-signing",
        ours <= 1.1 * openssl and ours < theirs,
    )


@contextmanager
def hub(bench, files, **link):
    with Network() as network, HubMirror(network.gateway, **link) as mirror:
        mirror.add("org/model", COMMIT, files, lfs=lambda _: True)
        bench.env |= {"HF_ENDPOINT": mirror.url, "HF_HOME": str(bench.root.parent / "hub")}
        yield network, mirror


def download(bench):
    bench.items(12)
    bench.system("fetched", 0, tables=HUB_WEIGHTS)
    with hub(bench, {"w": noise(2 * GIB)}) as (network, mirror):
        host = add_ssh_node(bench, network, settings={"downloads": "node"}, docker=False)
        host.limit_rate(LINK)
        curl = ["curl", "-fsSL", "-w", "%{time_total}", "-o", "/var/tmp/w"]
        rounds = []
        for _ in range(ROUNDS):
            bare = host.run([*curl, f"{mirror.url}/org/model/resolve/main/w"], check=True).stdout
            (host.disk / "var/tmp/w").unlink()
            attempt = bench.timed("smoke", "fetched").attempt
            rounds.append((stage_seconds(attempt, "stage", "inventory"), float(bare)))
    ours, bare = map(statistics.median, zip(*rounds, strict=True))
    yield Figure(
        "One file of 2 GiB fetched and verified, at 2 Gbit/s",
        f"{ours:.2f} s",
        f"curl, unverified, {bare:.2f} s",
        ours / bare,
        "1.1",
        ours <= 1.1 * bare,
    )


def _seconds_on(host, command):
    """Of a command that downloads to /var/tmp/w."""
    started = time.monotonic()
    host.run(command, check=True)
    seconds = time.monotonic() - started
    (host.disk / "var/tmp/w").unlink()
    return seconds


def cdn(bench):
    bench.items(12)
    bench.system("fetched", 0, tables=HUB_WEIGHTS)
    with hub(bench, {"w": noise(GIB)}, **CDN) as (network, mirror):
        host = add_ssh_node(bench, network, settings={"downloads": "node"}, docker=False)
        url = f"{mirror.url}/org/model/resolve/main/w"
        aria = [need_program("aria2c"), "-q", "-x16", "-s16", "--file-allocation=none"]
        # Left at 20 MB, its smallest piece would keep connections idle at the end.
        aria += ["-k1M", "-d/var/tmp", "-ow", url]
        rounds, calls = [], 0
        for _ in range(ROUNDS):
            theirs = _seconds_on(host, aria)
            mirror.requests.clear()
            attempt = bench.timed("smoke", "fetched").attempt
            rounds.append((stage_seconds(attempt, "stage", "inventory"), theirs))
            calls = max(calls, sum("/resolve/" in request.path for request in mirror.requests))
        curl = _seconds_on(host, ["curl", "-fsSL", "-o", "/var/tmp/w", url])
    ours, theirs = map(statistics.median, zip(*rounds, strict=True))
    yield Figure(
        "1 GiB fetched and verified, at 8 MB/s for each connection and 150 ms to open one",
        f"{ours:.2f} s",
        f"aria2c -x16, unverified, {theirs:.2f} s; curl {curl:.0f}",
        ours / theirs,
        "1",
        ours <= theirs,
    )
    yield Figure(
        "Calls to the Hub's `resolve` for that file", str(calls), "", None, "1", calls == 1
    )


def _rent_again_and_again(bench, host, address):
    """A `command` node, each of whose machines is this host."""
    keys, held = host.disk / "root/.ssh/authorized_keys", '"$SEALRUN_FOLDER/held"'
    scripts = {
        "create": f'echo "$SEALRUN_PUBLIC_KEY" >>{keys}; touch {held}; echo "$0"',
        "destroy": f"rm -f {held}",
        "exists": f"[ -e {held} ] && echo present || echo gone",
    }
    commands = {name: ["sh", "-c", script, json.dumps(address)] for name, script in scripts.items()}
    quick = {"usd_per_hour": 0.01, "poll": "100ms", "settle": "1s"}
    bench.add_node("rented", {"kind": "command"} | commands | quick | NO_DOWNLOADS)


def _uploads(bench, way, *, delay_s=0, rate=None):
    bench.items(12)
    folder = bench.system("sent", 0, tables='[[weights]]\nname = "base"\npath = "w"') / "w"
    folder.mkdir()
    (folder / "part").write_bytes(noise(UPLOAD_MIB * 2**20))
    with Network() as network, far_away(lambda: (host.address, 22), delay_s) as port:
        far = {"host": "127.0.0.1", "port": port} if delay_s else {}
        host = add_ssh_node(bench, network, settings=far, docker=False)
        if rate:
            host.limit_rate(rate)
        address = far or {"host": host.address, "port": 22}
        _rent_again_and_again(bench, host, address)
        known = bench.root.parent / "known_hosts"
        known.write_text(host.known_hosts_line())
        scp = ["scp", "-Fnone", f"-P{address['port']}", "-i", bench.root / "keys" / "own.key"]
        scp += [f"-oUserKnownHostsFile={known}", f"-oHostKeyAlias={host.address}"]
        scp += ["-oBatchMode=yes", "-oIdentitiesOnly=yes"]
        there = f"root@{address['host']}:/var/tmp/w"
        seconds = {"rented": [], "scp": [], "own": []}
        for _ in range(ROUNDS):
            # Our link is already open when the stage begins, so scp's login is taken off.
            login = timed([*scp, known, there]).seconds
            seconds["scp"].append(timed([*scp, folder / "part", there]).seconds - login)
            (host.disk / "var/tmp/w").unlink()
            for node in ("rented", "own"):
                smoke = bench.timed("smoke", "sent", "--node", node, "--sandbox", "bubblewrap")
                seconds[node].append(stage_seconds(smoke.attempt, "stage"))
    rates = {who: [UPLOAD_MIB * 2**20 / 1e6 / s for s in spans] for who, spans in seconds.items()}

    def in_words(who):
        each = rates[who]
        return f"{statistics.median(each):.1f} MB/s ({min(each):.1f} to {max(each):.1f})"

    for node, kind in (("rented", "a rented machine"), ("own", "an `ssh` node")):
        ratio = statistics.median(rates[node]) / statistics.median(rates["scp"])
        yield Figure(
            f"{UPLOAD_MIB} MiB from the controller to {kind} {way}",
            in_words(node),
            f"scp {in_words('scp')}",
            ratio,
            "at least 0.8",
            ratio >= 0.8,
        )


def upload(bench):
    return _uploads(bench, "50 ms away", delay_s=0.05)


def upload_near(bench):
    return _uploads(bench, "at 500 Mbit/s, with no delay", rate="500mbit")


def upload_unlimited(bench):
    return _uploads(bench, "with no limit but the CPU")
