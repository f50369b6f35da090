"""Choosing vLLM's parser of tool calls, by how the chat template writes one.

A wrong parser would leave calls as text, and lower a score. Without one, vLLM refuses tools and the
smoke gate says so. So in doubt there is none.
"""

from sealrun.orchestrator.commands.vllm.model import Model

# vLLM writes these models' prompts itself.
_BY_KIND = {
    "gpt_oss": "openai",
    "deepseek_v32": "deepseek_v32",
    "deepseek_v4": "deepseek_v4",
    "kimi_k3": "kimi_k3",
}
# The first whose marks the template has all of.
_BY_MARKS = {
    "qwen3_coder": ("<tool_call>", "<function=", "<parameter="),
    "glm45": ("<tool_call>", "<arg_key>", "<arg_value>"),
    "hermes": ("<tool_call>", '{"name"', '"arguments"'),
    "kimi_k2": ("<|tool_calls_section_begin|>", "<|tool_call_argument_begin|>"),
    "gemma4": ("<|tool_call>", "<tool_call|>"),
    "llama3_json": ("<|python_tag|>", '{"name"', '"parameters"'),
}


def tool_parser(model: Model) -> str | None:
    if model.kind in _BY_KIND:
        return _BY_KIND[model.kind]
    template = model.template.replace('\\"', '"')
    if model.has_mistral_tokenizer or "[TOOL_CALLS]" in template:
        return "mistral" if model.has_tokens("[TOOL_CALLS]") else None
    fitting = (name for name, marks in _BY_MARKS.items() if all(m in template for m in marks))
    return next(fitting, None)
