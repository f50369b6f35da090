"""Finding a row by its name."""

from pathlib import Path

from sealrun.manifests.errors import BadInput
from sealrun.manifests.inputs.row import ROW_FILE, Row, Waivers
from sealrun.manifests.io.parsing import did_you_mean
from sealrun.manifests.workspace import Workspace, usable_name
from sealrun.orchestrator.plan import bundled
from sealrun.orchestrator.prompting import smoke_check_names
from sealrun.orchestrator.rows import read_row


def load_row(workspace: Workspace, name: str) -> Row:
    row = read_row(path := row_folder(workspace, name) / ROW_FILE)
    known = [*Waivers.model_fields, *smoke_check_names(row)]
    for key in row.waivers.of_checks:
        if key not in known:
            cause = f"waivers.{key}: is no waiver, and no smoke check.{did_you_mean(key, known)}"
            raise BadInput(cause, place=path, hint=f"Choose from: {', '.join(known)}.")
    return row


def row_folder(workspace: Workspace, name: str) -> Path:
    folder = workspace.rows / usable_name(name, "row")
    if name in bundled.bundled_rows():
        with workspace.locked():
            bundled.install(folder)
    if not (folder / ROW_FILE).exists():
        own = [path.parent.name for path in workspace.rows.glob(f"*/{ROW_FILE}")]
        known = sorted({*own, *bundled.bundled_rows()})
        raise BadInput(
            f"holds no row {name!r}.{did_you_mean(name, known)}",
            place=workspace.rows,
            hint=f"Write rows/{name}/{ROW_FILE}, or choose from: {', '.join(known)}.",
        )
    return folder
