"""The text of a model's row."""

import json
import math

from jinja2 import Environment, StrictUndefined

from sealrun.manifests.errors import BadInput
from sealrun.manifests.inputs.row import ROW_FILE
from sealrun.orchestrator.commands.vllm import harmony
from sealrun.orchestrator.commands.vllm.hardware import SLOTS, hardware_for, text_config
from sealrun.orchestrator.commands.vllm.model import Model
from sealrun.orchestrator.commands.vllm.reasoning import reasoning_parser
from sealrun.orchestrator.commands.vllm.tools import tool_parser
from sealrun.orchestrator.plan.bundled import ROWS
from sealrun.orchestrator.rows import read_row

# Models of plain attention. vLLM does not start in batch-invariant mode with recurrent layers or
# sparse attention, nor with most kernels for quantised weights. Gemma 4 asks for FlashAttention 4,
# which that mode turns off.
_BATCH_INVARIANT = {
    *("llama", "llama4_text", "mistral", "ministral", "ministral3", "mixtral", "phi3", "smollm3"),
    *("qwen2", "qwen2_moe", "qwen3", "qwen3_moe", "glm", "glm4", "glm4_moe", "seed_oss"),
    *("gemma", "gemma2", "gemma3", "gemma3_text"),
    *("granite", "granitemoe", "olmo2", "olmo3"),
}
# The better known of the architectures that vLLM has dropped.
_DROPPED = (
    *("MllamaForConditionalGeneration", "Phi3SmallForCausalLM", "Phi4FlashForCausalLM"),
    *("QWenLMHeadModel", "InternLMForCausalLM", "BaichuanForCausalLM", "BambaForCausalLM"),
    *("MiniMaxText01ForCausalLM", "MiniMaxM1ForCausalLM", "MPTForCausalLM"),
)
_ROW = """\
# Stock vLLM. sealrun has not run this row on a GPU: try it with `sealrun smoke`.
title = {{ model.repo | toml }}
protocol = "chat"
{% if model.runs_own_code %}
# The model needs its author's code, which runs in the sandbox.
{% else %}
author_code = false
{% endif %}
{% for source in [model.source] + model.code_elsewhere %}

[[weights]]
{% for key, value in source.model_dump(exclude_defaults=true).items() %}
{{ key }} = {{ value | toml }}
{% endfor %}
{% if not loop.first %}
hub_cache = true
shared = true
{% elif model.named_code and not model.runs_own_code %}
# vLLM has its own code for this model.
unused_auto_map = true
{% endif %}
{% endfor %}
{% if model.kind == "gpt_oss" %}

# OpenAI's vocabulary, which vLLM would download: {{ harmony.ADDRESS }}
[[weights]]
name = "harmony"
path = "harmony"
include = ["{{ harmony.FILE }}"]
total_bytes = {{ harmony.BYTES }}
shared = true
{% endif %}

[serve]
image = "{{ stock.image }}"
command = [
{% for line in command %}
    {{ line | map("toml") | join(", ") }},
{% endfor %}
]
model = "base"
port = 8000
ready = "/health"

[serve.env]
{% if model.kind == "gpt_oss" %}
TIKTOKEN_ENCODINGS_BASE = "/models/harmony"
{% endif %}
{% if is_invariant %}
# An answer then does not depend on the other requests in its batch. It costs some speed.
VLLM_BATCH_INVARIANT = "1"
{% else %}
# No VLLM_BATCH_INVARIANT: vLLM may not start with it for this architecture or quantisation.
{% endif %}

# An estimate: {{ model.weights_gb | round(1) }} GB of weights, one full context, and headroom.
[hardware]
gpus = {{ gpus }}
gpu_memory_gb = {{ card_gb }}
disk_gb = {{ disk_gb }}
cuda = "{{ stock.hardware.cuda }}"
# For bfloat16{{ " and batch invariance" if is_invariant else "" }}.
compute_capability = "8.0"

[limits]
lease = "2h"
start_timeout = "20m"
# Compiled kernels are cached there.
tmp = "16G"
shm = "16G"

"""


def _can_be_invariant(model: Model) -> bool:
    config = text_config(model.config)
    is_quantised = model.has("hf_quant_config.json") or any(
        config.get(key) for key in ("quantization_config", "compression_config", "quantization")
    )
    is_plain = str(config.get("model_type")) in _BATCH_INVARIANT and not model.runs_own_code
    return is_plain and not is_quantised and not config.get("dual_chunk_attention_config")


def _command(model: Model, context: int, gpus: int) -> list[list[str]]:
    lines = [
        "vllm serve /models/base --served-model-name base",
        "--host 127.0.0.1 --port 8000",
        f"--max-model-len {context} --tensor-parallel-size {gpus}",
        f"--max-num-seqs {SLOTS} --max-num-batched-tokens 8192",
        "--generation-config vllm --enable-prompt-tokens-details",
    ]
    if model.in_mistral_format:
        lines.append("--config-format mistral --load-format mistral")
    if model.has_mistral_tokenizer:
        lines.append("--tokenizer-mode mistral")
    if model.runs_own_code:
        lines.append("--trust-remote-code")
    if parser := reasoning_parser(model):
        lines.append(f"--reasoning-parser {parser}")
    if parser := tool_parser(model):
        lines.append(f"--enable-auto-tool-choice --tool-call-parser {parser}")
    return [line.split() for line in lines]


def row_text(model: Model) -> str:
    if dropped := [name for name in _DROPPED if model.config.get("architectures") == [name]]:
        hint = "Write the row yourself, with an older image or another server (docs/recipes.md)."
        raise BadInput(f"vLLM no longer serves {dropped[0]}", place=model.repo, hint=hint)
    context, gpus, card_gb = hardware_for(model.weights_gb, model.config)
    jinja = Environment(trim_blocks=True, undefined=StrictUndefined)
    jinja.filters["toml"] = lambda value: json.dumps(value, ensure_ascii=False)
    return jinja.from_string(_ROW).render(
        model=model,
        harmony=harmony,
        # One place names the release of vLLM that we pin.
        stock=read_row(ROWS / "ajev-lm6q" / ROW_FILE),
        command=_command(model, context, gpus),
        is_invariant=_can_be_invariant(model),
        gpus=gpus,
        card_gb=card_gb,
        disk_gb=max(100, 10 * math.ceil((model.weights_gb + 80) / 10)),
    )
