"""`sealrun reveal`: retiring a pool, and publishing its items, its gold and every run's replies."""

import shutil
from dataclasses import dataclass, field
from pathlib import Path

from sealrun.manifests.errors import BadInput
from sealrun.manifests.evidence.ledger import Exposed, Ledger, Opened, Revealed, ScorerAmended
from sealrun.manifests.inputs.pools import RECORD_FILE, Pool
from sealrun.manifests.io.digests import sha256_file
from sealrun.manifests.io.files import write_file
from sealrun.manifests.pool_history import (
    REVEALED_FILE,
    enter_older_pools,
    fingerprints_of,
    require_unedited,
)
from sealrun.manifests.workspace import Workspace
from sealrun.orchestrator.scoring.recompute import ITEMS_FILE, replies_file


@dataclass
class Reveal:
    pool: Pool
    folder: Path
    # By live pool, how many of its items are now public.
    shared: dict[str, int]
    runs: list[str] = field(default_factory=list)
    # Attempts whose replies are not here as they were signed. Another clone may have them.
    missing: list[str] = field(default_factory=list)


def reveal(workspace: Workspace, name: str, out: Path, *, include_shared: bool = False) -> Reveal:
    """Safe to repeat, which adds the replies of further runs."""
    pool, out = workspace.pool(name), out.resolve()
    plaintext, digest = pool.plaintext(workspace.pool_key), pool.record.sha256
    _require_free(workspace, out, digest)
    with workspace.locked_ledger() as ledger:
        require_unedited(ledger, pool)
        _require_no_open_attempt(workspace, ledger, digest)
        enter_older_pools(workspace, ledger)
        done, scorers = Reveal(pool, out, {}), _own_scorers(workspace, ledger, pool)
        if digest not in {fact.pool_sha256 for fact in ledger.facts(Revealed)}:
            done.shared = _shared_with_live_pools(workspace, ledger, pool)
            if done.shared and not include_shared:
                listed = ", ".join(f"{n!r} ({count:,} items)" for n, count in done.shared.items())
                raise BadInput(
                    f"shares items with pools that are still sealed: {listed}",
                    place=pool.folder,
                    mend="Wait until those are retired too, or give --include-shared.",
                )
            # On record first: a pool that is half written out is no secret any more.
            ledger.add(Revealed(pool=name, pool_sha256=digest), workspace.signer)
    write_file(pool.folder / REVEALED_FILE, b"This pool's items are public.\n")
    write_file(out / ".gitattributes", b"* -text\n")
    write_file(out / ITEMS_FILE, plaintext)
    for file, source in scorers.items():
        write_file(out / file, source)
    for fact in ledger.facts(Exposed):
        if fact.pool_sha256 == digest:
            _add_replies(workspace, fact, done)
    return done


def _own_scorers(workspace: Workspace, ledger: Ledger, pool: Pool) -> dict[str, bytes]:
    later = [f.to for f in ledger.facts(ScorerAmended) if f.pool_sha256 == pool.record.sha256]
    digests = filter(None, (one.scorer_sha256 for one in (pool.record.chat, *later) if one))
    sealed, files = pool.record.chat and pool.record.chat.scorer_sha256, dict[str, bytes]()
    for digest in digests:
        stem = "scorer" if digest == sealed else f"scorer-{digest[:12]}"
        files |= pool.scorer(digest, workspace.pool_key).published(stem)
    return files


def _require_free(workspace: Workspace, out: Path, digest: str) -> None:
    items = out / ITEMS_FILE
    is_same_pool = items.is_file() and sha256_file(items) == digest
    is_taken = out.exists() and (not out.is_dir() or any(out.iterdir()))
    if out.is_relative_to(workspace.runs) or (is_taken and not is_same_pool):
        cause = "is not an empty folder outside runs/"
        raise BadInput(cause, place=out, mend="Give another folder with --out.")


def _require_no_open_attempt(workspace: Workspace, ledger: Ledger, digest: str) -> None:
    closed = ledger.closed()
    for fact in ledger.facts(Opened):
        folder = workspace.attempt(*fact.key)
        if fact.key not in closed and folder.path.is_dir() and folder.pool().sha256 == digest:
            mend = "Let it end, or run `sealrun reap` if it has died."
            raise BadInput("is still at work on the pool", place=folder.path, mend=mend)


def _shared_with_live_pools(workspace: Workspace, ledger: Ledger, pool: Pool) -> dict[str, int]:
    own = {one.content for one in fingerprints_of(workspace, ledger, pool.record.sha256) or ()}
    shared = {}
    for path in sorted(workspace.pools.glob(f"*/{RECORD_FILE}")):
        other = workspace.pool(path.parent.name)
        require_unedited(ledger, other)
        if other.folder != pool.folder and not other.record.public:
            theirs = fingerprints_of(workspace, ledger, other.record.sha256)
            if theirs is None:
                other.open(workspace.pool_key)  # Raises, and says why.
            if count := sum(one.content in own for one in theirs or ()):
                shared[other.folder.name] = count
    return shared


def _add_replies(workspace: Workspace, fact: Exposed, done: Reveal) -> None:
    folder = workspace.attempt(*fact.key)
    name, signed = workspace.relative(folder.path), None
    if folder.receipt_file.exists():
        signed = folder.receipt(workspace.public_key).private.get("private/raw.jsonl")
        if signed is None:
            return
    if not folder.raw_file.is_file() or sha256_file(folder.raw_file) != signed:
        done.missing.append(name)
        return
    target = replies_file(done.folder, *fact.key)
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(folder.raw_file, target)
    done.runs.append(name)
