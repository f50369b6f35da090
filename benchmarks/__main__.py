"""`make bench`: sealrun beside its peers, in one run. Prints a Markdown table."""

import argparse
import os
import sys
import tempfile
from pathlib import Path

from benchmarks import (
    at_once,
    first_token,
    harness,
    leaderboard,
    rehearsal,
    scale,
    staging,
    throughput,
    timer,
    weights,
)
from benchmarks.rig import Bench
from sealrun.runners.agent.probes import machine

SUBJECTS = {
    subject.__name__.replace("_", "-"): subject
    for subject in (
        timer.instant,
        timer.error,
        timer.pause,
        first_token.first_token,
        at_once.at_once_short,
        at_once.at_once_64,
        at_once.at_once_256,
        at_once.tokens,
        harness.harness,
        throughput.plateau,
        throughput.plateau_llama,
        weights.inventory,
        weights.download,
        weights.cdn,
        weights.upload,
        weights.upload_near,
        weights.upload_unlimited,
        staging.rate_limit,
        staging.cache,
        staging.environment,
        rehearsal.rehearsal,
        scale.commands,
        scale.pools,
        scale.long_items,
        scale.many_items,
        scale.many_attempts,
        scale.campaign,
        leaderboard.site,
    )
}


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("subjects", nargs="*", metavar="SUBJECT", help=", ".join(SUBJECTS))
    chosen = parser.parse_args().subjects or list(SUBJECTS)
    if unknown := set(chosen) - SUBJECTS.keys():
        parser.error(f"there is no subject {min(unknown)!r}; choose from {', '.join(SUBJECTS)}")
    if os.geteuid():
        sys.exit("The benchmarks make test hosts out of namespaces: run them as root.")
    here = machine.describe()
    print(f"{here.cpus} cores of {here.cpu}, {here.system}, Linux {here.kernel}\n")
    print("| Measure | sealrun | Beside it | Ratio | Target | Met |\n|---|---|---|---|---|---|")
    for name in chosen:
        # Not /tmp, which may be memory.
        with tempfile.TemporaryDirectory(prefix="bench-", dir="/var/tmp") as scratch:
            for figure in SUBJECTS[name](Bench(Path(scratch) / "workspace")):
                ratio = f"{figure.ratio:.3f}" if figure.ratio else ""
                cells = figure.measure, figure.ours, figure.beside, ratio, figure.target
                print(f"| {' | '.join(cells)} | {'yes' if figure.holds else 'NO'} |", flush=True)


if __name__ == "__main__":
    main()
