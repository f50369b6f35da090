"""From a task's folder to what is sealed of it."""

import re
from collections import Counter
from pathlib import Path
from typing import Any

from sealrun.manifests.errors import BadInput
from sealrun.manifests.inputs.item_files import MOST_ITEMS
from sealrun.manifests.inputs.items import Items
from sealrun.manifests.io.digests import sha256
from sealrun.manifests.progress import warn
from sealrun.orchestrator.contracts.driver import TriedFolder
from sealrun.protocols.openai.relayed import Relayed
from sealrun.tasks.harness import entries, environment, metrics
from sealrun.tasks.harness.folder import TaskFolder
from sealrun.tasks.harness.formats import (
    FOLDER_FILE,
    LOCK_FILE,
    HarnessPool,
    PublicTerms,
    Sample,
    Terms,
)
from sealrun.tasks.harness.inside.messages import Harness, Job, Report
from sealrun.tasks.harness.item_words import in_own_words
from sealrun.tasks.harness.trial import tried

# A copy of one of these in git is no leak.
_ANYBODYS = re.compile(r"(.*/)?((LICEN[CS]E|COPYING).*|requirements.*\.txt|\.git\w+|CACHEDIR.TAG)")
_MOST_NAMED = 5


def try_folder(
    harness: Harness,
    root: Path,
    secret: list[Path],
    *,
    entry: str | None,
    args: dict[str, Any],
    max_tokens: int | None,
    judge_sha256: str | None,
) -> TriedFolder:
    folder = TaskFolder.listed(root)
    secret += [root / name for name in folder.files if not _ANYBODYS.fullmatch(name)]
    # Now, since the trial may fail for the lack of one.
    _say_what_is_left_out(folder)
    entry = entries.chosen(harness, folder, entry)
    packed, lock = folder.packed(), environment.lock(harness, root)
    job = Job(harness, entry, args, has_judge=judge_sha256 is not None)
    trial = tried(job, environment.installed(lock), packed, root)
    if (report := trial.report).needs_tokenizer:
        lock = environment.lock(harness, root, also=("transformers",))
    terms = Terms(
        harness=harness,
        entry=entry,
        args=args,
        max_tokens=max_tokens,
        folder_sha256=sha256(packed),
        lock_sha256=sha256(lock.encode()),
        needs_tokenizer=report.needs_tokenizer,
        judge_sha256=judge_sha256,
    )
    samples = _samples(report, folder, terms)
    figures, notes = metrics.named(report, root)
    if job.has_judge and not trial.judge_prompts:
        notes.append("The task never asked the judge. Unless it needs one, leave --judge out.")
    public = PublicTerms(
        name=harness, version=report.version, lock_sha256=terms.lock_sha256, figures=figures
    )
    sized = [(prompt, prompt.size) for prompt in trial.prompts]
    description = Relayed.needs_of(sized).replace(client=harness).model_dump(mode="json")
    description["chat"] = description.get("chat", {}) | {"max_tokens": max_tokens}
    told = {
        "harness": f"{harness} {report.version}",
        "entry": entry,
        "files": len(folder.files),
        "bytes": sum(folder.files.values()),
        "left_out": folder.left_out,
        "requests": len(sized),
        "judge_requests": len(trial.judge_prompts),
        "max_tokens": max_tokens,
        "metrics": [
            {"name": one.metric.name, "given_as": [one.name, *one.of]} for one in public.figures
        ],
        "notes": [*report.told, *notes],
    }
    return TriedFolder(
        items=samples,
        sizes=[size for _, size in sized],
        description=description | HarnessPool(harness=public).model_dump(mode="json"),
        files={FOLDER_FILE: packed, LOCK_FILE: lock.encode()},
        first_request=(trial.prompts[0].route, trial.prompts[0].body),
        told={"trial": told},
        judge_prompts=trial.judge_prompts,
    )


def _say_what_is_left_out(folder: TaskFolder) -> None:
    for reason in dict.fromkeys(folder.left_out.values()):
        names = [name for name, why in folder.left_out.items() if why == reason]
        more = f" and {len(names) - _MOST_NAMED:,} more" if names[_MOST_NAMED:] else ""
        warn(f"not sealed, as {reason}: {', '.join(names[:_MOST_NAMED])}{more}")


def _samples(report: Report, folder: TaskFolder, terms: Terms) -> Items:
    if len(report.ids) > MOST_ITEMS:
        cause = f"has {len(report.ids):,} samples, and a pool can hold {MOST_ITEMS:,}"
        raise BadInput(cause, place=folder.root, hint="Seal them as several pools.")
    # 1 and "1" are two ids to a harness.
    for identifier, count in Counter(report.ids).items():
        if count > 1 or not identifier:
            cause = f"the id {identifier[:80]!r} does not tell one sample from the others"
            raise BadInput(cause, place=folder.root, hint="Give every sample an id of its own.")
    files = [folder.root / name for name in folder.members if (folder.root / name).is_file()]
    # They may have ended in any order, and the pool's hash must not follow that.
    by_id = {one.id: one for one in report.described}
    described = in_own_words(terms.harness, [by_id[name] for name in report.ids], files)
    return Items.of(
        Sample(
            id=one.id,
            expected=one.target,
            sealrun=terms,
            texts_shown=one.texts,
            choices=one.choices,
        )
        for one in described
    )
