"""Starting a row from another, or for stock vLLM from what the Hub says of a model."""

import json
import math
import shutil
import textwrap
from contextlib import suppress
from pathlib import Path
from typing import Any

from sealrun.manifests.errors import BadInput
from sealrun.manifests.inputs.locks import PACKAGES_FILE
from sealrun.manifests.inputs.model_manifest import MANIFEST_FILE
from sealrun.manifests.inputs.row import ROW_FILE, WeightSource
from sealrun.manifests.io.files import pretty_json, read_text, write_file
from sealrun.manifests.io.parsing import validate
from sealrun.manifests.io.trees import list_folder, on_disk
from sealrun.manifests.workspace import Workspace, usable_name
from sealrun.orchestrator.plan import bundled
from sealrun.orchestrator.plan.bundled import ROWS
from sealrun.orchestrator.plan.pin import pin
from sealrun.orchestrator.plan.rows import load_row
from sealrun.orchestrator.rows import read_row, row_schema
from sealrun.runners.staging import hub

_SCHEMA_FILE = "row.schema.json"
_SCHEMA_LINE = f"#:schema ../{_SCHEMA_FILE}\n"
_CARDS_GB = (16, 24, 48, 80, 96, 141, 180)
_LONGEST_CONTEXT = 2**15
# vLLM takes this share of a card, and needs some of it for activations and CUDA graphs.
_USABLE, _OVERHEAD_GB = 0.9, 3
_INCLUDE = ["*.safetensors", "*.json", "*.jinja", "*.model", "*.txt", "*.tiktoken"]


def new_row(workspace: Workspace, name: str, like: str | None, model: str | None) -> Path:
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


def vllm_row(model: str) -> str:
    """`model` is ORG/REPO, or ORG/REPO@REVISION."""
    repo, _, revision = model.partition("@")
    given: dict[str, object] = {"name": "base", "repo": repo, "revision": revision or None}
    # Folders hold other formats of the same weights.
    given |= {"include": _INCLUDE, "exclude": ["*/*", "consolidated*"]}
    source = validate(given, WeightSource, place="--model", hint="Give it as ORG/REPO.")
    commit, files, _ = hub.pin(source)
    paths = {file.path for file in files}
    size = sum(file.size for file in files if file.path.endswith(".safetensors"))
    if not size or "config.json" not in paths:
        hint = "Name a whole model in transformers' format. For an adapter, see docs/rows.md."
        raise BadInput("has no config.json with safetensors beside it", place=repo, hint=hint)
    config: Any = None
    with suppress(ValueError, RecursionError):
        config = json.loads(hub.fetch(repo, commit, "config.json").read_bytes())
    if not isinstance(config, dict):
        raise BadInput("its config.json is no JSON object", place=repo, hint="Name another model.")
    return _vllm_text(source.model_copy(update={"revision": commit}), size / 1e9, config)


def _count(config: dict[str, Any], name: str, default: int) -> int:
    """A model that also takes images keeps these one level down."""
    inner = config.get("text_config")
    value = (config | (inner if isinstance(inner, dict) else {})).get(name)
    return value if type(value) is int and 0 < value < 2**30 else default


def hardware_for(weights_gb: float, config: dict[str, Any]) -> tuple[int, int, int]:
    """The context, and the fewest and then smallest cards for the weights and one full context."""
    context = min(_LONGEST_CONTEXT, _count(config, "max_position_embeddings", 4096))
    heads = _count(config, "num_attention_heads", 32)
    width = _count(config, "head_dim", _count(config, "hidden_size", 4096) // heads)
    # A key and a value of two bytes each.
    per_token = 4 * width * _count(config, "num_key_value_heads", heads)
    cache_gb = per_token * _count(config, "num_hidden_layers", 32) * context / 1e9
    for gpus in (1, 2, 4, 8):
        for card_gb in _CARDS_GB:
            if (weights_gb + cache_gb) / gpus + _OVERHEAD_GB <= card_gb * _USABLE:
                return context, gpus, card_gb
    cause = f"{weights_gb:,.0f} GB of weights do not fit on eight GPUs of {_CARDS_GB[-1]} GB"
    raise BadInput(cause, hint="Name a quantised copy, or write the row yourself.")


def _vllm_text(source: WeightSource, weights_gb: float, config: dict[str, Any]) -> str:
    context, gpus, card_gb = hardware_for(weights_gb, config)
    # One place names the release of vLLM that we pin.
    stock = read_row(ROWS / "ajev-lm6q" / ROW_FILE)
    return textwrap.dedent(f"""\
        # Stock vLLM. sealrun has not run this row on a GPU: try it with `sealrun smoke`.
        title = "{source.repo}"
        protocol = "chat"
        author_code = false

        [[weights]]
        name = "base"
        repo = "{source.repo}"
        revision = "{source.revision}"
        include = {json.dumps(source.include)}
        exclude = {json.dumps(source.exclude)}

        [serve]
        image = "{stock.image}"
        command = [
            "python3", "-m", "vllm.entrypoints.openai.api_server",
            "--model", "/models/base", "--served-model-name", "base",
            "--host", "127.0.0.1", "--port", "8000",
            "--max-model-len", "{context}", "--tensor-parallel-size", "{gpus}",
            "--generation-config", "vllm", "--enable-prompt-tokens-details",
        ]
        model = "base"
        port = 8000
        ready = "/health"

        # An estimate: {weights_gb:,.1f} GB of weights, one full context, and headroom.
        [hardware]
        gpus = {gpus}
        gpu_memory_gb = {card_gb}
        disk_gb = {max(100, 10 * math.ceil((weights_gb + 80) / 10))}
        cuda = "{stock.hardware.cuda}"

        [limits]
        lease = "2h"
        start_timeout = "20m"
        # Compiled kernels are cached there.
        tmp = "16G"
        shm = "16G"
        """)
