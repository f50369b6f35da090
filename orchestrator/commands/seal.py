"""Sealing a pool."""

import json
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pydantic_core import to_jsonable_python

from sealrun.manifests.errors import BadInput
from sealrun.manifests.inputs.groups import OTHER, checked_breakdowns, groups_of
from sealrun.manifests.inputs.item_format import Ids
from sealrun.manifests.inputs.items import Items
from sealrun.manifests.inputs.pools import LONG_OVER_BYTES, MOST_AT_ONCE
from sealrun.manifests.inputs.row import Row
from sealrun.manifests.io.files import read_text
from sealrun.manifests.io.json_text import as_typed
from sealrun.manifests.io.tables import SEPARATORS
from sealrun.manifests.progress import counted, warn
from sealrun.manifests.workspace import Workspace, usable_name
from sealrun.orchestrator.contracts.driver import TriedFolder
from sealrun.orchestrator.pool_history import enter_older_pools, enter_pool
from sealrun.orchestrator.pools import (
    ReadItems,
    Source,
    SourceReader,
    is_driven,
    refuse_for_a_folder,
    write_pool,
)
from sealrun.orchestrator.prompting import needs_of, prompter, protocol_of
from sealrun.orchestrator.secret_files import keep_out_of_git
from sealrun.orchestrator.tasks import TaskFailed, load_task, running


def seal(
    workspace: Workspace,
    source: Source,
    name: str,
    *,
    public: bool = False,
    long_over: int | None = None,
    long_ids: Path | None = None,
    gap: float = 0,
    concurrency: int = 1,
    throughput: bool = False,
    by: Sequence[str] = (),
) -> dict[str, Any]:
    """The pool's record, and what only the one who seals it is told."""
    if long_over is not None and long_over < 1:
        raise BadInput("`long_over` is below 1", hint="See docs/pools.md.")
    if long_over and long_ids:
        raise BadInput("--long-over and --long-ids exclude each other", hint="Give one of them.")
    if not -100 <= gap <= 100:
        raise BadInput(f"--gap is {gap}", hint="Give it in points, from -100 to 100.")
    if type(concurrency) is not int or not 1 <= concurrency <= MOST_AT_ONCE:
        hint = f"Give a whole number of requests, from 1 to {MOST_AT_ONCE:,}."
        raise BadInput(f"--concurrency is {concurrency!r:.80}", hint=hint)
    if type(throughput) is not bool:
        raise BadInput(f"`throughput` is {throughput!r:.80}", hint="Give True or False.")
    folder = workspace.pools / usable_name(name, "pool")
    if is_driven(source):
        refuse_for_a_folder(
            {"--by": by, "--long-over": long_over, "--long-ids": long_ids, "--gap": gap}
        )
        if any(folder.resolve() == given.resolve() for given in source.files):
            hint = "Move the task out of pools/, or choose another name with --pool."
            raise BadInput("is where the sealed pool would go", place=folder, hint=hint)
    read, in_git = _read(None if public else workspace, name, source, long_ids)
    long = _listed_ids(long_ids, read.items) if long_ids else long_over or LONG_OVER_BYTES
    with running(read.task.name):
        with workspace.locked_ledger() as ledger:
            enter_older_pools(workspace, ledger)
            key = workspace.pool_pub
            pool = write_pool(
                folder,
                read,
                key,
                public=public,
                long=long,
                gap=gap,
                concurrency=concurrency,
                throughput=throughput,
                by=by,
            )
            enter_pool(workspace, ledger, pool, read.items)
        told = _told(read, pool.record.breakdowns) | {"dir": str(pool.folder), "in_git": in_git}
    # Our own tasks' keys have always stood at the top.
    ours = {} if read.task.package else pool.record.description
    return ours | pool.record.model_dump(mode="json") | told


def _read(
    workspace: Workspace | None, pool: str, source: Source, long_ids: Path | None
) -> tuple[ReadItems, list[str]]:
    """With a workspace, the files are kept out of git. One that is refused is no less secret."""
    reader = SourceReader(source)
    try:
        read = reader.read()
    finally:
        paths = [*reader.paths, *filter(None, [long_ids])]
        in_git = keep_out_of_git(workspace, pool, paths, warn, reader.folder) if workspace else []
    return read, in_git


def dry_run(workspace: Workspace | None, source: Source, by: Sequence[str] = ()) -> dict[str, Any]:
    """What `seal` would tell, and the first request as a row without settings is sent it."""
    if is_driven(source):
        refuse_for_a_folder({"--by": by})
    try:
        return _tried(_read(workspace, "", source, None)[0], by)
    except TaskFailed as error:
        # A dry run shows an item anyway.
        cause = f"{error.cause}: {str(error.__context__)[:400]}"
        raise BadInput(cause, place=error.place, hint="Correct the task.") from None


def _tried(read: ReadItems, by: Sequence[str]) -> dict[str, Any]:
    items = read.items
    with running(read.task.name):
        told = _told(read, checked_breakdowns(items, by))
        route, body = _first_request(read)
    return {
        "dry_run": True,
        "task": read.task.model_dump(),
        "items": len(items),
        "with_gold": sum(item.expected is not None for item in items),
        **told,
        "route": route,
        "request": json.loads(body),
        "body": body,
        "first_target": to_jsonable_python(items[0].expected),
    }


def _first_request(read: ReadItems) -> tuple[str, str]:
    if isinstance(read.reader, TriedFolder):
        route, request = read.reader.first_request
        return route, as_typed(request).decode()
    name, row = read.task.name, {"serve": {"command": ["-"], "port": 8000}}
    needs_of(name, read.items if read.task.package else read.items[:1], [])
    protocol = protocol_of(Row.model_validate(row | {"protocol": load_task(name).protocol}))
    return protocol.route, protocol.request(prompter(name)(read.items[0])).body.decode()


def _told(read: ReadItems, breakdowns: Sequence[str]) -> dict[str, Any]:
    items, assumed = read.items, read.assumed
    groups: dict[str, dict[str, int]] = {}
    pairs = Counter(pair for own in groups_of(items, breakdowns) for pair in own)
    for (breakdown, group), count in sorted(pairs.items()):
        groups.setdefault(breakdown, {})[group] = count
        if group == OTHER:
            assumed[f"a {breakdown} that is absent, rare or unfit to publish is {OTHER}"] = count
    tiers, splits, unsent = Counter[str](), Counter[str](), set[str]()
    for item in counted("counting items", items):
        tiers[item.tier or "standard"] += 1
        splits[item.split or "sealed"] += 1
        unsent.update(item.unsent_keys)
    counts = {"tiers": dict(tiers), "splits": dict(splits), "groups": groups}
    return counts | {"assumed": dict(assumed), "unsent": sorted(unsent)} | read.reader.told


def _listed_ids(path: Path, items: Items) -> set[str]:
    known, listed = Ids(items.ids), set()
    for number, line in enumerate(read_text(path).split("\n"), 1):
        # As a spreadsheet saves one column.
        identifier = line.strip().strip(f'{SEPARATORS}"')
        if found := known.find(line) or known.find(identifier):
            listed.add(found)
        elif identifier and (listed or identifier.lower() not in ("id", "task_id")):
            cause, hint = f"no item has the id {identifier[:80]!r}", "List one id on each line."
            raise BadInput(cause, place=f"{path}, line {number}", hint=hint)
    if not listed:
        hint = "Export it again. If no item is to count as very long, give a large --long-over."
        raise BadInput("lists no ids", place=path, hint=hint)
    return listed
