"""The tasks' entry points. Every command loads this file, so what runs a harness comes later."""

from pathlib import Path
from typing import Any, ClassVar, NoReturn

from pydantic import Field

from sealrun.manifests.errors import BadEvidence
from sealrun.manifests.evidence.ledger import Ledger
from sealrun.manifests.fields import UserModel
from sealrun.manifests.io.digests import sha256
from sealrun.orchestrator.contracts.driver import TriedFolder
from sealrun.orchestrator.contracts.task import PoolFiles, Task
from sealrun.orchestrator.pools import open_pool
from sealrun.protocols.openai.prompts import MOST_ANSWER_TOKENS
from sealrun.tasks.harness.driver import HarnessDriver
from sealrun.tasks.harness.formats import FOLDER_FILE, LOCK_FILE, Sample
from sealrun.tasks.harness.grading import HarnessGrader
from sealrun.tasks.harness.inside.messages import Harness
from sealrun.tasks.harness.pages import HarnessPages


class Options(UserModel):
    entry: str | None = Field(None, min_length=1)
    # The task's own.
    args: dict[str, Any] = Field(default_factory=dict)
    max_tokens: int | None = Field(None, ge=1, le=MOST_ANSWER_TOKENS)


class SealedFiles(PoolFiles):
    def published(self, ledger: Ledger) -> dict[str, bytes]:
        first = open_pool(self.workspace, self.pool)[0]
        assert isinstance(first, Sample)
        pins = {FOLDER_FILE: first.sealrun.folder_sha256, LOCK_FILE: first.sealrun.lock_sha256}
        files = {name: self.pool.sealed_file(name, self.workspace.pool_key) for name in pins}
        for name, digest in pins.items():
            if sha256(files[name]) != digest:
                place, hint = self.pool.folder / f"{name}.age", "Restore it from a copy."
                raise BadEvidence("is not the file that the pool pins", place=place, hint=hint)
        return files


class _HarnessTask(Task):
    harness: ClassVar[Harness]

    item = Sample
    options = Options
    grader = HarnessGrader
    pages = HarnessPages
    files = SealedFiles
    driver = HarnessDriver

    @classmethod
    def try_folder(
        cls, folder: Path, options: Options, secret: list[Path], *, judge_sha256: str | None
    ) -> TriedFolder:
        from sealrun.tasks.harness.sealing import try_folder

        return try_folder(cls.harness, folder, secret, judge_sha256=judge_sha256, **dict(options))

    def prompt(self, item: Sample) -> NoReturn:
        raise TypeError("a harness makes its own requests")


class Inspect(_HarnessTask):
    harness = "inspect"


class LmEval(_HarnessTask):
    harness = "lm-eval"
