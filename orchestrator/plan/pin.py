"""Pinning a row: resolving its revisions, and hashing its weights."""

from collections.abc import Callable, Mapping
from pathlib import Path

from sealrun.manifests.errors import BadInput
from sealrun.manifests.inputs.listings import some
from sealrun.manifests.inputs.model_manifest import (
    MANIFEST_FILE,
    ModelManifest,
    PinnedImage,
    PinnedPackage,
    Snapshot,
    loose_image,
)
from sealrun.manifests.inputs.row import ROW_FILE, Row, Weights
from sealrun.manifests.inputs.weight_files import misnamed, unloadable
from sealrun.manifests.io.files import pretty_json, write_file
from sealrun.manifests.io.parsing import validate
from sealrun.manifests.io.trees import (
    pin_files,
)
from sealrun.manifests.logs import log
from sealrun.manifests.workspace import Workspace
from sealrun.orchestrator.plan.rows import load_row
from sealrun.orchestrator.plan.strangers import is_limited, require_public_sources
from sealrun.orchestrator.weights import weight_files
from sealrun.runners.staging import git

_MOST_FAULTS = 10
Warn = Callable[[str], object]


def pin(workspace: Workspace, name: str, warn: Warn = log.warning) -> ModelManifest:
    require_public_sources(workspace, name, row := load_row(workspace, name))
    manifest = pin_row(workspace.rows / name, row, warn=warn)
    write_file(workspace.rows / name / MANIFEST_FILE, pretty_json(manifest.published()))
    return manifest


def pin_snapshot(folder: Path, weights: Weights, warn: Warn = log.warning) -> Snapshot:
    if weights.repo:
        from sealrun.runners.staging import hub

        commit, files, at_hand = hub.pin(weights)
    else:
        at_hand = weight_files(folder, weights)
        commit, files = None, pin_files(at_hand)
    if not files:
        hint = "Check its `path` or `repo`, and its `include` and `exclude`."
        cause = f"the weights {weights.name!r} have no files"
        raise BadInput(cause, place=folder / ROW_FILE, hint=hint)
    if faults := list(unloadable({file.path: file.size for file in files}, at_hand)):
        shown = faults[:_MOST_FAULTS]
        if len(faults) > len(shown):
            shown.append(f"and {len(faults) - len(shown):,} more")
        raise BadInput(
            "\n  ".join([f"the weights {weights.name!r} cannot load:", *shown]),
            place=folder / ROW_FILE,
            hint="Fetch those files again (`git lfs pull` for a pointer). "
            "If the system does not read them, leave them out with `exclude`.",
        )
    if odd := list(misnamed(at_hand)):
        warn(
            f"The weights {weights.name!r} will probably not load. "
            f"Not in the format that its name says: {some(odd)}"
        )
    return Snapshot.of(weights, files, commit)


def pin_row(
    folder: Path,
    row: Row,
    pinned: Mapping[str, Snapshot] | None = None,
    package: PinnedPackage | None = None,
    image: PinnedImage | None = None,
    warn: Warn = log.warning,
) -> ModelManifest:
    """Resolves and hashes whatever is not given as pinned already."""
    snapshots = [(pinned or {}).get(w.name) or pin_snapshot(folder, w, warn) for w in row.weights]
    if package is None and row.build and row.build.git and row.build.ref:
        commit = git.resolve(row.build.git, row.build.ref, anonymous=is_limited(row, "build.git"))
        package = PinnedPackage(git=row.build.git, ref=row.build.ref, commit=commit)
    if image is None and (name := loose_image(row)):
        from sealrun.runners.staging import images

        resolved = images.resolve(name, anonymous=is_limited(row, "serve.image"))
        found = {"name": name, "resolved": resolved}
        image = validate(found, PinnedImage, place=name, hint="Give the image by its digest.")
    manifest = ModelManifest(snapshots=snapshots, package=package, image=image)
    manifest.check_totals(row, folder / ROW_FILE)
    return manifest
