"""`sealrun reveal`: retiring a pool, and publishing its items, its gold and every run's replies."""

import sys
from dataclasses import dataclass, field
from pathlib import Path

from sealrun.manifests.differences import REVEALED_FILE, Mismatch, differences
from sealrun.manifests.errors import BadEvidence, BadInput
from sealrun.manifests.evidence.attempts import RAW_FILE, AttemptFolder
from sealrun.manifests.evidence.facts import Exposed, Opened, Revealed
from sealrun.manifests.evidence.ledger import Ledger
from sealrun.manifests.inputs.pools import RECORD_FILE, Pool
from sealrun.manifests.io.digests import has_sha256, sha256_file
from sealrun.manifests.io.files import is_partial, read_bytes, read_chunks, write_file
from sealrun.manifests.replies import keep_older_replies, raw_file_of
from sealrun.manifests.workspace import PULL_OR_ADOPT, Workspace
from sealrun.orchestrator.pool_history import (
    enter_older_pools,
    fingerprints_of,
    require_unedited,
)
from sealrun.orchestrator.pools import files_of, open_pool
from sealrun.orchestrator.results.recompute import ITEMS_FILE, replies_file
from sealrun.orchestrator.tasks import running

_AS_THEY_ARE = b"* -text\n"


@dataclass
class Reveal:
    pool: Pool
    folder: Path
    # By live pool, how many of its items are now public.
    shared: dict[str, int]
    runs: list[str] = field(default_factory=list)
    # Attempts whose replies are on record as lost.
    missing: list[str] = field(default_factory=list)


def reveal(workspace: Workspace, name: str, out: Path, *, include_shared: bool = False) -> Reveal:
    """Safe to repeat, which also adds the replies of later runs."""
    pool, out = workspace.pool(name), out.resolve()
    plaintext, digest = pool.plaintext(workspace.pool_key), pool.record.sha256
    _require_free(workspace, out, digest)
    with workspace.locked_ledger() as ledger:
        require_unedited(ledger, pool)
        _require_no_open_attempt(workspace, ledger, digest)
        enter_older_pools(workspace, ledger)
        with running(pool.record.task.name):
            files = files_of(workspace, pool).published(ledger)
        done = Reveal(pool, out, {})
        keep_older_replies(workspace, ledger)
        replies = _replies(workspace, ledger, done)
        if digest not in {fact.pool_sha256 for fact in ledger.facts(Revealed)}:
            done.shared = _shared_with_live_pools(workspace, ledger, pool)
            if done.shared and not include_shared:
                listed = ", ".join(f"{n!r} ({count:,} items)" for n, count in done.shared.items())
                raise BadInput(
                    f"shares items with pools that are still sealed: {listed}",
                    place=pool.folder,
                    hint="Wait until those are retired too, or give --include-shared.",
                )
            # On record first: a pool that is half written out is no secret any more.
            ledger.add(Revealed(pool=name, pool_sha256=digest), workspace.signer)
    write_file(pool.folder / REVEALED_FILE, b"This pool's items are public.\n")
    write_file(out / ".gitattributes", _AS_THEY_ARE)
    write_file(out / ITEMS_FILE, plaintext)
    for file, data in files.items():
        write_file(out / file, data)
    for folder in replies:
        write_file(replies_file(out, *folder.key), read_chunks(folder.raw_file, most=sys.maxsize))
        done.runs.append(workspace.relative(folder.path))
    for path in filter(is_partial, out.rglob(".*")):
        path.unlink()
    return done


def _is_our_start(path: Path) -> bool:
    """What a `reveal` leaves that is killed before the items are written."""
    return is_partial(path) or (path.name == ".gitattributes" and read_bytes(path) == _AS_THEY_ARE)


def _require_free(workspace: Workspace, out: Path, digest: str) -> None:
    items = out / ITEMS_FILE
    is_same_pool = items.is_file() and sha256_file(items) == digest
    is_taken = out.exists() and (not out.is_dir() or not all(map(_is_our_start, out.iterdir())))
    if out.is_relative_to(workspace.runs) or (is_taken and not is_same_pool):
        cause = "is not an empty folder outside runs/"
        raise BadInput(cause, place=out, hint="Give another folder with --out.")


def _require_no_open_attempt(workspace: Workspace, ledger: Ledger, digest: str) -> None:
    closed = ledger.closed()
    for fact in ledger.facts(Opened):
        folder = workspace.attempt(*fact.key)
        if fact.key not in closed and folder.path.is_dir() and folder.pool().sha256 == digest:
            ours = "Let it end, or run `sealrun reap` if it has died."
            hint = ours if workspace.made_here(folder) else PULL_OR_ADOPT
            raise BadInput("is still at work on the pool", place=folder.path, hint=hint)


def _shared_with_live_pools(workspace: Workspace, ledger: Ledger, pool: Pool) -> dict[str, int]:
    own = {one.content for one in fingerprints_of(workspace, ledger, pool.record.sha256) or ()}
    shared = {}
    for path in sorted(workspace.pools.glob(f"*/{RECORD_FILE}")):
        other = workspace.pool(path.parent.name)
        require_unedited(ledger, other)
        if other.folder != pool.folder and not other.record.public:
            theirs = fingerprints_of(workspace, ledger, other.record.sha256)
            if theirs is None:
                open_pool(workspace, other)  # Raises, and says why.
            if count := sum(one.content in own for one in theirs or ()):
                shared[other.folder.name] = count
    return shared


def _replies(workspace: Workspace, ledger: Ledger, done: Reveal) -> list[AttemptFolder]:
    """Raises unless all are here as they were signed, since a pool is retired only once."""
    gone = {one.folder.key for one in differences(workspace, ledger, Mismatch.REPLIES_MISSING)}
    found, lost = [], (gone & ledger.lost_replies()) | {*ledger.lost_attempts()}
    for fact in ledger.facts(Exposed):
        folder = workspace.attempt(*fact.key)
        if fact.pool_sha256 != done.pool.record.sha256:
            continue
        if fact.key in lost:
            done.missing.append(workspace.relative(folder.path))
        elif not folder.receipt_file.exists():
            hint = 'Restore it from git, or run `sealrun reap --lost "REASON"`.'
            raise BadEvidence("is in the ledger, but is missing", place=folder.path, hint=hint)
        elif digest := folder.receipt(workspace.public_key).private.get(RAW_FILE):
            path = raw_file_of(workspace, folder, digest)
            if not has_sha256(path, digest):
                hint = "Delete it, and it is made again from replies/."
                raise BadEvidence("is not the file that was signed", place=path, hint=hint)
            found.append(folder)
    return found
