"""A whole rental in the shape of the AJev row, at a thirtieth of its size and times."""

import statistics
import subprocess
import time
from contextlib import ExitStack
from datetime import datetime

from benchmarks.rig import HERE, Figure, stage_seconds, timed
from benchmarks.weights import CDN, COMMIT, HUB_WEIGHTS, ROUNDS, hub, noise
from sealrun.manifests.fields import now
from sealrun.manifests.io.digests import sha256
from sealrun.orchestrator.pools import open_pool
from sealrun.protocols.systemone.prompts import Decision
from tests.conformance.parts import packages
from tests.lab import read_lines
from tests.nodes import add_ssh_node, provider_node
from tests.parts.needs import need_program
from tests.parts.registry import Registry

BASE_MIB, ADAPTER_MIB = (1583, 406), 62
ITEMS, ITEM_S, START_S = 1500, 0.008, 7
ADAPTER = '[[weights]]\nname = "adapter"\nrepo = "org/adapter"\n'
# As huggingface_hub calls it: one file at a time, in pieces of 10 MiB on 100 connections.
_HF_TRANSFER = """\
import http.client, sys, time, urllib.parse
sys.path.append(sys.argv[1])
import hf_transfer
started = time.monotonic()
for n, url in enumerate(sys.argv[2:]):
    # As huggingface_hub does, or the address would be signed for hf_transfer's first range alone.
    hub = http.client.HTTPConnection(url.split("/")[2])
    hub.request("HEAD", "/" + url.split("/", 3)[3])
    url = urllib.parse.urljoin(url, hub.getresponse().headers["Location"])
    hf_transfer.download(url, f"/var/tmp/peer/{n}", 100, 10 * 2**20)
print(time.monotonic() - started)
"""


def _bare_downloads(host, urls):
    """The seconds that each peer takes for the files alone."""

    def run(command, **options):
        host.run(["mkdir", "/var/tmp/peer"], check=True)
        started = time.monotonic()
        said = host.run(command, check=True, **options).stdout
        seconds = time.monotonic() - started
        host.run(["rm", "-r", "/var/tmp/peer"], check=True)
        return float(said or seconds)

    aria = [need_program("aria2c"), "-q", "-x16", "-s16", "-k1M", "--file-allocation=none", "-Z"]
    return (
        run([*aria, "-d/var/tmp/peer", *urls]),
        run(["python3", "-c", _HF_TRANSFER, "/var/tmp/transfer", *urls]),
    )


def _rented(bench, verda):
    """The seconds from SSH being ready to the delete request, and the attempt."""
    deleted = []
    verda.on_request = lambda method, _: method == "PUT" and deleted.append(now())
    attempt = bench.timed("measure", "shaped", "--node", "verda").attempt
    assert attempt.receipt["items"]["answered"] == ITEMS
    at = {entry["step"]: entry["at"] for entry in read_lines(attempt.path / "journal.jsonl")}
    return (deleted[0] - datetime.fromisoformat(at["host-key"])).total_seconds(), attempt


def _script_seconds(bench, host, files, image):
    folder, workspace = bench.root.parent / "script", bench.workspace
    folder.mkdir()
    (folder / "known_hosts").write_text(host.known_hosts_line())
    (folder / "key").touch(0o600)
    (folder / "key").write_bytes((bench.root / "keys" / "own.key").read_bytes())
    (folder / "urls").write_text("\n".join(files))
    sums = [f"{sha256(data)}  {url.rpartition('/')[2]}\n" for url, data in files.items()]
    (folder / "sums").write_text("".join(sums))
    items = open_pool(workspace, workspace.pool("items"))
    bodies = [Decision(item.state, item.question).body("default") + b"\n" for item in items]
    (folder / "requests").write_bytes(b"".join(bodies))
    ran = timed(["bash", HERE / "serial.sh", host.address, folder, image, ITEM_S, START_S])
    assert len(ran.output.splitlines()) == ITEMS
    return ran.seconds


def rehearsal(bench):
    bench.items(ITEMS)
    base = {f"part-{n}": noise(size * 2**20) for n, size in enumerate(BASE_MIB)}
    adapter = {"adapter": noise(ADAPTER_MIB * 2**20)}
    with ExitStack() as stack:
        network, mirror = stack.enter_context(hub(bench, base, **CDN))
        mirror.add("org/adapter", COMMIT, adapter, lfs=lambda _: True)
        files = {
            f"{mirror.url}/org/{repo}/resolve/{COMMIT}/{name}": data
            for repo, held in (("model", base), ("adapter", adapter))
            for name, data in held.items()
        }
        image = stack.enter_context(Registry(network.gateway)).push_python_image()
        serve = f'image = "{image}"\nenv = {{START_S = "{START_S}"}}'
        bench.system("shaped", ITEM_S, serve=serve, tables=HUB_WEIGHTS + ADAPTER)
        host = add_ssh_node(bench, network)
        transfer = packages(HERE / "transfer.txt")
        subprocess.run(["cp", "-r", transfer, host.disk / "var/tmp/transfer"], check=True)
        verda = stack.enter_context(provider_node(bench, network, "verda", downloads="node"))
        rounds = []
        for _ in range(ROUNDS):
            peers = _bare_downloads(host, files)
            held, attempt = _rented(bench, verda)
            rounds.append((held, stage_seconds(attempt, "stage", "inventory"), *peers))
        script = _script_seconds(bench, host, files, image)
    held, staged, aria, hf_transfer = map(statistics.median, zip(*rounds, strict=True))
    fixed = START_S + ITEMS * ITEM_S
    for peer, bare in (("aria2c", aria), ("hf_transfer", hf_transfer)):
        yield Figure(
            f"The rehearsal, from SSH ready to the delete request, against {peer}",
            f"{held:.1f} s",
            f"{bare + fixed:.1f} s: its download {bare:.1f}, start and answers {fixed:g}",
            held / (bare + fixed),
            "1.05",
            held <= 1.05 * (bare + fixed),
        )
    yield Figure(
        "The same, against a serial script",
        f"{held:.1f} s",
        f"{script:.0f} s",
        held / script,
        "0.5",
        held <= script / 2,
    )
    rest = held - staged - fixed
    yield Figure(
        "Of that, what is not files, start or answers",
        f"{rest:.1f} s",
        "",
        None,
        "under 5 s",
        rest < 5,
    )
