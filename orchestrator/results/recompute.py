"""Recomputing a bundle's figures from a revealed pool, with nothing else."""

import math
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from sealrun.manifests import upgrade
from sealrun.manifests.errors import BadEvidence, BadInput, ScorerFailed
from sealrun.manifests.evidence.attempts import AttemptFolder
from sealrun.manifests.evidence.results import ItemResult, latency_of
from sealrun.manifests.evidence.scores import CostEstimate, Export, GpuTime, Score, TaskPin
from sealrun.manifests.evidence.signing import PublicKey
from sealrun.manifests.evidence.verify import Verified, verify
from sealrun.manifests.inputs.items import Items
from sealrun.manifests.io.digests import sha256
from sealrun.manifests.io.files import read_bytes
from sealrun.orchestrator.contracts.grader import DriverGrader
from sealrun.orchestrator.pools import driver_of, items_of
from sealrun.orchestrator.results.chains import VerifiedAttempt, chain_to
from sealrun.orchestrator.results.gpu_time import GpuEvidence, pinned_configs
from sealrun.orchestrator.results.grading import grader_for
from sealrun.orchestrator.results.method import Method
from sealrun.orchestrator.results.replay import Replayed, replay
from sealrun.orchestrator.results.runs import BaseRun
from sealrun.orchestrator.results.scorecard import make_score
from sealrun.orchestrator.tasks import installed_pin, task_of

ITEMS_FILE = "items.jsonl"
TOLERANCE = 1e-9
_GIVE_THE_FOLDER = "Give the folder that `sealrun reveal` wrote."
_OTHER_RECEIPT = re.compile(r"attempts/([0-9]{3,12})/receipt\.json")
# These are words, which a later release may choose differently.
_WORDS = {".sealrun", ".notes", ".estimate.flags", ".estimate.price.warning"}


def replies_file(revealed: Path, row: str, attempt: int) -> Path:
    return revealed / "runs" / row / f"{attempt:03}" / "raw.jsonl"


@dataclass(frozen=True)
class RevealedRun(BaseRun):
    revealed: Path
    # The pool's own scorers that the user has named, and so trusts.
    scorers: Sequence[Path] = ()
    # Whether any code of the pool's may run, in its sandbox.
    runs_task: bool = False
    # Why a score may come out otherwise here, which then says nothing against the signer.
    excuses: list[BadInput] = field(default_factory=list)

    def _read_items(self) -> Items:
        path = self.revealed / ITEMS_FILE
        plaintext = read_bytes(path, hint=_GIVE_THE_FOLDER)
        if sha256(plaintext) != self.receipt.pins.pool:
            raise BadEvidence("is not the pool that the receipt pins", place=path)
        return items_of(plaintext, self.pool.task)

    def own_scorer(self, digest: str) -> object:
        files = task_of(self.pool.task).files
        allowed = None if self.runs_task else self.scorers
        scorer, excuse = files.revealed_scorer(self.revealed, digest, allowed)
        self.excuses.extend([excuse] if excuse else [])
        return scorer

    @cached_property
    def replayed(self) -> Replayed:
        def read(name: str) -> bytes:
            return read_bytes(self.revealed / name, hint=_GIVE_THE_FOLDER)

        return replay(self, driver_of(self.pool, self.items, read))

    @property
    def grades(self) -> dict[str, Any] | None:
        """Those of the driver as it runs here, if it may."""
        if not (self.runs_task and self.stored_grades):
            return self.stored_grades
        found = self.replayed
        if found.unrecorded:
            raise BadEvidence("the harness made a request that was never recorded")
        if found.ending.grades is None:
            raise BadInput(
                f"the score was NOT recomputed: the harness failed here: {found.ending.problem}",
                hint="That says nothing for or against the signer. Try it with more memory, or "
                "with the Python that the pool was sealed with.",
            )
        # Those that the receipt owns up to have cost the run its rank.
        if found.unused != (signed := self.receipt.unused_replies):
            raise BadEvidence(
                f"recorded replies that the harness never asked for: {found.unused:,}, "
                f"where the receipt says {signed:,}"
            )
        return found.ending.grades

    def require_a_verdict(self, *, differs: bool) -> None:
        """Raises if what was found says nothing for or against the signer."""
        if differs:
            self.raise_any_excuse()
        elif self.receipt.driven and not self.runs_task:
            raise BadInput(
                "the score was NOT recomputed from the replies, which only the harness can grade",
                hint="It is the pool's own code. To install it and run it in a sandbox, give "
                "--run-task.",
            )

    def raise_any_excuse(self) -> None:
        if self.excuses:
            raise self.excuses[0]

    def _raw_file(self, attempt: VerifiedAttempt) -> Path:
        path = replies_file(self.revealed, attempt.receipt.row, attempt.receipt.attempt)
        if "private/raw.jsonl" in attempt.receipt.private and not path.is_file():
            raise BadEvidence("is missing: the run's replies were not revealed", place=path)
        return path


@dataclass(frozen=True)
class Recomputation:
    figures: int
    differences: list[str]
    # Of the newest score.
    estimate: CostEstimate
    # Replies that were too long to keep, and so could not be parsed again.
    cut_replies: int


def recompute(
    folder: Path,
    verified: Verified,
    key: PublicKey,
    revealed: Path,
    scorers: Sequence[Path] = (),
    *,
    run_task: bool = False,
) -> Recomputation:
    """Every signed score, and the counts and latencies in each receipt of the run."""
    if not (scores := verified.records(Score)):
        hint = "Give a bundle of a scored run, as `sealrun export` writes it."
        raise BadInput("holds no score to recompute", place=folder, hint=hint)

    @cache
    def find(number: int) -> VerifiedAttempt:
        if number == verified.receipt.attempt:
            return VerifiedAttempt(AttemptFolder(folder), verified)
        path = (folder / "attempts" if verified.is_bundle else folder.parent) / f"{number:03}"
        return VerifiedAttempt(AttemptFolder(path), verify(path, key, [], private=False))

    run = RevealedRun(chain_to(find(verified.receipt.attempt), find), revealed, scorers, run_task)
    not_shown = {n for export in verified.records(Export).values() for n in export.not_shown}
    shown = [int(m[1]) for file in verified.public_files if (m := _OTHER_RECEIPT.fullmatch(file))]
    pairs = map(_receipt_figures, run.attempts, run.results_by_attempt)
    compared = [pair for of_one in pairs for pair in of_one]
    compared += _driven_counts(run)
    newest = list(scores)[-1]
    for name, signed in scores.items():
        task = _signers_task(run.pool.task, signed.task)
        try:
            method = replace(Method.of(signed), task=task)
        except ValidationError:
            raise BadEvidence("holds a profile or prices that are not valid", place=name) from None
        if claimed := signed.estimate.gpu_time:
            # Without a pass that was lost since, only a later score can be recomputed.
            if name != newest and not_shown.intersection(claimed.passes):
                continue
            others = map(find, shown if name == newest else ())
            method = replace(method, gpu=_gpu_evidence(run, claimed, find, others))
        try:
            made = make_score(run, method)
        except ScorerFailed as error:
            run.raise_any_excuse()
            raise BadInput(error.cause, hint="Tell the pool's owner.") from None
        if upgrade.went_by_the_price_tables_hash(signed):
            made = made.replace(preregistered=made.terms == run.registered)
        stored = signed.model_dump(mode="json", exclude_unset=True)
        # A key that is left out of these would be read as its default.
        stored |= signed.model_dump(mode="json", include={"task", "metrics", "group_metrics"})
        if made.driven:
            stored |= signed.model_dump(mode="json", include={"driven", "items"})
        found = list(_figures(stored, made.model_dump(mode="json")))
        found += _gpu_sources(signed, made)
        found += _samples_graded_otherwise(run, method)
        if any(differ(a, b) for _, a, b in found):
            _require_the_signers_code(task)
        compared += [(name + path, a, b) for path, a, b in found]
    differences = [f"{name}: signed {a}, but {b}" for name, a, b in compared if differ(a, b)]
    run.require_a_verdict(differs=bool(differences))
    return Recomputation(
        figures=len(compared),
        differences=differences,
        estimate=scores[newest].estimate,
        cut_replies=sum(bool(r.reply_cut_from and r.status_code == 200) for r in run.results),
    )


def _samples_graded_otherwise(run: RevealedRun, method: Method) -> Iterator["Pair"]:
    """Ties and comparisons rest on the stored ones, which could differ and have the same mean."""
    if run.runs_task and isinstance(ours := grader_for(run, method), DriverGrader):
        stored = type(ours)(replace(ours.grading, grades=run.stored_grades))
        for signed, made in zip(stored.given, ours.given, strict=True):
            a, b = signed.samples, made.samples
            count = sum(differ(a.get(id_), b.get(id_)) for id_ in a.keys() | b.keys())
            yield f" (samples of {made.metric.name} that are graded otherwise)", 0, count


def _gpu_evidence(
    run: BaseRun,
    claimed: GpuTime,
    find: Callable[[int], VerifiedAttempt],
    others: Iterable[VerifiedAttempt],
) -> GpuEvidence:
    """A score may leave out no pass that had ended before an attempt which it knows of."""
    known = [*run.attempts, *map(find, claimed.passes)]
    last = max(one.receipt.ended_at for one in known)
    known += [one for one in others if one.receipt.ended_at < last]
    own = (one for one in known if one.receipt.row == run.receipt.row)
    return GpuEvidence.of(pinned_configs(run, claimed.configs), own)


def _gpu_sources(*scores: Score) -> list["Pair"]:
    """Only signed keys are compared, which would miss a pass or a file that was left out."""
    found = (score.estimate.gpu_time for score in scores)
    signed, ours = ((list(one.passes), sorted(one.configs)) if one else None for one in found)
    return [(".estimate.gpu_time (passes, configs)", signed, ours)] if signed or ours else []


def _signers_task(pinned: TaskPin, signed: TaskPin) -> TaskPin:
    """The pool fixes the task. Only a plug-in's code may have been another at the signing."""
    return pinned.replace(package=signed.package, sha256=signed.sha256) if pinned.sha256 else pinned


def _require_the_signers_code(task: TaskPin) -> None:
    """With other code, a failure to recompute says nothing against the signer."""
    if installed_pin(task.name).sha256 != task.sha256:
        cause = f"the task {task.name!r} gives other figures, and is not the code that signed them"
        hint = f"Install {(task.package or 'sealrun')[:80]!r} with the sha256 {task.sha256}."
        raise BadInput(cause, hint=hint)


Pair = tuple[str, object, object]


def _receipt_figures(attempt: VerifiedAttempt, own: list[ItemResult]) -> Iterator[Pair]:
    if stream := attempt.receipt.stream:
        counts, latency = Counter(str(result.outcome) for result in own), latency_of(own)
        place = f"attempt {attempt.receipt.attempt}"
        for outcome in ("answered", "refused", "failed"):
            yield f"{place}.items.{outcome}", getattr(stream.items, outcome), counts[outcome]
        for name, signed in stream.latency or ():
            ours = int(getattr(latency, name)) / 1e9 if latency else None
            yield f"{place}.latency.{name}", int(signed) / 1e9, ours


def _driven_counts(run: BaseRun) -> Iterator[Pair]:
    if run.samples is not None:  # A cost is divided by it.
        yield "pool_items", run.samples, len(run.items)
    for attempt in run.attempts:
        receipt = attempt.receipt
        if receipt.judge and receipt.stream and (driven := receipt.stream.driven):
            count = sum(note.note == "judged" for note in run.notes([attempt]))
            yield f"attempt {receipt.attempt}.driven.judged", driven.judged, count


def _figures(signed: object, ours: object, path: str = "") -> Iterator[Pair]:
    """All that was signed. A later release may compute more keys, and more groups."""
    if path in _WORDS:
        return
    if path == ".groups" and isinstance(signed, list) and isinstance(ours, list):
        ours = ours[: len(signed)]
    if isinstance(signed, dict) and isinstance(ours, dict):
        for key, value in signed.items():
            yield from _figures(value, ours.get(key), f"{path}.{key}")
    elif isinstance(signed, list) and isinstance(ours, list) and len(signed) == len(ours):
        for number, (one, other) in enumerate(zip(signed, ours, strict=True)):
            yield from _figures(one, other, f"{path}.{number}")
    else:
        yield path, signed, ours


def is_same(first: Score, second: Score) -> bool:
    """Another release's wording or order of additions makes no other score."""
    a, b = first.model_dump(mode="json"), second.model_dump(mode="json")
    return not any(differ(x, y) for _, x, y in (*_figures(a, b), *_figures(b, a)))


def differ(signed: object, ours: object) -> bool:
    if isinstance(signed, float) and isinstance(ours, float):
        # One nanosecond is the tolerance itself, so a rounding needs room. So does the last bit
        # of a large figure, such as a perplexity, on another machine.
        return not math.isclose(signed, ours, rel_tol=1e-14, abs_tol=TOLERANCE * 1.001)
    return signed != ours
