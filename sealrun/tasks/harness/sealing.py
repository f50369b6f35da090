"""From a task's folder to what is sealed of it."""

from pathlib import Path
from typing import Any

from sealrun.manifests.errors import BadInput
from sealrun.manifests.inputs.items import Items
from sealrun.manifests.io.digests import sha256
from sealrun.orchestrator.contracts.driver import TriedFolder
from sealrun.protocols.openai.relayed import Relayed
from sealrun.tasks.harness import environment, metrics
from sealrun.tasks.harness.folder import TaskFolder
from sealrun.tasks.harness.formats import (
    FOLDER_FILE,
    LOCK_FILE,
    HarnessPool,
    PublicTerms,
    Sample,
    Terms,
)
from sealrun.tasks.harness.inside.messages import Harness, Job
from sealrun.tasks.harness.trial import tried

_AT_ONCE = 32


def try_folder(
    harness: Harness,
    root: Path,
    secret: list[Path],
    *,
    entry: str | None,
    args: dict[str, Any],
    max_tokens: int | None,
    has_judge: bool,
) -> TriedFolder:
    folder = TaskFolder.listed(root)
    secret += [root / name for name in folder.files]
    if entry is None:
        raise BadInput("no entry is given", place=root, hint="Give --entry.")
    packed, lock = folder.packed(), environment.lock(harness, root)
    job = Job(harness, entry, args, _AT_ONCE, has_judge, is_trial=True)
    trial = tried(job, environment.installed(lock), packed, {}, root)
    report = trial.report
    terms = Terms(
        harness=harness,
        entry=entry,
        args=args,
        max_tokens=max_tokens,
        folder_sha256=sha256(packed),
        lock_sha256=sha256(lock.encode()),
        needs_tokenizer=report.needs_tokenizer,
        has_judge=has_judge,
    )
    samples = (
        Sample(
            id=one.id,
            expected=one.target,
            sealrun=terms,
            texts_shown=one.texts,
            choices=one.choices,
        )
        for one in report.described
    )
    asked = (query.prompt for query in trial.queries if query.party == "system")
    sized = [(prompt, prompt.size) for prompt in asked if isinstance(prompt, Relayed)]
    public = PublicTerms(
        name=harness,
        version=report.version,
        lock_sha256=terms.lock_sha256,
        figures=metrics.named(report.figures),
    )
    description = Relayed.needs_of(sized).model_dump(mode="json")
    description["chat"] = description.get("chat", {}) | {"max_tokens": max_tokens}
    description |= HarnessPool(harness=public).model_dump(mode="json")
    files = {FOLDER_FILE: packed, LOCK_FILE: lock.encode()}
    return TriedFolder(Items.of(samples), [size for _, size in sized], description, files, {})
