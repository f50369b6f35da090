"""Amending a pool's scorer, which scores every row of the pool again."""

from collections.abc import Iterator
from typing import Any

from sealrun.manifests.errors import BadInput, SealrunError
from sealrun.manifests.evidence.facts import ScorerAmended
from sealrun.manifests.evidence.scores import LaterScorer, Score
from sealrun.manifests.fields import now
from sealrun.manifests.inputs.pools import Pool
from sealrun.manifests.progress import warn
from sealrun.manifests.workspace import Workspace
from sealrun.orchestrator.pools import open_pool
from sealrun.orchestrator.results.records import Rules, score_of
from sealrun.orchestrator.results.runs import Run
from sealrun.orchestrator.secret_files import keep_out_of_git
from sealrun.tasks.questions.items import ChatItem
from sealrun.tasks.questions.scorers import Scorer
from sealrun.tasks.questions.scorers.own import store
from sealrun.tasks.questions.settings import QuestionPool


def amend_scorer(workspace: Workspace, name: str, scorer: Scorer, why: str) -> dict[str, Any]:
    """It is on record before any run is scored by it, so no scorer can be tried in secret."""
    if not why.strip():
        raise BadInput("--why is empty", hint="Say why the scorer changes; it is published.")
    pool = workspace.pool(name)
    digest = pool.record.sha256
    try:
        _require_fit(workspace, pool, scorer)
    finally:
        if not pool.record.public:
            keep_out_of_git(workspace, pool.record.name, scorer.paths, warn)
    later = LaterScorer(
        scorer=scorer.name,
        scorer_sha256=scorer.sha256,
        why=why.encode(errors="replace").decode(),
        at=now(),
    )
    with workspace.locked_ledger() as ledger:
        before = ledger.later_scorer(digest) or pool.record.described(QuestionPool).chat
        is_there = not scorer.sha256 or store.is_saved(pool.folder, scorer.sha256)
        if is_there and (before.scorer, before.scorer_sha256) == (scorer.name, scorer.sha256):
            hint = "`sealrun report` scores any run that is not yet scored by it."
            raise BadInput("has this scorer already", place=pool.folder, hint=hint)
        if scorer.bundle:
            store.save(pool.folder, scorer.bundle, workspace.pool_pub)
        ledger.add(ScorerAmended(pool=name, pool_sha256=digest, to=later), workspace.signer)
    counting = sorted(ledger.counting_attempts().items())
    rows = [_score_again(workspace, row, n) for (row, of, _), n in counting if of == digest]
    done = {"pool": name, **later.model_dump(mode="json"), **scorer.told}
    return done | {"rows": [row for row in rows if row]}


def _require_fit(workspace: Workspace, pool: Pool, scorer: Scorer) -> None:
    if pool.record.task.name != "questions" or not pool.record.with_gold or scorer.name == "none":
        hint = "Name a chat pool with gold, and a scorer other than none."
        raise BadInput("has no answers for that scorer", place=pool.folder, hint=hint)
    items = open_pool(workspace, pool)

    def with_gold() -> Iterator[ChatItem]:
        return (item for item in items if isinstance(item, ChatItem) and item.target)

    scorer.try_out(item.target for item in with_gold())
    for item in with_gold():
        if not scorer.reads_targets_of(item):
            cause = f"the scorer {scorer.name} cannot read the target of item {item.id[:80]!r}"
            raise BadInput(cause, place=pool.folder, hint="Choose another scorer.")


def _score_again(workspace: Workspace, row: str, attempt: int) -> dict[str, Any] | None:
    found: dict[str, Any] = {"row": row, "attempt": attempt, "before": None, "accuracy": None}
    try:
        run = Run.open(workspace, workspace.attempt(row, attempt).path)
        if not run.has_results:
            return None
        for earlier in run.verified.records(Score).values():
            found["before"] = earlier.headline.value
        score = score_of(run, Rules.given(workspace).for_run(run)).score
    except SealrunError as error:
        return found | {"problem": str(error)}
    return found | {"accuracy": score.headline.value, "problem": None}
