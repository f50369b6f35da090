"""What follows a receipt: its entries in the ledger, and its timestamp."""

from sealrun.manifests.errors import SealrunError
from sealrun.manifests.evidence.attempts import AttemptFolder
from sealrun.manifests.evidence.facts import Closed, Exposed, Filed, exposure_of
from sealrun.manifests.evidence.journal import TRACE_CHECK
from sealrun.manifests.evidence.ledger import Ledger
from sealrun.manifests.evidence.receipt import Receipt
from sealrun.manifests.evidence.timestamps import TOKEN_SUFFIX, Timestamp
from sealrun.manifests.io.digests import sha256_file
from sealrun.manifests.progress import Listener, Warned
from sealrun.manifests.workspace import Workspace


def file_receipt(workspace: Workspace, folder: AttemptFolder, on_progress: Listener) -> None:
    """Safe to repeat."""
    receipt = folder.receipt(workspace.public_key)
    if receipt.teardown.status == "confirmed":
        folder.access_file.unlink(missing_ok=True)
    with workspace.locked_ledger(even_if_rolled_back=True) as ledger:
        if folder.key not in ledger.closed():
            enter_end(workspace, ledger, folder, receipt)
    if receipt.timestamped and not folder.has_timestamp():
        _add_timestamp(workspace, folder, on_progress)


def enter_end(
    workspace: Workspace, ledger: Ledger, folder: AttemptFolder, receipt: Receipt
) -> None:
    exposed = folder.key in {fact.key for fact in ledger.facts(Exposed)}
    # The ledger's end was lost. A clone that remembers it will put the line back itself.
    if not (exposed or ledger.forgotten) and (receipt.stream or receipt.exposure):
        identities = receipt.exposure.identities if receipt.exposure else []
        ledger.add(exposure_of(receipt, identities), workspace.signer)
    # Of an attempt that was tampered with, nothing says how far it got.
    trusted = receipt.fault != "evidence"
    closed = Closed(
        row=receipt.row,
        attempt=receipt.attempt,
        tag=receipt.rental.tag,
        receipt_sha256=sha256_file(folder.receipt_file),
        status=receipt.status,
        teardown=receipt.teardown.status,
        kept_until=receipt.teardown.kept_until,
        streamed=receipt.stream is not None or not trusted,
        reached=receipt.position_after(receipt.items.released) - 1 if trusted else None,
        replaces=receipt.links.replaces,
        usd=receipt.cost.usd,
        charged_usd=receipt.teardown.charged_usd,
        left_trace=TRACE_CHECK in receipt.failed_checks,
    )
    ledger.add(closed, workspace.signer)


def _add_timestamp(workspace: Workspace, folder: AttemptFolder, on_progress: Listener) -> None:
    from sealrun.runners.staging.timestamps import timestamp

    try:
        stamped = timestamp(workspace, folder.receipt_file.read_bytes())
    except SealrunError as error:
        on_progress(Warned(f"The receipt has no timestamp yet: {error}. Run `sealrun reap` later."))
        return
    if stamped:
        token, at = stamped
        with workspace.locked_ledger(even_if_rolled_back=True) as ledger:
            path = workspace.add_later(folder, Timestamp(at=at), {TOKEN_SUFFIX: token})
            filed = Filed(path=workspace.relative(path), sha256=sha256_file(path))
            ledger.add(filed, workspace.signer)
