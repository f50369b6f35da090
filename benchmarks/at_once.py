"""Many items at once, against a server with as many slots. What is timed:

- sealrun: from the journal's entry for the stream stage to the last write of raw.jsonl, both on the
  controller. The node's own span stands beside it.
- The bare client: from before its first connection to its last byte. It parses and keeps nothing.
- A harness: its whole command, and without start-up, the server's span from first request to last
  reply. The target is against the command: within its span, a harness can equal the bare client,
  and so the server. lm-eval never streams.

The peers always run beside their server, also where sealrun's controller is 50 ms away each way.
"""

import json
import os
import random
import tempfile
import threading
import time
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path

import numpy as np

from benchmarks.rig import HERE, Figure, stage_seconds
from benchmarks.timer import far_away
from sealrun.runners.agent.common import NodeLayout
from sealrun.runners.agent.sandbox.cleanup import agents_of
from tests.conformance.parts import need_system_python, run_cut_off
from tests.harness.parts import packages
from tests.nodes import add_ssh_node
from tests.parts.hosts import Network

HARNESSES = ("Inspect", "lm-eval")
# A reply of the usual length takes 0.25 s, and each slot gives this many in a pass.
TOKENS, TOKEN_S, TURNS = 8, 0.25 / 8, 40
# After its first request, a harness has twice what the server needs.
PATIENCE_S = 2 * TURNS * TOKENS * TOKEN_S
_NO_STREAM = '[waivers]\nstreams-events = "it answers in one piece"\n'


def _long_tail(count):
    """Log-normal: half take under 0.16 s, one in a hundred over 1.5 s, and none over 2.5 s."""
    draw = random.Random(0)
    return [min(10 * TOKENS, 1 + int(draw.lognormvariate(1.55, 1))) for _ in range(count)]


def _prepare(bench, lengths, at_once, *server):
    """A pool, and a row for the slot server. Returns their name, and what runs the peers alike."""
    folder = Path(tempfile.mkdtemp(prefix="case-", dir=bench.root.parent))
    name, streams = f"case-{len(list(bench.root.parent.glob('case-*')))}", "whole" not in server
    items = [
        {"input": f"Write {length} words on parcel {number} of {name}.", "target": "word"}
        for number, length in enumerate(lengths)
    ]
    options = "--scorer=includes", f"--max-tokens={max(lengths) + 1}", f"--concurrency={at_once}"
    bench.seal(items, name, *options)
    server, tables = [at_once, *server], "" if streams else _NO_STREAM
    bench.chat_system(name, "slot_server.py", *server, pool=name, tables=tables)

    def peers(*names):
        (folder / "items.jsonl").write_text("".join(json.dumps(item) + "\n" for item in items))
        given = {"at_once": at_once, "most_tokens": max(lengths) + 1, "streams": streams}
        given |= {"server": list(map(str, server)), "peers": names, "patience_s": PATIENCE_S}
        mounts = {"/code": HERE / "system"}
        for harness in set(names) & set(HARNESSES):
            need_system_python()
            mounts[f"/clients/{harness}"] = packages(harness.lower())
        run_cut_off(HERE / "system/slot_peers.py", [json.dumps(given)], mounts, folder, {})
        return json.loads((folder / "peers.json").read_text())

    return name, peers


def _measure(bench, row, count, *options):
    attempt = bench.timed("measure", row, "--sandbox=bubblewrap", *options).attempt
    assert attempt.receipt["items"]["answered"] == count, attempt.receipt["items"]
    return attempt


def _scored_pass(attempt):
    """From the journal's entry for the stage to the writing of the last result, as Unix times."""
    (stage,) = (stage for stage in attempt.receipt["stages"] if stage["stage"] == "stream")
    written = (attempt.path / "private/raw.jsonl").stat().st_mtime
    return datetime.fromisoformat(stage["started_at"]).timestamp(), written


def _of_a_harness(name, found, count):
    times = f"{found['seconds']:.1f}, or {found['span_s']:.2f} without start-up"
    stopped = f", stopped at {found['answered'] / count:.0%}" * (found["answered"] < count)
    return f"{name} {times}{stopped}"


def _beside_the_peers(measure, attempt, peers):
    (started, ended), stream = _scored_pass(attempt), attempt.receipt["stream"]
    ours, bare, count = ended - started, peers["bare"]["seconds"], stream["items"]["total"]
    harnesses = [_of_a_harness(name, peers[name], count) for name in HARNESSES]
    return Figure(
        measure,
        f"{ours:.2f} s; on the node {stream['seconds']:.2f}",
        "; ".join([f"bare asyncio {bare:.2f} s", *harnesses]),
        ours / bare,
        "1.05, and below both harnesses",
        ours <= 1.05 * bare and all(ours < peers[name]["seconds"] for name in HARNESSES),
    )


def _determinism(case, attempt):
    check, scored = (stage_seconds(attempt, name) for name in ("determinism", "stream"))
    rest = sum(stage["seconds"] for stage in attempt.receipt["stages"]) - check
    return Figure(
        f"The determinism check of {case}",
        f"{check:.2f} s",
        f"the stream stage {scored:.2f} s; all other stages {rest:.2f}",
        check / scored,
        "0.1",
        check <= 0.1 * scored,
    )


def at_once_short(bench):
    """So short that every fixed cost shows, and that the harnesses are never stopped."""
    row, peers = _prepare(bench, [TOKENS] * 320, 64, TOKEN_S)
    case, attempt = "320 items, 64 at once", _measure(bench, row, 320)
    yield _beside_the_peers(f"{case}, 0.25 s each, streamed", attempt, peers("bare", *HARNESSES))
    yield _determinism(case, attempt)


def _at_once(bench, slots):
    count = slots * TURNS
    shapes = {"0.25 s each": [TOKENS] * count, "with a long tail": _long_tail(count)}
    with Network() as network, far_away(lambda: (host.address, 22), 0.05) as port:
        host = add_ssh_node(bench, network, settings={"host": "127.0.0.1", "port": port})
        for shape, lengths in shapes.items():
            for form in ("streamed", "whole"):
                row, run_peers = _prepare(bench, lengths, slots, TOKEN_S, form)
                case = f"{count:,} items, {slots} at once, {shape}, {form}"
                peers = run_peers("bare", *HARNESSES)
                near = _measure(bench, row, count, "--node=local")
                yield _beside_the_peers(case, near, peers)
                if form == "streamed":
                    yield _determinism("that run", near)
                far = _measure(bench, row, count, "--node=own", "--again=from further away")
                yield _beside_the_peers("The same, with the controller 50 ms away", far, peers)


def at_once_64(bench):
    yield from _at_once(bench, 64)


def at_once_256(bench):
    yield from _at_once(bench, 256)


@contextmanager
def _agents_cpu(bench, row):
    """Yields a list that fills with pairs: a Unix time, and the agent's CPU seconds until then."""
    readings, done, tick = [], threading.Event(), os.sysconf("SC_CLK_TCK")

    def read():
        pids = []
        while not done.wait(0.1):
            # The search is costly, so it ends when the items begin.
            if "stream" not in bench.attempt(1, row).steps:
                ours = Path("/var/tmp").glob(f"sealrun-{bench.workspace.settings.id}-*")
                pids = [pid for folder in ours for pid in agents_of(NodeLayout(str(folder)))]
            with suppress(OSError):
                stats = [Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2] for pid in pids]
                ticks = sum(int(field) for stat in stats for field in stat.split()[11:13])
                readings.append((time.time(), ticks / tick))

    reader = threading.Thread(target=read)
    reader.start()
    try:
        yield readings
    finally:
        done.set()
        reader.join()


def tokens(bench):
    """The agent shares its core with the controller. The server has another."""
    slots, token_s, cores = 256, 0.01, os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cores)})
    for length, turns in ((250, 4), (3000, 1)):
        count = slots * turns
        row, peers = _prepare(bench, [length] * count, slots, token_s, f"core={max(cores)}")
        bare = peers("bare")["bare"]
        with _agents_cpu(bench, row) as readings:
            attempt = _measure(bench, row, count)
        span = _scored_pass(attempt)
        (cpu_s,), (seconds,) = np.diff(np.interp(span, *np.transpose(readings))), np.diff(span)
        stream = attempt.receipt["stream"]
        # The node's span ends when the kernel had the last byte, however far behind the agent was.
        spans, peak = (seconds, stream["seconds"]), stream["conditions"]["agent_peak_bytes"]
        rate, on_node, bare_rate = (count * length / s for s in (*spans, bare["seconds"]))
        yield Figure(
            f"{slots} streams at once of {length:,} tokens, which offer {slots / token_s:,.0f}/s",
            f"{rate:,.0f}/s, on the node {on_node:,.0f}; "
            f"the agent {cpu_s / seconds:.0%} of a core, {peak / 1e6:.0f} MB",
            f"bare asyncio {bare_rate:,.0f}/s, {bare['cpu_s'] / bare['seconds']:.0%}, "
            f"{bare['peak_bytes'] / 1e6:.0f} MB",
            rate / bare_rate,
            "20,000/s, in under 150 MB",
            rate >= 20_000 and peak < 150e6,
        )
    os.sched_setaffinity(0, cores)
