"""Making an attempt: its number, its folder, its first journal entry and its booking."""

import secrets
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from decimal import Decimal
from importlib.metadata import version
from pathlib import Path

from sealrun.manifests import git, upgrade
from sealrun.manifests.errors import BadInput
from sealrun.manifests.evidence import steps
from sealrun.manifests.evidence.attempts import (
    REGISTRATION,
    SPACE_FOR_RECEIPT,
    SPACE_FOR_RESULTS,
    AttemptFolder,
)
from sealrun.manifests.evidence.earlier import listed_and_older
from sealrun.manifests.evidence.facts import Opened, opening_of
from sealrun.manifests.evidence.journal import Journal
from sealrun.manifests.evidence.ledger import Ledger
from sealrun.manifests.evidence.receipt import Driven, EarlierAttempt, Links, RunConfig
from sealrun.manifests.evidence.registration import Registration, stem_of
from sealrun.manifests.inputs.age import check_key_pair
from sealrun.manifests.io.files import pretty_json, read_bytes, sync_folder, write_file
from sealrun.manifests.replies import keep_older_replies
from sealrun.manifests.workspace import FIRST_COPYS_NUMBERS, Workspace
from sealrun.orchestrator.plan.history import check_history
from sealrun.orchestrator.plan.placement import kept_node
from sealrun.orchestrator.plan.plan import Plan, check_budgets
from sealrun.orchestrator.plan.registration import Registrar, with_rules
from sealrun.orchestrator.plan.services import deviations_of
from sealrun.orchestrator.pool_history import enter_older_pools
from sealrun.runners.nodes.base import Access
from sealrun.runners.nodes.owned import this_machine


@contextmanager
def open_attempt(workspace: Workspace, plan: Plan) -> Iterator[AttemptFolder]:
    """The folder appears whole and already claimed, so `reap` never meets half of one."""
    request, runs = plan.request, workspace.runs / plan.request.row
    with ExitStack() as claim:
        with workspace.locked_ledger() as ledger, ExitStack() as cleanup:
            git.write_rules(workspace.root)
            if request.mode == "measure" and not plan.pool.record.public:
                workspace.state().check_writable()
            check_history(workspace, ledger, request, plan.system, plan.pool)
            enter_older_pools(workspace, ledger)
            keep_older_replies(workspace, ledger, quickly=True)
            check_budgets(workspace, ledger, request, plan.placement)
            kept = cleanup.enter_context(_claim_kept_node(workspace, ledger, plan))
            documents, hashes = _registration(workspace, ledger, plan)
            draft = AttemptFolder(runs / f".opening-{secrets.token_hex(4)}")
            draft.path.mkdir(parents=True)
            cleanup.callback(shutil.rmtree, draft.path, ignore_errors=True)
            claim.enter_context(draft.claimed())
            config = _config(workspace, ledger, plan, hashes)
            journal = _fill(draft, plan, config, documents, kept)
            folder = workspace.attempt(request.row, journal.config.attempt)
            workspace.state().add_attempt(*folder.key)
            draft.path.rename(folder.path)
            sync_folder(runs)
            ledger.add(opening_of(journal), workspace.signer)
            if kept:
                kept.access_file.unlink()
        yield folder


@contextmanager
def _claim_kept_node(
    workspace: Workspace, ledger: Ledger, plan: Plan
) -> Iterator[AttemptFolder | None]:
    if plan.placement.kept_by is None:
        yield None
        return
    folder = workspace.attempt(plan.request.row, plan.placement.kept_by.attempt)
    with folder.claimed() as ours:
        if not ours or kept_node(workspace, ledger, plan.request.row) != folder:
            raise BadInput("the kept node has just expired or been taken", hint="Run this again.")
        yield folder


def _registration(workspace: Workspace, ledger: Ledger, plan: Plan) -> tuple[list[Path], list[str]]:
    if not plan.request.freezes_terms:
        return [], []
    if original := plan.request.reproduces:
        hashes = original.receipt(workspace.public_key).preregistration
        return sorted((original.path / REGISTRATION).iterdir()), hashes
    documents = Registrar(workspace, ledger, plan.system, plan.pool).register(plan.request.why)
    return [f for document in documents for f in document.files()], [d.sha256 for d in documents]


def _fill(
    draft: AttemptFolder,
    plan: Plan,
    config: RunConfig,
    documents: list[Path],
    kept: AttemptFolder | None,
) -> Journal:
    draft.make_private(is_original=True)
    draft.live.mkdir()
    if plan.request.mode == "measure":
        workspace = plan.system.workspace
        check_key_pair(workspace.pool_key, workspace.pool_pub)  # Or no reply could be read again.
        write_file(draft.recipient_file, read_bytes(workspace.pool_pub))
    draft.reserve_space(SPACE_FOR_RESULTS + SPACE_FOR_RECEIPT)
    plan.system.store(draft, plan.pool.record)
    write_file(draft.pins / "pool.json", pretty_json(plan.pool.record))
    for file in documents:
        write_file(draft.path / REGISTRATION / file.name, read_bytes(file))
    journal, access = Journal(draft.path, plan.system.workspace.signer), Access.new()
    journal.record(steps.PLAN, config.replace(files=draft.public_hashes()))
    if kept and plan.placement.kept_by:
        before = Journal(kept.path)
        since = plan.placement.kept_by.teardown.at
        journal.record(steps.TAKEN_OVER, steps.TakenOver(folder=before.node_folder, since=since))
        for resource in before.resources:
            journal.created(resource)
        if host_key := before.last(steps.HOST_KEY):
            journal.record(steps.HOST_KEY, host_key)
        access = (Access.load(kept.access_file) or access).model_copy(
            update={"canary": access.canary}
        )
    access.saved(draft.access_file)
    return journal


def _config(workspace: Workspace, ledger: Ledger, plan: Plan, registration: list[str]) -> RunConfig:
    request, row, record = plan.request, plan.system.row, plan.pool.record
    closed = ledger.closed()
    earlier = [
        EarlierAttempt(
            attempt=fact.attempt,
            mode=fact.mode,
            tag=fact.tag,
            status=end.status if (end := closed.get(fact.key)) else None,
            usd=end.usd if end else Decimal(0),
            receipt_sha256=end.receipt_sha256 if end else None,
        )
        for fact in ledger.facts(Opened)
        if fact.row == request.row
    ]
    # A removed attempt's number is never used again.
    numbers = [a.attempt for a in earlier] + [f.key[1] for f in workspace.attempts(request.row)]
    links = _links(workspace, plan)
    listed, older = listed_and_older(earlier, links, plan.placement.rental.tag)
    return RunConfig(
        version=upgrade.RECEIPT_VERSION,
        sealrun=version("sealrun"),
        controller=this_machine(),
        row=request.row,
        attempt=_next_number(workspace.copy_number(), numbers),
        mode=request.mode,
        pool=plan.pool.folder.name,
        pool_is_public=record.public,
        pool_items=record.items,
        first_position=plan.first_position,
        asked_again=list(request.asked_again),
        concurrency=record.concurrency,
        measured_ahead=len(request.measured_ahead),
        driven=Driven(requests=record.requests, recorded=request.recorded)
        if record.driven
        else None,
        with_throughput=plan.with_throughput,
        pins=plan.system.pins(record),
        sandbox=plan.sandbox,
        rental=plan.placement.rental,
        budget_usd=plan.placement.budget_usd,
        campaign=request.campaign,
        unattended=request.unattended,
        keep_s=request.keep_s,
        preregistration=registration,
        timestamped=workspace.settings.timestamps is not None,
        expected_refusals=plan.expected_refusals,
        mapping=row.tables.get("mapping", {}),
        waivers=row.waivers.model_dump(exclude_none=True),
        deviations=deviations_of(row),
        again=request.again,
        links=links,
        earlier_attempts=listed,
        older_attempts=older,
        hosted=plan.hosted,
        judge=plan.judge and plan.judge.record(plan.placement),
    )


def _next_number(copy: int, taken: list[int]) -> int:
    """From 1 in the first copy of a workspace, and from 417001 in the clone numbered 417."""
    first, size = (copy * 1000, 1000) if copy else (0, FIRST_COPYS_NUMBERS)
    number = max((n for n in taken if first < n < first + size), default=first) + 1
    while number in taken:
        number += 1
    return number


def _links(workspace: Workspace, plan: Plan) -> Links:
    request, kept_by, changed = plan.request, plan.placement.kept_by, []
    before = request.retry_of
    if before and before.preregistration:
        folder = workspace.attempt(before.row, before.attempt).path / REGISTRATION
        path = folder / f"{stem_of(len(before.preregistration) - 1)}.json"
        terms = workspace.public_key.open(read_bytes(path), Registration, path).predicate.terms
        changed = with_rules(terms).differences(plan.system.terms(plan.pool.record))
        for name, old, new in (
            ("node", before.rental.node, plan.placement.rental.node),
            ("sandbox", before.sandbox, plan.sandbox),
        ):
            if old != new:
                changed.append(f"{name}: {old} -> {new}")
    original = request.reproduces.receipt(workspace.public_key) if request.reproduces else None
    return Links(
        retry_of=before.attempt if before else None,
        resumes=request.resumes.attempt if request.resumes else None,
        reproduces=original.attempt if original else None,
        replaces=request.replaces,
        node_kept_by=kept_by.attempt if kept_by else None,
        changed=changed,
    )
