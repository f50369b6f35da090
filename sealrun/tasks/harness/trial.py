"""Trying a task against the dummy model."""

from collections.abc import Mapping
from concurrent.futures import Future
from dataclasses import dataclass
from pathlib import Path

from sealrun.manifests.errors import BadInput
from sealrun.orchestrator.contracts.recording import Query, Recording, Served
from sealrun.tasks.harness import dummy
from sealrun.tasks.harness.inside.messages import Job, Report
from sealrun.tasks.harness.process import HarnessProcess


@dataclass(frozen=True, repr=False)
class Trial:
    report: Report
    queries: list[Query]


def tried(
    job: Job, packages: Path, folder_tar: bytes, row_files: Mapping[str, bytes], place: Path
) -> Trial:
    queries = list[Query]()

    def ask(query: Query, reply: Future[Served]) -> None:
        queries.append(query)
        reply.set_result(dummy.reply_to(query))

    outcome = HarnessProcess(packages, folder_tar).run(job, Recording([], ask), row_files)
    if outcome.report is None:
        raise BadInput(outcome.cause, place=place, hint=outcome.hint)
    return Trial(outcome.report, queries)
