"""The commands that work on a row."""

from __future__ import annotations

import shlex
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sealrun._api.arguments import AnyPath, find_workspace, warn_of_overdue
from sealrun._api.result import Result
from sealrun.manifests.errors import BadInput
from sealrun.manifests.io.terminal_text import shown_path, table

if TYPE_CHECKING:
    from sealrun.orchestrator.commands.pin_from import Imported

_SIGNATURE_WORDS = {
    "none": "A checksum listing has no signature: it is only as good as where it came from.",
    "verified": "The signature was verified with the key that you gave.",
    "not verified": "The signature was NOT verified. Give the author's public key with --key, "
    "or run `model_signing verify` if it was made with Sigstore or a certificate.",
}


def new(name: str, *, workspace: AnyPath | None, like: str | None, model: str | None) -> Result:
    from sealrun.orchestrator.commands.new import new_row

    warnings: list[str] = []
    path = new_row(find_workspace(workspace), name, like, model, warnings.append)
    note = "It has not been run on a GPU, and the size of that is an estimate. " if model else ""
    text = f"Wrote {shown_path(path)}. {note}Edit it, then: sealrun plan {name}"
    return _written(name, path, text, warnings)


def new_from_package(
    name: str, *, workspace: AnyPath | None, out: Path | None, **options: Any
) -> Result:
    from sealrun.manifests.workspace import SETTINGS_FILE
    from sealrun.orchestrator.commands.new import new_package_row
    from sealrun.orchestrator.commands.package.row import Asked

    above = (Path.cwd(), *Path.cwd().parents)
    has_one = workspace is not None or any((one / SETTINGS_FILE).is_file() for one in above)
    found, asked = find_workspace(workspace) if has_one else None, Asked(**options)
    warnings: list[str] = []
    path = new_package_row(found, name, out, asked, warnings.append)
    pool = asked.pool or "pool.json"
    step = ["check", shown_path(path.parent), "--pool", pool]
    if found and not out and not Path(pool).is_file():
        step = ["smoke", name, "--draft"]
    text = f"Wrote {shown_path(path)}. Read it, then: sealrun {shlex.join(step)}"
    return _written(name, path, text, warnings)


def _written(name: str, path: Path, text: str, warnings: list[str]) -> Result:
    text += "".join(f"\nWarning: {warning}" for warning in warnings)
    return Result({"row": name, "path": str(path), "warnings": warnings}, text=lambda: text)


def schema(*, workspace: AnyPath | None) -> Result:
    from sealrun.orchestrator.rows import row_schema

    warn_of_overdue(workspace)
    return Result(row_schema())


def pin(
    row: str,
    *,
    workspace: AnyPath | None,
    listing: Path | None,
    weights: str | None,
    key: Path | None,
    allow_unlisted: bool,
) -> Result:
    from sealrun.manifests.inputs.model_manifest import MANIFEST_FILE
    from sealrun.orchestrator.commands.pin_from import pin_from
    from sealrun.orchestrator.plan.pin import pin

    found, warnings = find_workspace(workspace), list[str]()
    if listing:
        imported = pin_from(
            found,
            row,
            listing,
            weights=weights,
            key=key,
            allow_unlisted=allow_unlisted,
            warn=warnings.append,
        )
        manifest, (data, notes) = imported.manifest, _import_report(imported)
    elif weights or key or allow_unlisted:
        cause = "--weights, --key and --allow-unlisted go with --from"
        raise BadInput(cause, hint="Name the listing or signature with --from FILE.")
    else:
        manifest, data, notes = pin(found, row, warnings.append), {}, []
    path = found.rows / row / MANIFEST_FILE
    lines = [
        [s.name, s.repo or s.path, s.commit, f"{s.total_files:,} files", f"{s.total_bytes:,} B"]
        for s in manifest.snapshots
    ]
    if warnings:
        data["warnings"] = warnings
        notes += [f"Warning: {warning}" for warning in warnings]
    if image := manifest.image:
        notes.append(f"The image {image.name} is {image.resolved}")
    shown = [f"Wrote {shown_path(path)}", table(lines) or "The row has no weights.", *notes]
    return Result(manifest.published() | {"path": str(path)} | data, text=lambda: "\n".join(shown))


def _import_report(imported: Imported) -> tuple[dict[str, object], list[str]]:
    from sealrun.manifests.inputs.listings import some

    listing, agreement = imported.listing, imported.agreement
    notes = [f"Files of {imported.weights} that match {listing.path}: {agreement.matched:,}"]
    if agreement.unlisted:
        notes.append(f"Not listed, and pinned as they are: {some(agreement.unlisted)}")
    if agreement.left_out:
        notes.append(f"Listed, but not selected by the row: {some(agreement.left_out)}")
    about = {"weights": imported.weights, "format": listing.format, "signature": listing.signature}
    return {"imported": about | asdict(agreement)}, [*notes, _SIGNATURE_WORDS[listing.signature]]


def amend(row: str, why: str, *, workspace: AnyPath | None, pool: str | None) -> Result:
    from sealrun.orchestrator.plan.retry import amend

    document = amend(find_workspace(workspace), row, why, pool)
    amended = document.registration
    when = "AFTER" if amended.after_exposure else "before"
    lines = [
        f"Amendment {amended.amendment}, {when} the system first saw an item:",
        *(f"  {change}" for change in amended.changes),
        f"Checks changed: {', '.join(amended.checks_changed) or 'none'}; "
        f"{len(amended.checks_identical)} stayed identical.",
        f"Wrote {shown_path(document.path.with_suffix('.md'))}",
    ]
    data = amended.model_dump(mode="json", exclude={"terms"})
    data |= {"path": str(document.path), "sha256": document.sha256}
    return Result(data, text=lambda: "\n".join(lines))
