"""What the smoke gate learns of a chat model: how much it may write, and how it reasons."""

import re
from collections.abc import Callable, Sequence

from sealrun.manifests.evidence.receipt import Habits
from sealrun.orchestrator.contracts.protocol import Sample
from sealrun.protocols.openai import smoke
from sealrun.protocols.openai.parsing.completions import Completion
from sealrun.protocols.openai.parsing.reasoning import has_reasoning, lone_end_tag
from sealrun.runners.agent.parsing import ResponseParser

_SMALLEST_LIMIT, _MOST_NAMED = 256, 4
_NAMES_THE_LIMIT = re.compile(r"max\w{0,20}tokens|(?:output|completion)[ _]tokens", re.I)
# Below a number that an error names: nothing, for a cap; one, if that is exclusive; and the tokens
# of a short input in its chat template, for a context.
_MARGINS = (0, 1, 128, 1024)
_AROUND_AN_ANSWER = (
    r"answer|final|response|output|result|solution|strong|span|div|code|pre|sub|sup|mark|small"
    r"|blockquote|table|details|summary|body|html"
)
# A closing tag that is followed by more.
_END_TAG = re.compile(
    rf"(<\|?/(?!{_AROUND_AN_ANSWER})[a-z][\w:-]{{2,30}}\|?>|\[/(?!ANSWER)[A-Z_]{{3,30}}\])(?=\s*[^\s<])"
)


def with_reasoning(habits: Habits, replies: Sequence[Completion]) -> Habits:
    """Only a reply that ended by itself, or has a tag, shows how it reasons."""
    whole = [made for made in replies if made.finish != "length" or has_reasoning(made)]
    if not whole:
        return habits
    tags = [set(_END_TAG.findall(made.content)) for made in whole if not has_reasoning(made)]
    unknown = min(set.intersection(*tags), default=None) if len(tags) == len(whole) > 1 else None
    lone = [lone_end_tag(made.content, unknown) for made in whole]
    if all(lone):
        return habits.replace(reasoning="opened-by-template", reasoning_end=lone[0])
    is_marked = any(has_reasoning(made, unknown) for made in whole)
    return habits.replace(reasoning="marked" if is_marked else "none", reasoning_end=unknown)


def limit_for(habits: Habits, size: int) -> int | None:
    """For messages of `size` bytes. None leaves it to the server, which knows their tokens."""
    if not habits.shares_context:
        return habits.max_tokens
    # No token is shorter than a byte.
    if size <= habits.max_tokens // 4:
        return habits.max_tokens - size
    return None if habits.takes_no_limit else max(_SMALLEST_LIMIT, habits.max_tokens - size // 2)


def _is_about_the_limit(reply: Sample, parser: ResponseParser) -> bool:
    return not smoke.is_completed(reply, parser) and (
        reply.parsed(parser).ending == "too-long"
        or bool(_NAMES_THE_LIMIT.search(str(smoke.shown(reply)["reply"])))
    )


def largest_limit(
    ask: Callable[[int], Sample], parser: ResponseParser, most: int
) -> tuple[int, Sample]:
    """Up to `most`, and the reply under it. If it takes none, `most` and its refusal."""
    first = reply = ask(limit := most)
    lower = {2**power for power in range(8, 16)}
    while _is_about_the_limit(reply, parser):
        words = re.sub(r"(?<=\d),(?=\d{3}\b)", "", str(smoke.shown(reply)["reply"]))
        if reply is first:
            named = sorted(n for n in map(int, re.findall(r"\b\d{3,5}\b", words)) if n <= most)
            lower |= {n - margin for n in named[-_MOST_NAMED:] for margin in _MARGINS}
        if not (limit := max((n for n in lower if _SMALLEST_LIMIT <= n < limit), default=0)):
            break
        reply = ask(limit)
    return (limit, reply) if smoke.is_completed(reply, parser) else (most, first)
