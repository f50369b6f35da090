"""Planning for a hosted API: all that can be checked without asking it."""

import re

from sealrun.manifests.errors import BadInput
from sealrun.manifests.evidence.hosted import Hosted, in_place_of_node, not_promised
from sealrun.manifests.inputs.api import Api
from sealrun.manifests.inputs.prices import Rates
from sealrun.manifests.inputs.row import Row
from sealrun.manifests.workspace import Workspace
from sealrun.orchestrator.plan.placement import Placement, budget_of, new_rental
from sealrun.orchestrator.plan.request import RunRequest
from sealrun.orchestrator.plan.strangers import require_public_host
from sealrun.orchestrator.results.terms import current_table, pricing_of
from sealrun.runners.client.hosted import api_key, proxy_for, tls_context

# Dearer than most models, so that the budget stops a run whose price nobody gave.
_ASSUMED = Rates(input=5, output=25)
NO_TARIFF = (
    f"Without a tariff, the budget assumes USD {_ASSUMED.input} in and USD {_ASSUMED.output} out "
    "for a million tokens. Give `rates` under [pricing]."
)


def _may_bill(api: Api) -> bool:
    """This machine sends no bill, and nor does an API that knows no account."""
    return bool(api.key_env) and not re.fullmatch(r"localhost|127(\.\d+){3}|::1", api.host)


def place_at_api(workspace: Workspace, request: RunRequest, row: Row, api: Api) -> Placement:
    """The whole budget is booked. A --node is ignored: a campaign names one for all its rows."""
    if request.sandbox or request.keep_s or request.mode == "shell":
        raise BadInput(
            "a hosted API has no sandbox and no node",
            hint="`shell`, --sandbox and --keep are for rows that run on a node.",
        )
    budget, lease_s = (
        budget_of(workspace, row, request.budget_usd),
        request.lease_s or row.limits.lease,
    )
    name, provider = in_place_of_node(api.host), api.provider or api.host
    return Placement([], new_rental(workspace, name, "api", provider, lease_s, budget), budget)


def plan_hosted(
    workspace: Workspace, name: str, row: Row, api: Api, concurrency: int, noun: str = "item"
) -> Hosted:
    require_public_host(name, row, "api.url", api.host)
    api_key(api)
    tls_context(api, workspace.rows / name)
    pricing = pricing_of(name, row)
    # The rate of a sibling model would be an estimate, and no tariff.
    listed = current_table(workspace).look_up(pricing)
    tariff = pricing.rates or (listed.rates if listed.outcome == "listed" else None)
    return Hosted(
        url=api.url,
        model=api.model,
        provider=api.provider or api.host,
        timed_from=api.timed_from or "the evaluator's own machine",
        requests_per_minute=api.requests_per_minute,
        tariff=tariff,
        assumed_tariff=_ASSUMED if not tariff and _may_bill(api) else None,
        not_promised=not_promised(concurrency, noun),
        omit=list(api.omit),
        through_proxy=proxy_for(api) is not None,
    )
