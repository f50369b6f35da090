"""Commands on large workspaces, large pools and a whole board."""

import json
import sys

from benchmarks import simulation
from benchmarks.rig import SEALRUN, Figure, median_seconds, timed

ROWS = 200
PARALLEL, BOOT_S, ITEM_S = 16, 9, 0.01


def _within(measure, seconds, most):
    return Figure(measure, f"{seconds:.2f} s", "", None, f"{most:g} s", seconds <= most)


def _simulated(bench, rows, items, *times):
    """The start of a command line for sealrun on simulated nodes."""
    bench.items(items)
    bench.system("recorded", 0)
    with simulation.recorded(bench.root.parent / "recording"):
        bench.run("measure", "recorded")
    for name in rows:
        bench.system(name, 0)
    return [sys.executable, "-m", "benchmarks.simulation", bench.root.parent / "recording", *times]


def _campaign(bench, start, rows, parallel, pool="items"):
    options = ["--pool", pool, "--parallel", parallel, "--budget", 100, "--sandbox", "bubblewrap"]
    return timed([*start, *bench.command("campaign", *rows, *options)[len(SEALRUN) :]], bench.env)


def commands(bench):
    yield _within("`sealrun --help`", median_seconds([*SEALRUN, "--help"]), 0.3)
    bench.items(1500, "large")
    bench.system("one", 0, pool="large")
    verify = bench.command("verify", bench.timed("measure", "one").attempt.path)
    yield _within("`verify` of 1,500 items", median_seconds(verify), 1)
    rows = [f"row-{n}" for n in range(998)]
    _campaign(bench, _simulated(bench, rows, 12, 0, 0), rows, 1)
    assert bench.run("audit")["attempts"] == 1000
    yield _within("`audit` of 1,000 attempts", median_seconds(bench.command("audit"), 3), 5)


def pools(bench):
    bench.system("one", 0)
    for count in (1500, 15000):
        bench.items(count, f"items-{count}")
    small, large = (bench.timed("measure", "one", "--pool", f"items-{n}") for n in (1500, 15000))
    ratio = large.seconds / small.seconds
    yield Figure(
        "15,000 items",
        f"{large.seconds:.1f} s",
        f"1,500 items {small.seconds:.1f} s",
        ratio,
        "11",
        ratio <= 11,
    )
    controller = large.peak_bytes / 1e6
    agent = large.attempt.receipt["stream"]["conditions"]["agent_peak_bytes"] / 1e6
    yield Figure(
        "Peak memory with 15,000 items",
        f"controller {controller:.0f} MB, agent {agent:.0f} MB",
        "",
        None,
        "300 MB and 100 MB",
        controller < 300 and agent < 100,
    )


def campaign(bench):
    rows = [f"row-{n}" for n in range(ROWS)]
    ran = _campaign(bench, _simulated(bench, rows, 1500, BOOT_S, ITEM_S), rows, PARALLEL)
    assert json.loads(ran.output)["ranked"] == ROWS
    ideal = -(-ROWS // PARALLEL) * (BOOT_S + 1500 * ITEM_S)
    yield Figure(
        f"A campaign of {ROWS} rows, {PARALLEL} at a time, on simulated nodes",
        f"{ran.seconds:.0f} s, {ran.peak_bytes / 1e6:.0f} MB",
        f"ideal schedule {ideal:.0f} s",
        ran.seconds / ideal,
        "1.1, and under 1 GB",
        ran.seconds <= 1.1 * ideal and ran.peak_bytes < 1e9,
    )
