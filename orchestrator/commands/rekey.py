"""`sealrun rekey`: replacing the signing key, on record."""

from contextlib import suppress
from dataclasses import replace

from sealrun.manifests.errors import BadInput
from sealrun.manifests.evidence.facts import KeyReplaced
from sealrun.manifests.evidence.key_history import endorse, key_on_record
from sealrun.manifests.evidence.signing import PublicKey, Signer
from sealrun.manifests.io.files import write_file
from sealrun.manifests.workspace import Workspace


def rekey(workspace: Workspace, why: str) -> KeyReplaced:
    """The old public keys stay in signing.pub, below the new one, so old receipts still verify."""
    if not why.strip():
        raise BadInput("--why is empty", hint="Say why the key is replaced; it is published.")
    # Without a key, no loss could be put on record.
    with workspace.locked_ledger(even_if_rolled_back=True) as ledger:
        if live := [folder for folder in workspace.attempts() if folder.is_live()]:
            raise BadInput("is running under the old key", place=live[0].path, hint="Let it end.")
        new, endorsement = Signer.generate(), None
        with suppress(BadInput):
            if workspace.signer.public.id == key_on_record(ledger, workspace.public_key):
                endorsement = endorse(workspace.signer, new.public)
        new = replace(new, retired=tuple(PublicKey(old.key) for old in workspace.public_key.every))
        # If this is cut short, running it again replaces the half-made key as a lost one.
        write_file(workspace.signing_pub, new.public.pem())
        write_file(workspace.signing_key, new.pem(), mode=0o600)
        fact = KeyReplaced(
            key_id=new.public.id,
            retired=[old.id for old in new.retired],
            why=why.encode(errors="replace").decode(),
            endorsement=endorsement,
        )
        Workspace(workspace.root).read_ledger().add(fact, new)
    return fact
