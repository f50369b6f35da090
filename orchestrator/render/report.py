"""A row's report: all that its evidence says about one run."""

from dataclasses import dataclass, field, replace
from typing import Any

from sealrun.manifests.differences import require_on_record
from sealrun.manifests.errors import SealrunError
from sealrun.manifests.evidence.earlier import earlier_numbers
from sealrun.manifests.evidence.facts import Exposed, Opened, Withdrawn
from sealrun.manifests.evidence.ledger import Ledger
from sealrun.manifests.evidence.scores import Score
from sealrun.manifests.progress import counted
from sealrun.manifests.workspace import Workspace
from sealrun.orchestrator.contracts.board import Equated
from sealrun.orchestrator.pool_history import shown_elsewhere
from sealrun.orchestrator.render.claims import Section, sections_of
from sealrun.orchestrator.render.marks import Mark, marks_of
from sealrun.orchestrator.render.view import Attempts, RunView
from sealrun.orchestrator.results.amendments import Amended
from sealrun.orchestrator.results.chains import VerifiedAttempt, verified_attempt
from sealrun.orchestrator.results.doubts import Doubt, doubts_of
from sealrun.orchestrator.results.method import Method
from sealrun.orchestrator.results.records import Rules, Scored, score_of
from sealrun.orchestrator.results.runs import Run
from sealrun.orchestrator.tasks import load_task

# By view of the board: the run's rank, and of how many.
Standing = dict[str, tuple[int, int]]


@dataclass(frozen=True)
class Report:
    """An outline has only the first part. A board holds hundreds of those."""

    run: Run
    amended: Amended
    method: Method | None
    scored: Scored | None
    duplicate_runs: list[Exposed]
    marks: list[Mark]
    doubts: list[Doubt]
    withdrawn: Withdrawn | None = None

    # None on a page that states no rank, and so outlasts a change of the board.
    standing: Standing | None = field(default_factory=dict)
    # The other rows of its family in its ranking, each with the attempt that counts.
    siblings: dict[str, int] = field(default_factory=dict)
    equated: Equated | None = None
    attempts: Attempts = field(default_factory=dict)
    sections: list[Section] = field(default_factory=list)

    @property
    def title(self) -> str:
        return self.amended.row.title or self.run.receipt.row

    @property
    def score(self) -> Score | None:
        return self.scored.score if self.scored else None

    @property
    def variant_of(self) -> list[str]:
        """A later amendment can add to these, and takes none away."""
        found = self.run.attempts[0].receipt.exposure
        named = [self.run.row.variant_of, self.amended.row.variant_of]
        return [row for row in dict.fromkeys([*named, *(found.siblings if found else ())]) if row]

    def data(self) -> dict[str, Any]:
        receipt, score = self.run.receipt, self.score
        unshown = None if score and load_task(score.task.name).pages.names_profile else {"profile"}
        return {
            "version": 1,
            "title": self.title,
            **receipt.model_dump(include={"row", "attempt", "status", "pool"}),
            "receipt_sha256": self.run.verified.receipt_sha256,
            "key_id": self.run.verified.key_id,
            "marks": [mark.model_dump() for mark in self.marks],
            **self.amended.row.model_dump(include={"author", "licence", "links"}),
            "ranks": {v: {"rank": n, "of": of} for v, (n, of) in (self.standing or {}).items()},
            "siblings": list(self.siblings),
            "withdrawn": self.withdrawn
            and self.withdrawn.model_dump(mode="json", exclude={"undone"}),
            "equated": self.equated and self.equated.model_dump(mode="json"),
            "score": score.model_dump(mode="json", exclude=unshown) if score else None,
            "claims": {
                name: claim.model_dump(mode="json")
                for section in self.sections
                for name, claim in section.claims.items()
            },
        }


def outline(run: Run, rules: Rules, ledger: Ledger, *, sign: bool = True) -> Report:
    """An attempt in which no item got a result has a report too, without scores."""
    require_on_record(run.workspace, ledger, run.receipt.row)
    method = rules.for_run(run, ledger) if run.has_results else None
    scored = score_of(run, method, ledger, sign=sign) if method else None
    own, amended = {receipt.attempt for receipt in run.receipts}, run.amended(ledger)
    duplicate_runs = shown_elsewhere(run.workspace, ledger, run.receipt.row, own)
    doubts = doubts_of(run, scored.score) if scored else []
    withdrawn = ledger.withdrawn().get(run.receipt.row)
    report = Report(run, amended, method, scored, duplicate_runs, [], doubts, withdrawn)
    return replace(report, marks=marks_of(RunView(report)))


def filled_in(report: Report, ledger: Ledger) -> Report:
    report = replace(report, attempts=_attempts(report.run, ledger))
    return replace(report, sections=sections_of(RunView(report)))


def _attempts(run: Run, ledger: Ledger) -> Attempts:
    workspace, row = run.workspace, run.receipt.row
    found: dict[int, VerifiedAttempt | str] = {one.receipt.attempt: one for one in run.attempts}
    numbers = {fact.attempt for fact in ledger.facts(Opened) if fact.row == row}
    closed, others = ledger.closed(), numbers.union(earlier_numbers(run.receipt)) - found.keys()
    lost = ledger.lost_attempts()
    for number in counted("verifying attempts", others):
        folder = workspace.attempt(row, number)
        if why := lost.get(folder.key):
            found[number] = f"it is on record as lost: {why}"
        elif not folder.path.is_dir():
            found[number] = "its folder was removed."
        elif folder.key not in closed:
            found[number] = "it has no receipt yet."
        else:
            try:
                found[number] = verified_attempt(workspace, ledger, folder.path)
            except SealrunError as error:
                found[number] = for_the_public(workspace, error)
    return dict(sorted(found.items()))


def for_the_public(workspace: Workspace, error: SealrunError) -> str:
    """On one line, and without saying where the workspace lies."""
    text = str(error).replace(f"{workspace.root}/", "").replace(str(workspace.root), "workspace")
    return " ".join(text.split())
