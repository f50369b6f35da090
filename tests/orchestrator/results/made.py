"""Items and results made directly, for the rules that need no attempt."""

from types import SimpleNamespace

from sealrun.manifests.evidence.results import ItemResult
from sealrun.manifests.evidence.scores import TaskPin
from sealrun.manifests.inputs.prices import PriceTable, Pricing
from sealrun.orchestrator.contracts.grader import Grading, Reply
from sealrun.orchestrator.results.figures import GradedRun
from sealrun.orchestrator.results.grading import grade_table
from sealrun.tasks.jevbench.grading import JevBenchGrader
from sealrun.tasks.jevbench.items import DecisionItem
from sealrun.tasks.jevbench.profile import JevBenchProfile

PROFILE = JevBenchProfile.bundled()
CAPS = JevBenchGrader(Grading(None, None, PROFILE)).caps
TABLE = PriceTable.bundled()
LISTED = TABLE.look_up(Pricing(base_model="google/gemma-4-31B-it"))


def result(position, probs=None, seconds=0.1, tokens=(100, 0), status=200, size=400):
    return ItemResult(
        position=position,
        task_id=str(position),
        ok=probs is not None,
        outcome="answered" if probs else "refused" if status == 422 else "failed",
        error=None if probs else "no answer",
        status_code=status,
        latency_s=seconds,
        usage=tokens and {"input_tokens": tokens[0], "output_tokens": tokens[1]},
        probs=probs,
        prediction=probs and min(probs, key=lambda label: (-probs[label], label)),
        request_bytes=size,
    )


def case(kind, gold, answer, *, count=None, tier=None, split=None, seconds=0.1):
    """`answer` is P(yes), a probability for each label, or None for a refusal."""
    if kind == "noul":
        labels, criteria = ["no", "yes"], None
        answer = None if answer is None else [1 - answer, answer]
    else:
        labels = [*("abcdefghij" if kind == "choice" else "0123456789")[: count or len(answer)]]
        criteria = dict.fromkeys(labels) if kind == "choice" else labels
    question = {"type": kind, "instructions": "?", "criteria": criteria}
    item = DecisionItem(
        id="x", state="", question=question, labels=labels, expected=gold, tier=tier, split=split
    )
    return item, answer and dict(zip(labels, answer, strict=True)), seconds


def run_of(cases, *, gap=0, profile=PROFILE, pool="ab" * 32, breakdowns=None):
    results = [result(n, probs, seconds) for n, (_, probs, seconds) in enumerate(cases, 1)]
    record = SimpleNamespace(
        sha256=pool, long_positions=[], concurrency=1, task=TaskPin(name="jevbench")
    )
    grader = JevBenchGrader(Grading(record, None, profile, gap=gap))
    replies = [(c[0], Reply(r.ok, r, None)) for c, r in zip(cases, results, strict=True)]
    table = grade_table(grader, replies, results, breakdowns or [()] * len(cases), LISTED)
    return GradedRun(grader, table)


def figures(*cases, **options):
    return run_of(cases, **options).point
