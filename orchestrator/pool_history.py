"""Pools on record: their pool.json cannot be edited, and their items are known after they are gone.

An item's fingerprint would confirm a guess at it, so the list is encrypted to the pool key.
"""

import io
import secrets
from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import NamedTuple

from sealrun.manifests import upgrade
from sealrun.manifests.errors import BadEvidence, BadInput
from sealrun.manifests.evidence.facts import Exposed, Fingerprinted, Revealed, Sealed
from sealrun.manifests.evidence.ledger import Ledger
from sealrun.manifests.inputs.age import decrypt, encrypt
from sealrun.manifests.inputs.items import Item
from sealrun.manifests.inputs.pools import RECORD_FILE, Pool, PoolRecord
from sealrun.manifests.io.digests import sha256, sha256_json
from sealrun.manifests.io.files import read_bytes, write_file
from sealrun.manifests.progress import counted
from sealrun.manifests.workspace import Workspace
from sealrun.orchestrator.pools import files_of, open_pool


class Fingerprint(NamedTuple):
    content: str
    is_sealed: bool


def fingerprints(items: Sequence[Item]) -> list[Fingerprint]:
    each = counted("fingerprinting items", items)
    return [Fingerprint(sha256(item.content())[:32], item.split != "open") for item in each]


def _fact(record: PoolRecord) -> Sealed:
    # Without defaults, so that a field added by a later release changes no hash.
    rest = record.model_dump(mode="json", exclude_defaults=True, exclude={"public"})
    return Sealed(
        pool=record.name,
        pool_sha256=record.sha256,
        record_sha256=sha256_json(upgrade.pool_as_entered(rest)),
        public=record.public,
    )


def require_unedited(ledger: Ledger, pool: Pool) -> None:
    fact, digest = _fact(pool.record), pool.record.sha256
    known = [one for one in ledger.facts(Sealed) if one.pool_sha256 == digest]
    if digest in {one.pool_sha256 for one in ledger.facts(Revealed)}:
        known = [one.replace(public=True) for one in known]
    elif not known and fact.public:
        # Version 1 entered no pools, but it did enter how each was shown.
        shown = [e for e in ledger.facts(Exposed) if (e.pool_sha256, e.pool) == (digest, fact.pool)]
        known = [fact.replace(public=one.public) for one in shown[:1]]
    if known and fact not in known:
        raise _edited(pool)


def _edited(pool: Pool) -> BadInput:
    return BadInput(
        "is not as it was sealed",
        place=pool.folder / RECORD_FILE,
        hint="Undo the edit. `sealrun reveal` makes a pool public; to change one, seal again.",
    )


def enter_older_pools(workspace: Workspace, ledger: Ledger) -> None:
    """Those that version 1 sealed, or that were copied here. The ledger must be locked."""
    entered = {fact.pool_sha256 for fact in ledger.facts(Sealed)}
    listed = {fact.pool_sha256 for fact in ledger.facts(Fingerprinted)}
    facts = []
    for path in sorted(workspace.pools.glob(f"*/{RECORD_FILE}")):
        with suppress(BadInput):
            pool = Pool.load(path.parent)
            if pool.record.sha256 not in entered:
                require_unedited(ledger, pool)
                facts.append(_fact(pool.record))
            if pool.record.sha256 not in listed:
                _enter_fingerprints(workspace, ledger, pool, open_pool(workspace, pool))
            if pool.record.is_from_before_tasks:
                files_of(workspace, pool).upgrade()
    for fact in facts:
        ledger.add(fact, workspace.signer)


def enter_pool(workspace: Workspace, ledger: Ledger, pool: Pool, items: Sequence[Item]) -> None:
    """One that `seal` has just written, or found written already."""
    fact, known = _fact(pool.record), ledger.facts(Sealed)
    if fact not in known:
        if fact.replace(public=not fact.public) in known:
            raise _edited(pool)
        ledger.add(fact, workspace.signer)
    _enter_fingerprints(workspace, ledger, pool, items)


def _enter_fingerprints(
    workspace: Workspace, ledger: Ledger, pool: Pool, items: Sequence[Item]
) -> None:
    digest = pool.record.sha256
    if digest in {fact.pool_sha256 for fact in ledger.facts(Fingerprinted)}:
        return
    text = "".join(f"{one.content} {one.is_sealed:d}\n" for one in fingerprints(items))
    data = encrypt(text.encode(), workspace.pool_pub)
    # Clones may both write one, and no two encryptions are alike.
    path = workspace.fingerprints / f"{digest[:16]}-{secrets.token_hex(4)}.age"
    write_file(path, data)
    fact = Fingerprinted(path=workspace.relative(path), sha256=sha256(data), pool_sha256=digest)
    ledger.add(fact, workspace.signer)


def fingerprints_of(workspace: Workspace, ledger: Ledger, digest: str) -> list[Fingerprint] | None:
    """Of the pool with this hash, in its order. None if neither they nor the pool can be opened."""
    for fact in ledger.facts(Fingerprinted):
        if fact.pool_sha256 == digest:
            path, hint = workspace.root / fact.path, "Restore it from git or a backup."
            if not path.is_file() or sha256(data := read_bytes(path)) != fact.sha256:
                raise BadEvidence("is missing or was changed", place=path, hint=hint)
            if (text := decrypt(io.BytesIO(data), workspace.pool_key)) is not None:
                lines = map(str.split, text.decode().splitlines())
                return [Fingerprint(content, sealed == "1") for content, sealed in lines]
    with suppress(BadInput):
        return fingerprints(open_pool(workspace, workspace.pool_with_hash("", digest)))
    return None


def shown_elsewhere(
    workspace: Workspace, ledger: Ledger, row: str, attempts: Collection[int]
) -> list[Exposed]:
    """Where another clone may have shown this run's system its sealed items, under any name."""

    def overlaps(one: str, other: str) -> bool:
        if one == other:
            return True
        ours = theirs = None
        with suppress(BadInput):  # This clone may lack the pool key.
            ours, theirs = (fingerprints_of(workspace, ledger, digest) for digest in (one, other))
        if ours is None or theirs is None:
            return True
        sealed = {item.content for item in [i for i in ours if i.is_sealed] or ours}
        return any(item.content in sealed for item in theirs)

    found = {
        other.key: other
        for own in ledger.facts(Exposed)
        if own.row == row and own.attempt in attempts
        for other in ledger.unaware_of(own)
        if overlaps(own.pool_sha256, other.pool_sha256)
    }
    return list(found.values())
