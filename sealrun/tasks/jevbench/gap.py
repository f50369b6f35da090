"""G, the field's median gap between the open and the sealed split."""

from statistics import median

from sealrun.manifests.errors import BadEvidence, BadInput
from sealrun.manifests.evidence.facts import GapFrozen
from sealrun.manifests.fields import StoredModel
from sealrun.manifests.progress import warn
from sealrun.manifests.workspace import Workspace
from sealrun.orchestrator.render.board import board_of_pool
from sealrun.orchestrator.results.records import Rules, frozen_gaps
from sealrun.tasks.jevbench.score import gap_of


class FieldGap(StoredModel):
    pool: str
    gap: float
    # The G that was in force before.
    before: float
    gaps: dict[str, float]
    frozen: bool


def field_gap(workspace: Workspace, name: str, *, freeze: bool = False) -> FieldGap:
    """Over the self-hosted rows with a complete run, from the figures that they publish."""
    pool = workspace.pool(name)
    digest = pool.record.sha256
    board = board_of_pool(workspace, Rules.given(workspace), digest, equated=False)
    if board.left_out:
        cause = "; ".join(f"{o.row}, attempt {o.attempt}: {o.why}" for o in board.left_out)
        raise BadEvidence(f"the field is not whole: {cause}", hint="Fix that first.")
    entries = [entry for ranking in board.rankings for entry in ranking.entries]
    field = [e for e in entries if "capability" in e.ranks and not e.score.hosted]
    field = [e for e in field if gap_of(e.score) is not None]
    # The same items may be sealed with several concurrencies, and a row counts once.
    field.sort(key=lambda entry: -entry.score.terms.basis.concurrency)
    # A row that ran after the pool was revealed had no sealed split.
    field = [e for e in field if not e.pool_is_public] or field
    if not (gaps := {e.score.row: gap_of(e.score) or 0.0 for e in field}):
        cause = "has no complete self-hosted run with figures for both an open and a sealed split"
        hint = "Measure the field first. A pool with one split needs no G."
        raise BadInput(cause, place=pool.folder, hint=hint)
    with workspace.locked_ledger() as ledger:
        before = frozen_gaps(ledger, digest)
        if freeze and gaps != before:
            ledger.add(GapFrozen(pool=name, pool_sha256=digest, gaps=gaps), workspace.signer)
            for one in ledger.equatings().values():
                if digest in (one.pool_sha256, one.reference_sha256):
                    again = f"sealrun equate {one.pool} --to {one.reference} --freeze"
                    warn(f"G may change the offsets of {one.pool}, which then ranks apart: {again}")
    return FieldGap(
        pool=name,
        gap=median(gaps.values()),
        before=median(before.values()) if before else pool.record.gap,
        gaps=gaps,
        frozen=freeze or gaps == before,
    )
