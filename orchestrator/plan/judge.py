"""A pool's judge: a hosted row that is pinned at `seal`, and must be the same for every system."""

from dataclasses import dataclass, replace
from decimal import Decimal
from pathlib import Path
from urllib.parse import urlsplit

from sealrun.manifests.errors import BadInput, StillNeeded
from sealrun.manifests.evidence.hosted import NOT_PROMISED_OF_A_JUDGE, Hosted, Judge
from sealrun.manifests.inputs.api import Api
from sealrun.manifests.inputs.pools import MOST_AT_ONCE, JudgeTerms, PoolRecord
from sealrun.manifests.inputs.row import ROW_FILE, Row
from sealrun.manifests.workspace import Workspace
from sealrun.orchestrator.plan.hosted import NO_TARIFF, plan_hosted
from sealrun.orchestrator.plan.identity import provider_identities
from sealrun.orchestrator.plan.placement import Placement
from sealrun.orchestrator.plan.rows import load_row
from sealrun.orchestrator.pools import judge_terms
from sealrun.orchestrator.prompting import protocol_of

# Or the pool's concurrency, if that is higher. A provider that takes fewer is soon sent fewer.
_AT_ONCE = 16


@dataclass(frozen=True)
class JudgeRow:
    name: str
    row: Row
    folder: Path
    hosted: Hosted
    identities: list[str]
    at_once: int

    def record(self, placement: Placement) -> Judge:
        return Judge(
            row=self.name,
            hosted=self.hosted,
            identities=self.identities,
            waiver=self.row.waivers.untrusted_host,
            at_once=self.at_once,
            booked_usd=placement.judge_usd,
        )


def load_judge(workspace: Workspace, name: str, *, is_public: bool) -> Row:
    row, place = load_row(workspace, name), workspace.rows / name / ROW_FILE
    if row.api is None:
        hint = "Name a row with an [api] table; docs/hosted.md shows one."
        raise BadInput("is no hosted row, so it cannot be a judge", place=place, hint=hint)
    if row.protocol != "chat":
        hint = 'If it speaks chat, put protocol = "chat" at the top of the row.'
        raise BadInput("does not speak chat, so it cannot be a judge", place=place, hint=hint)
    if not (is_public or row.waivers.untrusted_host):
        raise BadInput(
            f"as the judge, {row.api.provider or row.api.host} would get the sealed items and "
            "their gold, and could keep them",
            place=place,
            hint='Choose another judge, or add untrusted_host = "<why>" under [waivers] in it.',
        )
    return row


def plan_judge(workspace: Workspace, pool: PoolRecord, name: str, system: Row) -> JudgeRow:
    """For a measurement of the row with this name."""
    judge = pool.judge
    assert judge
    folder = workspace.rows / judge.row
    if name == judge.row or _is_asked_as(system, judge.terms):
        raise BadInput(
            f"{name} is the judge of the pool {pool.name!r} ({judge.row}), and cannot judge itself",
            hint="Seal the task again under another name, with another --judge.",
        )
    restore = f"Its terms are under `judge` in pools/{pool.name}/pool.json."
    if not (folder / ROW_FILE).exists():
        cause = f"the judge of the pool {pool.name!r} is missing"
        raise StillNeeded(cause, place=folder / ROW_FILE, hint=f"Put it back. {restore}")
    try:
        row = load_judge(workspace, judge.row, is_public=pool.public)
    except BadInput as error:
        raise StillNeeded(error.cause, place=error.place, hint=error.mend) from error
    terms = judge_terms(row)
    if changed := [f"`{key}`" for key, value in terms if value != getattr(judge.terms, key)]:
        raise StillNeeded(
            f"the judge has changed in {', '.join(changed)} since the pool {pool.name!r} was "
            "sealed, and every row must get the same one",
            place=folder / ROW_FILE,
            hint=f"Undo that, or seal the task again under another name. {restore}",
        )
    assert row.api
    at_once = min(MOST_AT_ONCE, row.limits.concurrency or max(_AT_ONCE, pool.concurrency))
    try:
        hosted = plan_hosted(workspace, judge.row, row, row.api, at_once)
    except StillNeeded as error:
        raise StillNeeded(f"{error.cause}, for the judge {judge.row}", hint=error.mend) from error
    hosted = hosted.replace(not_promised=list(NOT_PROMISED_OF_A_JUDGE))
    return JudgeRow(judge.row, row, folder, hosted, provider_identities(row.api), at_once)


def _is_asked_as(row: Row, judge: JudgeTerms) -> bool:
    """However its address is spelled."""
    route = protocol_of(row).route

    def asked(api: Api) -> tuple[object, ...]:
        path = api.path(route).partition("?")[0]
        return api.host, urlsplit(api.url).port or 443, path, api.model.casefold()

    return row.api is not None and asked(row.api) == asked(Api(url=judge.url, model=judge.model))


def judge_warnings(judge: JudgeRow, system: Row) -> list[str]:
    found = [f"The judge {judge.name}: {NO_TARIFF}"] if judge.hosted.assumed_tariff else []
    if system.api and {*provider_identities(system.api)} & {*judge.identities}:
        found.append(f"{judge.hosted.provider} hosts the judge too, and so is sent the gold.")
    return found


def with_judge(placement: Placement, judge: JudgeRow) -> Placement:
    """On a node. A judge that bills may spend what the rental's worst case leaves of the budget."""
    if not judge.hosted.charge({"input_tokens": 1, "output_tokens": 1}, 0):
        return placement
    left = max(Decimal(0), placement.budget_usd - placement.rental.worst_case_usd)
    return replace(placement, judge_usd=left)
