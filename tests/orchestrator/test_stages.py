"""The order of stages, on a node and a target that exist only in memory."""

import json
from decimal import Decimal

import pytest

from sealrun.manifests.errors import NodeFailed
from sealrun.manifests.evidence import steps
from sealrun.manifests.evidence.journal import Journal
from sealrun.manifests.evidence.rentals import Resource, ResourceStatus
from sealrun.manifests.evidence.stages import STAGES
from sealrun.manifests.inputs.settings import NodeSettings
from sealrun.manifests.progress import ignore
from sealrun.orchestrator.attempt import run
from sealrun.orchestrator.contracts.target import Target, Work
from sealrun.orchestrator.gates.checks import check
from sealrun.orchestrator.gates.clearance import SealedItems
from sealrun.orchestrator.plan.request import RunRequest
from sealrun.runners.agent.timing.client import Exchange
from sealrun.runners.client.requests import require_cleared
from sealrun.runners.client.scored_pass import settle
from sealrun.runners.nodes.base import Node
from sealrun.teardown import close
from tests.lab import SECRET, Lab, make_items
from tests.parts.toy_server import reply_to

START = "rent stage inventory launch isolation"
ORDERS = {
    ("toy", "measure"): f"{START} smoke time-gate hold stream determinism",
    ("toy", "smoke"): f"{START} smoke time-gate hold",
    ("toy", "probe"): f"{START} probe",
    ("toy", "shell"): f"{START} shell",
    ("api", "measure"): "smoke time-gate hold stream",
    ("api", "smoke"): "smoke time-gate hold",
    ("api", "probe"): "probe",
}
CLOSING = ["shred", "release", "receipt"]
MEASURING = [(row, name) for row in ("toy", "api") for name in ORDERS[row, "measure"].split()]
GATES = ("inventory", "isolation", "smoke", "time-gate", "hold")
MACHINE = Resource(kind="instance", id="one")


class MemoryNode(Node):
    def __init__(self):
        super().__init__("local", "memory", NodeSettings())
        self.is_up = False

    def account(self):
        return "ours"

    def list_resources(self, tag, known):
        state = "present" if self.is_up else "gone"
        return [ResourceStatus(**dict(MACHINE), state=state, seen=state)]

    def remove(self, tag, present):
        self.is_up = False

    def close(self):
        pass

    transport = tags = None


class MemoryTarget(Target):
    """Has a part in every stage, and notes what the journal's file said whenever it acted."""

    id, seconds_left = "memory", 3600

    def __init__(self, attempt, faults):
        self.attempt, self._faults = attempt, faults
        self.acted, self.items = [], []

    def work(self):
        work = {one.step: Work(lambda name=one.step.name: self._act(name)) for one in STAGES}
        work[steps.LAUNCH] = work[steps.LAUNCH]._replace(
            prepare=lambda: steps.Starting(runs_author_code=True)
        )
        return work

    def on_disk(self):
        names = [entry.step for entry in Journal(self.attempt.folder.path).entries]
        return [name for name in names if name in {stage.step.name for stage in STAGES}]

    def _act(self, name):
        self.acted.append((name, self.on_disk()[-1]))
        if name == "rent":
            self.attempt.plan.node.is_up = True
            self.attempt.journal.created(MACHINE)
        fault = self._faults.get(name)
        if isinstance(fault, BaseException):
            raise fault
        return [check("made-up", ["no"] if fault == "refuse" else [], "yes")]

    def ask(self, requests, *_):
        require_cleared(requests, self.id)
        if any(SECRET.encode() in request.body for request in requests):
            self.items += [self.on_disk()[-1]] * len(requests)
        replies = (reply_to(request.body) for request in requests)
        return [Exchange(status, json.dumps(reply).encode(), 1000) for status, reply in replies]

    def costs(self, seconds, request_bytes):
        return Decimal(0), Decimal(0)

    def window(self, at_once):
        return 1

    def open_stream(self, scored):
        if "open" in self._faults:
            raise self._faults["open"]

    def stream(self, requests, limit, take):
        take(dict(enumerate(self.ask(requests[:1]))))
        if isinstance(fault := self._faults.get("stream"), BaseException):
            raise fault
        take(dict(enumerate(self.ask(requests[1:]), 1)))

    def close_stream(self, writer):
        return settle(self.attempt.folder, self.attempt.journal, None, writer, sent=len(self.items))

    def disconnect(self):
        if "disconnect" in self._faults:
            raise self._faults["disconnect"]


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    made = Lab(tmp_path_factory.mktemp("stages") / "workspace")
    made.seal(make_items(3), "open", "--public")
    made.row(pool="open")
    (made.root / "rows/api").mkdir()
    (made.root / "rows/api/row.toml").write_text('pool = "open"\n[api]\nurl = "https://127.0.0.1"')
    return made.workspace


@pytest.fixture
def attempt(workspace, monkeypatch):
    """Gives the receipt, the target, and how many gates had passed at each release of items."""
    node, targets, releases = MemoryNode(), [], []
    monkeypatch.setattr("sealrun.orchestrator.plan.plan.choose_node", lambda *_: node)
    monkeypatch.setattr("sealrun.orchestrator.plan.plan.choose_sandbox", lambda *_: "bubblewrap")

    def release(*arguments, original=SealedItems.release):
        releases.append([gate.name for gate in targets[0].attempt.journal.all(steps.GATE)])
        return original(*arguments)

    monkeypatch.setattr(SealedItems, "release", release)

    def go(row, mode="measure", faults=None):
        def target(attempt):
            targets.append(MemoryTarget(attempt, faults or {}))
            return targets[0]

        monkeypatch.setattr(run, "_target", target)
        finished = run.attempt(workspace, RunRequest(row, mode), ignore, score=False)
        receipt = finished.folder.receipt(workspace.public_key)
        targets[0].stages = [*(stage.stage for stage in receipt.stages[1:]), "receipt"]
        assert receipt.teardown.status == "confirmed" and not node.is_up
        return receipt, targets[0], releases

    return go


def up_to(row, name):
    order = ORDERS[row, "measure"].split()
    return order[: order.index(name) + 1]


@pytest.mark.parametrize(("row", "mode"), ORDERS)
def test_each_stage_is_on_the_disk_before_it_acts(attempt, row, mode):
    receipt, target, releases = attempt(row, mode)
    order = ORDERS[row, mode].split()
    assert target.stages == order + CLOSING
    assert target.acted == [(name, name) for name in order]
    assert receipt.status == ("complete" if mode == "measure" else "passed")
    asking = [name for name in order if name in ("stream", "determinism")]
    assert target.items == [name for name in asking for _ in range(3 if name == "stream" else 1)]
    assert releases == [[name for name in order if name in GATES]] * len(asking)


@pytest.mark.parametrize(("row", "gate"), [one for one in MEASURING if one[1] in GATES])
def test_a_gate_that_refuses_is_the_last_stage_before_the_closing(attempt, row, gate):
    receipt, target, releases = attempt(row, faults={gate: "refuse"})
    assert (receipt.status, receipt.failed_checks) == ("refused", ["made-up"])
    assert target.stages == up_to(row, gate) + CLOSING
    assert (releases, target.items, receipt.exposure) == ([], [], None)


@pytest.mark.parametrize(
    ("fault", "status"),
    [(NodeFailed("down"), "failed"), (KeyError(), "failed"), (KeyboardInterrupt(), "interrupted")],
    ids=["failure", "bug", "interrupt"],
)
@pytest.mark.parametrize("name", ORDERS["toy", "measure"].split())
def test_whatever_ends_a_stage_the_closing_follows(attempt, name, fault, status):
    receipt, target, releases = attempt("toy", faults={name: fault})
    assert target.stages == up_to("toy", name) + CLOSING
    # The items' results are whole by then.
    assert receipt.status == ("complete" if name == "determinism" else status)
    assert receipt.items.results == {"stream": 1, "determinism": 3}.get(name, 0)
    assert bool(releases) == bool(target.items) == (name in ("stream", "determinism"))


def test_a_pass_that_cannot_be_opened_costs_the_pool_no_exposure(attempt):
    receipt, target, releases = attempt("toy", faults={"open": NodeFailed("down")})
    assert target.stages == up_to("toy", "hold") + CLOSING
    assert (releases, receipt.exposure, receipt.stream) == ([], None, None)


@pytest.mark.parametrize("gate", GATES)
def test_no_item_is_released_if_the_walk_leaves_out_a_gate(attempt, monkeypatch, gate):
    def without_it(config, original=run.stages_of):
        return [stage for stage in original(config) if stage.gate != gate]

    monkeypatch.setattr(run, "stages_of", without_it)
    receipt, target, releases = attempt("toy")
    assert (receipt.status, releases, target.items) == ("failed", [], [])


def test_the_node_is_released_although_disconnecting_and_the_shred_break(attempt, monkeypatch):
    monkeypatch.setattr(close, "explain", lambda *_: 1 / 0)
    receipt, target, _ = attempt("toy", "smoke", {"disconnect": OSError()})
    assert target.stages[-2:] == ["release", "receipt"] and not receipt.shred.done
