"""Starting a row from another, from a package, or for stock vLLM from a model on the Hub."""

import shutil
from pathlib import Path

from sealrun.manifests.errors import BadInput
from sealrun.manifests.inputs.locks import PACKAGES_FILE
from sealrun.manifests.inputs.model_manifest import MANIFEST_FILE
from sealrun.manifests.inputs.row import ROW_FILE
from sealrun.manifests.io.files import pretty_json, read_text, write_file
from sealrun.manifests.io.trees import list_folder, on_disk
from sealrun.manifests.workspace import Workspace, usable_name
from sealrun.orchestrator.commands.package.row import LOCK_FILE, Asked, package_row
from sealrun.orchestrator.commands.vllm import harmony
from sealrun.orchestrator.commands.vllm.model import Model
from sealrun.orchestrator.commands.vllm.reasoning import OWN_PROMPTS
from sealrun.orchestrator.commands.vllm.row import row_text
from sealrun.orchestrator.plan import bundled
from sealrun.orchestrator.plan.pin import Warn, pin
from sealrun.orchestrator.plan.rows import load_row
from sealrun.orchestrator.rows import row_schema

_SCHEMA_FILE = "row.schema.json"
_SCHEMA_LINE = f"#:schema ../{_SCHEMA_FILE}\n"


def new_row(
    workspace: Workspace, name: str, like: str | None, model: str | None, warn: Warn
) -> Path:
    folder = _free_folder(workspace.rows, name)
    if model is None:
        _write(workspace, folder, _copy(workspace, like or "demo", folder))
    else:
        _from_model(workspace, folder, Model(model), warn)
    return folder / ROW_FILE


def new_package_row(
    workspace: Workspace | None, name: str, parent: Path | None, asked: Asked, warn: Warn
) -> Path:
    """It goes into `parent`, or else the workspace's rows, or else the current folder."""
    folder = _free_folder(parent or (workspace.rows if workspace else Path.cwd()), name)
    text, lock = package_row(asked, workspace, folder, warn)
    if lock:
        write_file(folder / LOCK_FILE, lock.encode())
    if workspace and not parent:
        _write(workspace, folder, text)
    else:
        write_file(folder / ROW_FILE, text.encode())
    return folder / ROW_FILE


def _free_folder(parent: Path, name: str) -> Path:
    folder = parent / usable_name(name, "row")
    if folder.exists() or name in bundled.bundled_rows():
        cause = f"there is a row {name!r} already"
        raise BadInput(cause, place=folder, hint="Choose another name.")
    return folder


def _write(workspace: Workspace, folder: Path, text: str) -> None:
    write_file(folder / ROW_FILE, (_SCHEMA_LINE + text.removeprefix(_SCHEMA_LINE)).encode())
    write_file(workspace.rows / _SCHEMA_FILE, pretty_json(row_schema()))


def _from_model(workspace: Workspace, folder: Path, model: Model, warn: Warn) -> None:
    needs_vocabulary = model.kind == "gpt_oss"
    vocabulary = harmony.vocabulary(model.json("tokenizer.json")) if needs_vocabulary else None
    _write(workspace, folder, row_text(model))
    if not (model.template or model.has_mistral_tokenizer or model.kind in OWN_PROMPTS):
        warn(
            f"{model.repo} has no chat template, so vLLM will refuse every request. "
            'Name a model that is tuned for chat, or add "--chat-template" to the row\'s command.'
        )
    file = folder / "harmony" / harmony.FILE
    if vocabulary:
        write_file(file, vocabulary)
    elif needs_vocabulary:
        file.parent.mkdir()
        warn(
            f"The tokenizer.json of {model.repo} lacks OpenAI's vocabulary, so the row is not "
            f"pinned. Save {harmony.ADDRESS} as {file}, and run `sealrun pin {folder.name}`."
        )
        return
    pin(workspace, folder.name, warn)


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
