"""The model and the judge of a trial. A reply depends on the query alone, and varies with it."""

import json
import re
from collections.abc import Iterator
from random import Random
from typing import Any

from sealrun.orchestrator.contracts.recording import Query, Served
from sealrun.protocols.openai.relayed import COMPLETIONS, Relayed
from sealrun.tasks.harness.inside.messages import MARKER

Json = dict[str, Any]
_DEEPEST = 8
_FORMATS = {
    "date": "2020-01-02",
    "time": "03:04:05Z",
    "date-time": "2020-01-02T03:04:05Z",
    "email": f"{MARKER}@example.com",
    "uri": f"https://example.com/{MARKER}",
    "uuid": "00000000-0000-4000-8000-000000000000",
}


def reply_to(query: Query) -> Served:
    prompt = Relayed.of(query.prompt)
    body, chance = prompt.body, Random(query.loose_key)
    is_chat = prompt.route != COMPLETIONS
    try:
        if is_chat:
            is_judge = query.party == "judge"
            choices = [_chat(body, chance, is_judge) for _ in range(body.get("n") or 1)]
        else:
            choices = list(_completions(body, chance))
    except (TypeError, ValueError, LookupError, AttributeError):
        error = {"error": {"message": "sealrun: this is not a request that a server would take"}}
        return Served(400, json.dumps(error).encode(), is_answer=False)
    read, written = prompt.size // 4 + 1, 16 * len(choices)
    reply = {
        "id": "dummy",
        "object": "chat.completion" if is_chat else "text_completion",
        "created": 0,
        "model": "dummy",
        "choices": [choice | {"index": index} for index, choice in enumerate(choices)],
        "usage": {
            "prompt_tokens": read,
            "completion_tokens": written,
            "total_tokens": read + written,
        },
    }
    return Served(200, (_streamed(reply) if body.get("stream") else json.dumps(reply)).encode())


def _streamed(reply: Json) -> str:
    for choice in reply["choices"]:
        if message := choice.pop("message", None):
            choice["delta"], reply["object"] = message, "chat.completion.chunk"
            for index, call in enumerate(message.get("tool_calls", ())):
                call["index"] = index
    return f"data: {json.dumps(reply)}\n\ndata: [DONE]\n\n"


def _text(chance: Random) -> str:
    """In the forms that common scorers look for. The marker is in its first line, and its code."""
    number = chance.randrange(10)
    return (
        f"{MARKER}\n```python\n{MARKER}\n```\nThe answer is {number}.\n#### {number}\n"
        f"ANSWER: {chance.choice('AB')}"
    )


def _chat(body: Json, chance: Random, is_judge: bool) -> Json:
    if tool := _next_tool(body):
        arguments = json.dumps(_fitting(schema := tool.get("parameters") or {}, schema, chance))
        call = {"name": tool["name"], "arguments": arguments if arguments[0] == "{" else "{}"}
        calls = [{"id": f"call{chance.getrandbits(32):08x}", "type": "function", "function": call}]
        message = {"role": "assistant", "content": None, "tool_calls": calls}
        return {"message": message, "finish_reason": "tool_calls"}
    form = body.get("response_format") or {}
    if form.get("type") in ("json_schema", "json_object"):
        schema = form.get("json_schema", {}).get("schema") or {"properties": {"answer": {}}}
        text = json.dumps(_fitting(schema, schema, chance))
    else:
        text = f"{MARKER}\nGRADE: {chance.choice('CCI')}" if is_judge else _text(chance)
    choice: Json = {"message": {"role": "assistant", "content": text}, "finish_reason": "stop"}
    if body.get("logprobs"):
        tokens = re.findall(r"\s*\S+", text)
        tops = [_ranked(token, body.get("top_logprobs") or 0, chance) for token in tokens]
        choice["logprobs"] = {"content": tops}
    return choice


def _ranked(token: str, others: int, chance: Random) -> Json:
    best, names = -chance.uniform(0.1, 0.6), [token, *"ABCDEFGHIJKLMNOPQRST"]
    top = [
        {"token": name, "logprob": best - 2 * rank, "bytes": list(name.encode())}
        for rank, name in enumerate(names[: max(others, 1)])
    ]
    return top[0] | {"top_logprobs": top[:others]}


def _next_tool(body: Json) -> Json | None:
    """Each one once, and then the one that ends an agent's work."""
    tools = {tool["function"]["name"]: tool["function"] for tool in body.get("tools") or ()}
    choice = body.get("tool_choice")
    if not tools or choice == "none":
        return None
    if isinstance(choice, dict):
        return dict(tools[choice["function"]["name"]])
    calls = (call for message in body["messages"] for call in message.get("tool_calls") or ())
    called = {call["function"]["name"] for call in calls}
    ending = [name for name in tools if re.search("submit|^(final_)?answer$|^finish$", name)]
    names = [name for name in tools if name not in {*called, *ending}] + ending
    if choice == "required":
        names += tools
    return tools[names[0]] if names else None


def _fitting(schema: Any, root: Json, chance: Random, depth: int = 0) -> Any:
    """A value of this JSON schema."""
    if not isinstance(schema, dict) or depth > _DEEPEST:
        return None

    def part(inner: Any) -> Any:
        return _fitting(inner, root, chance, depth + 1)

    if reference := schema.get("$ref"):
        found = root
        for key in reference.split("/")[1:]:
            found = found[key]
        return part(found)
    if "const" in schema:
        return schema["const"]
    if listed := schema.get("enum"):
        return chance.choice(listed)
    if options := schema.get("anyOf") or schema.get("oneOf") or schema.get("allOf"):
        return part(next((one for one in options if one.get("type") != "null"), options[0]))
    kind = schema.get("type") or ("object" if "properties" in schema else "string")
    if isinstance(kind, list):
        kind = next((one for one in kind if one != "null"), "null")
    match kind:
        case "object":
            properties = schema.get("properties") or {}
            return {
                key: part(properties.get(key, {})) for key in schema.get("required", properties)
            }
        case "array":
            # One that holds its own kind has to end.
            count = schema.get("minItems") or min(depth < _DEEPEST // 2, schema.get("maxItems", 1))
            parts = schema.get("prefixItems") or [schema.get("items") or {}] * count
            return [part(one) for one in parts]
    return _simple(kind, schema, chance)


def _simple(kind: str, schema: Json, chance: Random) -> object:
    match kind:
        case "integer" | "number":
            step = 1 if kind == "integer" else 2**-10
            above, below = (schema.get(f"exclusive{end}") for end in ("Minimum", "Maximum"))
            least = schema.get("minimum", 1 if above is None else above + step)
            most = schema.get("maximum", least + 9 if below is None else below - step)
            return min(least + chance.randrange(3), most)
        case "boolean":
            return chance.random() < 0.5
        case "null":
            return None
    text = _FORMATS.get(schema.get("format", ""), MARKER)
    return text.ljust(schema.get("minLength", 0), "_")[: schema.get("maxLength")]


def _completions(body: Json, chance: Random) -> Iterator[Json]:
    """A prompt is text or token ids, or a list of either."""
    given = body["prompt"]
    prompts = [given] if isinstance(given, str) or isinstance(given[0], int) else given
    for prompt in prompts * (body.get("n") or 1):
        tokens = re.findall(r"\s*\S+", _text(chance))[: body.get("max_tokens")]
        echoed = [] if not body.get("echo") else [str(part) for part in prompt]
        choice: Json = {"text": "".join(tokens := echoed + tokens), "finish_reason": "stop"}
        if body.get("logprobs") is not None:
            values: list[float | None] = [-chance.uniform(0.1, 3) for _ in tokens]
            tops: list[Json | None] = [{t: v} for t, v in zip(tokens, values, strict=True)]
            if echoed:
                values[0] = tops[0] = None
            choice["logprobs"] = {"tokens": tokens, "token_logprobs": values, "top_logprobs": tops}
        yield choice
