"""Repositories in the shape of the common families. A template keeps only how its prompts end."""

import json

TENSORS = b"\2\0\0\0\0\0\0\0{}"
_TURNS = """{%- for message in messages %}
{{- '<|im_start|>' + message.role + '\\n' + message.content.split('</think>')[-1] + '<|im_end|>' }}
{%- endfor %}"""
_OFF = "enable_thinking is defined and enable_thinking is false"


def template(end=""):
    return _TURNS + "{% if add_generation_prompt %}<|im_start|>assistant\n" + end + "{% endif %}"


PLAIN = template()
OPENED = template("{{ '<think>\\n' }}")
SWITCHED = template(f"{{% if {_OFF} %}}<think>\n\n</think>\n\n{{% endif %}}")
OPENED_OR_OFF = template(f"<think>\n{{% if {_OFF} %}}\n</think>\n\n{{% endif %}}")
OFF_UNLESS_ASKED = template("<think>\n{% if enable_thinking is not true %}\n</think>{% endif %}")
_WITH_A_DEFAULT = "{% set enable_thinking = enable_thinking | default(true) %}" + template(
    "{{ '<think>' if enable_thinking else '</think>' }}"
)
_R1 = "{% set ns = namespace(is_tool=false) %}" + template(
    "{% if not ns.is_tool %}{{ '<think>' + '\\n' }}{% endif %}"
)
_V31 = "{% if not thinking is defined %}{% set thinking = false %}{% endif %}" + template(
    "{% if not thinking %}</think>{% else %}<think>{% endif %}"
)
_FP8 = {"quantization_config": {"quant_method": "fp8"}}
_CODE = {"auto_map": {"AutoConfig": "configuration.Config"}}
_MISTRAL_TAGS = ("[THINK]", "[/THINK]", "[TOOL_CALLS]")


def repository(kind, chat=PLAIN, config=(), tokenizer=(), tags=("<think>", "</think>"), more=()):
    files = {
        "config.json": {"model_type": kind, "max_position_embeddings": 2**17} | dict(config),
        "tokenizer_config.json": {"chat_template": chat} | dict(tokenizer),
        "tokenizer.json": {"added_tokens": [{"content": tag} for tag in tags]},
        "model.safetensors": TENSORS,
        "configuration.py": b"pass",
    } | dict(more)
    return {
        path: content if isinstance(content, bytes) else json.dumps(content).encode()
        for path, content in files.items()
        if content is not None
    }


def _mistral(chat, tags=_MISTRAL_TAGS, **more):
    own = {
        "consolidated.safetensors": TENSORS,
        "params.json": {"dim": 5120, "n_layers": 40, "n_heads": 32, "n_kv_heads": 8},
        "tekken.json": {"special_tokens": [{"token_str": tag} for tag in tags]},
        "model.safetensors.index.json": {"weight_map": {"w": "model.safetensors"}},
    }
    return repository("mistral", chat, tags=tags, more=own | more)


# By name: the files, the reasoning parser, and whether vLLM starts in batch-invariant mode.
FAMILIES = {
    "llama": (repository("llama", more={"original/consolidated.00.pth": b"x"}), None, True),
    "qwen2.5": (repository("qwen2"), None, True),
    "qwen2.5-awq": (
        repository("qwen2", config={"quantization_config": {"quant_method": "awq"}}),
        None,
        False,
    ),
    "llama-nvfp4": (repository("llama", more={"hf_quant_config.json": {}}), None, False),
    "qwq": (repository("qwen2", OPENED), "deepseek_r1", True),
    "qwen3": (repository("qwen3", SWITCHED), "qwen3", True),
    "qwen3-base": (
        repository("qwen3", SWITCHED, tokenizer={"eos_token": "<|endoftext|>"}),
        None,
        True,
    ),
    "qwen3-instruct": (repository("qwen3_moe"), None, True),
    "qwen3-thinking": (repository("qwen3_moe", OPENED), "qwen3", True),
    "qwen3.5": (
        repository("qwen3_5", None, more={"chat_template.jinja": OPENED_OR_OFF.encode()}),
        "qwen3",
        False,
    ),
    "qwen3.5-small": (repository("qwen3_5", OFF_UNLESS_ASKED), None, False),
    "r1": (repository("deepseek_v3", _R1, _FP8 | _CODE), "deepseek_r1", False),
    "r1-distill": (repository("llama", _R1), "deepseek_r1", True),
    "tags-that-are-no-tokens": (repository("llama", OPENED, tags=()), None, True),
    "deepseek-v3.1": (repository("deepseek_v3", _V31, _FP8 | _CODE), None, False),
    "deepseek-v4": (repository("deepseek_v4", None, _FP8), "deepseek_v4", False),
    "gpt-oss": (
        repository(
            "gpt_oss",
            config={"quantization_config": {"quant_method": "mxfp4"}},
            more={"original/model.safetensors": TENSORS, "metal/model.bin": b"x"},
        ),
        "openai_gptoss",
        False,
    ),
    "gemma3": (
        repository("gemma3", config={"text_config": {"model_type": "gemma3_text"}}),
        None,
        True,
    ),
    "gemma4": (repository("gemma4", template("<|channel>thought\n<channel|>")), "gemma4", False),
    "mistral": (_mistral(PLAIN, tags=()), None, True),
    "mistral-without-a-template": (_mistral(None, tags=["[TOOL_CALLS]"]), None, True),
    "magistral": (_mistral("[THINK]" + PLAIN), "mistral", True),
    "magistral-in-its-own-format": (_mistral(None, **{"config.json": None}), "mistral", True),
    "glm4": (repository("glm4"), None, True),
    "glm4.5": (repository("glm4_moe", SWITCHED), "glm45", True),
    "glm5": (repository("glm_moe_dsa", _WITH_A_DEFAULT), "glm45", False),
    "phi4-mini": (
        repository("phi3", config={"auto_map": {"AutoTokenizer": "Xenova/gpt-4o"}}),
        None,
        True,
    ),
    "granite3": (repository("granite", [{"name": "default", "template": PLAIN}]), None, True),
    "granite4": (repository("granitemoehybrid"), None, False),
    "nemotron2": (repository("nemotron_h", "{# /no_think #}" + OPENED, _CODE), None, False),
    "nemotron3": (repository("nemotron_h", _WITH_A_DEFAULT, _CODE), "nemotron_v3", False),
    "kimi-instruct": (repository("kimi_k2", "<|im_middle|>", _FP8 | _CODE), None, False),
    "kimi-thinking": (
        repository(
            "kimi_k2",
            "{% for m in messages %}<think></think>{% endfor %}<|im_middle|>",
            tokenizer={"auto_map": {"AutoTokenizer": ["tokenization.Tokenizer", None]}},
        ),
        "kimi_k2",
        False,
    ),
}
