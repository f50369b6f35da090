"""A Llama forward pass in numpy and float32, with a PEFT LoRA that stays unmerged."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

Array = Any  # Of float32.
# By module: the two factors, the second with the adapter's scale in it.
Adapter = Mapping[str, tuple[Array, Array]]
# By layer: the keys and values of the tokens so far.
Cache = dict[int, tuple[Array, Array]]

_QUERIES_AT_ONCE = 256
_TYPES = {"F32": "<f4", "F16": "<f2", "BF16": "<u2"}
_FACTOR = re.compile(r"base_model\.model\.(model\.layers\.\d+\.\w+\.\w+_proj)\.lora_[AB]\.weight")
_NOT_IN_MODELS = ("rope_scaling", "attention_bias", "mlp_bias")
_NOT_IN_ADAPTERS = ("use_dora", "use_rslora", "rank_pattern", "alpha_pattern", "fan_in_fan_out")


class Unsupported(Exception):
    def __init__(self, place: Path, cause: str) -> None:
        super().__init__(f"{place}: {cause}. Serve it with vLLM instead.")


def read_safetensors(path: Path) -> dict[str, Array]:
    data = np.asarray(np.memmap(path, np.uint8, "r"))
    start = 8 + int.from_bytes(data[:8].tobytes(), "little")
    header = json.loads(data[8:start].tobytes())
    header.pop("__metadata__", None)
    tensors = {}
    for name, entry in header.items():
        if entry["dtype"] not in _TYPES:
            raise Unsupported(path, f"{name} has the type {entry['dtype']}")
        begin, end = entry["data_offsets"]
        values: Array = data[start + begin : start + end].view(_TYPES[entry["dtype"]])
        if entry["dtype"] == "BF16":  # The upper half of a float32.
            values = (values.astype(np.uint32) << 16).view(np.float32)
        tensors[name] = values.astype(np.float32).reshape(entry["shape"])
    return tensors


def _read_config(path: Path, kind: tuple[str, str], unsupported: Sequence[str]) -> dict[str, Any]:
    config: dict[str, Any] = json.loads(path.read_bytes())
    if config.get(kind[0]) != kind[1]:
        raise Unsupported(path, f"{kind[0]} is not {kind[1]}")
    if used := [key for key in unsupported if config.get(key)]:
        raise Unsupported(path, f"it sets {used[0]}")
    return config


class Llama:
    def __init__(self, folder: Path) -> None:
        self._config = _read_config(folder / "config.json", ("model_type", "llama"), _NOT_IN_MODELS)
        self._weights = read_safetensors(folder / "model.safetensors")
        self._embeddings = self._weights["model.embed_tokens.weight"]
        self._heads = self._config["num_attention_heads"]
        self._groups = self._config["num_key_value_heads"]
        self._width = len(self._weights["model.layers.0.self_attn.q_proj.weight"]) // self._heads

    def read_adapter(self, folder: Path) -> Adapter:
        """A tensor that would go unused is an error: it would be another model."""
        config_file, file = folder / "adapter_config.json", folder / "adapter_model.safetensors"
        config = _read_config(config_file, ("peft_type", "LORA"), _NOT_IN_ADAPTERS)
        tensors, adapter = read_safetensors(file), {}
        for name in tensors:
            match = _FACTOR.fullmatch(name)
            if match is None or f"{match[1]}.weight" not in self._weights:
                raise Unsupported(file, f"{name} is not a LoRA factor of one of the projections")
            down, up = (tensors.get(f"base_model.model.{match[1]}.lora_{x}.weight") for x in "AB")
            shape = self._weights[f"{match[1]}.weight"].shape
            if down is None or up is None or (len(up), down.shape[1]) != shape:
                raise Unsupported(file, f"the factors of {match[1]} do not fit the model")
            adapter[match[1]] = (down, up * np.float32(config["lora_alpha"] / config["r"]))
        return adapter

    def next_logits(
        self, ids: Sequence[int], adapter: Adapter, cache: Cache | None = None, each: bool = False
    ) -> Array:
        """After the last token, or after each.

        With a cache, `ids` follow the tokens that it has, and are added to it.
        """

        def project(x: Array, module: str) -> Array:
            result = x @ self._weights[f"{module}.weight"].T
            if module in adapter:
                down, up = adapter[module]
                result += x @ down.T @ up.T
            return result

        turns = self._turns(cache[0][0].shape[2] if cache else 0, len(ids))
        hidden = self._embeddings[list(ids)]
        for number in range(self._config["num_hidden_layers"]):
            layer = f"model.layers.{number}"
            x = self._normalise(hidden, f"{layer}.input_layernorm")
            q, k, v = (self._split(project(x, f"{layer}.self_attn.{n}_proj")) for n in "qkv")
            q, k = _rotate(q, *turns), _rotate(k, *turns)
            if cache is not None:
                if number in cache:
                    k, v = (
                        np.concatenate(p, axis=2) for p in zip(cache[number], (k, v), strict=True)
                    )
                cache[number] = k, v
            mixed = _attend(q, k, v)
            hidden = hidden + project(mixed, f"{layer}.self_attn.o_proj")
            x = self._normalise(hidden, f"{layer}.post_attention_layernorm")
            gate, up = project(x, f"{layer}.mlp.gate_proj"), project(x, f"{layer}.mlp.up_proj")
            with np.errstate(over="ignore"):  # Infinity gives the right limit, zero.
                up *= gate / (1 + np.exp(-gate))
            hidden = hidden + project(up, f"{layer}.mlp.down_proj")
        head: Array = self._weights.get("lm_head.weight", self._embeddings)
        if each:
            return self._normalise(hidden, "model.norm") @ head.T
        return head @ self._normalise(hidden[-1], "model.norm")

    def _normalise(self, x: Array, module: str) -> Array:
        scale = np.sqrt(np.mean(x * x, axis=-1, keepdims=True) + self._config["rms_norm_eps"])
        return x / scale * self._weights[f"{module}.weight"]

    def _split(self, x: Array) -> Array:
        """To the axes group, head within the group, position and feature."""
        return x.reshape(len(x), self._groups, -1, self._width).transpose(1, 2, 0, 3)

    def _turns(self, first: int, length: int) -> tuple[Array, Array]:
        speeds = float(self._config["rope_theta"]) ** (-np.arange(0, self._width, 2) / self._width)
        angles = np.outer(np.arange(first, first + length), speeds)
        return np.cos(angles).astype(np.float32), np.sin(angles).astype(np.float32)


def _rotate(x: Array, cos: Array, sin: Array) -> Array:
    first, second = np.split(x, 2, axis=-1)
    return np.concatenate([first * cos - second * sin, second * cos + first * sin], axis=-1)


def _attend(q: Array, k: Array, v: Array) -> Array:
    """Causal attention, a block of queries at a time, so that memory grows with length only."""
    length, earlier, blocks = q.shape[2], k.shape[2] - q.shape[2], []
    q = q / np.float32(math.sqrt(q.shape[-1]))
    for start in range(0, length, _QUERIES_AT_ONCE):
        end = min(length, start + _QUERIES_AT_ONCE)
        scores = q[:, :, start:end] @ k[:, :, : earlier + end].swapaxes(-1, -2)
        scores[..., earlier + start :] += np.triu(
            np.full((end - start,) * 2, -np.inf, np.float32), 1
        )
        scores -= scores.max(axis=-1, keepdims=True)
        np.exp(scores, out=scores)
        blocks.append(scores @ v[:, :, : earlier + end] / scores.sum(axis=-1, keepdims=True))
    return np.concatenate(blocks, axis=2).transpose(2, 0, 1, 3).reshape(length, -1)
