"""A sealed folder's harness, as the driver of a run."""

import re
import shlex
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

from sealrun.manifests.errors import BadEvidence, BadInput
from sealrun.manifests.inputs.pools import PoolRecord
from sealrun.manifests.io.digests import sha256
from sealrun.orchestrator.contracts.driver import PROBLEM_FILE, Driver, Ending
from sealrun.orchestrator.contracts.recording import Recording
from sealrun.protocols.openai.relayed import RelayedChat
from sealrun.tasks.harness.formats import FOLDER_FILE, LOCK_FILE, HarnessPool, Sample
from sealrun.tasks.harness.inside.messages import TOKENIZER_SETTINGS, Job

if TYPE_CHECKING:
    from sealrun.tasks.harness.process import HarnessProcess

_TOKENIZER = re.compile(r"tok[^/]*(?<!config)(?<!_map)(?<!_tokens)\.json$")


class HarnessDriver(Driver):
    protocol = RelayedChat
    _process: "HarnessProcess"

    def __init__(
        self, pool: PoolRecord, items: Sequence[Sample], read: Callable[[str], bytes]
    ) -> None:
        super().__init__(pool, items, read)
        self._terms = items[0].sealrun
        if self._terms.judge_sha256 != (pool.judge and pool.judge.terms.sha256):
            cause = f"the judge in pool.json is not the one that the pool {pool.name!r} pins"
            raise BadEvidence(cause, hint="Restore the pool's folder from a copy.")

    def _pinned(self, name: str, digest: str, *others: str) -> bytes:
        if {sha256(data := self.read(name))} != {digest, *others}:
            cause = f"{name} is not the file that the pool {self.pool.name!r} pins"
            raise BadEvidence(cause, hint="Restore the pool's folder from a copy.")
        return data

    def _lock(self) -> str:
        # A score names the hash that is in pool.json.
        named = self.pool.described(HarnessPool).harness.lock_sha256
        return self._pinned(LOCK_FILE, named, self._terms.lock_sha256).decode()

    def is_installed(self) -> bool:
        from sealrun.tasks.harness import environment

        self._pinned(FOLDER_FILE, self._terms.folder_sha256)
        return environment.is_installed(self._lock())

    def row_files(self, pinned: Sequence[str]) -> list[str]:
        if not self._terms.needs_tokenizer:
            return []
        # The one that a row names comes first, and need not be called tokenizer.json.
        named = [name for name in pinned[:1] if _TOKENIZER.search(name)]
        found = named or [name for name in pinned if name.endswith("/tokenizer.json")]
        if not found:
            cause = (
                f"the pool {self.pool.name!r} sends token ids, as for log-likelihoods, "
                "and this row pins no tokenizer.json"
            )
            hint = (
                "Include the model's tokenizer.json and tokenizer_config.json in the row's "
                "[[weights]], and pin it again."
            )
            raise BadInput(cause, hint=hint)
        beside = (f"{found[0].rpartition('/')[0]}/{name}" for name in TOKENIZER_SETTINGS)
        return [found[0], *(name for name in beside if name in pinned)]

    def install(self) -> None:
        # Every command loads the tasks, and few need an HTTP server.
        from sealrun.tasks.harness import environment
        from sealrun.tasks.harness.process import HarnessProcess

        lock, folder = self._lock(), self._pinned(FOLDER_FILE, self._terms.folder_sha256)
        self._process = HarnessProcess(environment.installed(lock), folder)

    def run(self, recording: Recording, at_once: int, row_files: Mapping[str, bytes]) -> Ending:
        terms = self._terms
        job = Job(terms.harness, terms.entry, terms.args, at_once, terms.has_judge)
        outcome = self._process.run(job, recording, row_files)
        if (report := outcome.report) is None:
            return _failed(f"{outcome.cause} {outcome.hint}".strip(), outcome.log)
        if sorted(report.ids) != sorted(item.id for item in self.items):
            problem = f"its {len(report.ids):,} samples are not the {len(self.items):,} of the pool"
            return _failed(problem, outcome.log)
        return Ending(asdict(report), "", outcome.log)

    def stop(self) -> None:
        self._process.stop()

    def viewers(self, log: Path) -> list[str]:
        from sealrun.tasks.harness import environment

        if self._terms.harness != "inspect":
            return []
        view = f"view --log-dir {shlex.quote(str(log))}"
        if environment.is_installed(lock := self._lock()):
            packages = shlex.quote(str(environment.installed(lock)))
            # Bytecode would count as a change of the packages, and cost the next run an install.
            ours = f"PYTHONPATH={packages} {shlex.quote(sys.executable)} -B -S -P -m inspect_ai"
        else:
            pinned = f"inspect-ai=={self.pool.described(HarnessPool).harness.version}"
            ours = shlex.join(
                [sys.executable, "-m", "uv", "tool", "run", "--from", pinned, "inspect"]
            )
        return [f"inspect {view}", f"{ours} {view}"]


def _failed(problem: str, log: bytes) -> Ending:
    from sealrun.tasks.harness.process import with_file

    return Ending(None, problem, with_file(log, PROBLEM_FILE, problem.encode(errors="replace")))
