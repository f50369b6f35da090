"""`make soak`: attempts under seeded random faults, on the stand-in providers."""

import argparse
import os
import shutil
import sys
import tempfile
import traceback
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from tests.soak.storm import BROKEN, choose, weather

CRASHED = "crashes of sealrun or of the soak"


def one(seed):
    folder, faults = Path(tempfile.mkdtemp(prefix="sealrun-soak-")), choose(seed)
    try:
        found = weather(folder, faults)
    except Exception:
        traceback.print_exc()
        found = Counter({CRASHED: 1})
    broken = [name for name in (*BROKEN, CRASHED) if found[name]]
    chosen = ", ".join(fault for fault in faults.values() if fault)
    verdict = f"BROKEN {broken}; see {folder}" if broken else "held"
    print(f"seed {seed}: {chosen}: {verdict}", file=sys.stderr, flush=True)
    if not broken:
        shutil.rmtree(folder)
    return found


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.soak", description=__doc__)
    parser.add_argument("--attempts", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0, help="of the first attempt")
    given = parser.parse_args()
    if os.geteuid():
        sys.exit("The soak makes test hosts out of namespaces: run it as root.")
    total = Counter()
    with ProcessPoolExecutor(os.cpu_count() * 2) as workers:
        for found in workers.map(one, range(given.seed, given.seed + given.attempts)):
            total.update(found)
    for name in ("attempts", *sorted(n for n in total if n.startswith("ended")), *BROKEN, CRASHED):
        print(f"{total[name]:5} {name}")
    sys.exit(total["attempts"] < given.attempts or any(total[n] for n in (*BROKEN, CRASHED)))


if __name__ == "__main__":
    main()
