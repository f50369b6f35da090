"""Choosing vLLM's reasoning parser.

Most parsers take all text for reasoning until `</think>`, so with a model that does not think they
leave no answer. Without a parser, sealrun still strips any thought whose tags it can see. So in
doubt there is none.
"""

from sealrun.orchestrator.commands.vllm.model import Model
from sealrun.orchestrator.commands.vllm.template import prompt_end

# vLLM writes these models' prompts itself, whatever template they have.
OWN_PROMPTS = {
    "gpt_oss": "openai_gptoss",
    "deepseek_v32": None,
    "deepseek_v4": "deepseek_v4",
    "deepseek_v41": "deepseek_v41",
    "kimi_k3": "kimi_k3",
}
# By how `model_type` begins. These follow a request's `enable_thinking`.
_FAMILIES = {
    "qwen3": "qwen3",
    "glm4_moe": "glm45",
    "glm4v_moe": "glm45",
    "glm_moe": "glm45",
    "glm5": "glm45",
    "kimi_k2": "kimi_k2",
    "nemotron_h": "nemotron_v3",
}


def reasoning_parser(model: Model) -> str | None:
    template = model.template
    if model.kind in OWN_PROMPTS:
        return OWN_PROMPTS[model.kind]
    # These two wait for an opening tag. It is a special token, which a reply would otherwise lose.
    if "<|channel>" in template:
        return "gemma4"
    if "[THINK]" in template or model.has_mistral_tokenizer:
        return "mistral" if model.has_tokens("[THINK]", "[TOOL_CALLS]") else None
    # An item's own words could switch such a model's thinking off, unknown to the parser.
    if "/no_think" in template:
        return None
    family = next((name for kind, name in _FAMILIES.items() if model.kind.startswith(kind)), None)
    end = prompt_end(template)
    if end.endswith("<think>"):
        # That one does not start unless both tags are tokens.
        return family or ("deepseek_r1" if model.has_tokens("<think>", "</think>") else None)
    return family if not end.endswith("</think>") and _opens_a_thought(model) else None


def _opens_a_thought(model: Model) -> bool:
    """By itself, after a prompt that does not."""
    if model.kind == "kimi_k2":
        return "<think>" in model.template
    # Qwen's base models have the template of the tuned ones, but end their text as a document.
    ends_with = model.json("tokenizer_config.json").get("eos_token")
    if model.kind.startswith("qwen") and ends_with == "<|endoftext|>":
        return False
    # A template that can switch thinking off is for a model that otherwise thinks.
    return prompt_end(model.template, enable_thinking=False).endswith("</think>")
