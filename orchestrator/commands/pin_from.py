"""Pinning a row's weights from their author's `sha256sum` listing or OpenSSF model signature."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from sealrun.manifests.errors import BadInput
from sealrun.manifests.inputs.listings import Agreement, Listing, check_against, read_checksums
from sealrun.manifests.inputs.model_manifest import MANIFEST_FILE, ModelManifest
from sealrun.manifests.inputs.model_signatures import read_model_signature
from sealrun.manifests.inputs.row import ROW_FILE, Row, Weights
from sealrun.manifests.io.digests import sha256_file
from sealrun.manifests.io.files import pretty_json, read_text, write_file
from sealrun.manifests.io.parsing import did_you_mean
from sealrun.manifests.workspace import Workspace
from sealrun.orchestrator.plan.pin import Warn, pin_row, pin_snapshot
from sealrun.orchestrator.plan.rows import load_row
from sealrun.orchestrator.plan.strangers import require_public_sources


@dataclass(frozen=True)
class Imported:
    manifest: ModelManifest
    weights: str
    listing: Listing
    agreement: Agreement


def read_listing(path: Path, key: Path | None = None) -> Listing:
    text = read_text(path)
    if text.lstrip().startswith("{"):
        return read_model_signature(text, path, key)
    if key:
        raise BadInput("holds no signature for --key to verify", place=path, hint="Drop --key.")
    return read_checksums(text, path)


def pin_from(
    workspace: Workspace,
    name: str,
    path: Path,
    *,
    weights: str | None,
    key: Path | None,
    allow_unlisted: bool,
    warn: Warn,
) -> Imported:
    """A listing has neither sizes nor a commit. Those come from the files that it describes."""
    row, folder = load_row(workspace, name), workspace.rows / name
    require_public_sources(workspace, name, row)
    chosen, listing = _choose(row, weights, folder / ROW_FILE), read_listing(path, key)
    snapshot = pin_snapshot(folder, chosen, warn)
    agreement = check_against(
        listing,
        chosen,
        snapshot.files,
        own_sha256=sha256_file(path) if path.is_file() else None,
        allow_unlisted=allow_unlisted,
    )
    # The others may have come from listings of their own, so they are not resolved afresh.
    earlier = None
    with suppress(BadInput):
        earlier = ModelManifest.load(folder / MANIFEST_FILE, row)
    kept = {s.name: s for s in earlier.snapshots} if earlier else {}
    package, image = (earlier.package, earlier.image) if earlier else (None, None)
    manifest = pin_row(folder, row, kept | {chosen.name: snapshot}, package, image, warn)
    write_file(folder / MANIFEST_FILE, pretty_json(manifest.published()))
    return Imported(manifest, chosen.name, listing, agreement)


def _choose(row: Row, name: str | None, place: Path) -> Weights:
    known = {weights.name: weights for weights in row.weights}
    if not known:
        hint = "Add [[weights]] with the `path` or `repo` of the listed files."
        raise BadInput("has no weights", place=place, hint=hint)
    if name is None and len(known) == 1:
        return row.weights[0]
    if name in known:
        return known[name]
    cause = (
        f"has no weights {name!r}.{did_you_mean(name, known)}" if name else "has several weights"
    )
    raise BadInput(cause, place=place, hint=f"Give --weights, one of: {', '.join(known)}.")
