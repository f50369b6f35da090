"""`sealrun plan`: what the plan stage found, as JSON. Nothing is spent or frozen."""

from contextlib import closing
from typing import Any

from sealrun.manifests.workspace import Workspace
from sealrun.orchestrator.gates.timing import LONGER_LEASE
from sealrun.orchestrator.plan.estimate import estimate
from sealrun.orchestrator.plan.needs import needs_of
from sealrun.orchestrator.plan.placement import worst_case_assumption
from sealrun.orchestrator.plan.plan import Planner
from sealrun.orchestrator.plan.request import RunRequest
from sealrun.orchestrator.plan.rows import load_row
from sealrun.orchestrator.plan.services import deviations_of, services_of


def preview(workspace: Workspace, request: RunRequest) -> dict[str, Any]:
    with closing(Planner(workspace, request, preview=True)) as planner:
        planner.run()
    row = load_row(workspace, request.row)
    system, pool, node, placement = planner.system, planner.pool, planner.node, planner.placement
    rental = placement.rental.model_dump(mode="json") if placement else {}
    where = node and {"name": node.name, "kind": node.kind}
    if rental:
        where = {"name": rental["node"], "kind": rental["kind"]}
    likely, lease_s = None, request.lease_s or row.limits.lease
    if pool and node and placement:
        size = planner.weight_bytes(row)
        likely = estimate(workspace, request.row, row, pool.record, node, placement, size)
        if likely.minutes * 60 > lease_s:
            planner.warnings.append(f"The estimate is longer than the lease. {LONGER_LEASE}")
    judge = planner.judge.record(placement) if planner.judge and placement else None
    image = placement.image_variables if placement else None
    needs = needs_of(row, image, planner.packages, rented=bool(node and node.is_rented))
    return {
        "row": request.row,
        "pool": pool and pool.record.model_dump(include={"name", "items", "public", "sha256"}),
        "requests": pool.record.requests if pool and pool.record.driven else None,
        "pins": system.pins(pool.record).model_dump() if system and pool else None,
        "expected_refusals": planner.expected_refusals,
        "services": [service.model_dump() for service in services_of(row)],
        "build": row.build and row.build.model_dump(),
        "deviations": deviations_of(row),
        "hardware": row.hardware.model_dump(exclude_defaults=True),
        "cuda": needs.cuda,
        "compute_capability": {"least": needs.least_capability, "below": needs.too_new_capability},
        "hosted": planner.hosted and planner.hosted.model_dump(mode="json"),
        "judge": judge and judge.model_dump(mode="json"),
        "image": row.image,
        "weights": [weights.model_dump(exclude_defaults=True) for weights in row.weights],
        "node": where,
        "sandbox": planner.sandbox,
        "lease_s": lease_s,
        "offer": rental.get("offer"),
        "estimate": likely and likely.model_dump(mode="json"),
        "worst_case_usd": placement and f"{placement.worst_case_usd:f}",
        "worst_case_assumes": placement and worst_case_assumption(workspace, node),
        "budget_usd": placement and f"{placement.budget_usd:f}",
        "kept_by_attempt": placement and placement.kept_by and placement.kept_by.attempt,
        "still_needed": [f"{error}. {error.mend}" for error in planner.still_needed],
        "warnings": planner.warnings,
    }
