"""An open attempt's replies, encrypted as they arrive, in a file that git takes.

With it, a run can go on although its private folder is gone. It goes when the attempt is closed.
"""

import base64
import gzip
import io
from pathlib import Path

from sealrun.manifests.evidence.attempts import AttemptFolder
from sealrun.manifests.evidence.journal import Journal
from sealrun.manifests.evidence.signing import PublicKey
from sealrun.manifests.inputs.age import decrypt, encrypt
from sealrun.manifests.io.files import append_lines, whole_lines

_TYPE = "application/vnd.sealrun.replies+age"


def _signed_part(journal: Journal, body: bytes) -> bytes:
    """Anyone can encrypt to the pool key, so each batch is signed, for this attempt alone."""
    return journal.hashes[1].encode() + body


def add_batch(folder: AttemptFolder, journal: Journal, offset: int, lines: bytes) -> None:
    """`offset` is where the lines stand in raw.jsonl."""
    if journal.signer and folder.recipient_file.exists():
        packed = gzip.compress(b"%d %b" % (offset, lines), 1)
        # A system chooses its replies' sizes, and could spell out an item with them.
        padded = packed.ljust(max(2**10, 1 << len(packed).bit_length()), b"\0")
        body = base64.b64encode(encrypt(padded, folder.recipient_file))
        signature = journal.signer.sign(_TYPE, _signed_part(journal, body))
        append_lines(folder.batches_file, b"%b %b\n" % (body, signature.encode()))


def read_batches(folder: AttemptFolder, key: PublicKey, pool_key: Path) -> bytes | None:
    """The start of raw.jsonl. None if a batch was changed, or the pool key does not open it."""
    journal, raw = Journal(folder.path), bytearray()
    for line in whole_lines(folder.batches_file):
        body, _, signature = line.rpartition(b" ")
        signed = _signed_part(journal, body), signature.decode(errors="replace")
        if not any(one.signed(_TYPE, *signed) for one in key.every):
            return None
        if (packed := decrypt(io.BytesIO(base64.b64decode(body)), pool_key)) is None:
            return None
        offset, _, lines = gzip.decompress(packed).partition(b" ")
        if int(offset) > len(raw):
            return None
        # After a crash, the last results may have come again.
        raw[int(offset) :] = lines
    return bytes(raw)
