"""The site of a large board. `python -m benchmarks.leaderboard DIR [ROWS]` makes its workspace."""

import json
import pickle
import random
import re
import sys
from contextlib import ExitStack
from pathlib import Path

from benchmarks import simulation
from benchmarks.rig import Bench, Figure, timed
from sealrun.manifests.io.digests import sha256
from sealrun.manifests.progress import ignore
from sealrun.orchestrator.attempt.run import attempt
from sealrun.orchestrator.plan.request import RunRequest
from tests.evidence.operator import clone, commit
from tests.lab import make_items

ROWS, DRAWS, ITEMS, ANCHORS = 1000, 5, 300, 4
_ITEM = re.compile(rb"Draw (\d+) of the parcels")


class _Replies:
    """A system of some skill. Later draws are harder. What is no item gets the recorded reply."""

    def __init__(self, recorded, run, row):
        self._recorded, self._random = recorded, random.Random(run)
        own = random.Random(row)
        self._skill, self._bytes_a_token = own.uniform(0.5, 0.95), own.uniform(2, 5)
        self.latency_ns = int(10 ** own.uniform(7, 8.7))

    def get(self, body, default):
        if not (item := _ITEM.search(body)):
            return self._recorded.get(body, default)
        is_right = self._random.random() < self._skill - 0.02 * int(item[1])
        sure = round(self._random.uniform(0.55, 0.95), 3)
        asked = json.loads(body)["questions"].items()
        answers = {name: _answer(question, is_right, sure) for name, question in asked}
        usage = {"input_tokens": int(len(body) / self._bytes_a_token), "output_tokens": 0}
        return json.dumps({"model": "bench", "answers": answers, "usage": usage}).encode()


def _answer(question, is_right, sure):
    if (kind := question["type"]) == "noul":
        return {"type": kind, "noul": sure if is_right else 1 - sure}
    labels = "azm" if kind == "choice" else "102"
    chosen = labels[0 if is_right else 1]
    spread = {label: sure if label == chosen else (1 - sure) / 2 for label in labels}
    return {"type": kind, "choice": chosen, "probabilities": spread}


def _row(bench, name, pool):
    """Its code is its own, or it would count as a system that has seen the pool."""
    folder = bench.system(name, 0, pool=pool)
    (folder / "server" / "model.py").write_bytes(_model(name))
    said = f'title = "Model {name}"\nauthor = "author-{sum(name.encode()) % 40}"\n'
    (folder / "row.toml").write_text(said + (folder / "row.toml").read_text())


def _model(name):
    return f"NAME = {name!r:40}\n".encode()


def measure(bench, name, draw, workspace=None):
    """A real, signed attempt on a simulated node."""
    if not (bench.root / "rows" / name).exists():
        _row(bench, name, f"draw-{draw}")
    with ExitStack() as patches:
        for patch in simulation.simulate(bench.root.parent / "recording", 0, 0):
            patches.enter_context(patch)
        agent = simulation.SimulatedAgent
        hashes = (sha256(_model(one)).encode() for one in ("recorded", name))
        agent.calls = pickle.loads(pickle.dumps(agent.calls).replace(*hashes))
        agent.replies = _Replies(agent.replies, f"{name} {draw}", name)
        agent.latency_ns = agent.replies.latency_ns
        patches.callback(setattr, agent, "latency_ns", None)
        request = RunRequest(name, pool=f"draw-{draw}", sandbox="bubblewrap")
        assert attempt(workspace or bench.workspace, request, ignore).score


def make(bench, rows=ROWS, draws=DRAWS, items=ITEMS, *, equated=True):
    """The first rows run on every draw, so that the draws can be equated."""
    workspace = bench.workspace
    trial = Bench(bench.root.parent / "trial")
    trial.items(items)
    _row(trial, "recorded", "items")
    with simulation.recorded(bench.root.parent / "recording"):
        trial.run("measure", "recorded")
    for draw in range(1, draws + 1):
        text = f"Draw {draw} of the parcels came late again. " * 20
        bench.seal(make_items(items, text=text), f"draw-{draw}")
    for number in range(rows):
        for draw in range(1, draws + 1) if number < ANCHORS else [1 + number % draws]:
            measure(bench, f"row-{number}", draw, workspace)
    for draw in range(2, draws + 1) if equated else ():
        bench.run("equate", f"draw-{draw}", "--to", "draw-1", "--freeze")


def _figure(measure, ran, beside, seconds, most):
    ours = f"{ran.seconds:.1f} s, {ran.peak_bytes / 1e6:.0f} MB"
    beside = f"{beside} {seconds:.1f} s"
    return Figure(measure, ours, beside, ran.seconds / seconds, f"{most} s", ran.seconds < most)


def site(bench):
    make(bench)
    yield from figures(bench)


def figures(bench):
    """In a fresh clone, as a scheduled job has it: no private folder, no cache and no old site."""
    commit(bench)
    fresh = Bench(clone(bench, "clone").root, init=False)
    whole = fresh.timed("site")
    assert json.loads(whole.output)["rows"] == ROWS
    copied = timed(["cp", "-r", fresh.root / "site", fresh.root.parent / "copy"]).seconds
    what = f"`site` with {ROWS:,} rows of {ITEMS} items on {DRAWS} equated draws, in a fresh clone"
    yield _figure(what, whole, "`cp -r` of the site", copied, 30)
    measure(fresh, "one-more", DRAWS)
    more = fresh.timed("site")
    assert [one["row"] for one in json.loads(more.output)["changes"]["new"]] == ["one-more"]
    yield _figure("`site` after one more row", more, "the whole site", whole.seconds, 5)


if __name__ == "__main__":
    make(Bench(Path(sys.argv[1]).absolute() / "workspace"), *map(int, sys.argv[2:]))
