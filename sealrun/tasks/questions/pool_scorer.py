"""A pool's own scorer, as this workspace may run it."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from sealrun.manifests.errors import BadInput, ScorerFailed
from sealrun.manifests.evidence.facts import PackagesPinned, ScorerAmended
from sealrun.manifests.evidence.ledger import Ledger
from sealrun.manifests.evidence.scores import ScorerPackage
from sealrun.manifests.io.files import read_bytes
from sealrun.orchestrator.contracts.task import PoolFiles
from sealrun.tasks.questions.items import ChatItem
from sealrun.tasks.questions.scorers.own import packages, process, store
from sealrun.tasks.questions.scorers.own.bundle import Bundle
from sealrun.tasks.questions.settings import PublicSettings, QuestionPool


class ScorerFiles(PoolFiles):
    @property
    def _sealed(self) -> PublicSettings:
        return self.pool.record.described(QuestionPool).chat

    def _load(self, digest: str) -> Bundle:
        return store.load(self.pool.folder, digest, self.workspace.pool_key)

    def scorer(self, digest: str, *, enter: bool = True) -> Bundle:
        """Format 2 pinned no packages, so those that it first runs with go into the ledger."""
        workspace, bundle = self.workspace, self._load(digest)
        if bundle.is_one_file:
            found = _on_record(workspace.read_ledger(), digest) or packages.imported_by(bundle)
            if found and enter:
                with workspace.locked_ledger() as ledger:
                    if not _on_record(ledger, digest):
                        fact = PackagesPinned(scorer_sha256=digest, packages=found)
                        ledger.add(fact, workspace.signer)
            bundle = bundle.with_packages(found)
        packages.require(bundle.manifest.packages, self.pool.folder.name)
        return bundle

    def check(self, items: Sequence[ChatItem]) -> None:
        folder = self.pool.folder
        named = self.workspace.read_ledger().later_scorer(self.pool.record.sha256) or self._sealed
        if not named.scorer_sha256:
            return
        bundle = self.scorer(named.scorer_sha256, enter=False)
        try:
            process.try_out(bundle, named.scorer, next(one.target for one in items if one.target))
        except ScorerFailed as error:
            amend = f"sealrun amend --pool {folder.name} --scorer FILE.py --why TEXT"
            hint = f"Correct a copy of it, and seal that with the pool: {amend}"
            raise BadInput(error.cause, place=folder, hint=hint) from None

    def upgrade(self) -> None:
        if digest := self._sealed.scorer_sha256:
            keys = self.workspace.pool_key, self.workspace.pool_pub
            store.encrypt_clear_file(self.pool.folder, digest, *keys)

    def published(self, ledger: Ledger) -> dict[str, bytes]:
        """The scorer that the pool was sealed with, and the later ones."""
        amended, pool = ledger.facts(ScorerAmended), self.pool.record.sha256
        later = [fact.to.scorer_sha256 for fact in amended if fact.pool_sha256 == pool]
        sealed, files = self._sealed.scorer_sha256, dict[str, bytes]()
        for digest in filter(None, (sealed, *later)):
            stem = "scorer" if digest == sealed else f"scorer-{digest[:12]}"
            # One that was lost, and then amended away, must not keep the pool sealed for ever.
            if digest in (sealed, *later[-1:]) or store.is_saved(self.pool.folder, digest):
                files |= self._load(digest).published(stem)
        return files

    @classmethod
    def revealed_scorer(
        cls, folder: Path, digest: str, allowed: Sequence[Path] | None
    ) -> tuple[Bundle, BadInput | None]:
        files = folder.glob("scorer*.py") if allowed is None else allowed
        if (bundle := Bundle.revealed(folder, digest, list(map(read_bytes, files)))) is None:
            if allowed is None:
                cause = f"lacks the pool's own scorer, with the sha256 {digest}"
                hint = "Give the folder as `sealrun reveal` wrote it."
                raise BadInput(cause, place=folder, hint=hint)
            raise BadInput(
                f"the pool has a scorer of its own, with the sha256 {digest}",
                hint="It is a program, and runs in a sandbox. To allow that, give --run-task, or "
                "name the revealed folder's scorer*.py with --scorer FILE.",
            )
        excuse = None
        if bundle.is_one_file:  # Format 2 pinned no packages.
            bundle = bundle.with_packages(packages.imported_by(bundle))
        elif found := "; ".join(sorted(packages.differences(bundle.manifest.packages))):
            cause = f"the score was not recomputed, and the scorer's packages differ: {found!r}"
            hint = "Install those that the revealed scorer*.json lists, and verify again."
            excuse = BadInput(cause, hint=hint)
        return replace(bundle, is_for_checking=True), excuse


def _on_record(ledger: Ledger, digest: str) -> dict[str, ScorerPackage]:
    facts = (fact for fact in ledger.facts(PackagesPinned) if fact.scorer_sha256 == digest)
    return next((fact.packages for fact in facts), {})
