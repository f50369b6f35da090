"""One row, measured to the end under faults that a seed chooses, beside its twin that met none.

The twin is asked one item at a time, and the row at a concurrency that the seed chooses.
"""

import json
import os
import random
import shutil
import signal
import time
from collections import Counter
from contextlib import ExitStack, suppress

from sealrun.runners.agent.common import NodeLayout
from sealrun.runners.agent.probes.processes import all_pids, status_of
from sealrun.runners.agent.sandbox.cleanup import agents_of
from tests.evidence.operator import PRICED
from tests.lab import Lab, make_items
from tests.nodes import WAIVER, provider_node
from tests.parts import toy_server
from tests.parts.hosted import KEY, hosted_api
from tests.parts.hosts import Network
from tests.soak import items, witness
from tests.soak.storm import AT_THE_PROVIDER, IN_THE_STREAM

BROKEN = (
    "ranked scores that a fault changed",
    "runs that never got a rank",
    "runs that a crash or a hang left without an end",
)
FIGURES = ("capability", "intelligence", "calibration", "accuracy", "estimated_usd_per_1000")
COUNTS = ("answered", "refused", "failed")
FAULTY_ATTEMPTS, MOST_ATTEMPTS = 3, 6
# The system's own failures, which no fault may add to or take away.
OWN = {9: "!500", 23: "!invalid", 24: "!422", 41: "!500"}
OWN_FAILURES = {position for position, cue in OWN.items() if cue != "!422"}
ITEMS = [
    item | {"state": item["state"] + "." * (n % 5)} for n, item in enumerate(make_items(150, OWN))
]
# What the server does at an item, and how many items that costs a serial run.
RESUMED_CRASH, _FATAL_ITEM = "it crashes, and has a waiver", 100
ENDINGS = {
    "it crashes": ("crash", 1),
    RESUMED_CRASH: ("crash", 1),
    "it hangs": ("hang", 3),
}
_KILLS = ("after:stream", "before:streamed", "after:streamed", "after:ended", "after:gate#2")
_OF_THE_CONTROLLER = {"Ctrl-C": signal.SIGINT, "SIGKILL": signal.SIGKILL}
_OF_AN_API = (429, 500, 502, 503, 529, "reset", (200, {"error": {"message": "Overloaded"}}))


def _agents(host):
    """Of this host's own attempt, whose folder has a name that no other has."""
    folders = (host.disk / "var/tmp").glob("sealrun-*")
    return [pid for one in folders for pid in agents_of(NodeLayout(f"/var/tmp/{one.name}"))]


def _kill_the_agent(host, *_):
    for pid in _agents(host):
        os.kill(pid, signal.SIGKILL)


def _kill_bubblewrap(host, *_):
    agents = [[str(pid)] for pid in _agents(host)]
    for pid in all_pids():
        status = status_of(pid)
        if status.get("PPid") in agents and status["Name"] == ["bwrap"]:
            os.kill(pid, signal.SIGKILL)


AT_THE_NODE = IN_THE_STREAM | {
    "the agent is killed": _kill_the_agent,
    "bubblewrap is killed": _kill_bubblewrap,
}


class Rented:
    def __init__(self, lab, stack, draw):
        self._draw, kind = draw, draw.choice(("verda", "lium"))
        patience = {"reconnect_timeout": "3s", "release_timeout": "4s"}
        network = stack.enter_context(Network())
        self._provider = stack.enter_context(provider_node(lab, network, kind, **patience))
        # A pod on Lium allows no bubblewrap.
        sandbox = draw.choice(("docker", "bubblewrap")) if kind == "verda" else "docker"
        self.options = "--node", kind, "--sandbox", sandbox

    def row(self, lab, manner, concurrency, ending=None):
        fatal = {_FATAL_ITEM: ENDINGS[ending][0]} if ending else {}
        around = (
            f"reply_to = __import__('witness').Witness(reply_to, *{manner, concurrency, fatal})"
        )
        waivers = WAIVER + 'survives-long-input = "it crashes"\n' * (ending == RESUMED_CRASH)
        tables = f'{waivers}{PRICED}[limits]\nrequest_timeout = "2500ms"'
        folder = lab.row("toy", f"before={around}", tables=tables, weights=True)
        shutil.copy(witness.__file__, folder / "server")

    def sent(self, tap):
        return set(map(int, tap.read_text().split()))

    def fault(self):
        """Its name, and what to do in the middle of the stream."""
        name = self._draw.choice(list(AT_THE_NODE))
        api = self._draw.choice(AT_THE_PROVIDER.split()) if self._draw.random() < 0.2 else None
        if api:
            self._provider.fault(api, **({"path": "/ssh-keys"} if api == "html_502" else {}))
        provider = self._provider
        return f"{name}{f' + {api}' if api else ''}", lambda process: AT_THE_NODE[name](
            provider.hosts[-1], provider, process
        )

    def repair(self):
        self._provider.clear()
        self._provider.down = False


class Hosted:
    options = ()

    def __init__(self, lab, stack, draw):
        self._draw, self._api = draw, stack.enter_context(hosted_api(lab.root.parent / "api"))
        self._share = self._down_until = self._stalled_until = 0
        self._api.fault = self._of_a_request

    def row(self, lab, manner, concurrency, ending=None):
        self._api.reply_to = witness.Witness(toy_server.reply_to, manner, concurrency)
        self._api.requests.clear()
        folder = lab.root / "rows" / "toy"
        folder.mkdir()
        shutil.copy(self._api.certificate, folder)
        table = f'url = "{self._api.url}"\nkey_env = "THEIR_KEY"\ncertificate = "api.pem"'
        tables = f'{WAIVER}{PRICED}[limits]\nrequest_timeout = "3s"'
        (folder / "row.toml").write_text(f'pool = "secret"\n[api]\n{table}\n{tables}')
        lab.env["THEIR_KEY"] = KEY

    def sent(self, _):
        asked, self._api.requests = json.dumps(self._api.requests).encode(), []
        return set(map(int, witness.ITEM.findall(asked)))

    def _of_a_request(self, body):
        if (stall_s := self._stalled_until - time.monotonic()) > 0:
            time.sleep(stall_s)
            return 503  # The witness must not count a request that its client has given up.
        fails = time.monotonic() < self._down_until or self._draw.random() < self._share
        return fails and self._draw.choice(_OF_AN_API)

    def fault(self):
        self._share = self._draw.choice((0, 0.1, 0.3, 0.6))
        name = self._draw.choice(
            ["a short outage", "it stays down", "a stall", *_OF_THE_CONTROLLER]
        )

        def strike(process):
            if name in _OF_THE_CONTROLLER:
                process.send_signal(_OF_THE_CONTROLLER[name])
            elif name == "a stall":
                self._stalled_until = time.monotonic() + 5.5
            else:
                self._down_until = time.monotonic() + (1 if "short" in name else 1000)

        return f"{name}, {self._share:.0%} of requests fail", strike

    def repair(self):
        self._share = self._down_until = self._stalled_until = 0


def _on_board(lab):
    rows = [row for ranking in lab.run("report")["rankings"] for row in ranking["rows"]]
    ranked = [row for row in rows if row["capability_rank"]]
    return {name: ranked[0][name] for name in (*FIGURES, *COUNTS)} if ranked else None


def _attempt(lab, target, draw, *, faulty):
    """Says what it met, and which positions were sent."""
    receipts = [attempt.receipt for attempt in _attempts(lab)]
    resume = ["--resume"] * any(receipt["stream"] for receipt in receipts)
    left = len(ITEMS) - sum(receipt["items"][name] for receipt in receipts for name in COUNTS)
    name, strike = target.fault() if faulty else ("no fault", None)
    env = {"KILL_AT": draw.choice(_KILLS)} if faulty and draw.random() < 0.2 else {}
    line = "measure", "toy", *resume, *target.options
    (tap := lab.root.parent / "sent").write_text("")
    process = lab.start(*line, module="tests.soak.tapped", env=env | {"SENT": str(tap)})
    # Often near the end, where a run may look complete.
    after = draw.choice((*draw.choices(range(max(1, left)), k=2), left - 2, left - 1))
    while strike and process.poll() is None:
        if len(lab.attempt(len(receipts) + 1).raw) >= max(1, after):
            with suppress(OSError, RuntimeError, IndexError):  # It may have ended meanwhile.
                strike(process)
            break
        time.sleep(0.005)
    ran = lab.finish(process, None)
    assert "Traceback" not in ran.stderr, ran.stderr
    target.repair()
    lab.run("reap", expect=None)
    sent = [target.sent(tap)] * (len(_attempts(lab)) - len(receipts))
    return " + ".join([name, *env.values()]), sent


def _attempts(lab):
    return [lab.attempt(folder.key[1]) for folder in lab.workspace.attempts("toy")]


def _has_ended(lab, ending):
    """Only a waiver lets a run go on after the system's own crash."""
    receipts = [attempt.receipt for attempt in _attempts(lab)[-1:]]
    is_final = ending != RESUMED_CRASH
    return any(r["status"] == "complete" or (is_final and r["fault"] == "system") for r in receipts)


def episode(folder, seed):
    draw, did, found = random.Random(seed), [], Counter(dict.fromkeys(BROKEN, 0))
    lab, twin, sent = Lab(folder / "workspace"), Lab(folder / "twin"), []
    with ExitStack() as stack:
        target = draw.choice((Rented, Rented, Hosted))(lab, stack, draw)
        concurrency, manner = items.concurrency_of(seed), draw.choice(witness.MANNERS)
        is_hosted = isinstance(target, Hosted)
        ending = draw.choice(list(ENDINGS)) if not is_hosted and draw.random() < 0.3 else None
        for one in (lab, twin):
            stack.callback(one.clean_up)
        if not ending:
            twin.seal(ITEMS)
            target.row(twin, "one at a time", 1)
            twin.finish(twin.start("measure", "toy", module="tests.soak.impatient"), 0)
        lab.seal(ITEMS, "secret", "--concurrency", concurrency)
        target.row(lab, manner, concurrency, ending)
        ranked = None
        while len(did) < MOST_ATTEMPTS and not (_has_ended(lab, ending) if ending else ranked):
            met, positions = _attempt(lab, target, draw, faulty=len(did) < FAULTY_ATTEMPTS)
            did.append(met)
            sent += positions
            ranked = _on_board(lab)
        for listed in lab.run("attempts")["attempts"]:
            found.update(["attempts", f"ended {listed['status']}"])
        if ending:
            found[BROKEN[2]] = int(not _has_ended(lab, ending))
        else:
            found["ranked runs"] += ranked is not None
            found[BROKEN[0]] = int(ranked not in (None, _on_board(twin)))
            found[BROKEN[1]] = int(ranked is None)
        leeway = {"most_lost": ENDINGS[ending][1] if ending else 0, "retries": is_hosted}
        found.update(items.findings(_attempts(lab), sent, concurrency, OWN_FAILURES, **leeway))
    where, how = " ".join(target.options) or "hosted", f"{concurrency} at once, {manner}"
    return found, "; ".join(filter(None, [where, how, ending, *did]))
