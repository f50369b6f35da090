"""The commands that work on a pool."""

import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from sealrun._api.arguments import (
    AnyPath,
    as_names,
    as_path,
    as_paths,
    find_workspace,
    warn_of_overdue,
)
from sealrun._api.result import Result, explains_os_errors
from sealrun.manifests.errors import BadInput
from sealrun.manifests.io.terminal_text import shown_path


@explains_os_errors()
def seal(
    files: AnyPath | Iterable[AnyPath],
    *,
    pool: str | None = None,
    workspace: AnyPath | None = None,
    gold: AnyPath | Iterable[AnyPath] = (),
    public: bool = False,
    long_over: int | None = None,
    long_ids: AnyPath | None = None,
    gap: float = 0,
    concurrency: int = 1,
    throughput: bool = False,
    by: str | Iterable[str] = (),
    fields: Mapping[str, str] | None = None,
    task: str | None = None,
    entry: str | None = None,
    judge: str | None = None,
    options: Mapping[str, object] | None = None,
    scorer: AnyPath | None = None,
    scorer_files: AnyPath | Iterable[AnyPath] = (),
    system: str | None = None,
    max_tokens: int | None = None,
    temperature: float | None = None,
    top_p: float | None = None,
    seed: int | None = None,
    stop: str | Iterable[str] = (),
    template: str | None = None,
    unused: str | Iterable[str] = (),
    targets: str | Iterable[str] = (),
    columns: str | Iterable[str] = (),
    skip: str | Iterable[str] = (),
    dry_run: bool = False,
) -> Result:
    """Check items, encrypt them with age, and pin them by hash. A dry run seals nothing."""
    from sealrun._api.text.seal import dry_run_text, sealed_text
    from sealrun.manifests.workspace import Workspace
    from sealrun.orchestrator.commands import seal as sealing
    from sealrun.orchestrator.pools import Source, is_driven

    flags: dict[str, object] = {
        "entry": entry,
        "scorer": os.fspath(scorer) if scorer else None,
        "scorer_files": as_paths(scorer_files) or None,
        "system": system or None,
        "max_tokens": max_tokens,
        "temperature": temperature,
        "top_p": top_p,
        "seed": seed,
        "stop": ([stop] if isinstance(stop, str) else list(stop)) or None,
        "template": template,
        "unused": as_names(unused) or None,
        "targets": as_names(targets) or None,
    }
    given = {name: value for name, value in flags.items() if value is not None}
    if twice := given.keys() & (options or {}):
        raise BadInput(f"the option {min(twice)!r} is given twice", hint="Give it once.")
    given |= options or {}
    source = Source(
        as_paths(files),
        as_paths(gold),
        fields,
        as_names(columns),
        as_names(skip),
        task,
        given,
        judge,
    )
    if judge is not None and is_driven(source):
        from sealrun.orchestrator.plan.judge import load_judge

        row = load_judge(find_workspace(workspace), judge, is_public=public)
        source = replace(source, judge_row=row)
    by = [by] if isinstance(by, str) else list(by)
    if dry_run:
        warn_of_overdue(workspace)
        found = None
        with suppress(BadInput):  # It needs none.
            found = None if public else Workspace.find(as_path(workspace))
        tried = sealing.dry_run(found, source, by)
        return Result(tried, text=lambda: dry_run_text(tried))
    if pool is None:
        raise BadInput("no pool is named", hint="Give --pool NAME, or --dry-run.")
    sealed = sealing.seal(
        find_workspace(workspace),
        source,
        pool,
        public=public,
        long_over=long_over,
        long_ids=as_path(long_ids),
        gap=gap,
        concurrency=concurrency,
        throughput=throughput,
        by=by,
    )
    return Result(sealed, text=lambda: sealed_text(sealed))


def amend_scorer(
    pool: str, scorer: str, files: Iterable[Path], why: str, *, workspace: AnyPath | None
) -> Result:
    from sealrun._api.text.scores import later_scorer_text
    from sealrun.tasks.questions.amend import amend_scorer
    from sealrun.tasks.questions.scorers import Scorer

    done = amend_scorer(find_workspace(workspace), pool, Scorer.given(scorer, list(files)), why)
    status = 2 if any(one["problem"] for one in done["rows"]) else 0
    return Result(done, status, text=lambda: later_scorer_text(done))


@explains_os_errors()
def gap(pool: str, *, workspace: AnyPath | None = None, freeze: bool = False) -> Result:
    """Work out G, the field's median gap. With `freeze`, the pool is scored under it."""
    from sealrun._api.text.scores import gap_text
    from sealrun.tasks.jevbench.gap import field_gap

    found = field_gap(find_workspace(workspace), pool, freeze=freeze)
    return Result(found.model_dump(), text=lambda: gap_text(found))


def reveal(pool: str, out: Path, *, workspace: AnyPath | None, include_shared: bool) -> Result:
    from sealrun.orchestrator.commands.reveal import reveal
    from sealrun.orchestrator.render.wording import counted

    done = reveal(find_workspace(workspace), pool, out, include_shared=include_shared)
    items = done.pool.record.items
    data = {"pool": pool, "dir": str(done.folder), "items": items, "runs": done.runs}
    data |= {"missing": done.missing, "shared": done.shared}
    lines = [
        f"The pool {pool} is public from now on. Wrote its {items:,} items and the replies of "
        f"{counted(len(done.runs), 'attempt')} to {shown_path(done.folder)}.",
        *(f"{count:,} items of the pool {n} are public too." for n, count in done.shared.items()),
        *(f"NOT WRITTEN: {name} is on record as having lost its replies." for name in done.missing),
        "Anyone can now recompute a bundle: sealrun verify BUNDLE --key K --revealed DIR"
        + (" --run-task" if done.pool.record.driven else ""),
    ]
    return Result(data, text=lambda: "\n".join(lines))
