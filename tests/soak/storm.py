"""One attempt under faults that a seed chooses, and what it left behind."""

import random
import signal
import time
from collections import Counter
from contextlib import ExitStack, suppress

from tests.lab import SECRET, Attempt, Lab, make_items
from tests.nodes import WAIVER, provider_node
from tests.parts.hosts import Network
from tests.soak.items import concurrency_of

BROKEN = (
    "items released before the gates",
    "canaries on a node's disk",
    "machines left",
    "attempts without a receipt that verifies",
    "attempts with more failures than the stop rule allows",
)
HABITS = "one_based no_usage dies_on_long echo http10 hangs_up one_thread before=sys.exit(1)"
CUES = ("!die", "!500", "!429", "!invalid", "!hang")
_WITH_A_CUE = (55, 56, 57)
AT_THE_PROVIDER = """create_request_lost create_reply_lost create_reply_5xx create_reply_html
create_reply_unreadable late_listing unknown_status rate_limited html_502 no_stock no_money
running_before_sshd delete_ignored"""
IN_THE_STREAM = {
    "the machine vanishes": lambda host, *_: host.destroy(),
    "the machine reboots": lambda host, *_: host.reboot(),
    "Docker restarts": lambda host, *_: host.restart_docker(),
    "the link drops": lambda host, *_: host.drop_connections(),
    "the host key changes": lambda host, *_: (host.change_host_key(), host.drop_connections()),
    "the API goes down": lambda _, provider, __: setattr(provider, "down", True),
    "Ctrl-C": lambda _, __, process: process.send_signal(signal.SIGINT),
    "SIGKILL": lambda _, __, process: process.kill(),
}


def holds_canary(disk):
    for path in disk.rglob("*"):
        with suppress(OSError):
            if path.is_file() and not path.is_symlink() and SECRET.encode() in path.read_bytes():
                return True
    return False


class Searched(Network):
    """Each machine's disk is searched at its last moment."""

    canaries = 0

    def start_host(self, *arguments, **options):
        host = super().start_host(*arguments, **options)
        destroy = host.destroy

        def search_and_destroy():
            self.canaries += host.alive and holds_canary(host.disk)
            destroy()

        host.destroy = search_and_destroy
        return host


def choose(seed):
    draw = random.Random(seed)

    def sometimes(share, choices):
        return draw.choice(choices) if draw.random() < share else None

    return {
        "provider": draw.choice(("verda", "lium")),
        "sandbox": draw.choice(("docker", "bubblewrap")),
        "habit": sometimes(0.3, HABITS.split()),
        "cue": sometimes(0.3, CUES),
        "api": sometimes(0.5, AT_THE_PROVIDER.split()),
        "stream": sometimes(0.5, list(IN_THE_STREAM)),
        "kill": sometimes(
            0.3, [f"{when}:{n}" for when in ("before", "after") for n in range(3, 48)]
        ),
        "reap": sometimes(0.5, ["reap at once"]),
        "concurrency": concurrency_of(seed),
    }


def weather(folder, faults, tamper=lambda lab, provider: None):
    """Counts of the broken promises, and of how the attempt ended."""
    lab, found = Lab(folder / "workspace"), Counter(dict.fromkeys(BROKEN, 0))
    with ExitStack() as stack:
        stack.callback(lab.clean_up)
        network = stack.enter_context(Searched())
        patience = {"reconnect_timeout": "3s", "release_timeout": "4s"}
        provider = stack.enter_context(provider_node(lab, network, faults["provider"], **patience))
        _measure(lab, provider, faults, folder / "early")
        provider.clear()
        provider.down = False
        tamper(lab, provider)
        # Verda's machines must go with nobody's help, or else by a `reap` that races the watchdog.
        if faults["reap"] or faults["provider"] != "verda":
            lab.run("reap", expect=None)
        else:
            lab.await_watchdogs()
        found[BROKEN[2]] = len(provider.holdings())
        lab.await_watchdogs()
        lab.run("reap", expect=None)  # A controller can die before it has a watchdog, or after.
        attempts = list(lab.root.glob("runs/toy/[0-9]*"))
        unverified = sum(lab.run("verify", path, expect=None).status != 0 for path in attempts)
        found[BROKEN[3]] = unverified or int(lab.run("audit", "--live", expect=None).status != 0)
        receipts = (path / "receipt.json" for path in attempts)
        failed = (
            Attempt(one.parent).receipt["items"]["failed"] for one in receipts if one.exists()
        )
        # Only three items have a cue, and a serial run would have stopped at the third.
        found[BROKEN[4]] = sum(count > len(_WITH_A_CUE) for count in failed)
        for listed in lab.run("attempts")["attempts"]:
            found["attempts"] += 1
            found[f"ended {listed['status']}"] += 1
    found[BROKEN[0]], found[BROKEN[1]] = int((folder / "early").exists()), network.canaries
    return found


def _measure(lab, provider, faults, early):
    items = make_items(70, dict.fromkeys(_WITH_A_CUE, faults["cue"] or ""))
    lab.seal(items, "secret", "--concurrency", faults["concurrency"] or 1)
    limits = '[limits]\nrequest_timeout = "2s"\n'
    # However many are in flight, the stream lasts long enough for a fault to meet it.
    slowly = f"item_delay={min(1, 0.02 * (faults['concurrency'] or 1))}"
    lab.row("toy", slowly, faults["habit"] or "plain", tables=WAIVER + limits, weights=True)
    if faults["api"]:
        provider.fault(
            faults["api"], **({"path": "/ssh-keys"} if faults["api"] == "html_502" else {})
        )
    env = {"EARLY": str(early)} | ({"KILL_AT": faults["kill"]} if faults["kill"] else {})
    where = "--node", faults["provider"], "--sandbox", faults["sandbox"]
    process = lab.start("measure", "toy", *where, module="tests.soak.tapped", env=env)
    while faults["stream"] and process.poll() is None:
        if lab.attempt(1).raw and provider.hosts:
            with suppress(OSError, RuntimeError):  # The attempt may have ended meanwhile.
                IN_THE_STREAM[faults["stream"]](provider.hosts[0], provider, process)
            break
        time.sleep(0.02)
    ran = lab.finish(process, None)
    assert "Traceback" not in ran.stderr, ran.stderr
