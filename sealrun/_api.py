"""The public functions. Each imports what it needs when called, so `import sealrun` is quick."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterable, Mapping
from contextlib import suppress
from decimal import Decimal
from pathlib import Path
from typing import TYPE_CHECKING

from sealrun import _results as results
from sealrun._results import Result
from sealrun.manifests.errors import BadInput
from sealrun.manifests.progress import current_listener, warn

if TYPE_CHECKING:
    from sealrun.manifests.workspace import Workspace
    from sealrun.orchestrator.results.records import Rules

AnyPath = str | os.PathLike[str]


def _path(given: AnyPath | None) -> Path | None:
    return None if given is None else Path(given)


def _paths(given: AnyPath | Iterable[AnyPath]) -> list[Path]:
    return [Path(given)] if isinstance(given, str | os.PathLike) else list(map(Path, given))


def _names(given: str | Iterable[str]) -> list[str]:
    """Each may be several, with commas between them."""
    parts = [given] if isinstance(given, str) else map(str, given)
    return [name.strip() for part in parts for name in part.split(",")]


def _announce_overdue(folder: AnyPath | None) -> None:
    from sealrun.teardown.overdue import announce

    announce(_path(folder), warn)


def _workspace(folder: AnyPath | None) -> Workspace:
    from sealrun.manifests.workspace import Workspace

    _announce_overdue(folder)
    return Workspace.find(_path(folder))


def _rules(workspace: Workspace, profile: AnyPath | None, prices: AnyPath | None) -> Rules:
    from sealrun.orchestrator.results.records import Rules

    return Rules.given(workspace, _path(profile or None), os.fspath(prices) if prices else None)


def init(folder: AnyPath = ".") -> Result:
    """Make a workspace, with keys and the demo row and pool. Safe to call again."""
    from sealrun.orchestrator.commands.init import init

    _announce_overdue(folder)
    made = init(Path(folder))
    return Result({"workspace": str(made.root), "key_id": made.public_key.id})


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
    by: str | Iterable[str] = (),
    fields: Mapping[str, str] | None = None,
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
    from sealrun.orchestrator.commands import seal as sealing
    from sealrun.tasks.questions.scorers import Scorer

    more = _paths(scorer_files)
    chat = {
        "scorer": Scorer.given(os.fspath(scorer or ""), more) if scorer or more else None,
        "system_prompt": system or None,
        "max_tokens": max_tokens,
        "temperature": temperature,
        "top_p": top_p,
        "seed": seed,
        "stop": ([stop] if isinstance(stop, str) else list(stop)) or None,
        "template": template,
        "unused": _names(unused) or None,
        "targets": _names(targets) or None,
    }
    chat = {name: value for name, value in chat.items() if value is not None}
    source = sealing.Source(
        _paths(files), _paths(gold), fields, _names(columns), _names(skip), chat
    )
    by = [by] if isinstance(by, str) else list(by)
    if dry_run:
        found = None
        with suppress(BadInput):  # It needs none.
            found = None if public else _workspace(workspace)
        return Result(sealing.dry_run(found, source, by))
    if pool is None:
        raise BadInput("no pool is named", hint="Give --pool NAME, or --dry-run.")
    return Result(
        sealing.seal(
            _workspace(workspace),
            source,
            pool,
            public=public,
            long_over=long_over,
            long_ids=_path(long_ids),
            gap=gap,
            by=by,
        )
    )


def plan(
    row: str,
    *,
    workspace: AnyPath | None = None,
    pool: str | None = None,
    node: str | None = None,
    sandbox: str | None = None,
    lease: str | float | None = None,
    budget_usd: Decimal | float | None = None,
    again: str | None = None,
) -> Result:
    """Show what `measure` would rent, run and spend. Spends nothing."""
    from sealrun.orchestrator.plan.preview import preview
    from sealrun.orchestrator.plan.request import RunRequest

    request = RunRequest(row, "measure", pool, node, again=again).within(sandbox, lease, budget_usd)
    return Result(preview(_workspace(workspace), request))


def measure(
    row: str,
    *,
    workspace: AnyPath | None = None,
    pool: str | None = None,
    node: str | None = None,
    sandbox: str | None = None,
    lease: str | float | None = None,
    budget_usd: Decimal | float | None = None,
    again: str | None = None,
    resume: bool = False,
    stop: threading.Event | None = None,
) -> Result:
    """Run every gate, stream the pool and tear down. Setting `stop` acts as Ctrl-C does."""
    from sealrun.orchestrator.attempt.reap import release_overdue
    from sealrun.orchestrator.attempt.run import attempt
    from sealrun.orchestrator.plan.request import RunRequest
    from sealrun.orchestrator.plan.retry import resume_request

    found = _workspace(workspace)
    request = RunRequest(row, "measure", pool, node, again=again).within(sandbox, lease, budget_usd)
    if resume:
        release_overdue(found, request, current_listener())
        request = resume_request(found, request)
    return results.of_attempt(attempt(found, request, current_listener(), stop))


def smoke(
    row: str,
    *,
    workspace: AnyPath | None = None,
    pool: str | None = None,
    node: str | None = None,
    sandbox: str | None = None,
    lease: str | float | None = None,
    budget_usd: Decimal | float | None = None,
    stop: threading.Event | None = None,
    draft: bool = False,
) -> Result:
    """Run every gate and tear down. The pool is never opened."""
    from sealrun.orchestrator.attempt.run import attempt
    from sealrun.orchestrator.plan.request import RunRequest

    request = RunRequest(row, "smoke", pool, node, draft=draft).within(sandbox, lease, budget_usd)
    return results.of_attempt(attempt(_workspace(workspace), request, current_listener(), stop))


def campaign(
    rows: str | Iterable[str] | None = None,
    *,
    pool: str,
    workspace: AnyPath | None = None,
    parallel: int = 1,
    budget_usd: Decimal | float | None = None,
    node: str | None = None,
    sandbox: str | None = None,
    lease: str | float | None = None,
    retry: bool = False,
    again: str | None = None,
) -> Result:
    """Measure these rows, or else all but the demos, under one budget. Then audit and rank."""
    from sealrun.orchestrator.commands.campaign.run import run_campaign
    from sealrun.orchestrator.plan.request import RunRequest

    names = None if rows is None else [rows] if isinstance(rows, str) else list(rows)
    request = RunRequest("", "measure", pool, node, again=again).within(sandbox, lease, budget_usd)
    return results.of_campaign(
        run_campaign(
            _workspace(workspace), names, request, parallel, current_listener(), retry=retry
        )
    )


def verify(
    folder: AnyPath,
    *,
    workspace: AnyPath | None = None,
    key: AnyPath | None = None,
    authority: AnyPath | None = None,
    revealed: AnyPath | None = None,
    scorer: AnyPath | Iterable[AnyPath] | None = None,
) -> Result:
    """Check an attempt offline, against `key` or else the workspace's. Raises BadEvidence."""
    from sealrun.orchestrator.commands.verify import verify

    _announce_overdue(workspace)
    given = _path(workspace), _path(key), _path(authority), _path(revealed)
    return results.of_verification(verify(Path(folder), *given, _paths(scorer or ())))


def audit(
    *, workspace: AnyPath | None = None, live: bool = False, head: str | None = None
) -> Result:
    """Check every signature, that no attempt is missing, and that every node is gone."""
    from sealrun.teardown.audit import audit

    return results.of_audit(audit(_workspace(workspace), live=live, head=head))


def reap(
    *,
    workspace: AnyPath | None = None,
    dry_run: bool = False,
    kept: bool = False,
    any_workspace: bool = False,
    reenter: bool = False,
    adopt: bool = False,
    lost: str | None = None,
    traces_removed: str | None = None,
) -> Result:
    """Finish dead attempts, and release what is left."""
    from sealrun.orchestrator.attempt.reap import reap

    found = _workspace(workspace)
    return results.of_reap(
        reap(
            found,
            current_listener(),
            dry_run=dry_run,
            kept=kept,
            any_workspace=any_workspace,
            reenter=reenter,
            adopt=adopt,
            lost=lost,
            traces_removed=traces_removed,
        )
    )


def score(
    folder: AnyPath,
    *,
    workspace: AnyPath | None = None,
    profile: AnyPath | None = None,
    prices: AnyPath | None = None,
) -> Result:
    """Work out a run's scores, and sign them into the attempt."""
    from sealrun.orchestrator.results.records import score

    found, path = _workspace(workspace), Path(folder)
    return results.of_score(score(found, path, _rules(found, profile, prices)), path)


def report(
    folder: AnyPath | None = None,
    *,
    workspace: AnyPath | None = None,
    out: AnyPath | None = None,
    profile: AnyPath | None = None,
    prices: AnyPath | None = None,
) -> Result:
    """Write an attempt's report or, without a folder, the board."""
    from sealrun.orchestrator.render.publish import write_board, write_report

    found = _workspace(workspace)
    rules = _rules(found, profile, prices)
    if folder is None:
        return results.of_board(*write_board(found, rules, _path(out)))
    return results.of_report(*write_report(found, Path(folder), rules, _path(out)))


def gap(pool: str, *, workspace: AnyPath | None = None, freeze: bool = False) -> Result:
    """Work out G, the field's median gap. With `freeze`, the pool is scored under it."""
    from sealrun.tasks.jevbench.gap import field_gap

    return Result(field_gap(_workspace(workspace), pool, freeze=freeze).model_dump())


def export(
    folder: AnyPath,
    *,
    workspace: AnyPath | None = None,
    out: AnyPath | None = None,
    profile: AnyPath | None = None,
    prices: AnyPath | None = None,
) -> Result:
    """Write a bundle for the public: the report and its evidence, with no private file."""
    from sealrun.orchestrator.render.publish import export

    found = _workspace(workspace)
    bundle = export(found, Path(folder), _rules(found, profile, prices), _path(out))
    return Result({"dir": str(bundle), "key_id": found.public_key.id})
