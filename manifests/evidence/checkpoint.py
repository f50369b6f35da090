"""private/checkpoint.json: how far an attempt's journal and results have got, signed.

Signed lines cannot be changed, but the last ones could be cut off. The checkpoint is replaced after
each step, so that shows too.
"""

from pathlib import Path

from sealrun.manifests.errors import BadEvidence
from sealrun.manifests.evidence.signing import PublicKey, Signer
from sealrun.manifests.fields import Signed, StoredModel
from sealrun.manifests.io.files import write_file

CHECKPOINT_FILE = "private/checkpoint.json"


class ResultsMark(StoredModel):
    """The start of raw.jsonl that counts."""

    bytes: int
    sha256: str
    # No more items than this have left the controller.
    most_sent: int


class Checkpoint(Signed):
    record_name = "checkpoint"

    journal_head: str
    results: ResultsMark | None

    def save(self, attempt: Path, signer: Signer) -> None:
        write_file(attempt / CHECKPOINT_FILE, signer.envelope({}, self), mode=0o600)


def load_checkpoint(attempt: Path, key: PublicKey) -> Checkpoint | None:
    try:
        return key.open((attempt / CHECKPOINT_FILE).read_bytes(), Checkpoint, attempt).predicate
    except (OSError, BadEvidence):
        return None
