"""What the timer adds to a latency, and how long it rests between two requests."""

import os
import queue
import socket
import statistics
import threading
import time
from contextlib import contextmanager, suppress

import numpy as np

from benchmarks.rig import HERE, Figure, peers_of
from tests.conformance.parts import packages
from tests.nodes import add_ssh_node
from tests.parts.hosts import Network

RAW = "raw socket"
PEERS = ("http.client", "aiohttp", "urllib", "httpx", "typesafe-sdk")
ROUNDS = 5
QUESTION = {"type": "noul", "instructions": "Is it a complaint?"}
ITEM = {"state": "The parcel came late again.", "question": QUESTION, "labels": ["no", "yes"]}


def _rounds(bench, row, count):
    """For each round, the spans of each peer and our own, all from one sandbox."""
    bench.seal([ITEM | {"id": str(n)} for n in range(count)], "items", "--public")
    for _ in range(ROUNDS):
        attempt = bench.timed("measure", row).attempt
        ours = [int(line["latency_ns"]) for line in attempt.raw]
        yield peers_of(attempt) | {"sealrun": ours}


def _microseconds(rounds, name, share):
    return statistics.median(np.quantile(spans[name], share) for spans in rounds) / 1000


def instant(bench):
    """Waking another core takes longer than all the rest, so one core is the stricter test."""
    clients = f'[[weights]]\nname = "clients"\npath = "{packages(HERE / "clients.txt")}"'
    bench.system("instant", 0, 3000, *PEERS, RAW, tables=clients)
    cores = os.sched_getaffinity(0)
    for where, allowed in (("all on one core", {min(cores)}), ("on any core", cores)):
        os.sched_setaffinity(0, allowed)
        yield _against_the_peers(where, list(_rounds(bench, "instant", 3000)))


def _against_the_peers(where, rounds):
    ours, raw, *others = (_microseconds(rounds, name, 0.5) for name in ("sealrun", RAW, *PEERS))
    peers = ", ".join(f"{name} {us:.0f}" for name, us in zip(PEERS, others, strict=True))
    return Figure(
        f"p50 on an instant server, {where}",
        f"{ours:.1f} µs",
        f"raw socket {raw:.1f} µs; {peers}",
        ours / raw,
        "1.2, and below every peer",
        ours <= 1.2 * raw and ours < min(others),
    )


def error(bench):
    bench.system("slow", 0.01, 600, RAW)
    rounds = list(_rounds(bench, "slow", 600))
    for name, share, most in (("p50", 0.5, 0.01), ("p99", 0.99, 0.03)):
        ours, raw = (_microseconds(rounds, who, share) / 1000 for who in ("sealrun", RAW))
        yield Figure(
            f"{name} on a server that takes 10 ms",
            f"{ours:.3f} ms",
            f"raw socket {raw:.3f} ms",
            ours / raw,
            f"within {most:.0%}",
            abs(ours / raw - 1) < most,
        )


def _carry(source, sink, delay_s):
    on_the_way = queue.SimpleQueue()

    def deliver():
        with suppress(OSError):
            while (parcel := on_the_way.get())[1]:
                time.sleep(max(0, parcel[0] - time.monotonic()))
                sink.sendall(parcel[1])
            sink.shutdown(socket.SHUT_WR)

    sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    threading.Thread(target=deliver, daemon=True).start()
    with suppress(OSError):
        while data := source.recv(2**18):
            on_the_way.put((time.monotonic() + delay_s, data))
    on_the_way.put((0, b""))


@contextmanager
def far_away(target, delay_s):
    """A loopback port from which `target()` is this far, each way."""

    def accept():
        with suppress(OSError):
            while True:
                ends = listener.accept()[0], socket.create_connection(target())
                for pair in (ends, ends[::-1]):
                    threading.Thread(target=_carry, args=(*pair, delay_s), daemon=True).start()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=accept, daemon=True).start()
        yield listener.getsockname()[1]


def pause(bench):
    bench.items(1500)
    bench.system("near", 0.01)
    with Network() as network, far_away(lambda: (host.address, 22), 0.05) as port:
        host = add_ssh_node(bench, network, settings={"host": "127.0.0.1", "port": port})
        conditions = bench.timed("measure", "near").attempt.receipt["stream"]["conditions"]
    median, p99 = (int(conditions[f"pause_{name}_ns"]) / 1e6 for name in ("p50", "p99"))
    yield Figure(
        "Pause between requests, with the controller 50 ms away",
        f"median {median:.3f} ms, p99 {p99:.3f} ms",
        f"{conditions['waits_for_items']} of 1,500 waited for the link",
        None,
        "median under 0.3 ms",
        median < 0.3,
    )
