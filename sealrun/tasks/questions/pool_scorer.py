"""A pool's own scorer, as this workspace may run it."""

from collections.abc import Sequence

from sealrun.manifests.errors import BadInput
from sealrun.manifests.evidence.facts import PackagesPinned, ScorerAmended
from sealrun.manifests.evidence.ledger import Ledger
from sealrun.manifests.evidence.scores import ScorerPackage
from sealrun.manifests.inputs.items import Item
from sealrun.manifests.inputs.pools import Pool
from sealrun.manifests.workspace import Workspace
from sealrun.tasks.questions.items import ChatItem
from sealrun.tasks.questions.scorers.own import ScorerFailed, packages, process, store
from sealrun.tasks.questions.scorers.own.bundle import Bundle
from sealrun.tasks.questions.settings import QuestionPool


def pinned_scorer(workspace: Workspace, pool: Pool, digest: str, *, enter: bool = True) -> Bundle:
    """Format 2 pinned no packages, so those that it first runs with are entered in the ledger."""
    bundle = store.load(pool.folder, digest, workspace.pool_key)
    if bundle.is_one_file:
        found = _on_record(workspace.read_ledger(), digest) or packages.imported_by(bundle)
        if found and enter:
            with workspace.locked_ledger() as ledger:
                if not _on_record(ledger, digest):
                    fact = PackagesPinned(scorer_sha256=digest, packages=found)
                    ledger.add(fact, workspace.signer)
        bundle = bundle.with_packages(found)
    packages.require(bundle.manifest.packages, pool.folder.name)
    return bundle


def _on_record(ledger: Ledger, digest: str) -> dict[str, ScorerPackage]:
    facts = (fact for fact in ledger.facts(PackagesPinned) if fact.scorer_sha256 == digest)
    return next((fact.packages for fact in facts), {})


def require_working_scorer(workspace: Workspace, pool: Pool, items: Sequence[Item]) -> None:
    """So that no run is paid for that this controller cannot score."""
    sealed = pool.record.described(QuestionPool).chat
    named = workspace.read_ledger().later_scorer(pool.record.sha256) or sealed
    if not named.scorer_sha256:
        return
    bundle = pinned_scorer(workspace, pool, named.scorer_sha256, enter=False)
    targets = next(item.target for item in items if isinstance(item, ChatItem) and item.target)
    try:
        process.try_out(bundle, named.scorer, targets)
    except ScorerFailed as error:
        amend = f"sealrun amend --pool {pool.folder.name} --scorer FILE.py --why TEXT"
        hint = f"Correct a copy of it, and seal that with the pool: {amend}"
        raise BadInput(error.cause, place=pool.folder, hint=hint) from None


def published_scorers(workspace: Workspace, ledger: Ledger, pool: Pool) -> dict[str, bytes]:
    """What `reveal` writes of the scorer that the pool was sealed with and later ones."""
    amended = ledger.facts(ScorerAmended)
    later = [fact.to.scorer_sha256 for fact in amended if fact.pool_sha256 == pool.record.sha256]
    sealed, files = pool.record.described(QuestionPool).chat.scorer_sha256, dict[str, bytes]()
    for digest in filter(None, (sealed, *later)):
        stem = "scorer" if digest == sealed else f"scorer-{digest[:12]}"
        # A scorer that was lost, and then amended away, must not keep the pool sealed for ever.
        if digest in (sealed, *later[-1:]) or store.is_saved(pool.folder, digest):
            files |= store.load(pool.folder, digest, workspace.pool_key).published(stem)
    return files
