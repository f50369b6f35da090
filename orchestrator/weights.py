"""A row's weight files on the controller: finding them, and what their config.json says."""

import json
import os
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import Any
from unicodedata import normalize

from sealrun.manifests.errors import BadInput
from sealrun.manifests.evidence.scores import ModelShape
from sealrun.manifests.inputs.model_manifest import ModelManifest
from sealrun.manifests.inputs.row import ROW_FILE, Row, Weights
from sealrun.manifests.io.digests import sha256_file
from sealrun.manifests.io.trees import list_folder, on_disk


def weight_files(folder: Path, weights: Weights, pinned: Collection[str] = ()) -> dict[str, Path]:
    """By composed (NFC) names, since some file systems store an accent apart from its letter.

    A name that is `pinned` in another form keeps it.
    """
    path = folder / os.path.expanduser(on_disk(weights.path or ""))
    files: dict[str, Path] = {}
    for name, file in list_folder(path, weights.include, weights.exclude).items():
        if (name := name if name in pinned else normalize("NFC", name)) in files:
            cause = f"holds two files whose names differ only in Unicode form: {name}"
            raise BadInput(cause, place=path, hint="Rename or remove one.")
        files[name] = file
    return files


def pinned_file(row: Row, manifest: ModelManifest, folder: Path, name: str) -> Path:
    wanted, _, path = name.partition("/")
    for weights, snapshot in zip(row.weights, manifest.snapshots, strict=True):
        for file in snapshot.files if snapshot.name == wanted else ():
            if file.path != path:
                continue
            found: Path | None
            if snapshot.repo and snapshot.commit:
                from sealrun.runners.staging import hub

                found = hub.fetch(snapshot.repo, snapshot.commit, path)
            else:
                found = weight_files(folder, weights, {path}).get(path)
            if found is None or sha256_file(found) != file.sha256:
                raise BadInput("is not the file that was pinned", place=name, hint="Restore it.")
            return found
    hint = 'Name one of the pinned weight files, as in tokenizer = "base/tokenizer.json".'
    raise BadInput(f"{name!r} is not in the manifest", place=folder / ROW_FILE, hint=hint)


def shape_of(config_json: bytes) -> ModelShape | None:
    """None unless it describes a transformer. The count is of attention and MLPs: a lower bound."""
    with suppress(ValueError, RecursionError, LookupError, TypeError, AttributeError):
        config = json.loads(config_json)
        model_type = config["model_type"]
        # A model that also takes sound or images keeps its sizes further down.
        for part in ("thinker_config", "text_config"):
            config = config.get(part) or config
        width, layers = _size(config, "hidden_size"), _size(config, "num_hidden_layers")
        heads = _size(config, "num_attention_heads")
        head_width = _size(config, "head_dim") or width // max(1, heads)
        attention = 2 * head_width * (heads + (_size(config, "num_key_value_heads") or heads))
        experts = _size(config, "num_experts_per_tok") or _size(config, "top_k_experts")
        inner = _size(config, "intermediate_size")
        if experts:
            inner = experts * (_size(config, "moe_intermediate_size") or inner)
        if width and layers and inner:
            active = layers * width * (attention + 3 * inner)
            return ModelShape(type=model_type, experts=experts > 0, active_b=active / 1e9)
    return None


def _size(config: dict[str, Any], name: str) -> int:
    value = config.get(name)
    return value if type(value) is int and 0 < value < 2**30 else 0
