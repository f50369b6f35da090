"""The plan stage: everything that can be refused for free is refused here."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from sealrun.manifests.errors import BadInput, OverBudget, StillNeeded
from sealrun.manifests.evidence.facts import Closed
from sealrun.manifests.evidence.hosted import Hosted
from sealrun.manifests.evidence.ledger import Ledger
from sealrun.manifests.evidence.rentals import MachineNeeds
from sealrun.manifests.inputs.api import Api
from sealrun.manifests.inputs.kinds import SandboxChoice
from sealrun.manifests.inputs.pools import Pool
from sealrun.manifests.inputs.row import ROW_FILE, Row
from sealrun.manifests.workspace import Workspace
from sealrun.orchestrator.gates.clearance import SealedItems
from sealrun.orchestrator.plan.bundled import pool_named
from sealrun.orchestrator.plan.history import after_disturbed_run, check_history
from sealrun.orchestrator.plan.hosted import NO_TARIFF, place_at_api, plan_hosted
from sealrun.orchestrator.plan.judge import JudgeRow, judge_warnings, plan_judge, with_judge
from sealrun.orchestrator.plan.needs import needs_of
from sealrun.orchestrator.plan.offers import failed_machines
from sealrun.orchestrator.plan.placement import (
    Placement,
    check_workspace_cap,
    choose_node,
    choose_sandbox,
    kept_node,
    place,
    spending_warnings,
)
from sealrun.orchestrator.plan.request import RunRequest
from sealrun.orchestrator.plan.rows import load_row
from sealrun.orchestrator.plan.system import System
from sealrun.orchestrator.plan.tokens import expected_refusals
from sealrun.orchestrator.pools import open_to_measure
from sealrun.orchestrator.prompting import unfit
from sealrun.orchestrator.results.terms import lacks_under_load, price_warnings
from sealrun.orchestrator.tasks import task_of
from sealrun.runners.agent.staging.triage import kind_by_name
from sealrun.runners.nodes.base import Node
from sealrun.runners.staging.wheels import trusted_by_builds


@dataclass(frozen=True)
class Plan:
    request: RunRequest
    system: System
    pool: Pool
    # Empty unless the attempt is a measurement: nothing else opens the pool.
    items: SealedItems
    expected_refusals: list[int] | None
    # The target: a node and its sandbox, or else what is `hosted`.
    node: Node | None
    sandbox: SandboxChoice
    placement: Placement
    warnings: list[str]
    hosted: Hosted | None
    judge: JudgeRow | None = None

    @property
    def with_throughput(self) -> bool:
        """A pool's pass is for a rental. At a hosted API it would show the account's limits."""
        return self.request.mode == "throughput" or bool(self.pool.record.throughput and self.node)

    @property
    def first_position(self) -> int:
        resumed = self.request.resumes
        return resumed.stream.next_position if resumed and resumed.stream else 1

    def needs(self, image: dict[str, str] | None) -> MachineNeeds:
        """Of the node, given the variables of the row's image."""
        rented = bool(self.node and self.node.is_rented)
        return needs_of(self.system.row, image, self.system.known_packages, rented=rented)


def choose_pool(workspace: Workspace, row: Row, flag: str | None) -> Pool:
    if (name := flag or row.pool) is None:
        raise StillNeeded("no pool is named", hint="Give --pool, or set `pool` in the row.")
    return pool_named(workspace, name)


class Planner:
    """Plans for `measure` and for `plan` alike, so that the two cannot disagree.

    In a preview nothing is pinned, and a step that lacks something leaves its results None.
    """

    def __init__(self, workspace: Workspace, request: RunRequest, *, preview: bool = False) -> None:
        self._workspace, self._request, self._preview = workspace, request, preview
        self.system: System | None = None
        self.pool: Pool | None = None
        self._items = SealedItems([])
        self.expected_refusals: list[int] | None = None
        self.node: Node | None = None
        self.sandbox: SandboxChoice | None = None
        self.placement: Placement | None = None
        self.hosted: Hosted | None = None
        self.judge: JudgeRow | None = None
        self.warnings: list[str] = []
        self.still_needed: list[StillNeeded] = []

    def close(self) -> None:
        if self.node:
            self.node.close()

    @contextmanager
    def _step(self) -> Iterator[None]:
        try:
            yield
        except StillNeeded as error:
            if not self._preview:
                raise
            self.still_needed.append(error)

    def run(self) -> Plan | None:
        """None if something is still needed."""
        workspace, request = self._workspace, self._request
        # Both are needed later, when failing would cost money.
        _ = workspace.signer, workspace.timestamp_roots()
        ledger = workspace.read_ledger()
        ledger.require_whole()  # Before pinning writes a file that git may bring back.
        row = request.reproduces.row() if request.reproduces else load_row(workspace, request.row)
        with self._step():
            self._load_system()
        with self._step():
            self._open_pool(row)
        # The trial is no model, and an author's check knows nothing of the board's prices.
        is_scored = row.code != "builtin:trial" and workspace.owns_its_rows
        if is_scored and request.mode not in ("shell", "throughput"):
            record = self.pool.record if self.pool else None
            self.warnings[:0] = price_warnings(workspace, request.row, row, record)
            if record and record.concurrency > 1:
                lacks = lacks_under_load(task_of(record.task).grader.metrics)
                self.warnings += [lacks] if lacks else []
        if self.pool and self.pool.record.judge and request.mode == "measure":
            with self._step():
                self.judge = plan_judge(workspace, self.pool.record, request.row, row)
                self.warnings += judge_warnings(self.judge, row)
        with self._step():
            if row.api:
                self._place_at_api(row, row.api)
            else:
                self._place_on_node(row)
        if not (self.system and self.pool and self.sandbox and self.placement):
            return None
        return Plan(
            self._request,
            self.system,
            self.pool,
            self._items,
            self.expected_refusals,
            self.node,
            self.sandbox,
            self.placement,
            self.warnings,
            self.hosted,
            self.judge,
        )

    def _load_system(self) -> None:
        workspace, request = self._workspace, self._request
        if request.reproduces:
            system = System.stored_with(request.reproduces, workspace, request.row)
        else:
            system = System.load(
                workspace, request.row, may_pin=not self._preview, warn=self.warnings.append
            )
        if request.resumes:
            system = system.as_before_upgrade(request.resumes)
        system.weight_folders()
        check_file_names(system)
        self.system = system

    def _open_pool(self, row: Row) -> None:
        workspace, request, system = self._workspace, self._request, self.system
        if request.reproduces:
            original = request.reproduces.receipt(workspace.public_key)
            pool = workspace.pool_with_hash(original.pool, original.pins.pool, original.concurrency)
            if system and system.pins(pool.record) != original.pins:
                cause, hint = "the code that it pinned is gone", "Restore its private/code folder."
                raise BadInput(cause, place=request.reproduces.path, hint=hint)
        else:
            # A receipt names a pool, though a shell has no use for one.
            any_pool = "demo" if request.mode == "shell" and not row.pool else None
            if request.mode == "throughput" and not (request.pool or row.pool):
                any_pool = (
                    "demo-chat" if unfit(row, pool_named(workspace, "demo").record) else "demo"
                )
            pool = choose_pool(workspace, row, request.pool or any_pool)
        if request.mode != "shell" and (why := unfit(row, pool.record)):
            raise BadInput(why[0], place=pool.folder, hint=why[1])
        self.pool = pool
        if system:
            ledger = workspace.read_ledger()
            request = self._request = after_disturbed_run(workspace, ledger, request, system, pool)
            check_history(workspace, ledger, request, system, pool)
        if request.mode == "measure":
            items = open_to_measure(workspace, pool)
            self._items = SealedItems(items)
            if system and not pool.record.driven:  # A driver's requests have no fixed positions.
                self.expected_refusals = expected_refusals(system, items, pool.record.task.name)

    def _place_on_node(self, row: Row) -> None:
        workspace, request = self._workspace, self._request
        node = self.node = choose_node(workspace, row, request.node)
        if row.build:
            trusted_by_builds(workspace.root, node.settings)
        if node.untrusted_hosts:
            self._require_waiver(
                row,
                f"the hosts of node {node.name} belong to strangers, who can read the sealed items",
                "Choose another node",
            )
        with self._step():
            self.sandbox = choose_sandbox(workspace, node, row, request.sandbox, self.packages)
        ledger = workspace.read_ledger()
        kept = kept_node(workspace, ledger, request.row)

        def placed(failed: dict[str, Closed]) -> Placement:
            terms = kept, request.lease_s, request.budget_usd, failed
            size = self.weight_bytes(row)
            found = place(workspace, node, row, *terms, packages=self.packages, download_bytes=size)
            return with_judge(found, self.judge) if self.judge else found

        placement = placed(failed_machines(ledger, request.row))
        try:
            check_budgets(workspace, ledger, request, placement)
        except OverBudget:
            if not placement.avoided:
                raise
            # A machine that failed is better than none.
            check_budgets(workspace, ledger, request, placement := placed({}))
        if closed := placement.avoided:
            which = f"attempt {closed.attempt} of {closed.row}"
            self.warnings.append(f"The best offer is passed over, since it failed in {which}.")
        self.placement = placement
        self.warnings += [" ".join(pair).strip() for pair in spending_warnings(workspace, node)]

    def _place_at_api(self, row: Row, api: Api) -> None:
        workspace, request = self._workspace, self._request
        placement = place_at_api(workspace, request, row, api)
        cause = f"{placement.rental.account} would get the sealed items, and could keep them"
        self._require_waiver(row, cause, "Use a public pool")
        with self._step():
            concurrency = self.pool.record.concurrency if self.pool else 1
            noun = "request" if self.pool and self.pool.record.driven else "item"
            self.hosted = plan_hosted(workspace, request.row, row, api, concurrency, noun)
            self.sandbox = "none"
            if self.hosted.assumed_tariff:
                self.warnings.append(NO_TARIFF)
        check_budgets(workspace, workspace.read_ledger(), request, placement)
        self.placement = placement

    def _require_waiver(self, row: Row, cause: str, otherwise: str) -> None:
        """For a target whose owner can read what it is sent."""
        is_sealed = self.pool and not self.pool.record.public
        if is_sealed and self._request.mode == "measure" and not row.waivers.untrusted_host:
            hint = f'{otherwise}, or add untrusted_host = "<why>" under [waivers] in the row.'
            raise BadInput(cause, hint=hint)

    @property
    def packages(self) -> list[str]:
        return self.system.known_packages if self.system else []

    def weight_bytes(self, row: Row) -> int:
        """Until a row is pinned, only what it states of its weights is known."""
        snapshots = self.system.manifest.snapshots if self.system else []
        return sum(weights.total_bytes or 0 for weights in snapshots or row.weights)


def check_budgets(
    workspace: Workspace, ledger: Ledger, request: RunRequest, placement: Placement
) -> None:
    check_workspace_cap(workspace, ledger, placement)
    worst, budget = placement.worst_case_usd, request.campaign_usd
    if (
        worst
        and budget is not None
        and (had := ledger.committed_usd(request.campaign)) + worst > budget
    ):
        raise OverBudget(
            f"USD {had:.2f} are spent or booked, so a worst case of USD {worst:.2f} would pass "
            f"the campaign's budget of USD {budget:.2f}",
            hint="Raise --budget, or shorten the row's `lease`.",
        )


def check_file_names(system: System) -> None:
    """What the names alone give away. The node looks inside the files too."""
    for snapshot in () if system.row.author_code else system.manifest.snapshots:
        if code := [file.path for file in snapshot.files if kind_by_name(file.path)]:
            raise BadInput(
                f"says author_code = false, but {snapshot.name!r} holds {', '.join(code[:5])}",
                place=system.folder / ROW_FILE,
                hint="Leave those files out with `exclude`, or drop the claim.",
            )
