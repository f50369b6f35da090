"""`make soak`: attempts under seeded random faults of the machines, the team or a run."""

import argparse
import math
import os
import shutil
import sys
import tempfile
import traceback
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

from tests.soak import items, scores, storm, team

CRASHED = "crashes of sealrun or of the soak"
BROKEN = (*storm.BROKEN, *team.BROKEN, *scores.BROKEN, *items.BROKEN, CRASHED)


def machines(folder, seed):
    faults = storm.choose(seed)
    return storm.weather(folder, faults), ", ".join(map(str, filter(None, faults.values())))


# Each gives its counts and says what it did. Beside it: the attempts that one seed makes at most.
KINDS = {"machines": (machines, 1), "team": (team.episode, 5), "scores": (scores.episode, 4)}


def one(kind, seed):
    folder = Path(tempfile.mkdtemp(prefix="sealrun-soak-"))
    os.environ["XDG_STATE_HOME"] = str(folder / "state")
    try:
        found, did = KINDS[kind][0](folder, seed)
    except Exception:
        found, did = Counter({CRASHED: 1}), traceback.format_exc()
    broken = [name for name in BROKEN if found[name]]
    verdict = f"BROKEN {broken}; see {folder}" if broken else "held"
    line = f"{kind}, seed {seed}, {found['attempts']} attempts: {did}: {verdict}"
    print(line, file=sys.stderr, flush=True)
    if not broken:
        shutil.rmtree(folder)
    return found


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.soak", description=__doc__)
    parser.add_argument("kind", choices=KINDS)
    parser.add_argument("--attempts", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0, help="the first one")
    parser.add_argument("--workers", type=int, default=os.cpu_count() * 2)
    given = parser.parse_args()
    if given.kind != "team" and os.geteuid():
        sys.exit("That soak makes test hosts out of namespaces: run it as root.")
    total, seed = Counter(), given.seed
    with ProcessPoolExecutor(given.workers) as workers:
        while (left := given.attempts - total["attempts"]) > 0 and not total[CRASHED]:
            seeds = range(seed, seed + math.ceil(left / KINDS[given.kind][1]))
            for found in workers.map(partial(one, given.kind), seeds):
                total.update(found)
            seed = seeds.stop
    for name in sorted(total, key=lambda name: (name in BROKEN, name)):
        print(f"{total[name]:5} {name}")
    sys.exit(any(total[name] for name in BROKEN))


if __name__ == "__main__":
    main()
