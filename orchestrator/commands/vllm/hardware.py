"""Estimating the cards that a model needs, from its config.json."""

from math import prod
from typing import Any

from sealrun.manifests.errors import BadInput

# Requests that the server runs at once.
SLOTS = 256
_CARDS_GB = (16, 24, 48, 80, 96, 141, 180)
_LONGEST_CONTEXT = 2**15
# vLLM takes this share of a card, and needs some of it for activations and CUDA graphs.
_USABLE, _OVERHEAD_GB = 0.9, 3
# vLLM refuses a context that is longer than the least of these.
_CONTEXTS = ("max_position_embeddings", "n_positions", "max_seq_len", "seq_length", "seq_len")
# Their configs leave out a context that is the default.
_LONG_BY_DEFAULT = ("gemma3", "gemma3_text", "mistral")
# The dimensions of a recurrent layer's state: Qwen's gated delta net, and Mamba 2 in two spellings.
_STATES = (
    ("linear_num_value_heads", "linear_key_head_dim", "linear_value_head_dim"),
    ("mamba_num_heads", "mamba_head_dim", "ssm_state_size"),
    ("mamba_n_heads", "mamba_d_head", "mamba_d_state"),
)


def text_config(config: dict[str, Any]) -> dict[str, Any]:
    """A model that also takes images keeps these one level down."""
    inner = config.get("text_config")
    return config | (inner if isinstance(inner, dict) else {})


def _count(config: dict[str, Any], name: str, default: int) -> int:
    value = config.get(name)
    return value if type(value) is int and 0 < value < 2**30 else default


def _state_bytes(config: dict[str, Any], layers: int) -> int:
    """A hybrid model does not start without a cache block for each slot.

    A block has a page for each attention layer, and a page holds one recurrent layer's state.
    """
    page = 4 * max(prod(_count(config, name, 0) for name in names) for names in _STATES)
    kinds = config.get("layer_types") or config.get("layers_block_type")
    kinds = kinds or config.get("hybrid_override_pattern")
    kinds = kinds if isinstance(kinds, list | str) else []
    attending = sum(kind in ("full_attention", "attention", "*") for kind in kinds)
    pages = attending or layers // _count(config, "full_attention_interval", 1)
    # A quarter more, for the convolution's state and for padding.
    return SLOTS * pages * page * 5 // 4


def hardware_for(weights_gb: float, config: dict[str, Any]) -> tuple[int, int, int]:
    """The context, and the fewest and then smallest cards for the weights and one full context."""
    config = text_config(config)
    usual = _LONGEST_CONTEXT if config.get("model_type") in _LONG_BY_DEFAULT else 4096
    stated = [length for name in _CONTEXTS if (length := _count(config, name, 0))]
    context = min(_LONGEST_CONTEXT, *(stated or [usual]))
    heads = _count(config, "num_attention_heads", 32)
    layers = _count(config, "num_hidden_layers", 32)
    width = _count(config, "head_dim", _count(config, "hidden_size", 4096) // heads)
    # A key and a value of two bytes each.
    per_token = 4 * width * _count(config, "num_key_value_heads", heads)
    cache_gb = max(per_token * layers * context, _state_bytes(config, layers)) / 1e9
    for gpus in (1, 2, 4, 8):
        for card_gb in _CARDS_GB:
            if (weights_gb + cache_gb) / gpus + _OVERHEAD_GB <= card_gb * _USABLE:
                return context, gpus, card_gb
    cause = f"{weights_gb:,.0f} GB of weights do not fit on eight GPUs of {_CARDS_GB[-1]} GB"
    raise BadInput(cause, hint="Name a quantised copy, or write the row yourself.")
