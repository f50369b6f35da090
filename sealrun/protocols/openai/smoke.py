"""The smoke gate for chat. No check quotes what a model wrote."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import get_args

from sealrun.manifests.evidence.receipt import Check
from sealrun.manifests.inputs.api import Setting
from sealrun.orchestrator.contracts.protocol import (
    AnyProtocol,
    Ask,
    Sample,
    excerpt,
    sample,
)
from sealrun.orchestrator.gates.checks import (
    READ_THE_LOG,
    Fix,
    Rules,
    check,
    how_to_waive,
    rule,
    toml,
)
from sealrun.protocols import gates
from sealrun.protocols.openai.parsing.completions import Completion, ServerError, read_completion
from sealrun.protocols.openai.parsing.parser import ChatParser
from sealrun.protocols.openai.tables import ChatTables
from sealrun.runners.agent.common import Json
from sealrun.runners.agent.parsing import Invalid, ResponseParser
from sealrun.runners.client.requests import Synthetic

# No context is shorter than this, and below it a tenth is too few tokens to tell.
_SHORTEST_TRUNCATED = 1024
_OF_THE_PROTOCOL = ("object", "type", "role", "finish_reason")
_SETTINGS = re.compile(rf"\b({'|'.join(get_args(Setting))})\b".encode())


def rules(protocol: AnyProtocol) -> Rules:
    row, route = protocol.row, protocol.route
    return {
        "answers-chat": rule(
            f"POST {route} gives a whole completion for each form of conversation in the pool",
            route=route,
        ),
        "streams-events": rule("the reply is a stream of server-sent events"),
        "usage-is-reported": rule(
            "not asked for"
            if ChatTables.of(row).mapping.usage == "absent"
            else "the stream gives prompt_tokens and completion_tokens as whole numbers",
            usage=ChatTables.of(row).mapping.usage,
        ),
        "survives-long-input": rule(
            "an input as long as the pool's longest is answered or refused, and the next request "
            "is answered",
            refusals=[refusal.model_dump() for refusal in row.refusals],
        ),
        "reads-long-input": rule(
            "it reports more tokens for that input than for nine tenths of it"
        ),
    }


def shown(one: Sample) -> Json:
    if one.exchange.status != 200:
        return one.shown()
    reply = "(left out)"
    with suppress(Invalid):
        try:
            read_completion(one.exchange.body)
        except ServerError as error:
            reply = excerpt(error.event)
    form = _form_of(one.exchange.body) if reply == "(left out)" else ""
    return one.shown() | {"reply": reply} | ({"form": form} if form else {})


def _form_of(body: bytes) -> str:
    """The reply without the model's words. Of a stream, the first event and the last."""
    events = re.findall(rb"^data: *(\{.*)", body, re.M) or [body]
    with suppress(ValueError, RecursionError):
        ends = (_wordless(json.loads(event)) for event in events[:: max(1, len(events) - 1)])
        return "\n".join(excerpt(json.dumps(end).encode()) for end in ends)
    return ""


def _wordless(value: object, key: str = "") -> object:
    if isinstance(value, dict) and key != "top_logprobs":
        return {name: _wordless(inner, name) for name, inner in value.items()}
    if isinstance(value, list):
        return [_wordless(inner, key) for inner in value[:2]] + ["..."] * (len(value) > 2)
    return "..." if isinstance(value, str | dict) and key not in _OF_THE_PROTOCOL else value


def first_shown(failed: Sequence[Sample]) -> Json:
    """As a check's evidence."""
    return {"exchange": shown(failed[0])} if failed else {}


def completion_of(one: Sample, parser: ResponseParser) -> Completion | None:
    assert isinstance(parser, ChatParser)
    return parser.read(one.exchange.body) if one.parsed(parser).is_completion else None


def is_completed(one: Sample, parser: ResponseParser) -> bool:
    """A completion, or an error which says that reasoning took all the tokens."""
    parsed = one.parsed(parser)
    return parsed.is_completion or parsed.ending == "cut-off"


def reply_checks(
    samples: Sequence[Sample], protocol: AnyProtocol, too_long: str = ""
) -> list[Check]:
    """Only the first, if no request got a completion. `too_long` is a hint for that refusal."""
    row, parser = protocol.row, protocol.parser
    answers = check("answers-chat", [], f"held for all {len(samples)} requests")
    if failed := [one for one in samples if not is_completed(one, parser)]:
        first = failed[0]
        problem = gates.problem(protocol, len(failed), len(samples), first.parsed(parser).error)
        fix = _fix(first, protocol, too_long)
        if len(failed) < len(samples):
            fix = fix._replace(hint=f"{fix.hint} {how_to_waive('answers-chat')}")
        answers = check("answers-chat", [problem], "", fix, exchange=shown(first))
    if not (whole := [(one, made) for one in samples if (made := completion_of(one, parser))]):
        return [answers]
    wants_usage = ChatTables.of(row).mapping.usage == "reported"
    unstreamed = [one for one, made in whole if not made.streamed]
    uncounted = [one for one, made in whole if wants_usage and not made.usage]
    hint = 'If the server has none to give, declare usage = "absent" under [mapping].'
    return [
        answers,
        check(
            "streams-events",
            ["the reply came as one JSON object"] if unstreamed else [],
            "every reply was streamed",
            'The server must honour "stream": true, or no first token can be timed.',
            **first_shown(unstreamed),
        ),
        check(
            "usage-is-reported",
            ["a reply has no usage"] if uncounted else [],
            "every reply had both counts" if wants_usage else "not tried: it is declared absent",
            Fix(hint, toml("[mapping]", usage="absent")),
            **first_shown(uncounted),
        ),
    ]


def _fix(failed: Sample, protocol: AnyProtocol, too_long: str) -> Fix:
    row, status, words = protocol.row, failed.exchange.status, str(shown(failed)["reply"]).encode()
    if status == 200 and words == b"(left out)":
        return Fix("The server must stream chat completions as OpenAI's API does.")
    if too_long and failed.parsed(protocol.parser).ending == "too-long":
        return Fix(too_long)
    named = [name.decode() for name in _SETTINGS.findall(words)]
    if row.api and (
        sent := [name for name in named if f'"{name}":'.encode() in failed.request.body]
    ):
        line = toml("", omit=[*row.api.omit, sent[0]])
        hint = f"If this model takes no such `{sent[0]}`, set {line} under [api]."
        return Fix(hint, f"[api]\n{line}")
    if (
        b"max_completion_tokens" in words
        and ChatTables.of(row).chat.max_tokens_field == "max_tokens"
    ):
        line = 'max_tokens_field = "max_completion_tokens"'
        return Fix(f"Set {line} under [chat].", f"[chat]\n{line}")
    return Fix(gates.hint(row, failed.exchange))


def long_input_checks(
    ask: Ask, protocol: AnyProtocol, long: Synthetic, shorter: Synthetic, short: Synthetic
) -> tuple[list[Check], bool]:
    """And whether `long` was answered. `shorter` is the same less its first tenth."""
    name, sent, parser = "survives-long-input", f"{len(long.body):,} bytes", protocol.parser
    if name in protocol.row.waivers.of_checks:
        return [gates.LONG_INPUT_WAIVED], False
    first, after = sample(ask, [long, short])
    parsed, status = first.parsed(parser), first.exchange.status
    if not is_completed(first, parser) and parsed.outcome != "refused":
        problem = f"{sent} got neither an answer nor a refusal: {parsed.error}"
        fix = gates.long_input_fix(first, "The server must answer long input, or refuse it.")
        return [check(name, [problem], "", fix, exchange=shown(first))], False
    if not is_completed(after, parser):
        problem = f"the request after {sent} was not answered"
        hint = f"{READ_THE_LOG} {how_to_waive(name)}"
        return [check(name, [problem], "", hint, exchange=shown(after))], False
    answered = parsed.outcome != "refused"
    survives = check(
        name, [], f"{sent} were {'answered' if answered else 'refused'}", status=status
    )
    return [survives, _reads_long_input(ask, parser, first, shorter, after)], answered


def _reads_long_input(
    ask: Ask, parser: ResponseParser, long: Sample, shorter: Synthetic, short: Sample
) -> Check:
    name, sizes = "reads-long-input", [len(r.body) for r in (short.request, shorter, long.request)]
    if sizes[2] < _SHORTEST_TRUNCATED:
        return check(name, [], "not tried: the pool has no long item", tried=False)
    middle = sample(ask, [shorter]) if long.parsed(parser).usage else []
    usages = [one.parsed(parser).usage for one in (short, *middle, long)]
    counts = [usage["input_tokens"] for usage in usages if usage]
    if len(counts) < len(sizes) or counts[1] <= counts[0] or sizes[1] <= sizes[0]:
        detail = "not tried: it was refused, or no count came that follows the size"
        return check(name, [], detail, tried=False)
    expected = (counts[1] - counts[0]) * (sizes[2] - sizes[1]) / (sizes[1] - sizes[0])
    seen = f"{sizes[1]:,} bytes were {counts[1]:,} tokens, and {sizes[2]:,} were {counts[2]:,}"
    # With few tokens, rounding alone can hide the growth.
    truncated = expected >= 2 and counts[2] - counts[1] < expected / 4
    return check(
        name,
        [f"{seen}, so it truncates long input without saying so"] if truncated else [],
        seen,
        "Give the server a longer context, such as Ollama's OLLAMA_CONTEXT_LENGTH, or have it "
        f"refuse long input. {how_to_waive(name)}",
        likely_truncation=truncated,
        truncated_to=counts[1:] if truncated else [],
        **first_shown([long] * truncated),
    )
