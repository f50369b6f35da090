"""Where a submission stands among the workspace's pools, names and authors."""

import re
import tomllib
import unicodedata
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from sealrun.manifests.errors import BadInput, StillNeeded
from sealrun.manifests.evidence.facts import Opened, Registered, Revealed
from sealrun.manifests.evidence.ledger import Ledger
from sealrun.manifests.inputs.pools import RECORD_FILE, Pool
from sealrun.manifests.inputs.row import ROW_FILE, Row, Submission
from sealrun.manifests.io.files import read_text
from sealrun.manifests.workspace import Workspace
from sealrun.orchestrator.commands.accept.asks import Ask
from sealrun.orchestrator.plan import bundled
from sealrun.orchestrator.plan.registration import was_sent_items
from sealrun.orchestrator.prompting import unfit
from sealrun.orchestrator.results.amendments import Document

# A row's pages lie in a folder of its name, beside the board's own files.
_OF_THE_BOARD = re.compile(
    r"pictures|pools|bundles|rows|assets|.*\.(html|md|jsonl?|csv|svg|css|js|txt|pub|xml)?"
)
_RENAME = "submit it under a new name"


def person(name: object) -> str:
    """Without regard to case, spacing or Unicode form."""
    folded = unicodedata.normalize(
        "NFKC", unicodedata.normalize("NFKC", str(name or "")).casefold()
    )
    return "".join(c for c in folded if c.isprintable() and not c.isspace()).removeprefix("@")


def is_anothers(submission: dict[str, Any], by: str | None) -> bool:
    return bool(by and submission.get("by")) and person(by) != person(submission["by"])


def written_row(workspace: Workspace, name: str) -> dict[str, Any]:
    """Checked only in its [submission], and empty if there is none to be read."""
    with suppress(BadInput, ValueError):
        row = tomllib.loads(read_text(workspace.rows / name / ROW_FILE))
        Submission.model_validate(row.get("submission", {}))
        return row
    return {}


def submission_of(row: dict[str, Any]) -> dict[str, Any]:
    return dict(row.get("submission", {}))


def demo_pools() -> set[str]:
    return {path.name.partition(".")[0] for path in bundled.POOLS.iterdir()}


def choose_pool(
    workspace: Workspace, ledger: Ledger, row: Row, flag: str | None
) -> tuple[str, Pool | None, str]:
    """Its name, the pool unless it is a bundled one that is sealed later, and why that one."""
    retired = {fact.pool_sha256 for fact in ledger.facts(Revealed)}
    pools = {p.parent.name: Pool.load(p.parent) for p in workspace.pools.glob(f"*/{RECORD_FILE}")}
    live = {name: pool for name, pool in pools.items() if pool.record.sha256 not in retired}
    usable = live.keys() | (demo_pools() - pools.keys())
    own = {name: live[name].record for name in sorted(live.keys() - demo_pools())}
    # `sealrun new` writes a demo pool into a row, and no author means to be ranked on that.
    is_left_over = row.pool in demo_pools() and not all(unfit(row, one) for one in own.values())
    if name := flag or workspace.settings.intake.pool:
        if name not in usable:
            cause = f"the pool {name!r} is retired"
            cause = cause if name in pools else f"the workspace holds no pool {name!r}"
            hint = f"Give --pool, or `pool` under [intake], one of: {', '.join(live)}."
            raise StillNeeded(cause, hint=hint)  # No fault of the author's.
        why = "--pool names it" if flag else "[intake] names it"
    elif row.pool and row.pool in usable and not is_left_over:
        name, why = row.pool, "the row names it"
    elif own:
        name = max(own, key=lambda n: (not own[n].public, not unfit(row, own[n]), own[n].sealed_at))
        why = f"it is the workspace's {'newest' if len(own) > 1 else 'only'} pool"
    else:
        name = "demo" if "demo" in live and not unfit(row, live["demo"].record) else "demo-chat"
        why = "the workspace has no pool of its own"
    if row.pool not in (None, name):
        why += f", though the row names {row.pool}"
    return name, live.get(name), why


def name_asks(
    workspace: Workspace, ledger: Ledger, name: str, old: dict[str, Any], by: str | None
) -> Iterator[Ask]:
    """`old` is the row that has this very name."""
    folded, first = name.casefold(), submission_of(old)
    folders = (workspace.rows, workspace.runs, workspace.registrations)
    taken = {path.name for folder in folders for path in folder.glob("*")}
    taken |= {*bundled.bundled_rows(), *(fact.row for fact in ledger.facts(Opened))}
    if name in ledger.withdrawn():
        yield Ask("name", name, f"the row of that name was withdrawn; {_RENAME}", None)
    elif not first.get("sha256"):
        if _OF_THE_BOARD.fullmatch(folded):
            yield Ask("name", name, f"the board could have a file of that name; {_RENAME}", None)
        elif folded in map(str.casefold, taken):
            yield Ask("name", name, f"another row has or had that name; {_RENAME}", None)
    elif is_anothers(first, by):
        yield Ask("name", name, f"it is the name of another account's row; {_RENAME}", None)
    elif was_sent_items(ledger, name):
        yield Ask("name", name, f"the row of that name has been sent items; {_RENAME}", None)
    elif any(key[0] == name for key in ledger.attempts(Opened) - ledger.closed().keys()):
        yield Ask("name", name, "an attempt of that row is open; try again when it ends", None)
    elif not (by and first.get("by")):
        why = f"without --by both times, nothing shows that the row is this author's; {_RENAME}"
        yield Ask("replace", name, why, "replace")


def author_asks(
    workspace: Workspace, ledger: Ledger, name: str, pool: str, by: str | None, author: str | None
) -> Iterator[Ask]:
    if (most := workspace.settings.intake.per_author) is None:
        return
    if not (who := person(by or author)):
        why = "submissions are limited by author, and it names none; set `author`, or give --by"
        yield Ask("per_author", None, why, "per_author")
        return
    names = (path.parent.name for path in workspace.rows.glob(f"*/{ROW_FILE}"))
    rows = [(other, written_row(workspace, other)) for other in names]
    # A registration outlives the row's folder.
    for fact in ledger.facts(Registered):
        frozen = Document.read(workspace, fact).registration
        rows.append((fact.row, frozen.terms.row | {"pool": frozen.pool}))
    if any(other == name and row.get("pool") == pool for other, row in rows):
        return  # It takes its own place.
    counted = set()
    for other, row in rows:
        if row.get("pool") == pool and (sent := submission_of(row)):
            # Anybody can write another's account as `author`, to use up its share.
            claimed = None if by and sent.get("by") else row.get("author")
            if who in (person(sent.get("by")), person(claimed)):
                counted.add(other)
    if len(counted) >= most:
        why = f"the limit is {most} for each author on the pool {pool!r}"
        why += f", and this one has sent {', '.join(sorted(counted))}" if counted else ""
        yield Ask("per_author", by or author, why, "per_author")
