"""Simulated nodes: the controller is real, and its agent's answers are replayed from one real run.

`python -m benchmarks.simulation RECORDING BOOT_S ITEM_S COMMAND...` is sealrun on such nodes.
"""

import pickle
import sys
import time
from contextlib import contextmanager
from decimal import Decimal
from pathlib import Path
from unittest import mock

from sealrun.manifests.evidence.rentals import Offer, Resource, ResourceStatus
from sealrun.manifests.inputs.settings import NodeSettings
from sealrun.manifests.io.digests import new_sha256
from sealrun.runners.agent.wire import frames
from sealrun.runners.client import passes
from sealrun.runners.client.agent import AgentClient
from sealrun.runners.nodes.base import Node
from sealrun.runners.transports.local import LocalTransport


@contextmanager
def recorded(path):
    """Writes down the agent's answer to each call, and the system's to each request."""
    calls, replies, exchange, feed = {}, {}, AgentClient.exchange, passes.Passes.feed

    def noting_calls(self, method, blob, /, **arguments):
        answer = exchange(self, method, blob, **arguments)
        if method != "close_pass" or arguments["name"] == "scored":
            calls[method] = answer
        return answer

    def noting_replies(self, name, requests, window, take, *rest):
        def noting(exchanges):
            replies.update((requests[n].body, e.body) for n, e in exchanges.items())
            return take(exchanges)

        return feed(self, name, requests, window, noting, *rest)

    with (
        mock.patch.object(AgentClient, "exchange", noting_calls),
        mock.patch.object(passes.Passes, "feed", noting_replies),
    ):
        yield
    path.write_bytes(pickle.dumps((calls, replies)))


class SimulatedAgent(AgentClient):
    calls = replies = item_s = None
    # What is reported, where that is not to be waited for.
    latency_ns = None

    def exchange(self, method, blob, /, **arguments):
        result, data = self.calls[method]
        if method == "prepare":
            result = list(arguments["sources"])
        elif method == "begin_sandbox":
            self.sandbox_id = arguments["sandbox_id"]
        elif method == "observe":
            result = result | {"sandbox_id": self.sandbox_id}
        elif method == "open_pass":
            self.queue, self.digest, self.free_at = [], new_sha256(), 0
        elif method == "advance":
            return self._advance(blob, **arguments)
        elif method == "close_pass":
            result = result | {"sha256": self.digest.copy().finalize().hex()}
        return result, data

    def _advance(self, blob, name, after, batch):
        """As the real one, it works on while the controller is busy, and reports every 0.2 s."""
        takes_s = self.item_s if name == "scored" else 0
        for body in frames.split(blob, batch["sizes"]) if batch else ():
            self.digest.update(body + b"\n")
            # Only the request that holds the canary is new.
            self.free_at = max(self.free_at, time.monotonic()) + takes_s
            self.queue.append((self.free_at, self.replies.get(body, b"{}")))
        half_done = self.queue[(after + len(self.queue)) // 2][0]
        time.sleep(min(0.2, max(0, half_done - time.monotonic())))
        done = [reply for at, reply in self.queue[after:] if at <= time.monotonic()]
        latency_ns = self.latency_ns or int(self.item_s * 1e9) + 1
        results = [[200, len(reply), latency_ns, None] for reply in done]
        return {"results": results, "stopped": None}, b"".join(done)


class SimulatedTransport(LocalTransport):
    def run(self, command, stdin=b""):
        return 0, b"[]" if "folders" in command else b"null", b""


class SimulatedNode(Node):
    is_rented = True
    boot_s = None

    def account(self):
        return "simulated"

    def offers(self, needs):
        return [Offer(instance_type="simulated", location="here", usd_per_hour=Decimal("0.01"))]

    def transport(self, journal, access):
        if not journal.resources:
            journal.intend("instance")
            journal.created(Resource(kind="instance", id=str(journal.tag)))
            time.sleep(self.boot_s)
        return SimulatedTransport()

    def list_resources(self, tag, known):
        return [
            ResourceStatus(**dict(resource), state="gone", seen="simulated") for resource in known
        ]

    def remove(self, tag, present):
        pass

    def tags(self):
        return set()

    def close(self):
        pass


def simulate(recording, boot_s, item_s):
    SimulatedAgent.calls, SimulatedAgent.replies = pickle.loads(Path(recording).read_bytes())
    SimulatedAgent.item_s, SimulatedNode.boot_s = item_s, boot_s
    node = mock.patch(
        "sealrun.orchestrator.plan.placement.node_named",
        lambda _, name: SimulatedNode(name, "simulated", NodeSettings()),
    )
    return node, mock.patch("sealrun.runners.client.host.AgentClient", SimulatedAgent)


if __name__ == "__main__":
    from sealrun.cli import app

    for patch in simulate(sys.argv[1], float(sys.argv[2]), float(sys.argv[3])):
        patch.start()
    app(sys.argv[4:])
