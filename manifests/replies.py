"""Every attempt's replies, compressed and encrypted to the pool key, among the committed files.

The receipt signs the hash of private/raw.jsonl. A clone that lacks that file makes it again.
"""

import gzip
import io
import secrets
import sys
import zlib
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from pathlib import Path

from sealrun.manifests import git
from sealrun.manifests.differences import Mismatch, differences
from sealrun.manifests.errors import BadEvidence, BadInput
from sealrun.manifests.evidence import steps
from sealrun.manifests.evidence.attempts import AttemptFolder
from sealrun.manifests.evidence.facts import KeptReplies
from sealrun.manifests.evidence.journal import Journal, ResultsMark
from sealrun.manifests.evidence.ledger import Ledger
from sealrun.manifests.evidence.result_log import read_batches
from sealrun.manifests.inputs.age import check_key_pair, decrypt, encrypted_pieces
from sealrun.manifests.io.digests import sha256, sha256_file
from sealrun.manifests.io.files import read_chunks, write_file
from sealrun.manifests.workspace import Workspace

RESTORE_REPLIES = (
    "Restore replies/ from git, or run `sealrun report` in the clone that measured it and pull. "
    'If they are gone for good, run `sealrun reap --lost "REASON"`.'
)
_GZIP = 16 + zlib.MAX_WBITS


def _compressed(path: Path) -> Iterator[bytes]:
    packer = zlib.compressobj(wbits=_GZIP)
    yield from filter(None, map(packer.compress, read_chunks(path, most=sys.maxsize)))
    yield packer.flush()


def keep_replies(workspace: Workspace, ledger: Ledger, folder: AttemptFolder) -> None:
    """Safe to repeat. The ledger must be locked."""
    if not folder.raw_file.is_file():
        return
    (row, attempt), digest = folder.key, sha256_file(folder.raw_file)
    kept = ledger.kept_replies().get(folder.key, ())
    if any(fact.raw_sha256 == digest and fact.is_intact(workspace.root) for fact in kept):
        return
    # Clones may both write one, and no two encryptions are alike.
    path = workspace.replies / row / f"{attempt:03}-{secrets.token_hex(4)}.jsonl.gz.age"
    with closing(encrypted_pieces(_compressed(folder.raw_file), workspace.pool_pub)) as pieces:
        write_file(path, pieces)
    named = workspace.path_and_hash(path)
    ledger.add(KeptReplies(**named, row=row, attempt=attempt, raw_sha256=digest), workspace.signer)


def keep_older_replies(workspace: Workspace, ledger: Ledger, *, quickly: bool = False) -> None:
    """Those that only this clone has, since no copy was made or the copy is damaged.

    `quickly` reads no copy, and so finds only the first. The ledger must be locked.
    """
    damaged = () if quickly else (Mismatch.COPY_DAMAGED,)
    for found in differences(workspace, ledger, Mismatch.REPLIES_NOT_COPIED, *damaged):
        with suppress(BadInput):  # A reader may have no keys. `audit` says what is left.
            _ = workspace.signer
            check_key_pair(workspace.pool_key, workspace.pool_pub)
            git.write_rules(workspace.root)
            keep_replies(workspace, ledger, found.folder)


def _unpacked(workspace: Workspace, facts: Iterable[KeptReplies]) -> Iterator[bytes] | None:
    if (fact := next((one for one in facts if one.is_intact(workspace.root)), None)) is None:
        return None
    with (workspace.root / fact.path).open("rb") as file:
        if (packed := decrypt(file, workspace.pool_key)) is None:
            hint = "Put back the key that they were encrypted to, as another line."
            raise BadInput(f"does not open {fact.path}", place=workspace.pool_key, hint=hint)
    return gzip.GzipFile(fileobj=io.BytesIO(packed))


def raw_file_of(workspace: Workspace, folder: AttemptFolder, digest: str | None) -> Path:
    """Of a closed attempt, whose receipt gives the hash. It is made again if it is not there."""
    is_ours = folder.path.is_relative_to(workspace.runs)
    if digest and is_ours and not folder.raw_file.exists():
        facts = workspace.read_ledger().kept_replies().get(folder.key, ())
        raw = _unpacked(workspace, (fact for fact in facts if fact.raw_sha256 == digest))
        if raw is None:
            raise BadInput("its replies are not here", place=folder.path, hint=RESTORE_REPLIES)
        if not folder.private.is_dir():
            folder.make_private(is_original=workspace.made_here(folder))
        write_file(folder.raw_file, raw, mode=0o600)
    return folder.raw_file


def _bind_last_batch(workspace: Workspace, folder: AttemptFolder, journal: Journal) -> None:
    """One that was signed just before a kill, and that the checkpoint lacks."""
    if (mark := journal.results) is None or journal.has(steps.STREAMED):
        return
    raw = read_batches(folder, workspace.public_key, workspace.pool_key) or b""
    if len(raw) > mark.bytes and sha256(raw[: mark.bytes]) == mark.sha256:
        journal.bind(mark.replace(bytes=len(raw), sha256=sha256(raw)))


def restore_open_attempt(workspace: Workspace, folder: AttemptFolder) -> None:
    """Gives an attempt that lost its private folder the results that were committed.

    Those may be an older state, so every item counts as sent.
    """
    journal = Journal(folder.path, workspace.signer)
    if folder.private.is_dir() or not journal.is_signed:
        with suppress(BadInput):  # Without the pool key, its items are asked again.
            _bind_last_batch(workspace, folder, journal)
        return
    if not journal.has(steps.STREAM):
        folder.make_private(is_original=workspace.made_here(folder))
        return
    if kept := _unpacked(workspace, workspace.read_ledger().kept_replies().get(folder.key, ())):
        raw: bytes | None = b"".join(kept)
    else:
        raw = read_batches(folder, workspace.public_key, workspace.pool_key)
    if raw is None:
        hint = "Restore it from git, or put back the pool key that it was encrypted to."
        raise BadEvidence("was changed, or does not open", place=folder.batches_file, hint=hint)
    folder.make_private(is_original=workspace.made_here(folder))
    if raw:
        write_file(folder.raw_file, raw, mode=0o600)
    if not (streamed := journal.last(steps.STREAMED)) or raw.count(b"\n") >= streamed.items.results:
        most_sent = journal.config.items_to_ask
        journal.bind(ResultsMark(bytes=len(raw), sha256=sha256(raw), most_sent=most_sent))
