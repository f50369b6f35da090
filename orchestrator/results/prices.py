"""Freezing a new price table, and what it changes."""

from dataclasses import replace
from pathlib import Path

from sealrun.manifests.errors import SealrunError
from sealrun.manifests.evidence.facts import PricesFrozen
from sealrun.manifests.evidence.ledger import Ledger
from sealrun.manifests.evidence.scores import GpuTime, Score, Usage
from sealrun.manifests.fields import StoredModel, Usd
from sealrun.manifests.inputs.prices import Price, PriceTable
from sealrun.manifests.inputs.row import ROW_FILE
from sealrun.manifests.io.files import write_file
from sealrun.manifests.workspace import Workspace
from sealrun.orchestrator.results.cost import rates_applied, tokens_of, usage_of, usd_per_1000
from sealrun.orchestrator.results.gpu_time import against_list_price
from sealrun.orchestrator.results.method import Method
from sealrun.orchestrator.results.records import Rules
from sealrun.orchestrator.results.runs import Run
from sealrun.orchestrator.results.terms import pricing_of
from sealrun.orchestrator.rows import read_row

_Basis = tuple[Usage | None, GpuTime | None]


class Priced(StoredModel):
    price: Price
    usd_per_1000: Usd | None


class Change(StoredModel):
    """`attempt` is None for a row as it stands in rows/, if it has no complete run."""

    row: str
    attempt: int | None
    before: Priced
    after: Priced


class Freezing(StoredModel):
    sha256: str
    frozen: bool
    changes: list[Change]
    unreadable: list[str]


def freeze(workspace: Workspace, path: Path, *, dry_run: bool = False) -> Freezing:
    table = PriceTable.load(path)
    stored = workspace.prices / f"{table.sha256}.json"
    with workspace.locked_ledger() as ledger:
        frozen = ledger.facts(PricesFrozen)
        if frozen and frozen[-1].sha256 == table.sha256 and not dry_run:
            # Freezing the same table again is how a lost file is put back.
            write_file(stored, table.stored())
        changes, unreadable = _changes(workspace, ledger, table)
        if not dry_run and not (frozen and frozen[-1].sha256 == table.sha256):
            write_file(stored, table.stored())
            fact = PricesFrozen(path=workspace.relative(stored), sha256=table.sha256)
            ledger.add(fact, workspace.signer)
    return Freezing(sha256=table.sha256, frozen=not dry_run, changes=changes, unreadable=unreadable)


def _changes(
    workspace: Workspace, ledger: Ledger, new: PriceTable
) -> tuple[list[Change], list[str]]:
    rules, found, unreadable = Rules.given(workspace), [], []

    def compare(row: str, attempt: int | None, old: Price, now: Price, basis: _Basis) -> None:
        if (old.outcome, old.rates) != (now.outcome, now.rates):
            before, after = _priced(old, *basis), _priced(now, *basis)
            found.append(Change(row=row, attempt=attempt, before=before, after=after))

    ended, lost = ledger.closed(), ledger.lost_attempts()
    measured = [key for key, end in ended.items() if end.status == "complete" and key not in lost]
    for row, attempt in measured:
        try:
            run = Run.open(workspace, workspace.attempt(row, attempt).path, ledger)
            method = rules.for_run(run, ledger)
            now = replace(method, table=new).price(run)
            compare(row, attempt, method.price(run), now, (_usage(run), _gpu_time(run, method)))
        except SealrunError as error:
            unreadable.append(str(error))
    for path in sorted(workspace.rows.glob(f"*/{ROW_FILE}")):
        if (name := path.parent.name) not in dict(measured):
            try:
                pricing = pricing_of(name, read_row(path))
                table = rules.table or PriceTable.bundled()
                compare(name, None, table.look_up(pricing), new.look_up(pricing), (None, None))
            except SealrunError as error:
                unreadable.append(str(error))
    return found, unreadable


def _usage(run: Run) -> Usage:
    if scores := run.verified.records(Score):
        return max(reversed(scores.values()), key=lambda score: score.version).estimate.common
    long_positions = set(run.pool.long_positions)
    common = [result for result in run.results if result.position not in long_positions]
    return usage_of(tokens_of(common, ()))


def _gpu_time(run: Run, method: Method) -> GpuTime | None:
    signed = next(filter(method.gave, run.verified.records(Score).values()), None)
    return signed.estimate.gpu_time if signed else method.gpu_time(run)


def _priced(price: Price, usage: Usage | None, gpu_time: GpuTime | None) -> Priced:
    if usage is None:
        return Priced(price=price, usd_per_1000=None)
    rates = rates_applied(price, gpu_time and against_list_price(gpu_time, price, usage))
    return Priced(price=price, usd_per_1000=usd_per_1000(usage, rates))
