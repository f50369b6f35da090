"""Choosing the rules for a run, and signing its score into the attempt."""

from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from sealrun.manifests import upgrade
from sealrun.manifests.errors import BadInput
from sealrun.manifests.evidence.attempts import RUNS
from sealrun.manifests.evidence.facts import FileFact, GapFrozen
from sealrun.manifests.evidence.ledger import Ledger
from sealrun.manifests.evidence.scores import Score
from sealrun.manifests.inputs.frozen import Profile
from sealrun.manifests.inputs.prices import PriceTable
from sealrun.manifests.replies import keep_older_replies
from sealrun.manifests.workspace import Workspace
from sealrun.orchestrator.results.cost import priced_tokens
from sealrun.orchestrator.results.gpu_time import GpuEvidence
from sealrun.orchestrator.results.grading import graded
from sealrun.orchestrator.results.kept_spreads import KeptSpreads
from sealrun.orchestrator.results.method import Method
from sealrun.orchestrator.results.recompute import differ, is_same
from sealrun.orchestrator.results.runs import Run
from sealrun.orchestrator.results.scorecard import make_score
from sealrun.orchestrator.results.terms import (
    last_frozen_table,
    load_profile,
    pricing_of,
    stored_profile,
    stored_table,
    table_named,
)
from sealrun.orchestrator.tasks import installed_pin, task_of


@dataclass(frozen=True)
class Rules:
    """What to score by. Where one is None, each run's pre-registered one holds."""

    profile: Profile | None = None
    table: PriceTable | None = None

    @classmethod
    def given(
        cls, workspace: Workspace, profile: Path | None = None, prices: str | None = None
    ) -> Self:
        table = table_named(workspace, prices) if prices else last_frozen_table(workspace)
        return cls(load_profile(profile) if profile else None, table)

    def for_run(self, run: Run, ledger: Ledger | None = None) -> Method:
        workspace, ledger = run.workspace, ledger or run.workspace.read_ledger()
        task_of(run.pool.task)  # It explains one that is missing, or of another version.
        pricing = pricing_of(run.receipt.row, run.amended(ledger).row)
        pins = run.attempts[0].folder.pins
        method = Method(
            self.profile or stored_profile(workspace, run.pool, run.registered.profile, pins),
            self.table or stored_table(workspace, run.registered.prices, pins),
            None if pricing == run.pricing else pricing,
            frozen_gaps(ledger, run.receipt.pins.pool),
            later_scorer=ledger.later_scorer(run.receipt.pins.pool),
            task=installed_pin(run.pool.task.name),
        )
        if method.profile.gpu_time and not run.receipt.hosted:
            method = replace(method, gpu=GpuEvidence.gathered(run, ledger))
        return (
            replace(method, by_first_rules=True) if _keeps_its_signed_rules(run, method) else method
        )


def _keeps_its_signed_rules(run: Run, method: Method) -> bool:
    """A stored run is scored again only where that can change a figure, which takes its replies."""
    signed = run.verified.records(Score).values()
    if method.later_scorer or not (signed and all(known.by_first_rules for known in signed)):
        return False
    with suppress(BadInput):
        if run.results and any(map(upgrade.is_by_a_replaced_scorer, signed)):
            return False
        long = set(run.pool.long_positions)
        as_signed = replace(method, by_first_rules=True).results(run)
        return priced_tokens(as_signed, long) == priced_tokens(run.results, long)
    return True


def frozen_gaps(ledger: Ledger, pool_sha256: str) -> dict[str, float]:
    frozen = [fact.gaps for fact in ledger.facts(GapFrozen) if fact.pool_sha256 == pool_sha256]
    return frozen[-1] if frozen else {}


@dataclass(frozen=True)
class Scored:
    score: Score
    # The signed record, from the attempt's folder.
    file: str


def score(workspace: Workspace, path: Path, rules: Rules | None = None) -> Scored:
    """Always works from the results. A record is added only if none says the same."""
    run = Run.open(workspace, path)
    _require_results(run)
    with workspace.locked_ledger() as ledger:
        keep_older_replies(workspace, ledger, quickly=True)
    made = make_score(run, method := (rules or Rules.given(workspace)).for_run(run))
    _require_the_same_grades(run, method, made)
    for file, known in reversed(run.verified.records(Score).items()):
        if is_same(known := upgrade.with_later_figures(known, run.cut_off), made):
            scored = _signed(run, known, file)
            break
    else:
        scored = _signed(run, made, None)
    if run.is_complete:
        KeptSpreads(workspace).of(run, method, scored.score, scored.file)
    return scored


def _require_the_same_grades(run: Run, method: Method, made: Score) -> None:
    """Or a grader that goes by chance could be run until it pleases."""

    def of_answers(score: Score) -> list[float | None]:
        return [metric.value for metric in score.metrics if metric.rests_on == ("answers",)]

    if graded(run, method).grader.runs_foreign_code:
        for known in filter(method.grades_as, run.verified.records(Score).values()):
            if any(map(differ, of_answers(known), of_answers(made))):
                cause = "the pool's scorer now gives other credit than for the signed score"
                hint = "Let it depend on the answer and the item alone, and score the pool with it."
                raise BadInput(cause, place=run.folder.path, hint=hint)


def score_of(
    run: Run, method: Method, ledger: Ledger | None = None, *, sign: bool = True
) -> Scored:
    """The run's last signed score by this method, which is made if there is none."""
    for file, known in reversed(run.verified.records(Score).items()):
        if method.gave(known):
            entered = (f"{run.workspace.root}/{f.path}" for f in (ledger.files() if ledger else ()))
            if sign and str(run.folder.path / file) not in entered:
                _signed(run, known, file)
            return Scored(upgrade.with_later_figures(known, run.cut_off), file)
    made = make_score(run, method)
    _require_the_same_grades(run, method, made)
    return _signed(run, made, None) if sign else Scored(made, "")


def why_ungraded(run: Run) -> tuple[str, str]:
    """The cause and what to do. Both may be published."""
    receipt = run.receipt
    cause = f"has no score: it ended as {receipt.status} before the harness had graded every sample"
    resume = f"To go on, if no later attempt has: sealrun measure {receipt.row} --resume"
    again = f"To measure afresh: sealrun measure {receipt.row} --again REASON"
    if receipt.stream and receipt.stream.driven and receipt.stream.driven.ended == "failed":
        folder = f"{RUNS}/{receipt.row}/{receipt.attempt:03}"
        return cause, f"`sealrun harness-log {folder} --out DIR` shows why. {again}"
    return cause, again if receipt.fault in ("system", "evidence") else resume


def _require_results(run: Run) -> None:
    if run.is_ungraded:
        cause, hint = why_ungraded(run)
        raise BadInput(cause, place=run.folder.path, hint=hint)
    if not run.has_results:
        receipt = run.receipt
        raise BadInput(
            f"has nothing to score: it is a {receipt.mode} attempt that ended as "
            f"{receipt.status}, and no item has a result that counts",
            place=run.folder.path,
            hint=f"`sealrun attempts {receipt.row}` lists the row's attempts.",
        )


def _signed(run: Run, made: Score, file: str | None) -> Scored:
    """Also enters a record that a crash kept out of the ledger."""
    workspace, folder = run.workspace, run.folder
    with workspace.locked_ledger() as ledger:
        path = folder.path / file if file else workspace.add_later(folder, made)
        if path.is_relative_to(workspace.runs):
            filed = FileFact(**workspace.path_and_hash(path))
            if filed.path not in {fact.path for fact in ledger.files()}:
                ledger.add(filed, workspace.signer)
    name = path.relative_to(folder.path).as_posix()
    run.verified.later.setdefault(name, made)
    run.verified.public_files = sorted({*run.verified.public_files, name})
    return Scored(made, name)
