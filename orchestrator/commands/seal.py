"""Sealing a pool."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from sealrun.manifests.errors import BadInput
from sealrun.manifests.inputs.groups import OTHER, checked_breakdowns, groups_of
from sealrun.manifests.inputs.item_files import read_items
from sealrun.manifests.inputs.item_format import Assumed, Ids
from sealrun.manifests.inputs.items import Items
from sealrun.manifests.inputs.pools import LONG_OVER_BYTES, Pool
from sealrun.manifests.inputs.row import Row
from sealrun.manifests.io.files import read_text
from sealrun.manifests.io.tables import SEPARATORS
from sealrun.manifests.pool_history import enter_older_pools, enter_pool
from sealrun.manifests.progress import counted, warn
from sealrun.manifests.secret_files import keep_out_of_git
from sealrun.manifests.workspace import Workspace, usable_name
from sealrun.orchestrator.protocols.registry import protocol_of
from sealrun.tasks.questions.items import ChatItem


@dataclass(frozen=True)
class Source:
    """The files, and how to read them."""

    files: Sequence[Path]
    gold: Sequence[Path] = ()
    fields: Mapping[str, str] | None = None
    columns: Sequence[str] = ()
    skip: Sequence[str] = ()
    # The Scorer, the prompts, the generation settings, --unused and --targets, where given.
    chat: Mapping[str, Any] = field(default_factory=dict)

    def read(self, assumed: Assumed) -> Items:
        if not self.files:
            raise BadInput("no file of items is given", hint="See docs/pools.md.")
        return read_items(
            self.files,
            self.gold,
            self.fields,
            assumed,
            self.chat,
            columns=self.columns,
            skip=self.skip,
        )


def seal(
    workspace: Workspace,
    source: Source,
    name: str,
    *,
    public: bool = False,
    long_over: int | None = None,
    long_ids: Path | None = None,
    gap: float = 0,
    by: Sequence[str] = (),
) -> dict[str, Any]:
    """The pool's record, and what only the one who seals it is told."""
    if long_over is not None and long_over < 1:
        raise BadInput("`long_over` is below 1", hint="See docs/pools.md.")
    if long_over and long_ids:
        raise BadInput("--long-over and --long-ids exclude each other", hint="Give one of them.")
    if not -100 <= gap <= 100:
        raise BadInput(f"--gap is {gap}", hint="Give it in points, from -100 to 100.")
    folder = workspace.pools / usable_name(name, "pool")
    items, assumed, in_git = _read(None if public else workspace, name, source, long_ids)
    long = _listed_ids(long_ids, items) if long_ids else long_over or LONG_OVER_BYTES
    scorer = source.chat["scorer"].bundle if "scorer" in source.chat else None
    with workspace.locked_ledger() as ledger:
        enter_older_pools(workspace, ledger)
        key = workspace.pool_pub
        pool = Pool.seal(
            folder, items, key, public=public, long=long, gap=gap, by=by, scorer=scorer
        )
        enter_pool(workspace, ledger, pool, items)
    told = _told(items, pool.record.breakdowns, assumed) | _of_scorer(source) | {"in_git": in_git}
    return pool.record.model_dump(mode="json") | {"dir": str(pool.folder)} | told


def _read(
    workspace: Workspace | None, pool: str, source: Source, long_ids: Path | None
) -> tuple[Items, Assumed, list[str]]:
    """With a workspace, the files are kept out of git. One that is refused is no less secret."""
    try:
        items = source.read(assumed := Assumed())
    finally:
        read = [*source.files, *source.gold, *filter(None, [long_ids])]
        read += source.chat["scorer"].paths if "scorer" in source.chat else []
        in_git = keep_out_of_git(workspace, pool, read, warn) if workspace else []
    return items, assumed, in_git


def dry_run(workspace: Workspace | None, source: Source, by: Sequence[str] = ()) -> dict[str, Any]:
    """What `seal` would tell, and the first request as a row without settings is sent it."""
    items, assumed, _ = _read(workspace, "", source, None)
    first, told = items[0], _told(items, checked_breakdowns(items, by), assumed)
    chat = first.sealrun.public.model_dump(mode="json") if isinstance(first, ChatItem) else None
    row = {"serve": {"command": ["-"], "port": 8000}} | ({"protocol": "chat"} if chat else {})
    protocol = protocol_of(Row.model_validate(row))
    body = protocol.request(first).body.decode()
    return {
        "dry_run": True,
        "items": len(items),
        "with_gold": sum(item.expected is not None for item in items),
        "chat": chat,
        **told,
        **_of_scorer(source),
        "route": protocol.route,
        "request": json.loads(body),
        "body": body,
        "first_target": first.expected,
    }


def _of_scorer(source: Source) -> dict[str, Any]:
    return dict(source.chat["scorer"].told) if "scorer" in source.chat else {}


def _told(items: Items, breakdowns: Sequence[str], assumed: Assumed) -> dict[str, Any]:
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
    return counts | {"assumed": dict(assumed), "unsent": sorted(unsent)}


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
