"""Starting a row from another, or from a model's name."""

import shutil
from pathlib import Path

from sealrun.manifests.errors import BadInput
from sealrun.manifests.inputs.locks import PACKAGES_FILE
from sealrun.manifests.inputs.model_manifest import MANIFEST_FILE
from sealrun.manifests.inputs.row import ROW_FILE
from sealrun.manifests.io.files import pretty_json, read_text, write_file
from sealrun.manifests.io.trees import list_folder, on_disk
from sealrun.manifests.workspace import Workspace, usable_name
from sealrun.orchestrator.commands.vllm_row import vllm_row
from sealrun.orchestrator.plan import bundled
from sealrun.orchestrator.plan.pin import pin
from sealrun.orchestrator.plan.rows import load_row
from sealrun.orchestrator.rows import row_schema

_SCHEMA_FILE = "row.schema.json"
_SCHEMA_LINE = f"#:schema ../{_SCHEMA_FILE}\n"


def new_row(
    workspace: Workspace, name: str, like: str | None = None, model: str | None = None
) -> Path:
    if like and model:
        raise BadInput("--like and --model exclude each other", hint="Give one of them.")
    folder = workspace.rows / usable_name(name, "row")
    if folder.exists() or name in bundled.bundled_rows():
        raise BadInput(
            f"there is a row {name!r} already", place=folder, hint="Choose another name."
        )
    text = _copy(workspace, like or "demo", folder) if model is None else vllm_row(model)
    write_file(folder / ROW_FILE, (_SCHEMA_LINE + text.removeprefix(_SCHEMA_LINE)).encode())
    write_file(workspace.rows / _SCHEMA_FILE, pretty_json(row_schema()))
    if model:
        pin(workspace, name)
    return folder / ROW_FILE


def _copy(workspace: Workspace, like: str, folder: Path) -> str:
    """Gives the row's text. Pins are not copied: the new row is about to name other things."""
    load_row(workspace, like)
    source = workspace.rows / like
    left_out = [MANIFEST_FILE, PACKAGES_FILE, ROW_FILE, bundled.MARKER]
    for path, file in list_folder(source, exclude=left_out).items():
        copy = folder / on_disk(path)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(file, copy)
    return read_text(source / ROW_FILE)
