"""Commands on large workspaces, large pools and a whole board."""

import json
import resource
import statistics
import sys
from contextlib import ExitStack

from benchmarks import simulation
from benchmarks.rig import SEALRUN, Figure, median_seconds, timed
from sealrun.manifests.progress import ignore
from sealrun.orchestrator.attempt.run import attempt
from sealrun.orchestrator.plan.request import RunRequest
from tests.lab import make_items

ROWS, ATTEMPTS = 200, 300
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


def _peak(what, ran, pool_bytes):
    return Figure(
        f"Peak memory of `{what}` with 1,000 items of 300 KB",
        f"{ran.peak_bytes / 1e6:.0f} MB",
        f"the items {pool_bytes / 1e6:.0f} MB",
        ran.peak_bytes / pool_bytes,
        "600 MB",
        ran.peak_bytes < 600e6,
    )


def long_items(bench):
    # With one emoji, Python would keep such a text in four bytes a character.
    text = "\N{PACKAGE} " + "The parcel came late again. " * (300_000 // 28)
    file, revealed = bench.root.parent / "long.jsonl", bench.root.parent / "revealed"
    with file.open("w", encoding="utf-8") as out:
        for item in make_items(1000, text=""):
            print(json.dumps(item | {"state": text + item["state"]}, ensure_ascii=False), file=out)
    size = file.stat().st_size
    yield _peak("seal", bench.timed("seal", file, "--pool", "items"), size)
    bench.system("one", 0)
    measured = bench.timed("measure", "one")
    yield _peak("measure", measured, size)
    yield _peak("reveal", bench.timed("reveal", "items", "--out", revealed), size)
    verified = bench.timed("verify", measured.attempt.path, "--revealed", revealed)
    yield _peak("verify --revealed", verified, size)


def _cpu_seconds(bench, command):
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    timed(command, bench.env)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def many_items(bench):
    bench.system("one", 0)
    for count in (15_000, 150_000):
        bench.items(count, f"items-{count}")
    small, large = (
        _cpu_seconds(bench, bench.command("measure", "one", "--pool", f"items-{n}"))
        for n in (15_000, 150_000)
    )
    yield Figure(
        "The controller's CPU time for 150,000 items, scoring included",
        f"{large:.1f} s",
        f"15,000 items {small:.1f} s",
        large / small,
        "11",
        large <= 11 * small,
    )


def _bytes_below(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def _growth(measure, late, early, unit, most):
    beside = f"with {ATTEMPTS // 10}: {early:,.2f} {unit}"
    holds = late <= most * early
    return Figure(measure, f"{late:,.2f} {unit}", beside, late / early, f"{most:g}", holds)


def many_attempts(bench):
    measure = bench.command("measure", "one", "--sandbox", "bubblewrap")[len(SEALRUN) :]
    command, workspace = [*_simulated(bench, ["one"], 12, 0, 0), *measure], bench.workspace
    request, found = RunRequest("one", "measure", sandbox="bubblewrap"), []
    for count in (ATTEMPTS // 10, ATTEMPTS):
        # Only the last three are timed, each in a process of its own.
        with ExitStack() as patches:
            for patch in simulation.simulate(bench.root.parent / "recording", 0, 0):
                patches.enter_context(patch)
            while len(workspace.attempts("one")) < count - 3:
                assert attempt(workspace, request, ignore).score
        seconds = statistics.median(_cpu_seconds(bench, command) for _ in range(3))
        folder, bundle = workspace.attempt("one", count).path, bench.root.parent / f"bundle-{count}"
        bench.run("export", folder, "--out", bundle)
        found.append((_bytes_below(folder) / 1e3, _bytes_below(bundle) / 1e6, seconds))
    (sizes, bundles, seconds), of = zip(*reversed(found), strict=True), f"{ATTEMPTS} attempts"
    yield _growth(f"The folder of the last of a row's {of}", *sizes, "KB", 1.1)
    yield _growth(f"A bundle of a row with {of}", *bundles, "MB", 11)
    yield _growth(f"CPU time of the last of a row's {of}", *seconds, "s", 1.5)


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
